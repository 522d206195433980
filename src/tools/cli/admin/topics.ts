import {
  createTopic,
  describeConfigs,
  type NewTopic,
  Resource,
  SOURCES,
  untilSpread,
  valueIn,
} from '../../../client/admin.ts';
import { accepted, ask, type Cluster, isRejection, type TopicMetadata } from '../../../client/cluster.ts';
import { flatten, nameOf } from '../../../client/leaders.ts';
import { inJavaOrder } from '../../../config/java-order.ts';
import { plainConfigs } from '../../../config/typed-values.ts';
import type { OutboundConnection } from '../../../network/outbound-connection.ts';
import { KlammError } from '../../../platform/errors.ts';
import { ZERO_UUID } from '../../../platform/uuid.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { CreatePartitions } from '../../../protocol/messages/create-partitions.ts';
import { DeleteTopics } from '../../../protocol/messages/delete-topics.ts';
import { DescribeTopicPartitions } from '../../../protocol/messages/describe-topic-partitions.ts';
import { ListPartitionReassignments } from '../../../protocol/messages/list-partition-reassignments.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, exactlyOne, mistake, splitPair, topicPattern } from '../flags.ts';
import { printJson } from '../output.ts';
import { type JsonFlag, printExact, printListing } from './print.ts';

const PARTITION_FILTERS = [
  'underReplicatedPartitions',
  'unavailablePartitions',
  'underMinIsrPartitions',
  'atMinIsrPartitions',
] as const;

interface TopicsFlags extends ConnectFlags, JsonFlag, Partial<Record<(typeof PARTITION_FILTERS)[number], true>> {
  list?: true;
  describe?: true;
  create?: true;
  alter?: true;
  delete?: true;
  topic?: string;
  topicId?: string;
  partitions?: number;
  replicationFactor?: number;
  replicaAssignment?: string;
  config?: string[];
  ifExists?: true;
  ifNotExists?: true;
  excludeInternal?: true;
  topicsWithOverrides?: true;
  partitionSizeLimitPerResponse?: number;
}

const USES = {
  list: ['excludeInternal', 'json'],
  describe: [
    'json',
    'topicId',
    'ifExists',
    'excludeInternal',
    'topicsWithOverrides',
    'partitionSizeLimitPerResponse',
    ...PARTITION_FILTERS,
  ],
  create: ['partitions', 'replicationFactor', 'replicaAssignment', 'config', 'ifNotExists'],
  alter: ['partitions', 'replicaAssignment', 'ifExists', 'excludeInternal'],
  delete: ['ifExists', 'excludeInternal'],
} as const;

export async function topics(flags: TopicsFlags): Promise<void> {
  const action = exactlyOne(flags, ['list', 'describe', 'create', 'alter', 'delete']);
  if (action === 'alter' && flags.config) throw mistake('Change configs with `klamm configs --alter --add-config`.');
  checkUses(flags, action, USES);
  if (flags.topic === undefined && action !== 'list' && action !== 'describe')
    throw mistake(`--${action} needs --topic.`);
  if (action === 'alter' && flags.partitions === undefined) throw mistake('--alter needs --partitions.');
  if (flags.topicsWithOverrides && PARTITION_FILTERS.some((filter) => flags[filter])) {
    throw mistake('--topics-with-overrides shows no partitions, so it takes no filter on them.');
  }
  await withCluster(flags, async (cluster) => {
    if (action === 'create') return create(cluster, newTopicOf(flags), flags.ifNotExists);
    const found = await select(cluster, flags);
    if (action === 'list') {
      const data = found.map(({ name, topicId, isInternal }) => ({ name, topicId, isInternal }));
      return printListing(flags, data, found.length > 0 ? found.map(({ name }) => name) : ['']);
    }
    const asked = flags.topicId ?? flags.topic;
    if (found.length > 0)
      return { describe: describeTopics, alter, delete: deleteTopics }[action](cluster, found, flags);
    if (asked === undefined || flags.ifExists) return printListing(flags, [], []);
    throw new KlammError('KLAMM_NO_SUCH_TOPIC', `No topic matches "${asked}". \`klamm topics --list\` shows them.`);
  });
}

