// Keeps one large request, or one large response, from holding up the other clients.

import { MAX_RECORDS_PER_REQUEST } from '../metadata/decisions/placement.ts';
import { ResourceType } from '../metadata/records.ts';
import { type Call, DelayedResponse } from '../network/request-handler.ts';
import { sumOf } from '../platform/lists.ts';
import { inTurns, type Pausable } from '../platform/time/turns.ts';
import type { Uuid } from '../platform/uuid.ts';
import { encodeAhead, isLarge } from '../protocol/encode-ahead.ts';
import type { Fields } from '../protocol/layout.ts';
import { type Entity, entityKey } from '../security/quotas.ts';
import type { ApiHandler, BrokerContext } from './context.ts';

/** A part with items of this much weight takes some milliseconds, even if each changes the metadata. */
const PART_WEIGHT = 500;
/** A part that takes this long has waited for something that is away, such as etcd, and so would each later one. */
const STUCK_PART_MS = 5000;

type Message = Record<string, unknown>;

/** How a request whose items succeed or fail alone is served in parts. */
interface Division {
  /** The request's arrays of items. */
  readonly from: readonly string[];
  /** The response's array of their results. */
  readonly to: string;
  /** Items with one key stay in one part, so that the handler sees repeats. */
  keyOf?(item: never, broker: BrokerContext): unknown;
  /** By default an item weighs 1. */
  weightOf?(item: never, broker: BrokerContext): number;
  /**
   * The handler has limits on all of a request. So a heavier one stays whole, and so does one that only validates,
   * whose parts would not count each other.
   */
  readonly maxWeight?: number;
  /** Each part may wait until the request's timeout, so the next does not wait for it. */
  readonly overlaps?: boolean;
  /** Copies the bytes that the request borrows. */
  keep?(request: never): void;
}

interface Named {
  name: string;
}
interface Partitions {
  partitions?: readonly unknown[];
  partitionIndexes?: readonly unknown[];
}
interface Resource {
  resourceType: number;
  resourceName: string;
  configs: readonly unknown[];
}
interface NewTopic {
  numPartitions: number;
  assignments: readonly unknown[];
  configs: readonly unknown[];
}
type TopicReference = string | { name: string | null; topicId: Uuid };

const nameOf = ({ name }: Named): string => name;
const partitionsIn = ({ partitions, partitionIndexes }: Partitions): number =>
  1 + ((partitions ?? partitionIndexes)?.length ?? 0);
const topicsIn = ({ topics }: { topics: readonly Partitions[] | null }): number =>
  topics ? 1 + sumOf(topics, partitionsIn) : PART_WEIGHT / 10;

const ofIds = (from: string, to: string): Division => ({ from: [from], to, keyOf: (id: string) => id });
const ofTopics = (to: string): Division => ({ from: ['topics'], to, keyOf: nameOf, weightOf: partitionsIn });
const OF_GROUPS: Division = {
  from: ['groups'],
  to: 'groups',
  keyOf: ({ groupId }: { groupId: string }) => groupId,
  weightOf: topicsIn,
};
const OF_STATES: Division = { from: ['topics'], to: 'results', weightOf: partitionsIn, overlaps: true };
const OF_RESOURCES: Division = {
  from: ['resources'],
  to: 'responses',
  // A broker has more than one name.
  keyOf: ({ resourceType: type, resourceName }: Resource) => (type === ResourceType.broker ? type : resourceName),
  weightOf: ({ configs }: Resource) => 1 + configs.length,
};

function topicOf(reference: TopicReference, { controller: { image } }: BrokerContext) {
  if (typeof reference === 'string') return image.topics.get(reference);
  return reference.name === null ? image.topicsById.get(reference.topicId) : image.topics.get(reference.name);
}

/** The most records that a topic's creation writes. */
function recordsFor({ numPartitions, assignments, configs }: NewTopic, { config }: BrokerContext): number {
  const count = assignments.length || (numPartitions === -1 ? config.numPartitions : numPartitions);
  return count > 0 ? 1 + count + configs.length : 0;
}

