// Flips one bit of a segment, and holds the broker, `verify` and a repair against what was written.
import { afterAll, describe, expect, test } from 'vitest';
import { readFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { At, CODECS, readHeader } from '../../src/record/header.ts';
import { replayBatches } from '../../src/storage/log/replay-batches.ts';
import { holdsBatches } from '../../src/tools/dump/dump.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { afterPowerLosses, fileOf, namesIn, startOn, startWithTopic, stop } from '../storage/support.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { batchOf, readShorthand, splitBatches } from '../support/wire-batches.ts';
import { contentsOf, edit, flip } from './support.ts';

const DIR = '/data/t-0';
const FLIPS_PER_LOG = 50;
const COMPACTED = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1, 'retention.ms': -1 };

function batchesOn(disk: MemoryDisk) {
  const paths = namesIn(disk, DIR).flatMap((name) => (name.endsWith('.log') ? `${DIR}/${name}` : []));
  return paths.sort().flatMap((path) => {
    let end = 0;
    return splitBatches(readFile(disk, path)).map((bytes) => {
      end += bytes.length;
      return { path, position: end - bytes.length, bytes, ...readHeader(bytes, 0) };
    });
  });
}
type Batch = ReturnType<typeof batchesOn>[number];

/** All but the leader epoch, on which no record depends. */
const identityOf = (bytes: Buffer) => bytes.toString('hex', 0, At.leaderEpoch) + bytes.toString('hex', At.magic);

/** Even seeds give a log that the cleaner has been through. */
async function writtenLog(seed: number, random: SeededRandom) {
  const isCompacted = seed % 2 === 0;
  const broker = await startWithTopic({
    'internal.segment.bytes': random.pick([700, 1500, 4000]),
    'index.interval.bytes': random.pick([0, 200, 4096]),
    'retention.ms': -1,
    ...(isCompacted && COMPACTED),
  });
  const [producerId, step] = [await broker.newProducerId(), random.pick([0, 1, 1])];
  let sequence = 0;
  const write = async (from: number, count: number) => {
    for (let index = from; index < from + count; index++) {
      const [prefix, size] = [random.chance(0.35) ? `kept${index}` : 'often', random.pick([1, 1, 2, 3, 6])];
      const records = Array.from({ length: size }, (_, at) => `${prefix}.${at}=${index}`).join(' ');
      const producer = random.chance(0.3) && { producerId, producerEpoch: 0, baseSequence: sequence };
      if (producer) sequence += size;
      const time = broker.machine.clock.wallMs() - 1000 + step * index;
      await broker.append('t', batchOf(records, time, { codec: random.pick(CODECS), ...producer }));
    }
  };
  await write(0, isCompacted ? 50 : 20);
  if (isCompacted) await broker.node.broker.storage.compact(broker.stored('t'));
  await write(50, 3);
  return { isCompacted, stopped: await stop(broker) };
}

/**
 * Fetches at both ends of every batch, and at the offset that one now claims. Gives each batch that came, and where the
 * broker has found corrupt ranges.
 */
async function askBroker(disk: MemoryDisk, batches: Batch[], claimed: number, random: SeededRandom) {
  const broker = await startOn(disk);
  const served = new Set<string>();
  const offsets = [...new Set(batches.flatMap(({ baseOffset, lastOffset }) => [baseOffset, lastOffset]))];
  if (claimed >= 0 && claimed <= batches.at(-1).lastOffset) offsets.push(claimed);
  for (const offset of random.chance(0.5) ? offsets : offsets.toReversed()) {
    const { errorCode, records } = await broker.fetch('t', offset);
    expect([ErrorCode.NONE, ErrorCode.KAFKA_STORAGE_ERROR]).toContain(errorCode);
    for (const batch of splitBatches(records)) served.add(identityOf(batch));
  }
  expect(await broker.endOffset('t')).toBe(batches.at(-1).lastOffset + 1);
  const corruptRanges = broker.stored('t').log.segments.all.flatMap(({ data, corruptRanges }) => {
    return corruptRanges.map(({ from, to }) => ({ path: data.path, position: from.position, end: to.position }));
  });
  return { served, corruptRanges };
}

