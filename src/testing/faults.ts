import { badArgument, choiceOf, durationOf, mustBe, optional, textOf, wholeNumberOf } from '../library/arguments.ts';
import { type Call, DelayedResponse } from '../network/request-handler.ts';
import { KlammError } from '../platform/errors.ts';
import { loadPackage } from '../platform/lazy.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { ShareFetch } from '../protocol/messages/share-fetch.ts';
import { API_TABLE } from '../server/api-table.ts';
import type { ApiHandler, BrokerContext } from '../server/context.ts';
import type { FailableRequest } from './types.ts';

// The error response to each request, in all its versions. A field that a version lacks is not encoded.

/** The fields that requests use to name a topic and its partitions. Each has only some of them. */
interface TopicEntry {
  name?: string | null;
  topic?: string;
  topicId?: string;
  partitions: (number | { partition?: number; partitionIndex?: number; index?: number })[];
  partitionData: { index: number }[];
}

type Fields = Record<string, unknown>;

/** The error goes to each topic or partition that the fault is for, and the others are served. */
interface ByTopic {
  topicsIn(request: Fields, broker: BrokerContext): TopicEntry[];
  withTopics(topics: TopicEntry[]): Fields;
  responseField: string;
  reject(topic: TopicEntry, errorCode: number): Fields;
  /** The fields with a topic's partitions, for a request that names them. */
  partitionFields?: { request: 'partitions' | 'partitionData'; response: string };
}

interface Whole {
  rejectWhole(request: never, errorCode: number): Fields;
}

const indexOf = (partition: TopicEntry['partitions'][number]): number | undefined =>
  typeof partition === 'number' ? partition : (partition.partitionIndex ?? partition.partition ?? partition.index);

function byTopic(requestField: string, responseField: string, reject: ByTopic['reject']): ByTopic {
  return {
    topicsIn: (request) => request[requestField] as TopicEntry[],
    withTopics: (topics) => ({ [requestField]: topics }),
    responseField,
    reject,
  };
}

function byPartition(rejection: ByTopic, fields: Partial<ByTopic['partitionFields']> = {}): ByTopic {
  return { ...rejection, partitionFields: { request: 'partitions', response: 'partitions', ...fields } };
}

const eachPartition =
  (more: Fields = {}): ByTopic['reject'] =>
  (topic, errorCode) => ({
    ...topic,
    partitions: topic.partitions.map((partition) => ({ partitionIndex: indexOf(partition), errorCode, ...more })),
  });

const wholeTopic: ByTopic['reject'] = ({ name, topicId }, errorCode) => ({ name, topicId, errorCode });
const plain = (more: Fields = {}): Whole => ({ rejectWhole: (_, errorCode) => ({ errorCode, ...more }) });
const NO_NODE = { nodeId: -1, port: -1 };

