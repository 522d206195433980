// Seeded histories at dirty ratio 0. The brokers clean at different moments, yet must end with the same records.
import { setTimeout as sleep } from 'node:timers/promises';
import { CODECS } from '../../src/record/header.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';
import { COMPACT, DAY_MS, ROLL_MS, type Scenarios, type Stage } from './harness/stage.ts';

const SEEDS = [1, 2, 3, 4, 5, 6];
const STEPS_BETWEEN_RESTARTS = 60;
const KEY_COUNT = 40;

class History {
  /** Each key's latest record, in shorthand. */
  readonly latest = new Map<string, string>();
  #stage: Stage;
  #topic: string;
  #random: SeededRandom;
  #timeMs = 1000;
  #compacts = true;

  constructor(stage: Stage, topic: string, seed: number) {
    this.#stage = stage;
    this.#topic = topic;
    this.#random = seededRandom(seed);
  }

  async step() {
    const draw = this.#random.below(20);
    if (draw < 15) await this.#append();
    else if (draw < 18) await this.#roll();
    else await this.#changeConfig();
  }

  /** A tombstone goes in the second pass that meets it. */
  async finish() {
    this.#compacts = true;
    await this.#stage.configure(this.#topic, COMPACT);
    for (const _ of ['horizons', 'tombstones']) {
      await sleep(2);
      this.#timeMs += ROLL_MS;
      await this.#stage.append(this.#topic, batchOf('end=1', this.#timeMs));
      await this.#settle();
    }
  }

  async #append() {
    const random = this.#random;
    const words = Array.from({ length: 1 + random.below(6) }, () => {
      if (!this.#compacts && random.chance(0.1)) return '~=keyless';
      return `k${random.below(KEY_COUNT)}${random.chance(0.3) ? '' : `=${random.below(1000)}`}`;
    });
    const times = words.map(() => this.#timeMs + random.below(100));
    const baseOffset = await this.#stage.append(
      this.#topic,
      batchOf(words.join(' '), times, { codec: random.pick(CODECS) }),
    );
    for (const [index, word] of words.entries()) {
      if (word[0] !== '~') this.latest.set(word.split('=')[0], `${baseOffset + index}:${word}`);
    }
  }

  #roll() {
    this.#timeMs += ROLL_MS;
    return this.#append();
  }

  /**
   * Cleaning settles first, or the horizon that a tombstone gets would depend on a race with the change. There is
   * no small `segment.index.bytes`, as Kafka's cleaner gives up on a partition once an index that it writes is full.
   */
  async #changeConfig() {
    await this.#settle();
    const [name, values] = this.#random.pick<[string, (string | number)[]]>([
      ['cleanup.policy', ['compact', 'compact,delete', 'delete']],
      ['delete.retention.ms', [0, DAY_MS]],
      ['delete.retention.ms', [0, DAY_MS]],
      ['compression.type', ['producer', 'uncompressed', 'lz4']],
      ['index.interval.bytes', [0, 4096]],
    ]);
    const value = this.#random.pick(values);
    if (name === 'cleanup.policy') this.#compacts = value !== 'delete';
    await this.#stage.configure(this.#topic, { [name]: value });
  }

  async #settle() {
    if (this.#compacts) await this.#stage.untilCleaned(this.#topic, Math.max(...this.#stage.segmentsOf(this.#topic)));
  }
}

const replay = (seed: number) => async (stage: Stage) => {
  const topic = await stage.topic({ ...COMPACT, 'delete.retention.ms': seed % 2 ? 0 : DAY_MS });
  const history = new History(stage, topic, seed);
  for (const end of [() => stage.kill(), () => stage.restart(), () => history.finish()]) {
    for (let step = 0; step < STEPS_BETWEEN_RESTARTS; step++) await history.step();
    await end();
  }
  const log = await stage.read(topic);
  stage.note('log', log);
  const [kept, latest] = [log.split(' ').filter((word) => !word.includes(':end=')), [...history.latest.values()]];
  stage.check(
    'values lost',
    latest.filter((word) => word.includes('=') && !kept.includes(word)),
    [],
  );
  stage.check(
    'superseded records left',
    kept.filter((word) => !latest.includes(word)),
    [],
  );
};

export const histories: Scenarios = Object.fromEntries(
  SEEDS.map((seed) => [`keeps just the latest records through history ${seed}`, replay(seed)]),
);
