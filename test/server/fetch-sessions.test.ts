import { expect, onTestFinished, test } from 'vitest';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { FetchSessions } from '../../src/server/fetch/fetch-sessions.ts';
import { startKlamm } from '../support/broker-process.ts';
import { testMachine } from '../support/test-machine.ts';

const opening = (partitionCount = 1) => {
  const partitions = Array.from({ length: partitionCount }, (_, partition) => ({ partition }));
  return { sessionId: 0, sessionEpoch: 0, topics: [{ topic: 't', topicId: '', partitions }], forgottenTopicsData: [] };
};

test('a full cache opens a session only in place of one that has long been silent', async () => {
  const machine = testMachine();
  const sessions = new FetchSessions(machine, 2);
  const [busy, silent] = [sessions.enter(opening(), false), sessions.enter(opening(), false)];
  const next = ({ id, epoch }) => sessions.enter({ ...opening(), sessionId: id, sessionEpoch: epoch }, false);
  expect(sessions.enter(opening(), false)).toBeUndefined();
  await machine.clock.advance(120_001);
  next(busy);
  expect(sessions.enter(opening(), false)).toBeDefined();
  expect(next(busy)).toBe(busy);
  expect(() => next(silent)).toThrow('There is no session');
});

test('no session is opened beyond the limit on partitions', () => {
  const sessions = new FetchSessions(testMachine(), 10);
  expect(sessions.enter(opening(250_000), false)).toBeDefined();
  expect(sessions.enter(opening(), false)).toBeUndefined();
});

test('a waiting session hears at once that its topic is deleted', async () => {
  const broker = await startKlamm();
  onTestFinished(() => broker.close());
  await broker.createTopic('t');
  const consumer = await broker.connect();
  const topics = [{ topic: 't', partitions: [{ partition: 0, partitionMaxBytes: 100 }] }];
  const { sessionId } = await consumer.send(Fetch, 12, { sessionEpoch: 0, topics });
  const waiting = consumer.send(Fetch, 12, { sessionId, sessionEpoch: 1, minBytes: 1, maxWaitMs: 600_000 });
  await broker.deleteTopic('t');
  expect((await waiting).responses).toMatchObject([{ topic: 't', partitions: [{ errorCode: 3 }] }]);
});
