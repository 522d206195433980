import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { readHeader } from '../../src/record/header.ts';
import { skipOffsets } from '../../src/storage/log/append-as-follower.ts';
import { DownloadCache } from '../../src/storage/remote/reader.ts';
import { failWhere } from '../storage/support.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { ManualClock, settle } from '../support/manual-clock.ts';
import { batchOf, fetchAllBatches, splitBatches } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { flipByte, Rig } from './rig.ts';

const offsetsIn = ({ records }) => splitBatches(records).map((batch) => readHeader(batch, 0).baseOffset);

async function tieredLog(settings = {}) {
  const rig = await Rig.withTopic({}, settings);
  await rig.fill(17);
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([15]);
  return rig;
}

/** For a request that waits on timers. */
async function after<T>(rig: Rig, waitMs: number, request: Promise<T>) {
  await rig.clock.advance(waitMs);
  return request;
}

test('serves the same bytes once they are remote, and never lists the store for it', async () => {
  const rig = await Rig.withTopic();
  await rig.fill(17);
  const before = await fetchAllBatches(rig.broker, 't');
  await rig.rounds();
  expect([rig.broker.baseOffsets('t'), rig.uploaded]).toEqual([[15], [0, 5, 10]]);
  rig.calls.length = 0;
  expect(await fetchAllBatches(rig.broker, 't')).toEqual(before);
  // A map and a chunk for each segment.
  expect(rig.calls).toEqual(Array(6).fill('getPart'));
});

test('sends the records after a gap in place of its empty batches, on the disk and in the store', async () => {
  const rig = await Rig.withTopic();
  const log = rig.broker.stored('t').log;
  await rig.fill(2);
  await skipOffsets(log, 5e9, 0);
  log.maybeIncrementHighWatermark(log.logEndOffset);
  // Nothing else would take a consumer to the end.
  expect(offsetsIn(await rig.broker.fetch('t', 2))).toEqual([2]);
  await rig.fill(7);
  const firsts = async () => {
    const responses = [await rig.broker.fetch('t', 2), await rig.broker.fetch('t', 3e9)];
    return responses.map((response) => offsetsIn(response)[0]);
  };
  expect(await firsts()).toEqual([5e9, 5e9]);
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([5e9 + 5]);
  expect(await firsts()).toEqual([5e9, 5e9]);
});

test('keeps to the byte limit, but gives one batch at least', async () => {
  const { broker } = await tieredLog();
  expect(offsetsIn(await broker.fetch('t', 6, { maxBytes: 450 }))).toEqual([6, 7]);
  expect(offsetsIn(await broker.fetch('t', 5, { maxBytes: 1 }))).toEqual([5]);
  expect(await broker.fetch('t', 8)).toMatchObject({ errorCode: 0, logStartOffset: 0, highWatermark: 17 });
  expect((await broker.produce('t', batchOf('a=1'))).logStartOffset).toBe(0);
});

test('reads a segment of many chunks from any offset', async () => {
  const rig = await Rig.withTopic({ 'internal.segment.bytes': 9_000_000 });
  const batch = (at: number) => batchOf(`a=${'x'.repeat(400_000)} b=${at}`, 1000 + at);
  for (let at = 0; at < 23; at++) await rig.broker.append('t', batch(at));
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([44]);
  for (const offset of [43, 0, 9, 10, 11, 21, 13]) {
    expect(offsetsIn(await rig.broker.fetch('t', offset))[0]).toBe(offset - (offset % 2));
    expect((await rig.broker.listOffset('t', 1000 + (offset >> 1))).offset).toBe(offset - (offset % 2));
  }
});

/** One remote segment of 20 chunks, each of two batches. */
async function longSegment(settings = {}) {
  const rig = await Rig.withTopic({ 'internal.segment.bytes': 36_100_000 }, settings);
  for (let at = 0; at < 41; at++) await rig.broker.append('t', batchOf(`a=${`${at % 10}`.repeat(900_000 + at)}`));
  const before = await fetchAllBatches(rig.broker, 't');
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([40]);
  rig.calls.length = 0;
  return { rig, before };
}

test('reads ahead several chunks to a request', async () => {
  const { rig, before } = await longSegment();
  expect(Buffer.concat(await fetchAllBatches(rig.broker, 't')).equals(Buffer.concat(before))).toBe(true);
  // The chunk that was asked for, and the other 19 in fours.
  expect(rig.calls).toEqual(['getPart', ...Array(6).fill('fillParts')]);
});

test('serves the right bytes while it uses the memory of a small cache again and again', async () => {
  const { rig, before } = await longSegment({ 'klamm.remote.cache.bytes': 12 << 20 });
  for (const [offset, batch] of [...before.entries(), ...before.entries()]) {
    const [first] = splitBatches((await rig.broker.fetch('t', offset)).records);
    expect(first.equals(batch), `offset ${offset}`).toBe(true);
    await rig.clock.advance(2);
  }
});

