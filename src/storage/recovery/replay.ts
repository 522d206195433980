import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, isDiskFull, readFile, withFile, writeFile } from '../../platform/disk/files.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { MAGIC } from '../../record/header.ts';
import type { EpochHistory } from '../format/epochs.ts';
import { type FileKind, pathOf } from '../format/file-names.ts';
import { type AbortedTransaction, decodeAborted, encodeAborted, replaceAborted } from '../format/index-format.ts';
import { encodeSnapshot } from '../format/producer-snapshot.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import { corruptBatch, describeCorruptRanges } from '../scan/bounds.ts';
import type { SegmentState } from '../scan/inspect-segment.ts';
import type { ProducerStateManager } from '../scan/producers.ts';
import { corruptRangesOf, type Scan, scanSegment } from '../scan/scan-segment.ts';
import { installIndexes, stageIndexes } from './reindex.ts';
import { setAsideSegments, truncateSegment } from './set-aside.ts';

/** No more than this of an index is left in memory. A running broker, too, writes about a page at a time. */
const MAX_DEFERRED_INDEX_BYTES = 4096;

/** A segment's indexes, whose files are empty since the disk had no room, or hold only their first entries. */
export interface UnwrittenIndexes extends Pick<Scan, 'facts'> {
  baseOffset: number;
  offsetIndex: Uint8Array;
  timeIndex: Uint8Array;
}

export interface Replay {
  dir: string;
  baseOffsets: readonly number[];
  indexIntervalBytes: number;
  /** The producers as they stood before `producersOffset`. The replay brings them up to date. */
  producers: ProducerStateManager;
  producersOffset: number;
  /** The history is right below `epochsOffset`. The replay brings it up to date. */
  epochs: EpochHistory;
  epochsOffset: number;
  /** A later epoch than this in a batch is damage, and must not make the log look the most complete. */
  maxLeaderEpoch: number;
  /** Every batch below this offset was flushed. */
  recoveryPoint: number;
  /** The indexes of segments that reach beyond this offset are rebuilt. It is at most the recovery point. */
  indexesOffset: number;
  /** After a clean stop nothing is a torn write, whatever the checkpoint says. */
  stoppedCleanly: boolean;
  isDense?: boolean | undefined;
  defersIndexes: boolean;
  /** The segments that have an unflushed mark. */
  marked: readonly number[];
  /** The replay adds to these lists. */
  unwrittenIndexes: UnwrittenIndexes[];
  wrongEpochs: OffsetSpan[];
  warn(message: string): void;
}

/** A log's last segment. */
export interface Tail extends SegmentState {
  /** Why the file goes on beyond its good batches: flushed ones are damaged, or a full disk kept a torn one there. */
  rest?: 'damaged' | 'untruncated';
}

/**
 * Reads the log from the first batch that anything derived lacks. Unflushed segments have their indexes rebuilt, and
 * the log ends at the first damage there. Damage below the recovery point stays where it is.
 */
export function* replayLog(disk: Disk, replay: Replay): Steps<Tail> {
  const { dir, baseOffsets, indexIntervalBytes, producers, producersOffset, epochs, recoveryPoint } = replay;
  const fromOffset = Math.min(producersOffset, replay.epochsOffset, replay.indexesOffset);
  const firstIndex = baseOffsets.findLastIndex((baseOffset) => baseOffset <= fromOffset);
  /** The latest unflushed segment that holds batches, or that begins where they end. */
  let last: { index: number; tail: Tail } | undefined;
  let isWhole = true;
  for (let index = Math.max(0, firstIndex); ; index++) {
    const baseOffset = baseOffsets[index] as number;
    const later = baseOffsets[index + 1];
    const isFlushed = later !== undefined && later <= recoveryPoint;
    if (baseOffset > producersOffset) {
      const path = pathOf(dir, baseOffset, '.snapshot');
      if (!ifThereIsRoom(() => writeFile(disk, path, encodeSnapshot(producers.all())))) disk.remove(path);
    }
    const aborted: AbortedTransaction[] = [];
    const scan = yield* scanSegment(disk, {
      dir,
      baseOffset,
      indexIntervalBytes,
      fromOffset,
      keptBelowOffset: replay.stoppedCleanly ? Infinity : recoveryPoint,
      ...(isFlushed && { endOffset: later }),
      ...(later === undefined && {
        flushedOffset: recoveryPoint,
        stoppedCleanly: replay.stoppedCleanly,
        isDense: replay.isDense,
      }),
      visit(header, cursor) {
        const { leaderEpoch } = header;
        if (leaderEpoch > epochs.latestEpoch && leaderEpoch <= replay.maxLeaderEpoch)
          epochs.begin(leaderEpoch, header.baseOffset);
        if (header.baseOffset >= recoveryPoint && header.magic === MAGIC && leaderEpoch !== epochs.latestEpoch)
          replay.wrongEpochs.push({ baseOffset: header.baseOffset, endOffset: header.lastOffset + 1 });
        if (header.baseOffset < producersOffset) return;
        const transaction = producers.replay(header, cursor);
        if (transaction) aborted.push(transaction);
      },
    });
    const path = pathOf(dir, baseOffset, '.log');
    const isKept = isFlushed || (scan.damage !== undefined && scan.nextOffset < recoveryPoint);
    const corruptRanges = isKept ? corruptRangesOf(scan, Infinity, later ?? recoveryPoint) : scan.corruptRanges;
    for (const line of describeCorruptRanges(path, corruptRanges)) replay.warn(line);
    isWhole &&= corruptRanges.length === 0;
    // A healed segment may have lost this index. A corrupt range may hide a commit, so later aborts are uncertain.
    const abortedPath = pathOf(dir, baseOffset, '.txnindex');
    if (isKept && isWhole && baseOffset >= producersOffset && aborted.length > 0 && !disk.stat(abortedPath)) {
      ifThereIsRoom(() => rewriteAborted(disk, abortedPath, baseOffset, aborted));
    }
    if (isKept && later === undefined) return { ...scan, rest: 'damaged' };
    if (isKept) continue;

    const isShort =
      scan.nextOffset >= recoveryPoint && scan.nextOffset < (later ?? 0) && replay.marked.includes(baseOffset);
    const cause = scan.damage ?? (isShort ? `the file ends before the next one begins, at offset ${later}` : undefined);
    const { endsHere, isUntruncated } = cause ? yield* truncateLogAt(disk, replay, index, scan, cause) : NOT_TRUNCATED;
    const staysActive = later === undefined && !cause && scan.nextOffset >= recoveryPoint;
    if (staysActive && replay.defersIndexes && onlyLags(disk, dir, baseOffset, scan)) {
      const { facts, offsetIndex, timeIndex } = scan;
      replay.unwrittenIndexes.push({ baseOffset, facts, offsetIndex, timeIndex });
    } else rewriteIndexes(disk, replay, baseOffset, scan);
    rewriteAborted(disk, abortedPath, Math.max(producersOffset, recoveryPoint), aborted);
    if (!last || scan.facts.sizeBytes > 0 || last.tail.nextOffset === baseOffset) {
      last = { index, tail: isUntruncated && endsHere ? { ...scan, rest: 'untruncated' } : scan };
    }
    if (!endsHere && later !== undefined) continue;
    dropEmptySegments(disk, dir, baseOffsets.slice(last.index + 1, index + 1));
    return last.tail;
  }
}

