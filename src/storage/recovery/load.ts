import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile, writeFile } from '../../platform/disk/files.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { EPOCH_FILE, EpochHistory, type EpochStart, parseEpochs } from '../format/epochs.ts';
import { pathOf, unflushedMarkOf } from '../format/file-names.ts';
import { encodeSnapshot, type Producer } from '../format/producer-snapshot.ts';
import {
  listedAsBegun,
  listedAsItIs,
  NOTHING_LISTED,
  type OffsetSpan,
  type SegmentListing,
  writeEmptySegment,
  writeSegmentList,
} from '../format/segment-list.ts';
import { markEndUnknownNow, readUnknownEnd, type UnknownEnd } from '../format/unknown-end.ts';
import { inspectSegment } from '../scan/inspect-segment.ts';
import { findSnapshot, type PartitionFiles } from '../scan/partition-files.ts';
import { ProducerStateManager } from '../scan/producers.ts';
import { clearLeftovers } from './leftovers.ts';
import { completeList, findLosses, type Losses, unverifiedOffsets } from './losses.ts';
import { type Inspection, installIndexes, reindex } from './reindex.ts';
import { replayLog, type Tail, type UnwrittenIndexes } from './replay.ts';
import { setAsideSegments } from './set-aside.ts';

export interface LoadInput {
  dir: string;
  stoppedCleanly: boolean;
  /** The offsets come from the directory's checkpoints, and are 0 if those do not list this log. */
  recoveryPoint: number;
  logStartOffset: number;
  indexIntervalBytes: number;
  /** The log has no gaps, since it was never compacted and follows no leader. */
  isDense?: boolean;
  /** No leader has had a later epoch than this. */
  maxLeaderEpoch?: number;
  /** The checkpointed high watermark only serves to confirm the recovery point. */
  highWatermark?: number;
  /** The checkpoints list this log, so its directory has had a segment. */
  wasMade?: boolean;
  /** Other brokers have replicas, from which the log can fetch an end that it has lost. */
  isReplicated?: boolean;
  /** The log stays open, so the last segment's small indexes may be left for it to write, which saves their syncs. */
  defersIndexes?: boolean;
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
  /** The epoch file has these very epochs, though it may not have been synced. */
  isEpochFileRight?: boolean;
  listed: SegmentListing;
  /** The closed segments that have fewer bytes than the list of segments says. */
  shortSegments: Inspection[];
  /** The segments whose files something else may have written to. */
  changedOffsets: number[];
  /** The unflushed batches of a replica whose leader epochs cannot be right. */
  wrongEpochs?: OffsetSpan[];
  unknownEnd: UnknownEnd | undefined;
}

/** Opens a partition's directory after any kind of stop. It reports what an operator should be warned of. */
export const loadJob: Job<LoadInput, LoadedLog, string> = {
  name: 'load',
  run(input, { disk, report }) {
    // A load may go over a segment twice.
    const reported = new Set<string>();
    return loadLog(disk, input, (message) => {
      if (!reported.has(message)) report(message);
      reported.add(message);
    });
  },
};

