import { existsSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { askConsole, serveConsole } from './serve.ts';

test('the demo rolls, expires, compacts and tiers within a minute, and leaves nothing behind', async () => {
  const demo = await serveConsole(['demo', '--port', '0']);
  onTestFinished(async () => void (await demo.stop()));
  const pictureOf = async (topic: string) => (await askConsole(demo.url, 'partition', { topic })).picture;
  const shows = (what: string, topic: string, holds: (picture) => unknown) =>
    until(what, async () => holds(await pictureOf(topic)), { timeoutMs: 60_000, everyMs: 250 });
  const { highWatermark } = await pictureOf('clicks');
  await Promise.all([
    shows('a roll', 'clicks', ({ spans }) => spans.at(-1).baseOffset > highWatermark.offset),
    shows('retention', 'clicks', ({ logStart }) => logStart.offset > 0),
    shows('compaction', 'profiles', ({ spans }) => spans[0].state === 'clean'),
    shows('tiering', 'orders', ({ spans }) => spans[3].tier === 'remote'),
    shows('groups', 'orders', ({ groups }) => groups.length === 2),
  ]);

  const { baseOffset } = (await pictureOf('orders')).spans.findLast(({ tier }) => tier === 'remote');
  const { files, batches } = await askConsole(demo.url, 'segment', { topic: 'orders', segment: baseOffset });
  expect([files.map(({ tier }) => tier), batches[0].baseOffset]).toEqual([['remote', 'remote'], baseOffset]);
  const { records } = await askConsole(demo.url, 'records', { topic: 'orders', offset: baseOffset });
  expect(records[0].offset).toBe(baseOffset);

  const { bootstrapServer } = await askConsole(demo.url, 'pulse');
  expect((await runKlamm('console', '--bootstrap-server', bootstrapServer)).stdout).toBe(`${demo.url}\n`);
  const directory = String(/removes (\S+)\.$/m.exec(demo.printed.stdout)?.[1]);
  expect(existsSync(directory)).toBe(true);
  expect([await demo.stop(), demo.printed.stderr, existsSync(directory)]).toEqual([0, '', false]);
}, 180_000);

test.each([
  [['/no/such/directory'], 'does not exist'],
  [['--port', '1'], 'are for a directory'],
  [['--schema-registry', 'http://127.0.0.1:1'], 'set klamm.console.schema.registry.url'],
  [['.', '--bootstrap-server', '127.0.0.1:1'], 'Give one or the other'],
])('klamm console %j is rejected', async (words, cause) => {
  expect(await runKlamm('console', ...words)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(cause) });
});
