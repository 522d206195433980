import { staticLayers } from '../../../config/precedence.ts';
import { formatBytes, formatDuration, formatTime, parseDuration, parseSize } from '../../../config/units.ts';
import { allowingTiers } from '../../../reports/configs.ts';
import { type PartitionPlan, type PlanReport, type PlanRequest, planDisk } from '../../../reports/plan/plan.ts';
import { counted, formatCount } from '../../../reports/words.ts';
import { readReportConfigs } from '../broker-configs.ts';
import { mistake } from '../flags.ts';
import { type Column, formatTable, numeric, printJson, printLines } from '../output.ts';
import { configsTable, notes, paragraphs, wrap } from './prose.ts';
import { askReport, resolveScope, type ScopeFlags } from './scope.ts';

interface PlanFlags extends ScopeFlags {
  messageSize?: string;
  rate?: string;
  retention?: string;
  localRetention?: string;
  partitions?: number;
  replicationFactor?: number;
  batchRecords?: number;
  compressionRatio?: number;
  keys?: number;
  set?: string[];
}

/** Parses `5000`, `2000000/d` or `10MiB/s` into records a second. */
function parseRate(text: string, messageBytes: number | undefined): number {
  const [, amount = '', unit = '', period = 's'] = /^([\d.]+) ?([KMGT]i?B|B)?(?:\/([smhd]))?$/i.exec(text.trim()) ?? [];
  if (!(Number(amount) > 0 && Number(amount) < 1e15))
    throw mistake(`"${text}" is not a rate. Write it like 5000/s, 2000000/d or 10MiB/s.`);
  if (unit && !messageBytes) throw mistake('A rate in bytes needs --message-size.');
  const records = unit ? parseSize(amount + unit) / (messageBytes ?? 1) : Number(amount);
  return (1000 * records) / parseDuration(`1${period.toLowerCase()}`);
}

function requestOf(flags: PlanFlags, hasTopic: boolean): PlanRequest {
  const { messageSize, rate, retention, localRetention } = flags;
  const { partitions, replicationFactor, batchRecords, compressionRatio, keys } = flags;
  const messageBytes = messageSize === undefined ? undefined : parseSize(messageSize);
  const implied =
    keys === undefined || hasTopic ? [] : [`cleanup.policy=compact${retention === undefined ? '' : ',delete'}`];
  const tiered =
    localRetention === undefined ? [] : ['remote.storage.enable=true', `local.retention.ms=${localRetention}`];
  const set = [
    ...implied,
    ...tiered,
    ...(retention === undefined ? [] : [`retention.ms=${retention}`]),
    ...(flags.set ?? []),
  ];
  const recordsPerSecond = rate === undefined ? undefined : parseRate(rate, messageBytes);
  return { messageBytes, recordsPerSecond, partitions, replicationFactor, batchRecords, compressionRatio, keys, set };
}

function partsOf(plan: PartitionPlan, isTiered: boolean): [what: string, sizeBytes: number][] {
  const isCompacted = plan.boundBy === 'compaction';
  const parts: [string, number][] = [
    [
      isCompacted
        ? "Each key's latest record"
        : `Records within ${isTiered && plan.boundBy.startsWith('retention.') ? 'local.' : ''}${plan.boundBy}`,
      plan.keptBytes,
    ],
    [
      isCompacted ? 'Written before the cleaner begins' : 'The oldest segment, which is deleted only whole',
      plan.overshootBytes,
    ],
    ['Waiting for the next check and file.delete.delay.ms', plan.delayBytes],
    ["The cleaner's new segments, beside the old", plan.copyBytes],
    ['Indexes', plan.indexBytes],
    ['Small files, and rounding to blocks', plan.blockBytes],
  ];
  return [...parts.filter(([, sizeBytes]) => sizeBytes > 0), ['Peak', plan.diskBytes]];
}

function workloadText(report: PlanReport): string[] {
  const { topic, measured, recordsPerSecond, storedRecordBytes, batchRecords, keys } = report;
  const rate =
    recordsPerSecond < 10 ? `${Number(recordsPerSecond.toPrecision(2))} records` : counted(recordsPerSecond, 'record');
  const batches = batchRecords === null ? '' : ` in batches of ${formatCount(batchRecords)}`;
  const spread = `${counted(report.partitions, 'partition')} with ${counted(report.replicationFactor, 'replica')} each`;
  const over = keys === null ? '' : ` over ${counted(keys, 'key')}`;
  const measurement =
    measured &&
    ` ${topic} was measured over the ${formatDuration(measured.spanMs)} up to ${formatTime(measured.untilMs)}.`;
  return [
    ...wrap(
      `${rate} a second${over}, of ${formatBytes(storedRecordBytes)} each on disk${batches}, into ${spread}.${measurement ?? ''}`,
    ),
    ...wrap(`That writes ${formatBytes(report.bytesPerDay)} a day. ${report.policy}`),
  ];
}

