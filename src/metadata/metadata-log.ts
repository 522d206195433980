import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { MetadataRecord } from './records.ts';

/** Where changes are kept. Calls never overlap, and each change is in the image before the next call. */
export interface MetadataLog {
  /** The offset after the last stored record, and the epoch in which the next is written. */
  readonly end: { readonly offset: number; readonly epoch: number };
  /**
   * Stores all of the records or none, and resolves once they would survive a loss of power. After a rejection
   * they are not applied, and no later change is stored on top of them.
   */
  append(records: readonly MetadataRecord[]): Promise<void>;
  close(): Promise<void>;
}

export function changeTooLarge(): ApiError {
  return new ApiError(ErrorCode.POLICY_VIOLATION, 'Unable to perform excessively large batch operation.');
}
