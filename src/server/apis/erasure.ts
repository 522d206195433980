// The requests of `klamm erase`. Each needs Delete on its topics, since even a search tells where a key is.

import { knownPlaces, shortIdOf } from '../../metadata/backup-places.ts';
import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import { type ErasureOrder, encodeOrder } from '../../metadata/erasure-orders.ts';
import type { TopicImage } from '../../metadata/image.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Call } from '../../network/request-handler.ts';
import { messageOf } from '../../platform/errors.ts';
import { inNameOrder } from '../../platform/lists.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { ReachBackups } from '../../protocol/backup-messages.ts';
import {
  DescribeErasures,
  FindErasable,
  ForgetErasure,
  MAX_DIGESTS_PER_ORDER,
  OrderErasure,
} from '../../protocol/erasure-messages.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { addTally, Findings, hasRemotePart, noCount } from '../../replication/erasure/findings.ts';
import type { Partition } from '../../replication/partition.ts';
import { DIGEST_BYTES, type Erasure, EVERYTHING, SALT_BYTES } from '../../storage/cleaner/erasure.ts';
import type { PurgeRule, PurgeTally } from '../../storage/cleaner/purge-filter.ts';
import { purgeLog } from '../../storage/manager/purge.ts';
import type { CopyOwner } from '../../storage/manager/side-copy-purger.ts';
import { type BrokerContext, serve } from '../context.ts';
import { awaitCut, forgetOrder, storeOrder } from '../erasure-ordering.ts';

/** A search responds after the partition in which this much time has passed, so that the client can show progress. */
const SEARCH_MS = 2000;
const MAX_NAMED_TOPICS = 10;

type Digests = Pick<ErasureOrder, 'salt' | 'keys' | 'headers'>;

/** Checks a request's digests, and copies them out of the connection's buffer. */
function digestsOf({ salt, keys, headers }: Digests): Digests {
  const count = (keys.length + headers.length) / DIGEST_BYTES;
  const isWhole = salt.length === SALT_BYTES && keys.length % DIGEST_BYTES === 0 && Number.isInteger(count);
  if (isWhole && count > 0 && count <= MAX_DIGESTS_PER_ORDER) {
    return { salt: Buffer.from(salt), keys: Buffer.from(keys), headers: Buffer.from(headers) };
  }
  const wanted = `a salt of ${SALT_BYTES} bytes, and 1 to ${MAX_DIGESTS_PER_ORDER} digests of ${DIGEST_BYTES}`;
  throw new ApiError(ErrorCode.INVALID_REQUEST, `An erasure needs ${wanted}.`);
}

/** Null stands for all topics. A topic that the user may not describe is named only if the user has named it. */
function topicsOf(names: readonly string[] | null, { rights }: Call, { controller }: BrokerContext): TopicImage[] {
  const { topics } = controller.image;
  const wanted = names ? [...new Set(names)] : [...topics.keys()].filter((name) => !isInternalTopic(name));
  const isVisible = (name: string): boolean => rights?.has('Describe', 'Topic', name) !== false;
  const denied = wanted.filter((name) => rights?.allows('Delete', 'Topic', name) === false || !isVisible(name));
  if (denied.length > 0) {
    const shown = denied.filter((name) => names || isVisible(name)).slice(0, MAX_NAMED_TOPICS);
    const all = [...shown, ...(shown.length < denied.length ? ['other topics'] : [])].join(', ');
    const advice = names ? 'Ask for an ACL.' : 'Ask for an ACL, or name the topics with --topic.';
    throw new ApiError(ErrorCode.TOPIC_AUTHORIZATION_FAILED, `This user lacks Delete on ${all}. ${advice}`);
  }
  const found = wanted.map((name) => {
    const topic = topics.get(name);
    if (isInternalTopic(name))
      throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, `${name} is internal, and exempt from erasure.`);
    if (!topic) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `There is no topic ${name}.`);
    return topic;
  });
  return found.sort(inNameOrder);
}

function topicNamesOf({ ends }: ErasureOrder, { controller }: BrokerContext): string[] {
  return [...ends.keys()].flatMap((id) => controller.image.topicsById.get(id)?.name ?? []);
}

function summaryOf({ id, orderedAtMs, user, keys, headers }: Omit<ErasureOrder, 'ends'>, topics: string[]) {
  return {
    id,
    orderedAtMs,
    user,
    topics,
    keyCount: keys.length / DIGEST_BYTES,
    headerCount: headers.length / DIGEST_BYTES,
  };
}

