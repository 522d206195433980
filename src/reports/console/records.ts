// A page of a partition's records. One response reads only so much, and says how far it got.

import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import { expectPartition, expectTopic, type NodeSource } from '../source/source.ts';
import { type Picking, pickJob, type RecordLine } from './jobs.ts';

export const PAGE_RECORDS = 50;
const LISTED_PAYLOAD_BYTES = 1024;
const LISTED_FRAMED_BYTES = 32 * 1024;
const OPENED_PAYLOAD_BYTES = 1024 * 1024;
export const MAX_SEARCHED_BYTES = 64 * 1024 * 1024;
const MAX_READS = 512;
/** A page ends after this many damaged places, since each takes many reads to measure. */
const MAX_DAMAGED_PLACES = 5;
/** Reads begin small, since most pages need little, and then double. */
const READ_BYTES = { first: 32 * 1024, most: 1024 * 1024 };
/** A backward search goes by ranges of offsets, which grow until they hold about this much. */
const RANGE_BYTES = 4 * 1024 * 1024;

export interface RecordsRequest extends PartitionName {
  /** With an offset or a time the page reads forward. Otherwise it reads back, from `before` or the end, to `floor`. */
  readonly offset: number | undefined;
  readonly timeMs: number | undefined;
  readonly before: number | undefined;
  readonly floor: number | undefined;
  readonly key: string;
  /** A page of no records tells only where the partition begins and ends. */
  readonly limit: number;
  readonly maxSearchedBytes: number;
  /** The page has only the record at `offset`, with more of its payload. */
  readonly isOpened: boolean;
  /** `decodeRecords` will see the page. */
  readonly isForDecoding: boolean;
}

export function payloadLimitsOf(isOpened: boolean, isForDecoding: boolean) {
  if (isOpened) return { maxPayloadBytes: OPENED_PAYLOAD_BYTES, maxFramedBytes: 0 };
  return { maxPayloadBytes: LISTED_PAYLOAD_BYTES, maxFramedBytes: isForDecoding ? LISTED_FRAMED_BYTES : 0 };
}

export interface RecordsReport {
  readonly nowMs: number;
  /** A topic that is deleted and created again has another id. */
  readonly topicId: string | null;
  readonly partitionCount: number;
  readonly segmentCount: number;
  /** The offsets from `startOffset` to below `endOffset` can be read. */
  readonly startOffset: number;
  readonly endOffset: number;
  readonly lastStableOffset: number;
  readonly isForward: boolean;
  /** These offsets were searched. Every match among them is in `records`, in the order of the search. */
  readonly searched: { readonly from: number; readonly to: number };
  readonly searchedBytes: number;
  /** The page has as many records as were asked for. */
  readonly isFull: boolean;
  readonly records: readonly RecordLine[];
  /** These sentences name the offsets that were passed over, since they are damaged. */
  readonly damage: readonly string[];
  /** This says why the search could not go on. */
  readonly problem: string | null;
}

/** Gives the partitions that a search of the whole topic must ask. A directory may hold only some of them. */
export async function readLayout(source: NodeSource, name: string) {
  const placed = source.image?.topics.get(name);
  if (placed && source.origin === 'broker') return { topicId: placed.id, partitions: [...placed.partitions.keys()] };
  const { partitions, offline } = await expectTopic(source, name);
  const numbers = [...partitions, ...offline].map(({ partition }) => partition);
  return { topicId: placed?.id ?? null, partitions: numbers.sort((a, b) => a - b) };
}

