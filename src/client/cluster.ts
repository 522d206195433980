import { addressText } from '../config/hosts.ts';
import { connect, type OutboundConnection, type VersionRange } from '../network/outbound-connection.ts';
import { codeOf, KlammError } from '../platform/errors.ts';
import { inNameOrder } from '../platform/lists.ts';
import type { Machine } from '../platform/machine.ts';
import type { Address, Network } from '../platform/net/network.ts';
import type { Random } from '../platform/random.ts';
import { backoffMs, type Clock, sleep } from '../platform/time/clock.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { FindCoordinator } from '../protocol/messages/find-coordinator.ts';
import { Metadata } from '../protocol/messages/metadata.ts';
import type { ClientConfig } from './client-config.ts';

type Name = keyof typeof ErrorCode;

/** These errors clear by themselves, or once the client has refreshed its metadata. */
const RETRIABLE: readonly Name[] = [
  'UNKNOWN_TOPIC_OR_PARTITION',
  'LEADER_NOT_AVAILABLE',
  'NOT_LEADER_OR_FOLLOWER',
  'REQUEST_TIMED_OUT',
  'BROKER_NOT_AVAILABLE',
  'REPLICA_NOT_AVAILABLE',
  'NETWORK_EXCEPTION',
  'COORDINATOR_LOAD_IN_PROGRESS',
  'COORDINATOR_NOT_AVAILABLE',
  'NOT_COORDINATOR',
  'NOT_ENOUGH_REPLICAS',
  'NOT_ENOUGH_REPLICAS_AFTER_APPEND',
  'NOT_CONTROLLER',
  'KAFKA_STORAGE_ERROR',
  'LISTENER_NOT_FOUND',
  'FENCED_LEADER_EPOCH',
  'UNKNOWN_LEADER_EPOCH',
  'OFFSET_NOT_AVAILABLE',
  'UNSTABLE_OFFSET_COMMIT',
  'CONCURRENT_TRANSACTIONS',
  'THROTTLING_QUOTA_EXCEEDED',
];
const LOST_CONNECTION = ['KLAMM_DISCONNECTED', 'KLAMM_UNREACHABLE', 'KLAMM_TIMED_OUT'];
/** A broker that dies hangs up only once, and a network that fails seldom picks the same request so often. */
const HANG_UPS_AS_PROOF = 3;

/** These explain the responses that carry an error code and no message. */
const MEANINGS: Partial<Record<Name, string>> = {
  OFFSET_OUT_OF_RANGE: 'the offset is outside the log. `klamm get-offsets` shows its ends',
  UNKNOWN_TOPIC_OR_PARTITION: 'there is no such topic or partition. `klamm topics --describe` shows them',
  LEADER_NOT_AVAILABLE: 'the partition has no leader. Start a broker that holds it',
  MESSAGE_TOO_LARGE: "a batch is larger than the topic's max.message.bytes. Raise that config",
  INVALID_TOPIC_EXCEPTION: 'the name is not allowed. Use up to 249 letters, digits, dots, dashes and underscores',
  NOT_ENOUGH_REPLICAS: 'fewer replicas are in sync than min.insync.replicas. Start the missing brokers',
  COORDINATOR_NOT_AVAILABLE: 'there is no coordinator. Check that offsets.topic.replication.factor brokers are up',
  TOPIC_AUTHORIZATION_FAILED: 'this user may not do that to the topic. Ask for an ACL',
  GROUP_AUTHORIZATION_FAILED: 'this user may not do that to the group. Ask for an ACL',
  CLUSTER_AUTHORIZATION_FAILED: 'this user may not do that to the cluster. Ask for an ACL',
  TRANSACTIONAL_ID_AUTHORIZATION_FAILED: 'this user may not do that to the transactional id. Ask for an ACL',
  TRANSACTIONAL_ID_NOT_FOUND: 'there is no such transactional id. `klamm transactions list` shows them',
  LOG_DIR_NOT_FOUND: 'the broker has no such log directory. `klamm log-dirs` shows them',
  POLICY_VIOLATION: "the topic's configs forbid it. Check its cleanup.policy",
  NON_EMPTY_GROUP: 'the group has members. Stop them first',
  GROUP_ID_NOT_FOUND: 'there is no such consumer group. `klamm consumer-groups --list` shows them',
  GROUP_SUBSCRIBED_TO_TOPIC: 'members of the group read the topic. Stop them first',
  INCONSISTENT_GROUP_PROTOCOL: "the group's members use another protocol or assignor. Use another group",
};

