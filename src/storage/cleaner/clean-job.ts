import type { LogConfig } from '../../config/log-config.ts';
import type { Disk, File } from '../../platform/disk/disk.ts';
import { assert, KlammError } from '../../platform/errors.ts';
import { type Buffers, type Job, type JobContext, type Steps, withBuffers } from '../../platform/threads/jobs.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, readHeader } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import { mergeSpanMsOf } from '../policy/roll.ts';
import { earliestTimeOf, type LogSummary, newestTimeOf, type SegmentSummary } from '../policy/summary.ts';
import { BatchFilter, type LiveProducer, loadAborted, Transactions } from './batch-filter.ts';
import { CleanedSegment, type OutputTools } from './cleaned-segment.ts';
import { OffsetMap } from './offset-map.ts';
import { offsetAt, Pace, SegmentReader, untilSwapped } from './segment-reader.ts';

export interface CleanInput {
  dir: string;
  log: LogSummary;
  config: LogConfig;
  firstDirtyOffset: number;
  /** This is a segment's base offset. Nothing from here on is touched. */
  limitOffset: number;
  /** Tombstones and markers from here on stay whatever their horizon, since another replica may not have seen them. */
  cleanedEverywhereOffset?: number;
  /**
   * The log has a remote part. Then its markers stay, since their transactions' batches may be in the store, and its
   * tombstones' time starts at `cleanedEverywhereOffset`.
   */
  isTiered?: boolean;
  /** There is no room for the copies of many segments at once. */
  awaitsSwaps?: boolean;
  nowMs: number;
  producers: readonly LiveProducer[];
  /** These are 16 random bytes, so that nobody can choose keys that collide. */
  hashKey: Uint8Array;
  dedupeBufferBytes: number;
  /** Half is for reading and half for writing. */
  ioBufferBytes: number;
  loadFactor: number;
  maxBytesPerSecond: number;
}

/**
 * Synced `.cleaned` files, which now belong to the caller. Groups must be swapped in order, and none after
 * one that failed: a later one may have lost the tombstone for a value that only the earlier one drops.
 */
export interface CleanedGroup {
  baseOffset: number;
  /** The bases of the segments that it replaces. */
  replaces: number[];
  sizeBytes: number;
}

export interface CleanResult {
  /** The new checkpoint. */
  cleanedUpToOffset: number;
  tombstonesDueAtMs: number;
  /** The offset of the first tombstone or marker that stayed only for other replicas' sake, or Infinity. */
  heldOffset: number;
  bytesRead: number;
  /** Both sizes count the segments that the pass visited. */
  bytesBefore: number;
  bytesAfter: number;
  keys: number;
  /** How full the offset map became, from 0 to 1. */
  mapShare: number;
}

interface Pass extends OutputTools {
  config: LogConfig;
  reader: SegmentReader;
  filter: BatchFilter;
  transactions: Transactions;
  report(group: CleanedGroup): void;
}

const MIN_IO_BUFFER_BYTES = 4096;

/** One pass of compaction: map each dirty key to its latest offset, then copy what survives into `.cleaned` files. */
export const cleanJob: Job<CleanInput, CleanResult, CleanedGroup> = {
  name: 'clean',
  *run(input, context) {
    const map = new OffsetMap(input.hashKey, input.dedupeBufferBytes, input.loadFactor);
    const halfBytes = Math.max(Math.floor(input.ioBufferBytes / 2), MIN_IO_BUFFER_BYTES);
    try {
      return yield* withBuffers(halfBytes, (buffers) => clean(input, context, map, buffers));
    } finally {
      map.release();
    }
  },
};

