// Seeded histories in which the broker dies, or the store fails, at any operation of either disk.
import { expect, test } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { systemError } from '../support/memory-disk.ts';
import { filesWith } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { Rig, ROUND_MS } from './rig.ts';

const SEEDS = process.env.KLAMM_TIERING === 'full' ? 300 : 15;
const CRASHES = 8;
const MAX_AGE_MS = 400 * ROUND_MS;
const RETENTION_BYTES = 4000;
const CONFIGS = { 'klamm.remote.orphan.grace.ms': 5 * ROUND_MS, 'log.cleaner.backoff.ms': ROUND_MS };

async function crashRepeatedly(
  rig: Rig,
  random: ReturnType<typeof seededRandom>,
  work: (broker: MemoryBroker) => Promise<void>,
  check: () => Promise<unknown>,
  mostSteps = 150,
) {
  for (let crash = 0; crash < CRASHES; crash++) {
    const { disk } = rig.broker.machine;
    const [victim, isFlaky] = [random.below(2) ? disk : rig.store, random.below(3) === 0];
    let [left, survivor] = [1 + random.below(mostSteps), undefined];
    const die = () => {
      survivor ??= random.below(2) ? disk.kill(random) : disk.losePower(random);
    };
    disk.before = () => void (victim === disk && --left === 0 && die());
    rig.store.before = (_, path) => {
      if (victim === rig.store && --left === 0) die();
      if (isFlaky && random.below(12) === 0) throw systemError('EIO', path);
    };
    let isDone = false;
    void work(rig.broker).finally(() => {
      isDone = true;
    });
    await rig.clock.advanceUntil(() => isDone || survivor !== undefined, 100 * ROUND_MS);
    die();
    rig.store.before = () => {};
    await rig.start(survivor, CONFIGS);
    if (random.below(2) === 0) continue;
    await rig.rounds(1);
    await check();
  }
}

/** Acknowledged records are flushed, so they must outlast a loss of power too. */
async function runHistory(seed: number) {
  const random = seededRandom(seed);
  const rig = await Rig.withTopic(
    { 'flush.messages': 1, 'internal.segment.bytes': 500, 'retention.bytes': RETENTION_BYTES },
    CONFIGS,
  );
  const acknowledged = new Map<number, string>();
  let [written, deletedBefore, mayBeDeletedBefore] = [0, 0, 0];

  async function work(broker: MemoryBroker) {
    for (let step = 0; step < 30 && broker === rig.broker; step++) {
      const choice = random.below(10);
      if (choice < 6) {
        const value = String(written++).padEnd(100, '.');
        const { errorCode, baseOffset } = await broker.produce('t', batchOf(`k=${value}`, rig.clock.wallMs()));
        if (errorCode === 0) acknowledged.set(baseOffset, value);
      } else if (choice === 6 && random.below(4) === 0) {
        const offset = random.below(1 + (await broker.endOffset('t')));
        mayBeDeletedBefore = Math.max(mayBeDeletedBefore, offset);
        if ((await broker.deleteRecords('t', offset)).errorCode === 0) deletedBefore = Math.max(deletedBefore, offset);
      } else await rig.clock.sleep(ROUND_MS);
    }
  }

  async function check() {
    const [start, batches] = [await rig.broker.startOffset('t'), await fetchAllBatches(rig.broker, 't')];
    const offsets = batches.map((batch) => readHeader(batch, 0).baseOffset);
    expect(offsets, 'no gap and no duplicate').toEqual(offsets.map((_, at) => start + at));
    expect(start).toBeGreaterThanOrEqual(deletedBefore);
    const sizeBytes = batches.reduce((sum, { length }) => sum + length, 0);
    // A start inside a segment leaves some of that segment's bytes out of the sum.
    if (start > mayBeDeletedBefore) expect(sizeBytes, 'retention keeps enough').toBeGreaterThanOrEqual(RETENTION_BYTES);
    const values = batches.map((batch) => String(readRecords(batch)[0].value));
    for (const [offset, value] of acknowledged) if (offset >= start) expect(values[offset - start]).toBe(value);
    return start;
  }

  await crashRepeatedly(rig, random, work, check);
  await rig.rounds(12);
  const start = await check();
  const { segments } = rig.broker.stored('t').log.summarise().remote;
  const expected = segments.flatMap(({ baseOffset, endOffset }) =>
    ['.indexes', '.log', '.manifest'].map((kind) => `${baseOffset}-${endOffset}${kind}`),
  );
  expect(rig.segmentObjects(), 'no orphan').toEqual(expected);
  expect(rig.objects().filter((path) => path.endsWith('.tmp'))).toEqual([]);
  const activeOffset = rig.broker.baseOffsets('t').at(-1);
  expect(segments.at(-1)?.endOffset ?? activeOffset, 'all is uploaded').toBe(activeOffset);
  expect(rig.trouble).toBeUndefined();
  return { start, uploads: rig.calls.filter((name) => name === 'upload').length };
}

