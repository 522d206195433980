import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

/** What a response says of one of the request's topics, partitions or other items. */
export interface ApiResult {
  errorCode: number;
  errorMessage: string | null;
}

export const SUCCESS: ApiResult = { errorCode: ErrorCode.NONE, errorMessage: null };

export function failure(errorCode: number, errorMessage: string): ApiResult {
  return { errorCode, errorMessage };
}

export function invalid(errorMessage: string): ApiResult {
  return failure(ErrorCode.INVALID_REQUEST, errorMessage);
}

/** Any error but an ApiError is a bug, and is thrown on. */
export function rejectionOf(error: unknown): ApiResult {
  if (!(error instanceof ApiError)) throw error;
  return failure(error.errorCode, error.message);
}

/** The values that occur more than once. */
export function repeated<T>(values: readonly T[]): Set<T> {
  const seen = new Set<T>();
  return new Set(values.filter((value) => seen.size === seen.add(value).size));
}
