import { describe, expect, it } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { At, Attribute, CODECS, hasValidChecksum } from '../../src/record/header.ts';
import { cleanJob } from '../../src/storage/cleaner/clean-job.ts';
import { decodeAborted } from '../../src/storage/format/index-format.ts';
import { edited } from '../record/support.ts';
import { systemError } from '../support/memory-disk.ts';
import { DIR, TestLog } from './support.ts';

const timesOf = (batch) => readRecords(batch.bytes).map((record) => record.timestamp);
const manyKeys = (count, value) => Array.from({ length: count }, (_, key) => `k${key}=${value}`).join(' ');
const stepsOf = (log, input, report = () => {}) => cleanJob.run(input, { disk: log.disk, clock: log.clock, report });

describe('records', () => {
  it('keeps the latest value of each key below the limit, and drops keyless records', async () => {
    const log = new TestLog().write('a=1 ?=x a=2').write('a=3').roll().write('a=4');
    expect(await log.clean()).toMatchObject({ cleanedUpToOffset: 4, keys: 1, tombstonesDueAtMs: Infinity });
    expect(log.read()).toBe('3:a=3 4:a=4');
  });

  it.each(CODECS)(
    "keeps a thinned %s batch's offsets, codec and producer, with its survivors' times",
    async (codec) => {
      const producer = { producerId: 7, producerEpoch: 2, baseSequence: 40 };
      const log = new TestLog().write('a=1@10 b=1@30 c=1@20 d=1@90', { codec, ...producer });
      await log.write('a=2 d=2').roll().clean();
      const [thinned] = log.batches();
      expect(thinned).toMatchObject({ baseOffset: 0, lastOffset: 3, recordCount: 2, leaderEpoch: 3, ...producer });
      expect(thinned).toMatchObject({ attributes: CODECS.indexOf(codec), baseTimestamp: 30, maxTimestamp: 30 });
      expect([timesOf(thinned), hasValidChecksum(thinned.bytes)]).toEqual([[30, 20], true]);
    },
  );

  it('keeps the append time of a thinned batch', async () => {
    const log = new TestLog().write('a=1@90 b=1@10 c@20', { attributes: Attribute.logAppendTime });
    await log.write('a=2').roll().clean();
    expect(timesOf(log.batches()[0])).toEqual([90, 90]);
  });

  it('keeps a tombstone until the horizon that its first pass sets', async () => {
    const log = new TestLog().write('a=1@5').write('a@6 b=1@7').roll();
    const horizonMs = log.clock.wallMs() + 1000;
    expect((await log.clean()).tombstonesDueAtMs).toBe(horizonMs);
    expect(log.batches()).toMatchObject([{ attributes: Attribute.deleteHorizon, baseTimestamp: horizonMs }]);
    expect(timesOf(log.batches()[0])).toEqual([6, 7]);
    log.config.deleteRetentionMs = 0;
    log.clock.jump(999);
    expect(await log.clean()).toMatchObject({ groups: [], tombstonesDueAtMs: horizonMs });
    log.clock.jump(1);
    expect((await log.clean()).tombstonesDueAtMs).toBe(Infinity);
    expect(log.read()).toBe('2:b=1');
  });

  it('sets no horizon while tombstones are to stay for ever', async () => {
    const log = new TestLog({ deleteRetentionMs: Infinity }).write('a').roll();
    expect(await log.clean()).toMatchObject({ groups: [], tombstonesDueAtMs: Infinity });
  });

  it("leaves a bare header for a live producer's last batch, and for the last before the limit", async () => {
    const producer = (producerId) => ({ producerId, producerEpoch: 0, baseSequence: 0, codec: 'gzip' });
    const log = new TestLog().write('a=1', producer(7)).write('a=2@50', producer(7)).write('a=3', producer(8));
    log.write('a=4').write('?=x').roll();
    await log.clean({ producers: [{ producerId: 7, producerEpoch: 0, lastDataOffset: 1 }] });
    const bare = { sizeBytes: 61, recordCount: 0, attributes: 0, baseTimestamp: -1 };
    const expected = [{ ...bare, baseOffset: 1, producerId: 7, maxTimestamp: 50 }, { baseOffset: 3 }, bare];
    expect(log.batches()).toMatchObject(expected);
    await log.write('b=1').roll().clean();
    expect(log.batches().map((batch) => batch.baseOffset)).toEqual([3, 5]);
  });

  it('ends a pass inside a batch when the map fills, and finishes in later ones', async () => {
    const log = new TestLog().write(manyKeys(500, 'old')).write(manyKeys(500, 'new')).roll();
    const small = { dedupeBufferBytes: 820 * 20, loadFactor: 0.5 };
    expect(await log.clean(small)).toMatchObject({ cleanedUpToOffset: 410, keys: 410, groups: [] });
    expect(await log.settle(small)).toBe(2);
    expect(log.read().replace(/\d+:/g, '')).toBe(manyKeys(500, 'new'));
  });

  it('gives a tombstone its full time though the map filled earlier in its batch', async () => {
    const log = new TestLog()
      .write('late=1')
      .write(`early ${manyKeys(500, 'v')} late`)
      .roll();
    const small = { dedupeBufferBytes: 820 * 20, loadFactor: 0.5 };
    await log.clean(small);
    log.clock.jump(5000);
    await log.clean(small);
    expect(log.read()).toMatch(/^1:early .* 502:late$/);
  });

  it('names the config when the map holds no key', async () => {
    const log = new TestLog().write('a=1').roll();
    await expect(log.clean({ dedupeBufferBytes: 10 })).rejects.toThrow('log.cleaner.dedupe.buffer.size');
  });
});

