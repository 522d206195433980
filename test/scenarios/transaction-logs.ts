import { existsSync, statSync } from 'node:fs';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { fetchBody, Time } from '../support/broker-requests.ts';
import { batchOf } from '../support/wire-batches.ts';
import {
  PROTOCOLS,
  readBatches,
  readCommitted,
  stableOffset,
  TransactionalProducer,
} from '../transactions/producer.ts';
import { COMPACT, type Scenarios, type Stage } from './harness/stage.ts';
import { newProducer } from './transaction-requests.ts';

/** Markers are stamped by the broker's clock, so these tests roll by size: two large records never share a segment. */
const SMALL_SEGMENTS = { 'internal.segment.bytes': 1000 };

/** Closes the active segment with records of the key `z`, and gives the base offset of the new one. */
async function roll(stage: Stage, topic: string) {
  return stage.append(topic, batchOf(`z=${'x'.repeat(925)}`, Date.now()));
}

const withoutPadding = (shorthand: string) => shorthand.replace(/ ?\d+:z=x+/g, '').trim();

async function abortedFrom(stage: Stage, topic: string, offset: number) {
  const { abortedTransactions, lastStableOffset } = await stage.fetch(topic, offset, { isolationLevel: 1 });
  return { lastStableOffset, aborted: abortedTransactions?.map(({ firstOffset }) => firstOffset).sort() };
}

