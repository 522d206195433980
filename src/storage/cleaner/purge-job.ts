import type { File } from '../../platform/disk/disk.ts';
import { maxOf } from '../../platform/lists.ts';
import { type Buffers, type Job, type JobContext, type Steps, withBuffers } from '../../platform/threads/jobs.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { Attribute, type BatchHeader, readHeader } from '../../record/header.ts';
import { readTxnIndex } from '../format/index-format.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { loadAborted } from './batch-filter.ts';
import { CleanedSegment, type OutputTools } from './cleaned-segment.ts';
import { OffsetMap } from './offset-map.ts';
import { type KeyedPurge, PurgeFilter, type PurgeRule, type PurgeTally } from './purge-filter.ts';
import { Pace, SegmentReader, untilSwapped } from './segment-reader.ts';

const BUFFER_BYTES = 1 << 20;
const MIN_BUFFER_BYTES = 4096;
/** Producers' syncs queue behind a copy's, so it goes to the disk in pieces. */
const SYNC_EVERY_BYTES = 1 << 20;
export const MAP_BYTES = 64 << 20;
export const MAP_LOAD_FACTOR = 0.9;
/** One split makes at most this many segments. The last takes the rest, and is split again in its turn. */
export const MAX_PIECES = 256;

export interface PurgeInput {
  dir: string;
  rule: PurgeRule;
  /** These are in order. */
  segments: readonly SegmentSummary[];
  indexIntervalBytes: number;
  /** Nothing is written. */
  isDryRun: boolean;
  /** There is no room for the copies of many segments at once. */
  awaitsSwaps?: boolean;
  /** A segment is split where its timestamps have risen by more than this, and where the log starts. */
  sliceMs: number | undefined;
  /** A segment is split into pieces of about this size, and where the log starts. */
  sliceBytes: number | undefined;
  /** This is set for a compacted log, if the rule `needsKeys`. */
  keyed:
    | {
        /** All of the log's segments. Those before `segments` are purged too, if a key's later record goes. */
        all: readonly SegmentSummary[];
        highWatermark: number;
        lastStableOffset: number;
        hashKey: Uint8Array;
      }
    | undefined;
}

/** One segment that has been read. If it `isRewritten`, its pieces are synced `.cleaned` files that the caller owns. */
export interface PurgedSegment {
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly isRewritten: boolean;
  /** There is one, with the segment's own base, unless the segment has been split. */
  readonly pieces: readonly { readonly baseOffset: number; readonly tally: PurgeTally }[];
  /** Records below this offset go in this job whose keys' earlier records go with them. It is 0 if there are none. */
  readonly keyedEndOffset: number;
}

/** Resolves to the offset from which another job must go on since the map of keys was full, or to Infinity. */
export const purgeJob: Job<PurgeInput, number, PurgedSegment> = {
  name: 'purge',
  *run(input, context) {
    const map = input.keyed && new OffsetMap(input.keyed.hashKey, MAP_BYTES, MAP_LOAD_FACTOR);
    const bufferBytes = bufferBytesFor(input.keyed?.all ?? input.segments);
    try {
      return yield* withBuffers(bufferBytes, (buffers) => purge(input, context, map, buffers));
    } finally {
      map?.release();
    }
  },
};

/** Many purges are of a few small segments, and need no large buffers. */
export function bufferBytesFor(segments: readonly SegmentSummary[]): number {
  return Math.min(
    BUFFER_BYTES,
    maxOf(segments, ({ sizeBytes }) => sizeBytes, MIN_BUFFER_BYTES),
  );
}

interface Pass extends OutputTools {
  input: PurgeInput;
  reader: SegmentReader;
  filter: PurgeFilter;
}

function* purge(
  input: PurgeInput,
  context: JobContext<PurgedSegment>,
  map: OffsetMap | undefined,
  { input: window, output: buffer }: Buffers,
): Steps<number> {
  const { dir, rule, indexIntervalBytes, keyed } = input;
  const { disk, clock } = context;
  const pace = new Pace(clock, Infinity);
  const fromOffset = input.segments[0]?.baseOffset ?? 0;
  const keys = keyed &&
    map && {
      map,
      mappedStartOffset: fromOffset,
      mappedEndOffset: keyed.highWatermark,
      lastStableOffset: keyed.lastStableOffset,
    };
  const [reader, filter] = [new SegmentReader(disk, dir, window, pace), new PurgeFilter(rule, keys)];
  const pass = { disk, dir, indexIntervalBytes, buffer, pace, syncEveryBytes: SYNC_EVERY_BYTES, input, reader, filter };
  const { keyedEndOffset = 0, fullAtOffset = Infinity } = keyed && keys ? yield* mapKeys(pass, keyed.all, keys) : {};
  const earlier = keyedEndOffset > 0 ? keyed?.all.filter(({ baseOffset }) => baseOffset < fromOffset) : undefined;
  let previous: SegmentSummary | undefined;
  // The oldest segment comes first, so that a crash never leaves a key's earlier value without its later one.
  for (const segment of [...(earlier ?? []), ...input.segments]) {
    if (segment.baseOffset > fullAtOffset) break;
    if (input.awaitsSwaps && previous) yield* untilSwapped(disk, dir, previous.baseOffset);
    context.report({ ...(yield* purgeSegment(pass, segment)), keyedEndOffset });
    previous = segment;
  }
  return fullAtOffset;
}

