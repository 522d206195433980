import { expect, test, vi } from 'vitest';
import { inTurns, mapEach } from '../../src/platform/time/turns.ts';
import { encode } from '../../src/protocol/codec.ts';
import { encodeAhead, isLarge } from '../../src/protocol/encode-ahead.ts';
import { ApiError, ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeGroups } from '../../src/protocol/messages/describe-groups.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { ReadShareGroupStateSummary } from '../../src/protocol/messages/read-share-group-state-summary.ts';
import { Writer } from '../../src/protocol/writer.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { newTopic } from '../metadata/fixtures.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import type { Settings } from '../support/broker-requests.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf } from '../support/wire-batches.ts';

const CALL = { version: 0, clientId: null, clientAddress: '', listener: { name: '', host: '', port: 0 } };
const times = <T>(count: number, make: (at: number) => T) => Array.from({ length: count }, (_, at) => make(at));

/** Each reading of its clock takes a millisecond while `isSlow`, and it counts the turns that are given up. */
async function start(settings: Settings = {}) {
  const broker = await MemoryBroker.open(testMachine(), settings, 16_384);
  const { clock } = broker.machine;
  const { monotonicMs, nextTurn } = clock;
  const turns = { count: 0, isSlow: false, extraMs: 0 };
  clock.monotonicMs = () => {
    if (turns.isSlow) turns.extraMs++;
    return monotonicMs() + turns.extraMs;
  };
  clock.nextTurn = () => {
    turns.count++;
    return nextTurn();
  };
  return { broker, clock, turns, image: broker.node.broker.controller.image };
}

test('work that ends within a turn gives its result at once, and longer work the same result later', async () => {
  const { clock, turns } = await start();
  const numbers = times(1000, (at) => at);
  const evens = () => mapEach(numbers, (each) => (each % 2 ? undefined : each));
  const atOnce = inTurns(clock, evens());
  expect(atOnce).toHaveLength(500);
  [turns.isSlow, turns.count] = [true, 0];
  expect(await inTurns(clock, evens())).toEqual(atOnce);
  expect(turns.count).toBeGreaterThan(10);
});

test.for([1, 9, 13])('a response that is encoded ahead has the same bytes, in version %i', async (version) => {
  const { clock } = await start();
  const partitionsOf = (count: number) => times(count, (partitionIndex) => ({ partitionIndex, isrNodes: [1, 2] }));
  const topics = [3, 12_000, 0].map((count) => ({ name: `t${count}`, partitions: partitionsOf(count) }));
  const response = { brokers: [{ nodeId: 1, host: 'h' }], controllerId: 1, topics };
  const bytesOf = (value: object) => {
    const writer = new Writer();
    encode(Metadata.response, version, value, writer);
    return writer.toBuffer().toString('hex');
  };
  expect([isLarge(Metadata.response, response), isLarge(Metadata.response, { topics: [topics[0]] })]).toEqual([
    true,
    false,
  ]);
  const ahead = await inTurns(clock, encodeAhead(Metadata.response, version, response));
  expect(bytesOf(ahead)).toBe(bytesOf(response));
  expect(topics).not.toHaveProperty('encoded');
});

test('describes many topics over many turns', async () => {
  const { broker, turns } = await start();
  await broker.createTopic('known');
  const topics = [...times(20_000, (at) => ({ name: `t${at % 15_000}` })), { name: 'known' }];
  [turns.isSlow, turns.count] = [true, 0];
  const response = await broker.send(Metadata, 12, { topics, allowAutoTopicCreation: false });
  expect(turns.count).toBeGreaterThan(100);
  expect(response.topics).toHaveLength(15_001);
  expect(response.topics.filter(({ errorCode }) => !errorCode)).toMatchObject([{ name: 'known' }]);
});

test('a request in parts has one result for each group, in order', async () => {
  const { broker, turns } = await start();
  const groups = times(3000, (at) => `g${at}`);
  turns.count = 0;
  const response = await broker.send(DescribeGroups, 6, { groups: [...groups, 'g0'] });
  expect(response.groups.map(({ groupId }) => groupId)).toEqual(groups);
  expect(turns.count).toBeGreaterThanOrEqual(6);
});

test('parts see a topic that is named twice, however far apart', async () => {
  const { broker, image } = await start();
  const topics = times(300, (at) => newTopic(`t${at}`, 1));
  const created = await broker.send(CreateTopics, 7, { topics: [...topics, topics[0]] });
  expect(created.topics.filter(({ errorCode }) => errorCode)).toMatchObject([{ name: 't0' }]);
  expect(image.topics.size).toBe(299);

  const byName = topics.slice(1).map(({ name }) => ({ name }));
  const byId = { name: null, topicId: image.topics.get('t1').id };
  await broker.send(DeleteTopics, 6, { topics: [...byName, byId] });
  expect([...image.topics.keys()]).toEqual(['t1']);
});

