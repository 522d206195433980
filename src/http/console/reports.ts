// What the console's pages ask for, of a broker and of a directory alike.

import { parseTime } from '../../config/units.ts';
import { BROKER_CONFIGS } from '../../reports/console/brokers.ts';
import { brokerConfigsPage, previewChange, topicConfigsPage } from '../../reports/console/configs.ts';
import { decodeRecords } from '../../reports/console/decoding.ts';
import { groupPage, groupsPage } from '../../reports/console/groups.ts';
import { homePage } from '../../reports/console/home.ts';
import { MAX_SEARCHED_BYTES, PAGE_RECORDS, readLayout } from '../../reports/console/records.ts';
import { askReplica, leaderOf, PARTITION, RECORDS, SEGMENT } from '../../reports/console/replica.ts';
import { type Position, type SearchPage, searchPartitions } from '../../reports/console/search.ts';
import { topicPage } from '../../reports/console/topic.ts';
import { examine } from '../../reports/doctor/examine.ts';
import type { NodeSource } from '../../reports/source/source.ts';
import type { SchemaRegistry } from '../../schemas/registry.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import { authorizeAlso } from '../access.ts';
import { badArgument, type HttpCall, topicIn, whole } from '../route.ts';
import type { ReportName } from './pages.ts';

const MAX_POSITIONS = 200;

/** The more segments a report looked at, the later its page refreshes. That costs a broker about 1% of its time. */
const REFRESH_MS = { broker: 1000, directory: 5000, most: 120_000 };
const REFRESH_MS_PER_SEGMENT: Partial<Record<ReportName, number>> & { usual: number } = {
  usual: 2,
  doctor: 8,
  preview: 8,
  records: 0.5,
};

interface ReportRequest extends Pick<HttpCall, 'query' | 'rights' | 'signal'> {
  readonly registry: SchemaRegistry | undefined;
}

const listing = (query: URLSearchParams) => ({ filter: query.get('filter') ?? '', from: whole(query, 'from') ?? 0 });
const topicOf = (query: URLSearchParams): string => topicIn(query.get('topic'));
const placeOf = (query: URLSearchParams): PartitionName => ({
  topic: topicOf(query),
  partition: whole(query, 'partition') ?? 0,
});

function timeOf(query: URLSearchParams, source: NodeSource): number | undefined {
  const time = query.get('time');
  return time === null ? undefined : Math.max(0, parseTime(time, source.nowMs()));
}

/** A search gives each partition as `7`, or as `7.1200` to go on from an offset. */
export function positionsIn(query: URLSearchParams): Position[] {
  const texts = (query.get('at') ?? '').split('_');
  if (texts.length > MAX_POSITIONS || !texts.every((text) => /^\d{1,9}(\.\d{1,15})?$/.test(text)))
    throw badArgument('at', `at most ${MAX_POSITIONS} partitions, each with an offset or without, as in 0_1.1200`);
  return texts.map((text) => {
    const [partition = 0, offset] = text.split('.').map(Number);
    return { partition, offset };
  });
}

const pickingOf = (source: NodeSource, { query, registry }: ReportRequest) => ({
  topic: topicOf(query),
  timeMs: timeOf(query, source),
  key: query.get('key') ?? '',
  limit: Math.min(PAGE_RECORDS, whole(query, 'limit') ?? Infinity),
  maxSearchedBytes: Math.min(MAX_SEARCHED_BYTES, whole(query, 'bytes', 1) ?? Infinity),
  isForDecoding: registry !== undefined,
});

