import { ApiError, ErrorCode } from '../protocol/error-codes.ts';

export interface RecordError {
  batchIndex: number;
  batchIndexErrorMessage: string;
}

/** Why a batch was rejected, as plain data. */
export interface BatchFault {
  errorCode: number;
  message: string;
  /** Whether the producer is told the message. For most faults, Kafka sends only the code. */
  isSent?: boolean;
  recordErrors?: RecordError[];
  /** Of all faulty records, listed or not. */
  faultyCount?: number;
}

export const MISSING_KEY = 'Compacted topic cannot accept message without key';
const QUOTED_ERRORS = 3;

export class BatchError extends ApiError {
  readonly fault: BatchFault;
  readonly recordErrors: RecordError[];

  constructor(fault: BatchFault) {
    super(fault.errorCode, fault.message);
    this.fault = fault;
    this.recordErrors = fault.recordErrors ?? [];
  }

  /** The fields of a Produce response, in Kafka's words. `partitionName` is such as `orders-0`. */
  responseFor(partitionName: string): { errorCode: number; errorMessage: string | null; recordErrors: RecordError[] } {
    const { errorCode, message, isSent, faultyCount } = this.fault;
    const recordErrors = this.recordErrors.map(({ batchIndex, batchIndexErrorMessage: text }) => ({
      batchIndex,
      batchIndexErrorMessage: text === MISSING_KEY ? `${text} in topic partition ${partitionName}` : text,
    }));
    if (recordErrors.length === 0) return { errorCode, errorMessage: isSent ? message : null, recordErrors };
    const quoted = recordErrors
      .slice(0, QUOTED_ERRORS)
      .map((error) => `RecordError(batchIndex=${error.batchIndex}, message='${error.batchIndexErrorMessage}')`);
    const reason =
      errorCode === ErrorCode.INVALID_TIMESTAMP
        ? 'invalid timestamp'
        : `${faultyCount} record errors in total, and only showing the first three errors at most: [${quoted.join(', ')}]`;
    return { errorCode, errorMessage: `One or more records have been rejected due to ${reason}`, recordErrors };
  }
}

export function invalidRecord(message: string): BatchError {
  return new BatchError({ errorCode: ErrorCode.INVALID_RECORD, message });
}
