// Every change is synced before the next is written, so a crash can tear only the last batch of the last segment.
// Unreadable bytes with a sound batch after them are damage to something that was acknowledged.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { batchAt, soundBatches } from './batches.ts';
import { listEndMarks, lostEnd } from './end-mark.ts';
import { damaged, FIRST_EPOCH, type LogEnd, listDir, metadataDir, snapshotPath } from './metadata-dir.ts';
import { Replay } from './replay.ts';
import { replaySnapshot } from './snapshot.ts';

export interface ActiveSegment {
  path: string;
  /** Without the torn tail. */
  sizeBytes: number;
  /** After this process's last write to it. */
  modifiedMs?: number | undefined;
}

export interface LoadedLog {
  replay: Replay;
  end: LogEnd;
  bytesSinceSnapshot: number;
  /** Undefined if no segment reaches the end, as after a crash while a snapshot was being put in place. */
  active: ActiveSegment | undefined;
  tornTail: Buffer;
  /** Kafka formatted the directory and never ran, so the image comes from `bootstrap.checkpoint`. */
  isNew: boolean;
}

/** Reads a log directory's metadata. Writes nothing, and trusts no index. */
export function loadDirectory(disk: Disk, directory: string): LoadedLog {
  // It comes first, since a running broker moves it after the log.
  const [mark] = disk.stat(directory) ? listEndMarks(disk, directory) : [];
  const log = loadLog(disk, metadataDir(directory));
  const { image } = log.replay;
  const bootstrap = `${directory}/bootstrap.checkpoint`;
  // Kafka keeps that file for ever. Beside partitions, an empty log is a lost one and not a new one.
  log.isNew = image.level === 0 && disk.stat(bootstrap) !== undefined && !hasPartitions(disk, directory);
  if (log.isNew) replaySnapshot(disk, bootstrap, log.replay);
  // A log without a level has lost its beginning too, which the caller reports.
  if (mark && image.level > 0 && log.end.offset < mark.offset) throw lostEnd(directory, log.end.offset, mark);
  image.dropOrphanedConfigs();
  const missing = image.missingPartition();
  if (missing) throw damaged(metadataDir(directory), `${missing} is missing`);
  return log;
}

function hasPartitions(disk: Disk, directory: string): boolean {
  return disk.list(directory).some(({ name, isDirectory }) => {
    return isDirectory && /-\d+$/.test(name) && `${directory}/${name}` !== metadataDir(directory);
  });
}

/** The newest snapshot and the log after it. */
export function loadLog(disk: Disk, dir: string): LoadedLog {
  const { segments, snapshots } = listDir(disk, dir);
  const snapshot = snapshots.at(-1);
  const startOffset = snapshot?.offset ?? 0;
  const log: LoadedLog = {
    replay: new Replay(),
    end: { offset: startOffset, epoch: Math.max(FIRST_EPOCH, ...snapshots.map(({ epoch }) => epoch)) },
    bytesSinceSnapshot: 0,
    active: undefined,
    tornTail: Buffer.alloc(0),
    isNew: false,
  };
  if (snapshot) replaySnapshot(disk, snapshotPath(dir, snapshot), log.replay);
  for (const [index, baseOffset] of segments.entries()) {
    const nextBaseOffset = segments[index + 1];
    if (nextBaseOffset !== undefined && nextBaseOffset <= startOffset) continue;
    const path = pathOf(dir, baseOffset, '.log');
    if (baseOffset > log.end.offset) throw damaged(path, `offsets ${log.end.offset} to ${baseOffset - 1} are missing`);
    const file = readFile(disk, path) ?? Buffer.alloc(0);
    let position = 0;
    let segmentEndOffset = baseOffset;
    for (const batch of soundBatches(file, baseOffset)) {
      position += batch.bytes.length;
      segmentEndOffset = batch.header.lastOffset + 1;
      log.end.epoch = Math.max(log.end.epoch, batch.header.leaderEpoch);
      if (segmentEndOffset <= startOffset) continue;
      if (batch.header.baseOffset !== log.end.offset)
        throw damaged(path, `no batch begins at offset ${log.end.offset}`);
      log.replay.add(batch, path);
      log.end.offset = segmentEndOffset;
      log.bytesSinceSnapshot += batch.bytes.length;
    }
    if (position < file.length && (nextBaseOffset !== undefined || hasBatchAfter(file, position))) {
      throw damaged(
        `${path}, byte ${position}`,
        `the batch at offset ${segmentEndOffset} is unreadable, and not the last`,
      );
    }
    log.active = segmentEndOffset === log.end.offset ? { path, sizeBytes: position } : undefined;
    log.tornTail = file.subarray(position);
  }
  return log;
}

function hasBatchAfter(file: Buffer, position: number): boolean {
  for (let at = position + 1; at < file.length; at++) if (batchAt(file, at)) return true;
  return false;
}

/** The highest offset and epoch that the directory shows any sign of, whoever wrote them. */
export function findEnd(disk: Disk, dir: string, known: LogEnd): LogEnd {
  const { segments, snapshots } = listDir(disk, dir);
  const end = { ...known };
  const note = (offset: number, epoch: number): void => {
    end.offset = Math.max(end.offset, offset);
    end.epoch = Math.max(end.epoch, epoch);
  };
  for (const { offset, epoch } of snapshots) note(offset, epoch);
  for (const baseOffset of segments) {
    note(baseOffset, FIRST_EPOCH);
    const file = readFile(disk, pathOf(dir, baseOffset, '.log')) ?? Buffer.alloc(0);
    for (const { header } of soundBatches(file, baseOffset)) note(header.lastOffset + 1, header.leaderEpoch);
  }
  return end;
}
