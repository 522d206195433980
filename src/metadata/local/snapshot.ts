// A snapshot is batches whose offsets count from 0:
//
//   a control batch   SnapshotHeader, then KRaftVersion and Voters if the directory has them
//   data batches      the image's records
//   a control batch   SnapshotFooter
//
// It gets its name only once it is whole and synced, so no crash can leave a torn one.
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { SnapshotFooterRecord, SnapshotHeaderRecord } from '../../protocol/control-records.ts';
import type { MetadataImage } from '../image.ts';
import { encodeRecords } from '../records.ts';
import { type ControlRecord, ControlType, controlBatch, controlRecord, dataBatch, soundBatches } from './batches.ts';
import { damaged } from './metadata-dir.ts';
import type { Replay } from './replay.ts';

/** A batch ends with the record that takes it past this, which leaves it well within Kafka's limit. */
const BATCH_TARGET_BYTES = 1024 * 1024;

export function encodeSnapshot(
  image: MetadataImage,
  quorum: readonly ControlRecord[],
  epoch: number,
  nowMs: number,
): Buffer {
  const header = controlRecord(ControlType.snapshotHeader, SnapshotHeaderRecord, { lastContainedLogTimestamp: nowMs });
  const batches = [controlBatch([header, ...quorum], { offset: 0, epoch }, nowMs)];
  const firstOffset = 1 + quorum.length;
  const values = encodeRecords([...image.records()], image.level);
  let start = 0;
  let heldBytes = 0;
  for (const [index, value] of values.entries()) {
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

export function replaySnapshot(disk: Disk, path: string, replay: Replay): void {
  let position = 0;
  for (const batch of soundBatches(readFile(disk, path) ?? Buffer.alloc(0), 0)) {
    replay.add(batch, path);
    position += batch.bytes.length;
  }
  if (position === 0 || replay.lastControlType !== ControlType.snapshotFooter) {
    throw damaged(`${path}, byte ${position}`, 'the snapshot breaks off before its end');
  }
  replay.image.dropOrphanedConfigs();
}
