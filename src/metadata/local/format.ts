// Segments and snapshots are both runs of uncompressed v2 batches. A data batch holds metadata records, all with
// one timestamp. A control batch's records have the key int16 0, int16 type, and a bare message as their value.
//
// A snapshot is batches whose offsets count from 0:
//
//   a control batch   SnapshotHeader, then KRaftVersion and Voters if the directory has them
//   data batches      the image's records
//   a control batch   SnapshotFooter
//
// It gets its name only once it is whole and synced, so no crash can leave a torn one.

import { inChunks } from '../../platform/lists.ts';
import { mapEach, type Pausable } from '../../platform/time/turns.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { encode } from '../../protocol/codec.ts';
import {
  KRaftVersionRecord,
  SnapshotFooterRecord,
  SnapshotHeaderRecord,
  VotersRecord,
} from '../../protocol/control-records.ts';
import type { Encodable, Layout } from '../../protocol/layout.ts';
import { Writer } from '../../protocol/writer.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { buildBatch } from '../../record/build.ts';
import { At, Attribute, type Batch, hasValidChecksum, MAGIC } from '../../record/header.ts';
import { firstRecords, KRAFT_VERSION } from '../features.ts';
import type { MetadataImage } from '../image.ts';
import { encodeRecords, Level } from '../records.ts';
import { toStored } from '../stored-configs.ts';
import { FIRST_EPOCH, type LogEnd } from './metadata-dir.ts';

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

/** The log of a new directory: a quorum of this node alone, and the features. */
export function firstSegment(nodeId: number, directoryId: Uuid, nowMs: number, minInsyncReplicas: string): Buffer {
  const kraftVersionFeature = { minSupportedVersion: 0, maxSupportedVersion: KRAFT_VERSION };
  const quorum = [
    controlRecord(ControlType.kraftVersion, KRaftVersionRecord, { kraftVersion: KRAFT_VERSION }),
    // With no endpoints Kafka fills in its own, whatever port it is given.
    controlRecord(ControlType.voters, VotersRecord, {
      voters: [{ voterId: nodeId, voterDirectoryId: directoryId, endpoints: [], kraftVersionFeature }],
    }),
  ];
  const records = firstRecords(minInsyncReplicas);
  return Buffer.concat([
    controlBatch(quorum, { offset: 0, epoch: FIRST_EPOCH }, nowMs),
    dataBatch(encodeRecords(records, Level.ofNewMetadata), { offset: quorum.length, epoch: FIRST_EPOCH }, nowMs),
  ]);
}

/** A batch ends with the record that takes it past this, which leaves it well within Kafka's limit. */
const BATCH_TARGET_BYTES = 1024 * 1024;
const RECORDS_PER_STEP = 100;

/** The image must not change until this ends. */
export function* encodeSnapshot(
  image: MetadataImage,
  quorum: readonly ControlRecord[],
  epoch: number,
  nowMs: number,
): Pausable<Buffer> {
  const header = controlRecord(ControlType.snapshotHeader, SnapshotHeaderRecord, { lastContainedLogTimestamp: nowMs });
  const batches = [controlBatch([header, ...quorum], { offset: 0, epoch }, nowMs)];
  const firstOffset = 1 + quorum.length;
  const records = toStored(yield* mapEach(image.records(), (record) => record));
  const values = (yield* mapEach(inChunks(records, RECORDS_PER_STEP), (some) =>
    encodeRecords(some, image.level),
  )).flat();
  let start = 0;
  let heldBytes = 0;
  for (const [index, value] of values.entries()) {
    yield;
    heldBytes += value.length;
    if (heldBytes < BATCH_TARGET_BYTES && index < values.length - 1) continue;
    batches.push(dataBatch(values.slice(start, index + 1), { offset: firstOffset + start, epoch }, nowMs));
    start = index + 1;
    heldBytes = 0;
  }
  const footer = controlRecord(ControlType.snapshotFooter, SnapshotFooterRecord, {});
  batches.push(controlBatch([footer], { offset: firstOffset + values.length, epoch }, nowMs));
  return Buffer.concat(batches);
}
