import { LEVEL_FEATURE } from '../metadata/records.ts';
import { assert } from '../platform/errors.ts';
import type { Api } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { CLUSTER_RULES } from './access/cluster-rules.ts';
import { GROUP_RULES } from './access/group-rules.ts';
import type { Guard, Rule } from './access/rule.ts';
import { TOPIC_RULES } from './access/topic-rules.ts';
import { TRANSACTION_RULES } from './access/transaction-rules.ts';
import { CLUSTER_HANDLERS } from './apis/cluster.ts';
import { CONFIG_HANDLERS } from './apis/configs.ts';
import { GROUP_HANDLERS } from './apis/groups.ts';
import { LOG_HANDLERS } from './apis/logs.ts';
import { metadata } from './apis/metadata.ts';
import { REPAIR_HANDLERS } from './apis/repair.ts';
import { SECURITY_HANDLERS } from './apis/security.ts';
import { TOPIC_HANDLERS } from './apis/topics.ts';
import { TRANSACTION_HANDLERS } from './apis/transactions.ts';
import { type ApiHandler, serve } from './context.ts';
import { fetch } from './fetch/fetch.ts';
import { produce } from './produce/produce.ts';

/** What each type of request requires. The table of handlers cannot be built if a type is missing here. */
const RULES = { ...CLUSTER_RULES, ...TOPIC_RULES, ...GROUP_RULES, ...TRANSACTION_RULES };

/** Without ACLs a request goes straight to its handler. */
function guarded(handler: ApiHandler): ApiHandler {
  const rule = (RULES as Record<string, Rule | undefined>)[handler.api.name];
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
      return (rule as unknown as Guard<Api>)(request, { rights, version, broker, proceed });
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
  ['transaction.version', 2],
] as const;

/** The connection itself responds to a version of ApiVersions that is not served. */
function apiVersions(others: readonly Api[]): ApiHandler {
  const apiKeys = [...others, ApiVersions]
    .sort((a, b) => a.key - b.key)
    // Older librdkafka compresses only if Produce v0 is listed, so Kafka lists it without serving it.
    .map(({ key, minVersion, maxVersion }) => ({
      apiKey: key,
      minVersion: key === Produce.key ? 0 : minVersion,
      maxVersion,
    }));
  return serve(ApiVersions, ({ clientSoftwareName, clientSoftwareVersion }, { version }, { controller }) => {
    if (version >= 3 && !(SOFTWARE_LABEL.test(clientSoftwareName) && SOFTWARE_LABEL.test(clientSoftwareVersion))) {
      return { errorCode: ErrorCode.INVALID_REQUEST };
    }
    const { level, features } = controller.image;
    const supportedFeatures = [{ name: LEVEL_FEATURE, minVersion: level, maxVersion: level }];
    // Before version 4, clients fail on a range that begins at 0.
    if (version >= 4)
      supportedFeatures.push(...FEATURES.map(([name, maxVersion]) => ({ name, minVersion: 0, maxVersion })));
    const finalizedFeatures = [LEVEL_FEATURE, ...FEATURES.map(([name]) => name)].flatMap((name) => {
      const finalized = features.get(name);
      return finalized ? [{ name, minVersionLevel: finalized, maxVersionLevel: finalized }] : [];
    });
    return { apiKeys, supportedFeatures, finalizedFeaturesEpoch: 0, finalizedFeatures };
  });
}

const KAFKA_HANDLERS: readonly ApiHandler[] = [
  produce,
  fetch,
  metadata,
  ...GROUP_HANDLERS,
  ...TRANSACTION_HANDLERS,
  ...TOPIC_HANDLERS,
  ...LOG_HANDLERS,
  ...CONFIG_HANDLERS,
  ...SECURITY_HANDLERS,
  ...CLUSTER_HANDLERS,
];

/** Every request type that is served, by its key. ApiVersions advertises exactly those that are Kafka's. */
export const API_TABLE: ReadonlyMap<number, ApiHandler> = new Map(
  [...KAFKA_HANDLERS, ...REPAIR_HANDLERS, apiVersions(KAFKA_HANDLERS.map(({ api }) => api))].map((handler) => [
    handler.api.key,
    guarded(handler),
  ]),
);
