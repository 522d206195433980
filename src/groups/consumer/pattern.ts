// Patterns come from clients, so they are matched in linear time, by the RE2 syntax that Kafka also uses.
import { messageOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

const MAX_PATTERN_LENGTH = 10_000;
/** The time to match is also in proportion to this, which counted repeats multiply. */
const MAX_INSTRUCTIONS = 20_000;

const re2 = lazy(() => loadPackage<typeof import('re2js')>('re2js').RE2JS);

/** A test of whole topic names, or an ApiError. */
export function compilePattern(pattern: string): (topic: string) => boolean {
  const invalid = (cause: string): ApiError => {
    const message = `SubscribedTopicRegex \`${pattern.slice(0, 200)}\` is not a valid regular expression: ${cause}.`;
    return new ApiError(ErrorCode.INVALID_REGULAR_EXPRESSION, message);
  };
  if (pattern.length > MAX_PATTERN_LENGTH) throw invalid(`it is longer than ${MAX_PATTERN_LENGTH} characters`);
  const engine = re2();
  let compiled: ReturnType<typeof engine.compile>;
  try {
    compiled = engine.compile(pattern);
  } catch (error) {
    throw invalid(messageOf(error).slice(0, 200));
  }
  if (compiled.programSize() > MAX_INSTRUCTIONS) throw invalid(`it takes more than ${MAX_INSTRUCTIONS} instructions`);
  return (topic) => compiled.matches(topic);
}
