import { afterAll, beforeAll, expect, test } from 'vitest';
import { coverageGaps } from './coverage.ts';
import { featuresOf } from './retention/features.ts';
import { describeFailure, Simulator, type TimedOutcome } from './runner.ts';

const SEEDS = Array.from({ length: 36 }, (_, seed) => seed);

let simulator: Simulator;
let outcomes: TimedOutcome[];

beforeAll(async () => {
  simulator = await Simulator.build();
  outcomes = await simulator.run(SEEDS);
}, 180_000);
afterAll(() => simulator.close());

test('a cluster keeps its promises through seeded faults', () => {
  expect(outcomes.filter(({ failure }) => failure).map(describeFailure)).toEqual([]);
});

test('those seeds have elections, truncations, cleaning, uploads and all the rest', () => {
  expect(coverageGaps(outcomes)).toEqual([]);
});

test('the first 2,000 seeds have all 64 combinations of the six retention features', () => {
  expect(new Set(Array.from({ length: 2000 }, (_, seed) => featuresOf(seed).join())).size).toBe(64);
});

test('a seed replays exactly, in another process and whatever has run before it', async () => {
  const seeds = [29, 11, 11, 0];
  const again = await simulator.run(seeds);
  expect(again.map(({ hash }) => hash)).toEqual([0, 11, 11, 29].map((seed) => outcomes[seed].hash));
  expect(new Set(outcomes.map(({ hash }) => hash)).size).toBe(SEEDS.length);
});
