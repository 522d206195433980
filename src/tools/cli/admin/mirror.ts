import { resolve } from 'node:path';
import { accepted, type Cluster, type ResponseStatus } from '../../../client/cluster.ts';
import { inOrder, nameOf } from '../../../client/leaders.ts';
import { parseDuration } from '../../../config/units.ts';
import type { MirrorStatus, PartitionStatus } from '../../../mirror/parts.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { sumOf } from '../../../platform/lists.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../../../protocol/api.ts';
import { DescribeMirrors, PutMirror, StopMirror } from '../../../protocol/mirror-messages.ts';
import { readPropertiesFile, withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, exactlyOne, mistake, patternSourceOf } from '../flags.ts';
import { formatTable, numeric, printJson, printLines, showProgress } from '../output.ts';

interface MirrorFlags extends ConnectFlags {
  create?: boolean;
  alter?: boolean;
  describe?: boolean;
  stop?: boolean;
  name?: string;
  source?: string;
  sourceConfig?: string;
  include?: string[];
  wait?: string;
  force?: boolean;
  json?: boolean;
}

const DEFINING = ['source', 'sourceConfig', 'include'] as const;
const USES = { create: DEFINING, alter: DEFINING, describe: [], stop: ['wait', 'force'] } as const;
/** The controller makes every topic, or reads every group's offsets, before it responds. */
const MAX_WORK_MS = 600_000;
const POLL_MS = 200;
const MAX_SHOWN_CAUSES = 20;

function askController<A extends Api>(cluster: Cluster, what: string, api: A, body: RequestBodyOf<A>) {
  return cluster.onController(async (connection) => {
    const response = await connection.call(api, body, { heldMs: MAX_WORK_MS }).catch((error: unknown) => {
      if (codeOf(error) !== 'KLAMM_DISCONNECTED') throw error;
      const message = 'The broker closed the connection. It has stopped, or is Kafka or an older Klamm.';
      throw new KlammError('KLAMM_UNSUPPORTED', `Cannot ${what}. ${message}`);
    });
    return accepted(what, response as ResponseBodyOf<A> & ResponseStatus);
  });
}

function stateOf({ isHalted, fault }: PartitionStatus): string {
  return isHalted ? 'halted' : fault === null ? 'following' : 'retrying';
}

function reportOf({ name, source, include, partitions, groups, notes }: MirrorStatus) {
  const known = (offset: number): number | null => (offset < 0 ? null : offset);
  const rows = partitions.toSorted(inOrder).map((status) => {
    const { topic, partition, fault } = status;
    const [endOffset, sourceEndOffset] = [known(status.endOffset), known(status.sourceEndOffset)];
    const lag = endOffset === null || sourceEndOffset === null ? null : Math.max(0, sourceEndOffset - endOffset);
    return { topic, partition, endOffset, sourceEndOffset, lag, state: stateOf(status), fault };
  });
  const lag = rows.some((row) => row.lag === null) ? null : sumOf(rows, (row) => row.lag ?? 0);
  return {
    name,
    source,
    include,
    lag,
    topics: [...new Set(rows.map(({ topic }) => topic))],
    partitions: rows,
    groups,
    notes,
  };
}

type Report = ReturnType<typeof reportOf>;

const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

function describe({ name, source, lag, topics, partitions, groups, notes }: Report): string[] {
  const table = formatTable<Report['partitions'][number]>(
    [
      { title: 'TOPIC', cell: ({ topic }) => topic },
      numeric('PARTITION', ({ partition }) => partition),
      numeric('END-OFFSET', ({ endOffset }) => endOffset ?? '-'),
      numeric('SOURCE-END-OFFSET', ({ sourceEndOffset }) => sourceEndOffset ?? '-'),
      numeric('LAG', (row) => row.lag ?? '-'),
      { title: 'STATE', cell: ({ state }) => state },
    ],
    partitions,
  );
  const faults = partitions.flatMap((row) => (row.fault === null ? [] : `${nameOf(row)}: ${row.fault}`));
  const remarks = [...faults, ...notes];
  const sizes = `${counted(topics.length, 'topic')} and ${counted(groups.length, 'group')}`;
  return [
    `The mirror ${name} follows ${source}: ${sizes}, with a lag of ${lag ?? 'an unknown number of'} records.`,
    ...(partitions.length > 0 ? ['', ...table] : []),
    ...(remarks.length > 0 ? ['', ...remarks] : []),
  ];
}

