import type { OutboundConnection } from '../network/outbound-connection.ts';
import { codeOf, KlammError } from '../platform/errors.ts';
import { inNameOrder } from '../platform/lists.ts';
import type { Address } from '../platform/net/network.ts';
import { backoffMs, type Clock, sleep } from '../platform/time/clock.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { FindCoordinator } from '../protocol/messages/find-coordinator.ts';
import { Metadata } from '../protocol/messages/metadata.ts';
import type { ClientConfig } from './client-config.ts';
import { Connections, type Lane } from './connections.ts';
import { accepted, isRetriable } from './rejection.ts';

export type TopicMetadata = ResponseBodyOf<typeof Metadata>['topics'][number] & { name: string };
export type Exchange<T> = (connection: OutboundConnection) => Promise<T>;

/** Brokers, and the way to each. Whatever fails in a way that may pass is tried again until the API timeout. */
export class Cluster {
  readonly settings: ClientConfig;
  readonly clock: Clock;
  /** Those that were alive at the latest `describe`. */
  brokers = new Map<number, Address>();
  /** As of the latest `describe` that covered each. */
  readonly topics = new Map<string, TopicMetadata>();
  readonly #connections: Connections;
  readonly #coordinators = new Map<string, Address & { nodeId: number }>();
  #controllerId = -1;
  /** Where the latest request for any broker was answered. */
  #favourite: Address | undefined;

  private constructor(settings: ClientConfig, clock: Clock) {
    this.settings = settings;
    this.clock = clock;
    this.#connections = new Connections(settings, clock);
  }

  /** Tries each server once: a wrong address is a mistake, and gets its response at once. */
  static async open(settings: ClientConfig, clock: Clock): Promise<Cluster> {
    const cluster = new Cluster(settings, clock);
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
    this.#connections.close();
  }

  sleep(delayMs: number): Promise<void> {
    return sleep(this.clock, delayMs);
  }

  /** `attempt` is told how many have failed before it. */
  async retrying<T>(attempt: (failures: number) => Promise<T>, maxRetries = Infinity): Promise<T> {
    const { apiTimeoutMs, retryBackoffMs, retryBackoffMaxMs } = this.settings;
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

  /** One attempt, with no retry. */
  connectionTo(nodeId: number, lane: Lane = 'control'): Promise<OutboundConnection> {
    const address = this.brokers.get(nodeId);
    if (address) return this.#connections.to(address, lane);
    return Promise.reject(new KlammError('KLAMM_UNREACHABLE', `Broker ${nodeId} is not among the live brokers.`));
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

  /** A cluster on ZooKeeper takes changes only at its controller. Any other names a broker that passes them on. */
  onController<T>(exchange: Exchange<T>): Promise<T> {
    return this.retrying(async (failures) => {
      if (failures > 0) await this.refresh([]);
      if (!this.brokers.has(this.#controllerId)) return this.#onFirstThatResponds(exchange);
      return exchange(await this.connectionTo(this.#controllerId));
    });
  }

  onCoordinator<T>(
    groupId: string,
    exchange: (connection: OutboundConnection, nodeId: number) => Promise<T>,
    maxRetries?: number,
  ): Promise<T> {
    return this.retrying(async (failures) => {
      let coordinator = failures === 0 ? this.#coordinators.get(groupId) : undefined;
      coordinator ??= await this.#onFirstThatResponds(async (connection) =>
        accepted(`find the coordinator of group ${groupId}`, await connection.call(FindCoordinator, { key: groupId })),
      );
      this.#coordinators.set(groupId, coordinator);
      return exchange(await this.#connections.to(coordinator, 'group'), coordinator.nodeId);
    }, maxRetries);
  }

  /** The named topics, each with its own error code, or all topics. `creates` lets the broker create missing ones. */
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
    const described = response.topics.map((topic) => ({ ...topic, name: topic.name ?? '' }));
    for (const topic of described) {
      topic.partitions.sort((a, b) => a.partitionIndex - b.partitionIndex);
      this.topics.set(topic.name, topic);
    }
    return described.sort(inNameOrder);
  }

  async #onFirstThatResponds<T>(exchange: Exchange<T>): Promise<T> {
    const addresses = new Set([...this.settings.servers, ...this.brokers.values()]);
    let failure: unknown;
    for (const address of this.#favourite ? new Set([this.#favourite, ...addresses]) : addresses) {
      try {
        const connection = await this.#connections.to(address, 'control');
        this.#favourite = address;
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