function* loadLog(disk: Disk, given: LoadInput, warn: (message: string) => void): Steps<LoadedLog> {
  const { dir, indexIntervalBytes } = given;
  let files = yield* clearLeftovers(disk, dir);
  const losses = findLosses(disk, dir, files['.log'], given.logStartOffset);
  if (losses.hasReplaced) files = yield* clearLeftovers(disk, dir);
  const input = { ...given, recoveryPoint: flushedOffsetOf(given, losses, files) };
  const [firstBase, lastBase] = [files['.log'][0], files['.log'].at(-1)];
  if (firstBase === undefined || lastBase === undefined) {
    return yield* beginAgain(disk, { ...input, logStartOffset: endOfVanished(disk, input, files, warn) }, files, warn);
  }

  const { stoppedCleanly } = input;
  const inspected = stoppedCleanly ? inspectSegment(disk, dir, lastBase) : undefined;
  // A clean stop saves each log's end, and no checksum has yet vouched for the last batch's header.
  const tail = input.recoveryPoint === 0 || inspected?.nextOffset === input.recoveryPoint ? inspected : undefined;
  // After a clean stop only the last segment can be in doubt. What was deleted had been flushed.
  const recoveryPoint = tail?.nextOffset ?? Math.max(stoppedCleanly ? lastBase : firstBase, input.recoveryPoint);
  yield* restoreMissingIndexes(disk, input, files, recoveryPoint, warn);

  const snapshot = keepNewestSnapshot(disk, dir, files, firstBase, recoveryPoint);
  const producers = new ProducerStateManager(snapshot?.producers);
  const producersOffset = snapshot?.offset ?? firstBase;
  const epochFile = readFile(disk, `${dir}/${EPOCH_FILE}`);
  const savedEpochs = parseEpochs(epochFile);
  const epochs = new EpochHistory(savedEpochs?.filter((entry) => entry.startOffset < recoveryPoint));
  const epochsOffset =
    savedEpochs?.length && epochs.latestEpoch >= (tail?.leaderEpoch ?? -1) ? recoveryPoint : firstBase;

  let active: Tail | undefined = tail;
  const [unwrittenIndexes, wrongEpochs]: [UnwrittenIndexes[], OffsetSpan[]] = [[], []];
  const replays = !active || Math.min(producersOffset, epochsOffset) < recoveryPoint;
  if (!active || replays) {
    const segments = { dir, baseOffsets: files['.log'], marked: files.unflushed, indexIntervalBytes };
    const indexesOffset = stoppedCleanly && !tail ? lastBase : recoveryPoint;
    const from = { producers, producersOffset, epochs, epochsOffset, recoveryPoint, indexesOffset, stoppedCleanly };
    const { isDense, maxLeaderEpoch = Infinity } = input;
    active = yield* replayLog(disk, {
      ...segments,
      ...from,
      isDense,
      maxLeaderEpoch,
      // A log that has lost its end may get a new last segment.
      defersIndexes: !!input.defersIndexes && !stoppedCleanly && losses.short.length === 0,
      unwrittenIndexes,
      wrongEpochs,
      warn,
    });
  }
  // A log without epochs never writes that file, and Kafka would not start with a damaged one.
  if (epochFile && !savedEpochs && epochs.entries.length === 0) disk.remove(`${dir}/${EPOCH_FILE}`);
  if (replays || snapshot?.offset !== files['.snapshot'].at(-1)) files = yield* clearLeftovers(disk, dir);
  const endOffset = active.nextOffset;
  if (stoppedCleanly && input.logStartOffset > Math.max(endOffset, input.recoveryPoint)) {
    // Only a loss of power leaves a start beyond the end. After a clean stop, believing it would delete every record.
    warn(`${dir} ends at offset ${endOffset}, so the checkpoint's start of ${input.logStartOffset} is ignored.`);
    return yield* loadLog(disk, { ...input, logStartOffset: 0 }, warn);
  }
  const lastWritten = losses.listed.segments.findLast(({ sizeBytes }) => sizeBytes > 0);
  const isEndShort = lastWritten !== undefined && losses.short.includes(lastWritten.baseOffset);
  const hasLostEnd =
    isEndShort && (input.isReplicated ? endOffset <= recoveryPoint : lastWritten.baseOffset === lastBase);
  if (endOffset < recoveryPoint || hasLostEnd) {
    const end = { active, files, losses, recoveryPoint, producersOffset };
    const again = input.isReplicated ? giveUpEnd(disk, input, end, warn) : keepEnd(disk, input, end, warn);
    return yield* loadLog(disk, { ...input, stoppedCleanly: false, recoveryPoint: again }, warn);
  }
  if (endOffset < input.logStartOffset) {
    // The segments are about to go, and a retry of one of their batches must still be known for what it is. A
    // replica's producers have gone on in the batches that it lacks, and would be rejected for skipping sequences.
    const path = pathOf(dir, input.logStartOffset, '.snapshot');
    const kept = input.isReplicated ? [] : producers.all();
    if (ifThereIsRoom(() => writeFile(disk, path, encodeSnapshot(kept)))) disk.sync(path);
    return yield* beginAgain(disk, input, files, warn);
  }

  removeStaleMarks(disk, dir, files, recoveryPoint);
  const logStartOffset = Math.max(firstBase, input.logStartOffset);
  epochs.dropAfter(endOffset);
  epochs.dropBefore(logStartOffset);
  const baseOffsets = files['.log'];
  const shortSegments: Inspection[] = [];
  for (const baseOffset of losses.short) {
    const next = baseOffsets[baseOffsets.indexOf(baseOffset) + 1];
    if (baseOffsets.includes(baseOffset) && next !== undefined)
      shortSegments.push(yield* reindex(disk, dir, { baseOffset, endOffset: next }, indexIntervalBytes));
  }
  return {
    baseOffsets,
    active,
    logStartOffset,
    recoveryPoint: Math.min(recoveryPoint, endOffset),
    producers: producers.all(),
    snapshotOffsets: files['.snapshot'],
    abortingOffsets: files['.txnindex'],
    unwrittenIndexes,
    epochs: epochs.entries,
    areEpochsSaved: !replays,
    isEpochFileRight: replays && epochFile?.toString() === epochs.format(),
    listed: completeList(disk, dir, losses, { baseOffsets, recoveryPoint, endOffset }),
    shortSegments,
    changedOffsets: [
      ...losses.changed,
      ...(input.isReplicated && !stoppedCleanly
        ? unverifiedOffsets(disk, dir, losses, { baseOffsets, recoveryPoint })
        : []),
    ],
    wrongEpochs: input.isReplicated ? wrongEpochs : [],
    unknownEnd: readUnknownEnd(disk, dir),
  };
}

