import { appendBatch, type NewRecord, withCodec } from '../record/build.ts';
import type { RecordCursor } from '../record/cursor.ts';
import { type Codec, HEADER_BYTES, NO_TIMESTAMP } from '../record/header.ts';
import { Sink, varintBytes } from '../record/sink.ts';

const FIRST_BUFFER_BYTES = 128;
/** The most that a record's length, attributes, deltas and key length take. */
const MAX_FRAMING_BYTES = 26;
const SEQUENCE_LIMIT = 2 ** 31;

export interface Sequencing {
  producerId: number;
  producerEpoch: number;
  /** How many records this producer has written to the partition before. */
  recordsBefore: number;
}

/** A record's key, and all that follows it, as they lie in a batch. A cursor is one. */
export type EncodedRecord = Pick<RecordCursor, 'bytes' | 'keyAt' | 'keyBytes' | 'end'>;

const scratch = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));

/** Valid until the next call. */
export function encodeRecord({ key, value, headers = [] }: Omit<NewRecord, 'timestamp'>): EncodedRecord {
  const sized = (bytes: Buffer | null | undefined): void => {
    scratch.varint(bytes ? bytes.length : -1);
    if (bytes) scratch.append(bytes);
  };
  scratch.at = 0;
  if (key) scratch.append(key);
  sized(value);
  scratch.varint(headers.length);
  for (const header of headers) {
    sized(Buffer.from(header.name));
    sized(header.value);
  }
  return { bytes: scratch.bytes, keyAt: 0, keyBytes: key ? key.length : -1, end: scratch.at };
}

/** One batch that grows record by record. */
export class BatchBuilder {
  count = 0;
  readonly #plain = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));
  #baseTimestamp = NO_TIMESTAMP;
  #maxTimestamp = NO_TIMESTAMP;

  /** Before compression. */
  get sizeBytes(): number {
    return HEADER_BYTES + this.#plain.at;
  }

  /** An empty batch takes any record. */
  hasRoomFor({ keyAt, end }: EncodedRecord, limitBytes: number): boolean {
    return this.count === 0 || this.sizeBytes + MAX_FRAMING_BYTES + end - keyAt <= limitBytes;
  }

  add({ bytes, keyAt, keyBytes, end }: EncodedRecord, timestamp: number): void {
    if (this.count === 0) this.#baseTimestamp = timestamp;
    this.#maxTimestamp = Math.max(this.#maxTimestamp, timestamp);
    const [plain, delta] = [this.#plain, timestamp - this.#baseTimestamp];
    plain.varint(1 + varintBytes(delta) + varintBytes(this.count) + varintBytes(keyBytes) + end - keyAt);
    plain.varint(0);
    plain.varint(delta);
    plain.varint(this.count++);
    plain.varint(keyBytes);
    plain.append(bytes, keyAt, end);
  }

  build(codec: Codec, sequencing?: Sequencing): Buffer {
    const header = {
      baseOffset: 0,
      lastOffset: this.count - 1,
      leaderEpoch: -1,
      attributes: withCodec(0, codec),
      baseTimestamp: this.#baseTimestamp,
      maxTimestamp: this.#maxTimestamp,
      producerId: sequencing?.producerId ?? -1,
      producerEpoch: sequencing?.producerEpoch ?? -1,
      baseSequence: sequencing ? sequencing.recordsBefore % SEQUENCE_LIMIT : -1,
      recordCount: this.count,
    };
    return appendBatch(new Sink(Buffer.allocUnsafe(this.sizeBytes)), header, this.#plain.written());
  }
}
