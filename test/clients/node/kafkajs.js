// KafkaJS. test/clients/programs.ts describes the command line.
import kafkajs from 'kafkajs';

const [action, address, topic, ...rest] = process.argv.slice(2);
// Its log goes to standard output by default, where the values go.
const kafka = new kafkajs.Kafka({ brokers: [address], logCreator: () => (entry) => console.error(entry.log) });
const messagesOf = (keys, prefix = '') => keys.map((key) => ({ key, value: prefix + key }));

if (action === 'produce') {
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages: messagesOf(rest) });
  await producer.disconnect();
} else {
  const [groupId, count, , mode] = rest;
  // It reads only committed records by default.
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const values = [];
  const offsets = new Map();
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ partition, message }) => {
      offsets.set(partition, { partition, offset: `${Number(message.offset) + 1}` });
      if (values.push(`${message.value}`) === Number(count)) resolve();
    };
    consumer.run({ autoCommit: action === 'consume', eachMessage }).catch(reject);
  });
  console.log(values.join('\n'));

  if (action === 'copy') {
    const producer = kafka.producer({ transactionalId: groupId, idempotent: true, maxInFlightRequests: 1 });
    await producer.connect();
    const transaction = await producer.transaction();
    await transaction.send({ topic: `${topic}-copy`, messages: messagesOf(values, `${mode}-`) });
    await transaction.sendOffsets({ consumerGroupId: groupId, topics: [{ topic, partitions: [...offsets.values()] }] });
    await transaction[mode]();
    await producer.disconnect();
  }
  await consumer.disconnect();
}
