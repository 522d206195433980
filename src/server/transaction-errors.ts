import { rejectionOf } from '../metadata/decisions/outcome.ts';
import { ErrorCode } from '../protocol/error-codes.ts';

/** The code for a coordinator's rejection. Anything else is thrown on. */
export function rejectionCode(error: unknown, { knowsFencing }: { knowsFencing: boolean }): number {
  const { errorCode } = rejectionOf(error);
  return errorCode === ErrorCode.PRODUCER_FENCED && !knowsFencing ? ErrorCode.INVALID_PRODUCER_EPOCH : errorCode;
}
