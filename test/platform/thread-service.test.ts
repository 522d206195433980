import { expect, onTestFinished, test } from 'vitest';
import { KlammError } from '../../src/platform/errors.ts';
import { threadService } from '../../src/platform/threads/service.ts';

const stalled = new KlammError('KLAMM_TEST', 'The thread is stuck.');

function start(stallMs = 60_000) {
  const entry = new URL('./service-entry.js', import.meta.url);
  const service = threadService({ entry, data: 'hello', stallMs, stalled });
  onTestFinished(() => service.close());
  return (name: string, input?: unknown, signal = new AbortController().signal) => service.call(name, input, signal);
}

test("a service's calls overlap, keep their errors' codes, and can be cancelled", async () => {
  const call = start();
  const abort = new AbortController();
  const waiting = call('wait', undefined, abort.signal);
  expect(Buffer.from(await call('greet', 'you')).toString()).toBe('hello you');
  await expect(call('fail')).rejects.toMatchObject({ code: 'ENOENT', message: 'no such file' });
  abort.abort(new Error('enough'));
  await expect(waiting).rejects.toThrow('enough');
  await expect.poll(() => call('countCancelled')).toBe(1);
});

test('a thread that dies fails its calls, and the next call gets a new one', async () => {
  const call = start();
  const outcomes = await Promise.allSettled([call('wait'), call('exit')]);
  expect(outcomes).toMatchObject(Array(2).fill({ reason: { code: 'KLAMM_WORKER_DIED' } }));
  expect(await call('countCancelled')).toBe(0);
});

test('the calls of a thread that is stuck fail', async () => {
  await expect(start(200)('block')).rejects.toBe(stalled);
});
