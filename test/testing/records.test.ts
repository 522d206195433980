import { CompressionTypes } from 'kafkajs';
import { expect, test } from 'vitest';
import { COMPACTED, consumerOf, PATIENT, producerOf, recordsOf, shorthandIn, start } from './support.ts';

test('what is seeded is read back: text, bytes, nulls, headers and times', async () => {
  const broker = await start({ topics: { first: { records: [{ value: 'é' }] } } });
  const bytes = new Uint8Array([9, 0, 255, 9]).subarray(1, 3);
  const record = { key: bytes, value: null, headers: { a: 'x', b: null, ['__proto__']: '' }, timestamp: new Date(5) };
  expect(await broker.produce('first', [record])).toEqual([{ partition: 0, offset: 1 }]);
  const [text, binary] = await broker.read('first', { encoding: 'buffer' });
  expect(text).toMatchObject({ offset: 0, key: null, value: Buffer.from('é'), headers: {} });
  expect(Math.abs(text.timestamp - Date.now())).toBeLessThan(60_000);
  expect(binary).toMatchObject({ partition: 0, offset: 1, timestamp: 5, key: Buffer.of(0, 255), value: null });
  expect(Object.entries(binary.headers).map(String)).toEqual(['a,x', 'b,', '__proto__,']);
  await expect(broker.read('first')).rejects.toMatchObject({ code: 'KLAMM_NOT_TEXT' });
});

test('a key goes where KafkaJS puts it, records without one take turns, and many span batches', async () => {
  const broker = await start({ topics: { ours: { partitions: 7 }, theirs: { partitions: 7 } } });
  const messages = Array.from({ length: 3000 }, (_, at) => ({
    key: `é${at}`.repeat(at % 5),
    value: `${at}`.repeat(20),
  }));
  const keyed = messages.filter(({ key }) => key !== '');
  const places = await broker.produce('ours', keyed);
  await (await producerOf(broker)).send({ topic: 'theirs', messages: keyed, compression: CompressionTypes.GZIP });
  const placed = async (topic: string) =>
    (await broker.read(topic)).map((each) => `${each.partition} ${each.offset} ${each.value}`);
  expect(await placed('ours')).toEqual(await placed('theirs'));
  expect(places.map((place, at) => `${place.partition} ${place.offset} ${keyed[at].value}`).sort()).toEqual(
    (await placed('ours')).sort(),
  );
  const turns = await broker.produce('ours', [{ value: '' }, { value: '', partition: 6 }, { value: '' }]);
  expect(turns.map(({ partition }) => partition)).toEqual([0, 6, 1]);
});

test('reading waits for a number of records, even in a topic that does not exist yet', async () => {
  const broker = await start();
  const reading = shorthandIn(broker, 'late', { atLeast: 2, ...PATIENT });
  await broker.produce('late', recordsOf('a=1'));
  await expect(broker.read('late', { atLeast: 2, timeout: 20 })).rejects.toThrow(
    'Waited 20ms in vain for 2 records in late. It has 1.',
  );
  await broker.produce('late', recordsOf('b=2'));
  expect(await reading).toBe('a=1 b=2');
});

test('reading hides aborted and open transactions, and a group need not commit past them', async () => {
  const broker = await start({ topics: ['t'] });
  const producer = await producerOf(broker, { transactionalId: 'x', idempotent: true, maxInFlightRequests: 1 });
  for (const [shorthand, end] of [['a=1', 'abort'], ['b=1', 'commit'], ['c=1', 'abort'], ['d=1']]) {
    const transaction = await producer.transaction();
    await transaction.send({ topic: 't', messages: recordsOf(shorthand) });
    await transaction[end]?.();
  }
  expect(await shorthandIn(broker, 't')).toBe('b=1');
  expect(await shorthandIn(broker, 't', { isolation: 'read_uncommitted' })).toBe('a=1 b=1 c=1 d=1');
  const { seen } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1']);
});

test('waiting for a group ends when it has committed everything, and otherwise says what is missing', async () => {
  const broker = await start({ topics: { t: { partitions: 2, records: recordsOf('a=1 d=2 e=3') } } });
  const failureOf = (group: string, options = {}) =>
    broker.waitForGroup(group, { timeout: 0, ...options }).catch(String);
  expect(await failureOf('g')).toContain('for the group "g" to catch up. It has no members and no offsets.');
  const { seen, consumer } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  expect(seen.sort()).toEqual(['1', '2', '3']);
  await consumer.disconnect();
  const [{ offset }] = await broker.produce('t', [{ key: 'a', value: '4' }]);
  expect(await failureOf('g')).toContain(
    `It has committed ${offset}, and the last record of t-0 is at offset ${offset}.`,
  );
  expect(await failureOf('g', { topics: ['u'] })).toContain('There is no topic "u".');
  await consumerOf(broker, 'idle', 't', { autoCommit: false });
  expect(await failureOf('idle')).toContain('It has committed nothing');
  expect(await failureOf('idel')).toContain('The broker has g, idle.');
});

