// The way of a fetch: its session says which partitions may have changed, and a `FetchRead` takes slices of their logs.
// If that is not enough for a response, the fetch waits for records, the disk or the remote store, and whichever of
// them wakes it, it reads again from the top.

import { type Call, DelayedResponse } from '../../network/request-handler.ts';
import type { Timer } from '../../platform/time/clock.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import {
  type FetchRequest,
  type FetchResponse,
  type Replica,
  ReplicaFetch,
  type WantedPartition,
} from '../../protocol/replica-fetch.ts';
import type { Waiter, Waiters } from '../../replication/delayed-operations.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Log } from '../../storage/log/log.ts';
import { DENIED, split } from '../access/rule.ts';
import { type BrokerContext, findTopic, type HandlerResult, serve } from '../context.ts';
import { endOfLastFetchedEpoch, expectFollower, FetchRead, FIRST_VERSION_WITH_IDS } from './fetch-read.ts';
import type { FetchSession } from './fetch-sessions.ts';

const REJECTION = { errorCode: DENIED.Topic.errorCode, highWatermark: -1, records: Buffer.alloc(0) };
/**
 * A response in a session has records of at most this many partitions, and the session puts the others first next time.
 * Without one the client chooses the order, and busy partitions at the front would starve the rest.
 */
const MAX_FILLED_PARTITIONS = 1000;

export const fetch = serve(ReplicaFetch, (request, call, broker) => {
  try {
    const session = broker.fetchSessions.enter(request, call.version >= FIRST_VERSION_WITH_IDS);
    return new PendingFetch(request, call, broker, session).begin();
  } catch (error) {
    if (error instanceof ApiError) return { errorCode: error.errorCode };
    throw error;
  }
});

/** A fetch, from its first read of the logs to its response. */
class PendingFetch implements Waiter {
  readonly #request: FetchRequest;
  readonly #call: Call;
  readonly #broker: BrokerContext;
  readonly #session: FetchSession | undefined;
  readonly #failures = new Map<Partition, unknown>();
  #delayed: DelayedResponse<HandlerResult<FetchResponse>> | undefined;
  #timer: Timer | undefined;
  readonly #replica: Replica | undefined;
  readonly #waitMs: number;
  #watched: readonly Waiters[] = [];
  #missingBytes = 0;
  #isDue: boolean;
  #awaitsDisk = false;
  #isOver = false;
  /** These are set once the fetch has had to wait for the remote store. */
  #remoteTimer: Timer | undefined;
  #wakeByRemote: (() => void) | undefined;
  #isRemoteDue = false;

  constructor(request: FetchRequest, call: Call, broker: BrokerContext, session: FetchSession | undefined) {
    this.#session = session;
    this.#request = request;
    this.#call = call;
    this.#broker = broker;
    this.#replica = replicaOf(request, broker);
    this.#waitMs = Math.min(
      request.maxWaitMs,
      (this.#replica && broker.replicas.replication?.maxFetchWaitMs) ?? Infinity,
    );
    this.#isDue = this.#waitMs <= 0;
  }

