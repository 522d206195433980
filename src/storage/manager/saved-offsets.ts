// What a start believes of a log's checkpoints, and the marks in the log's own directory that vouch for them.

import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile } from '../../platform/disk/files.ts';
import { codeOf } from '../../platform/errors.ts';
import { type PartitionName, parseDirName } from '../format/file-names.ts';
import {
  isSameMark,
  type OffsetMark,
  readOffsetMark,
  removeOffsetMarks,
  writeOffsetMark,
} from '../format/offset-mark.ts';
import { SEGMENT_LIST_FILE } from '../format/segment-list.ts';
import type { Log } from '../log/log.ts';
import type { CleanerState } from '../policy/cleaning.ts';
import { type Checkpoint, parseOffsets, type SavedOffset } from './checkpoint.ts';
import { isMember } from './membership.ts';

/** What the checkpoints and marks are made from. `StoredLog` explains the fields. */
export interface SavedLog extends PartitionName {
  readonly log: Log | undefined;
  readonly vanished: object | undefined;
  readonly cleanerState: CleanerState;
  readonly purgedOffset: number;
  readonly hasExactHighWatermark: boolean;
  savedMark: OffsetMark | undefined;
}

type ReadBytes = (disk: Disk, path: string) => Buffer | undefined;

/** A mark shows that Klamm wrote last, so a checkpoint without its checksum is then not the one that Klamm wrote. */
function believedOffset({ offset, isSealed }: SavedOffset, mark: OffsetMark | undefined): number | undefined {
  return isSealed || !mark ? offset : undefined;
}

/** The higher start wins, since the directory may be an old copy and the checkpoint may have been lost. */
function believedStart(saved: SavedOffset, mark: OffsetMark | undefined): number {
  return Math.max(believedOffset(saved, mark) ?? 0, mark?.logStartOffset ?? 0);
}

/** The mark wins where there is one, since it describes these very files. */
function believedCleanedOffset({ offset }: SavedOffset, mark: OffsetMark | undefined): number | undefined {
  return mark ? mark.cleanedOffset : offset;
}

/** A directory's four checkpoint files. */
export type Checkpoints = Record<'recoveryPoints' | 'startOffsets' | 'highWatermarks' | 'cleanerOffsets', Checkpoint>;

/** What a start takes from the checkpoints for one log, given the mark in the log's directory. */
export function believedOffsets(checkpoints: Checkpoints, name: PartitionName, mark: OffsetMark | undefined) {
  const [start, committed] = [checkpoints.startOffsets.rowOf(name), checkpoints.highWatermarks.rowOf(name)];
  const logStartOffset = believedStart(start, mark);
  const highWatermark = believedOffset(committed, mark);
  return {
    /** This is undefined for a log that was not made here, such as an imported one. */
    recoveryPoint: checkpoints.recoveryPoints.savedOffsetOf(name),
    logStartOffset,
    ignoredStartOffset: (start.offset ?? 0) > logStartOffset ? start.offset : undefined,
    highWatermark,
    /** Even a row that is not believed shows recovery how far the log may have reached. */
    claimedHighWatermark: committed.offset ?? 0,
    hasLostHighWatermark: highWatermark === undefined && checkpoints.highWatermarks.mayMention(name),
    cleanedOffset: believedCleanedOffset(checkpoints.cleanerOffsets.rowOf(name), mark),
  };
}

/**
 * Whether Kafka or an earlier release has run on a single node's directory since this one did, and so has outdated its
 * marks and lists of segments. Kafka rewrites the high watermarks as it starts, and a release within seconds. Both
 * leave them well formed and without the checksum.
 */
export function wasUsedByAnotherProgram(disk: Disk, directory: string, readBytes: ReadBytes = readFile): boolean {
  const file = parseOffsets(readBytes(disk, `${directory}/replication-offset-checkpoint`) ?? Buffer.alloc(0));
  return file !== undefined && file.rows.length > 0 && !file.isSealed && !isMember(disk, directory);
}

