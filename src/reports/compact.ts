import { whenReady } from '../platform/disk/not-ready.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Compaction } from '../storage/manager/clean-pass.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { acrossTiers } from '../storage/policy/summary.ts';
import { brokerSource, viewPartition } from './source/broker.ts';
import { countAcrossTiers, expectTopic, type NodeSource, narrowed } from './source/source.ts';
import { activeOf, type OfflinePartition } from './source/view.ts';

export interface PartitionCompaction extends Omit<Compaction, 'topic' | 'heldBy' | 'tombstonesDueAtMs'> {
  /** Both counts cover only the offsets that the partition had when the request came. */
  readonly recordsBefore: number;
  readonly recordsAfter: number;
  readonly heldBy: NonNullable<Compaction['heldBy']> | null;
  readonly tombstonesDueAtMs: number | null;
  /** Tombstones from this offset on wait for another replica. */
  readonly heldOffset?: number;
  /** This replica is a follower, so remote storage is left to this leader. It is null if there is none. */
  readonly remoteLeftTo?: number | null;
}

export interface CompactReport {
  readonly topic: string;
  readonly nowMs: number;
  readonly freedBytes: number;
  /** In a cluster, the report covers the replicas on this broker. */
  readonly nodeId?: number;
  /** The old files stay this much longer. */
  readonly fileDeleteDelayMs: number;
  readonly partitions: readonly PartitionCompaction[];
  readonly failures: readonly Pick<OfflinePartition, 'partition' | 'cause'>[];
}

/** Rolls and cleans a topic's partitions in turn. A partition that fails does not stop the rest. */
export async function compactTopic(
  broker: BrokerContext,
  { topic: name, partition: only }: { topic: string; partition?: number | undefined },
  signal?: AbortSignal,
): Promise<CompactReport> {
  const source = brokerSource(broker);
  const topic = narrowed(await expectTopic(source, name), only);
  if (!topic.config.compacts) {
    const message = `${name} is not a compacted topic, so the cleaner has nothing to do. \`klamm explain ${name}\` shows when its segments are deleted.`;
    throw new KlammError('KLAMM_NOT_COMPACTED', message);
  }
  const partitions: PartitionCompaction[] = [];
  const failures = topic.offline.map(({ partition, cause }) => ({ partition, cause }));
  for (const { partition } of topic.partitions) {
    signal?.throwIfAborted();
    try {
      const hosted = broker.replicas.byName.get(name)?.partitions[partition];
      const stored = hosted?.stored;
      if (!stored) throw new KlammError('KLAMM_UNKNOWN_TOPIC', `${name} has been deleted.`);
      const before = await countLog(source, stored);
      const { topic: _, heldBy = null, tombstonesDueAtMs = null, ...done } = await broker.storage.compact(stored);
      const after = await countLog(source, stored);
      // Records that were written during the compaction are left out.
      const recordsAfter = Math.max(0, after.records - (after.endOffset - before.endOffset));
      const held = stored.heldOffset < Infinity && { heldOffset: stored.heldOffset };
      const { leader } = hosted.image;
      const left = topic.config.tiering && !hosted.isAssignedLeader && { remoteLeftTo: leader < 0 ? null : leader };
      partitions.push({
        ...done,
        ...held,
        ...left,
        recordsBefore: before.records,
        recordsAfter,
        heldBy,
        tombstonesDueAtMs,
      });
    } catch (error) {
      if (!codeOf(error)) throw error;
      failures.push({ partition, cause: messageOf(error) });
    }
  }
  return {
    topic: name,
    nowMs: source.nowMs(),
    ...(broker.controller.cluster && { nodeId: broker.config.nodeId }),
    freedBytes: sumOf(partitions, ({ bytesBefore, bytesAfter }) => bytesBefore - bytesAfter),
    fileDeleteDelayMs: topic.config.fileDeleteDelayMs,
    partitions,
    failures,
  };
}

/** The cleaner's own passes may replace segments under a count, which then begins again. */
const MAX_COUNTS = 10;

async function countLog(source: NodeSource, stored: StoredLog): Promise<{ records: number; endOffset: number }> {
  for (let attempt = 1; ; attempt++) {
    const view = await whenReady(() => viewPartition(stored));
    const counts = await countAcrossTiers(source, view, acrossTiers(view.log).segments, Infinity);
    if (counts.includes(undefined) && attempt < MAX_COUNTS) continue;
    return { records: sumOf(counts, (count) => count?.records ?? 0), endOffset: activeOf(view.log).endOffset };
  }
}
