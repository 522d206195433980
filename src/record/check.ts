import { writeInt64 } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { BatchError } from './batch-error.ts';
import { appendBatch, withCodec } from './build.ts';
import { checkHeader, checkSize, onlyBatchOf } from './check-header.ts';
import { checkRecords, type RecordRules } from './check-records.ts';
import { codecOf, MAX_INFLATED_BYTES } from './compression/codecs.ts';
import type { CompressionLevels } from './compression/format.ts';
import { openRecordsWithin } from './cursor.ts';
import { At, Attribute, type BatchHeader, type Codec, HEADER_BYTES, readHeader, writeChecksum } from './header.ts';
import { Sink } from './sink.ts';

export { BatchError };

/** The part of a topic's configs that decides what it accepts. */
export interface BatchRules extends RecordRules {
  readonly compressionType: Codec | 'producer';
  readonly compressionLevels: CompressionLevels;
  readonly maxMessageBytes: number;
}

export interface CheckedBatch {
  bytes: Buffer;
  header: BatchHeader;
}

/**
 * Checks what a producer sent for one partition, and returns the batch to store: the same memory, patched,
 * unless the topic names another codec. The base offset and the leader epoch are the log's to set.
 * Returns undefined if that means more than `maxInlineBytes` of compression work. Then, and when it throws
 * a BatchError, `records` is untouched.
 */
export function checkBatch(records: Buffer, rules: BatchRules, nowMs: number): CheckedBatch;
export function checkBatch(
  records: Buffer,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes: number,
): CheckedBatch | undefined;
export function checkBatch(
  records: Buffer,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes = Infinity,
): CheckedBatch | undefined {
  const batch = onlyBatchOf(records);
  const header = readHeader(batch, 0);
  checkHeader(batch, header, rules.maxMessageBytes);
  try {
    return checkContent(batch, header, rules, nowMs, maxInlineBytes);
  } catch (error) {
    if (!(error instanceof KlammError)) throw error;
    const errorCode = error.code === 'KLAMM_BAD_RECORDS' ? ErrorCode.INVALID_RECORD : ErrorCode.UNKNOWN_SERVER_ERROR;
    throw new BatchError({ errorCode, message: `The batch is rejected: ${error.message}.` });
  }
}

function checkContent(
  batch: Buffer,
  header: BatchHeader,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes: number,
): CheckedBatch | undefined {
  const sentCodec = codecOf(header.attributes);
  const storedCodec = rules.compressionType === 'producer' ? sentCodec : rules.compressionType;
  if ((sentCodec !== 'none' || storedCodec !== 'none') && batch.length > maxInlineBytes) return undefined;
  const cursor = openRecordsWithin(batch, header, Math.min(maxInlineBytes, MAX_INFLATED_BYTES), true);
  if (!cursor) {
    if (maxInlineBytes < MAX_INFLATED_BYTES) return undefined;
    const message = `The batch inflates to more than ${MAX_INFLATED_BYTES} bytes. Send smaller batches.`;
    throw new BatchError({ errorCode: ErrorCode.MESSAGE_TOO_LARGE, message, isSent: true });
  }
  const recordsAt = cursor.end;
  const newestMs = checkRecords(cursor, header, rules, nowMs);
  const isAppendTime = rules.timestampType === 'LogAppendTime';
  const maxTimestamp = isAppendTime ? nowMs : newestMs;
  // A client's delete horizon would let the cleaner drop its tombstones at first sight.
  const kept = header.attributes & ~(Attribute.logAppendTime | Attribute.deleteHorizon);
  const attributes = isAppendTime ? kept | Attribute.logAppendTime : kept;

  if (storedCodec !== sentCodec) {
    const known = attributes & (Attribute.logAppendTime | Attribute.transactional);
    const plain = cursor.bytes.subarray(recordsAt);
    const output = new Sink(Buffer.allocUnsafe(HEADER_BYTES + plain.length));
    const fields = { ...header, attributes: withCodec(known, storedCodec), maxTimestamp };
    const bytes = appendBatch(output, fields, plain, rules.compressionLevels);
    checkSize(bytes, rules.maxMessageBytes);
    return { bytes, header: readHeader(bytes, 0) };
  }
  if (attributes !== header.attributes || maxTimestamp !== header.maxTimestamp) {
    header.attributes = attributes;
    header.maxTimestamp = maxTimestamp;
    batch.writeInt16BE(attributes, At.attributes);
    writeInt64(batch, At.maxTimestamp, maxTimestamp);
    writeChecksum(batch);
  }
  return { bytes: batch, header };
}