  begin(): FetchResponse | DelayedResponse<HandlerResult<FetchResponse>> {
    const replica = this.#replica;
    if (replica && this.#call.rights?.has('ClusterAction', 'Cluster') !== false) {
      noteFollowerOffsets(this.#session?.split(replica).topics ?? this.#request.topics, replica, this.#broker);
    }
    const response = this.#read();
    if (response) {
      this.#end();
      return response;
    }
    this.#delayed = new DelayedResponse(true);
    this.#delayed.onAbandoned = () => this.#end();
    if (!this.#isDue) this.#timer = this.#broker.machine.clock.after(this.#waitMs, () => this.release());
    if (replica) this.#broker.replicas.replication?.heldFetches.add(this);
    return this.#delayed;
  }

  /** Ends the wait for more records. */
  release(): void {
    this.#isDue = true;
    this.#readAgain();
  }

  wake(sizeBytes: number): void {
    this.#missingBytes -= sizeBytes;
    if (this.#missingBytes <= 0) this.#readAgain();
  }

  /** Returns undefined if the fetch has to wait, and then has arranged to be woken. */
  #read(): FetchResponse | undefined {
    const { topics, idle = [] } = this.#session?.split(this.#replica) ?? {};
    const asked = topics ? { ...this.#request, topics } : this.#request;
    const [request, denied] = authorize(asked, this.#call, this.#broker);
    const maxFilled = this.#session ? MAX_FILLED_PARTITIONS : Infinity;
    const read = new FetchRead(request, this.#call, this.#broker, this.#failures, this.#replica, maxFilled);
    if (read.coldReads.length > 0) {
      this.#awaitsDisk = true;
      void Promise.all(read.coldReads).then(() => {
        this.#awaitsDisk = false;
        this.#readAgain();
      });
      return undefined;
    }
    this.#missingBytes = Math.min(this.#request.minBytes, this.#broker.config.fetchMaxBytes) - read.sizeBytes;
    const holdsForRemote = read.awaitsStore && !this.#awaitRemote() && read.sizeBytes === 0;
    const tellsAtOnce = this.#replica && this.#broker.replicas.replication?.config.readsFromFollowers;
    const hasNews = tellsAtOnce && this.#session?.hasNewHighWatermark(read.response);
    const isWaitUseless = denied || hasNews || read.isFinal || read.partitions.length + idle.length === 0;
    if (isWaitUseless || (!holdsForRemote && (this.#isDue || this.#missingBytes <= 0))) {
      const find = (name: string, id: string, index: number): Partition | undefined =>
        findTopic(this.#broker, name, id)?.partitions[index];
      const { response } = read;
      if (denied) response.responses = [...(response.responses ?? []), ...denied];
      return this.#session?.trim(response, find) ?? response;
    }
    if (this.#watched.length === 0) {
      this.#watched = read.partitions.concat(idle).map((each) => ((this.#replica && each.leaderState) ?? each).waiters);
      for (const waiters of this.#watched) waiters.add(this);
    }
    return undefined;
  }

  /** Returns whether the fetch has waited long enough. Even a fetch that asks for no wait gives the store some time. */
  #awaitRemote(): boolean {
    const { tiers, machine } = this.#broker;
    this.#wakeByRemote ??= () => this.#readAgain();
    tiers?.reader.waiters.add(this.#wakeByRemote);
    this.#remoteTimer ??= machine.clock.after(tiers?.config.fetchMaxWaitMs ?? 0, () => {
      this.#isRemoteDue = true;
      this.#readAgain();
    });
    return this.#isRemoteDue;
  }

  #readAgain(): void {
    const response = this.#isOver || this.#awaitsDisk ? undefined : this.#read();
    if (!response) return;
    this.#end();
    this.#delayed?.onResponse(response);
  }

  #end(): void {
    this.#isOver = true;
    this.#timer?.cancel();
    this.#remoteTimer?.cancel();
    if (this.#wakeByRemote) this.#broker.tiers?.reader.waiters.delete(this.#wakeByRemote);
    for (const waiters of this.#watched) waiters.delete(this);
    if (this.#replica) this.#broker.replicas.replication?.heldFetches.delete(this);
  }
}

/** A consumer needs Read on each topic, and a follower ClusterAction. Returns the allowed part, and any rejections. */
function authorize(request: FetchRequest, { rights, version }: Call, broker: BrokerContext) {
  if (!rights) return [request] as const;
  const isFollower = request.replicaId >= 0 || request.replicaState.replicaId >= 0;
  const [topics, denied] = split(request.topics, ({ topic, topicId }) => {
    if (isFollower) return rights.allows('ClusterAction', 'Cluster');
    // An id that no topic has gives nothing away, but a name would.
    const name = version < FIRST_VERSION_WITH_IDS ? topic : findTopic(broker, topic, topicId)?.name;
    return name === undefined || rights.allows('Read', 'Topic', name);
  });
  if (denied.length === 0) return [request] as const;
  const rejections = denied.map(({ topic, topicId, partitions }) => ({
    topic,
    topicId,
    partitions: partitions.map(({ partition }) => ({ partitionIndex: partition, ...REJECTION })),
  }));
  return [{ ...request, topics }, rejections] as const;
}

/** Returns undefined for a consumer. A single node has no followers, and takes every fetch for a consumer's. */
export function replicaOf({ replicaId, replicaState }: FetchRequest, { replicas }: BrokerContext): Replica | undefined {
  if (!replicas.replication) return undefined;
  if (replicaState.replicaId >= 0) return replicaState;
  return replicaId >= 0 ? { replicaId, replicaEpoch: -1 } : undefined;
}

function agreesWithLeader(log: Log, wanted: WantedPartition, { tiers }: BrokerContext): boolean {
  const { fetchOffset, lastFetchedEpoch } = wanted;
  if (fetchOffset < log.localLogStartOffset || fetchOffset > log.logEndOffset) return false;
  const end = endOfLastFetchedEpoch(log, wanted, tiers);
  if (lastFetchedEpoch === -1) return true;
  return end !== undefined && end.epoch === lastFetchedEpoch && end.endOffset >= fetchOffset;
}

/**
 * Takes the offsets that a follower asks for as proof of what it has. This comes before the read, since it may move the
 * high watermark.
 */
function noteFollowerOffsets(topics: FetchRequest['topics'], replica: Replica, broker: BrokerContext): void {
  for (const { topic, topicId, partitions } of topics) {
    const hosted = findTopic(broker, topic, topicId);
    for (const wanted of partitions) {
      const partition = hosted?.partitions[wanted.partition];
      if (!partition?.leaderState) continue;
      try {
        const log = partition.logFor(wanted.currentLeaderEpoch);
        const { id } = expectFollower(partition, replica);
        if (agreesWithLeader(log, wanted, broker))
          partition.leaderState.updateFollowerFetchState(id, replica.replicaEpoch, wanted);
      } catch (error) {
        // The read meets the same rejection, and reports it.
        if (!(error instanceof ApiError)) throw error;
      }
    }
  }
}
