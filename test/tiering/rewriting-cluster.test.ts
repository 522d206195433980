// Rewrites of remote segments on three brokers, through changes of leader and requests that arrive late.
import { expect, test } from 'vitest';
import { DescribeErasures } from '../../src/protocol/erasure-messages.ts';
import { compactTopic } from '../../src/reports/compact.ts';
import { decodeDocument, encodeDocument } from '../../src/storage/remote/keys.ts';
import { order, SECRET, wantedOf } from '../erasure/support.ts';
import { TIERED, type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { taggedBatch } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';

const SEEDS = process.env.KLAMM_TIERING === 'full' ? 150 : 3;
const settings = {
  ...TIERED,
  'remote.log.manager.task.interval.ms': 1000,
  'remote.log.manager.task.retry.backoff.max.ms': 2000,
  'klamm.remote.orphan.grace.ms': 20_000,
  'log.retention.check.interval.ms': 1000,
  'log.cleaner.backoff.ms': 1000,
  'log.initial.task.delay.ms': 0,
  'log.segment.delete.delay.ms': 0,
};
const topic = { 'remote.storage.enable': true, 'local.retention.bytes': 0, 'retention.ms': -1 };
const compacted = {
  ...topic,
  'cleanup.policy': 'compact',
  'min.cleanable.dirty.ratio': 0,
  'delete.retention.ms': 2000,
};

const bucketOf = (broker: VirtualBroker) => broker.machine.openObjectStore(undefined as never);
const isInStore = (world: VirtualWorld, text: string) => world.storeContents().includes(text);
const isManifest = (operation: string, key: string) => operation === 'put' && key.endsWith('.manifest');

const objectsOf = ({ objects }: VirtualWorld, manifestKey: string) =>
  [...objects.objects].filter(([key]) => key.startsWith(manifestKey.replace('manifest', '')));

/** Every replica rolls, so that all have the same segments. */
async function writeSegment(world: VirtualWorld, ...batches: (string | Buffer)[]) {
  const leader = await world.leader();
  for (const batch of batches)
    await leader.append('t', typeof batch === 'string' ? batchOf(batch, world.nowMs) : batch);
  for (const { log } of world.brokers.filter(({ isUp }) => isUp)) log.roll();
  await world.clock.sleep(4000);
}

function untilErased(world: VirtualWorld, id: string) {
  return world.when(
    'the erasure',
    async () => {
      const statuses = await Promise.all(
        world.brokers.filter(({ isUp }) => isUp).map((each) => each.send(DescribeErasures, 0, { id })),
      );
      return statuses.every(({ errorCode, isWorking }) => errorCode === 0 && !isWorking);
    },
    { everyMs: 500 },
  );
}

test('a new leader whose catalog names replaced segments serves their successors without an error', () =>
  withBrokers(
    { count: 3, settings: { ...settings, 'remote.log.manager.task.interval.ms': 60_000 }, topic },
    async (world, one, two) => {
      await writeSegment(world, `a=1 ${SECRET}=x`);
      await world.when(
        'the local copies to go',
        () => world.brokers.every(({ log }) => log.localLogStartOffset === 2),
        { limitMs: 200_000 },
      );
      await untilErased(world, await order(one));
      await one.stop();
      await world.when('the election', () => two.partition.leaderState?.isSettled, { everyMs: 1 });
      expect([await two.served(), two.messages.includes('KLAMM_REMOTE')]).toEqual(['0:a=1', false]);
    },
  ));

test("a dead leader's upload that arrives after an erasure is never served, and is erased too", () =>
  withBrokers({ count: 3, settings, topic }, async (world, one, two, three) => {
    const bucket = await bucketOf(one);
    const uploaded = [];
    bucket.fault = (operation, key) => {
      if (!isManifest(operation, key)) return undefined;
      uploaded.push(...objectsOf(world, key));
      return 'late';
    };
    await writeSegment(world, `a=1 ${SECRET}=x`, 'b=1');
    expect(uploaded.length).toBeGreaterThan(0);
    one.kill();
    await world.leader();
    await untilErased(world, await order(two));
    await world.clock.sleep(5000);
    expect(isInStore(world, SECRET)).toBe(false);

    for (const [key, object] of uploaded) world.objects.objects.set(key, object);
    bucket.release();
    await one.start();
    await world.when('the ISR', () => two.partition.image.isr.length === 3);
    await two.stop();
    const leader = await world.leader();
    expect(await leader.served()).toBe('0:a=1 2:b=1');
    await world.when('the late upload to be erased', () => !isInStore(world, SECRET), { limitMs: 10_000 });
    expect([await leader.served(), three.has(SECRET)]).toEqual(['0:a=1 2:b=1', false]);
  }));

test("a dead leader's unfinished uploads are erased, though their offsets go up again meanwhile", () =>
  withBrokers(
    { count: 3, settings: { ...settings, 'klamm.remote.orphan.grace.ms': 3_600_000 }, topic },
    async (world, one, two) => {
      const [first, second] = [await bucketOf(one), await bucketOf(two)];
      first.fault = (operation, key) => (isManifest(operation, key) ? 'hung' : undefined);
      for (const value of 'abcdefgh') await writeSegment(world, `${value}=1 ${SECRET}=x`);
      second.fault = () => 'failed';
      one.kill();
      await world.leader();
      const id = await order(two);
      await world.clock.sleep(1000);
      [second.fault, second.delayMs] = [() => undefined, () => 10];
      const isDone = async () => {
        const { isWorking, obstacles } = await two.send(DescribeErasures, 0, { id });
        return !isWorking && obstacles.length === 0;
      };
      await world.when('the erasure', isDone);
      expect(isInStore(world, SECRET)).toBe(false);
    },
  ));

test.for(['an erasure', 'a maximum age'])('%s reaches what an unclean election has left beyond the end', (feature) =>
  withBrokers(
    { count: 3, settings, topic: { ...topic, 'unclean.leader.election.enable': true, 'min.insync.replicas': 1 } },
    async (world, one, two, three) => {
      await writeSegment(world, 'a=1');
      await Promise.all([two.stop(), three.stop()]);
      await writeSegment(world, 'b=1 c=1');
      await writeSegment(world, batchOf(`${SECRET}=x`, world.nowMs + 1_000_000));
      one.kill();
      await Promise.all([two.start(), three.start()]);
      const leader = await world.leader();
      await writeSegment(world, 'd=1');
      expect(isInStore(world, SECRET)).toBe(true);
      if (feature === 'an erasure') await untilErased(world, await order(leader));
      else {
        await leader.configure('t', { 'klamm.retention.max.ms': 1000 });
        await world.clock.sleep(5000);
      }
      expect(isInStore(world, SECRET)).toBe(false);
    },
  ),
);

test('a manifest whose objects are gone is no loss if the log has its records or has deleted them', () =>
  withBrokers({ count: 3, settings, topic }, async (world, one, two, three) => {
    const bucket = await bucketOf(one);
    bucket.fault = (operation, key) => (isManifest(operation, key) ? 'late' : undefined);
    await two.stop();
    await writeSegment(world, 'a=1', 'b=1');
    await one.deleteRecords('t', 1);
    await one.stop();
    await world.leader();
    const keys = () => [...world.objects.objects.keys()];
    (await bucketOf(three)).fault = () => 'failed';
    for (const key of keys()) if (/\.(log|indexes)$/.test(key)) world.objects.objects.delete(key);
    bucket.release();
    await two.start();
    await world.when('the ISR', () => three.partition.image.isr.includes(2));
    await three.stop();
    await world.clock.sleep(4000);
    expect([await two.served(), two.messages.includes('has lost')]).toEqual(['1:b=1', false]);
  }));

test("a dead leader's rewrite that arrives after an erasure loses to the next leader's", () =>
  withBrokers({ count: 3, settings, topic: compacted }, async (world, one, two) => {
    await writeSegment(world, `a=1 b=1 ${SECRET}=x`);
    const [bucket, late] = [await bucketOf(one), []];
    bucket.fault = (operation, key) => {
      if (!isManifest(operation, key) || !key.includes(`/${'0'.repeat(20)}-`)) return undefined;
      late.push(...objectsOf(world, key));
      return 'late';
    };
    await writeSegment(world, 'a=2');
    expect(late.length).toBeGreaterThan(0);
    one.kill();
    await world.leader();
    await untilErased(world, await order(two));
    expect(isInStore(world, SECRET)).toBe(false);

    for (const [key, object] of late) world.objects.objects.set(key, object);
    bucket.release();
    await one.start();
    await world.when('the ISR', () => two.partition.image.isr.length === 3);
    await two.stop();
    expect(await (await world.leader()).served()).toBe('1:b=1 3:a=2');
    await world.when('the late rewrite to go', () => !isInStore(world, SECRET), { limitMs: 30_000 });
  }));

test('klamm compact on a follower names the leader, which alone compacts the store', () =>
  withBrokers(
    { count: 3, settings, topic: { ...compacted, 'min.cleanable.dirty.ratio': 1 } },
    async (world, one, two) => {
      await writeSegment(world, 'k=prior b=1');
      await writeSegment(world, 'k=latest');
      const compact = async ({ broker }: VirtualBroker) => (await compactTopic(broker, { topic: 't' })).partitions[0];
      expect([(await compact(two)).remoteLeftTo, isInStore(world, 'prior')]).toEqual([one.broker.config.nodeId, true]);
      expect([(await compact(one)).remoteLeftTo, isInStore(world, 'prior')]).toEqual([undefined, false]);
    },
  ));

test("a follower keeps a key's latest record until its leader has taken the earlier ones out of the store", () =>
  withBrokers(
    { count: 3, settings, topic: { ...compacted, 'min.cleanable.dirty.ratio': 1 } },
    async (world, one, two) => {
      await writeSegment(world, 'k=prior b=1');
      await one.append('t', taggedBatch('k=latest', { customer: '17' }, world.nowMs));
      (await bucketOf(one)).fault = (operation) => (operation === 'put' ? 'failed' : undefined);
      const id = await order(one, wantedOf({ headers: { customer: '17' } }));
      await world.clock.sleep(10_000);
      expect([two.has('latest'), isInStore(world, 'prior')]).toEqual([true, true]);
      one.kill();
      const leader = await world.leader();
      await untilErased(world, id);
      await world.when('the bytes to go', () => !two.has('latest') && !isInStore(world, 'prior'));
      expect(await leader.served()).toBe('1:b=1');
    },
  ));

test('a tombstone stays in the store while a replica that is down has the value', () =>
  withBrokers({ count: 3, settings, topic: compacted }, async (world, one, _two, three) => {
    await one.append('t', batchOf('gone=prior b=1', world.nowMs));
    await three.stop();
    await writeSegment(world, 'c=1');
    await writeSegment(world, 'gone');
    await writeSegment(world, 'd=1');
    await world.clock.sleep(20_000);
    expect([await one.served(), isInStore(world, 'prior')]).toEqual(['1:b=1 2:c=1 3:gone 4:d=1', false]);
    await three.start();
    await world.when('the tombstone to go', () => !isInStore(world, 'gone'));
    expect([await one.served(), three.has('prior')]).toEqual(['1:b=1 2:c=1 4:d=1', false]);
  }));

test.each([...Array(SEEDS).keys()])('history %i of kills and faults keeps each key at its latest value', (seed) =>
  withBrokers({ count: 3, settings, topic: { ...compacted, 'internal.segment.bytes': 600 } }, async (world) => {
    const random = seededRandom(seed);
    const [latest, stale] = [new Map<string, string>(), new Set<string>()];
    const buckets = [];
    let isFaulty = true;
    const spoil = async (broker: VirtualBroker) => {
      const bucket = await bucketOf(broker);
      buckets.push(bucket);
      bucket.delayMs = () => random.below(30);
      bucket.fault = (operation) =>
        isFaulty && operation !== 'get' && random.below(8) === 0
          ? ['failed', 'lost', 'late'][random.below(3)]
          : undefined;
    };
    const check = async () => {
      await world.when('a settled leader', async () => (await world.leader()).partition.leaderState?.isSettled);
      let served: string | undefined;
      await world.when(
        'a read',
        async () => {
          served = await (await world.leader()).served().catch(() => undefined);
          return served !== undefined;
        },
        { everyMs: 500 },
      );
      const folded = new Map<string, string>();
      for (const word of served ? served.split(' ') : []) {
        const [key, value] = word.split(':')[1].split('=');
        if (value === undefined) folded.delete(key);
        else folded.set(key, value);
      }
      expect(Object.fromEntries(folded)).toEqual(Object.fromEntries(latest));
    };
    await Promise.all(world.brokers.map(spoil));
    for (let step = 0; step < 120; step++) {
      const [choice, key, leader] = [random.below(40), `key${random.below(8)}`, await world.leader()];
      if (choice < 31 && latest.has(key)) stale.add(latest.get(key));
      if (choice < 25) {
        latest.set(key, `value${step}!`.padEnd(50, '.'));
        await leader.append('t', batchOf(`${key}=${latest.get(key)}`, world.nowMs));
      } else if (choice < 30) {
        latest.delete(key);
        await leader.append('t', batchOf(key, world.nowMs));
      } else if (choice === 30) {
        latest.delete(key);
        await untilErased(world, await order(leader, wantedOf({ keys: [key] })));
      } else if (choice < 33) {
        leader.kill({ losesPower: choice === 31 });
        await world.when('another leader', () =>
          world.brokers.some((each) => each.isUp && each.partition?.leaderState),
        );
        await leader.start();
        await spoil(leader);
        await world.when('the ISR', async () => (await world.leader()).partition.image.isr.length === 3);
      } else if (choice < 35) for (const bucket of buckets) bucket.release();
      else if (choice < 37) await check();
      else world.brokers[random.below(3)].log?.roll();
      await world.clock.sleep(random.below(700));
    }
    isFaulty = false;
    for (const bucket of buckets) bucket.release();
    await world.clock.sleep(25_000);
    await writeSegment(world, 'last=1');
    latest.set('last', '1');
    await world.clock.sleep(45_000);
    await check();
    expect([...stale].filter((value) => isInStore(world, value))).toEqual([]);
    expect((await world.leader()).log.summarise().remote.problem).toBeUndefined();
  }),
);

test.for([false, true])('a segment that was never uploaded goes only once the start is saved, stopping: %s', (stops) =>
  withBrokers(
    {
      settings: { ...settings, 'remote.log.manager.task.interval.ms': 60_000, 'log.retention.check.interval.ms': 100 },
      topic: { ...topic, 'local.retention.bytes': -2, 'local.retention.ms': 1500, 'klamm.retention.max.ms': 1000 },
    },
    async (world, one) => {
      await one.append('t', batchOf('a=1', world.nowMs));
      if (stops) await one.broker.tiers.close().then(() => world.clock.sleep(2000));
      else await world.when('the deletion', () => one.log.segments.first.baseOffset === 1, { everyMs: 1 });
      one.kill();
      await one.start();
      await world.clock.sleep(1000);
      expect([one.log.logStartOffset, one.messages.includes('has lost')]).toEqual([1, false]);
    },
  ),
);

test("a deposed leader's unfinished upload is erased only once its offsets are in the store otherwise", () =>
  withBrokers(
    { count: 3, settings: { ...settings, 'klamm.remote.orphan.grace.ms': 3_600_000 }, topic },
    async (world, one, two) => {
      one.bucket.fault = (operation, key) => (isManifest(operation, key) ? 'hung' : undefined);
      await one.append('t', batchOf(`a=kept ${SECRET}=x`, world.nowMs));
      await world.when('the records to go up', () => isInStore(world, SECRET));
      one.kill();
      // The successor has the records in its active segment, which it has no other reason to upload.
      await two.configure('t', { 'local.retention.bytes': -2 });
      await order(await world.leader());
      await world.when('the erasure', () => !isInStore(world, SECRET));
      expect(isInStore(world, 'kept')).toBe(true);
    },
  ));

test('a follower waits for an earlier value, though its segment is replaced as the follower reads it', () =>
  withBrokers({ count: 3, settings, topic: { ...compacted, 'local.retention.bytes': -2 } }, async (world, one, two) => {
    await writeSegment(world, 'k=earlier');
    await one.append('t', taggedBatch('k=latest', { customer: '17' }, world.nowMs));
    // The leader gets no further with its own log.
    void one.partition.stored.work('retention', () => world.clock.sleep(60_000));
    two.bucket.fault = (operation, key) => {
      if (operation !== 'get' || !/\.(keys\d+|indexes)$/.test(key)) return undefined;
      two.bucket.fault = undefined;
      replaceUnchanged(world, key.slice(0, key.lastIndexOf('.')));
      return undefined;
    };
    await order(one, wantedOf({ headers: { customer: '17' } }));
    await world.clock.sleep(5000);
    expect([two.bucket.fault, isInStore(world, 'earlier'), two.has('latest')]).toEqual([undefined, true, true]);
    expect(two.messages).not.toContain('KLAMM_REMOTE_DAMAGED');
  }));

/** Does what a rewrite does that removes other records. */
function replaceUnchanged({ objects: { objects } }: VirtualWorld, oldKey: string) {
  const key = oldKey.replace(/-[\da-f]{4}([\da-f]+)$/, '-ffff$1');
  for (const [name, object] of [...objects].filter(([each]) => each.startsWith(oldKey))) {
    objects.delete(name);
    objects.set(name.replace(oldKey, key), object);
  }
  const object = objects.get(`${key}.manifest`);
  const manifest = decodeDocument<object>(object.bytes, key);
  const revised = { ...manifest, name: key.split('/').at(-1), revision: { leaderEpoch: 0, count: 2 ** 53 - 1 } };
  objects.set(`${key}.manifest`, { ...object, bytes: Buffer.from(encodeDocument(revised)) });
}

test('uploads and local retention go on while a local erasure waits for a long one in the store', () =>
  withBrokers({ settings, topic: { ...compacted, 'min.cleanable.dirty.ratio': 1 } }, async (world, one) => {
    for (const key of 'abcdefghijkl') await writeSegment(world, `${key}=1 ${SECRET}=stored`);
    one.bucket.delayMs = () => 200;
    await one.append('t', batchOf(`${SECRET}=local`, world.nowMs));
    await order(one);
    await world.clock.sleep(1000);
    await writeSegment(world, 'z=later');
    await world.when('the upload', () => isInStore(world, 'later') && !one.has('later'));
    expect(isInStore(world, 'stored')).toBe(true);
    await world.when('the erasure', () => !isInStore(world, SECRET) && !one.has(SECRET), { limitMs: 300_000 });
    one.bucket.delayMs = undefined;
    expect(await one.served()).toContain('0:a=1 2:b=1');
  }));

test.for(['the first batch', 'every batch'])(
  'a replica that has missed %s of an epoch, for compaction, takes no segment for one of a lost branch',
  (missed) => {
    // The maximum age keeps the segments from being merged.
    const unmerged = { ...compacted, 'local.retention.bytes': -2, 'klamm.retention.max.ms': 500_000 };
    return withBrokers({ count: 3, settings, topic: unmerged }, async (world, one, two, three) => {
      const handOver = async (from: VirtualBroker) => {
        await from.stop();
        await from.start();
        await world.when('the ISR', () => from.partition?.image.isr.includes(from.id));
      };
      await writeSegment(world, 'a=1');
      await three.stop();
      await handOver(one);
      await writeSegment(world, 'k=1');
      if (missed === 'every batch') await handOver(two);
      await writeSegment(world, 'k=2');
      await three.start();
      await world.when('the ISR', () => three.partition?.image.isr.length === 3);
      expect(three.log.epochs.epochAt(1)).toBe(0);
      await Promise.all([one.stop(), two.stop()]);
      expect(await world.leader()).toBe(three);
      await world.clock.sleep(3000);
      expect(three.messages).not.toMatch(/an unclean election lost|KLAMM_REMOTE/);
      expect(await three.served()).toBe('0:a=1 2:k=2');
    });
  },
);
