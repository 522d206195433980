// Turns a client's request into a stored order, and keeps the stored orders within their limits.

import { forgottenOrderRecords } from '../metadata/backup-places.ts';
import {
  type ErasureOrder,
  encodeOrder,
  forgettingRecords,
  type OrderedEnd,
  storingRecords,
} from '../metadata/erasure-orders.ts';
import type { TopicImage } from '../metadata/image.ts';
import { soleLeaderRecord } from '../metadata/partition.ts';
import type { MetadataRecord } from '../metadata/records.ts';
import { groupBy, sumOf } from '../platform/lists.ts';
import { shortened } from '../platform/logger.ts';
import { sleep, withTimeout } from '../platform/time/clock.ts';
import type { Uuid } from '../platform/uuid.ts';
import { DescribeErasures } from '../protocol/erasure-messages.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { OffsetForLeaderEpoch } from '../protocol/messages/offset-for-leader-epoch.ts';
import { type Actor, audit } from '../security/audit.ts';
import type { BrokerContext } from './context.ts';

const MAX_ORDERS = 1000;
const MAX_STORED_BYTES = 32 << 20;
const PEER_TIMEOUT_MS = 3000;
/** This is time enough to replace a leader that is cut off from etcd, and less than a client waits for a response. */
const MAX_CUT_WAIT_MS = 15_000;
const CUT_POLL_MS = 100;

/** Resolves to the ends that the leaders tell, by the partitions' names. */
async function askLeaders(topics: readonly TopicImage[], broker: BrokerContext): Promise<Map<string, OrderedEnd>> {
  const { replicas, machine } = broker;
  const ends = new Map<string, OrderedEnd>();
  const all = topics.flatMap(({ name, partitions }) =>
    partitions.map(({ leader, leaderEpoch }, partition) => ({ topic: name, partition, leader, leaderEpoch })),
  );
  const ask = async ([leader, led]: [number, typeof all]): Promise<void> => {
    for (const { topic, partition: index } of leader === replicas.nodeId ? led : []) {
      const partition = replicas.byName.get(topic)?.partitions[index];
      const endOffset = partition?.isAssignedLeader ? partition.stored?.log?.logEndOffset : undefined;
      if (partition && endOffset !== undefined)
        ends.set(partition.name, { endOffset, leaderEpoch: partition.image.leaderEpoch });
    }
    if (leader === replicas.nodeId || leader < 0 || !replicas.replication) return;
    const asked = [...groupBy(led, ({ topic }) => topic)].map(([topic, own]) => {
      return { topic, partitions: own.map((each) => ({ ...each, currentLeaderEpoch: each.leaderEpoch })) };
    });
    const call = replicas.replication.peers.call(leader, OffsetForLeaderEpoch, 4, { topics: asked });
    const response = await withTimeout(machine.clock, PEER_TIMEOUT_MS, call, () => undefined).catch(() => undefined);
    for (const { topic, partitions } of response?.topics ?? []) {
      for (const { partition, errorCode, endOffset, leaderEpoch } of partitions) {
        if (errorCode === ErrorCode.NONE && endOffset >= 0)
          ends.set(`${topic}-${partition}`, { endOffset, leaderEpoch });
      }
    }
  };
  await Promise.all([...groupBy(all, ({ leader }) => leader)].map(ask));
  return ends;
}

/**
 * A leader that has yet to hear of an order's new epoch still writes in the old one, which the order covers. So the
 * order is confirmed only once each such partition's leader has heard of it, or is replaced by one that has.
 */
export async function awaitCut({ ends, orderedAtMs }: ErasureOrder, broker: BrokerContext): Promise<void> {
  const { controller, machine } = broker;
  const { clock } = machine;
  const deadlineMs = clock.monotonicMs() + MAX_CUT_WAIT_MS - Math.max(0, clock.wallMs() - orderedAtMs);
  let waiting = [...ends].flatMap(([id, own]) =>
    own.flatMap(({ endOffset, leaderEpoch }, index) => (endOffset === 0 && leaderEpoch > 0 ? { id, index } : [])),
  );
  while (waiting.length > 0 && clock.monotonicMs() < deadlineMs) {
    const { topicsById } = controller.image;
    const topics = [...new Set(waiting.map(({ id }) => id))].flatMap((id) => topicsById.get(id) ?? []);
    const told = await askLeaders(topics, broker);
    waiting = waiting.filter(({ id, index }) => {
      const topic = topicsById.get(id);
      const toldEpoch = told.get(`${topic?.name}-${index}`)?.leaderEpoch ?? -1;
      return (topic?.partitions[index]?.leader ?? -1) >= 0 && toldEpoch < (ends.get(id)?.[index]?.leaderEpoch ?? 0);
    });
    if (waiting.length > 0) await sleep(clock, CUT_POLL_MS);
  }
}

