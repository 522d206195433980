import { withNearestName } from '../config/unknown-keys.ts';
import { KlammError } from '../platform/errors.ts';
import type { RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { CreateTopics } from '../protocol/messages/create-topics.ts';
import { DescribeConfigs } from '../protocol/messages/describe-configs.ts';
import { accepted, ask, type Cluster, type Exchange, isRejection, type TopicMetadata } from './cluster.ts';

export const Resource = { topic: 2, broker: 4, brokerLogger: 8, clientMetrics: 16, group: 32 } as const;

/** Each source's index is its number on the wire. */
export const SOURCES = [
  'UNKNOWN',
  'DYNAMIC_TOPIC_CONFIG',
  'DYNAMIC_BROKER_CONFIG',
  'DYNAMIC_DEFAULT_BROKER_CONFIG',
  'STATIC_BROKER_CONFIG',
  'DEFAULT_CONFIG',
  'DYNAMIC_BROKER_LOGGER_CONFIG',
  'DYNAMIC_CLIENT_METRICS_CONFIG',
  'DYNAMIC_GROUP_CONFIG',
] as const;

export type ConfigEntry = ResponseBodyOf<typeof DescribeConfigs>['results'][number]['configs'][number];

/** Only a broker itself knows its configs and loggers. */
export function onOwner<T>(cluster: Cluster, resourceType: number, name: string, exchange: Exchange<T>): Promise<T> {
  const isOwn = (resourceType === Resource.broker || resourceType === Resource.brokerLogger) && name !== '';
  return isOwn ? cluster.onBroker(Number(name), exchange) : cluster.onAny(exchange);
}

export function expectLiveBrokers(cluster: Cluster, ids: readonly (number | string)[]): void {
  const missing = ids.find((id) => !cluster.brokers.has(Number(id)));
  if (missing === undefined) return;
  const live = [...cluster.brokers.keys()].sort((a, b) => a - b).join(', ');
  throw new KlammError('KLAMM_BAD_USAGE', `There is no live broker ${missing}. The cluster has ${live}.`);
}

export function describeConfigs(cluster: Cluster, resourceType: number, resourceName: string): Promise<ConfigEntry[]> {
  return onOwner(cluster, resourceType, resourceName, async (connection) => {
    const resources = [{ resourceType, resourceName, configurationKeys: null }];
    const { results } = await connection.call(DescribeConfigs, { resources, includeSynonyms: true });
    return accepted(`describe the configs of ${resourceName || 'the cluster'}`, results[0]).configs;
  });
}

export function valueIn(entries: readonly ConfigEntry[], name: string): string | undefined {
  return entries.find((entry) => entry.name === name)?.value ?? undefined;
}

const MAX_SPREAD_MS = 5000;
/** Kafka calls a topic unknown both while it creates a topic and when it never will. */
const MAX_AUTO_CREATION_MS = 10_000;
const COMING: readonly unknown[] = [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.LEADER_NOT_AVAILABLE];
const POLL_MS = 20;

export type NewTopic = NonNullable<RequestBodyOf<typeof CreateTopics>['topics']>[number] & { name: string };

/** A handler for `catch`, which adds the nearest name if the broker did not know one of these configs. */
export function suggestName(
  configs: readonly { name?: string | undefined; value?: string | null | undefined }[],
): (error: unknown) => never {
  return (error) => {
    if (isRejection(error, 'INVALID_CONFIG'))
      error.message = withNearestName(
        error.message,
        configs.map(({ name = '', value }) => [name, value]),
      );
    throw error;
  };
}

export async function createTopic(cluster: Cluster, topic: NewTopic): Promise<void> {
  const body = { topics: [topic], timeoutMs: cluster.config.requestTimeoutMs };
  await cluster
    .onController(ask(`create the topic ${topic.name}`, CreateTopics, body, ({ topics }) => topics[0]))
    .catch(suggestName(topic.configs ?? []));
  await untilSpread(cluster, [topic.name], ({ errorCode }) => errorCode !== ErrorCode.UNKNOWN_TOPIC_OR_PARTITION);
}

/** A missing topic is created if the broker is set to do that, which takes a moment. */
export async function describeOrCreate(cluster: Cluster, name: string): Promise<TopicMetadata> {
  const deadlineMs = cluster.clock.monotonicMs() + MAX_AUTO_CREATION_MS;
  for (;;) {
    const [topic] = await cluster.describe([name], { creates: true });
    const isComing = COMING.includes(topic?.errorCode) && cluster.clock.monotonicMs() < deadlineMs;
    if (!isComing) {
      const isUnknown = topic?.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
      if (isUnknown) await expectEnoughBrokers(cluster, name);
      return accepted(`find or create the topic ${name}`, topic);
    }
    await cluster.sleep(POLL_MS);
  }
}

/** Metadata does not say why a topic was not created, but a trial of CreateTopics does. */
async function expectEnoughBrokers(cluster: Cluster, name: string): Promise<void> {
  const topics = [{ name, numPartitions: -1, replicationFactor: -1 }];
  const body = { topics, validateOnly: true, timeoutMs: cluster.config.requestTimeoutMs };
  const response = await cluster.onController((connection) => connection.call(CreateTopics, body)).catch(() => {});
  const result = response?.topics[0];
  // A broker from before Kafka 2.4 has no default to ask for, and rejects the -1 with the same code.
  if (result?.errorMessage?.startsWith('Unable to replicate')) accepted(`create the topic ${name}`, result);
}

/** Brokers learn of a change after it is acknowledged. This gives them a moment, so that the next command sees it. */
export async function untilSpread(
  cluster: Cluster,
  names: readonly string[],
  hasArrived: (topic: TopicMetadata) => boolean,
): Promise<void> {
  const deadlineMs = cluster.clock.monotonicMs() + MAX_SPREAD_MS;
  const watch = async (nodeId: number): Promise<void> => {
    const connection = await cluster.connectionTo(nodeId);
    while (!(await cluster.describeOn(connection, names)).every(hasArrived)) {
      if (cluster.clock.monotonicMs() > deadlineMs) return;
      await cluster.sleep(POLL_MS);
    }
  };
  await Promise.allSettled([...cluster.brokers.keys()].map(watch));
}
