import { whenReady } from '../platform/disk/not-ready.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Compaction } from '../storage/manager/clean-pass.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { acrossTiers } from '../storage/policy/summary.ts';
import { brokerSource, viewPartition } from './source/broker.ts';
import { countAcrossTiers, expectTopic, type NodeSource, narrowed, type Question } from './source/source.ts';
import { activeOf, type OfflinePartition, type TopicView } from './source/view.ts';

export interface PartitionCompaction extends Omit<Compaction, 'topic' | 'heldBy' | 'tombstonesDueAtMs'> {
  /** A report on a cluster has a row for each replica. */
  readonly brokerId?: number;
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
  /** This is set if the report covers the replicas of one broker of a cluster. */
  readonly nodeId?: number;
  /** The old files stay this much longer. */
  readonly fileDeleteDelayMs: number;
  readonly partitions: readonly PartitionCompaction[];
  /** A replica on a broker that is absent counts as failed. */
  readonly failures: readonly (Pick<OfflinePartition, 'partition' | 'cause'> & { readonly brokerId?: number })[];
}

interface CompactRequest {
  readonly topic: string;
  readonly partition?: number | undefined;
}

async function expectCompacted(source: NodeSource, { topic: name, partition }: CompactRequest): Promise<TopicView> {
  const topic = narrowed(await expectTopic(source, name), partition);
  if (!topic.config.compacts) {
    const message = `${name} is not a compacted topic, so the cleaner has nothing to do. \`klamm explain ${name}\` shows when its segments are deleted.`;
    throw new KlammError('KLAMM_NOT_COMPACTED', message);
  }
  return topic;
}

export const COMPACT: Question<CompactRequest, CompactReport> = {
  name: 'compact',
  isLong: true,
  async answer({ broker, signal }, { topic, partition }) {
    const source = brokerSource(broker, { onlyPartition: partition });
    return compactReplicas(broker, source, await expectCompacted(source, { topic }), signal);
  },
};

/** Rolls and cleans the replicas on this broker in turn. One that fails does not stop the rest. */
export async function compactTopic(
  broker: BrokerContext,
  request: CompactRequest,
  signal?: AbortSignal,
): Promise<CompactReport> {
  const source = brokerSource(broker);
  return compactReplicas(broker, source, await expectCompacted(source, request), signal);
}

/** Compacts every replica, on all brokers at once. The caller has checked its user's right, so `source` hides nothing. */
export async function compactEverywhere(
  broker: BrokerContext,
  source: NodeSource,
  request: CompactRequest,
  signal?: AbortSignal,
): Promise<CompactReport> {
  const { brokers } = source;
  if (!brokers) return compactTopic(broker, request, signal);
  const { name, config, placements = [] } = await expectCompacted(source, request);
  const answers = await brokers.askAll(COMPACT, request);
  const unreached = placements.flatMap(({ partition, replicas }) =>
    replicas
      .filter((id) => !answers.some(({ brokerId }) => brokerId === id))
      .map((brokerId) => ({ partition, brokerId, cause: `Broker ${brokerId} ${brokers.absent.get(brokerId)}.` })),
  );
  const partitions = answers.flatMap(({ brokerId, answer }) =>
    answer.partitions.map((each) => ({ ...each, brokerId })),
  );
  const failures = answers.flatMap(({ brokerId, answer }) => answer.failures.map((each) => ({ ...each, brokerId })));
  return {
    topic: name,
    nowMs: source.nowMs(),
    freedBytes: sumOf(answers, ({ answer }) => answer.freedBytes),
    fileDeleteDelayMs: config.fileDeleteDelayMs,
    partitions: partitions.sort((a, b) => a.partition - b.partition),
    failures: [...failures, ...unreached].sort((a, b) => a.partition - b.partition),
  };
}

async function compactReplicas(
  broker: BrokerContext,
  source: NodeSource,
  topic: TopicView,
  signal: AbortSignal | undefined,
): Promise<CompactReport> {
  const { name } = topic;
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