async function select(cluster: Cluster, flags: TopicsFlags): Promise<TopicMetadata[]> {
  const all = (await cluster.describe()).filter(({ isInternal }) => !(isInternal && flags.excludeInternal));
  if (flags.topicId !== undefined) return all.filter(({ topicId }) => topicId === flags.topicId);
  if (flags.topic === undefined) return all;
  // As a pattern, "orders.eu" would also delete "orders-eu".
  const named = all.filter(({ name }) => name === flags.topic);
  if (named.length > 0 && (flags.delete || flags.alter)) return named;
  const matches = topicPattern(flags.topic);
  return all.filter(({ name }) => matches(name));
}

function parseAssignment(text: string | undefined): number[][] | undefined {
  if (text === undefined) return undefined;
  const compact = text.replaceAll(' ', '');
  if (!/^\d{1,9}([:,]\d{1,9})*$/.test(compact)) throw mistake(`"${text}" is no assignment. Write it like 1:2,2:3.`);
  return compact.split(',').map((list) => list.split(':').map(Number));
}

function newTopicOf({ topic = '', partitions, replicationFactor, replicaAssignment, config }: TopicsFlags): NewTopic {
  const lists = parseAssignment(replicaAssignment);
  if (lists && (partitions ?? replicationFactor) !== undefined) {
    throw mistake('--replica-assignment sets the partitions and the replication factor. Leave those flags out.');
  }
  const given = plainConfigs(config?.map((pair) => splitPair(pair, '--config')) ?? []);
  return {
    name: topic,
    numPartitions: partitions ?? -1,
    replicationFactor: replicationFactor ?? -1,
    assignments: lists?.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds })),
    configs: [...given].map(([name, value]) => ({ name, value: value.trim() })),
  };
}

async function create(cluster: Cluster, topic: NewTopic, mayExist = false): Promise<void> {
  try {
    await createTopic(cluster, topic);
  } catch (error) {
    if (mayExist && isRejection(error, 'TOPIC_ALREADY_EXISTS')) return;
    throw error;
  }
  await printExact([`Created topic ${topic.name}.`]);
}

async function alter(cluster: Cluster, found: TopicMetadata[], flags: TopicsFlags): Promise<void> {
  const lists = parseAssignment(flags.replicaAssignment);
  for (const { name, partitions } of found) {
    const assignments = lists?.slice(partitions.length).map((brokerIds) => ({ brokerIds })) ?? null;
    const body = {
      topics: [{ name, count: flags.partitions, assignments }],
      timeoutMs: cluster.config.requestTimeoutMs,
    };
    await cluster.onController(ask(`add partitions to ${name}`, CreatePartitions, body, ({ results }) => results[0]));
    await untilSpread(cluster, [name], (topic) => topic.partitions.length > partitions.length);
  }
}

export async function deleteTopics(cluster: Cluster, found: TopicMetadata[]): Promise<void> {
  for (const { name, topicId } of found) {
    await cluster.onController(async (connection) => {
      const body = { topicNames: [name], timeoutMs: cluster.config.requestTimeoutMs };
      const [response] = (await connection.call(DeleteTopics, body)).responses;
      // The topic existed a moment ago, so an earlier attempt whose response was lost has deleted it.
      if (response?.errorCode !== ErrorCode.UNKNOWN_TOPIC_OR_PARTITION) accepted(`delete the topic ${name}`, response);
    });
    await untilSpread(cluster, [name], (topic) => topic.partitions.length === 0 || topic.topicId !== topicId);
  }
}

type Partition = TopicMetadata['partitions'][number] & {
  eligibleLeaderReplicas?: number[] | null;
  lastKnownElr?: number[] | null;
};
type Reassignment = { replicas: number[]; addingReplicas: number[]; removingReplicas: number[] };

