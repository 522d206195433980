import { existsSync } from 'node:fs';
import { startBroker } from 'klamm';
import { expect, onTestFinished, test } from 'vitest';
import { temporaryDir } from '../support/leftovers.ts';
import { runProgram } from '../support/user-project.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { wireTo } from '../testing/support.ts';

const configIn = (directory: string) => ({ listeners: 'PLAINTEXT://127.0.0.1:0', 'log.dirs': [directory] });

test('an embedded broker locks its directory, stops cleanly, and has its records at the next start', async () => {
  const directory = temporaryDir();
  const first = await startBroker({ config: { ...configIn(directory), 'log.retention.ms': 2n ** 63n - 1n } });
  const wire = await wireTo(first);
  await wire.createTopic('t');
  await wire.append('t', batchOf('a=1'));
  expect([first.httpUrl, (await wire.configsOf('t'))['retention.ms']]).toEqual([undefined, '9223372036854775807']);
  await expect(startBroker({ config: configIn(directory) })).rejects.toMatchObject({ code: 'KLAMM_DIRECTORY_LOCKED' });
  await Promise.all([first.close(), first.closed]);
  expect(existsSync(`${directory}/.kafka_cleanshutdown`)).toBe(true);

  const log = [];
  const config = { ...configIn(directory), 'klamm.http.listener': '127.0.0.1:0' };
  const second = await startBroker({ config, onLog: (entry) => log.push(entry) });
  onTestFinished(second.close);
  expect(await readShorthand(await wireTo(second), 't')).toBe('0:a=1');
  expect((await fetch(`${second.httpUrl}/ready`)).status).toBe(200);
  expect((await fetch(`${second.httpUrl}/testing/reset`, { method: 'POST' })).status).toBe(404);
  expect(log).toContainEqual(
    expect.objectContaining({ level: 'info', message: `Listening on PLAINTEXT://${second.bootstrapServers}` }),
  );
});

test.each([
  [{ config: { 'log.retension.ms': 1 } }, 'KLAMM_BAD_SETTING', 'Did you mean log.retention.ms?'],
  [
    { config: { 'num.partitions': 0 } },
    'KLAMM_BAD_SETTING',
    'config: Invalid value 0 for configuration num.partitions',
  ],
  [{ config: { 'log.dirs': null } }, 'KLAMM_BAD_ARGUMENT', 'log.dirs in config must be text'],
  [{ port: 9092 }, 'KLAMM_BAD_ARGUMENT', 'has no field "port". It takes config, onLog.'],
  [{ onLog: true }, 'KLAMM_BAD_ARGUMENT', 'onLog must be a function'],
])('%j is rejected', async (options, code, text) => {
  await expect(startBroker(options)).rejects.toMatchObject({ code, message: expect.stringContaining(text) });
});

test("from CommonJS, it serves while the caller's thread is blocked, prints nothing and leaves no handle", async () => {
  const source = `
    const assert = require('node:assert');
    const { execFileSync } = require('node:child_process');
    process.env.KAFKA_NUM_PARTITIONS = 'not read';
    const events = process.eventNames();
    require('klamm').startBroker({ config: { listeners: 'PLAINTEXT://127.0.0.1:0' } }).then(async (broker) => {
      const ask = \`const admin = new (require('kafkajs').Kafka)({ brokers: ['\${broker.bootstrapServers}'] }).admin();
        admin.describeCluster().then(({ controller }) => process.exit(controller === 1 ? 0 : 1))\`;
      execFileSync(process.execPath, ['-e', ask], { stdio: 'ignore' });
      assert.deepEqual(process.eventNames(), events);
      await broker.close();
      assert(require('node:fs').existsSync('klamm-data/meta.properties'));
      process.exitCode = 7;
    });`;
  expect(await runProgram(source, { name: 'program.cjs' })).toEqual({ exitCode: 7, stdout: '', stderr: '' });
});

test('the death of its thread reaches the caller, with the cause', async () => {
  const source = `
    const { isMainThread } = require('node:worker_threads');
    const channel = new BroadcastChannel('fault');
    channel.unref();
    if (!isMainThread) {
      channel.onmessage = () => { throw new Error('a bug'); };
    } else {
      process.env.NODE_OPTIONS = '--require ' + __filename;
      require('klamm').startBroker({ config: { listeners: 'PLAINTEXT://127.0.0.1:0' } }).then(async (broker) => {
        channel.postMessage('');
        for (const end of [() => broker.closed, broker.close]) await end().catch((error) => console.log(error.code, error.message));
      });
    }`;
  const stdout = "KLAMM_BROKER_DIED The broker's thread stopped: a bug.\n".repeat(2);
  expect(await runProgram(source, { name: 'program.cjs' })).toEqual({ exitCode: 0, stdout, stderr: '' });
});
