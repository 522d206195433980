// CommonJS, with no Jest configuration: compaction, tombstones and a restart.
const { Kafka, logLevel, Partitioners } = require('kafkajs');
const { startTestBroker } = require('klamm/testing');

let broker;
beforeAll(async () => {
  broker = await startTestBroker({ topics: { profiles: { config: { 'cleanup.policy': 'compact' } } } });
});
afterEach(() => broker.reset());
afterEach(() => jest.useRealTimers());
afterAll(() => broker.close());

const profiles = async () => (await broker.read('profiles')).map(({ key, value }) => ({ key, value }));

test('the latest profile is kept, through a restart of the broker', async () => {
  const kafka = new Kafka({ brokers: [broker.bootstrapServers], logLevel: logLevel.NOTHING });
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic: 'profiles', messages: [{ key: 'ada', value: 'London' }] });
  await broker.restart();
  await producer.send({ topic: 'profiles', messages: [{ key: 'ada', value: 'Paris' }] });
  await producer.disconnect();
  await broker.compact('profiles');
  expect(await profiles()).toStrictEqual([{ key: 'ada', value: 'Paris' }]);
});

test('an erased profile leaves no trace after a day, whatever Jest does to timers', async () => {
  jest.useFakeTimers();
  await broker.produce('profiles', [
    { key: 'ada', value: Buffer.from('London') },
    { key: 'ada', value: null },
  ]);
  await broker.advanceTime('23h');
  expect(await profiles()).toStrictEqual([{ key: 'ada', value: null }]);
  await broker.advanceTime('1h');
  expect(await broker.read('profiles')).toStrictEqual([]);
});

test('a profile needs a key', async () => {
  await expect(broker.produce('profiles', [{ value: 'London' }])).rejects.toThrow('without key');
});
