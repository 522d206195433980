import { expect, test } from 'vitest';
import { groupAtStart, ShareReader } from '../share/requests.ts';
import { PATIENT, recordsOf, start, wireTo } from './support.ts';

test('advanceTime ends the locks that are due, and waitForGroup waits until every record is finished', async () => {
  const broker = await start({ topics: ['t'] });
  const wire = await wireTo(broker);
  const reader = (await groupAtStart(wire, 'g', 't', { 'share.record.lock.duration.ms': 60_000 })).readerOn(wire);
  await broker.produce('t', recordsOf('a=0 b=1'));
  expect(await reader.next()).toBe('0-1#1');
  await reader.acknowledge('accept 1');
  await broker.advanceTime('5s');
  expect(await reader.fetch({ maxWaitMs: 100_000 })).toBe('');
  await broker.advanceTime('55s');
  expect(await reader.fetch()).toBe('0#2');
  await expect(broker.waitForGroup('g', { timeout: 0 })).rejects.toThrow('first unfinished record is at offset 0');
  await reader.acknowledge('reject 0');
  await broker.waitForGroup('g', PATIENT);
});

test('a reset removes a share group with its configs, and its running member starts on the new topic', async () => {
  const broker = await start({ topics: ['t'] });
  const wire = await wireTo(broker);
  const { group, readerOn } = await groupAtStart(wire, 'g', 't', { 'share.record.lock.duration.ms': 60_000 });
  await group.untilAssigned('a', ['t']);
  await broker.produce('t', recordsOf('a=0 b=1'));
  await readerOn(wire).next();
  await broker.reset();
  expect((await group.describeStarts()).topics).toEqual([]);
  const [{ topicId }] = (await group.untilAssigned('a', ['t'])).assignment.topicPartitions;
  const reader = new ShareReader(wire, 'g', 'a', topicId);
  expect((await reader.send()).acquisitionLockTimeoutMs).toBe(30_000);
  await broker.produce('t', recordsOf('c=0'));
  expect(await reader.next()).toBe('0#1');
});
