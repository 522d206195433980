import assert from 'node:assert/strict';
import { test } from 'vitest';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { CrashingBroker } from './crashing-broker.ts';
import { PROTOCOLS, readCommitted, stableOffset, TransactionalProducer } from './producer.ts';

const USUAL_SEEDS = 15;
const TRANSACTIONS_PER_PRODUCER = 14;
const MAX_CRASHES = 12;
const TIMEOUT_MS = 400;
const IDS = ['one', 'two', 'three'];
const PARTITIONS = [
  ['plain', 0],
  ['plain', 1],
  ['compacted', 0],
] as const;
const SMALL = { 'internal.segment.bytes': 600, 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 100 };

/** Where a crash aims, and among how many such operations. */
const TARGETS: [RegExp, number][] = [
  [/./, 600],
  [/^write .*\.log$/, 40],
  [/^write .*__transaction_state.*\.log$/, 20],
  [/txnindex/, 15],
  [/^sync/, 40],
];

interface Attempt {
  /** Each key is written once, so that compaction keeps it. */
  keys: string[];
  outcome: 'aborted' | 'in doubt' | 'committed';
  bumps: boolean;
}

async function takeOver(broker: CrashingBroker, producer: TransactionalProducer) {
  for (let tries = 0; (await producer.init({ transactionTimeoutMs: TIMEOUT_MS })).errorCode !== 0; tries++) {
    assert(tries < 100, `${producer.transactionalId} cannot start`);
    await broker.sleep(20);
  }
}

async function work(broker: CrashingBroker, id: string, random: SeededRandom, attempts: Attempt[]) {
  const producer = new TransactionalProducer(broker, id, random.pick(PROTOCOLS));
  let isWell = false;
  for (let count = 0; count < TRANSACTIONS_PER_PRODUCER; count++) {
    if (!isWell) await takeOver(broker, producer);
    const attempt: Attempt = { keys: [], outcome: 'aborted', bumps: producer.bumps };
    attempts.push(attempt);
    isWell = true;
    for (let left = 1 + random.below(4); left > 0 && isWell; left--) {
      const [[topic, partition], key] = [random.pick(PARTITIONS), `${id}.${count}.${left}`];
      attempt.keys.push(key);
      isWell =
        (await producer.write(topic, `${key}=v`, { partition, timestamp: broker.clock.wallMs() })).errorCode === 0;
      await broker.sleep(random.chance(0.04) ? 2 * TIMEOUT_MS : random.below(8));
    }
    const how = random.pick(['commit', 'commit', 'commit', 'abort', 'abort', 'vanish'] as const);
    if (!isWell || how === 'vanish') {
      isWell = false;
      continue;
    }
    isWell = (await producer.end(how)).errorCode === 0;
    if (how === 'commit') attempt.outcome = isWell ? 'committed' : 'in doubt';
  }
}

/**
 * `kill` and `synced` promise all or nothing. An `unsynced` loss of power takes records, but must leave nothing stuck.
 */
async function simulate(seed: number) {
  const random = seededRandom(seed);
  const mode = (['kill', 'synced', 'unsynced'] as const)[seed % 3];
  const broker = new CrashingBroker(
    {
      'transaction.state.log.num.partitions': 2,
      'transaction.abort.timed.out.transaction.cleanup.interval.ms': 100,
      'log.cleaner.backoff.ms': 100,
      'log.cleaner.dedupe.buffer.size': 1 << 16,
      'log.cleaner.io.buffer.size': 8192,
      'log.flush.offset.checkpoint.interval.ms': random.pick([50, 60_000]),
      'klamm.write.caching': mode !== 'synced',
    },
    random,
  );
  await broker.run(async () => {
    await broker.createTopic('plain', SMALL, 2);
    await broker.createTopic('compacted', { ...SMALL, 'cleanup.policy': 'compact' });
    await broker.send(FindCoordinator, 4, { keyType: 1, coordinatorKeys: IDS });
    await broker.configure('__transaction_state', SMALL);
  });

  let crashes = 0;
  const aim = () => {
    const [target, range] = random.pick(TARGETS);
    let left = random.below(range);
    broker.onOperation = (operation, path) => {
      if (!target.test(`${operation} ${path}`) || left-- > 0) return;
      broker.onOperation = () => {};
      if (broker.broker && random.chance(0.2)) {
        const { disk } = broker;
        disk.isFull = true;
        broker.clock.after(random.pick([2, 30, 300]), () => Object.assign(disk, { isFull: false }));
      } else broker.crash(mode === 'kill' || random.chance(0.3) ? 'kill' : 'power');
      if (++crashes < MAX_CRASHES) aim();
    };
  };
  aim();
  const attempts: Attempt[] = [];
  await broker.run(() => Promise.all(IDS.map((id) => work(broker, id, random, attempts))));
  broker.onOperation = () => {};

  const seen: string[] = [];
  await broker.run(async () => {
    await broker.sleep(5 * TIMEOUT_MS);
    for (const [topic, partition] of PARTITIONS) {
      const [stable, end] = [await stableOffset(broker, topic, partition), await broker.endOffset(topic, partition)];
      assert.equal(stable, end, `a transaction hangs in ${topic}-${partition}`);
      const words = await readCommitted(broker, topic, partition, random.pick([1, 300, 1 << 20]));
      seen.push(...(words.match(/(?<=:)[^=]+/g) ?? []));
    }
    for (const id of IDS) {
      const producer = await TransactionalProducer.start(broker, id, random.pick(PROTOCOLS));
      for (const [topic, partition] of PARTITIONS) {
        assert.equal(
          (await producer.write(topic, 'last=v', { partition })).errorCode,
          0,
          `${id} is shut out of ${topic}`,
        );
      }
      assert.equal((await producer.end('commit')).errorCode, 0);
    }
  });
  assert.doesNotMatch(broker.broker.complaints.join('\n'), /Rebuilt the entries/);
  assert.equal(new Set(seen).size, seen.length, 'a record is there twice');
  for (const { keys, outcome, bumps } of attempts) {
    const count = keys.filter((key) => seen.includes(key)).length;
    const allowed = { aborted: [0], 'in doubt': [0, keys.length], committed: [keys.length] }[outcome];
    const isPromised = mode !== 'unsynced' || (bumps && outcome === 'aborted');
    assert(!isPromised || allowed.includes(count), `${count} of ${keys} are seen, and their transaction is ${outcome}`);
  }
  assert(crashes > 0 && seen.length > 0, 'the run tests nothing');
}

test.each(seedsToRun(USUAL_SEEDS))('transactions are all or nothing and never hang, with seed %i', simulate);
