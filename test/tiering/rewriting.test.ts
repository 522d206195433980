// Erasure, the maximum age and compaction in the store of a single node.
import { describe, expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { purgeLog } from '../../src/storage/manager/purge.ts';
import { CATALOG_FILE } from '../../src/storage/remote/catalog.ts';
import { encodeDocument } from '../../src/storage/remote/keys.ts';
import { erase as eraseByOrder, wantedOf } from '../erasure/support.ts';
import { GroupRequests } from '../groups/requests.ts';
import type { Settings } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { erasureOf, filesWith, taggedBatch } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { flipByte, Rig, ROUND_MS, restoreOn } from './rig.ts';

const COMPACTED = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 20 * ROUND_MS };
const NO_CLEANING = { ...COMPACTED, 'min.cleanable.dirty.ratio': 1 };
const CONFIGS = { 'log.cleaner.backoff.ms': ROUND_MS };

const open = (topic: Settings = {}, broker: Settings = {}) =>
  Rig.withTopic({ 'local.retention.bytes': 0, ...topic }, { ...CONFIGS, ...broker });
const logOf = (rig: Rig) => rig.broker.stored('t').log;
const inStore = (rig: Rig, text: string) => filesWith(rig.store, text, '/store').length;
const read = async (rig: Rig) => (await rig.until(readShorthand(rig.broker, 't'))).replaceAll('.', '');
const compact = (rig: Rig) => rig.until(rig.broker.node.broker.storage.compact(rig.broker.stored('t')));

/** Each text becomes a segment, of one batch for each word. The values are padded, so that keys are worth a summary. */
async function write(rig: Rig, ...segments: (string | Buffer)[]) {
  for (const segment of segments) {
    const words = typeof segment === 'string' ? segment.split(' ') : [];
    const batches = words.map((word) => batchOf(word.includes('=') ? word.padEnd(50, '.') : word, rig.clock.wallMs()));
    for (const batch of typeof segment === 'string' ? batches : [segment]) await rig.broker.append('t', batch);
    logOf(rig).roll();
    await rig.rounds(3);
  }
}

/** As the broker does it: the local log first, and then the store. */
async function erase(rig: Rig, erasure: ReturnType<typeof erasureOf>) {
  const [stored, { tiers }] = [rig.broker.stored('t'), rig.broker.node.broker];
  stored.log.roll();
  await purgeLog(stored, { rule: { belowOffset: 0, erasures: [erasure] }, fromOffset: 0, limitOffset: Infinity });
  tiers.noteErased(stored, [erasure]);
  return tiers.erase(stored.log, { erasures: [erasure] });
}

/** The bases of the segments whose records are read from the store from now on. */
function watchDownloads(rig: Rig) {
  const bases: number[] = [];
  const open = rig.store.open.bind(rig.store);
  rig.store.open = (path, mode) => {
    if (mode === 'read' && path.endsWith('.log')) bases.push(Number(/\/(\d{20})-/.exec(path)?.[1]));
    return open(path, mode);
  };
  return bases;
}

function expectNoLeftovers(rig: Rig) {
  const { segments, problem } = logOf(rig).summarise().remote;
  const names = new Set(rig.objects().flatMap((path) => /(\d{20}-\d{20}-[^.]+)\./.exec(path)?.[1] ?? []));
  expect([...names]).toEqual(segments.map(({ name }) => name));
  expect(problem).toBeUndefined();
  expect(rig.broker.machine.disk.list('/data/t-0').filter(({ name }) => name.startsWith('rewrite'))).toEqual([]);
}

