// Orders an erasure, and asks every broker what it has found or removed. No broker knows that for the others.

import { KlammError } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import { backoffMs } from '../platform/time/clock.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ReachBackups } from '../protocol/backup-messages.ts';
import { DescribeErasures, FindErasable, ForgetErasure, OrderErasure } from '../protocol/erasure-messages.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { type Cluster, isRetriable, Rejection, type ResponseStatus } from './cluster.ts';
import { inOrder, nameOf } from './leaders.ts';

const FIRST_POLL_MS = 20;
const MAX_POLL_MS = 500;
/** An obstacle that a broker expects to overcome is waited for this long, before the receipt names it. */
const RETRY_WAIT_MS = 5000;
/** A broker responds to a search only when it has read a whole partition. */
const SEARCH_HELD_MS = 24 * 3_600_000;

type Status = ResponseBodyOf<typeof DescribeErasures>;
type Report = Pick<Status, 'brokerIds' | 'places' | 'obstacles' | 'tiered'>;
export type OrderSummary = Status['orders'][number];
export type Place = Status['places'][number] & { readonly broker: number };

export interface Unreached {
  readonly broker: number | null;
  readonly topic: string | null;
  readonly partition: number | null;
  readonly cause: string;
  readonly message: string;
}

export interface Findings {
  readonly places: Place[];
  readonly unreached: Unreached[];
}

export interface Wanted {
  /** Null stands for all but the internal topics. */
  readonly topics: readonly string[] | null;
  readonly salt: Buffer;
  readonly keys: Buffer;
  readonly headers: Buffer;
}

type Absence = 'broker-down' | 'old-release';

const ABSENCES: Readonly<Record<Absence, string>> = {
  'broker-down':
    'It is down or does not respond. Once an erasure is ordered, the broker erases before it serves again.',
  'old-release': 'It is of a release that cannot erase, and goes on serving these records. Upgrade it.',
};

const MAY_HAVE_COPIES =
  'It has no replica of these topics, but cannot be asked whether it has kept one from before. Start it on this release, or unregister it if its disk is gone.';

async function ask<A extends Api>(
  cluster: Cluster,
  broker: number,
  api: A,
  body: RequestBodyOf<A>,
  heldMs = 0,
): Promise<ResponseBodyOf<A> | Absence> {
  try {
    return (await cluster.callOwn(broker, api, body, heldMs)) ?? 'old-release';
  } catch (error) {
    if (!isRetriable(error)) throw error;
    return 'broker-down';
  }
}

function expectSuccess(what: string, status: ResponseStatus): void {
  const isFinal = status.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  if (status.errorCode !== ErrorCode.NONE) throw new Rejection(what, status, { isFinal });
}

function askAny<A extends Api>(
  cluster: Cluster,
  what: string,
  api: A,
  body: RequestBodyOf<A>,
): Promise<ResponseBodyOf<A>> {
  return cluster.retrying(async (failures) => {
    if (failures > 0) await cluster.refresh([]);
    const absences = new Set<Absence>();
    for (const broker of [...cluster.brokers.keys()]) {
      const response = await ask(cluster, broker, api, body);
      if (typeof response === 'string') absences.add(response as Absence);
      else {
        expectSuccess(what, response as ResponseStatus);
        return response;
      }
    }
    if (!absences.has('old-release')) throw new KlammError('KLAMM_UNREACHABLE', `Cannot ${what}: no broker responds.`);
    const cause = 'the brokers that respond are Kafka, or a release of Klamm that cannot erase';
    throw new KlammError(
      'KLAMM_UNSUPPORTED',
      `Cannot ${what}: ${cause}. Nothing was changed. Run this release on them.`,
    );
  });
}

export async function listOrders(cluster: Cluster): Promise<OrderSummary[]> {
  return (await askAny(cluster, 'list the orders to erase', DescribeErasures, { id: ZERO_UUID })).orders;
}

export async function describeOrder(cluster: Cluster, id: Uuid): Promise<OrderSummary> {
  return (await askAny(cluster, `describe the order ${id}`, DescribeErasures, { id })).orders[0] as OrderSummary;
}

export async function forgetOrder(cluster: Cluster, id: Uuid): Promise<void> {
  await askAny(cluster, `forget the order ${id}`, ForgetErasure, { id });
}

export function reachBackups(cluster: Cluster, id: Uuid): Promise<ResponseBodyOf<typeof ReachBackups>> {
  return askAny(cluster, `bring the order ${id} to the backups`, ReachBackups, { id });
}

