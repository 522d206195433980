import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { appendBatch, buildBatch, withCodec } from '../../src/record/build.ts';
import { openRecords } from '../../src/record/cursor.ts';
import { type Codec, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { Sink } from '../../src/record/sink.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { seededRandom } from '../../test/support/random.ts';
import { until } from '../../test/support/until.ts';
import { batchOf, payloadOf, splitBatches } from '../../test/support/wire-batches.ts';
import { flushDisk, withTopic } from '../topics.ts';
import { events } from './events.ts';

const KEY_DIGITS = 8;
const ZERO = 0x30;
const BATCH_BYTES = 64_000;
const MAX_BATCHES_IN_FLIGHT = 32;
const CLEANING_TIMEOUT_MS = 600_000;
/** With a ratio of 0, cleaning that takes several passes goes on to the last. */
const TOPIC_CONFIGS = { 'cleanup.policy': 'delete', 'segment.bytes': 128 << 20, 'min.cleanable.dirty.ratio': 0 };

export interface KeyedShape {
  keyCount: number;
  recordCount: number;
  valueBytes: number;
  codec: Codec;
}

function writeKey(bytes: Buffer, at: number, key: number): void {
  for (let digit = KEY_DIGITS - 1, rest = key; digit >= 0; digit--, rest = (rest / 10) | 0) {
    bytes[at + digit] = ZERO + (rest % 10);
  }
}

function readKey(bytes: Buffer, at: number): number {
  let key = 0;
  for (let digit = 0; digit < KEY_DIGITS; digit++) key = 10 * key + bytes[at + digit] - ZERO;
  return key;
}

/** Writes every key once, then keys at random, and closes the last segment. Gives each key's latest offset. */
async function fill(broker: BrokerProcess, topic: string, { keyCount, recordCount, valueBytes, codec }: KeyedShape) {
  const timestamp = Date.now();
  const values = events(Math.floor(BATCH_BYTES / (KEY_DIGITS + valueBytes)), valueBytes);
  const template = buildBatch(values.map((value) => ({ key: Buffer.alloc(KEY_DIGITS), value, timestamp })));
  const header = { ...readHeader(template, 0), attributes: withCodec(0, codec) };
  const keysAt: number[] = [];
  for (const cursor = openRecords(template, readHeader(template, 0)); cursor.next(); ) keysAt.push(cursor.keyAt);

  const random = seededRandom(keyCount);
  const latest = new Int32Array(keyCount);
  const output = new Sink(Buffer.allocUnsafe(2 * template.length));
  let endOffset = 0;
  while (endOffset < recordCount) {
    const appends: Promise<number>[] = [];
    while (appends.length < MAX_BATCHES_IN_FLIGHT && endOffset < recordCount) {
      for (const keyAt of keysAt) {
        const key = endOffset < keyCount ? endOffset : random.below(keyCount);
        writeKey(template, keyAt, key);
        latest[key] = endOffset++;
      }
      output.at = 0;
      appends.push(broker.append(topic, appendBatch(output, header, payloadOf(template))));
    }
    await Promise.all(appends);
  }
  await broker.configure(topic, { 'segment.ms': 1 });
  assert.equal(await broker.append(topic, batchOf('last=1', timestamp + 1000)), endOffset, 'Records were not stored');
  await flushDisk(broker);
  return { latest, endOffset };
}

async function checkCleaned(broker: BrokerProcess, topic: string, latest: Int32Array, endOffset: number) {
  let survivors = 0;
  for (let offset = 0; offset < endOffset; ) {
    const batches = splitBatches((await broker.fetch(topic, offset)).records);
    assert(batches.length > 0, `A fetch at offset ${offset} of the cleaned log gave nothing`);
    for (const batch of batches) {
      const header = readHeader(batch, 0);
      assert(hasValidChecksum(batch) && header.lastOffset >= offset, 'The cleaned log has a bad batch');
      offset = header.lastOffset + 1;
      if (header.baseOffset === endOffset) break;
      for (const cursor = openRecords(batch, header); cursor.next(); survivors++) {
        const at = header.baseOffset + cursor.offsetDelta;
        if (latest[readKey(cursor.bytes, cursor.keyAt)] !== at) throw new Error(`The cleaner left offset ${at}`);
      }
    }
  }
  assert.equal(survivors, latest.length, "The cleaner lost a key's latest value");
}

/**
 * Lends a dirty log, as the function that turns compaction on and waits for the cleaner's checkpoint. Afterwards
 * the log has to hold each key's latest record, and no other.
 */
export function withKeyedLog<T>(
  broker: BrokerProcess,
  shape: KeyedShape,
  use: (clean: () => Promise<void>) => Promise<T>,
): Promise<T> {
  return withTopic(broker, { settings: TOPIC_CONFIGS }, async (topic) => {
    const { latest, endOffset } = await fill(broker, topic, shape);
    const isClean = async () => {
      assert(broker.isRunning, `${broker.kind} exited while cleaning`);
      // The file may not exist before the first cleaning.
      const text = await readFile(join(broker.directory, 'cleaner-offset-checkpoint'), 'utf8').catch(() => '');
      return text.split('\n').includes(`${topic} 0 ${endOffset}`);
    };
    const result = await use(async () => {
      await broker.configure(topic, { 'cleanup.policy': 'compact' });
      await until(`${topic} to be cleaned`, isClean, { timeoutMs: CLEANING_TIMEOUT_MS });
    });
    await checkCleaned(broker, topic, latest, endOffset);
    return result;
  });
}