const REPORTS = {
  home: (source, { query }) => homePage(source, { ...listing(query), isBySize: query.get('sort') === 'size' }),
  doctor: (source) => examine(source),
  topic: (source, { query }) =>
    topicPage(source, { topic: topicOf(query), ...listing(query), onlyTroubled: query.has('troubled') }),
  async partition(source, call) {
    const { query } = call;
    const range = { fromOffset: whole(query, 'start') ?? 0, toOffset: whole(query, 'end') ?? Infinity };
    const request = { ...placeOf(query), ...listing(query), ...range };
    const page = await askReplica({ ...call, source }, PARTITION, request, whole(query, 'broker'));
    return { ...page, caveats: [...source.caveats] };
  },
  segment(source, call) {
    const { query } = call;
    const request = { ...placeOf(query), offset: whole(query, 'segment') ?? 0, batchesFrom: whole(query, 'batch') };
    return askReplica({ ...call, source }, SEGMENT, request, whole(query, 'broker'));
  },
  layout(source, { query, rights }) {
    authorizeAlso(rights, { readTopic: topicOf(query) });
    // A search of all partitions would otherwise report a bad time as a gap in each.
    timeOf(query, source);
    return readLayout(source, topicOf(query));
  },
  async records(source, call) {
    const { query, rights, signal, registry } = call;
    authorizeAlso(rights, { readTopic: topicOf(query) });
    const request = {
      ...pickingOf(source, call),
      ...placeOf(query),
      offset: whole(query, 'offset'),
      before: whole(query, 'before'),
      floor: whole(query, 'floor'),
      isOpened: query.has('opened'),
    };
    const page = await askReplica({ source, rights, signal }, RECORDS, request, leaderOf(source, request));
    return registry ? decodeRecords(source, registry, page, request.isOpened) : page;
  },
  async search(source, call) {
    const { query, rights, signal, registry } = call;
    authorizeAlso(rights, { readTopic: topicOf(query) });
    const nowMs = source.nowMs();
    const request = { ...pickingOf(source, call), positions: positionsIn(query) };
    const pages: SearchPage[] = [];
    for (const page of await searchPartitions({ source, rights, signal }, request))
      pages.push(registry ? await decodeRecords(source, registry, page, false) : page);
    return { nowMs, pages };
  },
  groups: (source, { query }) => groupsPage(source, { ...listing(query), isByName: query.get('sort') === 'name' }),
  group: (source, { query }) => groupPage(source, { group: query.get('id') ?? '', ...listing(query) }),
  async settings(source, { query, rights }) {
    if (query.has('topic')) return topicConfigsPage(source, topicOf(query));
    authorizeAlso(rights, 'broker-configs');
    const brokerId = whole(query, 'broker') ?? source.nodeId;
    return source.brokers ? source.brokers.askOne(brokerId, BROKER_CONFIGS, undefined) : brokerConfigsPage(source);
  },
  preview: (source, { query }) =>
    previewChange(source, { topic: topicOf(query), set: query.getAll('set'), reset: query.getAll('reset') }),
} satisfies Record<ReportName, (source: NodeSource, call: ReportRequest) => Promise<object>>;

export type Reports = {
  [Name in ReportName]: Awaited<ReturnType<(typeof REPORTS)[Name]>> & { readonly refreshMs: number };
};

export async function respondWithReport(name: ReportName, source: NodeSource, call: ReportRequest): Promise<object> {
  let segmentCount = 0;
  const readTopic: NodeSource['readTopic'] = async (each) => {
    call.signal.throwIfAborted();
    const topic = await source.readTopic(each);
    for (const { log } of topic?.partitions ?? [])
      segmentCount += log.segments.length + (log.remote?.segments.length ?? 0);
    return topic;
  };
  const report = await REPORTS[name]({ ...source, readTopic }, call);
  // Another broker may have made the report.
  if ('segmentCount' in report) segmentCount = Math.max(segmentCount, report.segmentCount);
  const perSegmentMs = REFRESH_MS_PER_SEGMENT[name] ?? REFRESH_MS_PER_SEGMENT.usual;
  const refreshMs = Math.max(REFRESH_MS[source.origin], segmentCount * perSegmentMs);
  return { ...report, refreshMs: Math.min(REFRESH_MS.most, refreshMs) };
}