test('parts do not get round the limit on one request', async () => {
  const { broker, image } = await start();
  const { topics } = await broker.send(CreateTopics, 7, { topics: times(101, (at) => newTopic(`t${at}`, 100)) });
  expect(topics.map(({ errorCode }) => errorCode)).toEqual(Array(101).fill(ErrorCode.POLICY_VIOLATION));
  expect(image.topics.size).toBe(0);
});

test('a request in parts keeps the bytes that it has borrowed', async () => {
  const { broker, image } = await start();
  const borrowed = Buffer.alloc(32, 7);
  const secret = { mechanism: 1, iterations: 4096, salt: borrowed, saltedPassword: borrowed };
  const request = { deletions: [], upsertions: times(1200, (at) => ({ ...secret, name: `u${at}` })) };
  const handling = API_TABLE.get(AlterUserScramCredentials.key).handle(request as never, CALL, broker.node.broker);
  borrowed.fill(0);
  await handling;
  expect(image.access.users.get('u1199').get(1).salt).toEqual(Buffer.alloc(32, 7));
});

test("a share coordinator's delayed responses are joined too", async () => {
  const { broker } = await start();
  const topicId = await broker.createTopic('t');
  const topics = times(3, () => ({ topicId, partitions: times(600, (partition) => ({ partition })) }));
  const { results } = await broker.send(ReadShareGroupStateSummary, 1, { groupId: 'g', topics });
  expect(results.map(({ partitions }) => partitions.at(-1).partition)).toEqual([599, 599, 599]);
});

test('validating many topics gives the results that creating them does', async () => {
  const { broker } = await start({ 'klamm.max.partitions': 100 });
  const topics = times(300, (at) => newTopic(`t${at}`, 1));
  const codesOf = async (validateOnly: boolean) =>
    (await broker.send(CreateTopics, 7, { topics, validateOnly })).topics.map(({ errorCode }) => errorCode);
  const validated = await codesOf(true);
  expect(validated).toEqual(times(300, (at) => (at < 100 ? ErrorCode.NONE : ErrorCode.POLICY_VIOLATION)));
  expect(await codesOf(false)).toEqual(validated);
});

test("many ACLs are created in one change, so that the first cannot shut out their sender's own", async () => {
  const { broker, image } = await start({
    'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
    'allow.everyone.if.no.acl.found': true,
  });
  const allowAll = { resourcePatternType: 3, host: '*', operation: 2, permissionType: 3 };
  const onCluster = (user: string) => ({
    ...allowAll,
    resourceType: 4,
    resourceName: 'kafka-cluster',
    principal: `User:${user}`,
  });
  const creations = [...times(600, (at) => onCluster(`u${at}`)), onCluster('admin')];
  const rights = broker.node.broker.security.authorizer.rightsOf('admin', '127.0.0.1');
  const { results } = await API_TABLE.get(CreateAcls.key).handle(
    { creations } as never,
    { ...CALL, rights },
    broker.node.broker,
  );
  expect(results.filter(({ errorCode }) => errorCode)).toEqual([]);
  expect(image.access.acls.size).toBe(601);
});

test('a request in parts does not wait once for each part while changes time out', async () => {
  const { broker, turns } = await start();
  const change = vi.spyOn(broker.node.broker.controller, 'change').mockImplementation(async () => {
    turns.extraMs += 10_000;
    throw new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'etcd does not respond.');
  });
  const topics = times(3000, (at) => ({ name: `t${at}` }));
  const { responses } = await broker.send(DeleteTopics, 6, { topics });
  expect(responses).toMatchObject(topics.map(({ name }) => ({ name, errorCode: ErrorCode.REQUEST_TIMED_OUT })));
  expect(change).toHaveBeenCalledTimes(2);
});

test('1,000 busy partitions starve no others, in a fetch session or without one', async () => {
  const { broker } = await start();
  await broker.createTopic('t', {}, 1010);
  await Promise.all(times(1010, (at) => broker.append('t', batchOf('a=1', Date.now()), at)));
  const partitions = times(1010, (at) => ({ partition: at, fetchOffset: 0, partitionMaxBytes: 1000 }));
  const fetch = async (session: object) => {
    const { responses, sessionId } = await broker.send(Fetch, 12, { topics: [{ topic: 't', partitions }], ...session });
    const filled = responses[0].partitions.filter(({ records }) => records.length > 0);
    return { sessionId, filled: filled.map(({ partitionIndex }) => partitionIndex) };
  };
  expect((await fetch({})).filled).toHaveLength(1010);
  const { sessionId, filled } = await fetch({ sessionEpoch: 0 });
  expect(filled).toEqual(times(1000, (at) => at));
  expect((await fetch({ sessionId, sessionEpoch: 1 })).filled).toEqual(times(1000, (at) => (1000 + at) % 1010));
});
