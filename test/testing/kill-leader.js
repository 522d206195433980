// Kills a partition's leader under a KafkaJS producer, and prints what a KafkaJS consumer then finds.
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { startTestCluster } from 'klamm/testing';

const COUNT = 200;
const startMs = performance.now();
const cluster = await startTestCluster({ brokers: 3, topics: ['orders'] });
const startedMs = performance.now() - startMs;
const kafka = new Kafka({ brokers: cluster.bootstrapServers.split(','), logLevel: logLevel.NOTHING });
const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
await producer.connect();

const leader = await cluster.leaderOf('orders');
const acknowledged = [];
let killing;
for (let number = 0; number < COUNT; number++) {
  // The kill is not awaited, so that it meets a request.
  if (number === COUNT / 2) killing = cluster.broker(leader).kill();
  await producer.send({ topic: 'orders', messages: [{ value: `${number}` }] });
  acknowledged.push(`${number}`);
}
await killing;
if ((await cluster.leaderOf('orders')) === leader) throw new Error('The killed broker still leads');

const seen = [];
// KafkaJS sleeps this long for each broker that leads none of its partitions, and `disconnect` waits for that.
const consumer = kafka.consumer({ groupId: 'check', maxWaitTimeInMs: 100 });
await consumer.subscribe({ topic: 'orders', fromBeginning: true });
await consumer.run({ eachMessage: async ({ message }) => void seen.push(`${message.value}`) });
await cluster.waitForGroup('check', { timeout: '45s' });
await Promise.all([producer.disconnect(), consumer.disconnect()]);
await cluster.close();

const lost = acknowledged.filter((value) => !seen.includes(value)).length;
const repeated = seen.length - new Set(seen).size;
console.log(JSON.stringify({ acknowledged: acknowledged.length, lost, repeated, startedMs }));
