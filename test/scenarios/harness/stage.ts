import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import type { OutboundConnection } from '../../../src/network/outbound-connection.ts';
import { type FileKind, pathOf } from '../../../src/storage/format/file-names.ts';
import type { BrokerProcess } from '../../support/broker-process.ts';
import { BrokerRequests, type Settings } from '../../support/broker-requests.ts';
import { segmentsIn, untilCleaned } from '../../support/log-files.ts';
import { until } from '../../support/until.ts';
import { batchOf, readShorthand } from '../../support/wire-batches.ts';
import { normalise, print } from './normalise.ts';

export const DAY_MS = 86_400_000;
/** More than the default `segment.ms`, so a record stamped this much later rolls its segment. */
export const ROLL_MS = 8 * DAY_MS;
/** Cleans whatever is dirty. */
export const COMPACT = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 };

/** Scenarios by name. A name is a sentence about behaviour. */
export type Scenarios = Record<string, (stage: Stage) => Promise<void>>;

export interface Outage {
  how: 'kill' | 'stop';
  whileDown(): void;
}

/** One scenario's view of a broker that it shares with the others: its own connection, topics and transcript. */
export class Stage extends BrokerRequests {
  readonly kind: BrokerProcess['kind'];
  client!: OutboundConnection;
  readonly broker: BrokerProcess;
  readonly transcript: string[] = [];
  /** Of `check` and `differs`. They do not end the scenario, so that one run shows them all. */
  readonly failures: string[] = [];
  #prefix: string;
  #sitOut: (outage: Outage) => Promise<void>;
  #aliases = new Map<unknown, string>();
  #topics = new Map<string, { id: string; partitionCount: number; writeTimeMs: number }>();

  constructor(broker: BrokerProcess, prefix: string, sitOut: (outage: Outage) => Promise<void>) {
    super();
    this.kind = broker.kind;
    this.broker = broker;
    this.#prefix = prefix;
    this.#sitOut = sitOut;
  }

  async reconnect() {
    this.client = await this.broker.connect();
    this.#aliases.set(this.broker.port, 'the port').set(this.broker.directory, 'the log directory');
    for (const [name, { partitionCount }] of this.#topics) await this.untilLeading(name, partitionCount);
  }

  /** Puts a response in the transcript, which has to be the same for both brokers. */
  note(label: string, response: unknown) {
    this.transcript.push(`${label}: ${print(normalise(response, this.#aliases))}`);
  }

  /** As `note`, and also asserts the point of it. An object may have more fields than are expected. */
  check(label: string, response: unknown, expected: unknown) {
    this.note(label, response);
    this.#assert(label, response, expected);
  }

  /** A deliberate difference: each broker has its own expectation. Kafka has none where its response varies. */
  differs(label: string, response: unknown, expected: { because: string; kafka?: unknown; klamm: unknown }) {
    this.transcript.push(`${label}: DIFFERS, as ${expected.because}`);
    if (this.kind in expected) this.#assert(label, response, expected[this.kind]);
  }

  #assert(label: string, response: unknown, expected: unknown) {
    const actual = normalise(response, this.#aliases);
    try {
      expect({ actual }).toMatchObject({ actual: expected });
    } catch {
      this.failures.push(`${label}: expected ${print(expected)}, got ${print(actual)}`);
    }
  }

  /** A new topic, `t1` and so on in the transcript. Its records never expire unless the configs say so. */
  async topic(settings: Settings = {}, partitionCount = 1) {
    const alias = `t${this.#topics.size + 1}`;
    const name = `${this.#prefix}-${alias}`;
    const id = await this.createTopic(name, { 'retention.ms': -1, ...settings }, partitionCount);
    this.#topics.set(name, { id, partitionCount, writeTimeMs: 1000 });
    this.#aliases.set(name, alias).set(id, `id of ${alias}`);
    return name;
  }

  #topic(name: string) {
    const topic = this.#topics.get(name);
    if (!topic) throw new Error(`${name} is not a topic of this scenario`);
    return topic;
  }

  idOf(topic: string) {
    return this.#topic(topic).id;
  }

  /** Appends each record as a batch of its own. After a `|`, the next one rolls the segment. */
  async write(topic: string, shorthand: string) {
    const state = this.#topic(topic);
    for (const word of shorthand.split(' ')) {
      if (word === '|') state.writeTimeMs += ROLL_MS;
      else await this.append(topic, batchOf(word, state.writeTimeMs));
    }
  }

  read(topic: string) {
    return readShorthand(this, topic);
  }

  async range(topic: string) {
    return { start: await this.startOffset(topic), end: await this.endOffset(topic) };
  }

  dirOf(topic: string) {
    return join(this.broker.directory, `${topic}-0`);
  }

  fileOf(topic: string, baseOffset: number, kind: FileKind = '.log') {
    return pathOf(this.dirOf(topic), baseOffset, kind);
  }

  segmentsOf(topic: string) {
    return segmentsIn(this.dirOf(topic));
  }

  untilCleaned(topic: string, offset: number) {
    return untilCleaned(this.broker.directory, topic, offset);
  }

  /** Has a log that is already written cleaned up to its active segment, so that the passes cannot race the writes. */
  async compact(topic: string, settings: Settings = {}) {
    const activeOffset = Math.max(...this.segmentsOf(topic));
    await this.configure(topic, { ...COMPACT, ...settings });
    await this.untilCleaned(topic, activeOffset);
  }

  async untilStartIs(topic: string, offset: number) {
    await until(`${topic} to start at ${offset}`, async () => (await this.startOffset(topic)) >= offset);
  }

  /** For showing that nothing happens: waits until retention and the cleaner have both been at work elsewhere. */
  async letBackgroundRun() {
    const [expiring, compacted] = [await this.topic({ 'retention.ms': DAY_MS }), await this.topic(COMPACT)];
    await this.write(expiring, 'a=1');
    await this.write(compacted, 'a=1 | a=2');
    await this.untilStartIs(expiring, 1);
    await this.untilCleaned(compacted, 1);
    // The cleaner takes the dirtiest log first, so others may be just behind.
    await sleep(300);
  }

  /** Whether the broker answers these bytes, sent on a new connection, or closes it. */
  async outcomeOf(bytes: Buffer) {
    const client = await this.broker.connect();
    const outcome = await client.exchange(bytes).then(
      () => 'answered',
      () => 'closed',
    );
    client.close();
    return outcome;
  }

  /** A `kill -9` and a start, shared with the other scenarios. */
  async kill(whileDown = () => {}) {
    await this.#sitOut({ how: 'kill', whileDown });
    await this.reconnect();
  }

  /** A clean stop and a start, shared likewise. All kills come first, so call `kill` before this. */
  async restart(whileDown = () => {}) {
    await this.#sitOut({ how: 'stop', whileDown });
    await this.reconnect();
  }
}
