import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

/** What a request's response says of one of its topics. */
export interface Outcome {
  errorCode: number;
  errorMessage: string | null;
}

export const SUCCESS: Outcome = { errorCode: ErrorCode.NONE, errorMessage: null };
export const DUPLICATE_NAME: Outcome = { errorCode: ErrorCode.INVALID_REQUEST, errorMessage: 'Duplicate topic name.' };

/** Any error but an ApiError is a bug, and is thrown on. */
export function rejectionOf(error: unknown): Outcome {
  if (!(error instanceof ApiError)) throw error;
  return { errorCode: error.errorCode, errorMessage: error.message };
}

/** The values that occur more than once. */
export function repeated<T>(values: readonly T[]): Set<T> {
  const seen = new Set<T>();
  return new Set(values.filter((value) => seen.size === seen.add(value).size));
}
