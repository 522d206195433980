// What other configs would do at the next retention check, beyond what is due anyway.
import type { LogConfig } from '../../config/log-config.ts';
import type { RetentionVerdict } from '../../storage/policy/retention.ts';
import { acrossTiers, type LogSummary } from '../../storage/policy/summary.ts';
import { planTotalRetention } from '../../storage/policy/tiering.ts';
import type { ConfigReport } from '../configs.ts';
import { indexCommits } from '../lag.ts';
import { countAcrossTiers, type NodeSource } from '../source/source.ts';
import { bytesOf, planLocalCopies, type RecordCount, remoteOnlyCount, sumOf, type TopicView } from '../source/view.ts';
import { withoutFirst } from './cleaning.ts';

export interface GroupLoss {
  readonly group: string;
  readonly partition: number;
  /** The records are counted by offsets, as the group's lag is. */
  readonly unreadRecords: number;
}

export interface ChangeReport {
  readonly settings: readonly { readonly before: ConfigReport; readonly after: ConfigReport }[];
  /** These bytes are on the local disk. They include a tiered topic's local copies, once those are uploaded. */
  readonly freedBytes: number;
  readonly freedRemoteBytes: number;
  /** These segments would leave both tiers. `deletedRecords` is null while they are being counted. */
  readonly deletedSegments: number;
  readonly deletedRecords: number | null;
  /** These bytes are due for deletion now, and the new configs would keep them. */
  readonly savedBytes: number;
  /** The topic would begin to be compacted. What that frees depends on its keys. */
  readonly startsCompacting: boolean;
  readonly losses: readonly GroupLoss[];
}

interface Effect extends Pick<ChangeReport, 'losses' | 'freedBytes' | 'freedRemoteBytes' | 'savedBytes'> {
  readonly counting: Promise<(RecordCount | undefined)[]>;
}

/** Counts the segments that are due for deletion at the front of the whole log, and of its local part. */
function dueCounts(log: LogSummary, config: LogConfig, nowMs: number): { whole: number; local: number } {
  const countOf = (verdicts: RetentionVerdict[]): number => verdicts.filter(({ action }) => action === 'delete').length;
  // A topic that would only now be tiered has nothing in the store.
  const remote = { startOffset: log.logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  const { tiering, ...untiered } = config;
  const whole = countOf(planTotalRetention(log, untiered, nowMs));
  const local = countOf(planLocalCopies(tiering ? { remote, ...log } : log, config, nowMs));
  return { whole, local: Math.max(local, whole - remoteOnlyCount(log)) };
}

export async function reportChange(
  source: NodeSource,
  topic: TopicView,
  { config, nowMs, waitMs }: { config: LogConfig; nowMs: number; waitMs: number },
): Promise<Omit<ChangeReport, 'settings'>> {
  const commitsFor = indexCommits(await source.readCommits());
  const effects: Effect[] = [];
  for (const view of topic.partitions) {
    const { log, partition } = view;
    const whole = acrossTiers(log);
    const [before, after] = [dueCounts(log, view.config, nowMs), dueCounts(log, config, nowMs)];
    // Turning tiering off, where the broker allows it, deletes what the store holds.
    const dropsRemote = view.config.tiering !== undefined && !config.tiering;
    const deletedCount = Math.max(after.whole, dropsRemote ? remoteOnlyCount(log) : 0);
    const startAfter = (count: number): number => withoutFirst(whole, count, nowMs).logStartOffset;
    const [fromOffset, toOffset] = [startAfter(before.whole), startAfter(deletedCount)];
    const losses = commitsFor(view).flatMap(({ group, offset }): GroupLoss[] => {
      const unreadRecords = toOffset - Math.max(offset, fromOffset);
      return unreadRecords > 0 ? [{ group, partition, unreadRecords }] : [];
    });
    const remote = (log.remote?.segments ?? []).filter(({ endOffset }) => endOffset > fromOffset);
    effects.push({
      losses,
      freedBytes: bytesOf(log.segments.slice(before.local, after.local)),
      freedRemoteBytes: bytesOf(remote.filter(({ endOffset }) => dropsRemote || endOffset <= toOffset)),
      savedBytes: bytesOf(whole.segments.slice(deletedCount, before.whole)),
      counting: countAcrossTiers(source, view, whole.segments.slice(before.whole, deletedCount), waitMs),
    });
    await source.pause(whole.segments.length);
  }
  const counts = (await Promise.all(effects.map(({ counting }) => counting))).flat();
  return {
    freedBytes: sumOf(effects, ({ freedBytes }) => freedBytes),
    freedRemoteBytes: sumOf(effects, ({ freedRemoteBytes }) => freedRemoteBytes),
    deletedSegments: counts.length,
    deletedRecords: counts.includes(undefined) ? null : sumOf(counts, (count) => count?.records ?? 0),
    savedBytes: sumOf(effects, ({ savedBytes }) => savedBytes),
    startsCompacting: config.compacts && !topic.config.compacts,
    losses: effects.flatMap(({ losses }) => losses),
  };
}
