// One broker for the file, reset between its tests: what a producer does when things go wrong.
import { Kafka, logLevel, Partitioners, type ProducerConfig } from 'kafkajs';
import { startTestBroker } from 'klamm/testing';
import { afterAll, afterEach, expect, test } from 'vitest';

const broker = await startTestBroker({ topics: ['payments'] });
afterEach(() => broker.reset());
afterAll(() => broker.close());

const kafka = new Kafka({ brokers: [broker.bootstrapServers], logLevel: logLevel.NOTHING });

async function pay(config: ProducerConfig = {}) {
  const retry = { initialRetryTime: 10, retries: 3 };
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, retry, ...config });
  await producer.connect();
  try {
    await producer.send({ topic: 'payments', messages: [{ key: 'ada', value: '100' }] });
  } finally {
    await producer.disconnect();
  }
}

test('a plain producer pays twice when the answer is lost', async () => {
  await broker.injectFault({ request: 'Produce', drop: 'after' });
  await pay();
  expect(await broker.read('payments')).toHaveLength(2);
});

test('an idempotent producer pays once', async () => {
  const fault = await broker.injectFault({ request: 'Produce', drop: 'after' });
  await pay({ idempotent: true });
  expect(await fault.hits()).toBe(1);
  expect(await broker.read('payments')).toHaveLength(1);
});

test('a passing error is retried', async () => {
  const fault = await broker.injectFault({ request: 'Produce', error: 'NOT_ENOUGH_REPLICAS', times: 2 });
  await pay();
  expect(await fault.hits()).toBe(2);
});

test('a full disk is reported to the caller', async () => {
  await broker.fillDisk();
  await expect(pay()).rejects.toThrow('Disk error');
});
