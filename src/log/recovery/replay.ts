import type { Disk } from '../../platform/disk.ts';
import { readFile, writeFile } from '../../platform/files.ts';
import type { Steps } from '../../platform/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute } from '../../record/header.ts';
import type { EpochHistory } from '../epochs.ts';
import { type FileKind, pathOf } from '../file-names.ts';
import { ifThereIsRoom } from '../full-disk.ts';
import { encodeSnapshot } from '../producer-snapshot.ts';
import type { Producers } from '../producers.ts';
import { corruptBatch } from '../segment.ts';
import { type AbortedTransaction, decodeAborted, encodeAborted } from '../txn-index.ts';
import type { SegmentState } from './inspect.ts';
import { installIndexes, stageIndexes } from './reindex.ts';
import { type Scan, scanSegment } from './scan.ts';
import { cutSegment, setAsideFolder, setAsideSegments } from './set-aside.ts';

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
  /** All below this was flushed. */
  recoveryPoint: number;
  /** Added to. */
  unwrittenIndexes: UnwrittenIndexes[];
  warn(message: string): void;
}

/**
 * Reads the log from the first batch that anything derived lacks. Unflushed segments have their checksums
 * checked and their indexes rebuilt, and the log ends at the first damage there. Returns its last segment.
 */
export function* replayLog(disk: Disk, replay: Replay): Steps<SegmentState> {
  const { folder, baseOffsets, indexIntervalBytes, producers, producersOffset, epochs, recoveryPoint } = replay;
  const fromOffset = Math.min(producersOffset, replay.epochsOffset, recoveryPoint);
  const firstIndex = baseOffsets.findLastIndex((baseOffset) => baseOffset <= fromOffset);
  /** The latest unflushed segment that holds batches, or that begins where they end. */
  let last: { index: number; scan: Scan } | undefined;
  for (let index = Math.max(0, firstIndex); ; index++) {
    const baseOffset = baseOffsets[index] as number;
    const later = baseOffsets[index + 1];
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
      checkFromOffset: recoveryPoint,
      visit(header, cursor) {
        if (header.leaderEpoch > epochs.latestEpoch) epochs.begin(header.leaderEpoch, header.baseOffset);
        if (header.baseOffset < producersOffset) return;
        if (!(header.attributes & Attribute.control)) return producers.applyData(header);
        const marker = header.recordCount > 0 ? readMarker(cursor.bytes()) : undefined;
        const transaction = marker && producers.applyMarker(header, marker);
        if (transaction) aborted.push(transaction);
      },
    });
    const damage =
      scan.damage && corruptBatch(pathOf(folder, baseOffset, '.log'), scan.facts.sizeBytes, scan.damage).message;
    if (later !== undefined && later <= recoveryPoint) {
      if (damage) replay.warn(`${damage} The segment is kept as it is.`);
      continue;
    }
    const endsHere = damage ? yield* cutLog(disk, replay, index, scan, damage) : later === undefined;
    rewriteIndexes(disk, replay, baseOffset, scan);
    rewriteAborted(disk, pathOf(folder, baseOffset, '.txnindex'), Math.max(producersOffset, recoveryPoint), aborted);
    if (!last || scan.facts.sizeBytes > 0 || last.scan.nextOffset === baseOffset) last = { index, scan };
    if (!endsHere) continue;
    dropEmptySegments(disk, folder, baseOffsets.slice(last.index + 1, index + 1));
    return last.scan;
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

/** Returns whether the log now ends with this segment. */
function* cutLog(disk: Disk, replay: Replay, index: number, scan: Scan, damage: string): Steps<boolean> {
  const { folder, baseOffsets } = replay;
  const later = baseOffsets.slice(index + 1);
  // If the next segment carries on from the last good batch, only padding lay between them.
  const losesLater = later.length > 0 && later[0] !== scan.nextOffset;
  if (losesLater) setAsideSegments(disk, folder, later);
  const keptPath = yield* cutSegment(disk, folder, baseOffsets[index] as number, scan.facts.sizeBytes);
  const endsHere = losesLater || later.length === 0;
  if (keptPath || losesLater) {
    const outcome = endsHere ? `The log now ends at offset ${scan.nextOffset}` : 'No offset is missing';
    replay.warn(`${damage} ${outcome}, and what was cut is in ${losesLater ? setAsideFolder(folder) : keptPath}.`);
  }
  return endsHere;
}

/** Entries for flushed markers stay, and those after them are as the replay found them. */
function rewriteAborted(disk: Disk, path: string, fromOffset: number, replayed: AbortedTransaction[]): void {
  const present = readFile(disk, path);
  const flushed = decodeAborted(present).filter((entry) => entry.markerOffset > 0 && entry.markerOffset < fromOffset);
  const bytes = encodeAborted([...flushed, ...replayed.filter((entry) => entry.markerOffset >= fromOffset)]);
  if (bytes.equals(present ?? Buffer.alloc(0))) return;
  writeFile(disk, `${path}.tmp`, bytes);
  disk.sync(`${path}.tmp`);
  disk.rename(`${path}.tmp`, path);
}