/** Adds the eligible leader replicas, which only brokers from Kafka 3.8 on report. */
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
 * A user who may not list reassignments still gets the description. Any broker is asked first, since only a cluster on
 * ZooKeeper needs its controller for this, and a description is wanted most when the controller is dead.
 */
export async function reassignmentsIn(cluster: Cluster): Promise<Map<string, Reassignment>> {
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

function partitionLine(topic: string, partition: Partition, isLed: boolean, move: Reassignment | undefined): string {
  const { partitionIndex, leaderId, replicaNodes, isrNodes, eligibleLeaderReplicas, lastKnownElr } = partition;
  const moving = move ? `\tAdding Replicas: ${move.addingReplicas}\tRemoving Replicas: ${move.removingReplicas}` : '';
  return (
    `\tTopic: ${topic}\tPartition: ${partitionIndex}\tLeader: ${isLed ? leaderId : 'none'}\tReplicas: ${replicaNodes}` +
    `\tIsr: ${isrNodes}${moving}\tElr: ${eligibleLeaderReplicas ?? 'N/A'}\tLastKnownElr: ${lastKnownElr ?? 'N/A'}`
  );
}

function partitionJson(partition: Partition, isLed: boolean, move: Reassignment | undefined): object {
  return {
    partition: partition.partitionIndex,
    leader: isLed ? partition.leaderId : null,
    replicas: partition.replicaNodes,
    isr: partition.isrNodes,
    addingReplicas: move?.addingReplicas ?? [],
    removingReplicas: move?.removingReplicas ?? [],
    elr: partition.eligibleLeaderReplicas ?? null,
    lastKnownElr: partition.lastKnownElr ?? null,
  };
}

async function describeTopics(cluster: Cluster, topics: TopicMetadata[], flags: TopicsFlags): Promise<void> {
  const filters = PARTITION_FILTERS.filter((filter) => flags[filter]);
  const moves = await reassignmentsIn(cluster);
  const reports: object[] = [];
  for (const topic of topics) {
    const { name, topicId } = topic;
    const [configs, partitions] = await Promise.all([
      describeConfigs(cluster, Resource.topic, name),
      partitionsInFull(cluster, topic, flags.partitionSizeLimitPerResponse),
    ]);
    const reassignmentOf = ({ partitionIndex }: Partition): Reassignment | undefined =>
      moves.get(nameOf({ topic: name, partition: partitionIndex }));
    const factorOf = (partition: Partition): number =>
      partition.replicaNodes.length - (reassignmentOf(partition)?.addingReplicas.length ?? 0);
    const set = configs.filter(({ configSource }) => SOURCES[configSource] !== 'DEFAULT_CONFIG');
    const pairs = inJavaOrder(configs.map((entry) => entry.name))
      .filter((key) => set.some((entry) => entry.name === key))
      .map((key) => `${key}=${valueIn(set, key) ?? null}`);

    const factor = partitions[0] ? factorOf(partitions[0]) : 0;
    const lines: string[] = [];
    const shown: object[] = [];
    if (filters.length === 0 && (set.length > 0 || !flags.topicsWithOverrides)) {
      const id = topicId === ZERO_UUID ? '' : `\tTopicId: ${topicId}`;
      lines.push(
        `Topic: ${name}${id}\tPartitionCount: ${partitions.length}\tReplicationFactor: ${factor}\tConfigs: ${pairs}`,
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
      lines.push(partitionLine(name, partition, isLed, reassignmentOf(partition)));
      shown.push(partitionJson(partition, isLed, reassignmentOf(partition)));
    }
    if (!flags.json) await printExact(lines);
    else if (lines.length > 0) {
      const configs = Object.fromEntries(set.map((entry) => [entry.name, entry.value]));
      reports.push({
        name,
        topicId,
        partitionCount: partitions.length,
        replicationFactor: factor,
        configs,
        partitions: shown,
      });
    }
  }
  if (flags.json) await printJson(reports);
}
