import type { Cluster, TopicMetadata } from '../../../client/cluster.ts';
import { accepted, isRejection } from '../../../client/rejection.ts';
import { createTopic, type NewTopic, untilSpread } from '../../../client/topics.ts';
import { KlammError } from '../../../platform/errors.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { CreatePartitions } from '../../../protocol/messages/create-partitions.ts';
import { DeleteTopics } from '../../../protocol/messages/delete-topics.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { checkUses, exactlyOne, mistake, splitPair } from '../definitions/shared.ts';
import type { TopicsFlags } from '../definitions/topics.ts';
import { describeTopics, PARTITION_FILTERS } from './describe-topics.ts';
import { printExact } from './print.ts';
import { topicPattern } from './topic-pattern.ts';

const USES = {
  list: ['excludeInternal'],
  describe: [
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
  await withCluster(propertiesOf(flags), async (cluster) => {
    if (action === 'create') return create(cluster, newTopicOf(flags), flags.ifNotExists);
    const found = await select(cluster, flags);
    if (action === 'list') return printExact(found.length > 0 ? found.map(({ name }) => name) : ['']);
    const asked = flags.topicId ?? flags.topic;
    if (found.length > 0) return { describe: describeTopics, alter, delete: remove }[action](cluster, found, flags);
    if (asked === undefined || flags.ifExists) return;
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
  const settings = new Map(config?.map((pair) => splitPair(pair, '--config')));
  return {
    name: topic,
    numPartitions: partitions ?? -1,
    replicationFactor: replicationFactor ?? -1,
    assignments: lists?.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds })),
    configs: [...settings].map(([name, value]) => ({ name, value: value.trim() })),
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
      timeoutMs: cluster.settings.requestTimeoutMs,
    };
    await cluster.onController(async (connection) => {
      accepted(`add partitions to ${name}`, (await connection.call(CreatePartitions, body)).results[0]);
    });
    await untilSpread(cluster, [name], (topic) => topic.partitions.length > partitions.length);
  }
}

async function remove(cluster: Cluster, found: TopicMetadata[]): Promise<void> {
  for (const { name, topicId } of found) {
    await cluster.onController(async (connection) => {
      const body = { topicNames: [name], timeoutMs: cluster.settings.requestTimeoutMs };
      const [response] = (await connection.call(DeleteTopics, body)).responses;
      // It was there a moment ago, so an earlier try whose response was lost has deleted it.
      if (response?.errorCode !== ErrorCode.UNKNOWN_TOPIC_OR_PARTITION) accepted(`delete the topic ${name}`, response);
    });
    await untilSpread(cluster, [name], (topic) => topic.partitions.length === 0 || topic.topicId !== topicId);
  }
}
