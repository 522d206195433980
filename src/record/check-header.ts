import { ErrorCode } from '../protocol/error-codes.ts';
import { BatchError, invalidRecord } from './batch-error.ts';
import {
  At,
  Attribute,
  type BatchHeader,
  batchSizeAt,
  HEADER_BYTES,
  hasValidChecksum,
  MAGIC,
  PREFIX_BYTES,
} from './header.ts';

/** The length of the shortest message of any format. */
const MIN_LENGTH = 14;

/** The one whole batch that a Produce request may hold for a partition. A partial second one is dropped. */
export function onlyBatchOf(records: Buffer): Buffer {
  const sizeBytes = wholeBatchBytes(records, 0);
  if (sizeBytes === 0) throw invalidRecord('The request holds no whole batch.');
  if (records[At.magic] !== MAGIC) throw invalidRecord('The batch is in an old format. Upgrade the producer.');
  if (wholeBatchBytes(records, sizeBytes) > 0) throw invalidRecord('The request holds several batches. Send one.');
  if (sizeBytes < HEADER_BYTES) throw corrupt('The batch is shorter than its header.', false);
  return sizeBytes === records.length ? records : records.subarray(0, sizeBytes);
}

/** Returns 0 for part of a batch. Producers get Kafka's errors in Kafka's order, so `frameAt` cannot serve here. */
function wholeBatchBytes(records: Buffer, at: number): number {
  const leftBytes = records.length - at;
  if (leftBytes < PREFIX_BYTES) return 0;
  const sizeBytes = batchSizeAt(records, at);
  const length = sizeBytes - PREFIX_BYTES;
  if (length < MIN_LENGTH) {
    throw corrupt(`Record size ${length} is less than the minimum record overhead (${MIN_LENGTH})`, at === 0);
  }
  if (leftBytes <= At.magic) return 0;
  const magic = records.readInt8(at + At.magic);
  if (magic < 0 || magic > MAGIC) throw corrupt(`Invalid magic found in record: ${magic}`, at === 0);
  return sizeBytes > leftBytes ? 0 : sizeBytes;
}

/** The faults that show without a look at the records, in Kafka's order. */
export function checkHeader(batch: Buffer, header: BatchHeader, maxMessageBytes: number): void {
  if (header.baseOffset !== 0) throw invalidRecord(`The base offset is ${header.baseOffset}, and must be 0.`);
  checkSize(batch, maxMessageBytes);
  if (!hasValidChecksum(batch)) throw corrupt("The batch's checksum does not match.", false);
  if (header.recordCount <= 0 || header.recordCount !== header.lastOffset + 1) {
    throw invalidRecord(`The batch declares ${header.recordCount} records for ${header.lastOffset + 1} offsets.`);
  }
  if (header.attributes & Attribute.control) throw invalidRecord('Only the broker may write control records.');
  if (!Number.isFinite(header.producerId)) {
    const message = 'The producer id is beyond 2^53. Use one that InitProducerId gave.';
    throw new BatchError({ errorCode: ErrorCode.INVALID_RECORD, message, isSent: true });
  }
  if (header.producerId >= 0 && header.baseSequence < 0) {
    throw invalidRecord(`The batch of producer ${header.producerId} has no sequence number.`);
  }
}

export function checkSize(batch: Buffer, maxMessageBytes: number): void {
  if (batch.length <= maxMessageBytes) return;
  const message = `The batch has ${batch.length} bytes, and max.message.bytes is ${maxMessageBytes}.`;
  throw new BatchError({ errorCode: ErrorCode.MESSAGE_TOO_LARGE, message });
}

function corrupt(message: string, isSent: boolean): BatchError {
  return new BatchError({ errorCode: ErrorCode.CORRUPT_MESSAGE, message, isSent });
}
