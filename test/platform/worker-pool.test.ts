import { threadId } from 'node:worker_threads';
import { expect, onTestFinished, test, vi } from 'vitest';
import { KlammError } from '../../src/platform/errors.ts';
import { WorkerPool } from '../../src/platform/threads/worker-pool.ts';
import { until } from '../support/until.ts';
import { countJob, endlessJob, failingJob } from './worker-jobs.ts';

const ENTRY = new URL('./worker-entry.js', import.meta.url);
const newPool = (entry = ENTRY) => new WorkerPool({ entry, threadsFor: () => 1, idleMs: 60_000 });

function startEndless(pool: WorkerPool, input: { sleepMs?: number } = {}) {
  const controller = new AbortController();
  const reports: string[] = [];
  const outcome = pool
    .run(endlessJob, input, { signal: controller.signal, onReport: (report) => reports.push(report) })
    .catch((reason) => reason);
  const stop = () => {
    controller.abort('enough');
    return outcome;
  };
  onTestFinished(stop);
  return { reports, stop, begun: () => until('the job to begin', () => reports.length > 0) };
}

test('runs jobs in turn on one other thread, with their reports in order', async () => {
  const pool = newPool();
  const reports: number[] = [];
  const threads = await Promise.all(
    [3, 2].map((count) => pool.run(countJob, count, { onReport: (n) => reports.push(n) })),
  );
  expect(reports).toEqual([1, 2, 3, 1, 2]);
  expect(threads[0]).toBe(threads[1]);
  expect(threads[0]).not.toBe(threadId);
});

test.each([
  ['busy', {}],
  ['sleeping', { sleepMs: 3_600_000 }],
])('cancels a %s job, lets it tidy up, and goes on using its thread', async (_, input) => {
  const pool = newPool();
  const thread = await pool.run(countJob, 0);
  const job = startEndless(pool, input);
  await job.begun();
  expect(await job.stop()).toBe('enough');
  expect(job.reports).toEqual(['began', 'tidied']);
  expect(await pool.run(countJob, 1)).toBe(thread);
});

test('makes a job wait only for others of its kind, and never starts one that was cancelled in the line', async () => {
  const pool = newPool();
  const [first, second, third] = [0, 1, 2].map(() => startEndless(pool, { sleepMs: 1000 }));
  await first.begun();
  await pool.run(countJob, 1);
  expect(await second.stop()).toBe('enough');
  expect(third.reports).toEqual([]);
  await first.stop();
  await third.begun();
  expect(second.reports).toEqual([]);
});

test("keeps an error's code and message", async () => {
  const pool = newPool();
  await expect(pool.run(failingJob, 'typed')).rejects.toEqual(new KlammError('KLAMM_TEST', 'As asked.'));
  await expect(pool.run(failingJob, 'system')).rejects.toMatchObject({ code: 'ENOENT' });
});

test('fails only the job whose thread dies', async () => {
  const pool = newPool();
  const bystander = startEndless(pool, { sleepMs: 1000 });
  const outcomes = await Promise.allSettled([pool.run(failingJob, 'exit'), pool.run(failingJob, 'typed')]);
  expect(outcomes).toMatchObject([{ reason: { code: 'KLAMM_WORKER_DIED' } }, { reason: { code: 'KLAMM_TEST' } }]);
  await bystander.begun();
  expect(await bystander.stop()).toBe('enough');
});

test('names the cause if a thread cannot start', async () => {
  await expect(newPool(new URL('./missing.js', ENTRY)).run(countJob, 0)).rejects.toThrow(/missing\.js/);
});

test('stops a job whose report the caller cannot take, and gives that error', async () => {
  const onReport = vi.fn(() => JSON.parse('{'));
  await expect(newPool().run(endlessJob, {}, { onReport })).rejects.toThrow(SyntaxError);
  expect(onReport).toHaveBeenCalledTimes(1);
});

test('lets an idle thread exit, and starts another for the next job', async () => {
  const pool = newPool();
  const started = new Promise<import('node:worker_threads').Worker>((resolve) => process.once('worker', resolve));
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const first = await pool.run(countJob, 0);
  const worker = await started;
  const exited = new Promise((resolve) => worker.once('exit', resolve));
  vi.advanceTimersByTime(60_000);
  expect(await exited).toBe(0);
  expect(await pool.run(countJob, 0)).not.toBe(first);
});

test('keeps an idle thread for longer once many have come and gone', async () => {
  const pool = newPool();
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const threads = new Set();
  for (let job = 0; job < 25; job++) {
    threads.add(await pool.run(countJob, 0));
    vi.advanceTimersByTime(90_000);
  }
  expect(threads.size).toBe(17);
});
