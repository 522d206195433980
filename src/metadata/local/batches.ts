// Segments and snapshots are both runs of uncompressed v2 batches. A data batch holds metadata records, all with
// one timestamp. A control batch's records have the key int16 0, int16 type, and a bare message as their value.

import { encode } from '../../protocol/codec.ts';
import type { Encodable, Layout } from '../../protocol/layout.ts';
import { Writer } from '../../protocol/writer.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { buildBatch } from '../../record/build.ts';
import { At, Attribute, type Batch, hasValidChecksum, MAGIC } from '../../record/header.ts';
import type { LogEnd } from './metadata-dir.ts';

/** Kafka reads no larger batch from this log. */
export const MAX_BATCH_BYTES = 8 * 1024 * 1024;

export const ControlType = {
  leaderChange: 2,
  snapshotHeader: 3,
  snapshotFooter: 4,
  kraftVersion: 5,
  voters: 6,
} as const;

export interface ControlRecord {
  type: number;
  value: Buffer;
}

export function controlRecord<L extends Layout>(type: number, layout: L, message: Encodable<L>): ControlRecord {
  const writer = new Writer();
  encode(layout, 0, message, writer);
  return { type, value: writer.toBuffer() };
}

export function dataBatch(values: readonly Buffer[], at: LogEnd, timestamp: number): Buffer {
  const records = values.map((value) => ({ value, timestamp }));
  return buildBatch(records, { baseOffset: at.offset, leaderEpoch: at.epoch });
}

export function controlBatch(controls: readonly ControlRecord[], at: LogEnd, timestamp: number): Buffer {
  const records = controls.map(({ type, value }) => ({ key: Buffer.from([0, 0, 0, type]), value, timestamp }));
  return buildBatch(records, { baseOffset: at.offset, leaderEpoch: at.epoch, attributes: Attribute.control });
}

/** The batch at `position`, if it is whole and its checksum holds. */
export function batchAt(file: Buffer, position: number): Batch | undefined {
  if (file[position + At.magic] !== MAGIC) return undefined;
  const cursor = BatchCursor.over(file, position);
  const header = cursor.next();
  return header && hasValidChecksum(cursor.bytes()) ? { header, bytes: cursor.bytes() } : undefined;
}

/** The batches from the file's start, for as long as they are sound and their offsets run on from `baseOffset`. */
export function* soundBatches(file: Buffer, baseOffset: number): Generator<Batch> {
  let nextOffset = baseOffset;
  for (let position = 0; ; ) {
    const batch = batchAt(file, position);
    if (batch?.header.baseOffset !== nextOffset) return;
    yield batch;
    position += batch.bytes.length;
    nextOffset = batch.header.lastOffset + 1;
  }
}
