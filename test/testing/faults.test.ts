import { existsSync, readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { REJECTIONS } from '../../src/testing/faults.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { consumerOf, PATIENT, producerOf, recordsOf, shorthandIn, start, wireTo } from './support.ts';

const batch = (shorthand: string) => batchOf(shorthand, Date.now());

test('an error hits the next requests for its topic, and spares the other topics in them', async () => {
  const broker = await start({ topics: ['a', 'b'] });
  const wire = await wireTo(broker);
  const fault = await broker.injectFault({ request: 'Produce', topic: 'a', error: 'NOT_ENOUGH_REPLICAS', times: 2 });
  const produce = async (shorthand: string, ...topics: string[]) => {
    const topicData = topics.flatMap((name) => produceBody(name, batch(shorthand)).topicData);
    const { responses } = await wire.send(Produce, 9, { acks: -1, topicData });
    return Object.fromEntries(responses.map(({ name, partitionResponses }) => [name, partitionResponses[0].errorCode]));
  };
  expect(await produce('k=1', 'b')).toEqual({ b: 0 });
  expect(await produce('k=2', 'a', 'b')).toEqual({ a: ErrorCode.NOT_ENOUGH_REPLICAS, b: 0 });
  expect(await produce('k=3', 'a')).toEqual({ a: ErrorCode.NOT_ENOUGH_REPLICAS });
  expect(await produce('k=4', 'a')).toEqual({ a: 0 });
  expect([await shorthandIn(broker, 'a'), await shorthandIn(broker, 'b'), await fault.hits()]).toEqual([
    'k=4',
    'k=1 k=2',
    2,
  ]);
});

test('an error for a partition spares the others, and the response has their topic once', async () => {
  const broker = await start({ topics: { t: { partitions: 2 } } });
  const wire = await wireTo(broker);
  const fault = await broker.injectFault({ request: 'Produce', topic: 't', partition: 1, error: 'REQUEST_TIMED_OUT' });
  await wire.append('t', batch('a=0'));
  expect(await fault.hits()).toBe(0);
  const partitionData = [0, 1].map((index) => ({ index, records: batch(`b=${index}`) }));
  const { responses } = await wire.send(Produce, 9, { acks: -1, topicData: [{ name: 't', partitionData }] });
  expect(responses.map(({ partitionResponses }) => partitionResponses.map((each) => each.errorCode))).toEqual([
    [0, ErrorCode.REQUEST_TIMED_OUT],
  ]);
  expect(await shorthandIn(broker, 't')).toBe('a=0 b=0');

  await broker.injectFault({ request: 'Fetch', topic: 't', partition: 1, error: 'OFFSET_OUT_OF_RANGE' });
  const codeOf = async (partition: number) => (await wire.fetch('t', 0, { partition })).errorCode;
  expect([await codeOf(0), await codeOf(1), await codeOf(1)]).toEqual([0, ErrorCode.OFFSET_OUT_OF_RANGE, 0]);
  const drop = { drop: 'before', partition: 0 } as const;
  await expect(broker.injectFault({ request: 'Produce', ...drop })).rejects.toThrow('needs its topic');
  await expect(broker.injectFault({ request: 'Produce', error: 'NOT_LEADER' })).rejects.toThrow('_OR_FOLLOWER');
  await expect(broker.injectFault({ request: 'Metadata', topic: 't', ...drop })).rejects.toThrow('to a partition');
});

test('a fault for a client leaves the others alone', async () => {
  const broker = await start({ topics: ['t'] });
  const fault = await broker.injectFault({ request: 'Produce', client: 'kafkajs', error: 'MESSAGE_TOO_LARGE' });
  await (await wireTo(broker)).append('t', batch('a=1'));
  const sending = (await producerOf(broker)).send({ topic: 't', messages: recordsOf('b=1') });
  await expect(sending).rejects.toMatchObject({ type: 'MESSAGE_TOO_LARGE' });
  expect([await shorthandIn(broker, 't'), await fault.hits()]).toEqual(['a=1', 1]);
});

test.each([true, false])('a restart with crash: %s leaves the directory as such an end would', async (crash) => {
  const broker = await start({ topics: ['t'] });
  await (await wireTo(broker)).append('t', batch('a=1'));
  // Only a clean stop writes a snapshot of the producers.
  const hasSnapshot = () => readdirSync(`${broker.directory}/t-0`).some((name) => name.endsWith('.snapshot'));
  const restarting = broker.restart({ crash, downFor: '1h' }).catch((error) => error.code);
  await until('the broker to be down', () => !existsSync(`${broker.directory}/.lock`));
  expect([hasSnapshot(), existsSync(`${broker.directory}/.kafka_cleanshutdown`)]).toEqual([!crash, !crash]);
  await broker.close();
  expect(await restarting).toBe('KLAMM_BROKER_CLOSED');
});

test('a crash keeps what was acknowledged, and the faults', async () => {
  const broker = await start({ topics: ['t'] });
  await (await wireTo(broker)).append('t', batch('a=1'));
  await broker.injectFault({ request: 'Produce', error: 'REQUEST_TIMED_OUT' });
  await broker.restart({ crash: true });
  expect((await (await wireTo(broker)).produce('t', batch('b=1'))).errorCode).toBe(ErrorCode.REQUEST_TIMED_OUT);
  expect(await shorthandIn(broker, 't')).toBe('a=1');
});

/** One of everything that the layout has, so that each list has an entry. */
function sampleOf(fields, topicId: string) {
  const scalars = { string: 't', uuid: topicId, bool: false, bytes: Buffer.alloc(0), records: batch('k=1') };
  return Object.fromEntries(
    Object.entries(fields).map(([name, { type, array }]) => {
      const item = typeof type === 'string' ? (scalars[type] ?? (name === 'acks' ? 1 : 0)) : sampleOf(type, topicId);
      return [name, array ? [item] : item];
    }),
  );
}

test('every version of every request that can fail carries the error', async () => {
  const broker = await start();
  const wire = await wireTo(broker);
  const topicId = await wire.createTopic('t');
  for (const { api } of [...API_TABLE.values()].filter(({ api }) => api.name in REJECTIONS)) {
    const topic = 'topicsIn' in REJECTIONS[api.name] ? 't' : undefined;
    await broker.injectFault({ request: api.name, topic, error: 'POLICY_VIOLATION', times: Infinity });
    // Only brokers send the later versions of that one.
    for (let version = api.minVersion; version <= (api.name === 'AddPartitionsToTxn' ? 3 : api.maxVersion); version++) {
      const response = JSON.stringify(await wire.send(api, version, sampleOf(api.request.fields, topicId)));
      expect(response, `${api.name} v${version}`).toMatch(/rrorCode":44\b/);
    }
  }
  expect(await broker.read('t')).toEqual([]);
});

test.each([
  ['before', false, 'a=1'],
  ['after', false, 'a=1 a=1'],
  ['after', true, 'a=1'],
])('a connection dropped %s the write, with idempotence %s, leaves %s', async (drop, idempotent, expected) => {
  const broker = await start({ topics: ['t'] });
  const producer = await producerOf(broker, { idempotent });
  const fault = await broker.injectFault({ request: 'Produce', drop });
  await producer.send({ topic: 't', messages: recordsOf('a=1') });
  expect([await shorthandIn(broker, 't'), await fault.hits()]).toEqual([expected, 1]);
});

test('a delay holds a request and those behind it, until it is over or the fault is removed', async () => {
  const broker = await start({ topics: ['t'] });
  const [wire, other] = [await wireTo(broker), await wireTo(broker)];
  const fault = await broker.injectFault({ request: 'Produce', delay: '1h' });
  const held = [wire.append('t', batch('a=1')), wire.append('t', batch('b=2'))];
  await until('the request', fault.hits);
  await other.append('t', batch('c=3'));
  await fault.remove();
  await Promise.all(held);
  expect(await shorthandIn(broker, 't')).toBe('c=3 a=1 b=2');
  await broker.injectFault({ request: 'Fetch', delay: 100 });
  const startMs = performance.now();
  expect((await wire.fetch('t', 0)).records.length).toBeGreaterThan(0);
  expect(performance.now() - startMs).toBeGreaterThan(95);
});

test('a request that is held at a reset never takes effect', async () => {
  const broker = await start({ topics: ['t'] });
  const fault = await broker.injectFault({ request: 'Produce', delay: '1h', times: Infinity });
  const outcome = (await wireTo(broker)).append('t', batch('a=1')).catch(({ code }) => code);
  await until('the request', fault.hits);
  await broker.reset();
  expect(await outcome).toBe('KLAMM_DISCONNECTED');
  await (await wireTo(broker)).append('t', batch('b=2'));
  expect(await shorthandIn(broker, 't')).toBe('b=2');
});

test('a fetch waits only briefly, and one in a session does not escape a fault', async () => {
  const broker = await start({ topics: ['t'] });
  const wire = await wireTo(broker);
  const full = { ...fetchBody('t', 0, { maxWaitMs: 3_600_000 }), sessionEpoch: 0 };
  const { sessionId } = await wire.send(Fetch, 12, full);
  expect(sessionId).not.toBe(0);
  await broker.injectFault({ request: 'Fetch', topic: 't', error: 'KAFKA_STORAGE_ERROR' });
  expect(await wire.send(Fetch, 12, { sessionId, sessionEpoch: 1 })).toMatchObject({
    errorCode: ErrorCode.FETCH_SESSION_ID_NOT_FOUND,
  });
  expect((await wire.send(Fetch, 12, full)).responses[0].partitions[0].errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
});

test('a real consumer gets through errors on the way into its group and out of the log', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1') } } });
  const faults = [
    await broker.injectFault({ request: 'Metadata', error: 'LEADER_NOT_AVAILABLE' }),
    await broker.injectFault({ request: 'FindCoordinator', error: 'COORDINATOR_NOT_AVAILABLE' }),
    await broker.injectFault({ request: 'SyncGroup', error: 'REBALANCE_IN_PROGRESS' }),
    await broker.injectFault({ request: 'Fetch', error: 'NOT_LEADER_OR_FOLLOWER' }),
    await broker.injectFault({ request: 'OffsetCommit', error: 'COORDINATOR_LOAD_IN_PROGRESS' }),
  ];
  const { seen } = await consumerOf(broker, 'g', 't');
  // KafkaJS tries a failed commit again only with the next record.
  await until('the commit', faults[4].hits);
  await broker.produce('t', recordsOf('b=2'));
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1', '2']);
  expect(await Promise.all(faults.map((fault) => fault.hits()))).toEqual([1, 1, 1, 1, 1]);
});

test('a full disk rejects records and still serves groups and retention, until the fault is removed', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1') } } });
  const wire = await wireTo(broker);
  const full = await broker.fillDisk();
  expect((await wire.produce('t', batch('b=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  await expect(broker.produce('t', recordsOf('b=2'))).rejects.toThrow('no space left');
  const { seen } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1']);
  await broker.advanceTime('8d');
  expect(await full.hits()).toBe(2);
  await full.remove();
  await wire.append('t', batch('c=3'));
  await broker.restart();
  expect(await shorthandIn(broker, 't')).toBe('c=3');
});
