// What other settings would do at the next retention check, beyond what is due anyway.
import type { LogConfig } from '../../config/log-config.ts';
import { planRetention } from '../../log/retention.ts';
import { indexCommits } from '../lag.ts';
import type { SettingReport } from '../settings.ts';
import { bytesOf, type NodeSource, type PartitionView, sumOf, type TopicView } from '../view.ts';
import { withoutFirst } from './forecast.ts';

export interface GroupLoss {
  readonly group: string;
  readonly partition: number;
  /** By offsets, like its lag. */
  readonly unreadRecords: number;
}

export interface ChangeReport {
  readonly settings: readonly { readonly before: SettingReport; readonly after: SettingReport }[];
  readonly freedBytes: number;
  readonly freedSegments: number;
  /** Null while they are being counted. */
  readonly freedRecords: number | null;
  /** Due for deletion now, and kept under the new settings. */
  readonly savedBytes: number;
  /** The topic would begin to be compacted. What that frees depends on its keys. */
  readonly startsCompacting: boolean;
  readonly losses: readonly GroupLoss[];
}

function dueCount({ log }: PartitionView, config: LogConfig, nowMs: number): number {
  return planRetention(log, config, nowMs).filter(({ action }) => action === 'delete').length;
}

export async function reportChange(
  source: NodeSource,
  topic: TopicView,
  { config, nowMs, waitMs }: { config: LogConfig; nowMs: number; waitMs: number },
): Promise<Omit<ChangeReport, 'settings'>> {
  const commitsFor = indexCommits(await source.readCommits());
  const effects = await Promise.all(
    topic.partitions.map(async (view) => {
      const { log, partition } = view;
      const [before, after] = [dueCount(view, view.config, nowMs), dueCount(view, config, nowMs)];
      const startAfter = (count: number): number => withoutFirst(log, count, nowMs).logStartOffset;
      const [fromOffset, toOffset] = [startAfter(before), startAfter(after)];
      const losses = commitsFor(view).flatMap(({ group, offset }): GroupLoss[] => {
        const unreadRecords = toOffset - Math.max(offset, fromOffset);
        return unreadRecords > 0 ? [{ group, partition, unreadRecords }] : [];
      });
      const freed = log.segments.slice(before, after);
      const counts = await source.countRecords(view, freed, waitMs);
      return { freed, counts, losses, savedBytes: bytesOf(log.segments.slice(after, before)) };
    }),
  );
  const counts = effects.flatMap((effect) => effect.counts);
  return {
    freedBytes: sumOf(effects, ({ freed }) => bytesOf(freed)),
    freedSegments: counts.length,
    freedRecords: counts.includes(undefined) ? null : sumOf(counts, (count) => count?.records ?? 0),
    savedBytes: sumOf(effects, ({ savedBytes }) => savedBytes),
    startsCompacting: config.compacts && !topic.config.compacts,
    losses: effects.flatMap(({ losses }) => losses),
  };
}
