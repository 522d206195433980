import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { CONTROL_NAMES } from '../../src/testing/controls.ts';
import { spawnChild, temporaryDir } from '../support/leftovers.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { ROOT } from '../support/user-project.ts';
import { batchOf } from '../support/wire-batches.ts';
import { wireTo } from './support.ts';

test('--testing serves the controls through a restart, in a directory that goes with the process', async () => {
  const dir = temporaryDir();
  const overrides = ['listeners=PLAINTEXT://127.0.0.1:0', 'klamm.http.listener=127.0.0.1:0'].flatMap((each) => [
    '--override',
    each,
  ]);
  const { child, exited } = spawnChild([process.execPath, `${ROOT}bin/klamm.js`, 'start', '--testing', ...overrides], {
    cwd: dir,
    env: { ...process.env, TMPDIR: dir },
  });
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  const line = await until('the start', () => /^.*"bootstrapServers".*\n/m.exec(output));
  const { bootstrapServers, httpUrl } = JSON.parse(line[0]);
  const call = async (name: string, body = {}, headers = {}) => {
    const response = await fetch(`${httpUrl}/testing/${name}`, { method: 'POST', body: JSON.stringify(body), headers });
    return { status: response.status, ...(await response.json()) };
  };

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
  await call('advanceTime', { duration: '8d' });
  expect(await call('read', { topic: 't' })).toEqual({ status: 200, records: [] });

  expect(existsSync(`${dir}/klamm-data`)).toBe(false);
  child.kill('SIGTERM');
  expect([await exited, readdirSync(dir)]).toEqual([0, []]);
});

test.each(['off', '0.0.0.0:0', ':0'])('--testing rejects klamm.http.listener=%s', async (listener) => {
  const outcome = await runKlamm('start', '--testing', '--override', `klamm.http.listener=${listener}`);
  expect(outcome).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('on loopback only') });
});

test('the manual lists every route', () => {
  const listed = [...readFileSync(`${ROOT}docs/testing.md`, 'utf8').matchAll(/^\| `\/testing\/(\w+)`/gm)];
  expect(listed.map(([, name]) => name)).toEqual(CONTROL_NAMES);
});