/** The list has a checksum, and is written at each flush of a closed segment. A checkpoint has none, and lags. */
function flushedOffsetOf(input: LoadInput, losses: Losses, files: PartitionFiles): number {
  const { recoveryPoint, stoppedCleanly, highWatermark = 0 } = input;
  const last = losses.listed.segments.at(-1);
  if (!last) return recoveryPoint;
  const isSealed = stoppedCleanly && last.sizeBytes > 0 && last.baseOffset === files['.log'].at(-1);
  const isTheEnd = isSealed && !losses.hasGrown && !losses.short.includes(last.baseOffset);
  // Where two checkpoints go further, the directory is an older copy, with the list that it had then.
  return isTheEnd && highWatermark <= last.endOffset ? last.endOffset : Math.max(recoveryPoint, last.endOffset);
}

/** A log that ends below an offset that it is known to have reached. */
interface LostEnd {
  active: Tail;
  files: PartitionFiles;
  losses: Losses;
  recoveryPoint: number;
  /** The offset of the snapshot that the producers came from. */
  producersOffset: number;
}

function describeLostEnd(dir: string, { active, files, recoveryPoint }: LostEnd): string {
  const place = `${pathOf(dir, files['.log'].at(-1) as number, '.log')}, byte ${active.facts.sizeBytes}`;
  if (active.nextOffset >= recoveryPoint) return `${dir} has lost the end of its last segment`;
  return `${place}: offsets ${active.nextOffset} to ${recoveryPoint - 1} were flushed, and are missing`;
}

/**
 * Truncates a replica at its last good batch, so that it fetches the rest again. The mark of an unknown end keeps it
 * from being elected for what it once had. Returns the recovery point.
 */
function giveUpEnd(disk: Disk, { dir }: LoadInput, end: LostEnd, warn: (message: string) => void): number {
  markEndUnknownNow(disk, dir, { cause: 'the end of its log is missing', reachedOffset: end.recoveryPoint });
  warn(`${describeLostEnd(dir, end)}. This replica is not in sync until it has fetched them.`);
  const bases = end.files['.log'];
  const hasBytes = (baseOffset: number): boolean => !!disk.stat(pathOf(dir, baseOffset, '.log'))?.sizeBytes;
  const index = Math.max(0, bases.findLastIndex(hasBytes));
  const lastBase = bases[index] as number;
  const { listed } = end.losses;
  const kept = listed.segments.filter(({ baseOffset }) => baseOffset < lastBase);
  writeSegmentList(disk, dir, { ...listed, segments: [...kept, listedAsBegun(lastBase)] });
  setAsideSegments(disk, dir, bases.slice(index + 1));
  return lastBase;
}

/**
 * Moves a sole replica's end beyond the lost offsets, since consumers may have read them. A read of them fails. Unless
 * a clean stop has told where the log ended, it takes no writes. Returns the recovery point.
 */
function keepEnd(disk: Disk, input: LoadInput, end: LostEnd, warn: (message: string) => void): number {
  const { dir, stoppedCleanly } = input;
  const { active, files, losses, recoveryPoint } = end;
  const lastBase = files['.log'].at(-1) as number;
  const { segments } = losses.listed;
  // A checkpoint has no checksum, so its word alone is not enough to move the log's end.
  const confirmed = Math.max(active.nextOffset, end.producersOffset, segments.at(-1)?.endOffset ?? 0);
  const endOffset = active.rest === 'damaged' ? Math.max(active.nextOffset, recoveryPoint) : confirmed;
  if (!stoppedCleanly || endOffset < recoveryPoint) {
    markEndUnknownNow(disk, dir, { cause: 'the end of its log is missing', reachedOffset: recoveryPoint });
  }
  if (active.rest !== 'damaged') warn(`${describeLostEnd(dir, end)}. The log now ends at offset ${endOffset}.`);
  const found = listedAsItIs(disk, dir, { baseOffset: lastBase, endOffset });
  const hasLost = endOffset > active.nextOffset;
  const listedBytes = segments.find(({ baseOffset }) => baseOffset === lastBase)?.sizeBytes ?? 0;
  // A file that ends with a whole batch shows no damage, so the list must call it short.
  const sizeBytes = Math.max(listedBytes, found.sizeBytes + Number(!active.rest));
  const last = hasLost ? [{ ...found, sizeBytes }] : [];
  const earlier = segments.filter(({ baseOffset }) => baseOffset < lastBase);
  if (hasLost) writeEmptySegment(disk, dir, endOffset);
  disk.sync(dir);
  writeSegmentList(disk, dir, {
    ...losses.listed,
    segments: [...earlier, ...last, listedAsBegun(hasLost ? endOffset : lastBase)],
  });
  return endOffset;
}