describe('an erasure', () => {
  const ANN = erasureOf({ keys: ['ann'] }, { endOffset: 6 });

  test('rewrites only the segments with a match, and costs no download the second time', async () => {
    const rig = await open();
    await write(rig, 'ann=secret1 bob=1', 'bob=2 cy=1', 'ann=secret2 ann=secret3', 'ann=later');
    const untouched = rig.pathOf(2, '.log');
    const { tiers } = rig.broker.node.broker;
    const counted = await rig.until(tiers.erase(logOf(rig), { erasures: [ANN], dryRun: true }));
    expect([counted.erased, counted.segmentCount, inStore(rig, 'secret')]).toEqual([[3], 2, 2]);

    const outcome = await rig.until(erase(rig, ANN));
    expect(outcome).toEqual({
      erased: [3],
      matched: [0],
      firstOffset: 0,
      lastOffset: 5,
      segmentCount: 2,
      unreached: [],
    });
    expect([inStore(rig, 'secret'), rig.pathOf(2, '.log')]).toEqual([0, untouched]);
    expect(await read(rig)).toBe('1:bob=1 2:bob=2 3:cy=1 6:ann=later');
    expectNoLeftovers(rig);

    const disk = await rig.stop();
    disk.remove(`/data/t-0/${CATALOG_FILE}`);
    await rig.start(disk);
    const downloads = watchDownloads(rig);
    expect((await rig.until(erase(rig, ANN))).erased).toEqual([3]);
    expect(downloads).toEqual([]);
  });

  test('serves no cached bytes of a segment that it has rewritten, and fails no read in flight', async () => {
    const rig = await open();
    await write(rig, 'ann=secret bob=1', 'ann=secret cy=1');
    await rig.until(rig.broker.fetch('t', 0));
    const reads = Array.from({ length: 40 }, async (_, at) => {
      for (let turn = 0; turn < at; turn++) await rig.clock.nextTurn();
      return (await rig.broker.fetch('t', 2)).errorCode;
    });
    await rig.until(erase(rig, ANN));
    expect(new Set(await rig.until(Promise.all(reads)))).toEqual(new Set([0]));
    expect([await read(rig), rig.broker.complaints]).toEqual(['1:bob=1 3:cy=1', []]);
  });

  test('deletes unfinished uploads, and names a segment that it cannot read', async () => {
    const rig = await open();
    await write(rig, 'ann=secret1', 'ann=secret2', 'ann=secret3');
    const orphan = rig.store.open(rig.pathOf(0, '.log').replace(/-[\da-f]+\.log/, '-abc.log'), 'replace');
    orphan.write([readFile(rig.store, rig.pathOf(0, '.log'))], 0);
    orphan.close();
    flipByte(rig.store, rig.pathOf(1, '.log'), 30);
    const { unreached } = await rig.until(erase(rig, ANN));
    expect(unreached).toEqual([expect.stringContaining('is damaged within bytes')]);
    expect(['secret1', 'secret2', 'secret3'].map((text) => inStore(rig, text))).toEqual([0, 1, 0]);
  });

  test('reaches an upload that was under way', async () => {
    const rig = await open();
    await write(rig, 'bob=1');
    await rig.broker.append('t', batchOf('ann=secret', rig.clock.wallMs()));
    logOf(rig).roll();
    let erasing: Promise<unknown> | undefined;
    rig.store.before = (_, path) => {
      if (path.includes('.log')) erasing ??= erase(rig, ANN);
    };
    await rig.rounds();
    await rig.until(erasing);
    await rig.rounds();
    expect([inStore(rig, 'secret'), await read(rig)]).toEqual([0, '0:bob=1']);
    expectNoLeftovers(rig);
  });

  test('raises no conflict when the catalog is lost and the two copies of a segment differ', async () => {
    const rig = await open({ 'local.retention.bytes': -2 });
    await write(rig, 'ann=secret bob=1', 'cy=1');
    await rig.until(rig.broker.node.broker.tiers.erase(logOf(rig), { erasures: [ANN] }));
    const disk = await rig.stop();
    disk.remove(`/data/t-0/${CATALOG_FILE}`);
    await rig.start(disk);
    await rig.rounds();
    expectNoLeftovers(rig);
  });

  test("by a header takes the key's earlier values out of the store before its latest leaves the disk", async () => {
    const rig = await open(NO_CLEANING);
    await write(rig, 'k=prior1 x=1', 'y=1', 'k=prior2');
    await rig.broker.append('t', taggedBatch('k=latest', { user: 'ann' }, rig.clock.wallMs()));
    const downloads = watchDownloads(rig);
    rig.broker.machine.disk.before = (name, path) => {
      if (name === 'rename' && path.includes('.log')) expect(inStore(rig, 'prior')).toBe(0);
    };
    await rig.until(erase(rig, erasureOf({ headers: { user: 'ann' } }, { endOffset: 5 })));
    expect([await read(rig), inStore(rig, 'prior'), downloads.length > 0]).toEqual(['1:x=1 2:y=1', 0, true]);
  });
});

