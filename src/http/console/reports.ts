// What the console's pages ask for, of a broker and of a directory alike.
import { parseTime } from '../../config/units.ts';
import { brokerSettings, previewChange, topicSettings } from '../../reports/console/configs.ts';
import { groupPage, groupsPage } from '../../reports/console/groups.ts';
import { homePage } from '../../reports/console/home.ts';
import { type Place, type Subject, sourceWith } from '../../reports/console/page.ts';
import { readRecordPage } from '../../reports/console/records.ts';
import { inspectSegment } from '../../reports/console/segment.ts';
import { partitionPage, topicPage } from '../../reports/console/topic.ts';
import { examine } from '../../reports/doctor/examine.ts';
import type { NodeSource } from '../../reports/source/view.ts';
import type { Rights } from '../../security/authorizer.ts';
import { authorizeAlso } from '../access.ts';
import { topicIn, whole } from '../route.ts';
import type { ReportName } from './pages.ts';

/**
 * A page asks again the later the more its report looked at, which keeps it to about a hundredth of a broker's time.
 */
const REFRESH_MS = { broker: 1000, directory: 5000, most: 120_000 };
const REFRESH_MS_PER_SEGMENT: Partial<Record<ReportName, number>> & { usual: number } = {
  usual: 2,
  doctor: 8,
  preview: 8,
  records: 0.5,
};

interface Asked {
  readonly query: URLSearchParams;
  readonly rights: Rights | undefined;
  readonly signal: AbortSignal;
}

const listing = (query: URLSearchParams) => ({ filter: query.get('filter') ?? '', from: whole(query, 'from') ?? 0 });
const topicOf = (query: URLSearchParams): string => topicIn(query.get('topic'));
const placeOf = (query: URLSearchParams): Place => ({
  topic: topicOf(query),
  partition: whole(query, 'partition') ?? 0,
});

const REPORTS = {
  home: (subject, { query }) => homePage(subject, { ...listing(query), isBySize: query.get('sort') === 'size' }),
  doctor: ({ source }) => examine(source),
  topic: (subject, { query }) =>
    topicPage(subject, { topic: topicOf(query), ...listing(query), onlyTroubled: query.has('troubled') }),
  partition: (subject, { query }) =>
    partitionPage(subject, {
      ...placeOf(query),
      ...listing(query),
      fromOffset: whole(query, 'start') ?? 0,
      toOffset: whole(query, 'end') ?? Infinity,
    }),
  segment: (subject, { query, rights }) =>
    inspectSegment(subject, {
      ...placeOf(query),
      offset: whole(query, 'segment') ?? 0,
      batchesFrom: whole(query, 'batch'),
      mayRead: rights?.has('Read', 'Topic', topicOf(query)) ?? true,
    }),
  records(subject, { query, rights, signal }) {
    authorizeAlso(rights, { readTopic: topicOf(query) });
    const time = query.get('time');
    const request = {
      ...placeOf(query),
      offset: whole(query, 'offset'),
      timeMs: time === null ? undefined : Math.max(0, parseTime(time, subject.source.nowMs())),
      before: whole(query, 'before'),
      floor: whole(query, 'floor'),
      key: query.get('key') ?? '',
      isOpened: query.has('opened'),
    };
    return readRecordPage(subject, request, signal);
  },
  groups: (subject, { query }) => groupsPage(subject, listing(query)),
  group: (subject, { query }) => groupPage(subject, { group: query.get('id') ?? '', ...listing(query) }),
  async settings({ source }, { query, rights }) {
    if (query.has('topic')) return topicSettings(source, topicOf(query));
    authorizeAlso(rights, 'broker-settings');
    return brokerSettings(source);
  },
  preview: (subject, { query }) =>
    previewChange(subject, { topic: topicOf(query), set: query.getAll('set'), reset: query.getAll('reset') }),
} satisfies Record<ReportName, (subject: Subject, asked: Asked) => Promise<object>>;

export type Reports = {
  [Name in ReportName]: Awaited<ReturnType<(typeof REPORTS)[Name]>> & { readonly refreshMs: number };
};

export async function respondWithReport(name: ReportName, subject: Subject, asked: Asked): Promise<object> {
  const { source } = subject;
  let segmentCount = 0;
  const readTopic: NodeSource['readTopic'] = async (each) => {
    asked.signal.throwIfAborted();
    const topic = await source.readTopic(each);
    for (const { log } of topic?.partitions ?? [])
      segmentCount += log.segments.length + (log.remote?.segments.length ?? 0);
    return topic;
  };
  const report = await REPORTS[name]({ ...subject, source: sourceWith(source, { readTopic }) }, asked);
  const perSegmentMs = REFRESH_MS_PER_SEGMENT[name] ?? REFRESH_MS_PER_SEGMENT.usual;
  const refreshMs = Math.max(REFRESH_MS[source.origin], segmentCount * perSegmentMs);
  return { ...report, refreshMs: Math.min(REFRESH_MS.most, refreshMs) };
}
