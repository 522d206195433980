// Kafka has neither erasure nor a maximum age, so the yardsticks are reading the same log, and an idle broker.
import assert from 'node:assert/strict';
import { readdirSync, statSync } from 'node:fs';
import { devNull } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import type { Codec } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { runKlamm } from '../../test/support/run-klamm.ts';
import { splitBatches } from '../../test/support/wire-batches.ts';
import { evict } from '../kernel.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch, events } from '../load/events.ts';
import { produceTimesMs } from '../load/steady.ts';
import { flushDisk } from '../topics.ts';
import { formatCount, formatSize, GB, MB, percentile } from '../units.ts';
import { costOf, secondsOf } from '../usage.ts';

const TOPIC = 'customers';
const LOG_BYTES = 10 * GB;
const SEGMENT_BYTES = 1 << 30;
const [KEY_BYTES, VALUE_BYTES] = [12, 188];
/** This makes 16 KB, which is Java's `batch.size`. */
const BATCH_RECORDS = 80;
const BATCH_BYTES = BATCH_RECORDS * (KEY_BYTES + VALUE_BYTES);
const DISTINCT_BATCHES = 64;
const MAX_BATCHES_IN_FLIGHT = 64;
/** The frequent key is in one batch of so many, which is once in 8 MB. */
const FREQUENT_EVERY = 500;
/** A consumer takes too long over all of the log. */
const CONSUMED_SHARE = 0.1;
const USUAL_MS = 5000;

const keyOf = (name: string | number) => `${name}`.padStart(KEY_BYTES, 'c');
const [RARE, FREQUENT] = [keyOf('rare'), keyOf('frequent')];

/** Gives the offsets of the two keys that are to be erased. */
async function fill(broker: BrokerProcess, batchCount: number, codec: Codec) {
  const [timestamp, values] = [Date.now(), events(DISTINCT_BATCHES * BATCH_RECORDS, VALUE_BYTES)];
  const batchAt = (index: number, firstKey?: string) => {
    const first = (index % DISTINCT_BATCHES) * BATCH_RECORDS;
    const records = values.slice(first, first + BATCH_RECORDS).map((value, at) => {
      return { key: Buffer.from((at === 0 && firstKey) || keyOf(first + at)), value, timestamp };
    });
    return buildBatch(records, { codec });
  };
  const usual = Array.from({ length: DISTINCT_BATCHES }, (_, index) => batchAt(index));
  const offsets = { [RARE]: [] as number[], [FREQUENT]: [] as number[] };
  let next = 0;
  const lane = async () => {
    for (let index = next++; index < batchCount; index = next++) {
      const key = index === (batchCount >> 1) + 1 ? RARE : index % FREQUENT_EVERY === 0 ? FREQUENT : undefined;
      const offset = await broker.append(TOPIC, key ? batchAt(index, key) : usual[index % DISTINCT_BATCHES]);
      if (key) offsets[key].push(offset);
    }
  };
  await Promise.all(Array.from({ length: MAX_BATCHES_IN_FLIGHT }, lane));
  return offsets;
}

/** Leaves none of the segments in the page cache, and gives their paths. */
async function evictSegments(broker: BrokerProcess): Promise<string[]> {
  await flushDisk(broker);
  const dir = join(broker.directory, `${TOPIC}-0`);
  const paths = readdirSync(dir).flatMap((name) => (name.endsWith('.log') ? join(dir, name) : []));
  for (const path of paths) evict(path);
  return paths;
}

async function erase(broker: BrokerProcess, key: string, recordCount: number) {
  const args = ['--topic', TOPIC, '--key', key, '--execute', '--json', '--bootstrap-server', broker.address];
  const { isComplete, removed } = JSON.parse(await outputOf(runKlamm('erase', ...args)));
  assert.deepEqual([isComplete, removed.map(({ records }) => records)], [true, [recordCount]]);
}

async function checkErased(broker: BrokerProcess, offsets: readonly number[]) {
  for (const offset of offsets) {
    const [batch] = splitBatches((await broker.fetch(TOPIC, offset, { maxBytes: 1 })).records);
    const left = readRecords(batch);
    assert.deepEqual([left[0].offset, left.length], [offset + 1, BATCH_RECORDS - 1], `The batch at ${offset} is wrong`);
  }
}