describe('a maximum age', () => {
  const SLOW_ROUNDS = { 'remote.log.manager.task.interval.ms': 3_600_000 };
  const upload = async (rig: Rig) => {
    logOf(rig).roll();
    await rig.until(rig.broker.node.broker.tiers.catchUp(logOf(rig)));
    await rig.rounds(2);
  };

  test('has objects leave on time whatever the interval, and an old record behind younger ones', async () => {
    const rig = await open({ 'klamm.retention.max.ms': 100_000 }, SLOW_ROUNDS);
    const nowMs = rig.clock.wallMs();
    await rig.broker.append('t', batchOf('a=young b=stale c=young', [nowMs, nowMs - 60_000, nowMs]));
    await upload(rig);
    await rig.clock.advance(nowMs + 40_000 - rig.clock.wallMs());
    expect(inStore(rig, 'stale')).toBe(1);
    await rig.clock.advance(5000);
    expect([inStore(rig, 'stale'), await read(rig)]).toEqual([0, '0:a=young 2:c=young']);
    await rig.clock.advance(nowMs + 100_000 - rig.clock.wallMs());
    expect(inStore(rig, 'young')).toBe(1);
    await rig.clock.advance(2000);
    expect(rig.segmentObjects()).toEqual([]);
  });

  test('splits a long segment once, and then deletes it piece by piece', async () => {
    const rig = await open({ 'internal.segment.bytes': 100_000 }, SLOW_ROUNDS);
    const startMs = rig.clock.wallMs();
    for (let at = 0; at < 60; at++) await rig.broker.append('t', batchOf(`k=v${at}!`, startMs - 60_000 + 1000 * at));
    await upload(rig);
    await rig.broker.configure('t', { 'klamm.retention.max.ms': 70_000 });
    for (let at = 0; at < 60; at++) {
      await rig.clock.advance(startMs + 10_000 + 1000 * at + 5000 - rig.clock.wallMs());
      expect([at, inStore(rig, `v${at}!`), inStore(rig, `v${at + 6}!`)]).toEqual([at, 0, at < 54 ? 1 : 0]);
    }
    expect(rig.calls.filter((name) => name === 'rewrite')).toHaveLength(1);
    expectNoLeftovers(rig);
  });

  test("in a compacted log takes a key's earlier value along with its expired latest", async () => {
    const rig = await open({ ...NO_CLEANING, 'klamm.retention.max.ms': 100_000 });
    await write(rig, 'k=earlier x=1', batchOf('k=stale', rig.clock.wallMs() - 80_000), 'y=1');
    await rig.rounds(25);
    expect([await read(rig), inStore(rig, 'earlier'), inStore(rig, 'stale')]).toEqual(['1:x=1 3:y=1', 0, 0]);
  });
});