export const REJECTIONS: Readonly<Record<FailableRequest, ByTopic | Whole>> = {
  Produce: byPartition(
    byTopic('topicData', 'responses', (topic, errorCode) => ({
      ...topic,
      partitionResponses: topic.partitionData.map(({ index }) => ({ index, errorCode, baseOffset: -1 })),
    })),
    { request: 'partitionData', response: 'partitionResponses' },
  ),
  Fetch: {
    ...byPartition(byTopic('topics', 'responses', eachPartition({ highWatermark: -1, records: Buffer.alloc(0) }))),
    withTopics: (topics) => ({ topics, maxWaitMs: 0 }),
  },
  ListOffsets: byPartition(byTopic('topics', 'topics', eachPartition())),
  Metadata: {
    ...byTopic('topics', 'topics', wholeTopic),
    topicsIn: ({ topics }, { controller }) =>
      (topics ?? [...controller.image.topics.keys()].map((name) => ({ name, topicId: ZERO_UUID }))) as TopicEntry[],
  },
  OffsetCommit: byPartition(byTopic('topics', 'topics', eachPartition())),
  OffsetFetch: {
    rejectWhole: (
      request: { topics: { name: string; partitionIndexes: number[] }[] | null; groups: { groupId: string }[] },
      errorCode,
    ) => ({
      errorCode,
      groups: request.groups.map(({ groupId }) => ({ groupId, errorCode })),
      topics: request.topics?.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, committedOffset: -1, errorCode })),
      })),
    }),
  },
  FindCoordinator: {
    rejectWhole: ({ coordinatorKeys }: { coordinatorKeys: string[] }, errorCode) => ({
      errorCode,
      ...NO_NODE,
      coordinators: coordinatorKeys.map((key) => ({ key, errorCode, ...NO_NODE })),
    }),
  },
  JoinGroup: { rejectWhole: ({ memberId }: { memberId: string }, errorCode) => ({ errorCode, memberId }) },
  SyncGroup: plain(),
  Heartbeat: plain(),
  LeaveGroup: plain(),
  ConsumerGroupHeartbeat: plain(),
  ShareGroupHeartbeat: plain(),
  ShareFetch: plain(),
  ShareAcknowledge: plain(),
  InitProducerId: plain({ producerEpoch: -1 }),
  AddPartitionsToTxn: byPartition(
    byTopic('v3AndBelowTopics', 'resultsByTopicV3AndBelow', (topic, partitionErrorCode) => ({
      name: topic.name,
      resultsByPartition: topic.partitions.map((partitionIndex) => ({ partitionIndex, partitionErrorCode })),
    })),
    { response: 'resultsByPartition' },
  ),
  AddOffsetsToTxn: plain(),
  TxnOffsetCommit: byPartition(byTopic('topics', 'topics', eachPartition())),
  EndTxn: plain(),
  CreateTopics: byTopic('topics', 'topics', wholeTopic),
  CreatePartitions: byTopic('topics', 'results', wholeTopic),
  DeleteRecords: byPartition(byTopic('topics', 'topics', eachPartition({ lowWatermark: -1 }))),
  DeleteTopics: {
    responseField: 'responses',
    reject: wholeTopic,
    topicsIn: ({ topics, topicNames }) =>
      [
        ...(topics as object[]),
        ...(topicNames as string[]).map((name) => ({ name, topicId: ZERO_UUID })),
      ] as TopicEntry[],
    withTopics: (topics) => ({ topics, topicNames: [] }),
  },
};

function rejectionFor(request: string): ByTopic | Whole | undefined {
  return Object.hasOwn(REJECTIONS, request) ? REJECTIONS[request as FailableRequest] : undefined;
}

/** Gives undefined for a request that is not about topics. */
function byTopicFor(request: string): ByTopic | undefined {
  const rejection = rejectionFor(request);
  return rejection && 'topicsIn' in rejection ? rejection : undefined;
}

/** Newer versions name a topic by its id alone. */
function nameOf({ name, topic, topicId }: Partial<TopicEntry>, { controller }: BrokerContext): string | undefined {
  return name || topic || controller.image.topicsById.get(topicId ?? ZERO_UUID)?.name;
}

/** Fetches wait no longer than this, since a consumer that leaves must first get the response to its fetch. */
export const MAX_FETCH_WAIT_MS = 50;
const MAX_FAULTS = 100_000;

/** How the brokers of a cluster call themselves in their requests to each other. */
const BROKER_CLIENT = /^broker-\d+$/;

interface FullDisk {
  readonly fillsDisk: true;
  readonly broker: number | undefined;
}

interface Planted {
  readonly rule: FaultRule | FullDisk;
  hits: number;
}

/** A test broker's faults. They outlast a restart. */
export class Faults {
  /** The index is the fault's id. Faults that have ended are kept for their counts. */
  readonly #all: Planted[] = [];
  /** The oldest fault comes first, and so gets a request first. */
  readonly #active = new Set<Planted>();
  /** The requests that are being delayed, by the function that ends the delay. */
  readonly #held = new Map<(isServed: boolean) => void, { fault: Planted; broker: BrokerContext }>();

