import { TOPIC_CONFIGS } from '../../../config/definitions/topic.ts';
import { formatBytes, formatDuration } from '../../../config/units.ts';
import { bytesOf, sumOf } from '../../../platform/lists.ts';
import { describeUse } from '../../../reports/budget.ts';
import { configure } from '../../../reports/doctor/finding.ts';
import type { BrokerChangeReport } from '../../../reports/explain/broker-change.ts';
import type { ChangeReport } from '../../../reports/explain/change.ts';
import type { DirectoryLine, Overview, TopicLine } from '../../../reports/explain/overview.ts';
import type { SegmentReport } from '../../../reports/explain/segments.ts';
import {
  MAX_SEGMENT_ROWS,
  type PartitionReport,
  type ReplicaReport,
  type TopicReport,
} from '../../../reports/explain/topic.ts';
import {
  addressed,
  deletionTimeOf,
  describeEffect,
  describeErasures,
  describeLag,
  describePremise,
  offsetsOf,
  recordsOf,
  retentionOf,
  sizesOf,
} from '../../../reports/sentences.ts';
import type { SideCopies, SideCopyReport } from '../../../reports/source/side-copies.ts';
import { counted, formatCount, formatMoment, formatShare, listed, placeOf } from '../../../reports/words.ts';
import { mistake } from '../flags.ts';
import { type Column, formatTable, numeric, printJson, printLines } from '../output.ts';
import { ADDRESS_CAVEAT, commandLine, configsTable, indented, notes, paragraphs, wrap } from './prose.ts';
import { askReport, askUntilCounted, type ReportScope, resolveScope, type ScopeFlags } from './scope.ts';

interface ExplainFlags extends ScopeFlags {
  set?: string[];
  all?: boolean;
  summary?: boolean;
}

const NO_LIMIT = 2 ** 31;

function explainTopic(scope: ReportScope, topic: string, set: string[] | undefined): Promise<TopicReport> {
  const request = { topic, partition: scope.partition, set, limit: NO_LIMIT, segmentsLimit: MAX_SEGMENT_ROWS };
  return askUntilCounted(scope, 'explain', request);
}

const bracketed = (value: string): string => (/,|^$/.test(value) ? `[${value}]` : value);

/** The command has plain numbers, so that its configs also suit Kafka's tool. */
function howToChange({ topic, change }: TopicReport, { broker = {} }: ReportScope): string[] {
  if (!change) return [];
  const pairs = change.settings.map(({ after: { name, value } }) => [name, bracketed(value)]);
  return [
    'To make the change, for the whole topic:',
    commandLine(addressed(configure(topic, Object.fromEntries(pairs)), broker)),
  ];
}

function brokerChangeText(
  { settings, budgets, topics, nowMs, forBrokerId }: BrokerChangeReport,
  { broker = {} }: ReportScope,
): string[][] {
  const pairs = settings.map(({ after: { name, value } }) => `${name}=${bracketed(value)}`);
  const whose = forBrokerId === null ? ['--broker-defaults'] : ['--broker', `${forBrokerId}`];
  return [
    [
      ...wrap(`${describePremise(settings)}:`),
      ...budgets.flatMap(({ why }) => wrap(why, '  ')),
      ...(topics.length === 0 ? ['  No topic would lose anything yet.'] : []),
    ],
    ...topics.map((effect) => [effect.topic, ...describeEffect(effect, nowMs).flatMap((line) => wrap(line, '  '))]),
    [
      'Nothing has been changed. To make the change:',
      commandLine(addressed(['klamm', 'configs', '--alter', ...whose, '--add-config', pairs.join(',')], broker)),
    ],
  ];
}

