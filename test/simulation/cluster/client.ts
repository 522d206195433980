import { connect } from '../../../src/network/outbound-connection.ts';
import { codeOf } from '../../../src/platform/errors.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../../../src/protocol/api.ts';
import { ErrorCode } from '../../../src/protocol/error-codes.ts';
import { Metadata } from '../../../src/protocol/messages/metadata.ts';
import type { SeededRandom } from '../../support/random.ts';
import { type Cluster, hostOf, PORT, type TopicPartition } from './cluster.ts';
import type { World } from './world.ts';

/** What a broker is asked to wait at most. The client waits a little longer. */
export const BROKER_TIMEOUT_MS = 1000;
const REQUEST_TIMEOUT_MS = 1500;
const FIRST_BACKOFF_MS = 20;
const MAX_BACKOFF_MS = 400;

const ERROR_NAMES = new Map(Object.entries(ErrorCode).map(([name, code]) => [code as number, name]));
const RETRIABLE = new Set([
  'NETWORK_EXCEPTION',
  'REQUEST_TIMED_OUT',
  'UNKNOWN_TOPIC_OR_PARTITION',
  'LEADER_NOT_AVAILABLE',
  'NOT_LEADER_OR_FOLLOWER',
  'FENCED_LEADER_EPOCH',
  'UNKNOWN_LEADER_EPOCH',
  'OFFSET_NOT_AVAILABLE',
  'KAFKA_STORAGE_ERROR',
  'NOT_ENOUGH_REPLICAS',
  'NOT_ENOUGH_REPLICAS_AFTER_APPEND',
  'NOT_CONTROLLER',
  'NOT_COORDINATOR',
  'COORDINATOR_NOT_AVAILABLE',
  'COORDINATOR_LOAD_IN_PROGRESS',
  'CONCURRENT_TRANSACTIONS',
  'UNSTABLE_OFFSET_COMMIT',
]);

export const isRetriable = (error: string) => RETRIABLE.has(error);

/** A client on a host of its own. It knows only what the brokers have told it over the wire. */
export class Client {
  readonly name: string;
  readonly cluster: Cluster;
  readonly world: World;
  readonly random: SeededRandom;
  /** Requests that got no response, and so may still take effect at any time. */
  lostRequests = 0;
  readonly #network: ReturnType<Cluster['network']['host']>;
  readonly #connections = new Map<number, ReturnType<typeof connect>>();
  readonly #leaders = new Map<string, { leaderId: number; leaderEpoch: number }>();
  #isStale = true;
  #failures = 0;

  constructor(name: string, cluster: Cluster) {
    this.name = name;
    this.cluster = cluster;
    this.world = cluster.world;
    this.random = cluster.world.fork();
    this.#network = cluster.network.host(name);
  }

  get anyBroker(): number {
    return this.random.pick(this.cluster.brokers).id;
  }

  /** Undefined if the connection fails or the response is late. Calls to one broker go out in order. */
  call<A extends Api>(brokerId: number, api: A, version: number, body: RequestBodyOf<A>) {
    const address = { host: hostOf(brokerId), port: PORT };
    const connecting =
      this.#connections.get(brokerId) ??
      connect(address, { network: this.#network, clock: this.world.clock, clientId: this.name });
    this.#connections.set(brokerId, connecting);
    return new Promise<ResponseBodyOf<A> | undefined>((resolve) => {
      const giveUp = (error?: Error) => {
        if (error && !/^(KLAMM_DISCONNECTED|KLAMM_UNREACHABLE|ECONN|EHOST|ETIMEDOUT)/.test(codeOf(error)))
          this.world.fail(error);
        timer.cancel();
        this.lostRequests++;
        if (this.#connections.get(brokerId) === connecting) this.#connections.delete(brokerId);
        connecting.then((connection) => connection.close()).catch(() => {});
        resolve(undefined);
      };
      const timer = this.world.clock.after(REQUEST_TIMEOUT_MS, giveUp);
      connecting
        .then((connection) => connection.send(api, version, body))
        .then((response) => {
          timer.cancel();
          resolve(response);
        }, giveUp);
    });
  }

  /** Like Java's clients, it never goes back to an older leader epoch. */
  async leaderOf({ name }: TopicPartition) {
    while (this.#isStale || !(this.#leaders.get(name)?.leaderId >= 0)) {
      const response = await this.call(this.anyBroker, Metadata, 9, { topics: null, allowAutoTopicCreation: false });
      for (const topic of response?.topics ?? []) {
        for (const { partitionIndex, leaderId, leaderEpoch } of topic.partitions) {
          const key = `${topic.name}-${partitionIndex}`;
          if (!(this.#leaders.get(key)?.leaderEpoch > leaderEpoch)) this.#leaders.set(key, { leaderId, leaderEpoch });
        }
      }
      this.#isStale = !response;
      if (this.#isStale || !(this.#leaders.get(name)?.leaderId >= 0)) await this.backOff();
    }
    return this.#leaders.get(name);
  }

  /**
   * Notes a request's outcome, and gives its error's name. One that is neither retriable nor `expected` fails the run.
   */
  judge(request: string, errorCode: number | undefined, expected: readonly string[] = []): string {
    const error = ERROR_NAMES.get(errorCode ?? ErrorCode.NETWORK_EXCEPTION);
    this.world.note(this.name, `${request}: ${error}`);
    if (error === 'NONE') this.#failures = 0;
    else if (isRetriable(error)) this.#isStale = true;
    else if (!expected.includes(error)) this.world.fail(`${this.name} got ${error} for its ${request}`);
    return error;
  }

  backOff(): Promise<void> {
    const limitMs = Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** this.#failures++);
    return this.world.clock.sleep(limitMs / 2 + this.random.below(limitMs));
  }

  /** Sends to the partition's leader until the outcome is not retriable. */
  async insist<R extends { errorCode: number }>(
    request: string,
    partition: TopicPartition,
    send: (leaderId: number, leaderEpoch: number) => Promise<R | undefined>,
    expected: readonly string[] = [],
  ): Promise<R & { error: string }> {
    for (;;) {
      const { leaderId, leaderEpoch } = await this.leaderOf(partition);
      const response = await send(leaderId, leaderEpoch);
      const error = this.judge(`${request} at b${leaderId}`, response?.errorCode, expected);
      if (!isRetriable(error)) return { ...response, error };
      await this.backOff();
    }
  }
}
