// Batches in the shorthand of the tests: `a=1` is a record, a bare `a` a tombstone, `~` a null key, `3:` an offset.
import { type BatchFields, buildBatch, withCodec } from '../../src/record/build.ts';
import { type LogRecord, readRecords } from '../../src/record/cursor.ts';
import {
  At,
  CODECS,
  type Codec,
  HEADER_BYTES,
  isLegacy,
  legacyMinBytes,
  PREFIX_BYTES,
  readHeader,
  writeChecksum,
} from '../../src/record/header.ts';
import type { BrokerRequests } from './broker-requests.ts';

/** `times` has one timestamp for each record, or one for all. */
export function batchOf(shorthand: string, times: number | number[] = 1000, fields: BatchFields = {}): Buffer {
  const records = shorthand.split(' ').map((word, index) => {
    const [key, value] = word.split('=');
    return {
      key: key === '~' ? null : Buffer.from(key),
      value: value === undefined ? null : Buffer.from(value),
      timestamp: typeof times === 'number' ? times : times[index],
    };
  });
  return buildBatch(records, fields);
}

/** A batch of one record and exactly this size, which is 200 to 8,000 bytes. */
export function batchOfSize(sizeBytes: number, timestamp = 1000): Buffer {
  const overheadBytes = batchOf(`k=${'x'.repeat(100)}`, timestamp).length - 100;
  return batchOf(`k=${'x'.repeat(sizeBytes - overheadBytes)}`, timestamp);
}

/** A changed copy whose length and checksum are right. */
export function patched(batch: Buffer, change: (copy: Buffer) => unknown): Buffer {
  const copy = Buffer.from(batch);
  copy.writeInt32BE(copy.length - PREFIX_BYTES, At.length);
  change(copy);
  writeChecksum(copy);
  return copy;
}

export const payloadOf = (batch: Buffer) => batch.subarray(HEADER_BYTES);

/** A plain batch's header around a payload that the caller has compressed. */
export function withPayload(plain: Buffer, codec: Codec, payload: Buffer): Buffer {
  const batch = Buffer.concat([plain.subarray(0, HEADER_BYTES), payload]);
  return patched(batch, (copy) => copy.writeInt16BE(withCodec(0, codec), At.attributes));
}

/** The whole batches, without the partial one that may end a fetch. */
export function splitBatches(bytes: Buffer | null): Buffer[] {
  const batches: Buffer[] = [];
  for (let at = 0; bytes && at + PREFIX_BYTES <= bytes.length; ) {
    const end = at + PREFIX_BYTES + bytes.readInt32BE(at + At.length);
    const magic = bytes[at + At.magic];
    if (end > bytes.length || end < at + (isLegacy(magic) ? legacyMinBytes(magic) : HEADER_BYTES)) break;
    batches.push(bytes.subarray(at, end));
    at = end;
  }
  return batches;
}

export const codecIn = (batch: Buffer) => CODECS[batch.readInt16BE(At.attributes) & 7];

export function shorthandOf({ offset, key, value }: LogRecord): string {
  return `${offset}:${key ?? '~'}${value ? `=${value}` : ''}`;
}

/** Every batch of a partition, read as a consumer would: the next offset comes from the last header. */
export async function fetchAllBatches(broker: BrokerRequests, topic: string, partition = 0): Promise<Buffer[]> {
  const batches: Buffer[] = [];
  const endOffset = await broker.endOffset(topic, partition);
  for (let offset = await broker.startOffset(topic, partition); offset < endOffset; ) {
    const { errorCode, records } = await broker.fetch(topic, offset, { partition });
    const fetched = splitBatches(records);
    if (fetched.length === 0) throw new Error(`A fetch of ${topic} at ${offset} stalled, with error ${errorCode}`);
    for (const batch of fetched) batches.push(batch);
    offset = readHeader(fetched[fetched.length - 1], 0).lastOffset + 1;
  }
  return batches;
}

/** A partition's records from its start offset on, in shorthand. */
export async function readShorthand(broker: BrokerRequests, topic: string): Promise<string> {
  const records = (await fetchAllBatches(broker, topic)).flatMap(readRecords);
  const startOffset = await broker.startOffset(topic);
  return records
    .filter(({ offset }) => offset >= startOffset)
    .map(shorthandOf)
    .join(' ');
}
