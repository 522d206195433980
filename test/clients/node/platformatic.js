// @platformatic/kafka. test/clients/programs.ts describes the command line.
import { Consumer, Producer, stringDeserializers, stringSerializers } from '@platformatic/kafka';

const [action, address, topic, ...rest] = process.argv.slice(2);
const base = { clientId: 'platformatic', bootstrapBrokers: [address] };
const messagesOf = (to, keys, prefix = '') => keys.map((key) => ({ topic: to, key, value: prefix + key }));

if (action === 'produce') {
  const producer = new Producer({ ...base, serializers: stringSerializers });
  await producer.send({ messages: messagesOf(topic, rest) });
  await producer.close();
} else {
  const [groupId, count, protocol, mode] = rest;
  // It reads only committed records by default.
  const consumer = new Consumer({
    ...base,
    groupId,
    deserializers: stringDeserializers,
    ...(protocol === 'consumer' && { groupProtocol: protocol }),
  });
  const stream = await consumer.consume({
    topics: [topic],
    mode: 'committed',
    fallbackMode: 'earliest',
    autocommit: action === 'consume',
  });
  const values = [];
  const last = new Map();
  await new Promise((resolve, reject) => {
    stream.on('error', reject).on('data', (message) => {
      last.set(message.partition, message);
      if (values.push(message.value) === Number(count)) resolve();
    });
  });
  console.log(values.join('\n'));

  if (action === 'copy') {
    const producer = new Producer({
      ...base,
      serializers: stringSerializers,
      idempotent: true,
      transactionalId: groupId,
      // By default it claims to be producer 0, and Kafka fences it at the second use of a transactional id.
      producerId: -1n,
      producerEpoch: -1,
    });
    const transaction = await producer.beginTransaction();
    await transaction.send({ messages: messagesOf(`${topic}-copy`, values, `${mode}-`) });
    await transaction.addConsumer(consumer);
    for (const message of last.values()) await transaction.addOffset(message);
    await transaction[mode]();
    await producer.close();
  }
  await stream.close();
  await consumer.close();
}
