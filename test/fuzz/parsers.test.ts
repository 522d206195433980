import { describe, expect, test } from 'vitest';
import { seededRandom } from '../support/random.ts';
import { accepts, SEEDS } from './harness.ts';
import { mutate, stretch } from './mutate.ts';
import { TARGETS } from './targets.ts';

const SAMPLES = 100;
const MUTANTS_PER_SAMPLE = 10;
const STRETCHED_BYTES = 200_000;

describe.each(SEEDS)('with seed %i', (seed) => {
  test.each(Object.keys(TARGETS))('%s: a changed input is read or rejected, at a bounded cost', (name) => {
    const random = seededRandom(seed);
    const outcomes = new Set<boolean>();
    for (let round = 0; round < SAMPLES; round++) {
      const { sample, parse } = TARGETS[name](random);
      for (let mutant = 0; mutant < MUTANTS_PER_SAMPLE; mutant++) outcomes.add(accepts(parse, mutate(random, sample)));
      if (round % 4 === 0) accepts(parse, stretch(random, sample, STRETCHED_BYTES));
    }
    // Otherwise the changes never got past the first check, or never met one.
    expect(outcomes.size).toBe(2);
  });
});

test.each([
  ['checkpoints', '0\n1\nt', ' '],
  ['epoch files', '0\n1\n1', '\t'],
  ['properties files', 'key=', 'a\\\n'],
  ['properties files', '', 'a\\\n'],
  ['properties files', 'log.dirs=', ', '],
  ['properties files', '', 'k'],
])('%s: %j and then a megabyte of %j takes no time', (name, start, piece) => {
  const input = Buffer.concat([Buffer.from(start), Buffer.alloc(1 << 20, piece), Buffer.from('x')]);
  expect(accepts(TARGETS[name](seededRandom(0)).parse, input)).toBe(name === 'properties files');
});

test('the harness fails on an error without a type, and on a huge allocation that is caught', () => {
  expect(() => accepts((input) => input.readInt32BE(9), Buffer.from('ab'))).toThrow(/for these 2 bytes: 6162/);
  const swallows = () => {
    try {
      Buffer.allocUnsafe(2 ** 30);
    } catch {}
  };
  expect(() => accepts(swallows, Buffer.alloc(1))).toThrow(/asked for 1073741824 bytes/);
});
