import { hostname } from 'node:os';
import { addressText } from '../../config/hosts.ts';
import { ResourceType } from '../../metadata/records.ts';
import { KlammError } from '../../platform/errors.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import { parseProposal } from '../../reports/configs.ts';
import type { Pulse } from '../../reports/console/page.ts';
import { brokerSource } from '../../reports/source/broker.ts';
import { visibleTo } from '../../reports/source/visible.ts';
import { alterResources } from '../../server/apis/configs.ts';
import { badArgument, type HttpCall, topicIn, whole } from '../route.ts';
import type { ReportName } from './pages.ts';
import { respondWithReport } from './reports.ts';

/** This is fewer than for a command, since a page keeps asking while clients are being served. */
const SEGMENTS_PER_TURN = 100;
const OF_ONE_PARTITION: readonly ReportName[] = ['partition', 'segment', 'records'];
const DELETE_CONFIG = 1;

/** An error of Kafka's protocol, such as for a store that is down, is a rejection and not an internal error. */
function rejected(error: unknown): never {
  throw error instanceof ApiError ? new KlammError('KLAMM_REFUSED', error.message) : error;
}

export function report(name: ReportName, call: HttpCall): Promise<object> {
  const { broker, rights, query } = call;
  const onlyPartition = OF_ONE_PARTITION.includes(name) ? (whole(query, 'partition') ?? 0) : undefined;
  const source = visibleTo(rights, brokerSource(broker, { onlyPartition, segmentsPerTurn: SEGMENTS_PER_TURN }));
  return respondWithReport(name, source, call).catch(rejected);
}

/** A pulse looks at no log, so a page can ask for it often. */
export function pulse({ broker: { replicas, config, machine } }: HttpCall): Pulse {
  let { bytesIn, bytesOut } = replicas.formerTraffic;
  for (const { traffic } of replicas.byName.values()) {
    bytesIn += traffic.bytesIn;
    bytesOut += traffic.bytesOut;
  }
  const [listener] = config.listeners;
  const port = listener?.advertisedPort || listener?.port;
  return {
    origin: 'broker',
    name: `Broker ${config.nodeId}`,
    bootstrapServer: port ? addressText({ host: listener?.advertisedHost || hostname(), port }) : null,
    nowMs: machine.clock.wallMs(),
    traffic: { bytesIn, bytesOut },
  };
}

function textsIn(body: HttpCall['body'], name: string): string[] {
  const texts = body[name] ?? [];
  if (Array.isArray(texts) && texts.every((text) => typeof text === 'string')) return texts;
  throw badArgument(name, 'a list of texts');
}

/** Changes a topic's configs as IncrementalAlterConfigs does, all or none. */
export async function configure({ broker, body, rights }: HttpCall): Promise<void> {
  const topic = topicIn(body.topic);
  const own = broker.controller.image.configs(ResourceType.topic, topic);
  const configs = [
    ...[...parseProposal(textsIn(body, 'set'), own, broker.layers)].map(([name, value]) => ({ name, value })),
    ...textsIn(body, 'reset').map((name) => ({ name, value: null, configOperation: DELETE_CONFIG })),
  ];
  const resources = [{ resourceType: ResourceType.topic, resourceName: topic, configs }];
  const [result] = await alterResources({ resources, validateOnly: false }, { replacesAll: false }, broker).catch(
    rejected,
  );
  if (result?.errorCode) throw new KlammError('KLAMM_BAD_SETTING', result.errorMessage ?? 'The change was rejected.');
  const changes = configs.map(({ name, value }) => `${name}=${value ?? '(inherited)'}`).join(', ');
  broker.machine.logger.info(`The console changed the configs of ${topic}: ${changes}`, { user: rights?.principal });
}