test('serves the chunks that shared a request with a damaged one', async () => {
  const { rig } = await longSegment();
  flipByte(rig.store, rig.pathOf(0, '.log'), 4_000_000);
  const errorCodes: number[] = [];
  for (const offset of [0, 2, 4, 6, 8]) errorCodes.push((await rig.broker.fetch('t', offset)).errorCode);
  expect(errorCodes).toEqual([0, 0, ErrorCode.KAFKA_STORAGE_ERROR, 0, 0]);
});

test('answers every kind of ListOffsets across the boundary', async () => {
  const rig = await Rig.withTopic({ 'internal.segment.bytes': 100 });
  const ask = async (time: number) => {
    const { offset, timestamp } = await rig.broker.listOffset('t', time, { version: 11 });
    return timestamp < 0 ? offset : `${offset}@${timestamp}`;
  };
  const all = (times: number[]) => Promise.all(times.map(ask));
  expect(await all([-5, -6])).toEqual([-1, 0]);
  for (const times of [
    [10, 90, 30],
    [40, 80, 80],
    [50, 60, 70],
  ])
    await rig.broker.append('t', batchOf('a=1 b=2 c=3', times));
  await rig.rounds();
  expect(await all([-1, -2, -3, -4, -5, -6])).toEqual([9, 0, '1@90', 6, 5, 6]);
  expect(await all([0, 11, 90, 91])).toEqual(['0@10', '1@90', '1@90', -1]);
  await rig.broker.deleteRecords('t', 2);
  expect(await all([-2, -3, 0, 31, 81])).toEqual([2, '4@80', '2@30', '3@40', -1]);
  await rig.broker.deleteRecords('t', 6);
  expect(await all([-2, -3, 55])).toEqual([6, '8@70', '7@60']);
});

test('remembers the epochs of remote records', async () => {
  const rig = await Rig.withTopic();
  for (let run = 0; run < 3; run++) {
    await rig.fill(7);
    await rig.start(await rig.stop());
  }
  await rig.rounds();
  const topics = [{ topic: 't', partitions: [{ partition: 0, currentLeaderEpoch: -1, leaderEpoch: 0 }] }];
  const response = await rig.broker.send(OffsetForLeaderEpoch, 4, { replicaId: -1, topics });
  expect([rig.broker.baseOffsets('t'), response.topics[0].partitions[0]]).toMatchObject([
    [20],
    { leaderEpoch: 0, endOffset: 7 },
  ]);
  expect(await rig.broker.listOffset('t', -2)).toMatchObject({ offset: 0, leaderEpoch: 0 });
});

test('hides a remote transaction that aborted in a later segment, and uploads none that is open', async () => {
  const rig = await Rig.withTopic({ 'internal.segment.bytes': 100 });
  const [one, two] = [
    await TransactionalProducer.start(rig.broker, 'one', 'bumping'),
    await TransactionalProducer.start(rig.broker, 'two', 'bumping'),
  ];
  const now = { timestamp: rig.clock.wallMs() };
  await rig.broker.append('t', batchOf('plain=1'));
  await one.write('t', 'bad=1', now);
  await two.write('t', 'good=1', now);
  await one.write('t', 'bad=2', now);
  await two.end('commit');
  await rig.rounds();
  expect(rig.uploaded).toEqual([0]);
  await one.end('abort');
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([5]);
  expect(await readCommitted(rig.broker, 't')).toBe('0:plain=1 2:good=1');
});

test('a store that hangs delays neither produce nor the local partitions of a fetch', async () => {
  const rig = await tieredLog();
  await rig.broker.createTopic('local');
  const release = rig.hang();
  await rig.fill(1, 'local');
  await rig.fill(10);
  const both = {
    ...fetchBody('t', 0, { maxWaitMs: 500 }),
    topics: ['t', 'local'].flatMap((name) => fetchBody(name, 0).topics),
  };
  const { responses } = await rig.broker.send(Fetch, 12, both);
  expect(responses.map(({ partitions: [each] }) => [each.errorCode, offsetsIn(each)])).toEqual([
    [0, []],
    [0, [0]],
  ]);
  expect((await rig.broker.listOffset('t', rig.clock.wallMs() - 1)).offset).toBe(26);
  expect(await after(rig, 500, rig.broker.fetch('t', 0))).toMatchObject({
    errorCode: 0,
    highWatermark: 27,
    records: Buffer.alloc(0),
  });
  expect((await after(rig, 30_000, rig.broker.listOffset('t', 0))).errorCode).toBe(ErrorCode.REQUEST_TIMED_OUT);

  const waiting = rig.broker.fetch('t', 0, { maxWaitMs: 60_000 });
  release();
  expect(offsetsIn(await waiting)).toEqual([0, 1, 2, 3, 4]);
});

test('ends a search that waits for the store when it stops, without complaint', async () => {
  const rig = await tieredLog();
  const { broker } = rig;
  rig.hang();
  const searching = broker.listOffset('t', 0);
  await settle();
  await rig.stop();
  expect([(await searching).errorCode, broker.complaints]).toEqual([ErrorCode.NOT_LEADER_OR_FOLLOWER, []]);
});