function* clean(
  input: CleanInput,
  context: JobContext<CleanedGroup>,
  map: OffsetMap,
  { input: window, output: buffer }: Buffers,
): Steps<CleanResult> {
  const { dir, log, config, firstDirtyOffset, limitOffset, nowMs, producers } = input;
  const { disk } = context;
  const isAtBase = log.segments.some((segment) => segment.baseOffset === limitOffset);
  assert(isAtBase, "a pass ends at a segment's base");
  const cleanable = log.segments.filter((segment) => segment.baseOffset < limitOffset);
  const pace = new Pace(context.clock, input.maxBytesPerSecond);
  const reader = new SegmentReader(disk, dir, window, pace);
  const aborted = yield* loadAborted(disk, dir, log.segments, limitOffset);

  const fullAtOffset = yield* mapKeys(reader, cleanable, firstDirtyOffset, new Transactions(aborted), map);
  map.seal();
  if (fullAtOffset !== undefined && (map.size === 0 || fullAtOffset <= firstDirtyOffset)) {
    const fault = `The cleaner's ${input.dedupeBufferBytes} bytes hold too few keys to make progress in ${dir}.`;
    throw new KlammError('KLAMM_DEDUPE_BUFFER_TOO_SMALL', `${fault} Raise log.cleaner.dedupe.buffer.size.`);
  }
  const mappedEndOffset = fullAtOffset ?? limitOffset;

  const { cleanedEverywhereOffset = Infinity, isTiered = false } = input;
  const transactions = new Transactions(aborted, () => isTiered);
  const { deleteRetentionMs, indexIntervalBytes } = config;
  const rules = { map, transactions, producers, mappedEndOffset, limitOffset, nowMs, deleteRetentionMs };
  const horizonLimitOffset = isTiered ? cleanedEverywhereOffset : Infinity;
  const filter = new BatchFilter({ ...rules, cleanedEverywhereOffset, horizonLimitOffset });
  const report = (group: CleanedGroup): void => context.report(group);
  const pass = { disk, dir, indexIntervalBytes, buffer, pace, config, reader, filter, transactions, report };
  const members = cleanable
    .filter((segment) => segment.baseOffset < mappedEndOffset)
    .map((segment) => withFileFacts(disk, dir, segment));
  let bytesAfter = 0;
  for (let from = 0; from < members.length; ) {
    const cleaned = yield* cleanGroup(pass, groupFrom(members, from, config));
    from += cleaned.replaces.length;
    bytesAfter += cleaned.sizeBytes;
    if (input.awaitsSwaps && from < members.length) yield* untilSwapped(disk, dir, cleaned.baseOffset);
  }
  return {
    cleanedUpToOffset: Math.max(firstDirtyOffset, mappedEndOffset),
    tombstonesDueAtMs: filter.tombstonesDueAtMs,
    heldOffset: filter.heldOffset,
    bytesRead: reader.bytesRead,
    bytesBefore: members.reduce((total, member) => total + member.sizeBytes, 0),
    bytesAfter,
    keys: map.size,
    mapShare: map.share,
  };
}

/** Takes fewer members than it is given if rebuilt batches have grown so much that the next might not fit. */
function* cleanGroup(pass: Pass, group: readonly GroupMember[]): Steps<CleanedGroup> {
  const [first] = group;
  assert(first, 'a group has a member');
  const output = new CleanedSegment(pass, first.baseOffset);
  let original: Buffer | undefined;
  let kept: Buffer | undefined;
  let keptHeader: BatchHeader;
  const visit = (batch: Buffer, header: BatchHeader, stored: Buffer): boolean => {
    original = stored;
    kept = pass.filter.filter(batch, header);
    keptHeader = kept && kept !== batch ? readHeader(kept, 0) : header;
    return true;
  };
  function* beginAndWrite(source: File): Steps<void> {
    yield* output.begin(source);
    write(source);
  }
  const write = (source: File): Steps<void> | undefined => {
    if (kept !== original && !output.hasBegun) return beginAndWrite(source);
    if (kept) output.append(kept, keptHeader);
    return undefined;
  };

  let isReported = false;
  try {
    if (group.length > 1) yield* output.begin();
    const taken: GroupMember[] = [];
    for (const member of group) {
      if (taken.length > 0 && output.sizeBytes + member.sizeBytes > pass.config.segmentBytes) break;
      yield* pass.reader.read(member, visit, write);
      taken.push(member);
    }
    const aborted = pass.transactions.takeAborted();
    const replaces = taken.map((member) => member.baseOffset);
    const cleaned = { baseOffset: first.baseOffset, replaces, sizeBytes: output.sizeBytes };
    if (output.hasBegun) {
      yield* output.finish(aborted, (taken.at(-1) ?? first).modifiedMs);
      pass.report(cleaned);
      isReported = true;
    }
    return cleaned;
  } finally {
    if (!isReported) output.discard();
  }
}