export function errorName(errorCode: number): string {
  return Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0] ?? `error ${errorCode}`;
}

export interface ResponseStatus {
  errorCode: number;
  errorMessage?: string | null;
}

/** An error code from a broker. In the message, `what` follows the word "Cannot". */
export class Rejection extends KlammError {
  readonly errorCode: number;
  /** The cause and its code, without what was tried. */
  readonly reason: string;
  readonly isRetriable: boolean;

  constructor(what: string, { errorCode, errorMessage }: ResponseStatus, { isFinal = false } = {}) {
    const name = errorName(errorCode) as Name;
    const cause = errorMessage?.trim().replace(/\.$/, '') || MEANINGS[name] || name.toLowerCase().replaceAll('_', ' ');
    const reason = `${cause} (${name}).`;
    super('KLAMM_REFUSED', `Cannot ${what}: ${reason}`);
    this.errorCode = errorCode;
    this.reason = reason;
    this.isRetriable = !isFinal && RETRIABLE.includes(name);
  }
}

/** Throws unless the response is a success. A topic that the user named and that is unknown is not retried. */
export function accepted<V extends ResponseStatus>(what: string, status: V | undefined): V {
  if (!status) throw new KlammError('KLAMM_MALFORMED', `Cannot ${what}: the broker's response leaves it out.`);
  if (status.errorCode === ErrorCode.NONE) return status;
  throw new Rejection(what, status, { isFinal: status.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
}

export function isRetriable(error: unknown): boolean {
  return error instanceof Rejection ? error.isRetriable : LOST_CONNECTION.includes(codeOf(error) ?? '');
}

export function isRejection(error: unknown, ...names: Name[]): error is Rejection {
  return error instanceof Rejection && names.some((name) => ErrorCode[name] === error.errorCode);
}

/** Where a request changes its shape, these are the versions of the shape that callers build. Kafka 2.4 serves each. */
const VERSIONS: Readonly<Record<string, VersionRange>> = {
  DeleteTopics: [1, 5],
  Fetch: [4, 12],
  FindCoordinator: [1, 3],
  JoinGroup: [5, 9],
  LeaveGroup: [3, 5],
  ListOffsets: [2, 11],
  Metadata: [4, 12],
  OffsetCommit: [7, 9],
  OffsetFetch: [2, 7],
  Produce: [3, 11],
};

/** A broker responds in order, so the requests that it may delay get connections of their own. */
export type Lane = 'control' | 'data' | 'group';

type ClientMachine = Pick<Machine, 'clock' | 'network' | 'random'>;
export type TopicMetadata = ResponseBodyOf<typeof Metadata>['topics'][number] & { name: string };
export type Exchange<T> = (connection: OutboundConnection) => Promise<T>;
type CoordinatorExchange<T> = (connection: OutboundConnection, nodeId: number) => Promise<T>;

const KeyType = { group: 0, transaction: 1 } as const;

/** Sends one request, and gives the part of its response that `pick` chooses. Throws unless that is a success. */
export function ask<A extends Api, V extends ResponseStatus = ResponseBodyOf<A> & ResponseStatus>(
  what: string,
  api: A,
  body: RequestBodyOf<A>,
  pick = (response: ResponseBodyOf<A>) => response as V | undefined,
): Exchange<NoInfer<V>> {
  return async (connection) => accepted(what, pick(await connection.call(api, body)));
}

/**
 * A client's view of the brokers, and its connections to them. Retriable failures are retried until the API timeout.
 */
export class Cluster {
  readonly config: ClientConfig;
  readonly clock: Clock;
  readonly random: Random;
  /** The brokers that were alive at the latest `describe`. */
  brokers = new Map<number, Address>();
  clusterId: string | null = null;
  /** Each topic is as the latest `describe` that covered it found it. */
  readonly topics = new Map<string, TopicMetadata>();
  readonly #network: Network;
  /** One connection for each lane and address. */
  readonly #connections = new Map<string, Promise<OutboundConnection>>();
  #isClosed = false;
  readonly #coordinators = new Map<string, Address & { nodeId: number }>();
  /** Each broker with each of Klamm's own requests that it has served. */
  readonly #servedOwn = new Set<string>();
  #controllerId = -1;
  /** A request for any broker goes first to the broker that took the last such request. */
  #preferred: Address | undefined;

  private constructor(config: ClientConfig, { clock, network, random }: ClientMachine) {
    this.config = config;
    this.clock = clock;
    this.random = random;
    this.#network = network;
  }

  /** Tries each bootstrap server only once, so that a wrong address is reported at once. */
  static async open(config: ClientConfig, machine: ClientMachine): Promise<Cluster> {
    const cluster = new Cluster(config, machine);
    try {
      await cluster.#onFirstThatResponds((connection) => cluster.describeOn(connection, []));
      return cluster;
    } catch (error) {
      cluster.close();
      if (codeOf(error) === 'KLAMM_DISCONNECTED') {
        const message = 'The broker hung up at once. If its listener has TLS or SASL, set security.protocol to match.';
        throw new KlammError('KLAMM_DISCONNECTED', message, { cause: error });
      }
      throw withAdvice(error, 'KLAMM_UNREACHABLE', 'Start the broker, or check --bootstrap-server.');
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const opening of this.#connections.values()) opening.then((connection) => connection.close()).catch(() => {});
  }

  sleep(delayMs: number): Promise<void> {
    return sleep(this.clock, delayMs);
  }

  /** `attempt` is told how many attempts have failed before it. */
  async retrying<T>(attempt: (failures: number) => Promise<T>, maxRetries = Infinity): Promise<T> {
    const { apiTimeoutMs, retryBackoffMs, retryBackoffMaxMs } = this.config;
    const deadlineMs = this.clock.monotonicMs() + apiTimeoutMs;
    for (let failures = 0; ; failures++) {
      try {
        return await attempt(failures);
      } catch (error) {
        // One retry is always left, for a process that was suspended through its deadline.
        const isLate = failures > 0 && this.clock.monotonicMs() >= deadlineMs;
        if (!isRetriable(error)) throw error;
        if (isLate || failures >= maxRetries) {
          throw withAdvice(error, 'KLAMM_UNREACHABLE', 'Check that broker, and its advertised.listeners.');
        }
      }
      await this.sleep(backoffMs(retryBackoffMs, failures, retryBackoffMaxMs));
    }
  }

  /** Makes one attempt, with no retry. */
  connectionTo(nodeId: number, lane: Lane = 'control'): Promise<OutboundConnection> {
    const address = this.brokers.get(nodeId);
    if (address) return this.#connect(address, lane);
    return Promise.reject(new KlammError('KLAMM_UNREACHABLE', `Broker ${nodeId} is not among the live brokers.`));
  }

  /**
   * Sends one of Klamm's own requests, which ApiVersions does not list. It gives undefined if the broker is Kafka, or of
   * an earlier release: such a broker hangs up on the request each time, though it has just served another.
   */
  async callOwn<A extends Api>(
    nodeId: number,
    api: A,
    body: RequestBodyOf<A>,
    heldMs = 0,
  ): Promise<ResponseBodyOf<A> | undefined> {
    const key = `${nodeId} ${api.name}`;
    for (let hangUps = 0; hangUps < HANG_UPS_AS_PROOF; hangUps++) {
      const connection = await this.connectionTo(nodeId);
      await this.describeOn(connection, []);
      try {
        const response = await connection.call(api, body, { heldMs });
        this.#servedOwn.add(key);
        return response;
      } catch (error) {
        if (codeOf(error) !== 'KLAMM_DISCONNECTED' || this.#servedOwn.has(key)) throw error;
      }
    }
    return undefined;
  }

  onAny<T>(exchange: Exchange<T>): Promise<T> {
    return this.retrying(() => this.#onFirstThatResponds(exchange));
  }

  onBroker<T>(nodeId: number, exchange: Exchange<T>): Promise<T> {
    return this.retrying(async (failures) => {
      if (failures > 0) await this.refresh([]);
      return exchange(await this.connectionTo(nodeId));
    });
  }

  /**
   * A cluster on ZooKeeper takes changes only at its controller. Any other cluster names a broker that passes them on.
   */
  onController<T>(exchange: Exchange<T>): Promise<T> {
    return this.retrying(async (failures) => {
      if (failures > 0) await this.refresh([]);
      if (!this.brokers.has(this.#controllerId)) return this.#onFirstThatResponds(exchange);
      return exchange(await this.connectionTo(this.#controllerId));
    });
  }

  onCoordinator<T>(groupId: string, exchange: CoordinatorExchange<T>, maxRetries?: number): Promise<T> {
    return this.#onCoordinator('group', groupId, exchange, maxRetries);
  }

  onTransactionCoordinator<T>(transactionalId: string, exchange: CoordinatorExchange<T>): Promise<T> {
    return this.#onCoordinator('transaction', transactionalId, exchange);
  }

  #onCoordinator<T>(
    kind: keyof typeof KeyType,
    key: string,
    exchange: CoordinatorExchange<T>,
    maxRetries?: number,
  ): Promise<T> {
    const name = `${kind} ${key}`;
    const find = ask(`find the coordinator of ${name}`, FindCoordinator, { key, keyType: KeyType[kind] });
    return this.retrying(async (failures) => {
      let coordinator = failures === 0 ? this.#coordinators.get(name) : undefined;
      coordinator ??= await this.#onFirstThatResponds(find);
      this.#coordinators.set(name, coordinator);
      return exchange(await this.#connect(coordinator, 'group'), coordinator.nodeId);
    }, maxRetries);
  }

  /** Describes the named topics, each with its error code, or all. `creates` lets the broker create missing ones. */
  describe(names?: readonly string[], { creates = false } = {}): Promise<TopicMetadata[]> {
    return this.onAny((connection) => this.describeOn(connection, names, creates));
  }

  /** As `describe`, with no retry. */
  refresh(names: readonly string[]): Promise<TopicMetadata[]> {
    return this.#onFirstThatResponds((connection) => this.describeOn(connection, names));
  }

  async describeOn(
    connection: OutboundConnection,
    names?: readonly string[],
    creates = false,
  ): Promise<TopicMetadata[]> {
    const topics = names ? [...new Set(names)].map((name) => ({ name })) : null;
    const response = await connection.call(Metadata, { topics, allowAutoTopicCreation: creates });
    this.brokers = new Map(response.brokers.map(({ nodeId, host, port }) => [nodeId, { host, port }]));
    this.#controllerId = response.controllerId;
    this.clusterId = response.clusterId;
    const described = response.topics.map((topic) => ({ ...topic, name: topic.name ?? '' }));
    for (const topic of described) {
      topic.partitions.sort((a, b) => a.partitionIndex - b.partitionIndex);
      this.topics.set(topic.name, topic);
    }
    return described.sort(inNameOrder);
  }

  /** Opens the connection on first use, and again once it has closed. */
  async #connect(address: Address, lane: Lane): Promise<OutboundConnection> {
    const [connections, key] = [this.#connections, `${lane} ${addressText(address)}`];
    const known = connections.get(key);
    if (known && (await known).isClosed && connections.get(key) === known) connections.delete(key);
    if (this.#isClosed) throw new KlammError('KLAMM_CLOSED', 'The client is closed. Open another.');
    let opening = connections.get(key);
    if (!opening) {
      const { config, clock } = this;
      opening = connect(address, { ...config, ...config.security, clock, network: this.#network, versions: VERSIONS });
      connections.set(key, opening);
      opening.catch(() => connections.delete(key));
    }
    return opening;
  }

  async #onFirstThatResponds<T>(exchange: Exchange<T>): Promise<T> {
    const addresses = new Set([...this.config.servers, ...this.brokers.values()]);
    let failure: unknown;
    for (const address of this.#preferred ? new Set([this.#preferred, ...addresses]) : addresses) {
      try {
        const connection = await this.#connect(address, 'control');
        this.#preferred = address;
        return await exchange(connection);
      } catch (error) {
        if (!isRetriable(error) || codeOf(error) === 'KLAMM_REFUSED') throw error;
        failure ??= error;
      }
    }
    throw failure;
  }
}

function withAdvice(error: unknown, code: KlammError['code'], advice: string): unknown {
  if (!(error instanceof KlammError) || error.code !== code || error.message.endsWith(advice)) return error;
  return new KlammError(code, `${error.message} ${advice}`, { cause: error.cause });
}