export async function explain(argument: string | undefined, flags: ExplainFlags): Promise<void> {
  const { all = false, json, set, summary } = flags;
  const scope = await resolveScope(argument, flags);
  if (scope.topic !== undefined) {
    if (summary) throw mistake('--summary is for a whole log directory. Leave it or the topic out.');
    const report = await explainTopic(scope, scope.topic, set);
    if (json) return printJson(report);
    const caveats = [...report.caveats, ...(set && !scope.broker ? [ADDRESS_CAVEAT] : [])];
    return printLines(paragraphs(topicText(report, all), howToChange(report, scope), notes(caveats)));
  }
  const narrow = set?.find((each) => TOPIC_CONFIGS.has(each.split('=')[0]?.trim() ?? ''));
  if (narrow !== undefined || scope.partition !== undefined) {
    const flag = narrow === undefined ? '--partition' : `--set ${narrow}`;
    throw mistake(`${flag} is about one topic. Name it${scope.directory ? ' with --topic' : ''}.`);
  }
  if (set) {
    const report = await askUntilCounted(scope, 'change', { set });
    if (json) return printJson(report);
    return printLines(
      paragraphs(
        ...brokerChangeText(report, scope),
        notes([...report.caveats, ...(scope.broker ? [] : [ADDRESS_CAVEAT])]),
      ),
    );
  }

  const whole = await askReport(scope, 'overview', { limit: NO_LIMIT });
  const isDetailed = !summary && (all || scope.directory !== undefined);
  const names = whole.topics
    .flatMap(({ topic, isInternal }) => (isDetailed && (all || !isInternal) ? [topic] : []))
    .sort();
  const caveats = new Set(whole.caveats);
  const reports: TopicReport[] = [];
  if (!json) await printLines(paragraphs(overviewText(whole), sideCopiesText(whole.sideCopies, all)));
  for (const name of names) {
    const report = await explainTopic(scope, name, undefined);
    for (const caveat of report.caveats) caveats.add(caveat);
    if (json) reports.push(report);
    else await printLines(['', '-'.repeat(80), '', ...topicText(report, all)]);
  }
  if (json) await printJson({ ...whole, caveats: [...caveats], ...(isDetailed && { reports }) });
  else if (caveats.size > 0) await printLines(['', ...notes([...caveats])]);
}

/** Without --all, a longer run of segments with one reason shows only its ends, and many partitions get a line each. */
const MAX_RUN = 12;
const RUN_END_ROWS = 4;
const MAX_PARTITIONS_IN_FULL = 12;
const MAX_GROUPS = 10;

type Row = SegmentReport | readonly SegmentReport[];
const isRun = (row: Row): row is readonly SegmentReport[] => Array.isArray(row);

function foldRuns(segments: readonly SegmentReport[]): Row[] {
  const runs: SegmentReport[][] = [];
  for (const segment of segments) {
    const last = runs.at(-1)?.[0];
    if (last?.reason === segment.reason && last.state === segment.state && last.tier === segment.tier)
      runs.at(-1)?.push(segment);
    else runs.push([segment]);
  }
  return runs.flatMap((run): Row[] =>
    run.length <= MAX_RUN
      ? run
      : [...run.slice(0, RUN_END_ROWS), run.slice(RUN_END_ROWS, -RUN_END_ROWS), ...run.slice(-RUN_END_ROWS)],
  );
}

function segmentTable({ segments, cleaning }: PartitionReport, nowMs: number, showsAll: boolean): string[] {
  const all = (row: Row): readonly SegmentReport[] => (isRun(row) ? row : [row]);
  const one = (cell: (segment: SegmentReport) => string) => (row: Row) => (isRun(row) ? '' : cell(row));
  const count = (row: Row): string =>
    all(row).some(({ records }) => records === null)
      ? '?'
      : formatCount(sumOf(all(row), ({ records }) => records ?? 0));
  const columns: Column<Row>[] = [
    { title: 'OFFSETS', cell: (row) => offsetsOf(all(row)[0]?.baseOffset ?? 0, all(row).at(-1)?.endOffset ?? 0) },
    numeric('RECORDS', count),
    numeric('SIZE', (row) => formatBytes(bytesOf(all(row)))),
    numeric(
      'AGE',
      one(({ newestMs }) => (newestMs === null ? '-' : formatDuration(nowMs - newestMs))),
    ),
    { title: 'TIER', cell: one(({ tier }) => tier) },
    { title: 'STATE', cell: one(({ state }) => state) },
    { title: 'DELETED AT', cell: one((segment) => deletionTimeOf(segment, cleaning, nowMs)) },
    {
      title: 'REASON',
      cell: (row) => (isRun(row) ? `... ${counted(row.length, 'more segment')}, which --all lists` : row.why),
    },
  ];
  const isStarred = segments.some(({ isProvisional }) => isProvisional);
  const star = isStarred
    ? ['* The cleaner runs before then, and may merge the segment with others or empty it, which changes the date.']
    : [];
  return [...formatTable(columns, showsAll ? segments : foldRuns(segments)), ...star];
}

function replicaText({ brokerId, role, log }: ReplicaReport): string {
  const state = log ? `${formatBytes(log.sizeBytes)}, ends at ${log.endOffset}` : 'not seen';
  return `broker ${brokerId} (${role.replaceAll('-', ' ')}, ${state})`;
}

/** A follower's damage does not show in its leader's segments. */
function damageOf({ damage, brokerId, replicas = [] }: PartitionReport): string[] {
  const others = replicas.flatMap(({ brokerId: id, log }) =>
    id === brokerId ? [] : (log?.damage ?? []).map((each) => `Broker ${id}: ${each}`),
  );
  return [...damage.map((each) => (replicas.length > 0 ? `Broker ${brokerId}: ${each}` : each)), ...others];
}

