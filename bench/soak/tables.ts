// A compacted topic, written in transactions. Keys come and go, so it stays small only if its tombstones go too.
import assert from 'node:assert/strict';
import { readRecords } from '../../src/record/cursor.ts';
import { seededRandom } from '../../test/support/random.ts';
import { fetchAllBatches } from '../../test/support/wire-batches.ts';
import { PROTOCOLS, type Protocol, readCommitted, TransactionalProducer } from '../../test/transactions/producer.ts';
import { formatCount } from '../units.ts';
import type { StartActivity } from './activity.ts';

const LIVE_KEYS = 200;
const UPDATES_PER_TURN = 20;
const ABORT_CHANCE = 0.2;
const TURNS_PER_PRODUCER = 20;
const TURNS_PER_CHECK = 100;
const EVERY_MS = 100;
const CONFIGS = {
  'cleanup.policy': 'compact',
  'internal.segment.bytes': 32 << 10,
  'min.cleanable.dirty.ratio': 0.1,
  'delete.retention.ms': 10_000,
};
/** The live keys, the active segment, and what waits for the cleaner or for its delete horizon. */
const MAX_KEPT_RECORDS = 5000;

/** Applies records in the tests' shorthand. */
function fold(values: Map<string, string>, words: readonly string[]) {
  for (const word of words) {
    const [key, value] = word.replace(/^\d+:/, '').split('=');
    if (value === undefined) values.delete(key);
    else values.set(key, value);
  }
  return values;
}

function table(protocol: Protocol): StartActivity {
  const topic = `table-${protocol}`;
  return async (broker, work) => {
    await broker.createTopic(topic, CONFIGS);
    const random = seededRandom(topic.length);
    const values = new Map<string, string>();
    let producer: TransactionalProducer;
    let firstKey = 0;
    let writtenCount = 0;

    async function check() {
      const read = fold(new Map(), (await readCommitted(broker, topic)).split(' '));
      assert.deepEqual(read, values, `${topic} does not hold what was committed`);
    }

    async function step(turn: number) {
      if (turn % TURNS_PER_PRODUCER === 0) {
        producer = await TransactionalProducer.start(broker, `${topic}-${turn}`, protocol);
      }
      const update = () => `k${firstKey + 1 + random.below(LIVE_KEYS)}=${turn}`;
      const words = [`k${firstKey}`, ...Array.from({ length: UPDATES_PER_TURN }, update)];
      const commits = turn === 0 || !random.chance(ABORT_CHANCE);
      assert.equal((await producer.write(topic, words.join(' '))).errorCode, 0, `A write to ${topic} failed`);
      assert.equal((await producer.end(commits ? 'commit' : 'abort')).errorCode, 0, 'A transaction did not end');
      if (commits) {
        fold(values, words);
        firstKey++;
      }
      writtenCount += words.length;
      work.Records += words.length;
      work.Transactions++;
      if (turn % TURNS_PER_CHECK === 0) await check();
    }

    async function conclude() {
      await check();
      const kept = (await fetchAllBatches(broker, topic)).flatMap(readRecords);
      assert(kept.length <= MAX_KEPT_RECORDS, `The cleaner left ${kept.length} records in ${topic}`);
      assert(!kept.some(({ key }) => `${key}` === 'k0'), `The first tombstone of ${topic} is still there`);
      return `\`${topic}\` keeps ${formatCount(kept.length)} of ${formatCount(writtenCount)} records`;
    }

    return { everyMs: EVERY_MS, step, conclude };
  };
}

export const tables = PROTOCOLS.map(table);