/** Whether a batch that has moved overlaps none of its neighbours, and is still within its segment. */
function liesInGap(disk: MemoryDisk, batches: Batch[], hit: Batch) {
  const [before, after] = [batches[batches.indexOf(hit) - 1], batches[batches.indexOf(hit) + 1]];
  const baseOf = (path: string) => Number.parseInt(path.slice(DIR.length + 1), 10);
  const { baseOffset, lastOffset } = readHeader(readFile(disk, hit.path), hit.position);
  const limit = after?.path === hit.path ? after.baseOffset : after ? baseOf(after.path) : hit.lastOffset + 1;
  return baseOffset >= Math.max(baseOf(hit.path), (before?.lastOffset ?? -1) + 1) && lastOffset < limit;
}

async function tryFlip(stopped: MemoryDisk, batches: Batch[], random: SeededRandom) {
  const hit = random.pick(batches);
  // Half go to the offset's lowest byte, where a flip is hardest to judge.
  const at = random.chance(0.5) ? 7 : random.below(random.pick([At.attributes, hit.bytes.length]));
  const mask = 1 << random.below(8);
  const label = `byte ${at}, mask ${mask}, of the batch at offset ${hit.baseOffset}`;
  const [forBroker, disk] = afterPowerLosses(stopped, 2);
  for (const each of [forBroker, disk]) edit(each, hit.path, flip(hit.position + at, mask));
  const [flipped, before] = [readFile(disk, hit.path), contentsOf(disk, DIR)];
  const claimed = readHeader(flipped, hit.position).baseOffset;
  const isInGap = at < At.length && liesInGap(disk, batches, hit);

  const { served, corruptRanges } = await askBroker(forBroker, batches, claimed, random);
  const { findings } = verify(disk, '/data');
  const damage = findings.filter(({ severity }) => severity === 'damage');
  const placeOf = ({ path, position }) => `${path}@${position}`;
  expect(damage.map(placeOf), label).toEqual(corruptRanges.map(placeOf));
  const isInCorruptRange = ({ path, position }: Batch) =>
    corruptRanges.some(
      (corruptRange) => corruptRange.path === path && corruptRange.position <= position && position < corruptRange.end,
    );
  const isEpoch = at >= At.leaderEpoch && at < At.magic;
  const isUnseen = corruptRanges.length === 0 && !isEpoch;
  expect(isUnseen ? isInGap : isEpoch || isInCorruptRange(hit), label).toBe(true);
  const moved = identityOf(flipped.subarray(hit.position, hit.position + hit.bytes.length));
  const good = batches.filter((batch) => !isInCorruptRange(batch));
  const expected = good.flatMap((batch) => {
    const identity = batch === hit ? moved : identityOf(batch.bytes);
    // A fetch passes over an empty batch at a segment's end.
    return batch.recordCount > 0 || served.has(identity) ? identity : [];
  });
  expect([...served].sort(), label).toEqual(expected.sort());
  const isDoubtful = damage.some(({ kind }) => kind === 'doubtful-offset');
  expect(batches.length - good.length, label).toBeLessThanOrEqual(isDoubtful ? 2 : 1);

  const { counts } = await repair(disk, '/data');
  if (isDoubtful) {
    expect([contentsOf(disk, DIR), counts.damage], label).toEqual([before, 1]);
    return good.length === batches.length - 1 ? 'rejected: place unknown' : 'rejected: culprit unknown';
  }
  expect(counts.damage + counts.problem, label).toBe(0);
  if (corruptRanges.length === 0) {
    expect(readFile(disk, hit.path), label).toEqual(flipped);
    if (isEpoch) return 'leader epoch: unseen';
    return `moved within a gap: ${findings.length > 0 ? 'taken for a wrong index' : 'unseen'}`;
  }
  const left = batchesOn(disk).flatMap(({ bytes, recordCount }) => (recordCount > 0 ? identityOf(bytes) : []));
  const isRepaired = at < At.crc;
  if (isRepaired) expect(readFile(disk, hit.path).includes(hit.bytes), label).toBe(true);
  const kept = batches.filter((batch) => batch.recordCount > 0 && (isRepaired || batch !== hit));
  expect(left, label).toEqual(kept.map(({ bytes }) => identityOf(bytes)));
  return isRepaired ? 'mended' : 'damaged batch given up';
}