export function orderErasure(cluster: Cluster, id: Uuid, wanted: Wanted): Promise<ResponseBodyOf<typeof OrderErasure>> {
  return askAny(cluster, 'erase', OrderErasure, { id, ...wanted });
}

function expectAny(reports: ReadonlyMap<number, Report>, advice: string): void {
  if (reports.size > 0) return;
  throw new KlammError('KLAMM_UNREACHABLE', `No broker responds, so those that are down cannot be listed. ${advice}`);
}

/** Joins the brokers' reports, and adds what none of them can know: who is absent, and whose store nobody has done. */
function findingsOf(
  cluster: Cluster,
  topics: readonly string[],
  reports: ReadonlyMap<number, Report>,
  absences: ReadonlyMap<number, Absence>,
): Findings {
  const absenceOf = (broker: number) => absences.get(broker) ?? (reports.has(broker) ? undefined : 'broker-down');
  const unreached: Unreached[] = [...reports].flatMap(([broker, { obstacles }]) =>
    obstacles.map(({ topic, partition, cause, message }) => {
      return { broker, topic, partition: topic === null ? null : partition, cause, message };
    }),
  );
  for (const topic of topics) {
    for (const { partitionIndex: partition, replicaNodes } of cluster.topics.get(topic)?.partitions ?? []) {
      for (const broker of replicaNodes) {
        const cause = absenceOf(broker);
        if (cause) unreached.push({ broker, topic, partition, cause, message: ABSENCES[cause] });
      }
    }
  }
  const registered = [...reports.values()].flatMap(({ brokerIds }) => brokerIds);
  // A replica may have been moved off a broker while it was down.
  for (const broker of new Set([...registered, ...absences.keys()])) {
    const cause = absenceOf(broker);
    if (cause && !unreached.some((each) => each.broker === broker && each.cause === cause))
      unreached.push({ broker, topic: null, partition: null, cause, message: MAY_HAVE_COPIES });
  }
  const tiered = [...reports.values()].flatMap((report) => report.tiered);
  const covered = new Set(tiered.filter(({ isLeader }) => isLeader).map(nameOf));
  for (const { topic, partition } of tiered) {
    if (covered.size === covered.add(nameOf({ topic, partition })).size) continue;
    const message = 'Only a leader of this release erases from the remote store, and the partition has none.';
    unreached.push({ broker: null, topic, partition, cause: 'no-leader', message });
  }
  const all = [...reports].flatMap(([broker, report]) => report.places.map((place) => ({ broker, ...place })));
  // Each of a partition's leaders tells all that the store has lost so far.
  const inStore = all.filter(({ place }) => place === 'store').sort((a, b) => a.records - b.records);
  const latest = new Map(inStore.map((place) => [nameOf(place), place]));
  const places = [...all.filter(({ place }) => place !== 'store'), ...latest.values()];
  return { places: places.sort((a, b) => inOrder(a, b) || a.broker - b.broker), unreached };
}

/** Counts what an order would remove. `matched` has the places of the digests that name any record. */
export async function findErasable(
  cluster: Cluster,
  wanted: Wanted,
  onProgress: (done: number, total: number) => void,
): Promise<Findings & { topics: string[]; matched: Set<number> }> {
  const what = 'search for the records';
  const { orders } = await askAny(cluster, what, OrderErasure, { ...wanted, validateOnly: true });
  const { topics } = orders[0] as OrderSummary;
  await cluster.describe(topics);
  const [reports, absences, matched] = [new Map<number, Report>(), new Map<number, Absence>(), new Set<number>()];
  const brokers = [...cluster.brokers.keys()];
  let done = 0;
  const search = async (broker: number): Promise<void> => {
    const parts: Report[] = [];
    for (let cursor = 0, count = 1; cursor < count; ) {
      const body = { ...wanted, topics, isForAllTopics: wanted.topics === null, cursor };
      const response = await ask(cluster, broker, FindErasable, body, SEARCH_HELD_MS);
      if (typeof response === 'string') return void absences.set(broker, response);
      expectSuccess(what, response);
      parts.push(response);
      for (const place of response.matched) matched.add(place);
      done += response.nextCursor - cursor;
      [cursor, count] = [response.nextCursor, response.partitionCount];
      onProgress(done, count * brokers.length);
    }
    const [places, obstacles] = [parts.flatMap((part) => part.places), parts.flatMap((part) => part.obstacles)];
    const brokerIds = parts.at(-1)?.brokerIds ?? [];
    reports.set(broker, { brokerIds, places, obstacles, tiered: parts.flatMap((part) => part.tiered) });
  };
  await Promise.all(brokers.map(search));
  expectAny(reports, 'Nothing was changed.');
  return { topics, matched, ...findingsOf(cluster, topics, reports, absences) };
}

