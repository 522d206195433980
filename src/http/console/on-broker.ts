import { hostname } from 'node:os';
import { addressText } from '../../config/hosts.ts';
import { brokerValue } from '../../config/precedence.ts';
import { ResourceType } from '../../metadata/records.ts';
import { KlammError } from '../../platform/errors.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import { brokersOf } from '../../reports/cluster/brokers.ts';
import { clusterSource } from '../../reports/cluster/source.ts';
import { parseProposal } from '../../reports/configs.ts';
import { type BrokersPage, brokersPage, type HistoryPage, historyPage } from '../../reports/console/brokers.ts';
import type { Pulse } from '../../reports/console/page.ts';
import type { SchemaRegistry } from '../../schemas/registry.ts';
import { alterResources } from '../../server/apis/configs.ts';
import type { BrokerContext } from '../../server/context.ts';
import { badArgument, type HttpCall, topicIn, whole } from '../route.ts';
import type { ReportName } from './pages.ts';
import { positionsIn, respondWithReport } from './reports.ts';

/** This is fewer than for a command, since a page keeps asking while clients are being served. */
const SEGMENTS_PER_TURN = 100;
const OF_ONE_PARTITION: readonly ReportName[] = ['partition', 'segment', 'records'];
const DELETE_CONFIG = 1;
/** A page names a broker that takes longer, and goes on without it. Records may have to come from remote storage. */
const PATIENCE_MS = { usual: 5000, reading: 40_000 };
const SCHEMA_REGISTRY = 'klamm.console.schema.registry.url';

/** An error of Kafka's protocol, such as for a store that is down, is a rejection and not an internal error. */
function rejected(error: unknown): never {
  throw error instanceof ApiError ? new KlammError('KLAMM_REFUSED', error.message) : error;
}

const registries = new WeakMap<BrokerContext, SchemaRegistry>();

async function registryOf(broker: BrokerContext): Promise<SchemaRegistry | undefined> {
  const urls = brokerValue(SCHEMA_REGISTRY, broker.layers);
  if (!urls) return undefined;
  const { SchemaRegistry } = await import('../../schemas/registry.ts');
  const registry = registries.get(broker) ?? new SchemaRegistry(String(urls), broker.machine.clock);
  registries.set(broker, registry);
  return registry;
}

export async function report(name: ReportName, call: HttpCall): Promise<object> {
  const { broker, rights, query, signal } = call;
  const hasRecords = name === 'records' || name === 'search';
  const source = clusterSource(broker, {
    rights,
    signal,
    onlyPartition: OF_ONE_PARTITION.includes(name) ? (whole(query, 'partition') ?? 0) : undefined,
    amongPartitions: name === 'search' ? positionsIn(query).map(({ partition }) => partition) : undefined,
    segmentsPerTurn: SEGMENTS_PER_TURN,
    patienceMs: hasRecords || name === 'segment' ? PATIENCE_MS.reading : PATIENCE_MS.usual,
  });
  const registry = hasRecords ? await registryOf(broker) : undefined;
  return respondWithReport(name, source, { ...call, registry }).catch(rejected);
}

export function brokers({ broker, rights, signal }: HttpCall): Promise<BrokersPage> {
  const caller = { rights, signal, patienceMs: PATIENCE_MS.usual };
  return brokersPage(broker, brokersOf(broker, caller), clusterSource(broker, caller).topicNames);
}

export function history({ broker, rights, signal, query }: HttpCall): Promise<HistoryPage> {
  const asked = brokersOf(broker, { rights, signal, patienceMs: PATIENCE_MS.usual });
  return historyPage(broker, asked, whole(query, 'broker'));
}

/** A pulse looks at no log and asks no other broker, so a page can ask for it often. */
export function pulse({ broker }: HttpCall): Pulse {
  const { config, controller, machine } = broker;
  const { ids, absent } = brokersOf(broker);
  const [listener] = config.listeners;
  const port = listener?.advertisedPort || listener?.port;
  return {
    origin: 'broker',
    name: `Broker ${config.nodeId}`,
    bootstrapServer: port ? addressText({ host: listener?.advertisedHost || hostname(), port }) : null,
    nowMs: machine.clock.wallMs(),
    nodeId: config.nodeId,
    brokerIds: ids,
    // One of an earlier release is absent too, but it serves its clients.
    downBrokerIds: [...absent.keys()].filter((id) => controller.image.brokers.get(id)?.fenced),
  };
}

function textsIn(body: HttpCall['body'], name: string): string[] {
  const texts = body[name] ?? [];
  if (Array.isArray(texts) && texts.every((text) => typeof text === 'string')) return texts;
  throw badArgument(name, 'a list of texts');
}

/** Changes a topic's configs as IncrementalAlterConfigs does, all or none. */
export async function configure({ broker, body, actor }: HttpCall): Promise<void> {
  const topic = topicIn(body.topic);
  const own = broker.controller.image.configs(ResourceType.topic, topic);
  const configs = [
    ...[...parseProposal(textsIn(body, 'set'), own, broker.layers)].map(([name, value]) => ({ name, value })),
    ...textsIn(body, 'reset').map((name) => ({ name, value: null, configOperation: DELETE_CONFIG })),
  ];
  const resources = [{ resourceType: ResourceType.topic, resourceName: topic, configs }];
  const [result] = await alterResources(
    { resources, validateOnly: false },
    { replacesAll: false, actor },
    broker,
  ).catch(rejected);
  if (result?.errorCode) throw new KlammError('KLAMM_BAD_SETTING', result.errorMessage ?? 'The change was rejected.');
}