/** Removes the unflushed marks of flushed segments. The other marks go when their segments are flushed. */
function removeStaleMarks(disk: Disk, dir: string, files: PartitionFiles, recoveryPoint: number): void {
  if (files.unflushed.length === 0) return;
  const unflushed = new Set(files['.log'].filter((_, index, bases) => (bases[index + 1] ?? 0) > recoveryPoint));
  for (const offset of files.unflushed) if (!unflushed.has(offset)) disk.remove(unflushedMarkOf(dir, offset));
}

/** Where a log with no segment goes on. Consumers may have read what a snapshot and the checkpoint both cover. */
function endOfVanished(disk: Disk, input: LoadInput, files: PartitionFiles, warn: (message: string) => void): number {
  const { dir, logStartOffset, recoveryPoint } = input;
  if (!input.wasMade && recoveryPoint <= logStartOffset) return logStartOffset;
  const reachedOffset = Math.max(recoveryPoint, logStartOffset);
  markEndUnknownNow(disk, dir, { cause: 'all of its segments are gone', reachedOffset });
  const snapshot = keepNewestSnapshot(disk, dir, files, logStartOffset, recoveryPoint);
  warn(`${dir} has no segment, though its log had reached offset ${reachedOffset}.`);
  // A replica fetches all that its leader has.
  return input.isReplicated ? logStartOffset : (snapshot?.offset ?? logStartOffset);
}

/**
 * Starts a new segment where none reaches the log's start. No checksum covers that offset, so the old ones are kept.
 */
function* beginAgain(
  disk: Disk,
  input: LoadInput,
  files: PartitionFiles,
  warn: (message: string) => void,
): Steps<LoadedLog> {
  const { dir, logStartOffset } = input;
  writeSegmentList(disk, dir, NOTHING_LISTED);
  writeEmptySegment(disk, dir, logStartOffset);
  disk.sync(dir);
  // The oldest segment must go first here, or a crash would leave a gap below the recovery point.
  const keptDir = setAsideSegments(disk, dir, files['.log'].toReversed());
  const cause = `${dir} starts at offset ${logStartOffset}, says the checkpoint, which is after its last record`;
  if (keptDir) warn(`${cause}. The log goes on from there, and what was cut is in ${keptDir}.`);
  return yield* loadLog(disk, { ...input, stoppedCleanly: false, recoveryPoint: logStartOffset }, warn);
}

/** Rebuilds the missing indexes of flushed segments. The replay rebuilds those of the others. */
function* restoreMissingIndexes(
  disk: Disk,
  { dir, indexIntervalBytes }: LoadInput,
  files: PartitionFiles,
  recoveryPoint: number,
  warn: (message: string) => void,
): Steps<void> {
  const [offsetIndexes, timeIndexes] = [new Set(files['.index']), new Set(files['.timeindex'])];
  for (const [index, baseOffset] of files['.log'].entries()) {
    const endOffset = files['.log'][index + 1] ?? Infinity;
    if (endOffset > recoveryPoint) return;
    if (offsetIndexes.has(baseOffset) && timeIndexes.has(baseOffset)) continue;
    const { rebuilt } = yield* reindex(disk, dir, { baseOffset, endOffset }, indexIntervalBytes);
    // Indexes that could not be written are built in memory when the segment is first read.
    if (rebuilt.indexes) continue;
    installIndexes(disk, dir, baseOffset);
    warn(`Rebuilt the missing indexes of ${pathOf(dir, baseOffset, '.log')}.`);
  }
}

/** Removes the snapshots after the newest usable one: they are damaged, or cover batches that may not have survived. */
function keepNewestSnapshot(disk: Disk, dir: string, files: PartitionFiles, firstBase: number, maxOffset: number) {
  const found = findSnapshot(disk, dir, files, { firstBase, maxOffset });
  const later = files['.snapshot'].filter((offset) => offset > (found?.offset ?? -1));
  for (const offset of later.toReversed()) disk.remove(pathOf(dir, offset, '.snapshot'));
  if (later.length > 0) disk.sync(dir);
  return found;
}
