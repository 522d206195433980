import { guarded } from './access/rules.ts';
import type { ApiHandler } from './api-handler.ts';
import { apiVersions } from './apis/api-versions.ts';
import { CLUSTER_HANDLERS } from './apis/cluster.ts';
import { CONFIG_HANDLERS } from './apis/configs.ts';
import { GROUP_HANDLERS } from './apis/groups.ts';
import { LOG_HANDLERS } from './apis/logs.ts';
import { metadata } from './apis/metadata.ts';
import { REPAIR_HANDLERS } from './apis/repair.ts';
import { SECURITY_HANDLERS } from './apis/security.ts';
import { TOPIC_HANDLERS } from './apis/topics.ts';
import { TRANSACTION_HANDLERS } from './apis/transactions.ts';
import { fetch } from './fetch/fetch.ts';
import { produce } from './produce/produce.ts';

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
