// The responses are those that Kafka 4.3.2 gave to the same requests.
import { beforeEach, describe, expect, test } from 'vitest';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { decode, encode } from '../../src/protocol/codec.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeCluster } from '../../src/protocol/messages/describe-cluster.ts';
import { DescribeTopicPartitions } from '../../src/protocol/messages/describe-topic-partitions.ts';
import { ListPartitionReassignments } from '../../src/protocol/messages/list-partition-reassignments.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { Writer } from '../../src/protocol/writer.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { newTopic, topicNames } from '../metadata/fixtures.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { systemError } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';

const UNKNOWN_ID = 'vuFdPhP_V3HjMM-sCpnodw';
const listener = { name: 'PLAINTEXT', host: 'broker.test', port: 9092 };
let broker: Awaited<ReturnType<typeof newBroker>>;

async function newBroker() {
  const { node } = await MemoryBroker.open(testMachine());
  return { ...node.broker, clusterId: 'cluster', config: { ...node.broker.config } };
}

function overTheWire(layout, version, value) {
  const writer = new Writer();
  encode(layout, version, value, writer);
  return decode(layout, version, new Reader(writer.toBuffer()));
}

async function ask(api, version, body) {
  const { handle } = API_TABLE.get(api.key);
  const response = await handle(overTheWire(api.request, version, body), { version, clientId: null, listener }, broker);
  return overTheWire(api.response, version, response);
}

const named = (...names) => names.map((name) => ({ name }));
const codes = (topics) => topics.map(({ name, errorCode }) => [name, errorCode]);
const idOf = (name) => broker.controller.image.topics.get(name).id;

beforeEach(async () => {
  broker = await newBroker();
  await ask(CreateTopics, 7, { topics: [newTopic('d', 3), newTopic('a.b', 3)] });
});

describe('Metadata', () => {
  test.each(Array.from({ length: 14 }, (_, version) => version))('lists every topic in version %i', async (version) => {
    const partitions = [0, 1, 2].map((partitionIndex) => ({
      partitionIndex,
      leaderId: 1,
      replicaNodes: [1],
      isrNodes: [1],
    }));
    expect(await ask(Metadata, version, { topics: version === 0 ? [] : null })).toMatchObject({
      brokers: [{ nodeId: 1, host: 'broker.test', port: 9092, rack: null }],
      topics: [{ name: 'd', errorCode: 0, partitions }, { name: 'a.b' }],
    });
  });

  test('puts known topics first, names each once, and gives operations on request', async () => {
    const response = await ask(Metadata, 10, {
      topics: named('missing', 'd', 'bad name', 'd'),
      allowAutoTopicCreation: false,
      includeTopicAuthorizedOperations: true,
      includeClusterAuthorizedOperations: true,
    });
    expect(codes(response.topics)).toEqual([
      ['d', 0],
      ['missing', 3],
      ['bad name', 17],
    ]);
    expect([response.topics[0].topicAuthorizedOperations, response.clusterAuthorizedOperations]).toEqual([3576, 8096]);
    expect(topicNames(broker.controller)).toEqual(['d', 'a.b']);
  });

  test('creates a missing topic for the next request to find, unless that is turned off', async () => {
    const request = { topics: named('auto', 'bad name', 'a_b', '__consumer_offsets') };
    broker.config.autoCreateTopics = false;
    await ask(Metadata, 12, request);
    Object.assign(broker.config, { autoCreateTopics: true, numPartitions: 2 });
    expect(codes((await ask(Metadata, 12, request)).topics)).toEqual([
      ['bad name', 17],
      ['auto', 3],
      ['a_b', 3],
      ['__consumer_offsets', 3],
    ]);
    expect((await ask(Metadata, 12, request)).topics).toMatchObject([
      { name: 'auto', errorCode: 0, partitions: { length: 2 } },
      { errorCode: 0, isInternal: true, partitions: { length: 50 } },
      { errorCode: 17 },
      { errorCode: 3 },
    ]);
  });

  test('looks topics up by id from version 12', async () => {
    const topics = [{ topicId: idOf('d'), name: null }, { topicId: UNKNOWN_ID, name: null }, { name: 'a.b' }];
    expect(codes((await ask(Metadata, 12, { topics })).topics)).toEqual([
      [null, 100],
      ['d', 0],
    ]);
    expect(codes((await ask(Metadata, 11, { topics })).topics)).toEqual([
      ['', 42],
      ['', 42],
      ['a.b', 42],
    ]);
    expect(codes((await ask(Metadata, 12, { topics: [{ name: null }] })).topics)).toEqual([['', -1]]);
  });
});

test('DescribeCluster describes brokers only', async () => {
  expect(await ask(DescribeCluster, 2, { includeClusterAuthorizedOperations: true })).toMatchObject({
    clusterId: 'cluster',
    controllerId: 1,
    brokers: [{ brokerId: 1, host: 'broker.test', port: 9092, isFenced: false }],
    clusterAuthorizedOperations: 8096,
  });
  expect(await ask(DescribeCluster, 1, { endpointType: 2 })).toMatchObject({ errorCode: 114, brokers: [] });
  expect(await ask(DescribeCluster, 1, { endpointType: 7 })).toMatchObject({ errorCode: 115, brokers: [] });
});