describe('compaction', () => {
  test('takes superseded values out of the store, and downloads only the segments that have some', async () => {
    const rig = await open(COMPACTED);
    await write(rig, 'a=prior b=1', 'c=1 d=1', 'e=prior');
    const downloads = watchDownloads(rig);
    await write(rig, 'a=new e=new');
    await rig.rounds(20);
    expect([[...downloads], inStore(rig, 'prior')]).toEqual([[0, 4], 0]);
    expect(await read(rig)).toBe('1:b=1 2:c=1 3:d=1 5:a=new 6:e=new');
    expect(rig.broker.baseOffsets('t')).toEqual([7]);
    expectNoLeftovers(rig);
  });

  test('keeps a tombstone for delete.retention.ms after its value has left the store', async () => {
    const rig = await open({ ...COMPACTED, 'min.compaction.lag.ms': 30 * ROUND_MS });
    await write(rig, 'gone=prior b=1', 'gone', 'c=1');
    await rig.rounds(22);
    expect(await read(rig)).toBe('0:gone=prior 1:b=1 2:gone 3:c=1');
    await rig.rounds(20);
    expect(await read(rig)).toBe('1:b=1 2:gone 3:c=1');
    await rig.rounds(6);
    expect([await read(rig), inStore(rig, 'gone')]).toEqual(['1:b=1 3:c=1', 0]);
  });

  test('keeps a local tombstone while the store has its value', async () => {
    const rig = await open({ ...NO_CLEANING, 'delete.retention.ms': 0 });
    await write(rig, 'k=prior');
    await rig.broker.configure('t', { 'remote.log.copy.disable': true, 'local.retention.bytes': -2 });
    await write(rig, 'k', 'x=1');
    await compact(rig);
    await compact(rig);
    expect(await read(rig)).toBe('0:k=prior 1:k 2:x=1');
    await rig.broker.configure('t', { 'remote.log.copy.disable': false });
    expect(await compact(rig)).toMatchObject({ cleanedUpToOffset: 3, tombstonesDueAtMs: undefined });
    expect(await read(rig)).toBe('2:x=1');
  });

  test('waits for the dirty ratio, but not beyond max.compaction.lag.ms, and not under a hold', async () => {
    const rig = await open({ ...COMPACTED, 'min.cleanable.dirty.ratio': 0.5, 'max.compaction.lag.ms': 60 * ROUND_MS });
    await write(rig, 'a=prior b=1 c=1 d=1', 'a=new');
    await rig.rounds(50);
    expect(inStore(rig, 'prior')).toBe(1);
    await rig.start(await rig.stop(), { ...CONFIGS, 'klamm.deletion.hold': true });
    await rig.rounds(20);
    expect(inStore(rig, 'prior')).toBe(1);
    await rig.start(await rig.stop(), CONFIGS);
    await rig.rounds(2);
    expect(inStore(rig, 'prior')).toBe(0);
  });

  test('removes aborted records, and no marker whose transaction has records in another segment', async () => {
    const rig = await open({ ...NO_CLEANING, 'internal.segment.bytes': 100, 'delete.retention.ms': 0 });
    const producer = await TransactionalProducer.start(rig.broker, 'one', 'bumping');
    const now = { timestamp: rig.clock.wallMs() };
    for (const [text, end] of [
      ['a=kept', 'commit'],
      ['a=aborted', 'abort'],
      ['b=kept', 'commit'],
    ]) {
      await producer.write('t', text, now);
      await producer.end(end);
    }
    await rig.rounds();
    for (let pass = 0; pass < 3; pass++) await compact(rig);
    await rig.rounds();
    expect([await rig.until(readCommitted(rig.broker, 't')), inStore(rig, 'aborted')]).toEqual([
      '0:a=kept 4:b=kept',
      0,
    ]);
    expect((await read(rig)).split(' ').map((word) => Number.parseInt(word, 10))).toEqual(
      expect.arrayContaining([1, 5]),
    );
  });

  test.each([...Array(process.env.KLAMM_TIERING === 'full' ? 100 : 3).keys()])(
    'of history %i of transactions that span segments leaves the committed values, in both tiers and after a download',
    async (seed) => {
      const random = seededRandom(seed);
      const sizes = { 'internal.segment.bytes': [300, 1500][seed % 2], 'local.retention.bytes': [0, 1, 900][seed % 3] };
      const rig = await open({ ...COMPACTED, ...sizes, 'delete.retention.ms': ROUND_MS });
      const producers: TransactionalProducer[] = [];
      for (const id of 'pqr') producers.push(await TransactionalProducer.start(rig.broker, id, 'bumping'));
      const written: { key: string; value: string | undefined; state: string }[] = [];
      const end = async (producer: TransactionalProducer, how: 'commit' | 'abort') => {
        const own = written.filter(({ state }) => state === producer.transactionalId);
        if (own.length > 0) expect((await rig.until(producer.end(how))).errorCode).toBe(0);
        for (const record of own) record.state = how;
      };
      const latestOf = (records: { key: string; value: string | undefined }[]) =>
        [...new Map(records.map(({ key, value }) => [key, value]))].filter(([, value]) => value).sort();
      const check = async () => {
        const words = (await rig.until(readCommitted(rig.broker, 't'))).split(' ').filter(Boolean);
        const served = words.map((word) => word.split(/[:=]/)).map(([, key, value]) => ({ key, value }));
        expect(latestOf(served)).toEqual(latestOf(written.filter(({ state }) => state === 'commit')));
      };
      for (let step = 1; step <= 120; step++) {
        const [producer, choice, key] = [producers[random.below(3)], random.below(12), `k${random.below(8)}`];
        if (choice < 6) {
          const value = choice === 0 ? undefined : `v${step}!`.padEnd(50, '.');
          const text = value ? `${key}=${value}` : key;
          expect((await producer.write('t', text, { timestamp: rig.clock.wallMs() })).errorCode).toBe(0);
          written.push({ key, value, state: producer.transactionalId });
        } else if (choice < 10) await end(producer, choice < 9 ? 'commit' : 'abort');
        else if (choice === 10) logOf(rig).roll();
        else await rig.rounds(2);
        if (step % 30 > 0) continue;
        for (const each of producers) await end(each, random.below(2) ? 'commit' : 'abort');
        await rig.rounds(4);
        await check();
      }
      await compact(rig);
      await check();
      const live = new Set(latestOf(written.filter(({ state }) => state === 'commit')).map(([, value]) => value));
      expect(written.filter(({ value }) => value && !live.has(value) && inStore(rig, value))).toEqual([]);
      expect([rig.trouble, rig.broker.complaints]).toEqual([undefined, []]);
      const disk = await rig.stop();
      await rig.until(restoreOn(rig, disk, true));
      await rig.start(disk, CONFIGS);
      await check();
      await compact(rig);
      await check();
    },
  );

  test('keeps a tombstone in the store until the groups that the topic waits for have read it', async () => {
    const rig = await open(
      { ...COMPACTED, 'delete.retention.ms': 0, 'klamm.retention.groups': 'g' },
      { 'offsets.topic.num.partitions': 1 },
    );
    await write(rig, 'gone=prior', 'gone', 'b=1');
    await rig.rounds(10);
    expect(await read(rig)).toBe('1:gone 2:b=1');
    const group = new GroupRequests(rig.broker.client, 'g');
    await group.ready();
    await group.commit('t', 3);
    await rig.rounds(10);
    expect([await read(rig), inStore(rig, 'gone')]).toEqual(['2:b=1', 0]);
  });

  test('takes several passes over more keys than its map holds', async () => {
    const small = { 'log.cleaner.dedupe.buffer.size': 1_100_000, 'log.cleaner.io.buffer.load.factor': 0.01 };
    const rig = await open({ ...NO_CLEANING, 'internal.segment.bytes': 1_000_000 }, small);
    const round = (value: string) =>
      batchOf(Array.from({ length: 800 }, (_, at) => `k${at}=${value.padEnd(50, '.')}`).join(' '), rig.clock.wallMs());
    await write(rig, round('prior'), round('new'));
    await compact(rig);
    expect([(await read(rig)).split(' ').length, inStore(rig, 'prior')]).toEqual([800, 0]);
    expect(rig.calls.filter((name) => name === 'openMap').length).toBeGreaterThan(2);
  });

  test('merges what it has shrunk, and compacts segments from before the topic was compacted', async () => {
    const rig = await open();
    await write(rig, 'k=0');
    await rig.broker.configure('t', COMPACTED);
    for (let at = 1; at < 20; at++) await write(rig, `k=${at}`);
    expect(await read(rig)).toBe('19:k=19');
    expect(rig.uploaded.length).toBeLessThanOrEqual(3);
    expectNoLeftovers(rig);
  });

  test("takes no notice of a merge's manifest that arrives after its objects have been deleted", async () => {
    const rig = await open(NO_CLEANING, { 'klamm.remote.orphan.grace.ms': 0 });
    await write(rig, 'a=1', 'b=1', 'c=1');
    const first = logOf(rig).summarise().remote.segments[0];
    const name = first.name.replace(/1-(?=\d+-[\da-f]+$)/, '3-');
    const merged = { ...first, name, endOffset: 3, revision: { leaderEpoch: 0, count: 1 } };
    writeFile(rig.store, rig.pathOf(0, '.manifest').replace(first.name, name), encodeDocument(merged));
    await rig.start(await rig.stop(), { ...CONFIGS, 'klamm.remote.orphan.grace.ms': 0 });
    await rig.rounds();
    expect(await read(rig)).toBe('0:a=1 1:b=1 2:c=1');
    expectNoLeftovers(rig);
  });

  test("is not turned on for a tiered topic by the broker's default", async () => {
    const rig = await open();
    await write(rig, 'a=1', 'a=2');
    await rig.start(await rig.stop(), { ...CONFIGS, 'log.cleanup.policy': 'compact' });
    await write(rig, 'a=3');
    await rig.rounds(20);
    expect(await read(rig)).toBe('0:a=1 1:a=2 2:a=3');
    await expect(rig.broker.createTopic('u', { 'remote.storage.enable': true })).rejects.toThrow();
  });
});

