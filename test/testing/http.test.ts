import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { controlNames } from '../../src/testing/controls.ts';
import { spawnChild, temporaryDir } from '../support/leftovers.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { ROOT } from '../support/user-project.ts';
import { batchOf } from '../support/wire-batches.ts';
import { wireTo } from './support.ts';

async function serve(...flags: string[]) {
  const dir = temporaryDir();
  const overrides = ['listeners=PLAINTEXT://127.0.0.1:0', 'klamm.http.listener=127.0.0.1:0'].flatMap((each) => [
    '--override',
    each,
  ]);
  const { child, exited } = spawnChild(
    [process.execPath, `${ROOT}bin/klamm.js`, 'start', '--testing', ...flags, ...overrides],
    {
      cwd: dir,
      env: { ...process.env, TMPDIR: dir },
    },
  );
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  const line = await until('the start', () => /^.*"bootstrapServers".*\n/m.exec(output));
  const { bootstrapServers, httpUrl, httpUrls } = JSON.parse(line[0]);
  const call = async (name: string, body = {}, headers = {}) => {
    const response = await fetch(`${httpUrl}/testing/${name}`, { method: 'POST', body: JSON.stringify(body), headers });
    return { status: response.status, ...(await response.json()) };
  };
  return { dir, child, exited, call, bootstrapServers, httpUrls };
}

test('--testing serves the controls through a restart, in a directory that goes with the process', async () => {
  const { dir, child, exited, call, bootstrapServers } = await serve();
  expect(await call('createTopic', { topic: 't', records: [{ key: { base64: 'AP8=' }, value: 'a' }] })).toEqual({
    status: 200,
  });
  const { id } = await call('injectFault', { request: 'Produce', error: 'REQUEST_TIMED_OUT', times: 'Infinity' });
  expect(await call('restart')).toEqual({ status: 200 });
  expect((await (await wireTo({ bootstrapServers })).produce('t', batchOf('a=1'))).errorCode).toBe(7);
  expect(await call('faultHits', { id })).toEqual({ status: 200, hits: 1 });
  expect(await call('read', { topic: 't', encoding: 'base64' })).toMatchObject({
    records: [{ key: 'AP8=', value: 'YQ==' }],
  });
  expect(await call('reset', {}, { origin: 'http://elsewhere.test' })).toMatchObject({ status: 403 });
  expect(await call('advanceTime', { by: '8d' })).toMatchObject({ status: 400, error: { code: 'KLAMM_BAD_ARGUMENT' } });
  expect((await call('kill', { broker: 1 })).error.message).toMatch(/has .*advanceTime.* need --brokers/);
  await call('advanceTime', { duration: '8d' });
  expect(await call('read', { topic: 't' })).toEqual({ status: 200, records: [] });

  expect(existsSync(`${dir}/klamm-data`)).toBe(false);
  child.kill('SIGTERM');
  expect([await exited, readdirSync(dir)]).toEqual([0, []]);
});

test('--brokers serves a console on each broker, and the controls on one that is down', async () => {
  const { dir, child, exited, call, bootstrapServers, httpUrls } = await serve('--brokers', '3');
  const statuses = () => Promise.all(httpUrls.split(',').map(async (url: string) => (await fetch(`${url}/`)).status));
  expect(await statuses()).toEqual([200, 200, 200]);
  expect((await call('brokers')).brokers.map(({ httpUrl }) => httpUrl).join()).toBe(httpUrls);
  await call('produce', { topic: 't', records: [{ value: 'a' }] });
  const wire = await wireTo({ bootstrapServers: bootstrapServers.split(',')[0] });
  expect(await call('kill', { broker: 1 })).toEqual({ status: 200 });
  await until('the connection to close', () => wire.client.isClosed);
  expect(await statuses()).toEqual([503, 200, 200]);
  expect((await call('partitions', { topic: 't' })).partitions[0].isr.toSorted()).toEqual([2, 3]);
  for (const broker of [2, 3]) await call('kill', { broker });
  for (const broker of [1, 2, 3]) expect(await call('start', { broker })).toEqual({ status: 200 });
  expect(await call('read', { topic: 't' })).toMatchObject({ records: [{ value: 'a' }] });
  child.kill('SIGTERM');
  expect([await exited, readdirSync(dir)]).toEqual([0, []]);
  expect(await runKlamm('start', '--brokers', '3')).toMatchObject({
    stderr: expect.stringContaining('needs --testing'),
  });
});

test.each(['off', '0.0.0.0:0', ':0'])('--testing rejects klamm.http.listener=%s', async (listener) => {
  const outcome = await runKlamm('start', '--testing', '--override', `klamm.http.listener=${listener}`);
  expect(outcome).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('on loopback only') });
});

test('the manual lists every route', () => {
  const listed = [...readFileSync(`${ROOT}docs/testing.md`, 'utf8').matchAll(/^\| `\/testing\/(\w+)`/gm)];
  expect(listed.map(([, name]) => name)).toEqual(controlNames({ isCluster: true }));
});
