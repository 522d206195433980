import { appendBatch, withCodec } from '../../record/build.ts';
import { type RecordCursor, timestampAt } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import { Sink, varintBytes } from '../../record/sink.ts';

/** Where a record starts, where its tail starts, where it ends, and its timestamp delta. */
const FIELDS = 4;
const FIRST_RECORDS = 256;
const FIRST_BUFFER_BYTES = 16 * 1024;
const NO_BYTES = Buffer.alloc(0);

/** The records of one batch that stay, and the batch that they make. */
export class Survivors {
  count = 0;
  #fields = new Float64Array(FIRST_RECORDS * FIELDS);
  #source: Buffer = NO_BYTES;
  #firstTimestamp = NO_TIMESTAMP;
  #minTimestamp = NO_TIMESTAMP;
  #maxTimestamp = NO_TIMESTAMP;
  readonly #plain = new Sink(Buffer.allocUnsafeSlow(FIRST_BUFFER_BYTES));
  readonly #output = new Sink(Buffer.allocUnsafeSlow(FIRST_BUFFER_BYTES));

  clear(): void {
    this.count = 0;
    this.#minTimestamp = this.#maxTimestamp = NO_TIMESTAMP;
  }

  add(cursor: RecordCursor, header: BatchHeader): void {
    const timestamp = timestampAt(cursor, header);
    if (this.count === 0) this.#firstTimestamp = timestamp;
    if (timestamp < this.#minTimestamp) this.#minTimestamp = timestamp;
    if (timestamp > this.#maxTimestamp) this.#maxTimestamp = timestamp;
    const at = this.count++ * FIELDS;
    if (at === this.#fields.length) {
      const larger = new Float64Array(2 * at);
      larger.set(this.#fields);
      this.#fields = larger;
    }
    this.#source = cursor.bytes;
    this.#fields[at] = cursor.start;
    this.#fields[at + 1] = cursor.tailAt;
    this.#fields[at + 2] = cursor.end;
    this.#fields[at + 3] = cursor.timestampDelta;
  }

  /** Whether every survivor's time can be told exactly as a delta from this one. */
  canCountFrom(baseTimestamp: number): boolean {
    return (
      Number.isSafeInteger(baseTimestamp) &&
      Number.isSafeInteger(this.#minTimestamp - baseTimestamp) &&
      Number.isSafeInteger(this.#maxTimestamp - baseTimestamp)
    );
  }

  /**
   * Builds the batch of the survivors, or a bare header if there are none. The next call reuses the buffer. With
   * `keepsBase`, the base timestamp still tells the age of the batch's first offset.
   */
  rebuild(header: BatchHeader, horizonMs: number | undefined, keepsBase = false): Buffer {
    this.#plain.at = this.#output.at = 0;
    let attributes = header.attributes & (Attribute.deleteHorizon - 1);
    if (this.count === 0) {
      const bare = { attributes: withCodec(attributes, 'none'), baseTimestamp: NO_TIMESTAMP, recordCount: 0 };
      return appendBatch(this.#output, { ...header, ...bare }, NO_BYTES);
    }
    if (horizonMs !== undefined) attributes |= Attribute.deleteHorizon;
    const baseTimestamp =
      horizonMs ??
      (!keepsBase && this.canCountFrom(this.#firstTimestamp) ? this.#firstTimestamp : header.baseTimestamp);
    this.#encode(header, baseTimestamp);
    const fields = { ...header, attributes, baseTimestamp, maxTimestamp: this.#maxTimestamp, recordCount: this.count };
    return appendBatch(this.#output, fields, this.#plain.written());
  }

  #encode(header: BatchHeader, baseTimestamp: number): void {
    const plain = this.#plain;
    const isAppendTime = header.attributes & Attribute.logAppendTime;
    for (let at = 0; at < this.count * FIELDS; at += FIELDS) {
      const tailAt = this.#fields[at + 1] as number;
      const end = this.#fields[at + 2] as number;
      const oldDelta = this.#fields[at + 3] as number;
      const delta = (isAppendTime ? header.maxTimestamp : header.baseTimestamp + oldDelta) - baseTimestamp;
      if (delta === oldDelta) {
        plain.append(this.#source, this.#fields[at], end);
      } else {
        plain.varint(1 + varintBytes(delta) + end - tailAt);
        plain.varint(0);
        plain.varint(delta);
        plain.append(this.#source, tailAt, end);
      }
    }
  }
}