test('starts, and knows its earliest offset, while the store is dead', async () => {
  const rig = await tieredLog();
  const disk = await rig.stop();
  failWhere(rig.store, /./);
  await rig.start(disk);
  await rig.rounds();
  expect([await rig.broker.startOffset('t'), offsetsIn(await rig.broker.fetch('t', 15))]).toEqual([0, [15, 16]]);
  expect((await after(rig, 500, rig.broker.fetch('t', 0))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  failWhere(rig.store, /^$/);
  await rig.rounds(5);
  expect([offsetsIn(await rig.broker.fetch('t', 3)), rig.trouble]).toEqual([[3, 4], undefined]);
});

test('without its catalog it sends no consumer out of range, and learns the rest from the store', async () => {
  const rig = await tieredLog();
  const disk = await rig.stop();
  disk.remove('/data/t-0/remote-segments.json');
  const release = rig.hang();
  await rig.start(disk);
  for (const response of [await rig.broker.fetch('t', 3), await rig.broker.listOffset('t', -2)])
    expect(response.errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  release();
  await rig.rounds();
  expect(await fetchAllBatches(rig.broker, 't')).toHaveLength(17);
});

test.each([
  ['a changed record', (rig: Rig) => flipByte(rig.store, rig.pathOf(5, '.log'), 500)],
  // No batch's own checksum covers that.
  ['a changed base offset', (rig: Rig) => flipByte(rig.store, rig.pathOf(5, '.log'), 207)],
  ['a changed map', (rig: Rig) => flipByte(rig.store, rig.pathOf(5, '.indexes'), 10)],
  ['a short object', (rig: Rig) => rig.store.open(rig.pathOf(5, '.log'), 'write').truncate(600)],
  ['a missing object', (rig: Rig) => rig.store.remove(rig.pathOf(5, '.log'))],
])('never serves or skips a segment with %s', async (_, damage) => {
  const rig = await tieredLog();
  damage(rig);
  await rig.start(await rig.stop());
  await rig.rounds();
  expect(await rig.broker.fetch('t', 5)).toMatchObject({
    errorCode: ErrorCode.KAFKA_STORAGE_ERROR,
    records: Buffer.alloc(0),
  });
  expect(rig.broker.complaints.join()).toMatch(/KLAMM_REMOTE_DAMAGED: file:\/\/\/store\/.*\/0+5-0+10-/);
  expect(rig.trouble).toMatch(/damaged|lost/);
  expect([offsetsIn(await rig.broker.fetch('t', 4)), offsetsIn(await rig.broker.fetch('t', 14))]).toEqual([[4], [14]]);
  await rig.broker.deleteRecords('t', 10);
  await rig.rounds();
  expect([rig.trouble, rig.uploaded]).toEqual([undefined, [10]]);
});

test('holds downloads to remote.log.manager.fetch.max.bytes.per.second', async () => {
  const rig = await tieredLog({ 'remote.log.manager.fetch.max.bytes.per.second': 100 });
  const startedMs = rig.clock.monotonicMs();
  let count = 0;
  void (async () => {
    while (count < 15) count += offsetsIn(await rig.broker.fetch('t', count, { maxWaitMs: 60_000 })).length;
  })();
  await rig.clock.advanceUntil(() => count === 15, 60_000);
  // The last 1,000 bytes are paid for afterwards.
  expect(Math.floor((rig.clock.monotonicMs() - startedMs) / 1000)).toBe(20);
});

test('readers take turns at a full cache, and nothing unread is evicted until its reader has left', async () => {
  const clock = new ManualClock();
  const cache = new DownloadCache<string>(clock, 4 << 20, { onOutcome() {} });
  const want = (key: string, isAhead = false, sizeBytes = 1 << 20) =>
    cache.want(key, sizeBytes, isAhead, async () => key);
  const first = want('a');
  expect([want('b', true), want('c', true), want('d', true), want('d'), want('e')].map(Boolean)).toEqual([
    true,
    true,
    false,
    true,
    false,
  ]);
  await settle();
  first.isSpent = true;
  expect([want('e'), want('f'), want('huge', false, 9 << 20)].map(Boolean)).toEqual([true, false, false]);
  await clock.advance(6000);
  expect(want('huge', false, 9 << 20)).toBeDefined();
});

test('gives the uploaded copy of local records, and nothing where that is missing or damaged', async () => {
  const rig = await Rig.withTopic({ 'local.retention.bytes': -1 });
  await rig.fill(17);
  await rig.rounds();
  const { tiers } = rig.broker.node.broker;
  const { log } = rig.broker.stored('t');
  const batches = await fetchAllBatches(rig.broker, 't');
  expect(await tiers.readUploaded(log, 7)).toEqual(Buffer.concat(batches.slice(7, 10)));
  flipByte(rig.store, rig.pathOf(5, '.log'), 500);
  expect([await tiers.readUploaded(log, 7), await tiers.readUploaded(log, 15)]).toEqual([undefined, undefined]);
});
