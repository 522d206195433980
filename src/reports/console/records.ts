// A page of a partition's records. One response reads only so much, and says how far it got.

import { KlammError } from '../../platform/errors.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import { expectPartition, type NodeSource } from '../source/source.ts';
import { pickJob, type RecordLine } from './jobs.ts';

const PAGE_RECORDS = 50;
const LISTED_PAYLOAD_BYTES = 1024;
const OPENED_PAYLOAD_BYTES = 1024 * 1024;
const MAX_SEARCHED_BYTES = 64 * 1024 * 1024;
const MAX_READS = 512;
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
  /** The page has only the record at `offset`, with more of its payload. */
  readonly isOpened: boolean;
}

export interface RecordsReport {
  readonly nowMs: number;
  readonly partitionCount: number;
  /** The offsets from `startOffset` to below `endOffset` can be read. */
  readonly startOffset: number;
  readonly endOffset: number;
  readonly isForward: boolean;
  /** These offsets were searched. Every match among them is in `records`, in the order of the search. */
  readonly searched: { readonly from: number; readonly to: number };
  readonly records: readonly RecordLine[];
  readonly problem: string | null;
}

export async function readRecordPage(
  source: NodeSource,
  request: RecordsRequest,
  signal: AbortSignal,
): Promise<RecordsReport> {
  const { topic, partition, key, isOpened } = request;
  const view = await expectPartition(source, request);
  const { highWatermark, lastStableOffset } = view.log;
  const startOffset = source.firstFetchableOffset(view);
  const within = (offset: number): number => Math.max(startOffset, Math.min(offset, highWatermark));
  const maxPayloadBytes = isOpened ? OPENED_PAYLOAD_BYTES : LISTED_PAYLOAD_BYTES;
  let [readBytes, reads] = [0, 0];
  let problem: string | null = null;
  const mayGoOn = (): boolean => problem === null && readBytes < MAX_SEARCHED_BYTES && reads < MAX_READS;

  async function scan(from: number, endOffset: number, limit: number, keepsLast: boolean) {
    let [records, offset]: [RecordLine[], number] = [[], from];
    while (offset < endOffset && mayGoOn() && (keepsLast || records.length < limit)) {
      try {
        const fetched = await source.fetch(view, offset, Math.min(READ_BYTES.most, READ_BYTES.first * 2 ** reads++));
        if (!fetched.records?.length) return { records, offset: endOffset };
        readBytes += fetched.records.length;
        const bounds = { fromOffset: offset, endOffset, limit: keepsLast ? limit : limit - records.length, keepsLast };
        const picking = { topic, partition, fetched, lastStableOffset, key, maxPayloadBytes, ...bounds };
        const picked = await source.runner.run(pickJob, picking, { signal });
        [records, offset, problem] = [[...records, ...picked.records].slice(-limit), picked.nextOffset, picked.problem];
      } catch (error) {
        if (!(error instanceof KlammError)) throw error;
        problem = error.message;
      }
    }
    return { records, offset };
  }

  async function forward(from: number) {
    const endOffset = isOpened ? within((request.offset ?? 0) + 1) : highWatermark;
    const { records, offset } = await scan(from, endOffset, PAGE_RECORDS, false);
    return { isForward: true, searched: { from, to: offset }, records };
  }

  async function backward(floor: number, to: number) {
    const found: RecordLine[] = [];
    let from = to;
    for (let count = PAGE_RECORDS; from > floor && found.length < PAGE_RECORDS && mayGoOn(); ) {
      const [first, bytesBefore, wanted] = [Math.max(floor, from - count), readBytes, PAGE_RECORDS - found.length];
      const { records, offset } = await scan(first, from, wanted, true);
      // A range that was not read to its end has not given its last records, so the next page reads it again.
      if (offset < from && from < to && problem === null) break;
      if (offset < from) problem ??= `The records from offset ${offset} on are too large to list. Seek to an offset.`;
      found.push(...records.reverse());
      from = records.length === wanted ? (found.at(-1)?.offset ?? first) : first;
      count = Math.ceil(count * Math.min(4, RANGE_BYTES / Math.max(1, readBytes - bytesBefore)));
    }
    return { isForward: false, searched: { from, to }, records: found };
  }

  const { timeMs, before = Infinity, floor = 0 } = request;
  const offset = timeMs === undefined ? request.offset : ((await source.offsetAt(view, timeMs)) ?? highWatermark);
  const page = await (offset === undefined ? backward(within(floor), within(before)) : forward(within(offset)));
  const partitionCount = source.image?.topics.get(topic)?.partitions.length ?? partition + 1;
  return { nowMs: source.nowMs(), partitionCount, startOffset, endOffset: highWatermark, ...page, problem };
}
