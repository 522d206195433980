// ssl.principal.mapping.rules: DEFAULT, or RULE:pattern/replacement/ with an optional L or U, with commas between.
import { ConfigError } from '../../config/config-error.ts';
import { messageOf } from '../../platform/errors.ts';
import { loadPackage } from '../../platform/lazy.ts';

const CONFIG = 'ssl.principal.mapping.rules';
const PART = String.raw`((?:\\.|[^\\/])*)`;

/** Undefined if the subject does not fit. */
export type PrincipalRule = (subject: string) => string | undefined;

function compile(pattern: string, replacement: string, letterCase: string): PrincipalRule {
  const { RE2JS } = loadPackage<typeof import('re2js')>('re2js');
  let compiled: ReturnType<typeof RE2JS.compile>;
  try {
    compiled = RE2JS.compile(pattern);
  } catch (error) {
    throw new ConfigError(CONFIG, `${CONFIG} has a pattern that cannot be used: ${messageOf(error)}`);
  }
  return (subject) => {
    if (!compiled.matches(subject)) return undefined;
    // As in Kafka, each match is replaced, and `.*` matches once more at the end.
    const matcher = compiled.matcher(subject);
    const expand = (whole: string, literal: string | undefined, digits: string | undefined): string => {
      if (literal !== undefined) return literal;
      let group = digits ?? '';
      while (group.length > 1 && Number(group) > compiled.groupCount()) group = group.slice(0, -1);
      if (Number(group) > compiled.groupCount()) return whole;
      return (matcher.group(Number(group)) ?? '') + digits?.slice(group.length);
    };
    let name = '';
    let at = 0;
    for (; matcher.find(); at = matcher.end()) {
      name += subject.slice(at, matcher.start()) + replacement.replace(/\\(.)|\$(\d+)/g, expand);
    }
    name += subject.slice(at);
    if (letterCase === '') return name;
    return letterCase === 'L' ? name.toLowerCase() : name.toUpperCase();
  };
}

/** The first rule that fits gives the name. */
export function compilePrincipalRules(text: string): PrincipalRule {
  const rules: PrincipalRule[] = [];
  const next = new RegExp(String.raw`\s*(?:DEFAULT|RULE:${PART}/${PART}/([LU]?))\s*(?:,|$)`, 'y');
  do {
    const [whole, pattern, replacement = '', letterCase = ''] = next.exec(text) ?? [];
    if (whole === undefined) {
      const form = 'DEFAULT or RULE:pattern/replacement/, such as RULE:^CN=([^,]*).*$/$1/L';
      throw new ConfigError(CONFIG, `Rule ${rules.length + 1} of ${CONFIG} must be ${form}`);
    }
    rules.push(pattern === undefined ? (subject) => subject : compile(pattern, replacement, letterCase));
  } while (next.lastIndex < text.length);
  return (subject) => rules.reduce<string | undefined>((name, rule) => name ?? rule(subject), undefined);
}
