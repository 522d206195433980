import { readFileSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { SHORT_SESSION, startKafka } from '../support/kafka-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { until } from '../support/until.ts';
import { splitBatches } from '../support/wire-batches.ts';
import { PROTOCOLS, readCommitted, TransactionalProducer } from '../transactions/producer.ts';

const settings = { 'transaction.state.log.num.partitions': 1, 'offsets.topic.num.partitions': 1 };

function cutLastBatch(directory: string, partitionName: string) {
  const file = pathOf(join(directory, partitionName), 0, '.log');
  const bytes = readFileSync(file);
  truncateSync(file, bytes.length - splitBatches(bytes).at(-1).length);
}

/** Kills the broker with a transaction open in each protocol, and one more that has half of its commit markers. */
async function leaveUnfinished(broker: BrokerProcess, round: number) {
  const open = [];
  for (const protocol of PROTOCOLS) {
    const [topic, producer] = [`${protocol}-${round}`, await TransactionalProducer.start(broker, protocol, protocol)];
    await broker.createTopic(topic);
    await producer.write(topic, 'a=aborted');
    await producer.end('abort');
    await producer.write(topic, 'a=before');
    open.push(producer);
  }
  const topics = [{ name: `older-${round}`, partitions: [{ partitionIndex: 0, committedOffset: 7 }] }];
  await broker.send(FindCoordinator, 4, { keyType: 0, coordinatorKeys: ['g'] });
  await until('the offset to be taken', async () => {
    const response = await broker.send(TxnOffsetCommit, 5, { ...open[1].identity, groupId: 'g', topics });
    return response.topics[0].partitions[0].errorCode === 0;
  });

  await broker.createTopic(`half-${round}`, {}, 2);
  const half = await TransactionalProducer.start(broker, 'half', 'bumping');
  for (const partition of [0, 1]) await half.write(`half-${round}`, 'a=whole', { partition });
  await half.end('commit');
  await broker.kill();
  for (const name of [`half-${round}-1`, '__transaction_state-0']) cutLastBatch(broker.directory, name);
  return open;
}

async function expectToFinish(broker: BrokerProcess, round: number, open: TransactionalProducer[]) {
  await broker.untilLeading(`half-${round}`, 2);
  await until('the commit to be finished', () => readCommitted(broker, `half-${round}`, 1));
  for (const partition of [0, 1]) expect(await readCommitted(broker, `half-${round}`, partition)).toBe('0:a=whole');
  for (const producer of open.map((each) => each.copy(broker))) {
    const topic = `${producer.transactionalId}-${round}`;
    await broker.untilLeading(topic);
    await producer.settle();
    expect(await readCommitted(broker, topic)).toBe('');
    expect(await producer.write(topic, 'a=after')).toMatchObject({ errorCode: 0 });
    expect(await producer.end('commit')).toMatchObject({ errorCode: 0 });
    expect(await readCommitted(broker, topic)).toBe('2:a=before 3:a=after');
  }
  const topics = [{ name: `older-${round}`, partitionIndexes: [0] }];
  const response = await broker.send(OffsetFetch, 7, { groupId: 'g', topics, requireStable: true });
  expect(response.topics[0].partitions[0]).toMatchObject({ errorCode: 0, committedOffset: 7 });
}

test('open and half-committed transactions go from Klamm to Kafka, and from Kafka to Klamm', async () => {
  const directory = temporaryDir();
  onTestFinished(() => removeDir(directory));
  const klamm = await startKlamm({ directory, settings });
  onTestFinished(() => klamm.close());
  const fromKlamm = await leaveUnfinished(klamm, 1);

  const kafka = await startKafka({ directory, settings: { ...settings, ...SHORT_SESSION } });
  onTestFinished(() => kafka.close());
  await expectToFinish(kafka, 1, fromKlamm);
  const fromKafka = await leaveUnfinished(kafka, 2);

  await klamm.start();
  await expectToFinish(klamm, 2, fromKafka);
  expect(klamm.output()).not.toMatch(/is forgotten|was left open/);
});
