import { AlterPartitionReassignments } from '../../../src/protocol/messages/alter-partition-reassignments.ts';
import { CreateTopics } from '../../../src/protocol/messages/create-topics.ts';
import { DeleteRecords } from '../../../src/protocol/messages/delete-records.ts';
import { ElectLeaders } from '../../../src/protocol/messages/elect-leaders.ts';
import { FindCoordinator } from '../../../src/protocol/messages/find-coordinator.ts';
import { BROKER_TIMEOUT_MS, type Client } from './client.ts';
import type { TopicPartition } from './cluster.ts';
import { listOffset } from './consumers.ts';
import type { PartitionModel } from './model.ts';
import type { Actor } from './producers.ts';

const REPLICATION_FACTOR = 3;

/** The scenario's topics, and the internal ones. */
export async function createTopics(client: Client) {
  const topics = client.cluster.scenario.topics.map(({ name, partitionCount, configs }) => ({
    name,
    numPartitions: partitionCount,
    replicationFactor: REPLICATION_FACTOR,
    configs: Object.entries(configs).map(([name, value]) => ({ name, value: `${value}` })),
  }));
  const response = await client.call(1, CreateTopics, 7, { topics, timeoutMs: BROKER_TIMEOUT_MS });
  const rejected = response.topics.find(({ errorCode }) => errorCode !== 0);
  if (rejected) client.world.fail(`${rejected.name} was not created: ${rejected.errorMessage}`);
  for (const keyType of [0, 1]) await client.call(1, FindCoordinator, 3, { key: 'any', keyType });
}

/** Gives the partition these replicas, or with null cancels its reassignment. */
export async function reassign(client: Client, { topic, index, name }: TopicPartition, replicas: number[] | null) {
  const topics = [{ name: topic, partitions: [{ partitionIndex: index, replicas }] }];
  const response = await client.call(client.anyBroker, AlterPartitionReassignments, 0, { topics });
  const errorCode = response?.errorCode || response?.responses[0].partitions[0].errorCode;
  const expected = replicas ? [] : ['NO_REASSIGNMENT_IN_PROGRESS', 'INVALID_REPLICA_ASSIGNMENT'];
  const error = client.judge(`reassignment of ${name} to ${replicas}`, errorCode, expected);
  if (error === 'NONE') client.world.count('reassignments');
}

export async function electPreferred(client: Client) {
  const body = { electionType: 0, topicPartitions: null, timeoutMs: BROKER_TIMEOUT_MS };
  client.judge('ElectLeaders', (await client.call(client.anyBroker, ElectLeaders, 2, body))?.errorCode);
}

export function chooseReplicas({ cluster, random }: Client): number[] {
  const ids = cluster.brokers.map(({ id }) => id);
  return Array.from({ length: REPLICATION_FACTOR }, () => ids.splice(random.below(ids.length), 1)[0]);
}

/** Deletes the older part of a partition. It gives up at an error, so that some deletions stay in doubt. */
export function recordDeleter(client: Client, models: PartitionModel[]): Actor {
  const step = async () => {
    const model = client.random.pick(models);
    const endOffset = await listOffset(client, model, 'latest');
    const offset = client.random.chance(0.1) ? endOffset : client.random.below(endOffset + 1);
    const { leaderId } = await client.leaderOf(model);
    model.requestedStartOffset = Math.max(model.requestedStartOffset, offset);
    const topics = [{ name: model.topic, partitions: [{ partitionIndex: model.index, offset }] }];
    const response = await client.call(leaderId, DeleteRecords, 2, { topics, timeoutMs: BROKER_TIMEOUT_MS });
    const request = `DeleteRecords of ${model.name} below ${offset} at b${leaderId}`;
    const error = client.judge(request, response?.topics[0].partitions[0].errorCode, ['OFFSET_OUT_OF_RANGE']);
    if (error === 'NONE') model.promisedStartOffset = Math.max(model.promisedStartOffset, offset);
    return error === 'NONE';
  };
  return { client, pauseMs: 2500, step };
}
