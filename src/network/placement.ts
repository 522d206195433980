// Which connections are on network threads. A plain connection moves to one when it is busy and so is the owner, and
// comes back when it is quiet. A TLS session cannot move, so it begins on a thread. A thread without connections exits.

import type { BrokerConfig } from '../config/broker-config.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import type { Channel } from '../platform/net/channel.ts';
import type { Socket } from '../platform/net/network.ts';
import { canHandOver } from '../platform/net/node-network.ts';
import { NetworkThread } from '../platform/net/threads/network-thread.ts';
import type { ThreadSocket } from '../platform/net/threads/thread-socket.ts';
import { backoffMs, type Timer } from '../platform/time/clock.ts';

const LOOK_MS = 200;
/** The owner is busy if its event loop works for more than this share of the time. */
const BUSY_SHARE = 0.5;
/** A connection is busy from this rate of requests and responses on, and quiet below a quarter of it. */
const BUSY_BYTES_PER_MS = 256;
const TIDY_MS = 5000;
/** Each exit can leave a little memory behind, so this many double the time between tidyings, up to the limit. */
const EXITS_PER_DOUBLING = 16;
const MAX_TIDY_MS = 3_600_000;
/** After a thread has died or could not start, no other starts for this long. */
const RESTART_DELAY_MS = 10_000;
const TEST_THREADS = 2;
const TEST_MOVE_MS = 15;

interface Placeable {
  readonly channel: Channel;
  /** The size of all its requests and responses so far. */
  readonly trafficBytes: number;
}

interface PlacementContext {
  readonly config: Pick<BrokerConfig, 'networkThreads'>;
  readonly machine: Pick<Machine, 'clock' | 'logger' | 'network'>;
}

/** Tests set KLAMM_THREADS: `always` has each connection on a thread from its first byte, and `moving` never lets one rest. */
const testMode = (): string | undefined => /^(always|moving)$/.exec(process.env.KLAMM_THREADS ?? '')?.[0];

/** Returns undefined if the broker is to have no network threads. */
export function placementFor(broker: PlacementContext, connections: () => Iterable<Placeable>): Placement | undefined {
  const { networkThreads } = broker.config;
  const { network, logger } = broker.machine;
  const count = networkThreads ?? (testMode() ? TEST_THREADS : 0);
  if (count === 0) return undefined;
  if (network.threads && canHandOver()) return new Placement(broker.machine, network.threads.entry, count, connections);
  const reason = network.threads ? 'it needs Linux and the koffi package' : 'a test broker has no network threads';
  if (networkThreads) logger.warn(`num.network.threads has no effect here: ${reason}. One thread serves all clients.`);
  return undefined;
}

export class Placement {
  readonly #machine: PlacementContext['machine'];
  readonly #entry: URL;
  readonly #maxThreads: number;
  readonly #connections: () => Iterable<Placeable>;
  readonly #mode = testMode();
  /** The threads that take connections, each with whether the last tidying found it empty. */
  readonly #threads = new Map<NetworkThread, boolean>();
  readonly #stopping = new Set<Promise<void>>();
  readonly #samples = new WeakMap<Placeable, { trafficBytes: number; atMs: number }>();
  #looking: Timer | undefined;
  #tidying: Timer | undefined;
  #exitCount = 0;
  #noStartUntilMs = -Infinity;
  #isClosed = false;

  constructor(machine: PlacementContext['machine'], entry: URL, count: number, connections: () => Iterable<Placeable>) {
    this.#machine = machine;
    this.#entry = entry;
    this.#maxThreads = count;
    this.#connections = connections;
  }

  /** Returns undefined if the socket stays with the owner. */
  accept(socket: Socket, isTls: boolean): ThreadSocket | undefined {
    return isTls || this.#mode === 'always' ? this.#choose(new Map())?.adopt(socket, 0) : undefined;
  }

  /** Only requests make it look at the load, so an idle broker has no timer. */
  noteRequest(): void {
    if (this.#looking || this.#isClosed) return;
    const before = performance.eventLoopUtilization();
    this.#looking = this.#machine.clock.after(this.#mode === 'moving' ? TEST_MOVE_MS : LOOK_MS, () => {
      this.#looking = undefined;
      if (this.#mode === 'moving' || performance.eventLoopUtilization(before).utilization > BUSY_SHARE) this.#relieve();
    });
  }

