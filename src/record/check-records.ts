import { ErrorCode } from '../protocol/error-codes.ts';
import { BatchError, invalidRecord, MISSING_KEY, type RecordError } from './batch-error.ts';
import type { RecordCursor } from './cursor.ts';
import { Attribute, type BatchHeader, NO_TIMESTAMP } from './header.ts';

export interface RecordRules {
  readonly compacts: boolean;
  readonly maxDecompressedMessageBytes: number;
  readonly timestampAfterMaxMs: number;
  readonly timestampBeforeMaxMs: number;
  readonly timestampType: 'CreateTime' | 'LogAppendTime';
}

/** A small compressed batch can hold millions of faulty records. */
const MAX_RECORD_ERRORS = 1000;

/** Walks every record, and returns the largest timestamp. */
export function checkRecords(cursor: RecordCursor, header: BatchHeader, rules: RecordRules, nowMs: number): number {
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