describe('after restore --local', () => {
  test("an erasure and a maximum age reach the store's copy", async () => {
    const rig = await open();
    await write(rig, 'ann=secret bob=1', batchOf('cy=stale dan=1', [rig.clock.wallMs() - 90_000, rig.clock.wallMs()]));
    const disk = await rig.stop();
    await rig.until(restoreOn(rig, disk, true));
    await rig.start(disk, CONFIGS);
    expect((await eraseByOrder(rig.broker, wantedOf({ keys: ['ann'] }))).obstacles).toEqual([]);
    expect([inStore(rig, 'secret'), inStore(rig, 'stale')]).toEqual([0, 1]);
    await rig.broker.configure('t', { 'klamm.retention.max.ms': 60_000 });
    await rig.rounds(5);
    expect([inStore(rig, 'stale'), inStore(rig, 'dan'), await read(rig)]).toEqual([0, 1, '1:bob=1 3:dan=1']);
  });

  test('the cleaner maps a tombstone again whose value was in the store alone', async () => {
    const rig = await open({ ...NO_CLEANING, 'delete.retention.ms': 0 });
    await write(rig, 'k=prior b=1');
    await rig.broker.configure('t', { 'remote.log.copy.disable': true, 'local.retention.bytes': -2 });
    await write(rig, 'k', 'x=1');
    await compact(rig);
    const disk = await rig.stop();
    await rig.until(restoreOn(rig, disk, true));
    await rig.start(disk, CONFIGS);
    await compact(rig);
    expect(await read(rig)).toBe('1:b=1 3:x=1');
  });

  test('emptied and split segments make a sound log, as they do in a restore from the store', async () => {
    const rig = await open({ ...COMPACTED, 'klamm.retention.max.ms': 1_000_000 });
    const nowMs = rig.clock.wallMs();
    await write(rig, 'x=1 y=1', 'a=prior');
    for (const [at, ageMs] of [50_000, 990_000, 30_000, 0].entries())
      await rig.broker.append('t', batchOf(`k${at}=1`, nowMs - ageMs));
    await write(rig, 'a=new');
    await rig.rounds(20);
    const expected = '0:x=1 1:y=1 3:k0=1 5:k2=1 6:k3=1 7:a=new';
    const { segments } = logOf(rig).summarise().remote;
    expect([await read(rig), segments.length > 3, segments.some(({ sizeBytes }) => sizeBytes === 0)]).toEqual([
      expected,
      true,
      true,
    ]);
    const disk = await rig.stop();
    const fresh = new MemoryDisk(rig.clock.wallMs);
    for (const [target, isLocal] of [
      [fresh, false],
      [disk, true],
    ] as const) {
      expect((await rig.until(restoreOn(rig, target, isLocal))).losses).toEqual([]);
      await rig.start(target, CONFIGS);
      await rig.rounds(1);
      expect(await read(rig)).toBe(expected);
      if (isLocal) expect(rig.broker.complaints).toEqual([]);
      await rig.stop();
    }
  });
});

