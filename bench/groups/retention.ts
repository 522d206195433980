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
import { usedBytesOf } from '../../test/support/disk-usage.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { runKlamm } from '../../test/support/run-klamm.ts';
import { until } from '../../test/support/until.ts';
import { splitBatches } from '../../test/support/wire-batches.ts';
import { evict } from '../kernel.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch, events } from '../load/events.ts';
import { FILL_BATCH_RECORDS, PARTITIONS, produceLoad } from '../load/produce.ts';
import { produceTimesMs } from '../load/steady.ts';
import { flushDisk } from '../topics.ts';
import { formatCount, formatSize, GB, MB, percentile } from '../units.ts';
import { costOf, secondsOf, writtenBytesOf } from '../usage.ts';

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
/** One producer competes with an erasure for the cores, and the other for the disk too. */
const PRODUCED = ['cached', 'synced'];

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

async function besideProducers(broker: BrokerProcess, work: () => Promise<unknown>) {
  const done = secondsOf(work);
  const p99s = PRODUCED.map(async (topic) => {
    const timesMs = await produceTimesMs(broker, topic, () => done);
    return { unit: `${topic} produce p99, ms`, value: percentile(timesMs, 99) };
  });
  return { p99s: await Promise.all(p99s), seconds: await done };
}

function eraseLine(name: string, codec: Codec): Line {
  return {
    name: `erase-${name}`,
    only: 'klamm',
    runs: 1,
    ownBroker: () => ({}),
    async measure(broker, scale) {
      const batchCount = Math.round((LOG_BYTES * scale) / BATCH_BYTES);
      await broker.createTopic(TOPIC, { 'segment.bytes': Math.round(SEGMENT_BYTES * scale) });
      for (const topic of PRODUCED) await broker.createTopic(topic, { 'klamm.write.caching': topic === 'cached' });
      const offsets = await fill(broker, batchCount, codec);
      const pause = () => sleep(USUAL_MS * Math.max(scale, 0.2));
      const log = `${formatSize(batchCount * BATCH_BYTES)}, ${name}`;
      const rateOf = (seconds: number): Omit<Figure, 'title'> => ({
        unit: 'MB/s',
        value: (batchCount * BATCH_BYTES) / MB / seconds,
      });
      const figures: Figure[] = [];
      const add = (what: string, ...more: Omit<Figure, 'title'>[]) =>
        figures.push(...more.map((figure) => ({ title: `${log}: ${what}`, ...figure })));

      const paths = await evictSegments(broker);
      add('on the disk', { unit: 'GB', value: paths.reduce((sum, path) => sum + statSync(path).size, 0) / GB });
      await besideProducers(broker, pause);
      add('no reading or erasure', ...(await besideProducers(broker, pause)).p99s);
      const readFiles = async () => {
        for (const path of paths) await outputOf(runCommand(['dd', `if=${path}`, `of=${devNull}`, 'bs=1M']));
      };
      // A virtual machine's host has a cache too, which must not favour whoever reads second.
      await readFiles();
      await evictSegments(broker);
      const read = await besideProducers(broker, readFiles);
      add('dd reads the files', rateOf(read.seconds), ...read.p99s);
      await evictSegments(broker);
      const count = Math.round(CONSUMED_SHARE * batchCount * BATCH_RECORDS);
      const kcat = ['kcat', '-b', broker.address, '-t', TOPIC, '-C', '-q', '-f', '', '-c', `${count}`];
      // With a full queue, librdkafka would wait a second before its next fetch.
      const consume = () =>
        outputOf(runCommand([...kcat, '-X', 'fetch.error.backoff.ms=1', '-X', 'queued.min.messages=10000000']));
      add('kcat reads the records', rateOf((await secondsOf(consume)) / CONSUMED_SHARE));
      for (const [key, where] of [
        [RARE, 'one segment'],
        [FREQUENT, 'every segment'],
      ]) {
        await evictSegments(broker);
        const { seconds, p99s } = await besideProducers(broker, () => erase(broker, key, offsets[key].length));
        await checkErased(broker, offsets[key]);
        add(`erase a key that is in ${where}`, rateOf(seconds), ...p99s);
      }
      return figures;
    },
  };
}

