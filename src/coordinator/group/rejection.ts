import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

/** What a client is told of an error. Any but an ApiError is a bug, and is thrown on. */
export function rejectionOf(error: unknown): { errorCode: number; errorMessage: string } {
  if (!(error instanceof ApiError)) throw error;
  // No client expects this code from a coordinator.
  const errorCode = error.errorCode === ErrorCode.MESSAGE_TOO_LARGE ? ErrorCode.UNKNOWN_SERVER_ERROR : error.errorCode;
  return { errorCode, errorMessage: error.message };
}

export function unknownMember(groupId: string, memberId: string): ApiError {
  return new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `Member ${memberId} is not a member of group ${groupId}.`);
}

export function expectGroupId(groupId: string): void {
  if (groupId === '') throw new ApiError(ErrorCode.INVALID_GROUP_ID, 'The group id is empty.');
}