function remoteText({ remote }: PlanReport): string[] {
  if (!remote) return [];
  const size =
    remote.peakBytes === null
      ? `${formatBytes(remote.bytesPerDay)} more each day, for ever`
      : `${formatBytes(remote.peakBytes)} at the peak`;
  return [`Remote storage: ${size}, in one copy`];
}

function budgetText({ budget, partitions }: PlanReport): string[] {
  if (!budget) return [];
  const { maxBytes, wantedBytes, outcome, keptMs } = budget;
  const wanted = wantedBytes === null ? 'would grow for ever' : `would take ${formatBytes(wantedBytes)}`;
  const verdict = {
    fits: 'That fits',
    trims: `It keeps about ${formatDuration(keptMs)} on the disk under`,
    rejects: `It is never trimmed, so producers are rejected once it has filled`,
  }[outcome];
  const place = `Alone in a log directory with ${partitions > 1 ? `all ${formatCount(partitions)} partitions` : 'its partition'}`;
  return wrap(`${place}, the topic ${wanted}. ${verdict} the budget of ${formatBytes(maxBytes)}.`);
}

function planText(report: PlanReport): string[] {
  const { partition: plan, peakBytes, averageBytes, bytesPerDay } = report;
  const rest = [configsTable(report.settings), notes(report.caveats)];
  if (!plan || peakBytes === null) {
    const growth = `Nothing limits this topic: it needs ${formatBytes(30 * bytesPerDay)} in 30 days, and ${formatBytes(365 * bytesPerDay)} in a year.`;
    return paragraphs([...wrap(growth), ...remoteText(report), ...budgetText(report)], workloadText(report), ...rest);
  }
  const replicas = report.partitions * report.replicationFactor;
  const total: Column<[string, number]> = numeric(`ALL ${formatCount(replicas)}`, ([, sizeBytes]) =>
    formatBytes(replicas * sizeBytes),
  );
  const table = formatTable(
    [
      { title: 'AT THE PEAK', cell: ([what]) => what },
      numeric<[string, number]>('EACH REPLICA', ([, sizeBytes]) => formatBytes(sizeBytes)),
      ...(replicas > 1 ? [total] : []),
    ],
    partsOf(plan, report.remote !== null),
  );
  const each = `Each replica has up to ${counted(plan.segments, 'segment')} in ${counted(plan.files, 'file')}, and takes about ${formatBytes(plan.memoryBytes)} of Klamm's memory.`;
  const all =
    replicas > 1
      ? ` In all: ${counted(replicas * plan.files, 'file')} and ${formatBytes(replicas * plan.memoryBytes)}.`
      : '';
  return paragraphs(
    [
      `Disk needed: ${formatBytes(peakBytes)} at the peak, ${formatBytes(averageBytes ?? 0)} on average`,
      ...remoteText(report),
      ...budgetText(report),
    ],
    workloadText(report),
    table,
    [...wrap(`A segment rolls at ${formatBytes(plan.segmentBytes)}, by ${plan.rollsBy}.`), ...wrap(each + all)],
    ...rest,
  );
}

async function makePlan(argument: string | undefined, flags: PlanFlags): Promise<PlanReport> {
  const asksBroker = flags.bootstrapServer ?? flags.commandConfig ?? flags.commandProperty;
  if (argument === undefined && flags.topic === undefined && !asksBroker) {
    const layers = staticLayers(allowingTiers(readReportConfigs(flags) ?? new Map()));
    return planDisk(requestOf(flags, false), { layers });
  }
  const scope = await resolveScope(argument, flags);
  const { topic, directory } = scope;
  if (topic === undefined && directory !== undefined) throw mistake('Name the topic to measure with --topic.');
  return askReport(scope, 'plan', { ...requestOf(flags, topic !== undefined), topic });
}

export async function plan(argument: string | undefined, flags: PlanFlags): Promise<void> {
  const report = await makePlan(argument, flags);
  await (flags.json ? printJson(report) : printLines(planText(report)));
}
