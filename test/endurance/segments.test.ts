import { readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { readHeader } from '../../src/record/header.ts';
import { startKlamm, withFileLimit } from '../support/broker-process.ts';
import { until } from '../support/until.ts';
import { batchOfSize, fetchAllBatches } from '../support/wire-batches.ts';

const SEGMENTS = Number(process.env.KLAMM_SEGMENTS ?? 400);
const IN_FLIGHT = 50;
const timeout = 120_000 + 100 * SEGMENTS;

test(`${SEGMENTS} segments are written, reopened, read and deleted with 256 descriptors`, { timeout }, async () => {
  const settings = { 'log.initial.task.delay.ms': 0, 'log.retention.check.interval.ms': 200 + (SEGMENTS >> 3) };
  const broker = await startKlamm({ wrapper: withFileLimit(256), settings });
  onTestFinished(() => broker.close(), timeout);
  await broker.createTopic('t', { 'internal.segment.bytes': 300, 'retention.ms': -1, 'file.delete.delay.ms': 0 });
  const segmentCount = () => readdirSync(`${broker.directory}/t-0`).filter((name) => name.includes('.log')).length;
  const expectQuiet = () => expect(broker.output()).not.toMatch(/"level":"(warn|error)"/);
  const expectAll = async () => {
    const headers = (await fetchAllBatches(broker, 't')).map((batch) => readHeader(batch, 0));
    expect(headers.length).toBe(SEGMENTS);
    expect(headers.every((header, at) => header.baseOffset === at && header.maxTimestamp === 1000 + at)).toBe(true);
    expect((await broker.listOffset('t', 1000 + SEGMENTS / 2)).offset).toBe(SEGMENTS / 2);
    expectQuiet();
  };

  for (let first = 0; first < SEGMENTS; first += IN_FLIGHT) {
    const offsets = Array.from({ length: Math.min(IN_FLIGHT, SEGMENTS - first) }, (_, at) => first + at);
    expect(await Promise.all(offsets.map((at) => broker.append('t', batchOfSize(200, 1000 + at))))).toEqual(offsets);
  }
  expect(segmentCount()).toBe(SEGMENTS);
  expectQuiet();
  await broker.kill();
  await broker.start();
  await expectAll();
  expect(await broker.stop()).toBe(0);
  expectQuiet();
  await broker.start();
  await expectAll();

  await broker.configure('t', { 'retention.ms': 1 });
  await until('retention', () => segmentCount() === 1, { timeoutMs: timeout, everyMs: 20 + SEGMENTS / 20 });
  expect(await broker.startOffset('t')).toBe(SEGMENTS);
  expectQuiet();
});
