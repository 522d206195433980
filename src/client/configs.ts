import type { ResponseBodyOf } from '../protocol/api.ts';
import { DescribeConfigs } from '../protocol/messages/describe-configs.ts';
import type { Cluster, Exchange } from './cluster.ts';
import { accepted } from './rejection.ts';

export const Resource = { topic: 2, broker: 4, brokerLogger: 8, clientMetrics: 16, group: 32 } as const;

/** In the order of their numbers on the wire. */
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