function eraseLine(name: string, codec: Codec): Line {
  return {
    name: `erase-${name}`,
    only: 'klamm',
    runs: 1,
    // The producer's syncs compete with those of the copies.
    ownBroker: () => ({ 'klamm.write.caching': false }),
    async measure(broker, scale) {
      const batchCount = Math.round((LOG_BYTES * scale) / BATCH_BYTES);
      await broker.createTopic(TOPIC, { 'segment.bytes': Math.round(SEGMENT_BYTES * scale) });
      await broker.createTopic('other');
      const offsets = await fill(broker, batchCount, codec);
      const p99 = async (during: () => Promise<unknown>) =>
        percentile(await produceTimesMs(broker, 'other', during), 99);
      const pause = () => sleep(USUAL_MS * Math.max(scale, 0.2));
      const log = `${formatSize(batchCount * BATCH_BYTES)}, ${name}`;
      const rateOf = (seconds: number) => (batchCount * BATCH_BYTES) / MB / seconds;

      const paths = await evictSegments(broker);
      const storedBytes = paths.reduce((sum, path) => sum + statSync(path).size, 0);
      const readSeconds = await secondsOf(async () => {
        for (const path of paths) await outputOf(runCommand(['dd', `if=${path}`, `of=${devNull}`, 'bs=1M']));
      });
      await evictSegments(broker);
      const count = Math.round(CONSUMED_SHARE * batchCount * BATCH_RECORDS);
      const kcat = ['kcat', '-b', broker.address, '-t', TOPIC, '-C', '-q', '-f', '', '-c', `${count}`];
      // With a full queue, librdkafka would wait a second before its next fetch.
      const consume = () =>
        outputOf(runCommand([...kcat, '-X', 'fetch.error.backoff.ms=1', '-X', 'queued.min.messages=10000000']));
      const consumeSeconds = (await secondsOf(consume)) / CONSUMED_SHARE;
      await p99(pause);
      const figures: Figure[] = [
        { title: `${log}: on the disk`, unit: 'GB', value: storedBytes / GB },
        { title: `${log}: dd reads the files`, unit: 'MB/s', value: rateOf(readSeconds) },
        { title: `${log}: kcat reads the records`, unit: 'MB/s', value: rateOf(consumeSeconds) },
        { title: `${log}: produce p99 with no erasure`, unit: 'ms', value: await p99(pause) },
      ];
      for (const [key, where] of [
        [RARE, 'one segment'],
        [FREQUENT, 'every segment'],
      ]) {
        await evictSegments(broker);
        let seconds = 0;
        const duringMs = await p99(async () => {
          seconds = await secondsOf(() => erase(broker, key, offsets[key].length));
        });
        await checkErased(broker, offsets[key]);
        const title = `${log}: erase a key that is in ${where}`;
        figures.push(
          { title, unit: 'MB/s', value: rateOf(seconds) },
          { title, unit: 'produce p99, ms', value: duringMs },
        );
      }
      return figures;
    },
  };
}

const IDLE_TOPICS = ['a', 'b', 'c', 'd', 'e'];
const PARTITIONS_PER_TOPIC = 1000;
/** Under this age a new record is read within 9 s, so the settling covers that. */
const MAX_AGE_MS = 3_600_000;
const SETTLE_MS = 20_000;
const IDLE_MS = 30_000;

const idleLine: Line = {
  name: 'idle',
  only: 'klamm',
  runs: 1,
  ownBroker: () => ({}),
  async measure(broker, scale) {
    const count = Math.ceil(PARTITIONS_PER_TOPIC * scale);
    const inEach = async (work: (topic: string, partition: number) => Promise<unknown>) => {
      for (const topic of IDLE_TOPICS) await Promise.all(Array.from({ length: count }, (_, at) => work(topic, at)));
    };
    const expectStart = (offset: number) =>
      inEach(async (topic, partition) => assert.equal(await broker.startOffset(topic, partition), offset));
    const idle = async (state: string): Promise<Figure> => {
      await sleep(SETTLE_MS * Math.max(scale, 0.5));
      const { cpuSeconds, seconds } = await costOf(broker, () => sleep(IDLE_MS * scale));
      const title = `Idle CPU with ${formatCount(IDLE_TOPICS.length * count)} partitions whose records ${state}`;
      return { title, unit: '% of a core', value: (100 * cpuSeconds) / seconds };
    };
    for (const topic of IDLE_TOPICS) await broker.createTopic(topic, { 'klamm.retention.max.ms': MAX_AGE_MS }, count);
    const batch = eventBatch(1, 100);
    await inEach((topic, partition) => broker.append(topic, batch, partition));
    const waiting = await idle('are below their maximum age');
    await expectStart(0);
    for (const topic of IDLE_TOPICS) await broker.configure(topic, { 'klamm.retention.max.ms': 1000 });
    const emptied = await idle('have passed it');
    await expectStart(1);
    return [waiting, emptied];
  },
};

export const retention: Group = {
  name: 'retention',
  lines: [eraseLine('plain', 'none'), eraseLine('lz4', 'lz4'), idleLine],
};
