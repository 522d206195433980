import { ApiError, ErrorCode } from '../protocol/error-codes.ts';

/** The code for a coordinator's refusal. Anything else is thrown on. */
export function refusalCode(error: unknown, { knowsFencing }: { knowsFencing: boolean }): number {
  if (!(error instanceof ApiError)) throw error;
  const { errorCode } = error;
  return errorCode === ErrorCode.PRODUCER_FENCED && !knowsFencing ? ErrorCode.INVALID_PRODUCER_EPOCH : errorCode;
}
