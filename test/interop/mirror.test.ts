// An exactly-once application moves from three live brokers of Kafka to Klamm, by changing its address.
import { expect, onTestFinished, test } from 'vitest';
import { committedOffset, contentsOf, mirror, mirrorJson, PATIENT } from '../mirror/support.ts';
import { type BrokerCluster, QUICK_CLUSTER, startCluster, startKafkaCluster } from '../support/cluster.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { SHORT_SESSION } from '../support/kafka-process.ts';
import { spawnChild } from '../support/leftovers.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { readCommitted, stableOffset } from '../transactions/producer.ts';

const COUNT = 6000;
const RECORDS = Array.from({ length: COUNT }, (_, index) => `k${index}=${index}`);
const DELETED = 150;
const WAITING = { timeoutMs: 120_000, everyMs: 5 };

/** Kafka's own program, which copies `in` to `out` in transactions, and aborts some of them. */
function startCopier(cluster: BrokerCluster, recordsPerTransaction: number) {
  const command = javaCommand(
    QUICK_JVM,
    'org.apache.kafka.tools.TransactionalMessageCopier',
    ...['--broker-list', cluster.bootstrapServers, '--input-topic', 'in', '--input-partition', '0'],
    ...['--output-topic', 'out', '--consumer-group', 'copier', '--transactional-id', 'copier'],
    ...['--transaction-size', `${recordsPerTransaction}`, '--transaction-timeout', '300000', '--enable-random-aborts'],
  );
  const { child, exited } = spawnChild(command, { stdio: 'ignore' });
  onTestFinished(() => void child.kill('SIGKILL'));
  return { child, exited };
}

test('an exactly-once application is killed on Kafka in a transaction, and ends on Klamm with each record once', async () => {
  const settings = { ...QUICK_CLUSTER, ...SHORT_SESSION };
  const kafka = await startKafkaCluster({ settings });
  onTestFinished(() => kafka.close());
  const klamm = await startCluster({ settings: QUICK_CLUSTER });
  onTestFinished(() => klamm.close());
  await kafka.createTopic('in', { assignment: [[1, 2, 3]] });
  await kafka.createTopic('out', { assignment: [[2, 3, 1]] });
  const input = await kafka.leaderOf('in');
  for (let from = 0; from < COUNT; from += 100)
    await input.append('in', batchOf(RECORDS.slice(from, from + 100).join(' '), Date.now()));
  await input.deleteRecords('in', DELETED);
  await mirrorJson(klamm.firstRunning, '--create', '--name', 'old', '--source', kafka.bootstrapServers);

  const first = startCopier(kafka, 20);
  const progress = async () => stableOffset(await kafka.leaderOf('out'), 'out');
  await until('the first transactions', async () => (await progress()) > 100, WAITING);
  await kafka.broker(2).stop();
  const output = await kafka.leaderOf('out');
  const before = await progress();
  await until('transactions under the new leader', async () => (await progress()) > before + 100, WAITING);
  const freezeInTransaction = async () => {
    first.child.kill('SIGSTOP');
    await new Promise((resolve) => setTimeout(resolve, 500));
    if ((await stableOffset(output, 'out')) < (await output.endOffset('out'))) return true;
    first.child.kill('SIGCONT');
    return false;
  };
  await until('an open transaction', freezeInTransaction, { ...WAITING, everyMs: 17 });
  first.child.kill('SIGKILL');
  await first.exited;

  expect(await mirror(klamm.firstRunning, '--stop', '--name', 'old', '--wait', '60s')).toMatchObject({ exitCode: 0 });
  const copy = await klamm.leaderOf('out');
  const atKafka = await contentsOf(output, 'out');
  expect((await contentsOf(copy, 'out')).batches.slice(0, atKafka.batches.length)).toEqual(atKafka.batches);
  const wordsOf = (text: string) => text.split(' ').map((word) => word.replace(/^\d+:/, ''));
  const done = wordsOf(await readCommitted(output, 'out')).length;
  expect(done).toBeLessThan(COUNT - DELETED);
  const offsets = () => Promise.all(klamm.brokers.map((broker) => committedOffset(broker, 'copier', 'in')));
  await expect.poll(offsets, PATIENT).toContain(DELETED + done);
  await kafka.close();

  expect(await startCopier(klamm, 500).exited).toBe(0);
  await expect.poll(async () => wordsOf(await readCommitted(copy, 'out')), PATIENT).toEqual(RECORDS.slice(DELETED));
});
