import { compileLinear } from '../../platform/pattern.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

const LIMITS = { maxLength: 10_000, maxInstructions: 20_000 };

/** A test of whole topic names, or an ApiError. */
export function compilePattern(pattern: string): (topic: string) => boolean {
  const compiled = compileLinear(pattern, LIMITS);
  if (!('fault' in compiled)) return compiled;
  const message = `SubscribedTopicRegex \`${pattern.slice(0, 200)}\` is not a valid regular expression: ${compiled.fault}.`;
  throw new ApiError(ErrorCode.INVALID_REGULAR_EXPRESSION, message);
}