function partitionText(report: PartitionReport, { topic, nowMs }: TopicReport, showsAll: boolean): string[] {
  const { logStartOffset, lastStableOffset, endOffset, segments, segmentCount, rolling, cleaning, groups } = report;
  const range =
    endOffset > logStartOffset ? `offsets ${offsetsOf(logStartOffset, endOffset)}` : `empty at offset ${endOffset}`;
  const shown = showsAll ? groups : groups.toSorted((a, b) => b.lagRecords - a.lagRecords).slice(0, MAX_GROUPS);
  const open = `One is open since offset ${lastStableOffset}, where read_committed consumers stop.`;
  return [
    `${topic}-${report.partition}: ${recordsOf(report.records)}, ${sizesOf(report.sizeBytes, report.remote?.sizeBytes ?? null)}, ${range}${report.replicas ? `, on broker ${report.brokerId}` : ''}`,
    ...(report.replicas ? wrap(report.replicas.map(replicaText).join(', '), '  Replicas: ') : []),
    ...(segments.length > 0 ? indented(segmentTable(report, nowMs, showsAll)) : []),
    ...(segments.length < segmentCount
      ? [`  ${counted(segmentCount - segments.length, 'more segment')} did not fit. Ask with --partition.`]
      : []),
    ...(rolling ? wrap(rolling.why, '  ') : []),
    ...(cleaning ? wrap(`The dirty ratio is ${formatShare(cleaning.dirtyRatio)}. ${cleaning.why}`, '  Cleaner: ') : []),
    ...(report.remote ? wrap(report.remote.why, '  Remote: ') : []),
    ...(report.remains ? wrap(report.remains.why, '  Deleted: ') : []),
    ...(report.waiting ? wrap(report.waiting.why, '  Waiting: ') : []),
    ...(lastStableOffset < endOffset ? wrap(open, '  Transactions: ') : []),
    ...shown.flatMap((lag) =>
      wrap(describeLag(lag, nowMs), `  ${lag.isShareGroup ? 'Share group' : 'Group'} ${lag.group}: `),
    ),
    ...(shown.length < groups.length
      ? [`  ${counted(groups.length - shown.length, 'more group')}, which --all lists`]
      : []),
    ...damageOf(report).flatMap((damage) => wrap(damage, '  Damage: ')),
  ];
}

function partitionTable({ topic, partitions, nowMs }: TopicReport): string[] {
  const remaining = partitions.flatMap(({ partition, remains }) => (remains ? `${topic}-${partition}` : []));
  const columns: Column<PartitionReport>[] = [
    { title: 'PARTITION', cell: ({ partition }) => partition },
    numeric('RECORDS', ({ records }) => (records === null ? '?' : formatCount(records))),
    numeric('SIZE', ({ sizeBytes }) => formatBytes(sizeBytes)),
    numeric('SEGMENTS', ({ segmentCount }) => segmentCount),
    {
      title: 'OLDEST DELETED AT',
      cell: ({ segments: [first], cleaning }) => (first ? deletionTimeOf(first, cleaning, nowMs) : ''),
    },
    { title: 'REASON', cell: ({ segments }) => segments[0]?.why ?? '' },
  ];
  if (partitions.some(({ remote }) => remote)) {
    columns.splice(
      3,
      0,
      numeric('REMOTE', ({ remote }) => formatBytes(remote?.sizeBytes ?? 0)),
      numeric('UPLOAD LAG', ({ remote }) => formatBytes(remote?.uploadLagBytes ?? 0)),
    );
  }
  if (partitions.some(({ cleaning }) => cleaning)) {
    columns.splice(
      4,
      0,
      numeric('DIRTY', ({ cleaning }) => formatShare(cleaning?.dirtyRatio ?? 0)),
    );
  }
  if (partitions.some(({ replicas }) => replicas))
    columns.splice(1, 0, { title: 'BROKER', cell: ({ brokerId = '' }) => brokerId });
  return [
    ...formatTable(columns, partitions),
    ...partitions.flatMap(damageOf).flatMap((each) => wrap(each, 'Damage: ')),
    ...(remaining.length > 0 ? wrap(`The files of ${listed(remaining)} still have deleted records.`, 'Deleted: ') : []),
    'For their segments, add --partition or --all.',
  ];
}

function changeText(change: ChangeReport, nowMs: number): string[] {
  return [
    ...wrap(`${describePremise(change.settings)}:`),
    ...describeEffect(change, nowMs).flatMap((effect) => wrap(effect, '  ')),
    'Nothing has been changed. What follows is as it would be.',
  ];
}