test('a mistake is named, and nothing of that call is written', async () => {
  const broker = await start({ topics: { t: {}, c: COMPACTED }, config: { 'auto.create.topics.enable': false } });
  const good = { key: 'k', value: 'x'.repeat(20_000) };
  const mistakes: [() => Promise<unknown>, string, string][] = [
    [
      () => broker.produce('t', [good, { value: { id: 1 } }]),
      'BAD_ARGUMENT',
      'records[1].value must be text, bytes or null, not {"id":1}.',
    ],
    [
      () => broker.produce('t', [{ key: 'k' }]),
      'BAD_ARGUMENT',
      'records[0].value must be text, bytes or null, not undefined.',
    ],
    [() => broker.produce('t', good), 'BAD_ARGUMENT', 'records must be a list'],
    [
      () => broker.produce('t', [{ valeu: '' }]),
      'BAD_ARGUMENT',
      'records[0] has no field "valeu". It takes key, value',
    ],
    [() => broker.produce('t', [{ value: '', headers: new Map() }]), 'BAD_ARGUMENT', 'not [object Map]'],
    [
      () => broker.produce('t', [{ value: '', timestamp: Number.NaN }]),
      'BAD_ARGUMENT',
      'timestamp must be a whole number',
    ],
    [() => broker.produce('t', [good, { value: '', partition: 1 }]), 'BAD_ARGUMENT', 't has no partition 1.'],
    [() => broker.produce('c', [good, { value: '' }]), 'WRITE_REFUSED', 'cannot accept message without key'],
    [() => broker.produce('t', [good, { value: 'x'.repeat(2 << 20) }]), 'WRITE_REFUSED', 'bytes'],
    [() => broker.produce('__consumer_offsets', []), 'BAD_ARGUMENT', 'Only the broker itself'],
    [() => broker.produce('u', []), 'UNKNOWN_TOPIC', 'There is no topic "u". The broker has t, c.'],
    [() => broker.read('u'), 'UNKNOWN_TOPIC', 'There is no topic "u".'],
    [() => broker.read('t', 3), 'BAD_ARGUMENT', 'The options must be an object, not 3.'],
    [() => broker.createTopic('t'), 'TOPIC_EXISTS', 'already exists'],
    [() => broker.createTopic('../x'), 'BAD_TOPIC', 'characters other than'],
    [() => broker.createTopic('x', { config: { 'retention.ms': 'soon' } }), 'BAD_TOPIC', 'retention.ms'],
    [() => broker.compact('t'), 'NOT_COMPACTED', 'Set cleanup.policy=compact'],
    [() => broker.advanceTime('8 moons'), 'BAD_VALUE', 'Write it like 7d'],
    [() => broker.advanceTime(-1), 'BAD_ARGUMENT', 'from 0 up'],
    [() => broker.injectFault({ request: 'produce', delay: 1 }), 'BAD_ARGUMENT', 'such as "Produce"'],
    [
      () => broker.injectFault({ request: 'Fetch', error: 'NOT_LEADER_OR_FOLOWER' }),
      'BAD_ARGUMENT',
      'such as "NOT_LEADER_OR_FOLLOWER"',
    ],
    [() => broker.injectFault({ request: 'Fetch' }), 'BAD_ARGUMENT', 'needs an error, a delay or a drop'],
    [
      () => broker.injectFault({ request: 'Heartbeat', topic: 't', delay: 1 }),
      'BAD_ARGUMENT',
      'cannot be limited to a topic',
    ],
    [
      () => broker.injectFault({ request: 'ApiVersions', error: 'NOT_CONTROLLER' }),
      'BAD_ARGUMENT',
      'can be delayed or dropped',
    ],
  ];
  for (const [call, code, text] of mistakes) {
    await expect(call()).rejects.toMatchObject({ code: `KLAMM_${code}`, message: expect.stringContaining(text) });
  }
  expect([await broker.read('t'), await broker.read('c')]).toEqual([[], []]);
});

test('a group begins at the offsets that are set, and its commits can be read', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1 b=2 c=3') } } });
  expect(await broker.readOffsets('g')).toEqual([]);
  await broker.setOffsets('g', [{ topic: 't', offset: 2 }]);
  const { seen } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  expect([seen, await broker.readOffsets('g')]).toEqual([['3'], [{ topic: 't', partition: 0, offset: 3 }]]);
  await expect(broker.setOffsets('g', [{ topic: 't', offset: 0 }])).rejects.toMatchObject({
    code: 'KLAMM_GROUP_NOT_EMPTY',
  });
  await expect(broker.setOffsets('h', [{ topic: 't', partition: 1, offset: 0 }])).rejects.toThrow('no partition 1');
  await expect(broker.setOffsets('h', [{ topic: 'u', offset: 0 }])).rejects.toThrow('no topic "u"');
});

test('an option that a method does not take is rejected', async () => {
  const broker = await start({ topics: ['t'] });
  const calls = {
    createTopic: ['u'],
    produce: ['t', []],
    read: ['t'],
    waitForGroup: ['g'],
    setOffsets: ['g', []],
    readOffsets: ['g'],
    advanceTime: [1],
    compact: ['t'],
    injectFault: [],
    fillDisk: [],
    restart: [],
    reset: [],
  };
  for (const [name, input] of Object.entries(calls))
    await expect(broker[name](...input, { limit: 5 }), name).rejects.toThrow('has no field "limit"');
  await expect(broker.read('t', { topic: 'u' } as never)).rejects.toThrow('no field "topic"');
});
