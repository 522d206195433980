import { writeInt64 } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import { lazy } from '../platform/lazy.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { appendBatch, withCodec } from './build.ts';
import { codecOf, MAX_INFLATED_BYTES } from './compression/codecs.ts';
import type { CompressionLevels } from './compression/format.ts';
import { openRecordsWithin, type RecordCursor } from './cursor.ts';
import {
  At,
  Attribute,
  type Batch,
  type BatchHeader,
  batchSizeAt,
  type Codec,
  HEADER_BYTES,
  hasValidChecksum,
  MAGIC,
  NO_TIMESTAMP,
  PREFIX_BYTES,
  readHeader,
  writeChecksum,
} from './header.ts';
import { Sink } from './sink.ts';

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
  /** Counts all faulty records, whether they are listed or not. */
  faultyCount?: number;
}

const MISSING_KEY = 'Compacted topic cannot accept message without key';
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

function invalidRecord(message: string): BatchError {
  return new BatchError({ errorCode: ErrorCode.INVALID_RECORD, message });
}

/** The part of a topic's configs that decides what it accepts. */
export interface BatchRules extends RecordRules {
  readonly compressionType: Codec | 'producer';
  readonly compressionLevels: CompressionLevels;
  readonly maxMessageBytes: number;
}

/**
 * Checks what a producer sent for one partition, and returns the batch to store: the same memory, patched,
 * unless the topic names another codec. The base offset and the leader epoch are the log's to set.
 * Returns undefined if that means more than `maxInlineBytes` of compression work. Then, and when it throws
 * a BatchError, `records` is untouched.
 */
