import assert from 'node:assert/strict';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';

const MAX_WAIT_MS = 600_000;

/** A broker in memory as a client sees it: a request that a crash leaves unanswered is sent again after the start. */
export class CrashingBroker extends BrokerRequests {
  readonly kind = 'klamm';
  readonly client = { send: (...request) => this.#retry((broker) => broker.send(...request)) } as OutboundConnection;
  clock = new ManualClock();
  disk = new MemoryDisk(() => this.clock.wallMs());
  /** Undefined while it is down. */
  broker: MemoryBroker | undefined;
  /** Called before each operation of the disk. */
  onOperation: (operation: string, path: string) => void = () => {};
  readonly #settings: Settings;
  readonly #random: SeededRandom;
  readonly #unanswered = new Set<(broker: MemoryBroker) => void>();

  constructor(settings: Settings, random = seededRandom(1)) {
    super();
    this.#settings = settings;
    this.#random = random;
  }

  #retry<T>(task: (broker: MemoryBroker) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const attempt = (broker: MemoryBroker) => {
        const end = (settle) => (outcome) => {
          if (!broker.machine.disk.isDead && this.#unanswered.delete(attempt)) settle(outcome);
        };
        task(broker).then(end(resolve), end(reject));
      };
      this.#unanswered.add(attempt);
      if (this.broker) attempt(this.broker);
    });
  }

  sleep(delayMs: number) {
    return this.#retry(({ machine }) => machine.clock.sleep(delayMs));
  }

  crash(kind: 'kill' | 'power') {
    this.disk = kind === 'kill' ? this.disk.kill(this.#random) : this.disk.losePower(this.#random);
    this.broker = undefined;
  }

  /** Moves the clock until the task ends, and starts the broker whenever it is down. */
  async run<T>(task: () => Promise<T>): Promise<T> {
    let isOver = false;
    const running = task().finally(() => {
      isOver = true;
    });
    running.catch(() => {});
    while (!isOver) {
      if (!this.broker) await this.#start();
      assert(await this.clock.advanceUntil(() => isOver || !this.broker, MAX_WAIT_MS), 'a request hangs');
    }
    return running;
  }

  async #start() {
    const [disk, clock] = [this.disk, new ManualClock(this.clock.wallMs())];
    this.clock = clock;
    disk.latency = () => clock.sleep(this.#random.pick([1, 2, 5]));
    disk.before = (operation, path) => this.onOperation(operation, path);
    let outcome: MemoryBroker | Error | undefined;
    const end = (result: MemoryBroker | Error) => {
      outcome = result;
    };
    MemoryBroker.open(testMachine({ disk, clock, random: this.#random }), this.#settings).then(end, end);
    await clock.advanceUntil(() => outcome !== undefined || disk.isDead, MAX_WAIT_MS);
    if (disk.isDead) return;
    if (!(outcome instanceof MemoryBroker)) throw outcome ?? new Error('the start hangs');
    this.broker = outcome;
    for (const attempt of [...this.#unanswered]) if (this.broker) attempt(outcome);
  }

  override async untilLeading() {}
}