/** CreateAcls stays whole: a part of it could allow what a later one denies, or shut out its own sender. */
const DIVISIONS: Readonly<Record<string, Division>> = {
  ConsumerGroupDescribe: ofIds('groupIds', 'groups'),
  ShareGroupDescribe: ofIds('groupIds', 'groups'),
  DescribeGroups: ofIds('groups', 'groups'),
  DeleteGroups: ofIds('groupsNames', 'results'),
  DescribeTransactions: ofIds('transactionalIds', 'transactionStates'),
  LeaveGroup: { from: ['members'], to: 'members' },
  FindCoordinator: { from: ['coordinatorKeys'], to: 'coordinators' },
  OffsetFetch: OF_GROUPS,
  DescribeShareGroupOffsets: OF_GROUPS,
  InitializeShareGroupState: OF_STATES,
  ReadShareGroupState: OF_STATES,
  WriteShareGroupState: OF_STATES,
  DeleteShareGroupState: OF_STATES,
  ReadShareGroupStateSummary: OF_STATES,
  OffsetDelete: ofTopics('topics'),
  AddPartitionsToTxn: { from: ['transactions'], to: 'resultsByTransaction', weightOf: topicsIn },
  WriteTxnMarkers: { from: ['markers'], to: 'markers', weightOf: topicsIn },
  DeleteRecords: { ...ofTopics('topics'), overlaps: true },
  DescribeProducers: ofTopics('topics'),
  AlterPartitionReassignments: ofTopics('responses'),
  ListPartitionReassignments: ofTopics('topics'),
  ListOffsets: { from: ['topics'], to: 'topics', keyOf: nameOf },
  OffsetForLeaderEpoch: { from: ['topics'], to: 'topics' },
  DescribeQuorum: { from: ['topics'], to: 'topics' },
  ElectLeaders: {
    from: ['topicPartitions'],
    to: 'replicaElectionResults',
    keyOf: ({ topic }: { topic: string }) => topic,
    weightOf: partitionsIn,
  },
  AlterConfigs: OF_RESOURCES,
  IncrementalAlterConfigs: OF_RESOURCES,
  CreateTopics: {
    from: ['topics'],
    to: 'topics',
    keyOf: nameOf,
    weightOf: recordsFor,
    maxWeight: MAX_RECORDS_PER_REQUEST,
  },
  CreatePartitions: {
    from: ['topics'],
    to: 'results',
    keyOf: nameOf,
    weightOf: ({ name, count }: Named & { count: number }, broker) =>
      Math.max(0, count - (topicOf(name, broker)?.partitions.length ?? Infinity)),
    maxWeight: MAX_RECORDS_PER_REQUEST,
  },
  DeleteTopics: {
    from: ['topics', 'topicNames'],
    to: 'responses',
    keyOf: (reference: TopicReference, broker) =>
      topicOf(reference, broker)?.name ??
      (typeof reference === 'string' ? reference : (reference.name ?? reference.topicId)),
    weightOf: (reference: TopicReference, broker) => 1 + (topicOf(reference, broker)?.partitions.length ?? 0),
  },
  AlterClientQuotas: {
    from: ['entries'],
    to: 'entries',
    keyOf: ({ entity }: { entity: Entity }) => entityKey(entity),
  },
  DescribeUserScramCredentials: { from: ['users'], to: 'results', keyOf: nameOf },
  AlterUserScramCredentials: {
    from: ['deletions', 'upsertions'],
    to: 'results',
    keyOf: nameOf,
    keep({ upsertions }: { upsertions: { salt: Buffer; saltedPassword: Buffer }[] }) {
      for (const each of upsertions) {
        each.salt = Buffer.from(each.salt);
        each.saltedPassword = Buffer.from(each.saltedPassword);
      }
    },
  },
};

const itemsIn = (message: Message, name: string) => (message[name] ?? []) as never[];

function withItems({ from }: Division, request: Message, parts: readonly Message[]): Message {
  const arrays = from.map((name) => [name, parts.flatMap((part) => itemsIn(part, name))]);
  return { ...request, ...Object.fromEntries(arrays) };
}

function isHeavy({ from, weightOf, maxWeight }: Division, request: Message, broker: BrokerContext): boolean {
  if (maxWeight && request.validateOnly) return false;
  const count = sumOf(from, (name) => itemsIn(request, name).length);
  if (count > PART_WEIGHT || count < 2 || !weightOf) return count > PART_WEIGHT;
  return sumOf(from, (name) => sumOf(itemsIn(request, name), (item) => weightOf(item, broker))) > PART_WEIGHT;
}