/**
 * Removes Klamm's marks and lists after another program has run, so that checkpoints and segments count as they are.
 */
export async function removeOutdatedNotes(disk: Disk, directory: string): Promise<void> {
  for (const { name, isDirectory } of disk.list(directory)) {
    if (!isDirectory || !parseDirName(name)) continue;
    const dir = `${directory}/${name}`;
    const hasList = disk.stat(`${dir}/${SEGMENT_LIST_FILE}`) !== undefined;
    if (hasList) disk.remove(`${dir}/${SEGMENT_LIST_FILE}`);
    if (removeOffsetMarks(disk, dir) || hasList) await disk.syncAsync(dir);
  }
}

/** Reads the offsets without changing the directory. The result takes the name of a partition's directory. */
export function readSavedOffsets(
  disk: Disk,
  directory: string,
  readBytes: ReadBytes = readFile,
): (name: string) => { logStartOffset: number; firstDirtyOffset: number | undefined } {
  const read = (kind: string): ((name: string) => SavedOffset) => {
    const file = parseOffsets(readBytes(disk, `${directory}/${kind}-offset-checkpoint`) ?? Buffer.alloc(0));
    const offsets = new Map(file?.rows.map(([topic, partition, offset]) => [`${topic}-${partition}`, offset]));
    return (name) => ({ offset: offsets.get(name), isSealed: file?.isSealed ?? false });
  };
  const [startOf, cleanedOf] = [read('log-start'), read('cleaner')];
  const areMarksOutdated = wasUsedByAnotherProgram(disk, directory, readBytes);
  return (name) => {
    const mark = areMarksOutdated ? undefined : readOffsetMark(disk, `${directory}/${name}`);
    return {
      logStartOffset: believedStart(startOf(name), mark),
      firstDirtyOffset: believedCleanedOffset(cleanedOf(name), mark),
    };
  };
}

/** Returns undefined where the first segment's name tells the start. */
export function startToSave({ localLogStartOffset: startOffset, durableBaseOffset }: Log): number | undefined {
  return startOffset > durableBaseOffset ? startOffset : undefined;
}

/** Resolves once the marks of these logs are as the logs stood at the call. Calls must not overlap. */
export async function saveMarks(logs: readonly SavedLog[]): Promise<void> {
  const saves: Promise<void>[] = [];
  for (const stored of logs) {
    const { log, purgedOffset } = stored;
    if (!log || log.failure) continue;
    const mark = {
      logStartOffset: startToSave(log) ?? 0,
      cleanedOffset: stored.cleanerState.firstDirtyOffset,
      purgedOffset,
      hasLed: stored.hasExactHighWatermark && log.isClosed && log.highWatermark < log.logEndOffset,
    };
    if (!isSameMark(mark, stored.savedMark)) saves.push(saveMark(stored, log, mark));
  }
  for (const outcome of await Promise.allSettled(saves)) if (outcome.status === 'rejected') throw outcome.reason;
}

async function saveMark(stored: SavedLog, { context, dir }: Log, mark: OffsetMark): Promise<void> {
  const { disk } = context;
  try {
    if (!stored.savedMark && mark.logStartOffset === 0 && mark.purgedOffset === 0) {
      // Until its first mark a log goes by the checkpoints, so that mark needs no sync, and can wait for room.
      if (!ifThereIsRoom(() => writeOffsetMark(disk, dir, mark))) return;
    } else {
      // If this fails, either name may be on the disk, so the next save must not take it for done.
      stored.savedMark = { ...mark, logStartOffset: -1 };
      writeOffsetMark(disk, dir, mark);
      await context.flushes.run(() => disk.syncAsync(dir));
    }
    stored.savedMark = mark;
  } catch (error) {
    // A log that is being deleted must not hold up the checkpoints of the others.
    if (codeOf(error) !== 'ENOENT') throw error;
  }
}