describe('transactions', () => {
  it('takes three passes over an abort whose marker is in a later segment', async () => {
    const log = new TestLog({ segmentBytes: 1 }).write('k=good').transact(7, 'k=bad').roll();
    await log.end(7, false).write('z=1').roll().clean();
    expect(log.read()).toBe('0:k=good 2:ABORT 3:z=1');
    expect(decodeAborted(log.file(2, '.txnindex'))).toMatchObject([{ producerId: 7, firstOffset: 1 }]);
    log.clock.jump(5000);
    await log.clean();
    expect([log.read(), log.file(2, '.txnindex')]).toEqual(['0:k=good 2:ABORT 3:z=1', undefined]);
    log.clock.jump(1000);
    await log.clean();
    expect(log.read()).toBe('0:k=good 3:z=1');
  });

  it('knows of an abort whose marker is beyond the limit', async () => {
    const log = new TestLog().write('k=good').transact(7, 'k=bad').roll().end(7, false);
    await log.clean();
    expect(log.read()).toBe('0:k=good 2:ABORT');
  });

  it('keeps a marker while a batch of its transaction remains, even an empty one', async () => {
    const log = new TestLog({ deleteRetentionMs: 0 }).transact(7, 'a=1').end(7, true);
    log.transact(8, 'b=1').end(8, false).write('z=1').roll();
    const producers = [{ producerId: 8, producerEpoch: 0, lastDataOffset: 2 }];
    for (let pass = 0; pass < 4; pass++) await log.clean({ producers });
    expect(log.read()).toBe('0:a=1 1:COMMIT 3:ABORT 4:z=1');
    expect(decodeAborted(log.file(0, '.txnindex'))).toHaveLength(1);
  });

  it("leaves the header of a marker that is all there is of a producer's epoch", async () => {
    const log = new TestLog({ deleteRetentionMs: 0 }).end(7, false).write('z=1').roll();
    const producers = [{ producerId: 7, producerEpoch: 0, lastDataOffset: -1 }];
    for (let pass = 0; pass < 3; pass++) await log.clean({ producers });
    expect(log.batches()[0]).toMatchObject({ producerId: 7, attributes: 48, recordCount: 0 });
  });

  it('stops before an aborted value replaces a good one, if the transaction index is lost', async () => {
    const log = new TestLog().write('k=good').transact(7, 'k=bad').end(7, false).roll();
    log.disk.remove(log.path(0, '.txnindex'));
    await expect(log.clean()).rejects.toThrow('.txnindex');
    expect(log.read()).toContain('k=good');
  });
});

