import { type Call, DelayedResponse } from '../../network/request-handler.ts';
import type { Timer } from '../../platform/time/clock.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import type { FetchRequest, FetchResponse, Replica } from '../../protocol/replica-fetch.ts';
import { ReplicaFetch } from '../../protocol/replica-fetch.ts';
import type { Waiter, Waiters } from '../../replication/delayed-operations.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Rights } from '../../security/authorizer.ts';
import { DENIED, split } from '../access/rule.ts';
import { type HandlerResult, serve } from '../api-handler.ts';
import { type BrokerContext, findTopic } from '../context.ts';
import { FetchRead, FIRST_VERSION_WITH_IDS } from './fetch-read.ts';
import type { FetchSession } from './fetch-sessions.ts';
import { noteProgress, replicaOf } from './follower-fetch.ts';

/** A fetch, from its first look at the logs to its response. */
class PendingFetch implements Waiter {
  readonly #request: FetchRequest;
  readonly #call: Call;
  readonly #broker: BrokerContext;
  readonly #session: FetchSession | undefined;
  readonly #failures = new Map<Partition, unknown>();
  #later: DelayedResponse<HandlerResult<FetchResponse>> | undefined;
  #timer: Timer | undefined;
  readonly #replica: Replica | undefined;
  readonly #waitMs: number;
  #watched: readonly Waiters[] = [];
  #missingBytes = 0;
  #isDue: boolean;
  #isWarming = false;
  #isOver = false;
  /** Set once the fetch has had to wait for the remote store. */
  #store: { timer: Timer; isDue: boolean; wake(): void } | undefined;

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
      noteProgress(this.#session?.split(replica).topics ?? this.#request.topics, replica, this.#broker);
    }
    const response = this.#look();
    if (response) {
      this.#end();
      return response;
    }
    this.#later = new DelayedResponse(true);
    this.#later.onAbandoned = () => this.#end();
    if (!this.#isDue) this.#timer = this.#broker.machine.clock.after(this.#waitMs, () => this.release());
    if (replica) this.#broker.replicas.replication?.heldFetches.add(this);
    return this.#later;
  }

  /** It waits for records no longer. */
  release(): void {
    this.#isDue = true;
    this.#lookAgain();
  }

  wake(sizeBytes: number): void {
    this.#missingBytes -= sizeBytes;
    if (this.#missingBytes <= 0) this.#lookAgain();
  }

  /** Undefined if the fetch has to wait. Then something will bring it back. */
  #look(): FetchResponse | undefined {
    const { topics, idle = [] } = this.#session?.split(this.#replica) ?? {};
    const asked = topics ? { ...this.#request, topics } : this.#request;
    const screened = this.#call.rights && screenFetch(asked, this.#call.rights, this.#call.version, this.#broker);
    const request = screened?.request ?? asked;
    const read = new FetchRead(request, this.#call, this.#broker, this.#failures, this.#replica);
    if (read.coldReads.length > 0) {
      this.#isWarming = true;
      void Promise.all(read.coldReads).then(() => {
        this.#isWarming = false;
        this.#lookAgain();
      });
      return undefined;
    }
    this.#missingBytes = Math.min(this.#request.minBytes, this.#broker.config.fetchMaxBytes) - read.sizeBytes;
    const isStoreDue = !read.awaitsStore || this.#awaitStore() || read.sizeBytes > 0;
    if (
      screened ||
      (this.#isDue && isStoreDue) ||
      read.isFinal ||
      (this.#missingBytes <= 0 && isStoreDue) ||
      read.partitions.length + idle.length === 0
    ) {
      const find = (name: string, id: string, index: number): Partition | undefined =>
        findTopic(this.#broker, name, id)?.partitions[index];
      const response = screened?.complete(read.response) ?? read.response;
      return this.#session?.trim(response, find) ?? response;
    }
    if (this.#watched.length === 0) {
      this.#watched = read.partitions.concat(idle).map((each) => ((this.#replica && each.leaderState) ?? each).waiters);
      for (const waiters of this.#watched) waiters.add(this);
    }
    return undefined;
  }

  /** Returns whether it has waited long enough. Even a fetch that asks for no wait gives the store some time. */
  #awaitStore(): boolean {
    const { tiers, machine } = this.#broker;
    const wake = (): void => this.#lookAgain();
    const giveUp = (): void => {
      store.isDue = true;
      wake();
    };
    const store = this.#store ?? {
      wake,
      isDue: false,
      timer: machine.clock.after(tiers?.config.fetchMaxWaitMs ?? 0, giveUp),
    };
    this.#store = store;
    tiers?.reader.waiters.add(store.wake);
    return store.isDue;
  }

  #lookAgain(): void {
    const response = this.#isOver || this.#isWarming ? undefined : this.#look();
    if (!response) return;
    this.#end();
    this.#later?.onResponse(response);
  }

  #end(): void {
    this.#isOver = true;
    this.#timer?.cancel();
    this.#store?.timer.cancel();
    if (this.#store) this.#broker.tiers?.reader.waiters.delete(this.#store.wake);
    for (const waiters of this.#watched) waiters.delete(this);
    if (this.#replica) this.#broker.replicas.replication?.heldFetches.delete(this);
  }
}

export const fetch = serve(ReplicaFetch, (request, call, broker) => {
  try {
    const session = broker.fetchSessions.enter(request, call.version >= FIRST_VERSION_WITH_IDS);
    return new PendingFetch(request, call, broker, session).begin();
  } catch (error) {
    if (error instanceof ApiError) return { errorCode: error.errorCode };
    throw error;
  }
});

const REJECTION = { errorCode: DENIED.Topic.errorCode, highWatermark: -1, records: Buffer.alloc(0) };

/**
 * A consumer needs Read on each topic, and a follower ClusterAction. Undefined if all is allowed. Otherwise it gives
 * what is left of the request, and adds the rejections to the response to that.
 */
export function screenFetch(
  request: FetchRequest,
  rights: Rights,
  version: number,
  broker: BrokerContext,
): { request: FetchRequest; complete(response: FetchResponse): FetchResponse } | undefined {
  const isFollower = request.replicaId >= 0 || request.replicaState.replicaId >= 0;
  const [topics, denied] = split(request.topics, ({ topic, topicId }) => {
    if (isFollower) return rights.allows('ClusterAction', 'Cluster');
    // An id that no topic has gives nothing away, but a name would.
    const name = version < FIRST_VERSION_WITH_IDS ? topic : findTopic(broker, topic, topicId)?.name;
    return name === undefined || rights.allows('Read', 'Topic', name);
  });
  if (denied.length === 0) return undefined;
  const rejected = denied.map(({ topic, topicId, partitions }) => ({
    topic,
    topicId,
    partitions: partitions.map(({ partition }) => ({ partitionIndex: partition, ...REJECTION })),
  }));
  return {
    request: { ...request, topics },
    complete: (response) => ({ ...response, responses: [...(response.responses ?? []), ...rejected] }),
  };
}