function* divide(division: Division, request: Message, broker: BrokerContext): Pausable<Message[]> {
  const { from, keyOf, weightOf, maxWeight = Infinity } = division;
  const parts: Message[] = [];
  const partsByKey = new Map<unknown, Message>();
  let [room, totalWeight] = [0, 0];
  for (const name of from) {
    for (const item of itemsIn(request, name)) {
      const [key, weight] = [keyOf?.(item, broker), weightOf?.(item, broker) ?? 1];
      totalWeight += weight;
      if (totalWeight > maxWeight) return [request];
      let part = partsByKey.get(key);
      if (!part) {
        if (room <= 0) {
          parts.push(withItems(division, request, []));
          room = PART_WEIGHT;
        }
        part = parts.at(-1) as Message;
        room -= Math.max(1, weight);
        if (keyOf) partsByKey.set(key, part);
      }
      itemsIn(part, name).push(item);
      yield;
    }
  }
  return parts;
}

function promiseOf(outcome: unknown): Promise<Message> {
  return new Promise((resolve, reject) => {
    const settle = (response: unknown): void =>
      response instanceof Error ? reject(response) : resolve(response as Message);
    if (outcome instanceof DelayedResponse) outcome.onResponse = settle;
    else settle(outcome);
  });
}

async function serveInParts(
  handler: ApiHandler,
  division: Division,
  request: Message,
  call: Call,
  broker: BrokerContext,
): Promise<Message> {
  const { clock } = broker.machine;
  division.keep?.(request as never);
  // Decoding has had this turn.
  await clock.nextTurn();
  const outcomes: Promise<Message>[] = [];
  let parts = await inTurns(clock, divide(division, request, broker));
  for (let part = parts.shift(); part; part = parts.shift()) {
    const startedMs = clock.monotonicMs();
    const outcome = promiseOf(handler.handle(part as never, call, broker));
    outcomes.push(outcome);
    // A rejection is met below.
    if (division.overlaps) outcome.catch(() => {});
    else if ((await outcome).errorCode) break;
    if (parts.length > 1 && clock.monotonicMs() - startedMs >= STUCK_PART_MS)
      parts = [withItems(division, request, parts)];
    await clock.nextTurn();
  }
  const responses = await Promise.all(outcomes);
  const results = ([] as unknown[]).concat(...responses.map((response) => itemsIn(response, division.to)));
  return { ...responses.at(-1), [division.to]: results };
}

/** These responses have records, which stay in their files and are valid only for the moment. */
const WITH_RECORDS = new Set(['Produce', 'Fetch', 'ShareFetch']);
/** These may respond at length, and with a promise, to a small request. Others are spared one more promise. */
const LISTING =
  /^(Metadata|List(Groups|Transactions|ConfigResources)|Describe(Acls|ClientQuotas|Configs|LogDirs|User))/;

function borrowsBytes(fields: Fields): boolean {
  return Object.values(fields).some(({ type }) => (typeof type === 'object' ? borrowsBytes(type) : type === 'bytes'));
}

export function unhurried(handler: ApiHandler): ApiHandler {
  const { api } = handler;
  if (api.isOwn || WITH_RECORDS.has(api.name)) return handler;
  const [division, isListing] = [DIVISIONS[api.name], LISTING.test(api.name)];
  return {
    ...handler,
    handle(request: Message, call, broker) {
      const { clock } = broker.machine;
      const handle = (): unknown => handler.handle(request as never, call, broker);
      const prepare = (outcome: unknown): unknown =>
        isLarge(api.response, outcome as object)
          ? clock.nextTurn().then(() => inTurns(clock, encodeAhead(api.response, call.version, outcome as object)))
          : outcome;
      if (division && isHeavy(division, request, broker))
        return serveInParts(handler, division, request, call, broker).then(prepare);
      // Decoding a large request takes a turn of its own.
      if (isLarge(api.request, request) && !borrowsBytes(api.request.fields))
        return clock
          .nextTurn()
          .then(() => promiseOf(handle()))
          .then(prepare);
      const outcome = handle();
      if (!(outcome instanceof Promise)) return prepare(outcome);
      return isListing ? outcome.then(prepare) : outcome;
    },
  };
}
