import { Kafka, logLevel, Partitioners, type SASLOptions } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { HOST, startKlamm } from '../support/broker-process.ts';
import type { Identity } from '../support/certificates.ts';
import { until } from '../support/until.ts';
import { PASSWORD, type Secured, startSecured } from './secured.ts';
import { LOGINS, letAliceIn, WAYS_IN, type WayIn, wrongPasswordMessage } from './ways-in.ts';

let secured: Secured;
let alice: Identity;

beforeAll(async () => {
  secured = await startSecured('klamm', startKlamm);
  alice = await letAliceIn(secured);
}, 60_000);
afterAll(() => secured?.broker.close());

function kafkaFor({ listener, protocol, mechanism }: WayIn, password = PASSWORD) {
  const sasl = mechanism && ({ mechanism: mechanism.toLowerCase(), username: 'alice', password } as SASLOptions);
  return new Kafka({
    brokers: [`${HOST}:${secured.portOf(listener)}`],
    logLevel: logLevel.NOTHING,
    connectionTimeout: 30_000,
    ssl: protocol.endsWith('SSL') && { ca: secured.pki.authority.certificate, key: alice.key, cert: alice.certificate },
    ...(sasl && { sasl }),
  });
}

test.each(WAYS_IN)('KafkaJS writes and reads in a group over $name', async (way) => {
  const topic = `in-${way.name}`;
  await secured.broker.createTopic(topic);
  const kafka = kafkaFor(way);
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 50 });
  onTestFinished(() => Promise.all([producer.disconnect(), consumer.disconnect()]).then());
  await producer.connect();
  await producer.send({ topic, messages: [{ value: way.name }] });
  const values: string[] = [];
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => void values.push(String(message.value)) });
  await until('the record', () => values.length > 0);
  expect(values).toEqual([way.name]);
});

test.each(LOGINS)("KafkaJS gets Kafka's error for a wrong password over $name", async (way) => {
  await expect(kafkaFor(way, 'wrong').admin().connect()).rejects.toMatchObject({
    name: 'KafkaJSSASLAuthenticationError',
    message: expect.stringContaining(wrongPasswordMessage(way)),
  });
});
