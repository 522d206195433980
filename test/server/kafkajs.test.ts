import kafkajs from 'kafkajs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { codecIn, fetchAllBatches } from '../support/wire-batches.ts';

const { CompressionTypes, Kafka, logLevel, Partitioners } = kafkajs;

let broker: BrokerProcess;

beforeAll(async () => {
  broker = await startKlamm();
});

afterAll(() => broker?.close());

test.each([
  { codec: 'none', compression: CompressionTypes.None, idempotent: false },
  { codec: 'gzip', compression: CompressionTypes.GZIP, idempotent: true },
])(
  'KafkaJS produces with compression $codec and idempotence $idempotent',
  async ({ codec, compression, idempotent }) => {
    const kafka = new Kafka({ brokers: [broker.address], logLevel: logLevel.NOTHING });
    const producer = kafka.producer({ idempotent, createPartitioner: Partitioners.DefaultPartitioner });
    const messages = [
      { key: 'a', value: 'é', headers: { trace: 'one' } },
      { key: 'b', value: null },
    ];
    await producer.connect();
    try {
      for (const baseOffset of ['0', '2']) {
        expect(await producer.send({ topic: codec, compression, messages })).toMatchObject([
          { errorCode: 0, baseOffset },
        ]);
      }
    } finally {
      await producer.disconnect();
    }

    const batches = await fetchAllBatches(broker, codec);
    expect(batches.map(codecIn)).toEqual([codec, codec]);
    expect(readRecords(batches[1])).toMatchObject([
      {
        offset: 2,
        key: Buffer.from('a'),
        value: Buffer.from('é'),
        headers: [{ name: 'trace', value: Buffer.from('one') }],
      },
      { offset: 3, key: Buffer.from('b'), value: null },
    ]);
  },
);