export async function readRecordPage(
  source: NodeSource,
  request: RecordsRequest,
  signal: AbortSignal,
): Promise<RecordsReport> {
  const { topic, partition, key, isOpened, limit: pageRecords, maxSearchedBytes } = request;
  const view = await expectPartition(source, request);
  const { highWatermark, lastStableOffset } = view.log;
  const startOffset = source.firstFetchableOffset(view);
  const within = (offset: number): number => Math.max(startOffset, Math.min(offset, highWatermark));
  const limits = payloadLimitsOf(isOpened, request.isForDecoding);
  let [readBytes, reads] = [0, 0];
  let problem: string | null = null;
  const damage: string[] = [];
  const hasRoom = (): boolean => readBytes < maxSearchedBytes && damage.length < MAX_DAMAGED_PLACES;

  /** Damage is a `problem` of the result, whether the source or the job finds it. */
  async function pick(bounds: Pick<Picking, 'fromOffset' | 'endOffset' | 'limit' | 'keepsLast'>, maxBytes: number) {
    try {
      const fetched = await source.fetch(view, bounds.fromOffset, maxBytes);
      if (!fetched.records?.length) return { records: [], nextOffset: bounds.endOffset, problem: null };
      readBytes += fetched.records.length;
      const picking = { topic, partition, fetched, lastStableOffset, key, ...limits, ...bounds };
      return await source.runner.run(pickJob, picking, { signal });
    } catch (error) {
      if (codeOf(error) !== 'KLAMM_CORRUPT_BATCH') throw error;
      return { records: [], nextOffset: bounds.fromOffset, problem: messageOf(error) };
    }
  }

  /** A damaged batch's header may be wrong about its end, so that is found by trying ever later offsets. */
  async function offsetAfterDamage(damagedOffset: number, endOffset: number): Promise<number> {
    const isDamaged = async (fromOffset: number): Promise<boolean> =>
      (await pick({ fromOffset, endOffset: fromOffset + 1, limit: 1, keepsLast: false }, 1)).problem !== null;
    let [bad, good] = [damagedOffset, damagedOffset + 1];
    while (good < endOffset && (await isDamaged(good)))
      [bad, good] = [good, Math.min(endOffset, 2 * good - damagedOffset)];
    while (good - bad > 1) {
      const middle = Math.floor((bad + good) / 2);
      [bad, good] = (await isDamaged(middle)) ? [middle, good] : [bad, middle];
    }
    return good;
  }

  async function scan(from: number, endOffset: number, limit: number, keepsLast: boolean, mayGoOn: () => boolean) {
    let [records, offset]: [RecordLine[], number] = [[], from];
    try {
      while (offset < endOffset && reads < MAX_READS && mayGoOn() && (keepsLast || records.length < limit)) {
        const bounds = { fromOffset: offset, endOffset, limit: keepsLast ? limit : limit - records.length, keepsLast };
        const picked = await pick(bounds, Math.min(READ_BYTES.most, READ_BYTES.first * 2 ** reads++));
        [records, offset] = [[...records, ...picked.records].slice(-limit), picked.nextOffset];
        if (picked.problem === null || offset >= endOffset) continue;
        const goodOffset = await offsetAfterDamage(offset, endOffset);
        const passed = goodOffset - offset > 1 ? `Offsets ${offset} to ${goodOffset - 1} are` : `Offset ${offset} is`;
        damage.push(`${passed} left out. ${picked.problem}`);
        offset = goodOffset;
      }
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      problem = error.message;
    }
    return { records, offset };
  }

  async function forward(from: number) {
    const endOffset = isOpened ? within((request.offset ?? 0) + 1) : highWatermark;
    const { records, offset } = await scan(from, endOffset, pageRecords, false, hasRoom);
    return { isForward: true, searched: { from, to: offset }, records };
  }

  async function backward(floor: number, to: number) {
    const found: RecordLine[] = [];
    let from = to;
    for (let count = pageRecords; from > floor && found.length < pageRecords && reads < MAX_READS && hasRoom(); ) {
      const [first, bytesBefore, wanted] = [Math.max(floor, from - count), readBytes, pageRecords - found.length];
      // The first range may exceed a small limit, or else the search could never move.
      const mayGoOn = from === to ? () => readBytes < MAX_SEARCHED_BYTES : hasRoom;
      const { records, offset } = await scan(first, from, wanted, true, mayGoOn);
      // A range that was not read to its end has not given its last records, so the next page reads it again.
      if (offset < from && (from < to || problem !== null)) break;
      if (offset < from) problem = `The records from offset ${offset} on are too large to list. Seek to an offset.`;
      found.push(...records.reverse());
      from = records.length === wanted ? (found.at(-1)?.offset ?? first) : first;
      count = Math.ceil(count * Math.min(4, RANGE_BYTES / Math.max(1, readBytes - bytesBefore)));
    }
    return { isForward: false, searched: { from, to }, records: found };
  }

  const { timeMs, before = Infinity, floor = 0 } = request;
  const offset = timeMs === undefined ? request.offset : ((await source.offsetAt(view, timeMs)) ?? highWatermark);
  const page = await (offset === undefined ? backward(within(floor), within(before)) : forward(within(offset)));
  const placed = source.image?.topics.get(topic);
  return {
    nowMs: source.nowMs(),
    topicId: placed?.id ?? null,
    partitionCount: placed?.partitions.length ?? partition + 1,
    segmentCount: view.log.segments.length,
    startOffset,
    endOffset: highWatermark,
    lastStableOffset,
    ...page,
    searchedBytes: readBytes,
    isFull: page.records.length === pageRecords,
    damage,
    problem,
  };
}