describe('segments', () => {
  const threeSegments = (config = {}) =>
    new TestLog(config).write('a=1').roll().write('b=1').roll().write('a=2').roll().write('c=1');
  const leftovers = (log) => log.names().filter((name) => name.endsWith('.cleaned'));

  it("merges small segments under the first's name, with the last's time and new indexes", async () => {
    const log = threeSegments({ indexIntervalBytes: 0 });
    log.disk.setModified(log.path(2), 12345);
    const { groups, ...result } = await log.clean();
    expect(groups).toEqual([{ baseOffset: 0, replaces: [0, 1, 2], sizeBytes: 140 }]);
    expect(result).toMatchObject({ bytesRead: 420, bytesBefore: 210, bytesAfter: 140 });
    expect(log.disk.stat(log.path(0)).modifiedMs).toBe(12345);
    expect(log.file(0, '.index').toString('hex')).toBe('0000000200000046');
    expect(log.file(0, '.timeindex').readBigInt64BE(0)).toBe(BigInt(log.clock.wallMs()));
  });

  it('groups by sizes before cleaning, and leaves an unchanged segment alone', async () => {
    expect((await threeSegments({ segmentBytes: 140 }).clean()).groups).toMatchObject([{ replaces: [0, 1] }]);
  });

  it('groups no more than the indexes and the relative offsets allow', async () => {
    const indexed = threeSegments({ segmentIndexBytes: 12 });
    for (const base of [0, 1]) writeFile(indexed.disk, indexed.path(base, '.timeindex'), Buffer.alloc(12));
    expect((await indexed.clean()).groups).toMatchObject([{ replaces: [0] }, { replaces: [1, 2] }]);
    const wide = new TestLog().write('a=1');
    wide.endOffset = 2 ** 31;
    expect(await wide.roll().write('a=2').roll().settle()).toBe(2);
    expect([wide.bases.length, wide.read()]).toEqual([3, `${2 ** 31}:a=2`]);
  });

  it('begins another segment when horizons make the output outgrow one', async () => {
    const log = new TestLog({ segmentBytes: 140 }).write('a@1').roll().write('b@1').roll();
    expect((await log.clean()).groups).toMatchObject([{ replaces: [0] }, { replaces: [1] }]);
  });

  it('copies the untouched batches before the first change as they are', async () => {
    const log = new TestLog().write(manyKeys(900, 'v'));
    const [before] = log.batches();
    await log.write('a=1').write('a=2').roll().clean();
    expect(log.batches().map((batch) => batch.baseOffset)).toEqual([0, 901]);
    expect(log.batches()[0]).toEqual(before);
  });

  it('reports only files that survive a loss of power', async () => {
    const log = threeSegments();
    Array.from(stepsOf(log, log.input()));
    log.disk.sync('/');
    log.disk.sync('/logs');
    log.disk.sync(DIR);
    const contents = (disk) => ['.log', '.timeindex'].map((kind) => readFile(disk, log.path(0, kind, '.cleaned')));
    const written = contents(log.disk);
    expect(written.map((bytes) => bytes.length)).toEqual([140, 12]);
    for (let run = 0; run < 20; run++) expect(contents(log.disk.losePower(log.machine.random))).toEqual(written);
  });

  it('leaves nothing behind, wherever it is cancelled', () => {
    const log = threeSegments();
    const input = log.input();
    let cancelledWhileWriting = 0;
    for (let count = 1, isReported = false; !isReported; count++) {
      const steps = stepsOf(log, input, () => (isReported = true));
      for (let step = 0; step < count; step++) steps.next();
      if (leftovers(log).length > 0) cancelledWhileWriting++;
      steps.return(undefined);
      expect([leftovers(log).length, log.disk.openFiles]).toEqual([isReported ? 3 : 0, 0]);
    }
    expect(cancelledWhileWriting).toBeGreaterThan(3);
  });

  it.each(['write', 'sync'])('leaves nothing behind when a %s fails', async (failing) => {
    const log = threeSegments();
    log.disk.before = (operation, path) => {
      if (operation === failing) throw systemError('ENOSPC', path);
    };
    await expect(log.clean()).rejects.toThrow('ENOSPC');
    expect([leftovers(log), log.disk.openFiles, log.read()]).toEqual([[], 0, '0:a=1 1:b=1 2:a=2 3:c=1']);
  });

  it.each([
    ['a changed value', (batch) => Buffer.from(batch).fill('9', 68, 69), 'checksum of the batch does not match'],
    ['a wrong count', (batch) => edited(batch, (bytes) => bytes.writeInt32BE(3, At.recordCount)), 'declares 3'],
    ['a wrong base offset', (batch) => Buffer.from(batch).fill(0, 0, 8), 'has offset 0, which is out of order'],
    ['a cut', (batch) => batch.subarray(0, -1), 'ends inside'],
  ])('names the place of %s, and cleans once it is repaired', async (_, damage, cause) => {
    const log = new TestLog().write('a=1').write('b=1 a=2').roll();
    const [input, good] = [log.input(), log.file(0)];
    const bad = Buffer.concat([good.subarray(0, 70), damage(good.subarray(70))]);
    writeFile(log.disk, log.path(0), bad);
    input.log.segments[0].sizeBytes = bad.length;
    await expect(log.machine.workers.run(cleanJob, input)).rejects.toMatchObject({
      code: 'KLAMM_CORRUPT_BATCH',
      message: expect.stringMatching(`${log.path(0)}, byte 70: the batch at offset 1 .*${cause}`),
    });
    writeFile(log.disk, log.path(0), good);
    await log.clean();
    expect(log.read()).toBe('1:b=1 2:a=2');
  });

  it('sleeps for as long as the bytes that it reads and writes take at the allowed rate', () => {
    const log = threeSegments();
    let sleptMs = 0;
    const context = { disk: log.disk, clock: { monotonicMs: () => sleptMs }, report() {} };
    for (const sleepMs of cleanJob.run(log.input({ maxBytesPerSecond: 1000 }), context)) sleptMs += sleepMs ?? 0;
    expect(sleptMs).toBe(420 + 140);
  });
});
