import { loadPackage } from '../platform/lazy.ts';

const MAX_PATTERN_CHARACTERS = 1024;

interface Matcher {
  RE2JS: { compile(pattern: string): { matches(text: string): boolean } };
}

/** A test of whole ids that takes linear time. Undefined if the pattern is too long, or is not in RE2's syntax. */
export function compileIdPattern(pattern: string): ((id: string) => boolean) | undefined {
  if (pattern.length > MAX_PATTERN_CHARACTERS) return undefined;
  const { RE2JS } = loadPackage<Matcher>('re2js');
  try {
    const compiled = RE2JS.compile(pattern);
    return (id) => compiled.matches(id);
  } catch {
    return undefined;
  }
}