  add(rule: Planted['rule']): number {
    if (this.#all.length === MAX_FAULTS) {
      throw new KlammError('KLAMM_BUSY', `This broker has had ${MAX_FAULTS} faults, the most. Start another.`);
    }
    const fault = { rule, hits: 0 };
    this.#active.add(fault);
    return this.#all.push(fault) - 1;
  }

  hitsOf(id: number): number {
    return this.#find(id).hits;
  }

  remove(id: number): void {
    const fault = this.#find(id);
    this.#active.delete(fault);
    for (const [release, holder] of this.#held) if (holder.fault === fault) release(true);
  }

  clear(): void {
    this.#active.clear();
    this.dropHeld();
  }

  /** The delayed requests never take effect, and their connections close. */
  dropHeld(onlyOn?: BrokerContext): void {
    for (const [release, { broker }] of this.#held) if (!onlyOn || broker === onlyOn) release(false);
  }

  fullDiskOf(brokerId: number | undefined): Planted | undefined {
    for (const fault of this.#active) {
      if ('fillsDisk' in fault.rule && (fault.rule.broker ?? brokerId) === brokerId) return fault;
    }
    return undefined;
  }

  get hasFullDisk(): boolean {
    return [...this.#active].some(({ rule }) => 'fillsDisk' in rule);
  }

  /** A follower may then never catch up, so nothing must wait for that. */
  get mayHinderReplication(): boolean {
    return [...this.#active].some(({ rule }) => 'fillsDisk' in rule || BROKER_CLIENT.test(rule.client ?? ''));
  }

  #find(id: number): Planted {
    const fault = this.#all[id];
    if (fault) return fault;
    throw badArgument(`No fault has the id ${id}. Use the one that injectFault or fillDisk gave.`);
  }

  wrap(handler: ApiHandler): ApiHandler {
    const handle: ApiHandler['handle'] = (request: Fields, call, broker) => {
      const faults = [...this.#active].flatMap((fault) => {
        const { rule } = fault;
        const isMeant = 'request' in rule && rule.request === handler.api.name && isFor(rule, call, broker);
        return isMeant ? [{ fault, rule }] : [];
      });
      if (handler.api.key === Fetch.key || handler.api.key === ShareFetch.key)
        request.maxWaitMs = Math.min(request.maxWaitMs as number, MAX_FETCH_WAIT_MS);
      if (handler.api.key === Fetch.key) {
        // A fetch in a session need not name its topics, so sessions end while there is a fault to match.
        if (faults.length > 0) {
          if ((request.sessionEpoch as number) > 0) return { errorCode: ErrorCode.FETCH_SESSION_ID_NOT_FOUND };
          request.sessionEpoch = -1;
        }
      }
      const hit = faults.find(({ rule }) => matches(rule, request, broker));
      if (!hit) return handler.handle(request as never, call, broker);
      if (++hit.fault.hits === hit.rule.times) this.#active.delete(hit.fault);
      return this.#hold(hit.fault, hit.rule, { handler, request: ownCopy(request) as Fields, call, broker });
    };
    return { ...handler, handle };
  }

  /** As on a slow broker, the request takes effect even if its client has given up meanwhile. */
  #hold(fault: Planted, rule: FaultRule, victim: Omit<Victim, 'respond'>): DelayedResponse<unknown> {
    const delayed = new DelayedResponse<unknown>(true);
    const release = (isServed: boolean): void => {
      timer.cancel();
      this.#held.delete(release);
      strike(isServed ? rule : { ...rule, drop: 'before' }, {
        ...victim,
        respond: (outcome) => delayed.onResponse(outcome),
      });
    };
    const timer = victim.broker.machine.clock.after(rule.delayMs, () => release(true));
    this.#held.set(release, { fault, broker: victim.broker });
    return delayed;
  }
}

/** What the brokers of a cluster ask of each other meets only the faults that name such a client. */
function isFor(rule: FaultRule, { clientId }: Call, { config, controller }: BrokerContext): boolean {
  if ((rule.broker ?? config.nodeId) !== config.nodeId) return false;
  if (rule.client !== undefined) return rule.client === clientId;
  return !controller.cluster || !BROKER_CLIENT.test(clientId ?? '');
}

/** Divides a request's topics, and their partitions, into those that a fault is for and the others. */
function split({ topic, partition }: FaultRule, rejection: ByTopic, request: Fields, broker: BrokerContext) {
  const parts = { struck: [] as TopicEntry[], spared: [] as TopicEntry[] };
  const field = rejection.partitionFields?.request;
  for (const entry of rejection.topicsIn(request, broker)) {
    if (topic !== undefined && nameOf(entry, broker) !== topic) parts.spared.push(entry);
    else if (partition === undefined || !field) parts.struck.push(entry);
    else {
      for (const side of ['struck', 'spared'] as const) {
        const own = entry[field].filter((each) => (indexOf(each) === partition) === (side === 'struck'));
        if (own.length > 0) parts[side].push({ ...entry, [field]: own });
      }
    }
  }
  return parts;
}

function matches(rule: FaultRule, request: Fields, broker: BrokerContext): boolean {
  const rejection = byTopicFor(rule.request);
  // A request with no topic has no place for an error in its response.
  if (!rejection || (rule.topic === undefined && rule.errorCode === undefined)) return true;
  return split(rule, rejection, request, broker).struck.length > 0;
}

interface Victim {
  handler: ApiHandler;
  request: Fields;
  call: Call;
  broker: BrokerContext;
  /** An error closes the connection. */
  respond(outcome: unknown): void;
}

const dropped = (): Error => new Error('A test has injected this fault.');

/** Carries out a fault on one request, once its delay is over. */
function strike(rule: FaultRule, victim: Victim): void {
  const { drop, errorCode } = rule;
  const { handler, request, broker, respond } = victim;
  const rejection = rejectionFor(handler.api.name);
  if (drop === 'before') respond(dropped());
  else if (drop === 'after') serve({ ...victim, respond: () => respond(dropped()) });
  else if (errorCode === undefined || !rejection) serve(victim);
  else if ('rejectWhole' in rejection) respond(rejection.rejectWhole(request as never, errorCode));
  else {
    const { struck, spared } = split(rule, rejection, request, broker);
    const rejected = struck.map((each) => rejection.reject(each, errorCode));
    const merge = (outcome: unknown): void => {
      // Closing the connection is the only way to tell a producer that expects no response.
      if (request.acks === 0) respond(dropped());
      else if (outcome instanceof Error) respond(outcome);
      else {
        const served = ((outcome as Fields)[rejection.responseField] ?? []) as Fields[];
        respond({
          ...(outcome as Fields),
          [rejection.responseField]: joined([...served, ...rejected], rejection, broker),
        });
      }
    };
    // Metadata's response has the brokers too.
    if (spared.length === 0 && handler.api.name !== 'Metadata') merge({});
    else serve({ ...victim, request: { ...request, ...rejection.withTopics(spared) }, respond: merge });
  }
}

/** Clients expect each topic once in a response, even if only some of its partitions have the error. */
function joined(topics: Fields[], { partitionFields }: ByTopic, broker: BrokerContext): Fields[] {
  if (!partitionFields) return topics;
  const { response: field } = partitionFields;
  const byName = new Map<unknown, Fields>();
  for (const topic of topics) {
    const key = nameOf(topic as Partial<TopicEntry>, broker) ?? topic;
    const before = byName.get(key);
    byName.set(key, before ? { ...before, [field]: [before[field], topic[field]].flat() } : topic);
  }
  return [...byName.values()];
}

/**
 * Runs a handler as a connection does. The response is passed on in the turn in which it is given, since it may hold
 * file slices.
 */
function serve({ handler, request, call, broker, respond }: Victim): void {
  const fail = (error: unknown): void => respond(error instanceof Error ? error : new Error(String(error)));
  try {
    const outcome = handler.handle(request as never, call, broker);
    if (outcome instanceof DelayedResponse) outcome.onResponse = respond;
    else if (outcome instanceof Promise) outcome.then(respond, fail);
    else respond(outcome);
    handler.endRun?.(broker);
  } catch (error) {
    fail(error);
  }
}

/** A request's bytes are borrowed from its connection. */
function ownCopy(value: unknown): unknown {
  if (Buffer.isBuffer(value)) return Buffer.from(value);
  if (Array.isArray(value)) return value.map(ownCopy);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, ownCopy(field)]));
}

