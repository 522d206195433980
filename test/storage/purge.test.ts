// Taking single records out of a log, through a whole broker.
import { describe, expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { CODECS } from '../../src/record/header.ts';
import { purgeLog } from '../../src/storage/manager/purge.ts';
import { checkRetention } from '../../src/storage/manager/stored-log.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import { erasureOf, filesWith, taggedBatch } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, readShorthand, splitBatches } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { fileOf, fill, MARKER, startOn, startWithTopic, stop } from './support.ts';

const KEPT = { 'retention.ms': -1, 'index.interval.bytes': 0 };
const COMPACTED = { ...KEPT, 'cleanup.policy': 'compact' };
const CONFIGS = { 'transaction.state.log.num.partitions': 1, 'log.cleaner.enable': false };

function purge(broker, rule, options = {}) {
  const stored = broker.stored('t');
  if (!options.dryRun) stored.log.roll();
  const range = { fromOffset: 0, limitOffset: Infinity };
  return purgeLog(stored, { rule: { belowOffset: 0, erasures: [], ...rule }, ...range, ...options });
}

const erasing = (wanted, bounds = {}) => ({ erasures: [erasureOf(wanted, bounds)] });
const expiring = (stampedBeforeMs, arrivedBelowOffset = 0) => ({ expiry: { stampedBeforeMs, arrivedBelowOffset } });
const talliesOf = ({ segments }) => segments.flatMap(({ pieces }) => pieces.map(({ tally }) => tally));

async function expectSoundAfterRestart(broker, shorthand) {
  const disk = await stop(broker);
  expect(verify(disk, '/data').findings).toEqual([]);
  disk.remove(MARKER);
  const again = await startOn(disk, CONFIGS);
  expect(await readShorthand(again, 't')).toBe(shorthand);
  expect([...broker.complaints, ...again.complaints]).toEqual([]);
}

test.each(CODECS)('erases a key from %s batches, and the others keep their offsets', async (codec) => {
  const broker = await startWithTopic(KEPT);
  for (const shorthand of ['ada=secret bob=1', 'ada=secret', 'bob=2 ada ~=3', 'ada=secret'])
    await broker.append('t', batchOf(shorthand, 1000, { codec }));
  const result = await purge(broker, erasing({ keys: ['ada'] }));
  expect(talliesOf(result)).toMatchObject([{ erased: [4], firstOffset: 0, lastOffset: 6, oldestTimestamp: 1000 }]);
  expect(filesWith(broker.machine.disk, 'ada')).toEqual([]);
  expect(await broker.append('t', batchOf('ada=new'))).toBe(7);
  await expectSoundAfterRestart(broker, '1:bob=1 3:bob=2 5:~=3 7:ada=new');
});

test('rewrites only the segments that have a match, and a dry run none', async () => {
  const broker = await startWithTopic(KEPT);
  for (const shorthand of ['a=1', 'b=1', 'a=2']) {
    broker.stored('t').log.roll();
    await broker.append('t', batchOf(shorthand));
  }
  const counted = await purge(broker, erasing({ keys: ['a'] }), { dryRun: true });
  expect(talliesOf(counted).map(({ erased }) => erased[0])).toEqual([1, 0, 1]);
  expect([await readShorthand(broker, 't'), broker.baseOffsets('t')]).toEqual(['0:a=1 1:b=1 2:a=2', [0, 1, 2]]);
  const { segments } = await purge(broker, erasing({ keys: ['a'] }));
  expect(segments.map(({ isRewritten }) => isRewritten)).toEqual([true, false, true]);
});

test('a large copy is synced as it grows, so that no sync of it keeps producers waiting for long', async () => {
  const broker = await startWithTopic(KEPT);
  const large = `b=${'x'.repeat(600_000)}`;
  for (const shorthand of [large, large, 'a=1', large, large]) await broker.append('t', batchOf(shorthand));
  const operations: string[] = [];
  broker.machine.disk.before = (operation, path) => {
    if (path.endsWith('.log.cleaned') && /^(write|sync)$/.test(operation)) operations.push(operation);
  };
  await purge(broker, erasing({ keys: ['a'] }));
  expect(operations.join(' ')).toBe('write sync write write sync write sync');
});

test('an erasure leaves the writes that came after its order', async () => {
  const broker = await startWithTopic(KEPT);
  for (const shorthand of ['a=1', 'a=2']) await broker.append('t', batchOf(shorthand));
  await purge(broker, erasing({ keys: ['a'] }, { endOffset: 1 }));
  expect(await readShorthand(broker, 't')).toBe('1:a=2');
});

test('takes old records from behind younger ones, and those with no timestamp by their arrival', async () => {
  const broker = await startWithTopic(KEPT);
  await broker.append('t', batchOf('a=1', -1));
  await broker.append('t', batchOf('b=1 c=1 d=1', [500, 99, 100]));
  await broker.append('t', batchOf('e=1', -1));
  expect(talliesOf(await purge(broker, expiring(100, 1)))).toMatchObject([{ expired: 2, oldestTimestamp: 100 }]);
  await expectSoundAfterRestart(broker, '1:b=1 3:d=1 4:e=1');
});

test('a producer whose batches are all erased goes on, and its retry is known, after a recovery too', async () => {
  const broker = await startWithTopic(KEPT);
  const fields = { producerId: await broker.newProducerId(), producerEpoch: 0 };
  const batchAt = (baseSequence) => batchOf('a=1', broker.machine.clock.wallMs(), { ...fields, baseSequence });
  for (const sequence of [0, 1]) await broker.append('t', batchAt(sequence));
  await purge(broker, erasing({ keys: ['a'] }));
  const disk = await stop(broker);
  for (const path of [MARKER, fileOf(2, '.snapshot')]) disk.remove(path);
  const again = await startOn(disk);
  expect([await again.append('t', batchAt(1)), await again.append('t', batchAt(2))]).toEqual([1, 2]);
  expect(await readShorthand(again, 't')).toBe('2:a=1');
});

test.each(['commit', 'abort'])('a transaction that is open during an erasure can still %s', async (outcome) => {
  const broker = await startWithTopic(KEPT, CONFIGS);
  const producer = await TransactionalProducer.start(broker, 'p', 'bumping');
  await producer.write('t', 'a=1');
  await producer.write('t', 'b=1');
  await purge(broker, erasing({ keys: ['a'] }));
  expect(await readCommitted(broker, 't')).toBe('');
  await producer.end(outcome);
  expect(await readCommitted(broker, 't')).toMatch(outcome === 'commit' ? /^(1:)?b=1$/ : /^$/);
});

test('old messages are upgraded only where they lose a record', async () => {
  const disk = await stop(await startWithTopic(KEPT));
  const record = (offset, key) => ({ offset, key, value: 'v', timestamp: 5 });
  const kept = legacyWrapper(1, 'gzip', [record(0, 'b'), record(1, 'c')]);
  const others = [legacyWrapper(1, 'gzip', [record(2, 'a'), record(3, 'd')]), legacyMessage(0, record(4, 'a'))];
  for (const path of [MARKER, fileOf(0, '.index'), fileOf(0, '.timeindex')]) disk.remove(path);
  writeFile(disk, fileOf(0, '.log'), Buffer.concat([kept, ...others, legacyMessage(1, record(5, 'e'))]));
  const broker = await startOn(disk);
  await purge(broker, erasing({ keys: ['a'] }));
  expect(readFile(disk, fileOf(0, '.log')).subarray(0, kept.length)).toEqual(kept);
  await expectSoundAfterRestart(broker, '0:b=v 1:c=v 3:d=v 5:e=v');
});

test('a consumer gets a record in each response, however many emptied batches come before it', async () => {
  const broker = await startWithTopic(KEPT);
  const recordsAt = async (offset) =>
    splitBatches((await broker.fetch('t', offset, { maxBytes: 1000 })).records).flatMap(readRecords);
  const emptied = async (count) => {
    await Promise.all(Array.from({ length: count }, () => broker.append('t', batchOf('a=1'))));
    await purge(broker, erasing({ keys: ['a'] }));
  };
  await emptied(2000);
  expect(await readShorthand(broker, 't')).toBe('');
  await emptied(3);
  await broker.append('t', batchOf('b=1'));
  for (const offset of [0, 1999, 2001]) expect(await recordsAt(offset)).toMatchObject([{ offset: 2003 }]);
});

test('splits a segment by size', async () => {
  const broker = await startWithTopic(KEPT);
  await fill(broker, 10);
  await purge(broker, {}, { sliceBytes: 800 });
  expect(broker.baseOffsets('t')).toEqual([0, 4, 8, 10]);
});

test('passes over a damaged segment, names it, and purges the others', async () => {
  const broker = await startWithTopic(KEPT);
  for (const shorthand of ['a=1', 'a=2', 'a=3']) {
    await broker.append('t', batchOf(shorthand));
    broker.stored('t').log.roll();
  }
  const bytes = readFile(broker.machine.disk, fileOf(1, '.log'));
  bytes[bytes.length - 2] ^= 1;
  writeFile(broker.machine.disk, fileOf(1, '.log'), bytes);
  const result = await purge(broker, erasing({ keys: ['a'] }));
  expect(result.damaged).toEqual([{ baseOffset: 1, endOffset: 2 }]);
  expect(result.segments.map(({ baseOffset, isRewritten }) => isRewritten && baseOffset)).toEqual([0, 2]);
});

test('removes nothing while deletion is held', async () => {
  const broker = await startWithTopic(KEPT);
  await broker.append('t', batchOf('a=1'));
  const { log } = broker.stored('t');
  log.updateConfig({ ...log.config, isDeletionHeld: true });
  await expect(purge(broker, erasing({ keys: ['a'] }))).rejects.toMatchObject({ code: 'KLAMM_DELETION_HELD' });
  expect(await readShorthand(broker, 't')).toBe('0:a=1');
});

describe('in a compacted log', () => {
  test("a key's earlier records go with the one that has expired, from earlier segments too", async () => {
    const broker = await startWithTopic(COMPACTED, CONFIGS);
    await broker.append('t', batchOf('a=1 b=1 c=1', 500));
    broker.stored('t').log.roll();
    await broker.append('t', batchOf('a=2 b c=2 c=3', [50, 50, 500, 500]));
    await broker.append('t', batchOf('b=2', 500));
    const result = await purge(broker, expiring(100), { fromOffset: 3 });
    expect(talliesOf(result)).toMatchObject([{ superseded: 2 }, { expired: 2 }]);
    expect(broker.stored('t').purgedOffset).toBeGreaterThanOrEqual(5);
    await expectSoundAfterRestart(broker, '2:c=1 5:c=2 6:c=3 7:b=2');
  });

  test('an earlier segment keeps its own expired record until the purge that takes its earlier values too', async () => {
    const broker = await startWithTopic(COMPACTED, CONFIGS);
    await broker.append('t', batchOf('a=1 a b=1 b=2', [500, 50, 500, 50]));
    broker.stored('t').log.roll();
    await broker.append('t', batchOf('b=3', 50));
    await purge(broker, expiring(100), { fromOffset: 4 });
    expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a');
    await broker.append('t', batchOf('c=1', 500));
    await purge(broker, expiring(100));
    await expectSoundAfterRestart(broker, '5:c=1');
  });

  test("a key's earlier records go with the one that has the header", async () => {
    const broker = await startWithTopic(COMPACTED, CONFIGS);
    for (const [shorthand, user] of [
      ['a=1', 'bob'],
      ['b=1', 'bob'],
      ['a=2', 'ada'],
    ])
      await broker.append('t', taggedBatch(shorthand, { user }));
    await purge(broker, erasing({ headers: { user: 'ada' } }));
    expect(await readShorthand(broker, 't')).toBe('1:b=1');
  });

  test.each(['commit', 'abort'])('an expired record waits for its transaction to %s', async (outcome) => {
    const broker = await startWithTopic(COMPACTED, CONFIGS);
    const nowMs = broker.machine.clock.wallMs();
    await broker.append('t', batchOf('a=1', nowMs + 5000));
    const producer = await TransactionalProducer.start(broker, 'p', 'bumping');
    await producer.write('t', 'a=2');
    expect(talliesOf(await purge(broker, expiring(nowMs + 4000)))).toMatchObject([{ expired: 0, heldOffset: 1 }]);
    await producer.end(outcome);
    await purge(broker, expiring(nowMs + 4000));
    expect(await readShorthand(broker, 't')).toMatch(outcome === 'commit' ? /^2:[^ ]*$/ : /^0:a=1 2:[^ ]*$/);
  });
});

describe('a segment that spans much time', () => {
  /** Every third transaction aborts, and each spans two records. */
  async function written() {
    const broker = await startWithTopic(KEPT, CONFIGS);
    const producer = await TransactionalProducer.start(broker, 'p', 'bumping');
    for (let step = 0; step < 12; step++) {
      await broker.append('t', batchOf(`k=${step} x=gone`, broker.machine.clock.wallMs()));
      broker.machine.clock.jump(1000);
      await producer.write('t', `t=${step}`);
      if (step % 2 === 1) await producer.end(step % 3 === 0 ? 'abort' : 'commit');
    }
    broker.stored('t').log.roll();
    return { before: await readCommitted(broker, 't'), disk: await stop(broker) };
  }
  const without = (shorthand) => shorthand.replace(/ \S*x=gone/g, '');

  test('is split, and the bytes below the start are left in a piece of their own', async () => {
    const { disk, before } = await written();
    const broker = await startOn(disk, CONFIGS);
    await purge(broker, erasing({ keys: ['x'] }), { sliceMs: 2500 });
    expect(broker.baseOffsets('t').length).toBeGreaterThan(4);
    expect(await readCommitted(broker, 't')).toBe(without(before));
    await purge(broker, { belowOffset: 3 }, { sliceMs: Infinity });
    expect(broker.baseOffsets('t').slice(0, 2)).toEqual([0, 3]);
    expect(verify(await stop(broker), '/data').findings).toEqual([]);
  });

  test('is old or new after a kill or a loss of power at any step', async () => {
    const { disk: pristine, before } = await written();
    const outcomes = new Set();
    for (let step = 0, hasCrashed = true; hasCrashed && step < 1000; step++) {
      const disk = pristine.losePower(seededRandom(0));
      const broker = await startOn(disk, CONFIGS);
      let [left, crashed] = [step, undefined];
      disk.before = (operation) => {
        if (/^(rename|remove|sync)/.test(operation) && left-- === 0)
          crashed = step % 2 ? disk.kill() : disk.losePower(seededRandom(step));
      };
      await purge(broker, erasing({ keys: ['x'] }), { sliceMs: 4500 }).catch(() => {});
      hasCrashed = crashed !== undefined;
      const again = await startOn(crashed ?? disk.kill(), CONFIGS);
      const found = await readCommitted(again, 't');
      expect([before, without(before)], `step ${step}`).toContain(found);
      expect(again.complaints, `step ${step}`).toEqual([]);
      outcomes.add(found);
    }
    expect(outcomes.size).toBe(2);
  });
});

test('under compact,delete a cold key goes within segment.ms and retention.ms, whatever else is written', async () => {
  const configs = { 'cleanup.policy': 'compact,delete', 'segment.ms': 10_000, 'retention.ms': 30_000 };
  const broker = await startWithTopic(configs);
  const { clock } = broker.machine;
  await broker.append('t', batchOf('cold=1', clock.wallMs()));
  for (let second = 1; second <= 41; second++) {
    clock.jump(1000);
    await broker.append('t', batchOf(`hot=${second}`, clock.wallMs()));
    await broker.node.broker.storage.compact(broker.stored('t'));
    await checkRetention(broker.stored('t'));
    if (second === 30) expect(await readShorthand(broker, 't')).toBe('0:cold=1 30:hot=30');
  }
  expect(await readShorthand(broker, 't')).toBe('41:hot=41');
});
