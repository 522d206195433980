import { compileLinear } from '../../platform/pattern.ts';

const LIMITS = { maxLength: 1024, maxInstructions: 2048 };

/** A test of whole ids. Undefined if the pattern is too large, or is not in RE2's syntax. */
export function compileIdPattern(pattern: string): ((id: string) => boolean) | undefined {
  const compiled = compileLinear(pattern, LIMITS);
  return 'fault' in compiled ? undefined : compiled;
}
