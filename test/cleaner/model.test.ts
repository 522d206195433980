import { expect, it } from 'vitest';
import { CODECS } from '../../src/record/header.ts';
import { seededRandom } from '../support/random.ts';
import { TestLog } from './support.ts';

const MAX_LAG_MS = 5000;

/** What a reader of all the words ends up with. */
function tableOf(words: string[]) {
  const table = new Map<string, string>();
  for (const word of words) {
    const [, key, value] = word.split(/[:=]/);
    if (value) table.set(key, word);
    else table.delete(key);
  }
  return table;
}

it.each(Array.from({ length: 60 }, (_, seed) => seed))(
  'loses no value and revives no key, with seed %i',
  async (seed) => {
    const random = seededRandom(seed);
    const log = new TestLog({
      segmentBytes: random.pick([1, 400, 5000]),
      deleteRetentionMs: random.pick([0, 1000]),
      minCleanableDirtyRatio: random.pick([0, 0.5, 1]),
      minCompactionLagMs: random.pick([0, 500]),
      maxCompactionLagMs: MAX_LAG_MS,
    });
    const buffers = { dedupeBufferBytes: random.pick([60, 200, 1 << 20]) };
    const written: { word: string; producerId: number; state: string; atMs: number }[] = [];
    const committed = () => written.filter((entry) => entry.state === 'committed').map((entry) => entry.word);
    const end = (producerId, commits) => {
      log.end(producerId, commits);
      for (const entry of written.filter((entry) => entry.producerId === producerId && entry.state === 'open')) {
        entry.state = commits ? 'committed' : 'aborted';
      }
    };

    for (let step = 0; step < 100; step++) {
      const action = random.pick(['write', 'write', 'write', 'end', 'roll', 'wait', 'settle', 'restart']);
      if (action === 'write') {
        const [producerId, codec] = [random.pick([-1, -1, 1, 2]), random.pick(CODECS)];
        const words = Array.from(
          { length: 1 + random.below(5) },
          () => `k${random.below(12)}${random.chance(0.3) ? '' : `=${step}`}`,
        );
        const facts = { producerId, state: producerId < 0 ? 'committed' : 'open', atMs: log.clock.wallMs() };
        written.push(...words.map((word, index) => ({ word: `${log.endOffset + index}:${word}`, ...facts })));
        if (producerId < 0) log.write(words.join(' '), { codec });
        else log.transact(producerId, words.join(' '), { codec });
      }
      if (action === 'end') end(random.pick([1, 2]), random.chance(0.5));
      if (action === 'roll') log.roll();
      if (action === 'wait') log.clock.jump(random.below(2000));
      if (action === 'restart') log.state = { firstDirtyOffset: random.pick([undefined, log.state.firstDirtyOffset]) };
      if (action === 'settle') {
        await log.settle(buffers);
        const left = new Set(log.read().split(' '));
        expect(tableOf(committed().filter((word) => left.has(word)))).toEqual(tableOf(committed()));
        const youngFromMs = log.clock.wallMs() - log.config.minCompactionLagMs;
        const held = written.filter((entry) => entry.state === 'open' || entry.atMs > youngFromMs);
        expect(held.filter((entry) => !left.has(entry.word))).toEqual([]);
      }
    }

    // With no further write, the deadline leaves just the latest values.
    for (const producerId of [1, 2]) end(producerId, true);
    for (let round = 0; round < 2; round++) {
      log.clock.jump(MAX_LAG_MS + 1);
      await log.settle(buffers);
    }
    const latest = new Set(tableOf(committed()).values());
    expect(log.read().match(/\d+:k\S+/g) ?? []).toEqual(committed().filter((word) => latest.has(word)));
  },
);
