// One login module of JAAS, as Kafka takes it:   some.LoginModule required key="value" other=value;
import { ConfigError } from './config-error.ts';

const HEAD = /^\s*[\w.$]+\s+(?:required|requisite|sufficient|optional)(?=[\s;])/i;
const TEXT = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"'=;]+`;
const ESCAPES: Readonly<Record<string, string>> = { n: '\n', t: '\t', r: '\r', b: '\b', f: '\f', a: '\x07', v: '\v' };

function unquoted(text: string): string {
  if (!/^["']/.test(text)) return text;
  return text.slice(1, -1).replace(/\\([0-3][0-7]{2}|[0-7]{1,2}|.)/gs, (_, escaped: string) => {
    return /^[0-7]/.test(escaped) ? String.fromCharCode(Number.parseInt(escaped, 8)) : (ESCAPES[escaped] ?? escaped);
  });
}

/** The module's options. The text holds passwords, so no error repeats any of it. */
export function jaasOptions(setting: string, text: string): Map<string, string> {
  const options = new Map<string, string>();
  const option = new RegExp(String.raw`\s*(${TEXT})\s*=\s*(${TEXT})`, 'ys');
  let at = HEAD.exec(text)?.[0].length ?? 0;
  option.lastIndex = at;
  for (let match = at > 0 && option.exec(text); match; match = option.exec(text)) {
    options.set(unquoted(match[1] as string), unquoted(match[2] as string));
    at = option.lastIndex;
  }
  if (at > 0 && text.slice(at).trim() === ';') return options;
  const form = 'org.apache.kafka.common.security.plain.PlainLoginModule required key="value" key="value";';
  throw new ConfigError(setting, `${setting} must be one login module, with its semicolon, in the form ${form}`);
}
