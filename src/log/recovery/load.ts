import type { Disk } from '../../platform/disk.ts';
import { readFile, writeFile } from '../../platform/files.ts';
import type { Job, Steps } from '../../platform/jobs.ts';
import { writeEmptySegment } from '../empty-segment.ts';
import { EPOCH_FILE, EpochHistory, type EpochStart, parseEpochs } from '../epochs.ts';
import { pathOf } from '../file-names.ts';
import { ifThereIsRoom } from '../full-disk.ts';
import { decodeSnapshot, encodeSnapshot } from '../producer-snapshot.ts';
import { type Producer, Producers } from '../producers.ts';
import { unflushedMarkOf } from '../unflushed-mark.ts';
import { inspectSegment } from './inspect.ts';
import { installIndexes, reindex } from './reindex.ts';
import { replayLog, type Tail, type UnwrittenIndexes } from './replay.ts';
import { setAsideSegments } from './set-aside.ts';
import { type Listing, tidyFolder } from './tidy.ts';

export interface LoadInput {
  folder: string;
  stoppedCleanly: boolean;
  /** From the directory's checkpoints; 0 if they do not list this log. */
  recoveryPoint: number;
  logStartOffset: number;
  indexIntervalBytes: number;
}

/** A log as it lies on disk once it is sound. */
export interface LoadedLog {
  baseOffsets: number[];
  /** The last segment, whose indexes are whole. */
  active: Tail;
  logStartOffset: number;
  recoveryPoint: number;
  producers: Producer[];
  snapshotOffsets: number[];
  /** The segments that have a `.txnindex`. */
  abortingOffsets: number[];
  unwrittenIndexes: UnwrittenIndexes[];
  epochs: EpochStart[];
  /** The epoch file needs no rewriting. */
  areEpochsSaved: boolean;
}

/** Opens a partition's folder after any kind of stop. It reports what an operator should be warned of. */
export const loadJob: Job<LoadInput, LoadedLog, string> = {
  name: 'load',
  run(input, { disk, report }) {
    // A load may go over a segment twice.
    const said = new Set<string>();
    return loadLog(disk, input, (message) => {
      if (!said.has(message)) report(message);
      said.add(message);
    });
  },
};

function* loadLog(disk: Disk, input: LoadInput, warn: (message: string) => void): Steps<LoadedLog> {
  const { folder, indexIntervalBytes } = input;
  let listing = yield* tidyFolder(disk, folder);
  const [firstBase, lastBase] = [listing['.log'][0], listing['.log'].at(-1)];
  if (firstBase === undefined || lastBase === undefined) {
    return yield* beginAgain(
      disk,
      { ...input, logStartOffset: endOfVanished(disk, input, listing, warn) },
      listing,
      warn,
    );
  }

  const { stoppedCleanly } = input;
  const inspected = stoppedCleanly ? inspectSegment(disk, folder, lastBase) : undefined;
  // A clean stop saves each log's end, and no checksum has yet vouched for the last batch's header.
  const tail = input.recoveryPoint === 0 || inspected?.nextOffset === input.recoveryPoint ? inspected : undefined;
  // After a clean stop only the last segment can be in doubt. What was deleted had been flushed.
  const recoveryPoint = tail?.nextOffset ?? Math.max(stoppedCleanly ? lastBase : firstBase, input.recoveryPoint);
  yield* restoreMissingIndexes(disk, input, listing, recoveryPoint, warn);

  const snapshot = newestSnapshot(disk, folder, listing['.snapshot'], firstBase, recoveryPoint);
  const producers = new Producers(snapshot?.producers);
  const producersOffset = snapshot?.offset ?? firstBase;
  const savedEpochs = parseEpochs(readFile(disk, `${folder}/${EPOCH_FILE}`));
  const epochs = new EpochHistory(savedEpochs?.filter((entry) => entry.startOffset < recoveryPoint));
  const epochsOffset =
    savedEpochs?.length && epochs.latestEpoch >= (tail?.leaderEpoch ?? -1) ? recoveryPoint : firstBase;

  let active: Tail | undefined = tail;
  const unwrittenIndexes: UnwrittenIndexes[] = [];
  const replays = !active || Math.min(producersOffset, epochsOffset) < recoveryPoint;
  if (!active || replays) {
    const files = { folder, baseOffsets: listing['.log'], marked: listing.unflushed, indexIntervalBytes };
    const indexesOffset = stoppedCleanly && !tail ? lastBase : recoveryPoint;
    const from = { producers, producersOffset, epochs, epochsOffset, recoveryPoint, indexesOffset, stoppedCleanly };
    active = yield* replayLog(disk, { ...files, ...from, unwrittenIndexes, warn });
  }
  if (replays || snapshot?.offset !== listing['.snapshot'].at(-1)) listing = yield* tidyFolder(disk, folder);
  const endOffset = active.nextOffset;
  if (stoppedCleanly && input.logStartOffset > Math.max(endOffset, input.recoveryPoint)) {
    // Only a loss of power leaves a start beyond the end. Believing this one would delete every record.
    warn(`${folder} ends at offset ${endOffset}, so the checkpoint's start of ${input.logStartOffset} is ignored.`);
    return yield* loadLog(disk, { ...input, logStartOffset: 0 }, warn);
  }
  if (endOffset < recoveryPoint) {
    // A checkpoint has no checksum, so its word alone is not enough to move the log's end.
    const knownOffset = active.rest === 'damaged' ? recoveryPoint : Math.max(endOffset, producersOffset);
    if (active.rest !== 'damaged') {
      const loss = `offsets ${endOffset} to ${recoveryPoint - 1} were flushed, says the checkpoint, and are missing`;
      warn(
        `${pathOf(folder, lastBase, '.log')}, byte ${active.facts.sizeBytes}: ${loss}. The log goes on from offset ${knownOffset}.`,
      );
    }
    if (knownOffset > endOffset) {
      // Consumers may have read those offsets, so no other records may get them.
      writeEmptySegment(disk, folder, knownOffset);
      disk.sync(folder);
      return yield* loadLog(disk, { ...input, stoppedCleanly: false, recoveryPoint: knownOffset }, warn);
    }
  }
  if (endOffset < input.logStartOffset) {
    // The segments are about to go, and a retry of one of their batches must still be known for what it is.
    const path = pathOf(folder, input.logStartOffset, '.snapshot');
    if (ifThereIsRoom(() => writeFile(disk, path, encodeSnapshot(producers.all())))) disk.sync(path);
    return yield* beginAgain(disk, input, listing, warn);
  }

  removeStaleMarks(disk, folder, listing, recoveryPoint);
  const logStartOffset = Math.max(firstBase, input.logStartOffset);
  epochs.dropAfter(endOffset);
  epochs.dropBefore(logStartOffset);
  return {
    baseOffsets: listing['.log'],
    active,
    logStartOffset,
    recoveryPoint: Math.min(recoveryPoint, endOffset),
    producers: producers.all(),
    snapshotOffsets: listing['.snapshot'],
    abortingOffsets: listing['.txnindex'],
    unwrittenIndexes,
    epochs: epochs.entries,
    areEpochsSaved: !replays,
  };
}

