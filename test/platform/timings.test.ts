import fc from 'fast-check';
import { expect, it } from 'vitest';
import { Timings } from '../../src/platform/time/timings.ts';

it('gives each quantile to within 7%', () => {
  const durations = fc.array(fc.double({ min: 0.02, max: 2e6, noNaN: true }), { minLength: 1 });
  const property = fc.property(durations, fc.constantFrom(0.5, 0.95, 0.999), (all, quantile) => {
    const timings = new Timings();
    for (const durationMs of all) timings.add(-durationMs, 0);
    const exactMs = all.toSorted((a, b) => a - b)[Math.ceil(quantile * all.length) - 1];
    expect(Math.abs(timings.quantileMs(quantile, 0) / exactMs - 1)).toBeLessThan(0.07);
  });
  fc.assert(property, { seed: 1 });
});

it('forgets a time after one to two minutes, and keeps the count', () => {
  const timings = new Timings();
  timings.add(0, 1000);
  timings.add(70_000, 70_010);
  expect(timings.quantileMs(0.99, 119_000)).toBeGreaterThan(900);
  expect(timings.quantileMs(0.99, 121_000)).toBeLessThan(11);
  expect(timings.quantileMs(0.99, 400_000)).toBe(0);
  expect(timings.count).toBe(2);
});

it('counts a time beyond its range as the longest', () => {
  const timings = new Timings();
  timings.add(-1e12, 0);
  expect(timings.quantileMs(0.5, 0)).toBeGreaterThan(2e6);
});