/** Brokers ask one another whether an order is finished. */
function maySee(order: ErasureOrder, { rights }: Call, broker: BrokerContext, { isForBrokers = true } = {}): boolean {
  if (!rights || (isForBrokers && rights.has('ClusterAction', 'Cluster'))) return true;
  const names = topicNamesOf(order, broker);
  // An order whose topics are all deleted must not become everybody's.
  if (names.length === 0) return order.user === rights.principal || rights.has('Alter', 'Cluster');
  return names.every((name) => rights.has('Delete', 'Topic', name) && rights.has('Describe', 'Topic', name));
}

function orderOf(id: Uuid, call: Call, broker: BrokerContext, options?: { isForBrokers: boolean }): ErasureOrder {
  const order = broker.eraser.orders.byId.get(id);
  if (!order)
    throw new ApiError(ErrorCode.RESOURCE_NOT_FOUND, 'There is no such order. `klamm erase --list` shows them.');
  if (maySee(order, call, broker, options)) return order;
  throw new ApiError(ErrorCode.TOPIC_AUTHORIZATION_FAILED, "This user lacks Delete on one of the order's topics.");
}

export const orderErasure = serve(OrderErasure, async (request, call, broker) => {
  try {
    const { id, validateOnly } = request;
    const digests = digestsOf(request);
    // Another broker may have created a topic or elected a leader a moment ago. A change first reads all of that.
    if (!validateOnly) await broker.controller.change(() => ({ records: [], result: undefined }));
    const topics = topicsOf(request.topics, call, broker);
    const user = call.rights?.principal ?? (call.user === undefined ? null : `User:${call.user}`);
    const orderedAtMs = Math.floor(broker.machine.clock.wallMs());
    const given = { id, ...digests, user, orderedAtMs, isForAllTopics: request.topics === null };
    if (validateOnly)
      return {
        orders: [
          summaryOf(
            given,
            topics.map(({ name }) => name),
          ),
        ],
      };
    if (id === ZERO_UUID) throw new ApiError(ErrorCode.INVALID_REQUEST, 'An order needs an id.');
    const forgotten = broker.eraser.orders.byId.has(id) ? [] : await storeOrder(given, topics, call, broker);
    const order = broker.eraser.orders.byId.get(id);
    if (!order?.keys.equals(digests.keys) || !order.headers.equals(digests.headers)) {
      throw new ApiError(ErrorCode.DUPLICATE_RESOURCE, 'Another order has this id.');
    }
    await awaitCut(order, broker);
    return {
      orders: [
        summaryOf(
          order,
          topics.map(({ name }) => name),
        ),
      ],
      forgotten,
    };
  } catch (error) {
    return rejectionOf(error);
  }
});

export const describeErasures = serve(DescribeErasures, ({ id, listsStore }, call, broker) => {
  const summarise = (order: ErasureOrder) => summaryOf(order, topicNamesOf(order, broker));
  try {
    const { orders } = broker.eraser;
    if (id === ZERO_UUID)
      return { orders: [...orders.byId.values()].filter((order) => maySee(order, call, broker)).map(summarise) };
    const order = orderOf(id, call, broker);
    return { orders: [summarise(order)], brokerIds: brokerIdsOf(broker), ...broker.eraser.statusOf(order, listsStore) };
  } catch (error) {
    return rejectionOf(error);
  }
});

export const forgetErasure = serve(ForgetErasure, async ({ id }, call, broker) => {
  try {
    await forgetOrder(orderOf(id, call, broker, { isForBrokers: false }), broker);
    return {};
  } catch (error) {
    return rejectionOf(error);
  }
});

export const reachBackups = serve(ReachBackups, async ({ id }, call, broker) => {
  const { controller, backups } = broker;
  try {
    // Another broker may have stored the order, or a place, a moment ago.
    await controller.change(() => ({ records: [], result: undefined }));
    const order = orderOf(id, call, broker, { isForBrokers: false });
    const places = knownPlaces(controller.image).map(async (place) => {
      if (place.orders.includes(shortIdOf(id))) return { ...place, isReached: true };
      if (!backups?.isAt(place)) return place;
      return backups.reach(place).then(
        () => ({ ...place, isReached: true }),
        (error: unknown) => ({ ...place, failure: messageOf(error) }),
      );
    });
    return { order: Buffer.from(places.length > 0 ? encodeOrder(order) : ''), places: await Promise.all(places) };
  } catch (error) {
    return rejectionOf(error);
  }
});

