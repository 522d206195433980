import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { At, CODECS, readHeader } from '../../src/record/header.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { type Settings, Time } from '../support/broker-requests.ts';
import { startKafka } from '../support/kafka-process.ts';
import { segmentsIn } from '../support/log-files.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, fetchAllBatches, patched } from '../support/wire-batches.ts';

const BATCH_COUNT = 400;
const NO_EXPIRY = { 'log.retention.ms': -1 };
const TOPICS: Record<string, Settings> = {
  'rolled-by-size': { 'internal.segment.bytes': 200_000 },
  'rolled-by-age': { 'segment.ms': 5000, 'index.interval.bytes': 1000 },
  'rolled-by-index': { 'segment.index.bytes': 200, 'index.interval.bytes': 0 },
  'rolled-at-a-megabyte': { 'segment.bytes': 1 << 20, 'index.interval.bytes': 50_000 },
  decompressed: { 'internal.segment.bytes': 300_000, 'compression.type': 'uncompressed' },
};
const NAMES = Object.keys(TOPICS);
/** Recent, or the producer would expire. */
const FIRST_TIME_MS = Date.now() - 600_000;

/** Of many sizes and every codec, with times that drift upward out of order. Some are an idempotent producer's. */
function variedBatches(seed: number) {
  const random = seededRandom(seed);
  let sequence = 0;
  return Array.from({ length: BATCH_COUNT }, (_, index) => {
    const records = Array.from({ length: 1 + random.below(random.pick([1, 5, 60])) }, () => ({
      key: random.chance(0.3) ? null : random.bytes(random.below(12)),
      value: random.chance(0.1)
        ? null
        : Buffer.from(random.bytes(random.below(random.pick([8, 200, 1500]))).toString('hex')),
      headers: random.chance(0.2) ? [{ name: 'trace', value: random.bytes(8) }] : [],
      timestamp: FIRST_TIME_MS + 100 * index + random.below(random.pick([50, 3000])),
    }));
    const producer = random.chance(0.3) && { producerId: 77_000, producerEpoch: 0, baseSequence: sequence };
    if (producer) sequence += records.length;
    const batch = buildBatch(records, { codec: random.pick(CODECS), ...producer });
    return random.chance(0.1) ? patched(batch, (copy) => copy.writeBigInt64BE(-1n, At.maxTimestamp)) : batch;
  });
}

const sent = new Map(NAMES.map((topic, seed) => [topic, variedBatches(seed)]));
const digestOf = (bytes: Buffer) => `${bytes.length} bytes, ${createHash('sha256').update(bytes).digest('hex')}`;
const dirOf = (broker: BrokerProcess, topic: string) => join(broker.directory, `${topic}-0`);

function filesOf(broker: BrokerProcess, topic: string, pattern: RegExp) {
  const names = readdirSync(dirOf(broker, topic)).filter((name) => pattern.test(name));
  return Object.fromEntries(names.map((name) => [name, digestOf(readFileSync(join(dirOf(broker, topic), name)))]));
}

/** What a client can see of a topic. */
async function viewOf(broker: BrokerProcess, topic: string) {
  await broker.untilLeading(topic);
  const times = [Time.maxTimestamp, ...Array.from({ length: 45 }, (_, index) => FIRST_TIME_MS + 997 * index)];
  const found = await Promise.all(times.map((time) => broker.listOffset(topic, time)));
  return {
    batches: digestOf(Buffer.concat(await fetchAllBatches(broker, topic))),
    lookups: found.map(({ offset, timestamp }) => [offset, timestamp]),
    settings: await broker.configsOf(topic),
  };
}

let kafka: BrokerProcess;
let klamm: BrokerProcess;
const kafkaViews = new Map<string, Awaited<ReturnType<typeof viewOf>>>();

beforeAll(async () => {
  kafka = await startKafka({ settings: NO_EXPIRY });
  klamm = await startKlamm({ settings: NO_EXPIRY });
  for (const broker of [kafka, klamm]) {
    for (const [topic, batches] of sent) {
      await broker.createTopic(topic, TOPICS[topic]);
      await Promise.all(batches.map((batch) => broker.append(topic, batch)));
      if (broker === kafka) kafkaViews.set(topic, await viewOf(kafka, topic));
    }
    await broker.stop();
  }
});

afterAll(() => Promise.all([kafka?.close(), klamm?.close()]));

describe.each(NAMES)('given the same batches and one clean stop, %s', (topic) => {
  test("has Kafka's .log, .index and .timeindex files, byte for byte", () => {
    expect(segmentsIn(dirOf(kafka, topic)).length).toBeGreaterThan(1);
    expect(filesOf(klamm, topic, /\.(log|index|timeindex)$/)).toEqual(
      filesOf(kafka, topic, /\.(log|index|timeindex)$/),
    );
  });

  test("has Kafka's producer snapshots and leader epochs", () => {
    expect(filesOf(klamm, topic, /\.snapshot$|^leader-epoch/)).toEqual(
      filesOf(kafka, topic, /\.snapshot$|^leader-epoch/),
    );
  });
});

async function expectToServe(broker: BrokerProcess) {
  for (const [topic, batches] of sent) {
    expect(await viewOf(broker, topic)).toEqual(kafkaViews.get(topic));
    const endOffset = await broker.endOffset(topic);
    const retried = batches.findLast((batch) => readHeader(batch, 0).producerId >= 0) ?? batches[0];
    expect(await broker.append(topic, retried), 'a retry is known as one').toBeLessThan(endOffset);
    expect(await broker.append(topic, batchOf('a=1', Date.now()))).toBe(endOffset);
  }
}

test('Kafka starts on the directory that Klamm made, and serves its records', async () => {
  const guest = await startKafka({ directory: klamm.directory, settings: NO_EXPIRY });
  onTestFinished(() => guest.close());
  await expectToServe(guest);
  expect(guest.output()).not.toMatch(/^ERROR|corrupt/im);
});

test('Klamm starts on the directory that Kafka made, and serves its records', async () => {
  const guest = await startKlamm({ directory: kafka.directory, settings: NO_EXPIRY });
  onTestFinished(() => guest.close());
  await expectToServe(guest);
});
