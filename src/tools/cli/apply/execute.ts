// Has the brokers try a plan, and carries it out. Each step can be repeated, so a run that stops is simply run again.

import { createAcls, deleteAcls, filterOf } from '../../../client/acls.ts';
import { Resource, untilSpread } from '../../../client/admin.ts';
import { accepted, type Cluster, isRejection, Rejection, type ResponseStatus } from '../../../client/cluster.ts';
import { alterQuotas } from '../../../client/quotas.ts';
import { withNearestName } from '../../../config/unknown-keys.ts';
import type { OutboundConnection } from '../../../network/outbound-connection.ts';
import { KlammError } from '../../../platform/errors.ts';
import { groupBy, inChunks } from '../../../platform/lists.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { CreatePartitions } from '../../../protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../../protocol/messages/create-topics.ts';
import { IncrementalAlterConfigs } from '../../../protocol/messages/incremental-alter-configs.ts';
import { counted, listed } from '../../../reports/words.ts';
import { Permission } from '../../../security/acl.ts';
import { deleteTopics } from '../admin/topics.ts';
import { addReplicas } from '../cluster/replicate.ts';
import { showProgress } from '../output.ts';
import { describeEntity } from './file.ts';
import type { Plan, TopicChange } from './plan.ts';
import { TOPICS_PER_REQUEST } from './state.ts';

/** Kafka's controller takes 10,000 records in one request, and a partition or a config is one. */
const RECORDS_PER_REQUEST = 5000;
/** A topic whose partitions the broker chooses is taken to have at most this many. */
const ASSUMED_PARTITIONS = 100;
const MAX_SPREAD_MS = 3000;
const POLL_MS = 25;
const ConfigOperation = { set: 0, delete: 1 } as const;

interface Named {
  readonly name: string;
}

/** A request that changes many topics, and gives a status for each. */
interface TopicRequest<T extends Named> {
  readonly items: readonly T[];
  /** These words follow "Cannot", and come before a topic's name. */
  readonly verb: string;
  recordsOf(item: T): number;
  configsOf?(item: T): Iterable<readonly [string, string | null]>;
  send(connection: OutboundConnection, some: T[], validateOnly: boolean): Promise<(ResponseStatus & Named)[]>;
}

function creations({ createdTopics }: Plan, timeoutMs: number): TopicRequest<Plan['createdTopics'][number]> {
  return {
    items: createdTopics,
    verb: 'create the topic',
    recordsOf: ({ partitions = ASSUMED_PARTITIONS, config }) => 1 + partitions + (config?.size ?? 0),
    configsOf: ({ config }) => config ?? [],
    async send(connection, some, validateOnly) {
      const topics = some.map(({ name, partitions = -1, replicationFactor = -1, config = [] }) => ({
        name,
        numPartitions: partitions,
        replicationFactor,
        configs: [...config].map(([key, value]) => ({ name: key, value })),
      }));
      return (await connection.call(CreateTopics, { topics, timeoutMs, validateOnly })).topics;
    },
  };
}

function growths({ changedTopics }: Plan, timeoutMs: number): TopicRequest<TopicChange> {
  return {
    items: changedTopics.filter(({ partitions }) => partitions),
    verb: 'add partitions to',
    recordsOf: ({ partitions }) => partitions?.to ?? 0,
    async send(connection, some, validateOnly) {
      const topics = some.map(({ name, partitions }) => ({ name, count: partitions?.to, assignments: null }));
      return (await connection.call(CreatePartitions, { topics, timeoutMs, validateOnly })).results;
    },
  };
}

function configChanges({ changedTopics }: Plan): TopicRequest<TopicChange> {
  return {
    items: changedTopics.filter(({ config }) => config.length > 0),
    verb: 'change the configs of',
    recordsOf: ({ config }) => config.length,
    configsOf: ({ config }) => config.map(({ name, to }) => [name, to]),
    async send(connection, some, validateOnly) {
      const resources = some.map(({ name: resourceName, config }) => ({
        resourceType: Resource.topic,
        resourceName,
        configs: config.map(({ name, to }) => ({
          name,
          value: to ?? '',
          configOperation: to === null ? ConfigOperation.delete : ConfigOperation.set,
        })),
      }));
      const { responses } = await connection.call(IncrementalAlterConfigs, { resources, validateOnly });
      return responses.map((response) => ({ ...response, name: response.resourceName }));
    },
  };
}

function batchesOf<T extends Named>({ items, recordsOf }: TopicRequest<T>): T[][] {
  let [batch, records] = [0, 0];
  const batches = groupBy(items, (item) => {
    if (records + recordsOf(item) > RECORDS_PER_REQUEST) [batch, records] = [batch + 1, 0];
    records += recordsOf(item);
    return batch;
  });
  return [...batches.values()].flatMap((each) => inChunks(each, TOPICS_PER_REQUEST));
}

/** Gives the rejections. `onAccepted` hears of each other topic at once, since a later request may be lost. */
async function sendAll<T extends Named>(
  cluster: Cluster,
  request: TopicRequest<T>,
  validateOnly: boolean,
  onAccepted: (name: string) => void = () => {},
): Promise<Rejection[]> {
  const rejections: Rejection[] = [];
  for (const batch of batchesOf(request)) {
    const pending = new Map(batch.map((item) => [item.name, item]));
    await cluster.onController(async (connection) => {
      let retriable: Rejection | undefined;
      for (const status of await request.send(connection, [...pending.values()], validateOnly)) {
        const item = pending.get(status.name);
        if (!item) continue;
        const isFinal = status.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
        const rejection =
          status.errorCode === ErrorCode.NONE
            ? undefined
            : new Rejection(`${request.verb} ${item.name}`, status, { isFinal });
        if (rejection?.isRetriable) {
          retriable = rejection;
          continue;
        }
        pending.delete(item.name);
        if (rejection) {
          rejection.message = withNearestName(rejection.message, request.configsOf?.(item) ?? []);
          rejections.push(rejection);
        } else onAccepted(item.name);
      }
      if (retriable) throw retriable;
      for (const name of pending.keys()) accepted(`${request.verb} ${name}`, undefined);
    });
  }
  return rejections;
}

