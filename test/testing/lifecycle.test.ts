import { existsSync, readdirSync } from 'node:fs';
import { startTestBroker } from 'klamm/testing';
import { expect, test, vi } from 'vitest';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { runProgram } from '../support/user-project.ts';
import { consumerOf, kafkaOf, PATIENT, producerOf, recordsOf, shorthandIn, start, wireTo } from './support.ts';

test('brokers in parallel share nothing, take no HTTP port, and leave no directory', async () => {
  const brokers = await Promise.all(
    [1, 2, 3, 4].map((at) => start({ topics: { t: { records: recordsOf(`k=${at}`) } } })),
  );
  expect(await Promise.all(brokers.map((broker) => shorthandIn(broker, 't')))).toEqual(['k=1', 'k=2', 'k=3', 'k=4']);
  for (const { httpUrl, directory } of brokers)
    expect([httpUrl, existsSync(`${directory}/t-0`)]).toEqual([undefined, true]);
  await Promise.all(brokers.map((broker) => broker[Symbol.asyncDispose]()));
  expect(brokers.filter(({ directory }) => existsSync(directory))).toEqual([]);
});

test('clients carry on through a restart, and calls made meanwhile wait for it', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1') } } });
  const [producer, { seen }, wire] = [
    await producerOf(broker),
    await consumerOf(broker, 'g', 't'),
    await wireTo(broker),
  ];
  await broker.waitForGroup('g', PATIENT);
  await Promise.all([broker.restart({ downFor: 50 }), broker.produce('t', recordsOf('b=2'))]);
  expect(wire.client.isClosed).toBe(true);
  await producer.send({ topic: 't', messages: recordsOf('c=3') });
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1', '2', '3']);
});

test('a reset brings back the first topics and configs, forgets the rest, and keeps connections', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1') } } });
  const [producer, wire] = [await producerOf(broker, { idempotent: true }), await wireTo(broker)];
  await producer.send({ topic: 't', messages: recordsOf('b=2') });
  await broker.createTopic('other');
  const { consumer } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  await consumer.disconnect();
  const before = await wire.configsOf('t');
  const configs = [
    { name: 'log.retention.ms', value: '5' },
    { name: 'min.insync.replicas', value: '2' },
  ];
  await wire.send(IncrementalAlterConfigs, 1, { resources: [{ resourceType: 4, resourceName: '', configs }] });
  expect(await wire.configsOf('t')).not.toEqual(before);
  await broker.fillDisk();
  await broker.reset();
  const admin = kafkaOf(broker).admin();
  expect([await admin.listTopics(), await admin.listGroups()]).toEqual([['t'], { groups: [] }]);
  await admin.disconnect();
  expect(await wire.configsOf('t')).toEqual(before);
  await producer.send({ topic: 't', messages: recordsOf('c=3') });
  const { seen } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1', '3']);
});

test('a consumer that runs on through a reset joins its group anew', async () => {
  const broker = await start({ topics: ['t'] });
  const { seen } = await consumerOf(broker, 'g', 't');
  await broker.reset();
  await broker.produce('t', recordsOf('a=1'));
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toContain('1');
});

test('closing ends the waits and an outage, and later calls say that it is closed', async () => {
  const broker = await start();
  const calls = [broker.waitForGroup('g', { timeout: '1h' }), broker.restart({ downFor: '1h' })];
  const outcomes = Promise.all(calls.map((call) => call.catch(({ code }) => code)));
  await Promise.all([broker.close(), broker.close(), broker.closed]);
  expect(await outcomes).toEqual(['KLAMM_BROKER_CLOSED', 'KLAMM_BROKER_CLOSED']);
  await expect(broker.read('t')).rejects.toMatchObject({ code: 'KLAMM_BROKER_CLOSED' });
});

test("a directory of the caller's is kept, and is not seeded twice", async () => {
  const options = { config: { 'log.dirs': temporaryDir() }, topics: { t: { records: recordsOf('a=1') } } };
  await (await startTestBroker(options)).close();
  const broker = await start(options);
  expect([broker.directory, await shorthandIn(broker, 't')]).toEqual([options.config['log.dirs'], 'a=1']);
});

test("the caller's fake timers change nothing", async () => {
  vi.useFakeTimers({ now: 0 });
  try {
    const broker = await startTestBroker({ topics: { t: { records: recordsOf('a=1') } } });
    await broker.advanceTime('6d');
    await expect(broker.read('t', { atLeast: 2, timeout: 10 })).rejects.toThrow('It has 1.');
    await broker.close();
  } finally {
    vi.useRealTimers();
  }
});

test.each([
  ['ends', ''],
  ['exits', 'process.exit()'],
  ['fails to start another', "await startTestBroker({ topics: ['a/b'] }).then(() => process.exit(1), () => {})"],
])('a program that %s without closing does not hang, prints nothing and leaves no file', async (_, last) => {
  const TMPDIR = temporaryDir();
  const source = `import { startTestBroker } from 'klamm/testing';
    await (await startTestBroker()).produce('t', [{ value: '' }]);
    ${last}`;
  expect(await runProgram(source, { env: { TMPDIR } })).toEqual({ exitCode: 0, stdout: '', stderr: '' });
  expect(readdirSync(TMPDIR)).toEqual([]);
});