/** One request's search, which changes nothing. */
class Search extends Findings {
  readonly matched = new Set<number>();
  readonly #rule: PurgeRule;
  readonly #broker: BrokerContext;

  constructor(digests: Digests, broker: BrokerContext) {
    super();
    const erasure: Erasure = { id: ZERO_UUID, ...digests, ...EVERYTHING };
    this.#rule = { belowOffset: 0, erasures: [erasure] };
    this.#broker = broker;
  }

  async inCopies(topics: readonly TopicImage[], isForAllTopics: boolean): Promise<void> {
    const { copyPurger, storage, controller } = this.#broker;
    const [ids, names] = [new Set(topics.map(({ id }) => id)), new Set(topics.map(({ name }) => name))];
    const isUnknown = ({ topicId = ZERO_UUID }: CopyOwner): boolean => !controller.image.topicsById.has(topicId);
    const ruleOf = (owner: CopyOwner): PurgeRule | undefined => {
      const isWanted = isUnknown(owner) ? isForAllTopics || names.has(owner.topic) : ids.has(owner.topicId as Uuid);
      return isWanted ? this.#rule : undefined;
    };
    for (const copy of await copyPurger.purge({ topics: names, ruleOf, dryRun: true })) {
      this[isUnknown(copy.owner) ? 'addUnknownCopy' : 'addCopy'](copy, 0);
      if ('tally' in copy) for (const place of copy.tally.matched) this.matched.add(place);
    }
    this.addOfflineDirectories(storage);
  }

  async inReplica(partition: Partition): Promise<void> {
    const { tiers, eraser } = this.#broker;
    const [{ stored }, log, rule] = [partition, this.addReplica(partition), this.#rule];
    if (!stored || !log) return;
    await this.#count(partition, 'disk', async () => {
      const purge = { rule, fromOffset: 0, limitOffset: Infinity, dryRun: true };
      const { segments, damaged } = await eraser.turns.search.run(() => purgeLog(stored, purge));
      this.addDamage(partition, damaged);
      return segments.flatMap(({ pieces }) => pieces.map(({ tally }) => tally));
    });
    if (!partition.isAssignedLeader || !hasRemotePart(log)) return;
    await this.#count(partition, 'store', async () => {
      if (!tiers) throw new Error('Remote storage is off on this broker.');
      const erase = () => tiers.erase(log, { erasures: rule.erasures, dryRun: true, signal: log.closing });
      const { erased, matched, unreached } = await eraser.turns.search.run(erase);
      for (const message of unreached)
        this.addObstacle(partition, { cause: 'store-unreached', message, isRetriable: false });
      return [{ erased, matched, superseded: 0 }];
    });
  }

  async #count(
    partition: Partition,
    place: 'disk' | 'store',
    search: () => Promise<Pick<PurgeTally, 'erased' | 'matched' | 'superseded'>[]>,
  ): Promise<void> {
    const count = noCount();
    try {
      for (const tally of await search()) {
        addTally(count, tally, 0);
        for (const each of tally.matched) this.matched.add(each);
      }
      this.addPlace(partition, place, count);
    } catch (error) {
      const message = `The search has failed: ${messageOf(error)}`;
      this.addObstacle(partition, { cause: `${place}-failed`, message, isRetriable: true });
    }
  }
}

const brokerIdsOf = ({ controller, config }: BrokerContext): number[] =>
  controller.cluster ? [...controller.image.brokers.keys()] : [config.nodeId];

export const findErasable = serve(FindErasable, async (request, call, broker) => {
  const { replicas, machine } = broker;
  try {
    const search = new Search(digestsOf(request), broker);
    const topics = topicsOf(request.topics, call, broker);
    if (request.isForAllTopics) topicsOf(null, call, broker);
    const partitions = topics.flatMap(({ id }) => replicas.byId.get(id)?.partitions ?? []);
    const deadlineMs = machine.clock.monotonicMs() + SEARCH_MS;
    let nextCursor = Math.max(0, request.cursor);
    if (nextCursor === 0) await search.inCopies(topics, request.isForAllTopics);
    for (const partition of partitions.slice(nextCursor)) {
      await search.inReplica(partition);
      nextCursor++;
      if (machine.clock.monotonicMs() > deadlineMs) break;
    }
    return {
      ...search,
      brokerIds: brokerIdsOf(broker),
      matched: [...search.matched],
      nextCursor,
      partitionCount: partitions.length,
    };
  } catch (error) {
    return rejectionOf(error);
  }
});
