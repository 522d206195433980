import { LEVEL_FEATURE, Level } from '../metadata/records.ts';
import { assert } from '../platform/errors.ts';
import type { Api } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { CLUSTER_RULES } from './access/cluster-rules.ts';
import { GROUP_RULES } from './access/group-rules.ts';
import { ANYONE, type Guard, IN_HANDLER } from './access/rule.ts';
import { SHARE_RULES } from './access/share-rules.ts';
import { TOPIC_RULES } from './access/topic-rules.ts';
import { TRANSACTION_RULES } from './access/transaction-rules.ts';
import * as backup from './apis/backup.ts';
import { trimLogs } from './apis/budget.ts';
import * as cluster from './apis/cluster.ts';
import * as configs from './apis/configs.ts';
import * as erasure from './apis/erasure.ts';
import * as groups from './apis/groups.ts';
import * as logs from './apis/logs.ts';
import { metadata } from './apis/metadata.ts';
import * as mirrors from './apis/mirrors.ts';
import { positions } from './apis/positions.ts';
import { REPAIR_HANDLERS as repair } from './apis/repair.ts';
import { askBroker } from './apis/reports.ts';
import * as security from './apis/security.ts';
import * as share from './apis/share.ts';
import * as topics from './apis/topics.ts';
import * as transactions from './apis/transactions.ts';
import { audited } from './audited.ts';
import { type ApiHandler, serve } from './context.ts';
import { fetch } from './fetch/fetch.ts';
import { unhurried } from './large-requests.ts';
import { produce } from './produce/produce.ts';

/** What each type of request requires. The table of handlers cannot be built if a type is missing here. */
const RULES: Record<string, unknown> = {
  ApiVersions: ANYONE,
  Produce: IN_HANDLER,
  Fetch: IN_HANDLER,
  Metadata: IN_HANDLER,
  ...CLUSTER_RULES,
  ...TOPIC_RULES,
  ...GROUP_RULES,
  ...SHARE_RULES,
  ...TRANSACTION_RULES,
};

/** Without ACLs a request goes straight to its handler. */
function guarded(handler: ApiHandler): ApiHandler {
  const rule = RULES[handler.api.name];
  assert(rule, `${handler.api.name} says what it requires`);
  if (typeof rule !== 'function') return handler;
  return {
    ...handler,
    handle(request, call, broker) {
      if (!broker.security.authorizer) return handler.handle(request, call, broker);
      const { rights, version } = call;
      assert(rights, 'each connection has rights while ACLs are on');
      // Only handlers that respond with a value or a promise have a guard.
      const proceed = async (allowed: unknown) => handler.handle(allowed as never, call, broker) as object;
      return (rule as Guard<Api>)(request, { rights, version, broker, proceed });
    },
  };
}

const SOFTWARE_LABEL = /^[a-z\d]([a-z\d.-]*[a-z\d])?$/i;
/**
 * These are the features with the highest level served. A log directory has others too, but a client that saw them
 * would expect what they bring.
 */
const FEATURES = [
  ['group.version', 1],
  ['share.version', 2],
  ['transaction.version', 2],
] as const;

/** The connection itself responds to a version of ApiVersions that is not served. */
function apiVersions(others: readonly Api[]): ApiHandler {
  const apiKeys = [...others.filter(({ isOwn }) => !isOwn), ApiVersions]
    .sort((a, b) => a.key - b.key)
    // Older librdkafka compresses only if Produce v0 is listed, so Kafka lists it without serving it.
    .map(({ key, minVersion, maxVersion }) => ({
      apiKey: key,
      minVersion: key === Produce.key ? 0 : minVersion,
      maxVersion,
    }));
  return serve(ApiVersions, (request, { version }, { controller, clusterId: ownClusterId, config }) => {
    const { clientSoftwareName, clientSoftwareVersion, clusterId, nodeId } = request;
    if (version >= 3 && !(SOFTWARE_LABEL.test(clientSoftwareName) && SOFTWARE_LABEL.test(clientSoftwareVersion))) {
      return { errorCode: ErrorCode.INVALID_REQUEST };
    }
    // From version 5 a client may say which broker it expects at this address.
    if ((clusterId === null) !== (nodeId === -1)) return { errorCode: ErrorCode.INVALID_REQUEST };
    if (clusterId !== null && (clusterId !== ownClusterId || nodeId !== config.nodeId))
      return { errorCode: ErrorCode.REBOOTSTRAP_REQUIRED };
    const { features } = controller.image;
    const supportedFeatures = [
      { name: LEVEL_FEATURE, minVersion: Level.oldest as number, maxVersion: Level.newest as number },
    ];
    // Before version 4, clients fail on a range that begins at 0.
    if (version >= 4)
      supportedFeatures.push(...FEATURES.map(([name, maxVersion]) => ({ name, minVersion: 0, maxVersion })));
    const finalizedFeatures = [LEVEL_FEATURE, ...FEATURES.map(([name]) => name)].flatMap((name) => {
      const finalized = features.get(name);
      return finalized ? [{ name, minVersionLevel: finalized, maxVersionLevel: finalized }] : [];
    });
    // A client takes the features anew only when their epoch has risen.
    return { apiKeys, supportedFeatures, finalizedFeaturesEpoch: controller.end.offset, finalizedFeatures };
  });
}

/** A module of `apis/` exports each of its handlers. */
const HANDLERS = [
  { produce, fetch, metadata },
  groups,
  share,
  transactions,
  topics,
  logs,
  configs,
  security,
  cluster,
  erasure,
  mirrors,
  backup,
  repair,
  { trimLogs },
  { positions },
  { askBroker },
]
  .flatMap((module) => Object.values(module))
  .filter((each): each is ApiHandler => 'api' in each);

/** Every request type that is served, by its key. ApiVersions advertises exactly those that are Kafka's. */
export const API_TABLE: ReadonlyMap<number, ApiHandler> = new Map(
  [...HANDLERS, apiVersions(HANDLERS.map(({ api }) => api))].map((handler) => [
    handler.api.key,
    unhurried(guarded(audited(handler))),
  ]),
);