test("CreateTopics gives a new topic's id and configs, and a rejected one's cause", async () => {
  const request = { topics: [newTopic('t', 2, { 'retention.ms': '5' }), newTopic('u', 0, { nope: '1' })] };
  const [created, rejected] = (await ask(CreateTopics, 7, request)).topics;
  expect(created).toMatchObject({ topicId: idOf('t'), errorMessage: null, numPartitions: 2, replicationFactor: 1 });
  expect([created.configs.length, created.configs[0].name]).toEqual([37, 'cleanup.policy']);
  expect(created.configs.filter(({ configSource }) => configSource !== 5)).toMatchObject([
    { name: 'min.insync.replicas', configSource: 3 },
    { name: 'retention.ms', value: '5', configSource: 1 },
  ]);
  expect(rejected).toMatchObject({
    errorCode: 40,
    errorMessage: 'Unknown topic config name: nope',
    topicId: ZERO_UUID,
    numPartitions: -1,
    configs: [],
  });
});

test('CreatePartitions grows a topic, and rejects one that is named twice', async () => {
  const topics = ['d', 'a.b', 'a.b'].map((name) => ({ name, count: 4, assignments: null }));
  expect(codes((await ask(CreatePartitions, 3, { topics })).results)).toEqual([
    ['a.b', 42],
    ['d', 0],
  ]);
  expect((await ask(Metadata, 12, { topics: null })).topics.map(({ partitions }) => partitions.length)).toEqual([4, 3]);
});

test('DeleteTopics deletes by name and by id, unless that is turned off', async () => {
  broker.config.deleteTopics = false;
  expect(codes((await ask(DeleteTopics, 2, { topicNames: ['d'] })).responses)).toEqual([['d', 42]]);
  expect(codes((await ask(DeleteTopics, 3, { topicNames: ['d'] })).responses)).toEqual([['d', 73]]);
  broker.config.deleteTopics = true;
  expect(codes((await ask(DeleteTopics, 1, { topicNames: ['x', 'd'] })).responses)).toEqual([
    ['x', 3],
    ['d', 0],
  ]);
  expect(codes((await ask(DeleteTopics, 6, { topics: [{ topicId: idOf('a.b') }] })).responses)).toEqual([['a.b', 0]]);
  expect(topicNames(broker.controller)).toEqual([]);
});

test('a change that the disk rejects is an error for each of its topics', async () => {
  broker.machine.disk.before = (operation, path) => {
    if (operation === 'write') throw systemError('ENOSPC', path);
  };
  expect(codes((await ask(CreateTopics, 7, { topics: [newTopic('t')] })).topics)).toEqual([['t', 56]]);
  expect(codes((await ask(DeleteTopics, 5, { topicNames: ['d'] })).responses)).toEqual([['d', 56]]);
  expect(codes((await ask(Metadata, 12, { topics: named('t', 'd') })).topics)).toEqual([
    ['d', 0],
    ['t', 3],
  ]);
});

describe('DescribeTopicPartitions', () => {
  const cursorAt = (topicName, partitionIndex) => ({ topicName, partitionIndex });

  test.each([
    [0, null, 'a.b:0', cursorAt('a.b', 1)],
    [3, null, 'a.b:0,1,2', cursorAt('b', 0)],
    [4, null, 'a.b:0,1,2 b: d:0', cursorAt('d', 1)],
    [6, null, 'a.b:0,1,2 b: d:0,1,2', null],
    [9, cursorAt('d', 1), 'd:1,2', null],
    [9, cursorAt('d', 9), 'd:', null],
  ])('gives a page of %i from %j', async (responsePartitionLimit, cursor, page, next) => {
    const { topics, nextCursor } = await ask(DescribeTopicPartitions, 0, {
      topics: named('d', 'a.b', 'b'),
      responsePartitionLimit,
      cursor,
    });
    const shown = topics.map(({ name, partitions }) => `${name}:${partitions.map((each) => each.partitionIndex)}`);
    expect([shown.join(' '), nextCursor]).toEqual([page, next]);
  });

  test("keeps to the broker's limit when asked for every topic", async () => {
    broker.config.maxRequestPartitionSizeLimit = 4;
    expect((await ask(DescribeTopicPartitions, 0, {})).nextCursor).toEqual(cursorAt('d', 1));
  });

  test.each([cursorAt('d', -1), cursorAt('other', 0)])('rejects the cursor %j', async (cursor) => {
    expect(codes((await ask(DescribeTopicPartitions, 0, { topics: named('d'), cursor })).topics)).toEqual([['d', 42]]);
  });
});

test('ListPartitionReassignments finds none', async () => {
  const topics = [{ name: 'missing', partitionIndexes: [0] }];
  expect(await ask(ListPartitionReassignments, 0, { topics })).toMatchObject({
    errorCode: 0,
    errorMessage: null,
    topics: [],
  });
});

test('an internal topic cannot grow', async () => {
  await broker.groups.topic.ensure();
  const { results } = await ask(CreatePartitions, 3, {
    topics: [{ name: '__consumer_offsets', count: 60, assignments: null }],
  });
  expect([codes(results), broker.groups.topic.partitions.length]).toEqual([[['__consumer_offsets', 42]], 50]);
});