  /** The connections must have closed. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#looking?.cancel();
    this.#tidying?.cancel();
    for (const thread of this.#threads.keys()) this.#stop(thread);
    await Promise.all(this.#stopping);
  }

  #relieve(): void {
    const isMoving = this.#mode === 'moving';
    const coming = new Map<NetworkThread, number>();
    for (const connection of this.#connections()) {
      const { channel } = connection;
      if (isMoving) channel.thread?.askBack();
      if (!channel.canMove || !(isMoving || this.#rateOf(connection) >= BUSY_BYTES_PER_MS)) continue;
      const thread = this.#choose(coming);
      if (!thread) return;
      coming.set(thread, (coming.get(thread) ?? 0) + 1);
      channel.moveTo(thread);
    }
  }

  /** The bytes per millisecond since the last call, and NaN at the first. */
  #rateOf(connection: Placeable): number {
    const last = this.#samples.get(connection);
    const sample = { trafficBytes: connection.trafficBytes, atMs: this.#machine.clock.monotonicMs() };
    this.#samples.set(connection, sample);
    return last ? (sample.trafficBytes - last.trafficBytes) / (sample.atMs - last.atMs) : Number.NaN;
  }

  /** The thread with the fewest connections, or a new one if all have some. */
  #choose(coming: ReadonlyMap<NetworkThread, number>): NetworkThread | undefined {
    const countOf = (thread: NetworkThread): number => thread.socketCount + (coming.get(thread) ?? 0);
    const [emptiest] = [...this.#threads.keys()].sort((a, b) => countOf(a) - countOf(b));
    const chosen = emptiest && countOf(emptiest) === 0 ? emptiest : (this.#start() ?? emptiest);
    if (chosen) this.#threads.set(chosen, false);
    return chosen;
  }

  #start(): NetworkThread | undefined {
    const { clock, logger } = this.#machine;
    const isAllowed = this.#threads.size < this.#maxThreads && clock.monotonicMs() >= this.#noStartUntilMs;
    if (!isAllowed || this.#isClosed) return undefined;
    const fail = (cause: string): undefined => {
      this.#noStartUntilMs = clock.monotonicMs() + RESTART_DELAY_MS;
      const message = `A network thread has failed: ${cause}. Its clients will connect again.`;
      logger.error(message, { code: 'KLAMM_WORKER_DIED' });
    };
    try {
      const thread = new NetworkThread(this.#entry);
      void thread.exited.then((cause) => {
        this.#threads.delete(thread);
        if (cause) fail(cause);
      });
      this.#tidying ??= this.#tidyLater();
      this.#report('Started', this.#threads.size + 1);
      return thread;
    } catch (error) {
      return fail(messageOf(error));
    }
  }

  #stop(thread: NetworkThread): void {
    this.#threads.delete(thread);
    const stopping = thread.stop().then(() => void this.#stopping.delete(stopping));
    this.#stopping.add(stopping);
  }

  #report(verb: string, count: number): void {
    const message = `${verb} a network thread. ${count} of at most ${this.#maxThreads} run.`;
    this.#machine.logger.info(message, { networkThreads: count });
  }

  #tidyLater(): Timer {
    const delayMs = backoffMs(TIDY_MS, Math.floor(this.#exitCount / EXITS_PER_DOUBLING), MAX_TIDY_MS);
    return this.#machine.clock.after(delayMs, () => {
      this.#tidy();
      this.#tidying = this.#threads.size > 0 ? this.#tidyLater() : undefined;
    });
  }

  #tidy(): void {
    for (const connection of this.#mode ? [] : this.#connections()) {
      const { thread } = connection.channel;
      if (thread && this.#rateOf(connection) < BUSY_BYTES_PER_MS / 4) thread.askBack();
    }
    for (const [thread, wasEmpty] of this.#threads) {
      this.#threads.set(thread, thread.socketCount === 0);
      if (!wasEmpty || thread.socketCount > 0) continue;
      this.#exitCount++;
      this.#stop(thread);
      this.#report('Stopped', this.#threads.size);
    }
  }
}
