// One step of a search of many partitions. Each leader is asked once, for a page of each partition that it leads.

import { KlammError } from '../../platform/errors.ts';
import { groupBy } from '../../platform/lists.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import { expectTopic, type NodeSource } from '../source/source.ts';
import type { RecordLine } from './jobs.ts';
import { MAX_SEARCHED_BYTES, type RecordsRequest, readRecordPage } from './records.ts';
import { type Asked, leaderOf } from './replica.ts';

/** A broker begins no further partition once it has this many records, or has taken this long. */
const MAX_STEP = { records: 500, durationMs: 1000 };

export interface Position {
  readonly partition: number;
  /** The page goes on from this offset. The first has none. */
  readonly offset: number | undefined;
}

/** With `timeMs` the search goes forward from that time, and otherwise back from the end. The limits are for each partition. */
export interface SearchRequest
  extends Pick<RecordsRequest, 'topic' | 'timeMs' | 'key' | 'limit' | 'maxSearchedBytes' | 'isForDecoding'> {
  readonly positions: readonly Position[];
}

export interface SearchPage {
  readonly partition: number;
  readonly records: readonly RecordLine[];
  /** The search goes on from this offset. It is null at the partition's end, and after a problem. */
  readonly nextOffset: number | null;
  readonly searchedBytes: number;
  readonly damage: readonly string[];
  readonly problem: string | null;
}

function failedPages(positions: readonly Position[], error: unknown): SearchPage[] {
  if (!(error instanceof KlammError || error instanceof ApiError)) throw error;
  const failed = { records: [], nextOffset: null, searchedBytes: 0, damage: [], problem: error.message };
  return positions.map(({ partition }) => ({ partition, ...failed }));
}

/** The broker that asks has checked the caller's right to read. It gives at least one page, and the caller asks again for the rest. */
export const SEARCH = {
  name: 'console-search',
  async answer({ source, signal }: Asked, { positions, timeMs, ...request }: SearchRequest): Promise<SearchPage[]> {
    const topic = await expectTopic(source, request.topic);
    const known: NodeSource = { ...source, readTopic: async () => topic };
    const pages: SearchPage[] = [];
    const endMs = source.nowMs() + MAX_STEP.durationMs;
    let [recordCount, readBytes] = [0, 0];
    for (const position of positions) {
      signal.throwIfAborted();
      const { partition, offset } = position;
      const place =
        timeMs === undefined
          ? { offset: undefined, timeMs, before: offset }
          : { offset, timeMs: offset === undefined ? timeMs : undefined, before: undefined };
      try {
        const wanted = { ...request, ...place, partition, floor: undefined, isOpened: false };
        const page = await readRecordPage(known, wanted, signal);
        const { records, searched, searchedBytes, damage, problem } = page;
        const [next, end] = page.isForward ? [searched.to, page.endOffset] : [searched.from, page.startOffset];
        const nextOffset = next === end || problem !== null ? null : next;
        pages.push({ partition, records, nextOffset, searchedBytes, damage, problem });
        recordCount += records.length;
        readBytes += searchedBytes;
      } catch (error) {
        pages.push(...failedPages([position], error));
      }
      if (recordCount >= MAX_STEP.records || readBytes >= MAX_SEARCHED_BYTES || source.nowMs() >= endMs) break;
      await source.pause(1);
    }
    return pages;
  },
};

export async function searchPartitions(asked: Asked, request: SearchRequest): Promise<SearchPage[]> {
  const { source } = asked;
  const { brokers } = source;
  if (!brokers) return SEARCH.answer(asked, request);
  const leaderless: SearchPage[] = [];
  const led = request.positions.flatMap((position) => {
    try {
      const leader = leaderOf(source, { topic: request.topic, partition: position.partition }) ?? source.nodeId;
      return { ...position, leader };
    } catch (error) {
      leaderless.push(...failedPages([position], error));
      return [];
    }
  });
  const answers = [...groupBy(led, ({ leader }) => leader)].map(([leader, positions]) =>
    brokers.askOne(leader, SEARCH, { ...request, positions }).catch((error) => failedPages(positions, error)),
  );
  return [...leaderless, ...(await Promise.all(answers)).flat()];
}