async function put(cluster: Cluster, name: string, flags: MirrorFlags): Promise<void> {
  // The brokers open the stores that the file names, and have another working directory.
  const properties = readPropertiesFile(flags.sourceConfig).map(([key, value]) => ({
    name: key,
    value: key.endsWith('.location') && value.trim() !== '' ? resolve(value.trim()) : value,
  }));
  const { mirrors } = await askController(cluster, `${flags.alter ? 'alter' : 'create'} the mirror`, PutMirror, {
    name,
    alters: flags.alter === true,
    source: flags.source ?? null,
    include: flags.include?.map(patternSourceOf).join('|') ?? null,
    properties: flags.sourceConfig === undefined ? null : properties,
  });
  const report = reportOf(mirrors[0] as MirrorStatus);
  if (flags.json) return printJson(report);
  const { source, topics, notes } = report;
  const none = topics.length === 0 ? ['No topic that the mirror may see there matches yet.'] : [];
  return printLines([
    `The mirror ${name} follows ${source}, with ${counted(topics.length, 'topic')}.`,
    ...none,
    ...notes,
  ]);
}

async function stop(cluster: Cluster, name: string, { force, wait, json }: MirrorFlags): Promise<void> {
  const deadlineMs = cluster.clock.monotonicMs() + parseDuration(wait ?? (force ? '0s' : '15s'));
  const progress = showProgress('Records left to copy');
  for (;;) {
    const isLast = cluster.clock.monotonicMs() >= deadlineMs;
    const body = { name, isForced: isLast && force === true };
    const { isStopped, behind, mirrors } = await askController(cluster, 'stop the mirror', StopMirror, body);
    const status = mirrors[0] as MirrorStatus;
    const report = reportOf(status);
    if (!isStopped && !isLast && (force || !status.partitions.some(({ isHalted }) => isHalted))) {
      progress.update(report.lag ?? 0);
      await cluster.sleep(POLL_MS);
      continue;
    }
    progress.clear();
    const abortedTransactions = isStopped ? sumOf(status.partitions, (each) => each.openTransactions) : 0;
    if (!isStopped) process.exitCode = 1;
    if (json) return printJson({ ...report, isStopped, behind, abortedTransactions });
    const more = behind.length - MAX_SHOWN_CAUSES;
    const causes = [...behind.slice(0, MAX_SHOWN_CAUSES), ...(more > 0 ? [`And ${more} more.`] : [])];
    if (!isStopped) {
      const isOnlyLate = report.partitions.every(({ fault }) => fault === null);
      const remedy = isOnlyLate ? "Stop the source's producers" : 'Put that right';
      const advice = `${remedy} and run this again, or give up what is missing with --force.`;
      throw new KlammError(
        'KLAMM_REFUSED',
        [`The mirror ${name} is behind, so it goes on.`, ...causes, advice].join(' '),
      );
    }
    const { topics, groups, notes } = report;
    return printLines([
      `The mirror ${name} is stopped. Open for writing: ${counted(topics.length, 'topic')}, with the offsets of ${counted(groups.length, 'group')}.`,
      ...(abortedTransactions > 0
        ? [`Aborted ${counted(abortedTransactions, 'open transaction')}, counted by partition.`]
        : []),
      ...(behind.length > 0 ? ['It was behind:', ...causes.map((cause) => `  ${cause}`)] : []),
      ...notes,
    ]);
  }
}

export async function mirror(flags: MirrorFlags): Promise<void> {
  const action = exactlyOne(flags, ['create', 'alter', 'describe', 'stop']);
  checkUses(flags, action, USES);
  const { name } = flags;
  if (action === 'describe') {
    const body = { name: name ?? null };
    const { mirrors } = await withCluster(flags, (cluster) =>
      askController(cluster, 'describe mirrors', DescribeMirrors, body),
    );
    const reports = mirrors.map(reportOf);
    if (flags.json) return printJson({ mirrors: reports });
    return printLines(
      reports.length > 0 ? reports.flatMap((each) => ['', ...describe(each)]).slice(1) : ['There is no mirror.'],
    );
  }
  if (name === undefined) throw mistake(`--${action} needs --name.`);
  if (action === 'create' && flags.source === undefined) throw mistake('--create needs --source.');
  return withCluster(flags, (cluster) => (action === 'stop' ? stop(cluster, name, flags) : put(cluster, name, flags)));
}