function changeQuotas(cluster: Cluster, { entity, config }: Plan['changedQuotas'][number], validateOnly: boolean) {
  const changes = config.map(({ name, to }) => [name, to] as const);
  return alterQuotas(cluster, entity, changes, { validateOnly }).catch((error: unknown) => {
    if (isRejection(error, 'INVALID_REQUEST'))
      error.message = `Cannot change the quotas of ${describeEntity(entity)}: ${error.reason}`;
    throw error;
  });
}

/** Gives what the brokers would reject. ACLs, replicas and deletions cannot be tried. */
export async function tryPlan(cluster: Cluster, plan: Plan): Promise<Rejection[]> {
  const timeoutMs = cluster.config.requestTimeoutMs;
  const rejections = [
    ...(await sendAll(cluster, creations(plan, timeoutMs), true)),
    ...(await sendAll(cluster, growths(plan, timeoutMs), true)),
    ...(await sendAll(cluster, configChanges(plan), true)),
  ];
  for (const change of plan.changedQuotas) {
    await changeQuotas(cluster, change, true).catch((error: unknown) => {
      if (!(error instanceof Rejection)) throw error;
      rejections.push(error);
    });
  }
  return rejections;
}

/**
 * Stops at the first step that fails. `tell` gets a sentence for what each step has done, also for a part of one.
 * Topics are deleted after all else that they could be needed for, and ACLs come last, as they may lock this user out.
 */
export async function executePlan(
  cluster: Cluster,
  plan: Plan,
  tell: (sentence: string) => Promise<void>,
): Promise<void> {
  const timeoutMs = cluster.config.requestTimeoutMs;
  const step = async (done: string, total: number, work: (onDone: (name: string) => void) => Promise<unknown>) => {
    if (total === 0) return;
    const progress = showProgress(done);
    const names: string[] = [];
    try {
      await work((name) => progress.update(names.push(name), total));
    } finally {
      progress.clear();
      if (names.length > 0) await tell(`${done} ${listed(names, 5)}.`);
    }
  };
  const onTopics = <T extends Named>(done: string, request: TopicRequest<T>): Promise<void> =>
    step(done, request.items.length, async (onDone) => {
      const rejections = await sendAll(cluster, request, false, onDone);
      if (rejections.length > 0)
        throw new KlammError('KLAMM_REFUSED', rejections.map(({ message }) => message).join('\n'));
    });

  await onTopics('Created', creations(plan, timeoutMs));
  await onTopics('Added partitions to', growths(plan, timeoutMs));
  const counts = new Map([
    ...plan.createdTopics.map(({ name }) => [name, 1] as const),
    ...plan.changedTopics.flatMap(({ name, partitions }) => (partitions ? [[name, partitions.to] as const] : [])),
  ]);
  if (counts.size > 0)
    await untilSpread(
      cluster,
      [...counts.keys()],
      ({ name, partitions }) => partitions.length >= (counts.get(name) ?? 0),
    );
  // The replicas must be in sync before a higher min.insync.replicas asks for them, or writes would fail.
  const short = plan.changedTopics.filter(({ replicationFactor }) => replicationFactor);
  await step('Added replicas to', short.length, async (onDone) => {
    for (const [factor = 0, topics] of groupBy(short, ({ replicationFactor }) => replicationFactor?.to)) {
      const names = new Set(topics.map(({ name }) => name));
      await addReplicas(cluster, (name) => names.has(name), factor);
      for (const name of names) onDone(name);
    }
  });
  await onTopics('Changed the configs of', configChanges(plan));
  await step('Changed the quotas of', plan.changedQuotas.length, async (onDone) => {
    for (const change of plan.changedQuotas) {
      await changeQuotas(cluster, change, false);
      onDone(describeEntity(change.entity));
    }
  });
  await step('Deleted', plan.deletedTopics.length, async (onDone) => {
    for (const name of plan.deletedTopics) {
      await deleteTopics(cluster, [cluster.topics.get(name) ?? []].flat());
      onDone(name);
    }
  });
  // Denials are added first and removed last, so that no moment allows what neither the old nor the new ACLs do.
  const isDenial = ({ permissionType }: Plan['addedAcls'][number]): number =>
    Number(permissionType === Permission.deny);
  await createAcls(
    cluster,
    plan.addedAcls.toSorted((a, b) => isDenial(b) - isDenial(a)),
  );
  if (plan.addedAcls.length > 0) await tell(`Added ${counted(plan.addedAcls.length, 'ACL')}.`);
  await deleteAcls(cluster, plan.removedAcls.toSorted((a, b) => isDenial(a) - isDenial(b)).map(filterOf));
  if (plan.removedAcls.length > 0) await tell(`Removed ${counted(plan.removedAcls.length, 'ACL')}.`);
}

/** Brokers learn of a change after it is acknowledged. This gives them a moment, so that the next command sees it. */
export async function untilVisible(cluster: Cluster, isVisible: () => Promise<boolean>): Promise<void> {
  const deadlineMs = cluster.clock.monotonicMs() + MAX_SPREAD_MS;
  // New ACLs may forbid this user to look, and the changes have been made all the same.
  const look = () =>
    isVisible().catch((error: unknown) => (error instanceof KlammError ? true : Promise.reject(error)));
  while (!(await look()) && cluster.clock.monotonicMs() < deadlineMs) await cluster.sleep(POLL_MS);
}