/** In these a write fails, leaves its temporary, and succeeds at the next try. */
const KNOWN_SEEDS = [56, 138, 266];

test.each([...new Set([...Array(SEEDS).keys(), ...KNOWN_SEEDS])])(
  'history %i leaves no gap, duplicate or orphan',
  async (seed) => {
    const { uploads } = await runHistory(seed);
    expect(uploads).toBeGreaterThan(0);
  },
);

/** Some values are stamped so that they expire soon, behind younger ones, and take their keys' earlier values along. */
async function runCompactedHistory(seed: number) {
  const random = seededRandom(seed);
  const policy = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 2 * ROUND_MS };
  const topic = { ...policy, 'flush.messages': 1, 'internal.segment.bytes': 500, 'klamm.retention.max.ms': MAX_AGE_MS };
  const rig = await Rig.withTopic(topic, CONFIGS);
  /** What each key may have: its acknowledged value, or one whose write got no response. */
  const allowed = new Map<string, (string | undefined)[]>();
  const written: string[] = [];

  async function write(broker: MemoryBroker, key: string, choice: number) {
    const value = choice === 0 ? undefined : `value${written.length}!`.padEnd(100, '.');
    const isShortLived = choice === 1;
    if (value) written.push(value);
    const outcomes = isShortLived ? [value, undefined] : [value];
    allowed.set(key, [...(allowed.get(key) ?? [undefined]), ...outcomes]);
    const timestamp = rig.clock.wallMs() - (isShortLived ? MAX_AGE_MS - 3 * ROUND_MS : 0);
    const { errorCode } = await broker.produce('t', batchOf(value ? `${key}=${value}` : key, timestamp));
    if (errorCode === 0) allowed.set(key, outcomes);
  }

  async function work(broker: MemoryBroker) {
    for (let step = 0; step < 30 && broker === rig.broker; step++) {
      const choice = random.below(10);
      await (choice < 7 ? write(broker, `key${random.below(6)}`, choice) : rig.clock.sleep(ROUND_MS));
    }
  }

  async function check() {
    const records = (await rig.until(fetchAllBatches(rig.broker, 't'))).flatMap(readRecords);
    const latest = new Map(records.map(({ key, value }) => [String(key), value?.toString()]));
    for (const [key, values] of allowed) expect(values, key).toContain(latest.get(key));
    return new Set(latest.values());
  }

  await crashRepeatedly(rig, random, work, check, 600);
  rig.broker.stored('t').log.roll();
  await rig.rounds(20);
  const live = await check();
  const stale = written.filter((value) => !live.has(value) && filesWith(rig.store, value, '/store').length > 0);
  expect([stale, rig.trouble]).toEqual([[], undefined]);
  expect(rig.calls).toContain('rewrite');
}

test.each([...Array(SEEDS / 3).keys()])('compacted history %i never shows an old value', runCompactedHistory);
