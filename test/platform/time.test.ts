import { expect, test } from 'vitest';
import { backoffMs, sleep, withTimeout } from '../../src/platform/time/clock.ts';
import { Deadline } from '../../src/platform/time/deadline.ts';
import { RateLimiter } from '../../src/platform/time/rate-limiter.ts';
import { ScheduledTask } from '../../src/platform/time/scheduler.ts';
import { ManualClock } from '../support/manual-clock.ts';

const never = new Promise(() => {});

test('a back-off doubles up to its limit, after any number of failures', () => {
  expect([0, 1, 2, 3, 5000].map((failures) => backoffMs(10, failures, 50))).toEqual([10, 20, 40, 50, 50]);
  expect(backoffMs(0, 5000, 50)).toBe(0);
});

test('a timeout gives what its callback returns or throws, and a sleep ends with its signal', async () => {
  const clock = new ManualClock();
  const abort = new AbortController();
  const results = Promise.allSettled([
    withTimeout(clock, 10, Promise.resolve('done'), () => 'late'),
    withTimeout(clock, 10, never, () => 'late'),
    withTimeout(clock, 10, never, () => abort.signal.throwIfAborted()),
    sleep(clock, 1000, abort.signal),
  ]);
  await clock.nextTurn();
  abort.abort('stopped');
  await clock.advance(10);
  expect((await results).map((each) => each.value ?? each.reason)).toEqual(['done', 'late', 'stopped', 'stopped']);
});

test('a deadline falls due once, at the time that it was last given', async () => {
  const clock = new ManualClock();
  const startMs = clock.monotonicMs();
  const firedAtMs = [];
  const deadline = new Deadline(clock, () => firedAtMs.push(clock.monotonicMs() - startMs));
  deadline.set(100);
  await clock.advance(90);
  deadline.set(100);
  await clock.advance(500);
  deadline.set(1000);
  deadline.set(10);
  await clock.advance(2000);
  deadline.set(10);
  deadline.set(Infinity);
  await clock.advance(2000);
  expect(firedAtMs).toEqual([190, 600]);
});

test('a rate limiter lets a large piece pass on credit, and saves no more than its burst', async () => {
  const clock = new ManualClock();
  const limiter = new RateLimiter(clock, 100, 1000);
  await clock.advance(5000);
  limiter.charge(100);
  expect(limiter.waitMs).toBe(0);
  limiter.charge(2000);
  await clock.advance(500);
  expect(limiter.waitMs).toBe(1500);
});

test('a scheduled task backs off while it fails, returns to its interval, and stops', async () => {
  const clock = new ManualClock();
  const startMs = clock.monotonicMs();
  const ranAtMs = [];
  const schedule = { firstDelayMs: 5, intervalMs: 1000, retry: { backoffMs: 10, maxBackoffMs: 25 } };
  const task = new ScheduledTask({ clock, random: { below: () => 0 } }, schedule, () => {
    if (ranAtMs.push(clock.monotonicMs() - startMs) < 4) throw new Error('not yet');
  });
  await clock.advance(1500);
  await task.stop();
  await clock.advance(5000);
  expect(ranAtMs).toEqual([5, 15, 35, 60, 1060]);
});
