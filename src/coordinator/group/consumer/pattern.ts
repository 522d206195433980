import { compileLinear } from '../../../platform/pattern.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { GroupContext } from '../membership.ts';

const LIMITS = { maxLength: 10_000, maxInstructions: 4096 };
/** Matching holds up every client. An ordinary pattern takes a hundredth of this for a name. */
const MAX_MS_PER_NAME = 1;
const GRACE_MS = 1000;
const MAX_REMEMBERED_PATTERNS = 64;
const MAX_REMEMBERED_NAMES = 10_000;

type Matcher = (topic: string) => boolean;

/** Any change of topics matches each pattern against all topics again, so results are cached. The oldest is first. */
const matchers = new Map<string, Matcher>();

function invalid(pattern: string, fault: string): ApiError {
  const message = `SubscribedTopicRegex \`${pattern.slice(0, 200)}\` is not a valid regular expression: ${fault}.`;
  return new ApiError(ErrorCode.INVALID_REGULAR_EXPRESSION, message);
}

/** Returns a test of whole topic names, or throws an ApiError. */
export function compilePattern(pattern: string): Matcher {
  const known = matchers.get(pattern);
  if (known) return known;
  const compiled = compileLinear(pattern, LIMITS);
  if ('fault' in compiled) throw invalid(pattern, compiled.fault);
  const results = new Map<string, boolean>();
  const matcher: Matcher = (topic) => {
    const matches = results.get(topic) ?? compiled(topic);
    if (results.size < MAX_REMEMBERED_NAMES) results.set(topic, matches);
    return matches;
  };
  if (matchers.size === MAX_REMEMBERED_PATTERNS) matchers.delete(matchers.keys().next().value as string);
  matchers.set(pattern, matcher);
  return matcher;
}

/** Rejects a pattern that is invalid, or too slow on the topics that exist. */
export function checkPattern(pattern: string, { image, machine: { clock } }: GroupContext): void {
  const matches = compilePattern(pattern);
  let deadlineMs = clock.monotonicMs() + GRACE_MS;
  for (const topic of image.topics.keys()) {
    matches(topic);
    deadlineMs += MAX_MS_PER_NAME;
    if (clock.monotonicMs() <= deadlineMs) continue;
    matchers.delete(pattern);
    throw invalid(pattern, 'it takes too long to match');
  }
}
