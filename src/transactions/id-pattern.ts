import { loadPackage } from '../platform/lazy.ts';

const MAX_PATTERN_LENGTH = 1024;
/** The time to match is also in proportion to this, which counted repeats multiply. */
const MAX_INSTRUCTIONS = 2048;

/** A test of whole ids that takes linear time. Undefined if the pattern is too large, or is not in RE2's syntax. */
export function compileIdPattern(pattern: string): ((id: string) => boolean) | undefined {
  if (pattern.length > MAX_PATTERN_LENGTH) return undefined;
  const { RE2JS } = loadPackage<typeof import('re2js')>('re2js');
  try {
    const compiled = RE2JS.compile(pattern);
    return compiled.programSize() > MAX_INSTRUCTIONS ? undefined : (id) => compiled.matches(id);
  } catch {
    return undefined;
  }
}