function* mapKeys(
  { disk, dir, input, reader, filter }: Pass,
  all: readonly SegmentSummary[],
  keys: KeyedPurge,
): Steps<{ keyedEndOffset?: number; fullAtOffset?: number | undefined }> {
  const aborted = new AbortedFilter(yield* loadAborted(disk, dir, all, Infinity));
  let fullAtOffset: number | undefined;
  const visit = (batch: Buffer, header: BatchHeader): boolean => {
    if (!aborted.transactionOf(header)) fullAtOffset = filter.noteKeys(batch, header);
    return fullAtOffset === undefined;
  };
  for (const segment of input.segments) if (!(yield* reader.read(segment, visit))) break;
  keys.map.seal({ isSparse: true });
  keys.mappedEndOffset = fullAtOffset ?? keys.mappedEndOffset;
  return { keyedEndOffset: keys.map.lastOffset + 1, fullAtOffset };
}

function* purgeSegment(pass: Pass, segment: SegmentSummary): Steps<Omit<PurgedSegment, 'keyedEndOffset'>> {
  const { disk, dir, input, filter } = pass;
  const { baseOffset, endOffset, sizeBytes, modifiedMs } = segment;
  const aborted = input.isDryRun ? [] : readTxnIndex(disk, dir, baseOffset);
  const outputs = [new CleanedSegment(pass, baseOffset)];
  const pieces: { baseOffset: number; tally: PurgeTally }[] = [];
  const slicer = new Slicer(input);
  let output = outputs[0] as CleanedSegment;
  let kept: Buffer;
  let [isChanged, splitOffset] = [false, -1];

  const visit = (batch: Buffer, header: BatchHeader, stored: Buffer): boolean => {
    splitOffset = slicer.splitsBefore(header) && outputs.length < MAX_PIECES ? header.baseOffset : -1;
    if (splitOffset >= 0) pieces.push({ baseOffset: output.baseOffset, tally: filter.takeTally() });
    kept = filter.filter(batch, header);
    isChanged = kept !== batch;
    if (!isChanged) kept = stored;
    return true;
  };
  function* finishPiece(pieceEndOffset: number): Steps<void> {
    const own = aborted.filter(
      ({ markerOffset }) => markerOffset >= output.baseOffset && markerOffset < pieceEndOffset,
    );
    yield* output.finish(own, modifiedMs);
  }
  function* beginAndWrite(source: File): Steps<void> {
    if (!output.hasBegun) yield* output.begin(source);
    if (splitOffset >= 0) {
      yield* finishPiece(splitOffset);
      output = new CleanedSegment(pass, splitOffset);
      outputs.push(output);
      yield* output.begin();
    }
    output.append(kept, readHeader(kept, 0));
  }
  const write = (source: File): Steps<void> | undefined => {
    if (splitOffset >= 0 || (isChanged && !output.hasBegun)) return beginAndWrite(source);
    output.append(kept, readHeader(kept, 0));
    return undefined;
  };

  let isFinished = false;
  try {
    yield* pass.reader.read(segment, visit, input.isDryRun ? undefined : write);
    if (output.hasBegun) yield* finishPiece(endOffset);
    pieces.push({ baseOffset: output.baseOffset, tally: filter.takeTally() });
    isFinished = true;
    return { baseOffset, endOffset, sizeBytes, isRewritten: output.hasBegun, pieces };
  } finally {
    if (!isFinished) for (const each of outputs) each.discard();
  }
}

type Slicing = Pick<PurgeInput, 'rule' | 'isDryRun'> & Partial<Pick<PurgeInput, 'sliceMs' | 'sliceBytes'>>;

/** Finds where to split a segment, so that its pieces can be deleted whole as the log's start passes them. */
export class Slicer {
  readonly #input: Slicing;
  #previousOffset = Infinity;
  #pieceStartMs = -1;
  #pieceBytes = 0;

  constructor(input: Slicing) {
    this.#input = input;
  }

  splitsBefore({ lastOffset, maxTimestamp, attributes, sizeBytes }: BatchHeader): boolean {
    const { sliceMs, sliceBytes, isDryRun, rule } = this.#input;
    const followsStart = this.#previousOffset < rule.belowOffset;
    this.#previousOffset = lastOffset;
    if (isDryRun || (sliceMs ?? sliceBytes) === undefined || lastOffset < rule.belowOffset) return false;
    // A marker has the broker's time, and the records around it may have any other.
    const timestamp = attributes & Attribute.control ? -1 : maxTimestamp;
    const isLong = this.#pieceStartMs >= 0 && timestamp - this.#pieceStartMs > (sliceMs ?? Infinity);
    const splits = followsStart || isLong || this.#pieceBytes >= (sliceBytes ?? Infinity);
    if (splits || this.#pieceStartMs < 0) this.#pieceStartMs = timestamp;
    this.#pieceBytes = (splits ? 0 : this.#pieceBytes) + sizeBytes;
    return splits;
  }
}