/** Gives the cause unless every replica has carried the order out. */
async function whyUnfinished(order: ErasureOrder, broker: BrokerContext): Promise<string | undefined> {
  const { controller, replicas, eraser, machine } = broker;
  const partitions = [...order.ends.keys()].flatMap((id) => controller.image.topicsById.get(id)?.partitions ?? []);
  if (partitions.some(({ leader }) => leader < 0)) return 'a partition has no leader';
  for (const id of new Set(partitions.flatMap((partition) => partition.replicas))) {
    const call = id === replicas.nodeId ? undefined : replicas.replication?.peers.call(id, DescribeErasures, 0, order);
    const status = call
      ? await withTimeout(machine.clock, PEER_TIMEOUT_MS, call, () => undefined).catch(() => undefined)
      : { ...eraser.statusOf(order), errorCode: ErrorCode.NONE };
    if (status?.errorCode !== ErrorCode.NONE) return `broker ${id} is down, or of a release that cannot erase`;
    if (status.isWorking || status.obstacles.length > 0) return `broker ${id} has not finished it`;
  }
  return undefined;
}

export async function forgetOrder(order: ErasureOrder, broker: BrokerContext): Promise<void> {
  const cause = await whyUnfinished(order, broker);
  if (cause) {
    const message = `The order ${order.id} must stay, since ${cause}. See klamm erase --receipt ${order.id}.`;
    throw new ApiError(ErrorCode.POLICY_VIOLATION, message);
  }
  await broker.controller.change((image) => ({
    records: [...forgettingRecords(image, order.id), ...forgottenOrderRecords(image, order.id)],
    result: undefined,
  }));
  broker.machine.logger.info(`The order to erase ${order.id} is forgotten.`, { event: 'erasure', order: order.id });
}

function hasRoom({ eraser: { orders } }: BrokerContext, sizeBytes: number): boolean {
  const ids = [...orders.byId.keys()];
  return ids.length < MAX_ORDERS && sumOf(ids, (id) => orders.sizeOf(id)) + sizeBytes <= MAX_STORED_BYTES;
}

/**
 * An order outlives its work, so that an old copy of a directory is erased too. The oldest go when there is no room.
 */
async function makeRoom(sizeBytes: number, broker: BrokerContext): Promise<Uuid[]> {
  const forgotten: Uuid[] = [];
  for (const order of broker.eraser.orders.byId.values()) {
    if (hasRoom(broker, sizeBytes)) break;
    await forgetOrder(order, broker).catch((error: unknown) => {
      if (!(error instanceof ApiError)) throw error;
      const limit = `The metadata keeps at most ${MAX_ORDERS} orders, of ${MAX_STORED_BYTES >> 20} MiB in all.`;
      throw new ApiError(error.errorCode, `${limit} ${error.message}`);
    });
    forgotten.push(order.id);
  }
  return forgotten;
}

/** Resolves, once the order is stored, to the orders that have made room for it. */
export async function storeOrder(
  given: Omit<ErasureOrder, 'ends'>,
  topics: readonly TopicImage[],
  actor: Actor,
  broker: BrokerContext,
): Promise<Uuid[]> {
  const { controller, eraser, machine } = broker;
  const counts = topics.map(({ partitions }) => partitions.length);
  const told = await askLeaders(topics, broker);
  const draft = (): { order: ErasureOrder; fences: MetadataRecord[] } => {
    const fences: MetadataRecord[] = [];
    const ends = topics.flatMap(({ id, name }, place) => {
      const partitions = controller.image.topicsById.get(id)?.partitions.slice(0, counts[place]);
      const own = partitions?.map(({ leader, leaderEpoch }, index): OrderedEnd => {
        const end = told.get(`${name}-${index}`);
        if (end?.leaderEpoch === leaderEpoch) return end;
        // A partition with no leader is in an epoch that has no records.
        if (leader < 0) return { endOffset: 0, leaderEpoch };
        // A new epoch parts the earlier writes from the later where the leader does not tell its end.
        fences.push({ ...soleLeaderRecord(id, index, leader), isr: null });
        return { endOffset: 0, leaderEpoch: leaderEpoch + 1 };
      });
      return own ? [[id, own] as const] : [];
    });
    return { order: { ...given, ends: new Map(ends) }, fences };
  };
  const sizeBytes = encodeOrder(draft().order).length;
  const forgotten = await makeRoom(sizeBytes, broker);
  await controller.change(() => {
    if (eraser.orders.byId.has(given.id)) return { records: [], result: undefined };
    // The client tries again, and makes room again.
    if (!hasRoom(broker, sizeBytes))
      throw new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'Another order has taken the room.');
    const { order, fences } = draft();
    return { records: [...fences, ...storingRecords(order)], result: undefined };
  });
  // The keys are what is to be forgotten, so the log never has them.
  const scope = given.isForAllTopics ? 'all topics' : shortened(topics.map(({ name }) => name).join(', '));
  audit(machine.logger, actor, [
    { event: 'erasure', text: `ordered the erasure ${given.id} in ${scope}`, fields: { order: given.id } },
  ]);
  return forgotten;
}
