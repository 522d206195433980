import { refusalOf } from '../metadata/decisions/outcome.ts';
import { ErrorCode } from '../protocol/error-codes.ts';

/** The code for a coordinator's refusal. Anything else is thrown on. */
export function refusalCode(error: unknown, { knowsFencing }: { knowsFencing: boolean }): number {
  const { errorCode } = refusalOf(error);
  return errorCode === ErrorCode.PRODUCER_FENCED && !knowsFencing ? ErrorCode.INVALID_PRODUCER_EPOCH : errorCode;
}