function withFileFacts(disk: Disk, dir: string, segment: SegmentSummary): GroupMember {
  return {
    ...segment,
    modifiedMs: disk.stat(pathOf(dir, segment.baseOffset, '.log'))?.modifiedMs ?? segment.modifiedMs,
    indexBytes: disk.stat(pathOf(dir, segment.baseOffset, '.index'))?.sizeBytes ?? 0,
    timeIndexBytes: disk.stat(pathOf(dir, segment.baseOffset, '.timeindex'))?.sizeBytes ?? 0,
  };
}

/** Maps the keys from `firstDirtyOffset` on. Returns the first offset that did not fit, if the map fills. */
function* mapKeys(
  reader: SegmentReader,
  segments: readonly SegmentSummary[],
  firstDirtyOffset: number,
  transactions: Transactions,
  map: OffsetMap,
): Steps<number | undefined> {
  let fullAtOffset: number | undefined;
  const visit = (batch: Buffer, header: BatchHeader): boolean => {
    if (header.attributes & Attribute.control) transactions.meetControl(batch, header);
    else if (!transactions.meetData(header) && header.lastOffset >= firstDirtyOffset) {
      fullAtOffset = mapBatch(batch, header, firstDirtyOffset, map);
    }
    return fullAtOffset === undefined;
  };
  for (const segment of segments) {
    if (segment.endOffset > firstDirtyOffset && !(yield* reader.read(segment, visit))) break;
  }
  return fullAtOffset;
}

function mapBatch(batch: Buffer, header: BatchHeader, firstDirtyOffset: number, map: OffsetMap): number | undefined {
  let offset = header.baseOffset;
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    offset = offsetAt(cursor, header, offset);
    if (cursor.keyBytes < 0 || offset < firstDirtyOffset) continue;
    if (!map.put(cursor.bytes, cursor.keyAt, cursor.keyBytes, offset)) return offset;
  }
  return undefined;
}

interface GroupMember extends SegmentSummary {
  readonly indexBytes: number;
  readonly timeIndexBytes: number;
}

/** The segments from `from` on that become one, going by their sizes before cleaning. */
function groupFrom(segments: readonly GroupMember[], from: number, config: LogConfig): GroupMember[] {
  const group: GroupMember[] = [];
  let [sizeBytes, indexBytes, timeIndexBytes] = [0, 0, 0];
  let [earliestMs, newestMs] = [Infinity, -Infinity];
  for (let next = segments[from]; next; next = segments[from + group.length]) {
    sizeBytes += next.sizeBytes;
    indexBytes += next.indexBytes;
    timeIndexBytes += next.timeIndexBytes;
    if (next.sizeBytes > 0) {
      earliestMs = Math.min(
        earliestMs,
        next.firstBatchTimestamp >= 0 ? next.firstBatchTimestamp : earliestTimeOf(next),
      );
      newestMs = Math.max(newestMs, newestTimeOf(next));
    }
    const span = next.sizeBytes === 0 ? 0 : next.endOffset - 1 - (group[0] ?? next).baseOffset;
    const fits =
      sizeBytes <= config.segmentBytes &&
      Math.max(indexBytes, timeIndexBytes) <= config.segmentIndexBytes &&
      span <= MAX_RELATIVE_OFFSET &&
      newestMs - earliestMs <= mergeSpanMsOf(config);
    if (!fits && group.length > 0) break;
    group.push(next);
  }
  return group;
}
