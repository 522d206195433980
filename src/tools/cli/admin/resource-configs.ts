import type { Cluster } from '../../../client/cluster.ts';
import { type ConfigEntry, describeConfigs, onOwner, Resource, SOURCES } from '../../../client/configs.ts';
import { listGroups } from '../../../client/groups.ts';
import { accepted } from '../../../client/rejection.ts';
import { KlammError } from '../../../platform/errors.ts';
import { inNameOrder } from '../../../platform/lists.ts';
import { IncrementalAlterConfigs } from '../../../protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../../protocol/messages/list-config-resources.ts';
import type { Changes, Entity } from './entities.ts';
import { printExact } from './print.ts';

const Operation = { set: 0, delete: 1 } as const;

/** Each with the source of the values that were set on the entity itself. */
const RESOURCES = {
  topics: [Resource.topic, 'DYNAMIC_TOPIC_CONFIG'],
  brokers: [Resource.broker, 'DYNAMIC_BROKER_CONFIG'],
  'broker-loggers': [Resource.brokerLogger, 'DYNAMIC_BROKER_LOGGER_CONFIG'],
  groups: [Resource.group, 'DYNAMIC_GROUP_CONFIG'],
  'client-metrics': [Resource.clientMetrics, 'DYNAMIC_CLIENT_METRICS_CONFIG'],
} as const;

type ResourceType = keyof typeof RESOURCES;

export function isResource(type: Entity['type']): type is ResourceType {
  return type in RESOURCES;
}

async function namesOf(cluster: Cluster, type: ResourceType): Promise<string[]> {
  if (type === 'topics') return (await cluster.describe()).map(({ name }) => name);
  if (type.startsWith('broker')) return [...cluster.brokers.keys()].sort((a, b) => a - b).map(String);
  const resourceType = RESOURCES[type][0];
  const { configResources } = await cluster.onAny(async (connection) => {
    const response = await connection.call(ListConfigResources, { resourceTypes: [resourceType] });
    return accepted(`list the ${type} that have configs`, response);
  });
  const configured = configResources
    .filter((each) => each.resourceType === resourceType)
    .map((each) => each.resourceName);
  const groups = type === 'groups' ? await listGroups(cluster) : [];
  return [...new Set([...configured, ...groups.map(({ groupId }) => groupId)])].sort();
}

function lineOf({ name, value, isSensitive, synonyms }: ConfigEntry): string {
  const others = synonyms.map((synonym) => `${SOURCES[synonym.source] ?? 'UNKNOWN'}:${synonym.name}=${synonym.value}`);
  return `  ${name}=${value} sensitive=${isSensitive} synonyms={${others.join(', ')}}`;
}

function missing(type: ResourceType, name: string): KlammError {
  const message = `There is no ${type.slice(0, -1)} '${name}'. \`klamm configs --describe --entity-type ${type}\` shows them.`;
  return new KlammError('KLAMM_NO_SUCH_ENTITY', message);
}

export async function describeResources(
  cluster: Cluster,
  type: ResourceType,
  asked: Entity['name'],
  showsAll = false,
): Promise<void> {
  const known = await namesOf(cluster, type);
  // Configs of a group or a subscription may be asked for before it exists.
  const mayBeNew = showsAll && (type === 'groups' || type === 'client-metrics');
  if (asked && !known.includes(asked) && !mayBeNew) throw missing(type, asked);
  const names = asked === undefined ? [...known, ...(type === 'brokers' ? [''] : [])] : [asked ?? ''];
  for (const name of names) {
    const [resourceType, ownSource] = RESOURCES[type];
    const source = name === '' ? 'DYNAMIC_DEFAULT_BROKER_CONFIG' : ownSource;
    const entries = (await describeConfigs(cluster, resourceType, name))
      .filter(({ configSource }) => showsAll || SOURCES[configSource] === source)
      .sort(inNameOrder);
    const subject = name === '' ? `${type} in the cluster` : `${type.slice(0, -1)} ${name}`;
    await printExact([
      `${name === '' ? 'Default' : showsAll ? 'All' : 'Dynamic'} configs for ${subject} are:`,
      ...entries.map(lineOf),
    ]);
  }
}

export async function alterResource(
  cluster: Cluster,
  type: ResourceType,
  resourceName: string,
  changes: Changes,
): Promise<void> {
  if (type.startsWith('broker') && resourceName !== '' && !cluster.brokers.has(Number(resourceName)))
    throw missing(type, resourceName);
  const resourceType = RESOURCES[type][0];
  const configs = [
    ...changes.deleted.map((name) => ({ name, value: '', configOperation: Operation.delete })),
    ...[...changes.added].map(([name, value]) => ({ name, value, configOperation: Operation.set })),
  ];
  await onOwner(cluster, resourceType, resourceName, async (connection) => {
    const { responses } = await connection.call(IncrementalAlterConfigs, {
      resources: [{ resourceType, resourceName, configs }],
    });
    accepted(`change the configs of ${resourceName || 'the cluster'}`, responses[0]);
  });
}
