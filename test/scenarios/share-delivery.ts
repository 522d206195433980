import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { allowDeadLetters, ShareReader } from '../share/requests.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { DAY_MS, type Scenarios } from './harness/stage.ts';
import { StagedShares } from './share-stage.ts';

const UNKNOWN_ID = 'AAAAAAAAAAAAAAAAAAAAZQ';
const RENEWING = { maxBytes: 0, minBytes: 0, maxRecords: 0, batchSize: 0 };
const manyOf = (count: number) => batchOf(Array.from({ length: count }, () => 'k=v').join(' '));

export const shareDelivery: Scenarios = {
  async 'locks each record for one member of a share group, until that accepts, releases or rejects it'(stage) {
    const shares = await StagedShares.on(stage);
    const { topic, group } = shares;
    const [a, b] = [await shares.reader('a'), await shares.reader('b')];
    stage.check('before any fetch', await group.startIn(topic), { startOffset: -1, lag: -1 });
    await stage.append(topic, batchOf('a=0 b=1 c=2'));
    await stage.append(topic, batchOf('d=3 e=4'));
    stage.check('a takes a whole batch', await a.next({ maxRecords: 2 }), '0-2#1');
    const whole = await until('records', async () => {
      const response = await b.send({ maxWaitMs: 200 });
      return response.responses[0]?.partitions[0].acquiredRecords.length > 0 && response;
    });
    stage.note('b takes the rest', whole);
    stage.check('nothing is left', await a.fetch(), '');
    stage.check("another's record", await a.acknowledge('accept 3'), 121);
    stage.check('its own and then another', await a.acknowledge('accept 0-3'), 121);
    stage.check('beyond the end', await b.acknowledge('accept 4-5'), 42);
    stage.check('each in its way', await a.acknowledge('release/accept/reject 0-2'), 0);
    stage.check('twice', await a.acknowledge('accept 1'), 121);
    stage.check('after its release', await a.acknowledge('accept 0'), 121);
    stage.check('the first holds the start', await group.startIn(topic), { startOffset: 0, lag: 3 });
    stage.check('b gets it', await b.next(), '0#2');
    stage.check('with a fetch', await b.fetch({ acks: 'accept 0, gap 3' }), '');
    await shares.untilAt('the start moves', { startOffset: 4, lag: 1 });
    stage.check('below the start', await a.acknowledge('accept 0-2'), 0);
    stage.check('the last', await b.acknowledge('accept 4'), 0);
    stage.check('nothing is in flight', await b.acknowledge('accept 5'), 121);
    await shares.untilAt('all is done', { startOffset: 5, lag: 0 });
  },

  async "rejects a share consumer's malformed acknowledgements"(stage) {
    const shares = await StagedShares.on(stage);
    await stage.append(shares.topic, manyOf(6));
    const a = await shares.reader('a');
    await a.next();
    for (const acks of [
      'accept 2-1',
      'accept 2-3, accept 0-1',
      'accept/accept 0-2',
      ' 0',
      '5 0',
      '-1 0',
      'accept 0-1, accept 1-2',
    ])
      stage.note(acks, await a.acknowledge(acks));
    stage.check('a renewal that is not announced', await a.acknowledge('renew 0', { isRenewAck: false }), 42);
    stage.check('a renewal in v1', await a.acknowledge('renew 0', { version: 1, isRenewAck: false }), 42);
    stage.check('in a fetch', await a.fetch({ acks: 'accept 2-1' }), 'acknowledge error 42');
    stage.check('a renewal that fetches', await a.fetch({ acks: 'renew 0' }), 'request error 42');
    stage.check('none', await a.acknowledge(''), undefined);
    stage.check('none has taken effect', await a.acknowledge('accept 0-5', { version: 1 }), 0);
  },

  async 'keeps a share session in step, and releases its locks when it ends'(stage) {
    const shares = await StagedShares.on(stage);
    const { topic, topicId } = shares;
    await stage.write(topic, 'a=0');
    const [a, b] = [await shares.reader('a'), await shares.reader('b')];
    stage.check('no session', await a.fetch({ shareSessionEpoch: 1 }), 'request error 122');
    stage.check('none to close', await a.fetch({ shareSessionEpoch: -1 }), 'request error 122');
    stage.check('none to acknowledge in', await a.acknowledge('accept 0', { shareSessionEpoch: 1 }), 122);
    stage.check('opened by an acknowledgement', await a.acknowledge('accept 0'), 123);
    stage.check('opened with one', await a.fetch({ acks: 'accept 0' }), 'request error 42');
    for (const memberId of ['', 'x'.repeat(37)])
      stage.note(`a member of ${memberId.length}`, await a.fetch({ memberId }));
    stage.check('for no records', await a.fetch({ maxRecords: 0 }), '');
    stage.check('for no bytes', await a.fetch({ maxBytes: 0 }), '');
    stage.check('for one byte, in v1', await a.next({ maxBytes: 1, version: 1 }), '0#1');
    stage.check('a wrong epoch', await a.fetch({ shareSessionEpoch: 99 }), 'request error 123');
    stage.check('acknowledged in one', await a.acknowledge('accept 0', { shareSessionEpoch: 99 }), 123);
    stage.check('opened anew', await a.fetch({ shareSessionEpoch: 0 }), '');
    stage.check('which keeps the lock', await b.fetch({ maxWaitMs: 100 }), '');
    stage.check('closed', await a.close(), undefined);
    stage.check('and gone', await a.fetch({ shareSessionEpoch: 2 }), 'request error 122');
    stage.check('b gets the record', await b.next(), '0#2');
    stage.check('a waits', await a.fetch({ shareSessionEpoch: 0 }), '');
    (b.via as OutboundConnection).close();
    stage.check('and gets it from a lost connection', await a.next(), '0#3');

    await stage.write(topic, 'b=1');
    stage.check('a session remembers its partitions', await a.next({ topics: [], acks: '' }), '1#1');
    stage.check(
      'until it forgets them',
      await a.fetch({ topics: [], forgottenTopicsData: [{ topicId, partitions: [0] }] }),
      '',
    );
    await stage.write(topic, 'c=2');
    stage.check('and gets nothing', await a.fetch({ topics: [], maxWaitMs: 100 }), '');
    stage.check('closed by a fetch', await a.fetch({ shareSessionEpoch: -1, acks: 'accept 0-1' }), '');
    await shares.untilAt('which has acknowledged', { startOffset: 2, lag: 1 });
  },

  async 'tells a share consumer of partitions that it cannot have'(stage) {
    const shares = await StagedShares.on(stage);
    const reader = async (topicId: string, partition: number, groupId = shares.groupId) =>
      new ShareReader(await stage.broker.connect(), groupId, `m${partition}${topicId.length}`, topicId, partition);
    for (const [label, each] of [
      ['an unknown topic', await reader(UNKNOWN_ID, 0)],
      ['an unknown partition', await reader(shares.topicId, 1)],
      ['an unknown group', await reader(shares.topicId, 0, `${shares.groupId}-not`)],
    ] as const) {
      stage.note(`fetching ${label}`, await each.next());
      stage.note(`acknowledging ${label}`, await each.acknowledge('accept 0'));
    }
  },

  async 'gives a share consumer whole batches, or exactly as many records as it asks for'(stage) {
    const shares = await StagedShares.on(stage);
    for (let count = 0; count < 6; count++) await stage.append(shares.topic, manyOf(3));
    const [a, b] = [await shares.reader('a'), await shares.reader('b')];
    stage.check('exactly', await a.next({ maxRecords: 4, shareAcquireMode: 1 }), '0-3#1');
    stage.check('the rest of a batch', await b.next({ maxRecords: 1, shareAcquireMode: 1 }), '4#1');
    stage.check('whole batches', await b.next({ maxRecords: 2 }), '5-8#1');
    const { acquiredRecords, records } = (await a.send({ maxWaitMs: 5000, batchSize: 4 })).responses[0].partitions[0];
    stage.check(
      'in ranges of the batch size',
      { acquiredRecords, records },
      { acquiredRecords: [{ lastOffset: 14 }, { lastOffset: 17 }] },
    );
    await a.acknowledge('release 0-3, release 15-17');
    stage.check('exactly, of those that came back', await b.next({ maxRecords: 5, shareAcquireMode: 1 }), '0-3#2 15#2');
  },

  async 'delivers a failing record in ever smaller company, and archives it at the limit'(stage) {
    const shares = await StagedShares.on(stage);
    await stage.append(shares.topic, manyOf(8));
    const a = await shares.reader('a');
    for (const expected of ['0-7#1', '0-7#2', '0-7#3', '0-3#4', '0#5', '1#5']) {
      stage.check('delivered', await a.next(), expected);
      await a.acknowledge(`release ${expected.split('#')[0]}`);
    }
    await shares.untilAt('two are archived', { startOffset: 2, lag: 6 });
  },

  async 'ends a lock that is not renewed'(stage) {
    const shares = await StagedShares.on(stage, {
      'share.record.lock.duration.ms': 1000,
      'share.delivery.count.limit': 2,
    });
    await stage.append(shares.topic, batchOf('a=0 b=1'));
    const [a, b] = [await shares.reader('a'), await shares.reader('b')];
    stage.check('the duration', (await b.send({ maxRecords: 0 })).acquisitionLockTimeoutMs, 1000);
    await a.next();
    // The renewed lock is long, so that no delay can end it.
    await shares.configure({ 'share.record.lock.duration.ms': 60_000 });
    await until('both records to be locked anew', async () => (await a.fetch({ maxWaitMs: 200 })) === '0-1#2');
    await stage.append(shares.topic, batchOf('c=2 d=3'));
    await a.next();
    await shares.configure({ 'share.record.lock.duration.ms': 1000 });
    stage.check('renewed, for less', await a.acknowledge('renew 0'), 0);
    stage.check('in a fetch', await a.fetch({ ...RENEWING, acks: 'accept/renew 1-2' }), '');
    await shares.configure({ 'share.record.lock.duration.ms': 60_000 });
    stage.check('one comes back', await b.next(), '2#2');
    stage.check('too late', await a.acknowledge('accept 2'), 121);
    await shares.untilAt('one was at its limit', { startOffset: 2, lag: 2 });
    await shares.configure({ 'share.renew.acknowledge.enable': false });
    stage.check('renewal is off', await a.acknowledge('renew 3'), 121);
    stage.check('the lock lasts', await a.acknowledge('accept 3'), 0);
  },

  async "runs no further ahead of a share group's first unfinished record than its locks allow"(stage) {
    const shares = await StagedShares.on(stage, { 'share.partition.max.record.locks': 100 });
    for (let count = 0; count < 4; count++) await stage.append(shares.topic, manyOf(60));
    const [a, b] = [await shares.reader('a'), await shares.reader('b')];
    stage.check('to the end of a batch', await a.next(), '0-119#1');
    stage.check('no more', await b.fetch({ maxWaitMs: 100 }), '');
    await a.acknowledge('accept 1-119');
    stage.check('while the first is unfinished', await b.fetch({ maxWaitMs: 100 }), '');
    const waiting = b.fetch({ maxWaitMs: 100_000, shareAcquireMode: 1 });
    await a.acknowledge('accept 0');
    stage.check('woken', await waiting, '120-219#1');
  },

  async 'holds a share fetch until it has its bytes'(stage) {
    const shares = await StagedShares.on(stage);
    const a = await shares.reader('a');
    await stage.write(shares.topic, 'a=0');
    await a.next();
    const waiting = a.fetch({ maxWaitMs: 100_000, minBytes: 100, acks: 'accept 0' });
    await shares.untilAt('accepted', { startOffset: 1, lag: 0 });
    await stage.write(shares.topic, 'b=1 c=2');
    stage.check('two batches', await waiting, '1-2#1');
    await stage.write(shares.topic, 'd=3');
    stage.check('fewer in the end', await a.fetch({ maxWaitMs: 300, minBytes: 1000 }), '3#1');
  },

  async 'begins a share group where share.auto.offset.reset says'(stage) {
    for (const [reset, expected] of [
      ['latest', '2#1'],
      ['by_duration:PT1H', '1-2#1'],
    ]) {
      const shares = await StagedShares.on(stage, { 'share.auto.offset.reset': reset });
      await stage.append(shares.topic, batchOf('a=0', Date.now() - DAY_MS));
      await stage.append(shares.topic, batchOf('b=1', Date.now()));
      const a = await shares.reader('a');
      const first = await a.fetch({ maxWaitMs: 1000 });
      await stage.append(shares.topic, batchOf('c=2', Date.now()));
      const offsets = `${first} ${await a.next()}`.trim().replace('1#1 2', '1-2');
      stage.check(reset, offsets, expected);
    }
  },

  async 'gives a share group under read_committed only what is committed'(stage) {
    const shares = await StagedShares.on(stage, { 'share.isolation.level': 'read_committed' });
    const { topic } = shares;
    const producer = await TransactionalProducer.start(stage, topic, 'bumping');
    const a = await shares.reader('a');
    await producer.write(topic, 'a=0 b=1');
    stage.check('an open transaction', await a.fetch({ maxWaitMs: 300 }), '');
    await producer.write(topic, 'c=2');
    await stage.append(topic, batchOf('d=3', Date.now()));
    await producer.end('abort');
    await producer.write(topic, 'e=5');
    await producer.end('commit');
    await until('the marker', async () => (await stage.listOffset(topic, -1, { isolationLevel: 1 })).offset === 7);
    stage.differs('delivered', await a.next(), {
      because: 'Klamm finishes markers itself',
      kafka: '3-6#1',
      klamm: '3#1 5#1',
    });
    await a.acknowledge(stage.kind === 'kafka' ? 'accept/gap/accept/gap 3-6' : 'accept 3, accept 5');
    await shares.untilAt('all is done', { startOffset: 7, lag: 0 });
  },

  async "follows the log's start and its gaps in a share group"(stage) {
    const shares = await StagedShares.on(stage);
    const { topic } = shares;
    await stage.write(topic, 'x=0 y=1 z=2 a=3 b=4 a=5 | c=6');
    const a = await shares.reader('a');
    stage.check('taken', await a.next({ maxRecords: 2 }), '0-1#1');
    await stage.deleteRecords(topic, 3);
    await stage.compact(topic);
    stage.check('what is left', await a.nextRecords(), '4:b=4 5:a=5');
    stage.check('a deleted record is accepted', await a.acknowledge('accept 0-1'), 0);
    await a.acknowledge('accept 4-5');
    stage.differs('all is done but the last', await shares.group.startIn(topic), {
      because: 'Kafka counts what compaction has removed as lag',
      klamm: { startOffset: 6, lag: 1 },
    });
  },

  async "keeps a share group's acknowledgements through a kill"(stage) {
    const shares = await StagedShares.on(stage);
    await stage.append(shares.topic, manyOf(6));
    const a = await shares.reader('a');
    await a.next();
    await a.acknowledge('accept 0, release 1, accept 2, reject 3, release 4');
    await stage.kill();
    const b = await shares.reader('b');
    await until(
      'the coordinators',
      async () => (await shares.group.describeStarts()).topics[0]?.partitions[0].lag === 3,
    );
    stage.differs('delivered again', await b.next(), {
      because: 'Klamm stores a delivery before it makes it',
      klamm: '1#2 4-5#2',
    });
  },

  async 'writes a dead letter for each record that a share group gives up'(stage) {
    const shares = await StagedShares.on(stage, { 'share.delivery.count.limit': 2 });
    const { topic, groupId } = shares;
    // Other scenarios look at the features until then.
    await stage.restart();
    await shares.group.ready();
    await allowDeadLetters(stage);
    const letters = `dlq.${topic}`;
    await stage.createTopic(letters, { 'errors.deadletterqueue.group.enable': true });
    await shares.configure({ 'errors.deadletterqueue.topic.name': letters });
    await stage.append(topic, batchOf('a=0 b=1 c=2 d=3'));
    const a = await shares.reader('a');
    await a.next();
    await a.acknowledge('reject 0, gap 1');
    await shares.untilAt('two are given up', { startOffset: 2, lag: 2 });
    await shares.configure({ 'errors.deadletterqueue.copy.record.enable': true });
    await a.acknowledge('release/accept 2-3');
    await a.next();
    await a.close();
    await shares.untilAt('all is done', { startOffset: 4, lag: 0 });
    const names = new Map([
      [topic, 'the topic'],
      [groupId, 'the group'],
    ]);
    for (const { key, value, timestamp, headers } of (await fetchAllBatches(stage, letters)).flatMap(readRecords)) {
      const shown = headers.map(({ name, value }) => `${name}=${names.get(`${value}`) ?? value}`);
      stage.note('a letter', { key: `${key}`, value: `${value}`, timestamp, headers: shown });
    }
    stage.check('their count', await stage.endOffset(letters), 2);
  },
};
