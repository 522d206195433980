import type { Disk } from '../../platform/disk.ts';
import { readFile, withFile, writeFile } from '../../platform/files.ts';
import type { Steps } from '../../platform/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute } from '../../record/header.ts';
import { describeFlaws } from '../checks/flaw.ts';
import type { EpochHistory } from '../epochs.ts';
import { type FileKind, pathOf } from '../file-names.ts';
import { ifThereIsRoom, isDiskFull } from '../full-disk.ts';
import { encodeSnapshot } from '../producer-snapshot.ts';
import type { Producers } from '../producers.ts';
import { corruptBatch } from '../segment.ts';
import { type AbortedTransaction, decodeAborted, encodeAborted, replaceAborted } from '../txn-index.ts';
import type { SegmentState } from './inspect.ts';
import { installIndexes, stageIndexes } from './reindex.ts';
import { flawsOf, type Scan, scanSegment } from './scan.ts';
import { cutSegment, setAsideSegments } from './set-aside.ts';

/** A segment's indexes, for which the disk had no room. Their files are empty. */
export interface UnwrittenIndexes extends Pick<Scan, 'facts'> {
  baseOffset: number;
  offsetIndex: Uint8Array;
  timeIndex: Uint8Array;
}

export interface Replay {
  folder: string;
  baseOffsets: readonly number[];
  indexIntervalBytes: number;
  /** As they stood before `producersOffset`. Brought up to date. */
  producers: Producers;
  producersOffset: number;
  /** Right below `epochsOffset`. Brought up to date. */
  epochs: EpochHistory;
  epochsOffset: number;
  /** A batch with a later one is damaged there, and must not make the log look the most complete. */
  maxLeaderEpoch: number;
  /** All below this was flushed. */
  recoveryPoint: number;
  /** The indexes of segments that reach beyond this are rebuilt. It is at most the recovery point. */
  indexesOffset: number;
  /** Then nothing is a torn write, whatever the checkpoint says. */
  stoppedCleanly: boolean;
  isDense?: boolean | undefined;
  /** The segments that have an unflushed mark. */
  marked: readonly number[];
  /** Added to. */
  unwrittenIndexes: UnwrittenIndexes[];
  warn(message: string): void;
}

/** A log's last segment. */
export interface Tail extends SegmentState {
  /** Its file goes on beyond its good batches: flushed ones are damaged, or there was no room to set a torn one aside. */
  rest?: 'damaged' | 'uncut';
}

/**
 * Reads the log from the first batch that anything derived lacks. Unflushed segments have their indexes rebuilt, and
 * the log ends at the first damage there. Damage below the recovery point stays where it is.
 */
export function* replayLog(disk: Disk, replay: Replay): Steps<Tail> {
  const { folder, baseOffsets, indexIntervalBytes, producers, producersOffset, epochs, recoveryPoint } = replay;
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
      const path = pathOf(folder, baseOffset, '.snapshot');
      if (!ifThereIsRoom(() => writeFile(disk, path, encodeSnapshot(producers.all())))) disk.remove(path);
    }
    const aborted: AbortedTransaction[] = [];
    const scan = yield* scanSegment(disk, {
      folder,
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
        if (header.baseOffset < producersOffset) return;
        if (!(header.attributes & Attribute.control)) return producers.applyData(header);
        const marker = header.recordCount > 0 ? readMarker(cursor.bytes()) : undefined;
        const transaction = marker && producers.applyMarker(header, marker);
        if (transaction) aborted.push(transaction);
      },
    });
    const path = pathOf(folder, baseOffset, '.log');
    const isKept = isFlushed || (scan.damage !== undefined && scan.nextOffset < recoveryPoint);
    const flaws = isKept ? flawsOf(scan, Infinity, later ?? recoveryPoint) : scan.flaws;
    for (const line of describeFlaws(path, flaws)) replay.warn(line);
    isWhole &&= flaws.length === 0;
    // A healed segment may have lost this index. Beyond a flaw, which may hide a commit, the aborts are not sure.
    const abortedPath = pathOf(folder, baseOffset, '.txnindex');
    if (isKept && isWhole && baseOffset >= producersOffset && aborted.length > 0 && !disk.stat(abortedPath)) {
      ifThereIsRoom(() => rewriteAborted(disk, abortedPath, baseOffset, aborted));
    }
    if (isKept && later === undefined) return { ...scan, rest: 'damaged' };
    if (isKept) continue;

    const isShort =
      scan.nextOffset >= recoveryPoint && scan.nextOffset < (later ?? 0) && replay.marked.includes(baseOffset);
    const cause = scan.damage ?? (isShort ? `the file ends before the next one begins, at offset ${later}` : undefined);
    const { endsHere, isUncut } = cause ? yield* cutLog(disk, replay, index, scan, cause) : NO_CUT;
    rewriteIndexes(disk, replay, baseOffset, scan);
    rewriteAborted(disk, abortedPath, Math.max(producersOffset, recoveryPoint), aborted);
    if (!last || scan.facts.sizeBytes > 0 || last.tail.nextOffset === baseOffset) {
      last = { index, tail: isUncut && endsHere ? { ...scan, rest: 'uncut' } : scan };
    }
    if (!endsHere && later !== undefined) continue;
    dropEmptySegments(disk, folder, baseOffsets.slice(last.index + 1, index + 1));
    return last.tail;
  }
}