describe('a flipped bit', () => {
  const tally: Record<string, number> = {};
  afterAll(() => {
    if (process.env.KLAMM_SEEDS) console.log(Object.fromEntries(Object.entries(tally).sort()));
  });

  // Seed 158 raises a batch into the offsets of a segment that the cleaner has emptied.
  test.each([...new Set([...seedsToRun(6), 158])])(
    'is judged alike by the broker and verify, and no repair adds to it, with seed %i',
    async (seed) => {
      const random = seededRandom(seed);
      const { stopped, isCompacted } = await writtenLog(seed, random);
      const batches = batchesOn(stopped);
      expect(batches.some(({ baseOffset }, at) => baseOffset > (batches[at - 1]?.lastOffset ?? -1) + 1)).toBe(
        isCompacted,
      );
      for (let count = 0; count < FLIPS_PER_LOG; count++) {
        const outcome = await tryFlip(stopped, batches, random);
        if (!isCompacted) expect(outcome).not.toMatch(/refused|gap/);
        const key = `${isCompacted ? 'compacted' : 'dense'}, ${outcome}`;
        tally[key] = (tally[key] ?? 0) + 1;
      }
    },
  );
});

describe('batches at 0, 5, 9, 20, 22 and 40, of which the 5 has become 13', () => {
  const RECORDS = '0:a=0 5:b=5 6:c=6 9:d=9 10:e=10 11:f=11 12:g=12 13:h=13 20:i=20 22:j=22 40:k=40';

  async function damaged(settings = {}) {
    const broker = await startWithTopic({ ...COMPACTED, ...settings });
    const filler = (count: number) => Array(count).fill('k=old').join(' ');
    const shorthands = ['a=0', filler(4), 'b=5 c=6', filler(2), 'd=9 e=10 f=11 g=12 h=13', filler(6), 'i=20'];
    for (const shorthand of [...shorthands, filler(1), 'j=22', filler(17), 'k=40']) {
      await broker.append('t', batchOf(shorthand, broker.machine.clock.wallMs()));
    }
    await broker.node.broker.storage.compact(broker.stored('t'));
    const disk = await stop(broker);
    const batches = batchesOn(disk);
    expect(batches.map(({ baseOffset }) => baseOffset)).toEqual([0, 5, 9, 20, 22, 40]);
    edit(disk, fileOf(0, '.log'), flip(batches[1].position + 7, 8));
    return disk;
  }

  test('are served, cleaned and repaired nowhere that is in doubt', async () => {
    const disk = await damaged();
    const before = contentsOf(disk, '/data');
    const { findings, repair: done } = await repair(disk, '/data');
    expect(findings).toMatchObject([
      { kind: 'doubtful-offset', isRepairable: false, lostOffsets: { first: 1, last: 19 } },
    ]);
    expect(findings[0].message).toMatch('the batch has offset 13 and the next has 9, and nothing tells which is wrong');
    expect([done.count, contentsOf(disk, '/data')]).toEqual([0, before]);

    const broker = await startOn(disk);
    await broker.append('t', batchOf('a=41'));
    await expect(broker.node.broker.storage.compact(broker.stored('t'))).rejects.toThrow('nothing tells which');
    const codes = [];
    for (const offset of [0, 5, 9, 13, 20]) codes.push((await broker.fetch('t', offset)).errorCode);
    expect(codes).toEqual([0, ...Array(3).fill(ErrorCode.KAFKA_STORAGE_ERROR), 0]);
  });

  test('are not replayed to a coordinator beyond the first', async () => {
    const [broker, seen] = [await startOn(await damaged()), [] as number[]];
    const replay = replayBatches(broker.stored('t').log, ({ header }) => seen.push(header.baseOffset));
    await expect(replay).rejects.toThrow('nothing tells which');
    expect(seen).toEqual([0]);
  });

  test('are put right if the index has them', async () => {
    const disk = await damaged({ 'index.interval.bytes': 0 });
    expect(await repair(disk, '/data')).toMatchObject({ findings: [], repair: { lostOffsetCount: 0 } });
    expect(await readShorthand(await startOn(disk), 't')).toBe(RECORDS);
  });

  test('lose the two in doubt, and no other, when the operator says so', async () => {
    const disk = await damaged();
    const original = readFile(disk, fileOf(0, '.log'));
    const { findings, repair: done } = await repair(disk, '/data', { dropsDoubtful: true });
    expect([findings, readFile(disk, done.actions[0].original)]).toEqual([[], original]);
    expect(holdsBatches(done.actions[0].original)).toBe(true);
    expect(await readShorthand(await startOn(disk), 't')).toBe('0:a=0 20:i=20 22:j=22 40:k=40');
  });
});