const IDLE_TOPICS = ['a', 'b', 'c', 'd', 'e'];
const PARTITIONS_PER_TOPIC = 1000;
const MAX_AGE_MS = 3_600_000;
/** This covers the reading of the new records, the first run of the log tasks, and the collector's shrinking of the heap. */
const SETTLE_MS = 40_000;
const IDLE_MS = 60_000;
const REMOVAL = { timeoutMs: 120_000, everyMs: 100 };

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
    const hasFirstSegment = (topic: string, partition: number) =>
      readdirSync(join(broker.directory, `${topic}-${partition}`)).some((name) => /^0+\.log/.test(name));
    const seconds = await secondsOf(async () => {
      for (const topic of IDLE_TOPICS) {
        for (let at = 0; at < count; at++) await until('a segment to go', () => !hasFirstSegment(topic, at), REMOVAL);
      }
    });
    const emptied = await idle('have passed it');
    await expectStart(1);
    return [waiting, { title: 'All of them expire at once, and their files go', unit: 's', value: seconds }, emptied];
  },
};

const STEADY_MS = 30_000;
/** The shorter the age, the more often a segment is rolled. Below 500 s that is as often as it gets. */
const STEADY_AGE_MS = 10_000;

const writesLine = (name: string, recordCount: number, everyMs: number): Line => ({
  name: `writes-${name}`,
  only: 'klamm',
  runs: 1,
  ownBroker: () => ({ 'klamm.write.caching': false }),
  async measure(broker, scale) {
    const count = Math.round((STEADY_MS / everyMs) * Math.max(scale, 0.5));
    const records = events(recordCount, VALUE_BYTES);
    const writtenFor = async (topic: string, maxAgeMs: number) => {
      await broker.createTopic(topic, { 'klamm.retention.max.ms': maxAgeMs });
      const append = () =>
        broker.append(topic, buildBatch(records.map((value) => ({ key: null, value, timestamp: Date.now() }))));
      await append();
      // The reserve file is written after the first record.
      await sleep(USUAL_MS);
      const before = writtenBytesOf(broker);
      for (let left = count; left > 0; left--) await Promise.all([append(), sleep(everyMs)]);
      return writtenBytesOf(broker) - before;
    };
    const [plain, limited] = [await writtenFor('plain', -1), await writtenFor('limited', STEADY_AGE_MS)];
    assert((await broker.startOffset('limited')) > recordCount, 'Nothing has expired');
    const title = `Disk writes for ${recordCount} record(s) each ${everyMs} ms`;
    return [
      { title, unit: 'MB', value: plain / MB },
      { title, unit: '% more under a maximum age', value: 100 * (limited / plain - 1) },
    ];
  },
});

const BUDGET_BYTES = GB;
/** The producers stop together, or the budget would take all of a partition that was finished early. */
const BUDGET_LOAD = { maxBytes: 50 * GB, maxSeconds: 10 };
const SAMPLE_MS = 50;

const budgetLine: Line = {
  name: 'budget',
  only: 'klamm',
  runs: 1,
  ownBroker: (scale) => ({ 'klamm.log.dir.max.bytes': BUDGET_BYTES * Math.max(scale, 0.25) }),
  async measure(broker, scale) {
    const budgetBytes = BUDGET_BYTES * Math.max(scale, 0.25);
    const batch = eventBatch(FILL_BATCH_RECORDS, 100);
    await broker.createTopic(TOPIC, {}, PARTITIONS);
    let peakBytes = 0;
    const sampling = setInterval(() => (peakBytes = Math.max(peakBytes, usedBytesOf(broker))), SAMPLE_MS);
    const load = produceLoad(broker, TOPIC, batch, BUDGET_LOAD);
    const { cost, requests } = await load.finally(() => clearInterval(sampling));
    assert(requests * batch.length > 1.5 * budgetBytes, 'Too little was written to try the budget');
    const title = `Produce at full speed under a budget of ${formatSize(budgetBytes)}`;
    return [
      { title, unit: 'MB/s', value: (requests * batch.length) / MB / cost.seconds },
      { title, unit: 'peak, % of the budget', value: (100 * peakBytes) / budgetBytes },
    ];
  },
};

export const retention: Group = {
  name: 'retention',
  lines: [
    eraseLine('plain', 'none'),
    eraseLine('lz4', 'lz4'),
    idleLine,
    writesLine('busy', BATCH_RECORDS, 15),
    writesLine('light', 1, 100),
    budgetLine,
  ],
};
