// What a cluster has now, in the terms of the file.

import { describeAcls } from '../../../client/acls.ts';
import { describeConfigs, Resource, SOURCES } from '../../../client/admin.ts';
import { accepted, type Cluster, isRejection, type TopicMetadata } from '../../../client/cluster.ts';
import { nameOf } from '../../../client/leaders.ts';
import { describeQuotas } from '../../../client/quotas.ts';
import { type Configs, printValue } from '../../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../../config/definitions/topic.ts';
import { staticLayers, topicValue } from '../../../config/precedence.ts';
import { isInternalTopic } from '../../../metadata/topic-names.ts';
import { inChunks } from '../../../platform/lists.ts';
import { DescribeConfigs } from '../../../protocol/messages/describe-configs.ts';
import type { Quota } from '../../../security/quotas.ts';
import { reassignmentsIn } from '../admin/topics.ts';
import { showProgress } from '../output.ts';

export const TOPICS_PER_REQUEST = 200;

/** A reassignment sets these and takes them away again, so they are not the file's business unless it names them. */
const THROTTLES = /\.replication\.throttled\.replicas$/;

export interface TopicState {
  readonly metadata: TopicMetadata;
  /** Each partition has this many replicas, once any reassignment is over. */
  readonly replicaCounts: readonly number[];
  readonly isMoving: boolean;
  /** These configs are set on the topic itself. */
  readonly own: Configs;
  /** These are the values in force, whatever their source. */
  readonly effective: Configs;
}

/** Gives the configs that an export has, and that go if a file's `config` leaves them out. */
export function managedConfigs({ own }: TopicState): [string, string][] {
  return [...own].filter(([name]) => !THROTTLES.test(name));
}

export async function listTopics(cluster: Cluster): Promise<TopicMetadata[]> {
  return (await cluster.describe()).filter(({ name, isInternal }) => !isInternal && !isInternalTopic(name));
}

export async function readTopics(cluster: Cluster, topics: readonly TopicMetadata[]): Promise<TopicState[]> {
  const moves = await reassignmentsIn(cluster);
  const progress = showProgress('Topics read');
  const states: TopicState[] = [];
  try {
    for (const some of inChunks(topics, TOPICS_PER_REQUEST)) {
      const resources = some.map(({ name }) => ({
        resourceType: Resource.topic,
        resourceName: name,
        configurationKeys: null,
      }));
      const { results } = await cluster.onAny((connection) => connection.call(DescribeConfigs, { resources }));
      const byName = new Map(results.map((result) => [result.resourceName, result]));
      for (const metadata of some) {
        const { name: topic, partitions } = metadata;
        const { configs } = accepted(`describe the configs of ${topic}`, byName.get(topic));
        // A secret has no value here, so it is neither exported nor removed.
        const known = configs.filter(({ value, isSensitive }) => value !== null && !isSensitive);
        const valuesOf = (entries: typeof configs): Configs =>
          new Map(entries.map(({ name, value }) => [name, value ?? '']));
        const ownMoves = partitions.map(({ partitionIndex: partition }) => moves.get(nameOf({ topic, partition })));
        states.push({
          metadata,
          replicaCounts: partitions.map(
            ({ replicaNodes }, at) => replicaNodes.length - (ownMoves[at]?.removingReplicas.length ?? 0),
          ),
          isMoving: ownMoves.some(Boolean),
          own: valuesOf(known.filter(({ configSource }) => SOURCES[configSource] === 'DYNAMIC_TOPIC_CONFIG')),
          effective: valuesOf(known),
        });
      }
      progress.update(states.length, topics.length);
    }
  } finally {
    progress.clear();
  }
  return states;
}

export interface BrokerDefaults {
  /** A topic gets these values where it has none of its own. They are missing if this user may not see them. */
  readonly inherited: Configs;
  readonly checkIntervalMs: number;
}

/** A topic's description does not say what it would inherit, if the broker has that config in hours. */
export async function readDefaults(cluster: Cluster): Promise<BrokerDefaults> {
  const [brokerId] = cluster.brokers.keys();
  const entries = await describeConfigs(cluster, Resource.broker, String(brokerId)).catch((error: unknown) => {
    if (isRejection(error, 'CLUSTER_AUTHORIZATION_FAILED')) return [];
    throw error;
  });
  const layers = staticLayers(new Map(entries.flatMap(({ name, value }) => (value === null ? [] : [[name, value]]))));
  const names = entries.length > 0 ? [...TOPIC_CONFIGS.keys()] : [];
  const values = names.map((name) => [name, topicValue(name, new Map(), layers)] as const);
  return {
    inherited: new Map(values.flatMap(([name, value]) => (value === null ? [] : [[name, printValue(value)]]))),
    checkIntervalMs: Number(layers.file.get('log.retention.check.interval.ms') ?? 0),
  };
}

/** Gives undefined if the cluster has no authorizer. */
export function readAcls(cluster: Cluster) {
  return describeAcls(cluster).catch((error: unknown) => {
    if (isRejection(error, 'SECURITY_DISABLED')) return undefined;
    throw error;
  });
}

export async function readQuotas(cluster: Cluster): Promise<Quota[]> {
  return (await describeQuotas(cluster)).map(({ entity, values }) => ({
    entity,
    values: new Map(values.map(({ key, value }) => [key, value])),
  }));
}