function rewriteIndexes(disk: Disk, { folder, unwrittenIndexes }: Replay, baseOffset: number, scan: Scan): void {
  const { facts, offsetIndex, timeIndex } = scan;
  const holds = (kind: FileKind, bytes: Buffer): boolean =>
    readFile(disk, pathOf(folder, baseOffset, kind))?.equals(bytes) === true;
  if (holds('.index', offsetIndex) && holds('.timeindex', timeIndex)) return;
  if (!ifThereIsRoom(() => stageIndexes(disk, folder, baseOffset, scan))) {
    stageIndexes(disk, folder, baseOffset, { ...scan, offsetIndex: Buffer.alloc(0), timeIndex: Buffer.alloc(0) });
    unwrittenIndexes.push({ baseOffset, facts, offsetIndex, timeIndex });
  }
  installIndexes(disk, folder, baseOffset);
}

/** For those that follow lost batches. They would put the log's end where no consumer can reach it. */
function dropEmptySegments(disk: Disk, folder: string, baseOffsets: readonly number[]): void {
  for (const baseOffset of baseOffsets) disk.remove(pathOf(folder, baseOffset, '.snapshot'));
  setAsideSegments(disk, folder, baseOffsets);
}

const NO_CUT = { endsHere: false, isUncut: false };

function* cutLog(disk: Disk, replay: Replay, index: number, scan: Scan, cause: string): Steps<typeof NO_CUT> {
  const { folder, baseOffsets } = replay;
  const [baseOffset, later] = [baseOffsets[index] as number, baseOffsets.slice(index + 1)];
  const { sizeBytes } = scan.facts;
  // If the next segment carries on from the last good batch, only padding lay between them.
  const endsHere = later[0] !== scan.nextOffset;
  const keptFolder = endsHere ? setAsideSegments(disk, folder, later) : undefined;
  const damage = corruptBatch(pathOf(folder, baseOffset, '.log'), sizeBytes, cause).message;
  const outcome = `${damage} ${endsHere ? `The log now ends at offset ${scan.nextOffset}` : 'No offset is missing'}`;
  try {
    const keptPath = yield* cutSegment(disk, folder, baseOffset, sizeBytes);
    if (keptFolder ?? keptPath) replay.warn(`${outcome}, and what was cut is in ${keptFolder ?? keptPath}.`);
    return { endsHere, isUncut: false };
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    replay.warn(`${outcome}. The disk is full, so the rest of the file stays where it is for now.`);
    return { endsHere, isUncut: true };
  }
}

/** Entries for flushed markers stay, and those after them are as the replay found them. */
function rewriteAborted(disk: Disk, path: string, fromOffset: number, replayed: AbortedTransaction[]): void {
  const present = readFile(disk, path);
  const flushed = decodeAborted(present).filter((entry) => entry.markerOffset > 0 && entry.markerOffset < fromOffset);
  const bytes = encodeAborted([...flushed, ...replayed.filter((entry) => entry.markerOffset >= fromOffset)]);
  if (bytes.equals(present ?? Buffer.alloc(0))) return;
  if (present?.subarray(0, bytes.length).equals(bytes)) {
    // All that a kill calls for, and it needs no room.
    withFile(disk, path, 'write', (file) => file.truncate(bytes.length));
    disk.sync(path);
    return;
  }
  replaceAborted(disk, path, bytes);
}