describe('a kill at any step', () => {
  /** Kills the broker at each operation of the store in turn, until the work ends first. */
  async function killEverywhere(
    prepare: () => Promise<Rig>,
    work: (rig: Rig) => Promise<unknown>,
    check: (rig: Rig, isDone: boolean) => Promise<void>,
  ) {
    const stride = process.env.KLAMM_TIERING === 'full' ? 1 : 7;
    for (let step = 1; step < 5000; step += stride) {
      const [rig, random] = [await prepare(), seededRandom(step)];
      const { disk } = rig.broker.machine;
      let [left, survivor, isDone] = [step, undefined, false];
      rig.store.before = () => {
        if (--left === 0) survivor = step % 2 ? disk.kill(random) : disk.losePower(random);
      };
      void work(rig).then(
        () => (isDone = true),
        () => {},
      );
      await rig.clock.advanceUntil(() => isDone || survivor !== undefined, 100 * ROUND_MS);
      if (!survivor) return expect(step).toBeGreaterThan(30);
      await rig.start(survivor, { ...CONFIGS, 'klamm.remote.orphan.grace.ms': 2 * ROUND_MS });
      await check(rig, false);
      await rig.until(work(rig));
      await rig.rounds(5);
      await check(rig, true);
      expectNoLeftovers(rig);
    }
  }

  test('of an erasure by a header never brings back an old value', async () => {
    const prepare = async () => {
      const rig = await open({ ...NO_CLEANING, 'flush.messages': 1 });
      await write(rig, 'k=prior x=1', 'y=1', taggedBatch('k=latest', { user: 'ann' }, rig.clock.wallMs()));
      return rig;
    };
    const erasure = erasureOf({ headers: { user: 'ann' } }, { endOffset: 4 });
    await killEverywhere(
      prepare,
      (rig) => erase(rig, erasure),
      async (rig, isDone) => {
        const states = ['1:x=1 2:y=1', '1:x=1 2:y=1 3:k=latest', '0:k=prior 1:x=1 2:y=1 3:k=latest'];
        expect(isDone ? states.slice(0, 1) : states).toContain(await read(rig));
        if (isDone) expect(inStore(rig, 'prior') + inStore(rig, 'latest')).toBe(0);
      },
    );
  });

  test("of a compaction keeps each key's latest record", async () => {
    const prepare = async () => {
      const rig = await open({ ...NO_CLEANING, 'flush.messages': 1, 'delete.retention.ms': 0 });
      await write(rig, 'a=prior b=prior', 'b c=1', 'a=new');
      return rig;
    };
    await killEverywhere(prepare, compact, async (rig, isDone) => {
      const states = ['3:c=1 4:a=new', '2:b 3:c=1 4:a=new', '0:a=prior 1:b=prior 2:b 3:c=1 4:a=new'];
      expect(isDone ? states.slice(0, 1) : states).toContain(await read(rig));
      if (isDone) expect(inStore(rig, 'prior')).toBe(0);
    });
  });

  test('of a split leaves the segment or all its pieces', async () => {
    const prepare = async () => {
      const rig = await open({ 'flush.messages': 1 });
      const ages = [200_000, 30_000, 20_000, 10_000];
      for (const [at, ageMs] of ages.entries())
        await rig.broker.append('t', batchOf(`k=v${at}`, rig.clock.wallMs() - ageMs));
      await write(rig, 'k=v4');
      return rig;
    };
    const limit = async (rig: Rig) => {
      await rig.broker.configure('t', { 'klamm.retention.max.ms': 100_000 });
      await rig.clock.sleep(5000);
    };
    await killEverywhere(prepare, limit, async (rig, isDone) => {
      await rig.rounds(1);
      expect(await read(rig)).toMatch(/^(0:k=v0 )?1:k=v1 2:k=v2 3:k=v3 4:k=v4$/);
      const spans = logOf(rig)
        .summarise()
        .remote.segments.map(({ baseOffset, endOffset }) => `${baseOffset}-${endOffset}`);
      expect(spans.join(' ')).toMatch(isDone ? /1-2 2-3 3-4 4-5$/ : /^(0-5|(0-[12] )?(1-2 )?2-3 3-4 4-5)$/);
      if (isDone) expect(inStore(rig, 'v0')).toBe(0);
    });
  });
});