export interface ErasureProgress {
  readonly unreadBytes: number;
  readonly removedCount: number;
  /** These brokers have stopped responding, and are waited for. */
  readonly awaitedBrokers: readonly number[];
}

/**
 * Resolves once no broker has any more to do for an order. A broker that is down from the start is not waited for, and
 * one that goes away is for `waitMs`.
 */
export async function awaitErasure(
  cluster: Cluster,
  { id, topics: ordered }: Pick<OrderSummary, 'id' | 'topics'>,
  waitMs: number,
  onProgress: (progress: ErasureProgress) => void,
): Promise<Findings> {
  const { clock } = cluster;
  const [statuses, absences] = [new Map<number, Status>(), new Map<number, Absence>()];
  const awaySinceMs = new Map<number, number>();
  let [topics, workedAtMs, wasCalm] = [ordered, clock.monotonicMs(), false];
  const relisted = new Set<number>();
  const poll = async (broker: number): Promise<void> => {
    // A deposed leader can upload until it has heard of the order, so the store is listed again once all are done.
    const listsStore = wasCalm && !relisted.has(broker);
    const response = await ask(cluster, broker, DescribeErasures, { id, listsStore });
    // A broker may not have heard of the order yet.
    if (typeof response !== 'string' && response.errorCode !== ErrorCode.RESOURCE_NOT_FOUND) {
      expectSuccess(`follow the order ${id}`, response);
      statuses.set(broker, response);
      if (listsStore) relisted.add(broker);
      topics = response.orders[0]?.topics ?? topics;
      for (const map of [absences, awaySinceMs]) map.delete(broker);
      return;
    }
    const last = statuses.get(broker);
    if (last && !last.isWorking && last.obstacles.length === 0) return;
    absences.set(broker, response === 'old-release' ? response : 'broker-down');
    if (!awaySinceMs.has(broker)) awaySinceMs.set(broker, clock.monotonicMs());
  };
  for (let round = 0; ; round++) {
    await cluster.refresh(topics).catch((error: unknown) => {
      if (!isRetriable(error)) throw error;
    });
    const heard = new Set([...statuses.keys()].filter((broker) => !absences.has(broker)));
    await Promise.all([...new Set([...cluster.brokers.keys(), ...statuses.keys()])].map(poll));
    // A broker that has come back may be that deposed leader, and have uploaded since the listing.
    if (relisted.size > 0 && [...statuses.keys()].some((broker) => !absences.has(broker) && !heard.has(broker))) {
      relisted.clear();
      wasCalm = false;
    }
    const nowMs = clock.monotonicMs();
    const present = [...statuses].flatMap(([broker, status]) => (absences.has(broker) ? [] : status));
    const awaitedBrokers = [...absences].flatMap(([broker, cause]) => {
      const mayReturn = cause === 'broker-down' && (statuses.has(broker) || cluster.brokers.has(broker));
      return mayReturn && nowMs - (awaySinceMs.get(broker) as number) < waitMs ? broker : [];
    });
    const isBusy = awaitedBrokers.length > 0 || present.some(({ isWorking }) => isWorking);
    if (isBusy) workedAtMs = nowMs;
    const findings = findingsOf(cluster, topics, statuses, absences);
    const mayClear =
      present.some(({ obstacles }) => obstacles.some((obstacle) => obstacle.isRetriable)) ||
      findings.unreached.some(({ cause }) => cause === 'no-leader');
    const isCalm = !isBusy && !(mayClear && nowMs - workedAtMs < Math.min(waitMs, RETRY_WAIT_MS));
    // A follower that was done may have fetched from a leader that was not, so a second round must agree.
    if (isCalm && wasCalm) {
      expectAny(statuses, `The order goes on. Run klamm erase --receipt ${id}.`);
      return findings;
    }
    wasCalm = isCalm;
    const removedCount = sumOf(findings.places, ({ records }) => records);
    onProgress({ unreadBytes: sumOf(present, ({ unreadBytes }) => unreadBytes), removedCount, awaitedBrokers });
    await cluster.sleep(isCalm ? FIRST_POLL_MS : backoffMs(FIRST_POLL_MS, round / 4, MAX_POLL_MS));
  }
}