/** Whether small indexes lack nothing but their latest entries, which a running broker has in memory too. */
function onlyLags(disk: Disk, dir: string, baseOffset: number, { offsetIndex, timeIndex }: Scan): boolean {
  const begins = (kind: FileKind, bytes: Buffer): boolean => {
    const found = bytes.length <= MAX_DEFERRED_INDEX_BYTES ? readFile(disk, pathOf(dir, baseOffset, kind)) : undefined;
    return found?.equals(bytes.subarray(0, found.length)) === true;
  };
  return timeIndex.length > 0 && begins('.index', offsetIndex) && begins('.timeindex', timeIndex);
}

function rewriteIndexes(disk: Disk, { dir, unwrittenIndexes }: Replay, baseOffset: number, scan: Scan): void {
  const { facts, offsetIndex, timeIndex } = scan;
  const holds = (kind: FileKind, bytes: Buffer): boolean =>
    readFile(disk, pathOf(dir, baseOffset, kind))?.equals(bytes) === true;
  if (holds('.index', offsetIndex) && holds('.timeindex', timeIndex)) return;
  if (!ifThereIsRoom(() => stageIndexes(disk, dir, baseOffset, scan))) {
    stageIndexes(disk, dir, baseOffset, { ...scan, offsetIndex: Buffer.alloc(0), timeIndex: Buffer.alloc(0) });
    unwrittenIndexes.push({ baseOffset, facts, offsetIndex, timeIndex });
  }
  installIndexes(disk, dir, baseOffset);
}

/** Empty segments after lost batches would put the log's end where no consumer can reach it. */
function dropEmptySegments(disk: Disk, dir: string, baseOffsets: readonly number[]): void {
  for (const baseOffset of baseOffsets) disk.remove(pathOf(dir, baseOffset, '.snapshot'));
  setAsideSegments(disk, dir, baseOffsets);
}

const NOT_TRUNCATED = { endsHere: false, isUntruncated: false };

function* truncateLogAt(
  disk: Disk,
  replay: Replay,
  index: number,
  scan: Scan,
  cause: string,
): Steps<typeof NOT_TRUNCATED> {
  const { dir, baseOffsets } = replay;
  const [baseOffset, later] = [baseOffsets[index] as number, baseOffsets.slice(index + 1)];
  const { sizeBytes } = scan.facts;
  // If the next segment carries on from the last good batch, only padding lay between them.
  const endsHere = later[0] !== scan.nextOffset;
  const keptDir = endsHere ? setAsideSegments(disk, dir, later) : undefined;
  const damage = corruptBatch(pathOf(dir, baseOffset, '.log'), sizeBytes, cause).message;
  const message = `${damage} ${endsHere ? `The log now ends at offset ${scan.nextOffset}` : 'No offset is missing'}`;
  try {
    const keptPath = yield* truncateSegment(disk, dir, baseOffset, sizeBytes);
    if (keptDir ?? keptPath) replay.warn(`${message}, and what was cut is in ${keptDir ?? keptPath}.`);
    return { endsHere, isUntruncated: false };
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    replay.warn(`${message}. The disk is full, so the rest of the file stays where it is for now.`);
    return { endsHere, isUntruncated: true };
  }
}

/** Entries for flushed markers stay, and those after them are as the replay found them. */
function rewriteAborted(disk: Disk, path: string, fromOffset: number, replayed: AbortedTransaction[]): void {
  const present = readFile(disk, path);
  const flushed = decodeAborted(present).filter((entry) => entry.markerOffset > 0 && entry.markerOffset < fromOffset);
  const bytes = encodeAborted([...flushed, ...replayed.filter((entry) => entry.markerOffset >= fromOffset)]);
  if (bytes.equals(present ?? Buffer.alloc(0))) return;
  if (present?.subarray(0, bytes.length).equals(bytes)) {
    // A kill leaves only surplus entries, and truncating those needs no room on the disk.
    withFile(disk, path, 'write', (file) => file.truncate(bytes.length));
    disk.sync(path);
    return;
  }
  replaceAborted(disk, path, bytes);
}
