import { Kafka, logLevel, Partitioners } from 'kafkajs';

/** The service under test: it ships each order that has been paid for. Resolves to the function that stops it. */
export async function startShipping(brokers) {
  const kafka = new Kafka({ brokers, logLevel: logLevel.ERROR });
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  const consumer = kafka.consumer({ groupId: 'shipping' });
  await Promise.all([producer.connect(), consumer.connect()]);
  await consumer.subscribe({ topic: 'orders', fromBeginning: true });
  await consumer.run({
    async eachMessage({ message: { key, value } }) {
      if (JSON.parse(value).isPaid) await producer.send({ topic: 'shipments', messages: [{ key, value: 'shipped' }] });
    },
  });
  return async () => {
    await consumer.disconnect();
    await producer.disconnect();
  };
}