interface FaultRule {
  readonly request: string;
  readonly topic: string | undefined;
  readonly partition: number | undefined;
  readonly client: string | undefined;
  readonly broker: number | undefined;
  readonly times: number;
  readonly delayMs: number;
  readonly errorCode: number | undefined;
  readonly drop: 'before' | 'after' | undefined;
}

function nameAmong(what: string, value: unknown, names: string[]): string {
  const name = textOf(what, value);
  if (names.includes(name)) return name;
  const { closest } = loadPackage<typeof import('fastest-levenshtein')>('fastest-levenshtein');
  const lower = names.map((each) => each.toLowerCase());
  const typed = name.slice(0, 100).toLowerCase();
  // A name that was cut short is many edits from the one that was meant.
  const longer = lower.filter((each) => each.startsWith(typed));
  const nearest = names[lower.indexOf(closest(typed, longer.length > 0 ? longer : lower))];
  throw mustBe(what, `Kafka's name for one, such as "${nearest}"`, name);
}

export const FAULT_FIELDS = ['request', 'topic', 'partition', 'client', 'broker', 'times', 'error', 'delay', 'drop'];

export function readFaultRule(input: Record<string, unknown>): FaultRule {
  const served = [...API_TABLE.values()].flatMap(({ api }) => (api.isOwn ? [] : api.name));
  const errors = Object.keys(ErrorCode).filter((name) => name !== 'NONE');
  const request = nameAmong('request', input.request, served);
  const error = optional(input.error, (value) => nameAmong('error', value, errors));
  const drop = optional(input.drop, (value) => choiceOf('drop', value, ['before', 'after']));
  const delayMs = optional(input.delay, (value) => durationOf('delay', value));
  const topic = optional(input.topic, (value) => textOf('topic', value));
  const partition = optional(input.partition, (value) => wholeNumberOf('partition', value));
  const client = optional(input.client, (value) => textOf('client', value));
  const broker = optional(input.broker, (value) => wholeNumberOf('broker', value));
  const times = input.times === 'Infinity' ? Infinity : wholeNumberOf('times', input.times ?? 1, 1);
  if (error && drop) throw badArgument('A fault cannot have both error and drop: a dropped request gets no response.');
  if (!error && !drop && delayMs === undefined) throw badArgument('A fault needs an error, a delay or a drop.');
  if (error && !rejectionFor(request)) {
    throw badArgument(`${request} can be delayed or dropped. Errors are for ${Object.keys(REJECTIONS).join(', ')}.`);
  }
  if (topic && !byTopicFor(request)) throw badArgument(`A fault of ${request} cannot be limited to a topic. Omit it.`);
  if (partition !== undefined && !byTopicFor(request)?.partitionFields)
    throw badArgument(`A fault of ${request} cannot be limited to a partition. Omit it.`);
  if (partition !== undefined && !topic) throw badArgument('A fault that names a partition needs its topic too.');
  const errorCode = error === undefined ? undefined : ErrorCode[error as keyof typeof ErrorCode];
  return { request, topic, partition, client, broker, times, delayMs: delayMs ?? 0, errorCode, drop };
}