function topicText(report: TopicReport, showsAll: boolean): string[] {
  // A broker of an earlier release reports neither of the last two.
  const { topic, partitions, change, budgets = [], erasures = [] } = report;
  const sizes = [
    counted(report.partitionCount, 'partition'),
    counted(report.segmentCount, 'segment'),
    recordsOf(report.records),
  ];
  const isInFull = showsAll || partitions.length <= MAX_PARTITIONS_IN_FULL;
  return paragraphs(
    change ? changeText(change, report.nowMs) : [],
    [`${topic}: ${sizes.join(', ')}, ${sizesOf(report.sizeBytes, report.remoteBytes)}`, ...wrap(report.policy)],
    ...(isInFull ? partitions.map((each) => partitionText(each, report, showsAll)) : [partitionTable(report)]),
    report.offline.flatMap(({ partition, cause }) => wrap(cause, `${topic}-${partition} cannot be read: `)),
    budgets.flatMap((use) => wrap(describeUse(use), 'Budget: ')),
    describeErasures(erasures, topic, report.nowMs).flatMap((line) => wrap(line, 'Erasure: ')),
    sideCopiesText(report.sideCopies, showsAll),
    configsTable(report.settings),
  );
}

function directoryText(
  { sizeBytes, usableBytes, totalBytes, fillsAtMs, failure, budget, ...place }: DirectoryLine,
  nowMs: number,
): string[] {
  const path = placeOf(place);
  if (failure !== undefined) return wrap(`${path} is offline. ${failure}`);
  const fills = fillsAtMs === null ? '' : ` At today's rates it fills at ${formatMoment(fillsAtMs, nowMs)}.`;
  return wrap(
    `${path} holds ${formatBytes(sizeBytes)} in segments. Its disk has ${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} free.${fills}`,
  ).concat(budget ? wrap(describeUse(budget)) : []);
}

function overviewText({ topics, directories, nowMs }: Overview): string[] {
  const nextOf = ({ nextDeletionAtMs: atMs }: TopicLine): string => {
    if (atMs === null) return '-';
    return atMs <= nowMs ? 'now' : formatMoment(atMs, nowMs);
  };
  const columns: Column<TopicLine>[] = [
    {
      title: 'TOPIC',
      cell: ({ topic, offlineCount }) =>
        topic + (offlineCount > 0 ? ` (${counted(offlineCount, 'partition')} not shown)` : ''),
    },
    numeric('PARTITIONS', ({ partitionCount }) => formatCount(partitionCount)),
    numeric('SEGMENTS', ({ segmentCount }) => formatCount(segmentCount)),
    numeric('SIZE', ({ sizeBytes }) => formatBytes(sizeBytes)),
    numeric('OLDEST', ({ oldestMs }) => (oldestMs === null ? '-' : formatDuration(nowMs - oldestMs))),
    { title: 'RETENTION', cell: retentionOf },
    { title: 'NEXT DELETION', cell: nextOf },
  ];
  if (topics.some(({ remoteBytes }) => remoteBytes !== null)) {
    const bytes = (sizeBytes: number | null): string => (sizeBytes === null ? '-' : formatBytes(sizeBytes));
    columns.splice(
      4,
      0,
      numeric('REMOTE', ({ remoteBytes }) => bytes(remoteBytes)),
      numeric('UPLOAD LAG', ({ uploadLagBytes }) => bytes(uploadLagBytes)),
    );
  }
  return paragraphs(
    topics.length > 0 ? formatTable(columns, topics) : ['There are no topics.'],
    directories.flatMap((directory) => directoryText(directory, nowMs)),
  );
}

/** Only this many copies are shown without --all. */
const MAX_SHOWN = 10;

function extentOf({ sizeBytes, baseOffset, endOffset }: SideCopyReport): string {
  const size = sizeBytes === null ? 'size unknown' : formatBytes(sizeBytes);
  if (baseOffset === null) return size;
  if (endOffset === null) return `${size}, offsets from ${baseOffset}`;
  return endOffset > baseOffset ? `${size}, offsets ${offsetsOf(baseOffset, endOffset)}` : size;
}

/** A broker of an earlier release reports no copies. */
export function sideCopiesText(copies: SideCopies | undefined, showsAll: boolean): string[] {
  if (!copies?.count) return [];
  const shown = showsAll ? copies.listed : copies.listed.slice(0, MAX_SHOWN);
  const more = counted(copies.count - shown.length, 'smaller one');
  return [
    `${counted(copies.count, 'copy', 'copies')} outside the logs, ${formatBytes(copies.sizeBytes)}`,
    ...shown.flatMap((copy) => [
      `  ${placeOf({ ...copy, path: copy.location })}: ${extentOf(copy)}`,
      ...wrap(copy.why, '    '),
    ]),
    ...(shown.length < copies.count ? [`  ${more}${showsAll ? ' did not fit' : ', which --all lists'}`] : []),
  ];
}
