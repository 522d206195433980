import { formatBytes, formatDuration } from '../../../config/units.ts';
import { groupBy, maxOf, sumOf } from '../../../platform/lists.ts';
import { systemRandom } from '../../../platform/random.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import { ScheduledTask } from '../../../platform/time/scheduler.ts';
import type { CompactReport, PartitionCompaction } from '../../../reports/compact.ts';
import { counted, formatCount, formatMoment } from '../../../reports/words.ts';
import { callForJson, findKlamm } from '../broker-http.ts';
import { type ConnectFlags, looksLikePath, mistake } from '../flags.ts';
import { type Column, formatTable, numeric, printJson, printLines, REMARKS, remark, showProgress } from '../output.ts';
import { paragraphs, wrap } from './prose.ts';

interface CompactFlags extends ConnectFlags {
  partition?: number;
  json?: boolean;
}

const TICK_MS = 1000;
const HOLDS = { 'min-lag': 'min.compaction.lag.ms', 'unstable-offsets': 'an open transaction' } as const;

function compactText({ topic, partitions, freedBytes, fileDeleteDelayMs, nowMs }: CompactReport): string[] {
  if (partitions.length === 0) return [];
  const isOfCluster = partitions.some(({ brokerId }) => brokerId !== undefined);
  const leftOf = ({
    heldBy,
    cleanedUpToOffset,
    tombstonesDueAtMs,
    heldOffset,
    remoteLeftTo,
  }: PartitionCompaction): string =>
    [
      ...(remoteLeftTo === undefined
        ? []
        : [
            `all in remote storage, which only ${remoteLeftTo === null ? 'a leader' : `broker ${remoteLeftTo}`} can compact`,
          ]),
      ...(heldBy ? [`${HOLDS[heldBy]} holds offset ${cleanedUpToOffset} on`] : []),
      ...(tombstonesDueAtMs === null ? [] : [`tombstones stay until ${formatMoment(tombstonesDueAtMs, nowMs)}`]),
      ...(heldOffset === undefined ? [] : [`tombstones from offset ${heldOffset} wait for the other replicas`]),
    ].join('; ');
  const columns: Column<PartitionCompaction>[] = [
    { title: 'PARTITION', cell: ({ partition }) => partition },
    ...(isOfCluster ? [{ title: 'BROKER', cell: ({ brokerId }: PartitionCompaction) => `${brokerId}` }] : []),
    numeric('RECORDS BEFORE', ({ recordsBefore }) => formatCount(recordsBefore)),
    numeric('AFTER', ({ recordsAfter }) => formatCount(recordsAfter)),
    numeric('SIZE BEFORE', ({ bytesBefore }) => formatBytes(bytesBefore)),
    numeric('AFTER', ({ bytesAfter }) => formatBytes(bytesAfter)),
    ...(partitions.some(leftOf) ? [{ title: 'RETAINED', cell: leftOf }] : []),
  ];
  const dropped = sumOf([...groupBy(partitions, ({ partition }) => partition).values()], (replicas) =>
    maxOf(replicas, ({ recordsBefore, recordsAfter }) => recordsBefore - recordsAfter),
  );
  const delay =
    fileDeleteDelayMs > 0
      ? ` The old files leave the disk in ${formatDuration(fileDeleteDelayMs)} (file.delete.delay.ms).`
      : '';
  const outcome =
    freedBytes > 0
      ? `dropped ${counted(dropped, 'record')} and freed ${formatBytes(freedBytes)}${isOfCluster ? ' over all replicas' : ''}.${delay}`
      : 'freed nothing.';
  return paragraphs(formatTable(columns, partitions), wrap(`Compacting ${topic} ${outcome}`));
}

export async function compact(topic: string, flags: CompactFlags): Promise<void> {
  if (looksLikePath(topic))
    throw mistake('Only a running Klamm compacts. Start it on that directory, and name the topic.');
  const target = await findKlamm(flags, 'For Kafka, lower max.compaction.lag.ms and write one record.');
  const progress = showProgress(`Compacting ${topic}`, formatDuration);
  const startMs = systemClock.monotonicMs();
  const tick = (): void => progress.update(systemClock.monotonicMs() - startMs);
  const ticks = new ScheduledTask(
    { clock: systemClock, logger: REMARKS, random: systemRandom },
    { intervalMs: TICK_MS },
    tick,
  );
  const body = { topic, partition: flags.partition };
  const report = await callForJson<CompactReport>(target, '/api/compact', { body, timeoutMs: 0 }).finally(() => {
    void ticks.stop();
    progress.clear();
  });
  if (report.failures.length > 0) process.exitCode = 1;
  await (flags.json ? printJson(report) : printLines(compactText(report)));
  // A broker of an earlier release compacts only its own replicas.
  if (report.nodeId !== undefined && !flags.json) {
    const held = `${counted(report.partitions.length, 'replica')} of ${topic}`;
    remark(`This covers the ${held} on broker ${report.nodeId}. Run it on the other brokers for theirs.`);
  }
  for (const { partition, brokerId, cause } of report.failures)
    remark(
      `${topic}-${partition} was not compacted${brokerId === undefined ? '' : ` on broker ${brokerId}`}. ${cause}`,
    );
}