export const transactionLogs: Scenarios = {
  async 'holds a read_committed consumer at the oldest open transaction, and tells it of aborts'(stage) {
    const { topic, producer: one } = await newProducer(stage, 'older');
    const two = await TransactionalProducer.start(stage, `${topic}-two`, 'bumping');
    await stage.append(topic, batchOf('a=0', Date.now()));
    await one.write(topic, 'a=1');
    await two.write(topic, 'b=2');
    await two.end('abort');
    stage.check('one is open', await abortedFrom(stage, topic, 0), { lastStableOffset: 1 });
    await two.write(topic, 'b=4');
    await one.end('abort');
    stage.check('the other is open', await abortedFrom(stage, topic, 0), { lastStableOffset: 4, aborted: [1, 2] });
    await two.end('commit');
    for (const offset of [0, 3, 4, 6, 7]) stage.note(`from ${offset}`, await abortedFrom(stage, topic, offset));
    stage.check('committed', await readCommitted(stage, topic), '0:a=0 4:b=4');
    stage.check('a batch at a time', await readCommitted(stage, topic, 0, 1), '0:a=0 4:b=4');
    stage.check('the index', statSync(stage.fileOf(topic, 0, '.txnindex')).size, 68);
  },

  async 'wakes a waiting read_committed fetch with a commit'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    await producer.write(topic, 'a=1');
    const consumer = await stage.broker.connect();
    const waiting = consumer.send(Fetch, 12, fetchBody(topic, 0, { isolationLevel: 1, maxWaitMs: 200_000 }));
    await stage.endOffset(topic);
    await producer.end('commit');
    stage.check('woken', (await waiting).responses[0].partitions[0], { lastStableOffset: 2 });
  },

  async 'hides an open transaction from read_committed lookups by time'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    await stage.append(topic, batchOf('a=1', 10));
    await producer.write(topic, 'a=2', { timestamp: 20 });
    await stage.append(topic, batchOf('a=3', 30));
    for (const [time, offset] of [
      [10, 0],
      [20, -1],
      [30, -1],
      [Time.maxTimestamp, -1],
      [Time.latest, 1],
    ]) {
      stage.check(`at ${time}`, await stage.listOffset(topic, time, { isolationLevel: 1 }), { offset });
    }
  },

  async 'keeps the last stable offset at or above the start'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    for (const records of ['a=0', 'a=1', 'a=2']) await producer.write(topic, records);
    await stage.deleteRecords(topic, 2);
    stage.check('stable', await stableOffset(stage, topic), 2);
    await producer.end('abort');
    stage.check('aborted', await abortedFrom(stage, topic, 2), { aborted: [0] });
  },

  async 'stamps a marker as its topic says, and leaves it uncompressed'(stage) {
    const settings = { 'message.timestamp.type': 'LogAppendTime', 'compression.type': 'gzip' };
    const { topic, producer } = await newProducer(stage, 'bumping', settings);
    await producer.write(topic, 'a=1');
    await producer.end('commit');
    stage.note('the batches', await stage.fetch(topic, 0));
  },

  async 'commits a batch that is too large to check at once'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    const large = `a=${'x'.repeat(3 << 20)}`;
    stage.check('stored', await producer.write(topic, large, { codec: 'gzip' }), { errorCode: 0 });
    const late = producer.copy();
    await producer.end('commit');
    stage.check('late', await late.write(topic, large, { codec: 'gzip' }), { errorCode: 47 });
    stage.check('stable', await stableOffset(stage, topic), 2);
  },

  async 'ends a transaction one of whose topics has been deleted'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    const doomed = `${topic}-doomed`;
    await stage.createTopic(doomed);
    for (const each of [topic, doomed]) await producer.write(each, 'a=1');
    await stage.deleteTopic(doomed);
    await stage.catchUp();
    stage.check('commit', await producer.end('commit'), { errorCode: 0 });
    stage.check('leaves', await producer.describe(), { transactionState: 'CompleteCommit' });
    stage.check('committed', await readCommitted(stage, topic), '0:a=1');
  },

  async 'keeps open and aborted transactions through a kill and a restart'(stage) {
    const pairs = [];
    for (const protocol of PROTOCOLS) {
      const { topic, producer } = await newProducer(stage, protocol);
      await producer.write(topic, 'a=0');
      await producer.end('abort');
      await producer.write(topic, 'a=2');
      pairs.push({ topic, producer });
    }
    for (const outage of ['kill', 'restart'] as const) {
      await stage[outage]();
      for (const { topic, producer } of pairs) {
        await producer.settle();
        stage.check(`after a ${outage}`, await producer.describe(), { transactionState: 'Ongoing' });
        stage.check('aborted', await abortedFrom(stage, topic, 0), { lastStableOffset: 2 });
        stage.check('a write', await producer.produce(topic, `a=${outage}`), { errorCode: 0 });
      }
    }
    for (const { topic, producer } of pairs) {
      await producer.end('commit');
      stage.check('committed', await readCommitted(stage, topic), '2:a=2 3:a=kill 4:a=restart');
    }
  },

  async 'drops records whose abort lies in a later segment, and keeps the value before them'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping', SMALL_SEGMENTS);
    await stage.append(topic, batchOf('k=good', Date.now()));
    await producer.write(topic, 'k=bad');
    await roll(stage, topic);
    await producer.end('abort');
    await roll(stage, topic);
    await stage.compact(topic);
    stage.check('the log', withoutPadding(await readBatches(stage, topic)), '0:k=good 3:abort/1');
    stage.check('committed', withoutPadding(await readCommitted(stage, topic)), '0:k=good');
  },

  async 'cleans nothing from an open transaction on'(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping', SMALL_SEGMENTS);
    for (const records of ['k=0', 'k=1']) await stage.append(topic, batchOf(records, Date.now()));
    await roll(stage, topic);
    await producer.write(topic, 'k=3');
    await stage.append(topic, batchOf('k=4', Date.now()));
    const activeOffset = await roll(stage, topic);
    await stage.configure(topic, COMPACT);
    await stage.untilCleaned(topic, 3);
    stage.check('open', withoutPadding(await readBatches(stage, topic)), '1:k=1 3:k=3 4:k=4');
    await producer.end('commit');
    await stage.untilCleaned(topic, activeOffset);
    stage.check('committed', withoutPadding(await readCommitted(stage, topic)), '4:k=4');
  },

  async 'takes three passes over an abort: its data, its horizon, its marker'(stage) {
    for (const protocol of PROTOCOLS) {
      const { topic, producer } = await newProducer(stage, protocol, SMALL_SEGMENTS);
      await producer.write(topic, 'k=bad');
      await producer.end('abort');
      // The producer's last batch would stay as a bare header, and keep its marker.
      await producer.write(topic, 'k=good');
      await producer.end('commit');
      const look = async () => ({
        log: withoutPadding(await readBatches(stage, topic)),
        isIndexed:
          existsSync(stage.fileOf(topic, 0, '.txnindex')) && statSync(stage.fileOf(topic, 0, '.txnindex')).size > 0,
      });
      const [abort, commit] = producer.bumps ? ['1:abort/1', '3:commit/2'] : ['1:abort/0', '3:commit/0'];
      await roll(stage, topic);
      await stage.compact(topic, { 'delete.retention.ms': 0 });
      stage.check(`${protocol}: one`, await look(), { log: `${abort} 2:k=good ${commit}`, isIndexed: true });
      await stage.untilCleaned(topic, await roll(stage, topic));
      stage.check('two', await look(), { log: `${abort}! 2:k=good ${commit}`, isIndexed: false });
      await stage.untilCleaned(topic, await roll(stage, topic));
      stage.check('three', await look(), { log: `2:k=good ${commit}`, isIndexed: false });
    }
  },
};
