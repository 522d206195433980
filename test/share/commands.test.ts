// What reports, metrics, quotas and `klamm erase` make of share groups, on a real broker.
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { quotaOf } from '../security/quotas-transcript.ts';
import { startKlamm } from '../support/broker-process.ts';
import { scrape } from '../support/metrics.ts';
import { taggedBatch } from '../support/purging.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { recordsOf, start as startTestBroker } from '../testing/support.ts';
import { allowDeadLetters, groupAtStart, ShareGroupRequests } from './requests.ts';

async function start(configs = {}) {
  const counts = { 'offsets.topic.num.partitions': 1, 'share.coordinator.state.topic.num.partitions': 3 };
  const broker = await startKlamm({ settings: { ...counts, 'klamm.http.listener': '127.0.0.1:0' } });
  onTestFinished(() => broker.close());
  await broker.createTopic('t');
  await allowDeadLetters(broker);
  const { readerOn } = await groupAtStart(broker, 'workers', 't', configs);
  return { broker, reader: readerOn(await broker.connect()), readerOn };
}

test('metrics, explain and doctor know a share group, on the broker, in its directory and after an import', async () => {
  const { broker, reader, readerOn } = await start();
  await broker.append('t', batchOf('a=0 b=1 c=2 d=3 e=4', Date.now() - 6.9 * 86_400_000));
  await reader.next();
  await reader.acknowledge('accept 0, accept/reject 2-3');
  const labels = '{consumergroup="workers",partition="0",topic="t"}';
  expect(await scrape(broker)).toMatchObject({
    [`kafka_consumergroup_lag${labels}`]: 2,
    [`kafka_consumergroup_current_offset${labels}`]: 1,
    [`klamm_share_locked_records${labels}`]: 2,
    'klamm_share_acknowledged_records_total{type="accept"}': 2,
    klamm_share_sessions: 1,
  });
  const line = 'Share group workers: At offset 1, 2 behind.';
  expect((await runKlamm('explain', 't', '--bootstrap-server', broker.address)).stdout).toContain(line);
  await broker.stop();
  expect((await runKlamm('explain', join(broker.directory, 't-0'))).stdout).toContain(line);
  const { stdout } = await runKlamm('doctor', broker.directory);
  expect(stdout).toContain('Group workers starts to lose records of t');
  expect(stdout).toMatch(/klamm share-groups --delete-offsets --group workers --topic t/);

  const directory = join(broker.scratch, 'imported');
  expect(await runKlamm('import', broker.directory, '--to', directory)).toMatchObject({ exitCode: 0 });
  const imported = await startKlamm({ directory });
  onTestFinished(() => imported.close());
  expect(await new ShareGroupRequests(imported, 'workers').startIn('t')).toEqual({ startOffset: 1, lag: 2 });
  expect(await readerOn(imported).next()).toBe('1#2 4#2');
}, 120_000);

test('klamm consumer-groups does not say of a share group that it does not exist', async () => {
  const { broker } = await start();
  const run = (group: string, ...more: string[]) =>
    runKlamm('consumer-groups', '--bootstrap-server', broker.address, '--group', group, ...more);
  const failure = (text: string) => ({ exitCode: 1, stderr: expect.stringContaining(text) });
  const named = failure('workers is a share group, and not a consumer group. Use klamm share-groups.');
  expect(await run('workers', '--describe')).toMatchObject(named);
  expect(await run('workers', '--reset-offsets', '--topic', 't', '--to-earliest', '--execute')).toMatchObject(named);
  expect(await run('other', '--describe')).toMatchObject(failure("Consumer group 'other' does not exist"));
}, 120_000);

test('an erasure by header reaches a dead letter, and names one that its topics leave out', async () => {
  const configs = { 'errors.deadletterqueue.topic.name': 'dlq.t', 'errors.deadletterqueue.copy.record.enable': true };
  const { broker, reader } = await start(configs);
  await broker.createTopic('dlq.t', { 'errors.deadletterqueue.group.enable': true });
  await broker.append('t', taggedBatch('k=secret', { customer: '17' }, Date.now()));
  await reader.next();
  await reader.acknowledge('reject 0');
  await until('the letter', async () => (await readShorthand(broker, 'dlq.t')) === '0:k=secret');
  const erase = (...more: string[]) =>
    runKlamm('erase', '--bootstrap-server', broker.address, '--header', 'customer=17', ...more);
  const advice = { exitCode: 2, stdout: expect.stringContaining('Not reached: dlq.t has dead letters') };
  expect(await erase('--topic', 't')).toMatchObject(advice);
  expect(await erase('--topic', 't', '--execute')).toMatchObject(advice);
  expect(await erase('--execute')).toMatchObject({ exitCode: 0 });
  expect(await readShorthand(broker, 'dlq.t')).toBe('');
}, 120_000);

test('an erasure takes a dead letter that arrives after its order', async () => {
  const broker = await startTestBroker({
    topics: { 'dlq.t': { config: { 'errors.deadletterqueue.group.enable': 'true' } } },
  });
  // The command asks for configs once the order is carried out.
  const pause = await broker.injectFault({ request: 'DescribeConfigs', delay: '1m' });
  const erased = runKlamm('erase', '--bootstrap-server', broker.bootstrapServers, '--key', 'ada', '--execute');
  await until('the search for dead letters', async () => (await pause.hits()) > 0);
  await broker.produce('dlq.t', recordsOf('ada=secret bob=kept'));
  await pause.remove();
  expect(await erased).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('Removed 1 record') });
  expect(await broker.read('dlq.t')).toMatchObject([{ key: 'bob' }]);
}, 120_000);

test('consumer_byte_rate throttles a share consumer', async () => {
  const { broker, reader } = await start();
  await broker.send(AlterClientQuotas, 1, { entries: [quotaOf({ 'client-id': null }, 500, 'consumer_byte_rate')] });
  for (let count = 0; count < 3; count++) await broker.append('t', batchOfSize(8000, Date.now()));
  const { throttleTimeMs, responses } = await reader.send({ maxWaitMs: 30_000 });
  expect(responses[0].partitions[0].acquiredRecords).toEqual([{ firstOffset: 0, lastOffset: 0, deliveryCount: 1 }]);
  expect(throttleTimeMs).toBeGreaterThan(1000);
});