export function checkBatch(records: Buffer, rules: BatchRules, nowMs: number): Batch;
export function checkBatch(
  records: Buffer,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes: number,
): Batch | undefined;
export function checkBatch(
  records: Buffer,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes = Infinity,
): Batch | undefined {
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

/** A codec needs room for the worst case. New room for each batch would keep the full collector running. */
const recompressed = lazy(() => Buffer.allocUnsafeSlow(256 * 1024));

function checkContent(
  batch: Buffer,
  header: BatchHeader,
  rules: BatchRules,
  nowMs: number,
  maxInlineBytes: number,
): Batch | undefined {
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
    const output = new Sink(recompressed());
    const fields = { ...header, attributes: withCodec(known, storedCodec), maxTimestamp };
    const built = appendBatch(output, fields, plain, rules.compressionLevels);
    checkSize(built, rules.maxMessageBytes);
    const bytes = output.bytes === recompressed() ? Buffer.from(built) : built;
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
function checkHeader(batch: Buffer, header: BatchHeader, maxMessageBytes: number): void {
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

function checkSize(batch: Buffer, maxMessageBytes: number): void {
  if (batch.length <= maxMessageBytes) return;
  const message = `The batch has ${batch.length} bytes, and max.message.bytes is ${maxMessageBytes}.`;
  throw new BatchError({ errorCode: ErrorCode.MESSAGE_TOO_LARGE, message });
}

function corrupt(message: string, isSent: boolean): BatchError {
  return new BatchError({ errorCode: ErrorCode.CORRUPT_MESSAGE, message, isSent });
}

interface RecordRules {
  readonly compacts: boolean;
  readonly maxDecompressedMessageBytes: number;
  readonly timestampAfterMaxMs: number;
  readonly timestampBeforeMaxMs: number;
  readonly timestampType: 'CreateTime' | 'LogAppendTime';
}

/** A small compressed batch can hold millions of faulty records. */
const MAX_RECORD_ERRORS = 1000;

/** Walks every record, and returns the largest timestamp. */
function checkRecords(cursor: RecordCursor, header: BatchHeader, rules: RecordRules, nowMs: number): number {
  const { baseTimestamp, attributes } = header;
  const { compacts } = rules;
  const isCreateTime = rules.timestampType === 'CreateTime';
  const claimsAppendTime = !isCreateTime && (attributes & Attribute.logAppendTime) !== 0;
  const earliestMs = Math.max(isCreateTime ? nowMs - rules.timestampBeforeMaxMs : -Infinity, Number.MIN_SAFE_INTEGER);
  const latestMs = Math.min(isCreateTime ? nowMs + rules.timestampAfterMaxMs : Infinity, Number.MAX_SAFE_INTEGER);
  const maxBodyBytes = attributes & Attribute.codec ? rules.maxDecompressedMessageBytes : Infinity;
  let maxTimestamp = NO_TIMESTAMP;
  let faults: RecordFaults | undefined;
  while (cursor.next()) {
    if (cursor.bodyBytes > maxBodyBytes) {
      throw invalidRecord(`Record ${cursor.index} is larger than max.decompressed.message.bytes, ${maxBodyBytes}.`);
    }
    if (cursor.offsetDelta !== cursor.index) {
      throw invalidRecord(`Record ${cursor.index} has the offset delta ${cursor.offsetDelta}.`);
    }
    const timestamp = baseTimestamp + cursor.timestampDelta;
    if (timestamp > maxTimestamp) maxTimestamp = timestamp;
    const lacksKey = compacts && cursor.keyBytes < 0;
    const isInRange = (timestamp >= earliestMs && timestamp <= latestMs) || timestamp === NO_TIMESTAMP;
    if (lacksKey || !isInRange || claimsAppendTime) {
      faults ??= new RecordFaults(header, rules, nowMs);
      faults.add(cursor, lacksKey);
    }
  }
  if (faults) throw faults.toError();
  return maxTimestamp;
}

class RecordFaults {
  readonly #header: BatchHeader;
  readonly #rules: RecordRules;
  readonly #nowMs: number;
  readonly #listed: RecordError[] = [];
  #count = 0;
  #errorCode: number = ErrorCode.INVALID_RECORD;

  constructor(header: BatchHeader, rules: RecordRules, nowMs: number) {
    this.#header = header;
    this.#rules = rules;
    this.#nowMs = nowMs;
  }

  /** Within a record a missing key comes first, but in the batch a bad timestamp does. */
  add(cursor: RecordCursor, lacksKey: boolean): void {
    if (!lacksKey) this.#errorCode = ErrorCode.INVALID_TIMESTAMP;
    if (++this.#count > MAX_RECORD_ERRORS) return;
    const batchIndexErrorMessage = lacksKey ? MISSING_KEY : this.#timestampFault(cursor);
    this.#listed.push({ batchIndex: cursor.index, batchIndexErrorMessage });
  }

  toError(): BatchError {
    const message = `${this.#count} of the records are rejected. The first: ${this.#listed[0]?.batchIndexErrorMessage}`;
    return new BatchError({
      errorCode: this.#errorCode,
      message,
      recordErrors: this.#listed,
      faultyCount: this.#count,
    });
  }

  #timestampFault({ index, timestampDelta, keyBytes, valueBytes }: RecordCursor): string {
    const timestamp = this.#header.baseTimestamp + timestampDelta;
    if (!Number.isSafeInteger(timestamp)) {
      return `Timestamp of message with offset ${index} is beyond 2^53. Timestamps count milliseconds.`;
    }
    if (this.#rules.timestampType === 'CreateTime') {
      const nowMs = BigInt(this.#nowMs);
      const earliest = nowMs - asLong(this.#rules.timestampBeforeMaxMs);
      const latest = BigInt.asIntN(64, nowMs + asLong(this.#rules.timestampAfterMaxMs));
      const range = `The timestamp should be within [${earliest}, ${latest}]`;
      return `Timestamp ${timestamp} of message with offset ${index} is out of range. ${range}`;
    }
    const kind = this.#header.attributes & Attribute.codec ? 'PartialDefaultRecord' : 'DefaultRecord';
    const sizes = `key=${Math.max(keyBytes, 0)} bytes, value=${Math.max(valueBytes, 0)} bytes`;
    const record = `${kind}(offset=${index}, timestamp=${this.#header.maxTimestamp}, ${sizes})`;
    return `Invalid timestamp type in message ${record}. Producer should not set timestamp type to LogAppendTime.`;
  }
}

function asLong(limitMs: number): bigint {
  return Number.isFinite(limitMs) ? BigInt(limitMs) : 2n ** 63n - 1n;
}
