import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { HOST, type KlammOptions, startKlamm } from '../support/broker-process.ts';
import { removeDir, spawnChild, temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

const KLAMM = [process.execPath, fileURLToPath(new URL('../../bin/klamm.js', import.meta.url))];
const klamm = (...args: string[]) => runCommand([...KLAMM, ...args]);

function dir() {
  const path = temporaryDir();
  onTestFinished(() => removeDir(path));
  return path;
}

async function started(options?: KlammOptions) {
  const broker = await startKlamm(options);
  onTestFinished(() => broker.close());
  return broker;
}

test('prints its version and its usage', async () => {
  const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
  expect(await klamm('--version')).toEqual({ exitCode: 0, stdout: `${version}\n`, stderr: '' });
  expect(await klamm('--help')).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('start') });
  expect(await klamm('start', '--help')).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('--override') });
});

test.each([
  [[], 'Usage: klamm'],
  [['strat'], 'Did you mean start?'],
  [['start', '--overide', 'a=b'], 'Did you mean --override?'],
  [['start', '--override'], 'argument missing'],
  [['start', '--override', 'node.id'], 'must have the form key=value'],
  [['start', '--override', 'num.partitions=0'], 'num.partitions'],
  [['start', 'num.partitions=3'], 'Put --override before it'],
  [['start', 'a.properties', 'b.properties'], 'too many arguments'],
  [['start', 'missing.properties'], 'Cannot read missing.properties: it does not exist'],
  [['start', import.meta.dirname], 'it is a directory'],
  [['start', process.execPath], 'it has more than 1048576 bytes'],
])('rejects %j with a reason and no stack', async (args, reason) => {
  const { exitCode, stderr } = await klamm(...args);
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining(reason)]);
  expect(stderr).not.toMatch(/^\s+at /m);
});

test('takes --override over the file, and warns of a config that it does not know', async () => {
  const file = `${dir()}/server.properties`;
  writeFileSync(file, 'log.retention.ms=1000\nlog.retention.bytes=5\nnum.partitons=2\n');
  const broker = await started({ file, settings: { 'log.retention.ms': 2000 } });
  await broker.createTopic('t');
  expect(await broker.configsOf('t')).toMatchObject({ 'retention.ms': '2000', 'retention.bytes': '5' });
  expect(broker.output()).toMatch(/"level":"warn".*line 3: .*num\.partitons/);
});

test.each(['SIGTERM', 'SIGINT'] as const)('stops cleanly on %s, while a fetch waits', async (signal) => {
  const broker = await started();
  await broker.createTopic('t');
  await broker.append('t', batchOf('a=1'));
  const waiting = broker.fetch('t', 1, { maxWaitMs: 3_600_000 }).catch((error) => error.code);
  process.kill(broker.pid as number, signal);
  expect(await waiting).toBe('KLAMM_DISCONNECTED');
  await until('the exit', () => !broker.isRunning);
  expect(await broker.stop()).toBe(0);
  expect(broker.output()).toContain('"Stopped"');
  await broker.start();
  expect(await broker.endOffset('t')).toBe(1);
});

test('outlives the reader of its log', async () => {
  const overrides = ['--override', `log.dirs=${dir()}`, '--override', `listeners=PLAINTEXT://${HOST}:0`];
  const { child, exited } = spawnChild([...KLAMM, 'start', ...overrides], { stdio: ['ignore', 'pipe', 'ignore'] });
  const output = child.stdout as NonNullable<typeof child.stdout>;
  await once(output, 'data');
  await once(output.destroy(), 'close');
  child.kill('SIGTERM');
  expect(await exited).toBe(0);
});
