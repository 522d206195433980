import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { startKlamm } from '../support/broker-process.ts';
import { installed, QUICK_JVM } from '../support/kafka-install.ts';
import { outputOf, runCommand } from '../support/run-command.ts';

test('the Spring Boot example creates its topics, replays the last hour, and listens in a group', async () => {
  const broker = await startKlamm({ settings: { 'auto.create.topics.enable': false } });
  onTestFinished(() => broker.close());
  const jar = join(installed('spring-boot'), 'orders.jar');
  const output = await outputOf(
    runCommand(['java', ...QUICK_JVM, '-jar', jar, `--spring.kafka.bootstrap-servers=${broker.address}`]),
  );

  const ages = [...output.matchAll(/^orders-\d@\d+ customer-\d: order placed (\d+) minutes ago$/gm)].map(([, age]) =>
    Number(age),
  );
  expect(
    ages.sort((a, b) => a - b),
    output,
  ).toEqual([5, 15, 25, 35, 45, 55]);

  const shipped = output.match(/^shipped orders-\d@\d+ to customer-\d$/gm) ?? [];
  expect([shipped.length, new Set(shipped).size], output).toEqual([18, 18]);
  const [committed] = (await broker.send(OffsetFetch, 7, { groupId: 'shipping', topics: null })).topics;
  expect(committed.partitions.reduce((total, { committedOffset }) => total + committedOffset, 0)).toBe(18);

  const topics = (await broker.send(Metadata, 12, { topics: null })).topics.filter(({ isInternal }) => !isInternal);
  const partitionCounts = Object.fromEntries(topics.map(({ name, partitions }) => [name, partitions.length]));
  expect(partitionCounts).toEqual({ orders: 6, 'latest-order-by-customer': 3 });
  expect(await broker.configsOf('orders')).toMatchObject({
    'segment.bytes': `${512 << 20}`,
    'cleanup.policy': 'delete',
  });
  expect(await broker.configsOf('latest-order-by-customer')).toMatchObject({ 'cleanup.policy': 'compact' });
});