/** The others go when their segments are flushed. */
function removeStaleMarks(disk: Disk, folder: string, listing: Listing, recoveryPoint: number): void {
  if (listing.unflushed.length === 0) return;
  const unflushed = new Set(listing['.log'].filter((_, index, bases) => (bases[index + 1] ?? 0) > recoveryPoint));
  for (const offset of listing.unflushed) if (!unflushed.has(offset)) disk.remove(unflushedMarkOf(folder, offset));
}

/** Where a folder with no segment goes on. Consumers may have read what a snapshot and the checkpoint both cover. */
function endOfVanished(disk: Disk, input: LoadInput, listing: Listing, warn: (message: string) => void): number {
  const { folder, logStartOffset, recoveryPoint } = input;
  if (recoveryPoint <= logStartOffset) return logStartOffset;
  const snapshot = newestSnapshot(disk, folder, listing['.snapshot'], logStartOffset, recoveryPoint);
  const offset = snapshot?.offset ?? logStartOffset;
  const loss = `offsets up to ${recoveryPoint - 1} were flushed, says the checkpoint, and are missing`;
  warn(`${folder} has no segment: ${loss}. The log goes on from offset ${offset}.`);
  return offset;
}

/** For a folder with no segment, or none that reaches the log's start. No checksum vouches for that, so they are kept. */
function* beginAgain(
  disk: Disk,
  input: LoadInput,
  listing: Listing,
  warn: (message: string) => void,
): Steps<LoadedLog> {
  const { folder, logStartOffset } = input;
  writeEmptySegment(disk, folder, logStartOffset);
  disk.sync(folder);
  // Here the oldest must go first, or a crash would leave a hole below the recovery point.
  const keptFolder = setAsideSegments(disk, folder, listing['.log'].toReversed());
  const cause = `${folder} starts at offset ${logStartOffset}, says the checkpoint, which is after its last record`;
  if (keptFolder) warn(`${cause}. The log goes on from there, and what was cut is in ${keptFolder}.`);
  return yield* loadLog(disk, { ...input, stoppedCleanly: false, recoveryPoint: logStartOffset }, warn);
}

/** Of flushed segments. Replay sees to the others. */
function* restoreMissingIndexes(
  disk: Disk,
  { folder, indexIntervalBytes }: LoadInput,
  listing: Listing,
  recoveryPoint: number,
  warn: (message: string) => void,
): Steps<void> {
  const [offsetIndexes, timeIndexes] = [new Set(listing['.index']), new Set(listing['.timeindex'])];
  for (const [index, baseOffset] of listing['.log'].entries()) {
    const endOffset = listing['.log'][index + 1] ?? Infinity;
    if (endOffset > recoveryPoint) return;
    if (offsetIndexes.has(baseOffset) && timeIndexes.has(baseOffset)) continue;
    const { rebuilt } = yield* reindex(disk, folder, { baseOffset, endOffset }, indexIntervalBytes);
    // The first to read the segment has them built in memory.
    if (rebuilt.indexes) continue;
    installIndexes(disk, folder, baseOffset);
    warn(`Rebuilt the missing indexes of ${pathOf(folder, baseOffset, '.log')}.`);
  }
}

/**
 * Removes the snapshots after it: they are damaged, or cover batches that may not have survived. One from before
 * the first segment is no use either, since the batches that would bring it up to date are gone.
 */
function newestSnapshot(
  disk: Disk,
  folder: string,
  offsets: readonly number[],
  firstBase: number,
  recoveryPoint: number,
): { offset: number; producers: Producer[] } | undefined {
  let found: { offset: number; producers: Producer[] } | undefined;
  for (const offset of offsets.toReversed()) {
    const path = pathOf(folder, offset, '.snapshot');
    const isInReach = offset >= firstBase && offset <= recoveryPoint;
    const producers = isInReach ? decodeSnapshot(readFile(disk, path)) : undefined;
    found = producers && { offset, producers };
    if (found) break;
    disk.remove(path);
  }
  if (found?.offset !== offsets.at(-1)) disk.sync(folder);
  return found;
}
