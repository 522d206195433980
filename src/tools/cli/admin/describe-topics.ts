import type { Cluster, TopicMetadata } from '../../../client/cluster.ts';
import { describeConfigs, Resource, SOURCES, valueIn } from '../../../client/configs.ts';
import { flatten, nameOf } from '../../../client/leaders.ts';
import { accepted } from '../../../client/rejection.ts';
import { inJavaOrder } from '../../../config/java-order.ts';
import type { OutboundConnection } from '../../../network/outbound-connection.ts';
import { ZERO_UUID } from '../../../platform/uuid.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { DescribeTopicPartitions } from '../../../protocol/messages/describe-topic-partitions.ts';
import { ListPartitionReassignments } from '../../../protocol/messages/list-partition-reassignments.ts';
import type { TopicsFlags } from '../definitions/topics.ts';
import { printExact } from './print.ts';

export const PARTITION_FILTERS = [
  'underReplicatedPartitions',
  'unavailablePartitions',
  'underMinIsrPartitions',
  'atMinIsrPartitions',
] as const;

type Partition = TopicMetadata['partitions'][number] & {
  eligibleLeaderReplicas?: number[] | null;
  lastKnownElr?: number[] | null;
};
type Move = { replicas: number[]; addingReplicas: number[]; removingReplicas: number[] };

/** With the eligible leaders, which only brokers from Kafka 3.8 on report. */
function partitionsInFull(cluster: Cluster, topic: TopicMetadata, limit = 2000): Promise<Partition[]> {
  return cluster.onAny(async (connection) => {
    if (connection.versionOf(DescribeTopicPartitions) < 0) return topic.partitions;
    const partitions: Partition[] = [];
    for (let cursor: { topicName: string; partitionIndex: number } | null = null; ; ) {
      const body = { topics: [{ name: topic.name }], responsePartitionLimit: limit, cursor };
      const response = await connection.call(DescribeTopicPartitions, body);
      const page = accepted(`describe the topic ${topic.name}`, response.topics[0]).partitions;
      for (const partition of page) partitions.push(partition);
      if (!response.nextCursor || page.length === 0)
        return partitions.sort((a, b) => a.partitionIndex - b.partitionIndex);
      cursor = response.nextCursor as { topicName: string; partitionIndex: number };
    }
  });
}

/**
 * Those who may not see reassignments still get their description. Only a cluster on ZooKeeper needs its controller
 * for this, and a description is wanted most when that is dead.
 */
export async function movesIn(cluster: Cluster): Promise<Map<string, Move>> {
  const ask = async (connection: OutboundConnection, tolerated: readonly number[]) => {
    if (connection.versionOf(ListPartitionReassignments) < 0) return undefined;
    const response = await connection.call(ListPartitionReassignments, { topics: null });
    const isTolerated = [ErrorCode.CLUSTER_AUTHORIZATION_FAILED, ...tolerated].includes(response.errorCode);
    return isTolerated ? response : accepted('list reassignments', response);
  };
  let response = await cluster.onAny((connection) => ask(connection, [ErrorCode.NOT_CONTROLLER]));
  if (response?.errorCode === ErrorCode.NOT_CONTROLLER) response = await cluster.onController((each) => ask(each, []));
  return new Map(flatten(response?.topics ?? []).map((move) => [nameOf(move), move]));
}

function partitionLine(topic: string, partition: Partition, isLed: boolean, move: Move | undefined): string {
  const { partitionIndex, leaderId, replicaNodes, isrNodes, eligibleLeaderReplicas, lastKnownElr } = partition;
  const moving = move ? `\tAdding Replicas: ${move.addingReplicas}\tRemoving Replicas: ${move.removingReplicas}` : '';
  return (
    `\tTopic: ${topic}\tPartition: ${partitionIndex}\tLeader: ${isLed ? leaderId : 'none'}\tReplicas: ${replicaNodes}` +
    `\tIsr: ${isrNodes}${moving}\tElr: ${eligibleLeaderReplicas ?? 'N/A'}\tLastKnownElr: ${lastKnownElr ?? 'N/A'}`
  );
}

export async function describeTopics(cluster: Cluster, topics: TopicMetadata[], flags: TopicsFlags): Promise<void> {
  const filters = PARTITION_FILTERS.filter((filter) => flags[filter]);
  const moves = await movesIn(cluster);
  for (const topic of topics) {
    const { name, topicId } = topic;
    const [configs, partitions] = await Promise.all([
      describeConfigs(cluster, Resource.topic, name),
      partitionsInFull(cluster, topic, flags.partitionSizeLimitPerResponse),
    ]);
    const moveOf = ({ partitionIndex }: Partition): Move | undefined =>
      moves.get(nameOf({ topic: name, partition: partitionIndex }));
    const factorOf = (partition: Partition): number =>
      partition.replicaNodes.length - (moveOf(partition)?.addingReplicas.length ?? 0);
    const set = configs.filter(({ configSource }) => SOURCES[configSource] !== 'DEFAULT_CONFIG');
    const settings = inJavaOrder(configs.map((entry) => entry.name))
      .filter((key) => set.some((entry) => entry.name === key))
      .map((key) => `${key}=${valueIn(set, key) ?? null}`);

    const lines: string[] = [];
    if (filters.length === 0 && (set.length > 0 || !flags.topicsWithOverrides)) {
      const id = topicId === ZERO_UUID ? '' : `\tTopicId: ${topicId}`;
      const factor = partitions[0] ? factorOf(partitions[0]) : 0;
      lines.push(
        `Topic: ${name}${id}\tPartitionCount: ${partitions.length}\tReplicationFactor: ${factor}\tConfigs: ${settings}`,
      );
    }
    const minIsr = Number(valueIn(configs, 'min.insync.replicas'));
    for (const partition of flags.topicsWithOverrides ? [] : partitions) {
      const isLed = cluster.brokers.has(partition.leaderId);
      const passes = {
        underReplicatedPartitions: partition.isrNodes.length < factorOf(partition),
        unavailablePartitions: !isLed,
        underMinIsrPartitions: !isLed || partition.isrNodes.length < minIsr,
        atMinIsrPartitions: partition.isrNodes.length === minIsr,
      };
      if (filters.length > 0 && !filters.some((filter) => passes[filter])) continue;
      lines.push(partitionLine(name, partition, isLed, moveOf(partition)));
    }
    await printExact(lines);
  }
}
