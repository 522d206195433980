// AlterReplicaLogDirs, on whole brokers and a virtual clock.
import { expect, test } from 'vitest';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { AlterReplicaLogDirs } from '../../src/protocol/messages/alter-replica-log-dirs.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { order, wantedOf } from '../erasure/support.ts';
import { TIERED, withBrokers } from '../max-age/virtual-brokers.ts';
import { failWhere, namesIn } from '../storage/support.ts';
import { filesWith } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';

const RATE = 'replica.alter.log.dirs.io.max.bytes.per.second';
const settings = { 'log.dirs': '/data,/other' };
const topic = { 'internal.segment.bytes': 400 };

async function move(broker, path, name = 't', index = 0) {
  const dirs = [{ path, topics: [{ name, partitions: [index] }] }];
  return (await broker.send(AlterReplicaLogDirs, 2, { dirs })).results[0].partitions[0].errorCode;
}

const copiesIn = ({ disk }, path) => namesIn(disk.view(), path).filter((name) => name.startsWith('t-0'));
const untilIn = (world, broker, path) => world.when('the move', () => broker.log?.dir === `${path}/t-0`);

/** Writes as a client does, which retries while the log changes its place. */
async function write(world, broker, count, written = []) {
  for (let left = count; left > 0; left--) {
    const shorthand = `k${written.length}=value-${written.length}`;
    const fields = { producerId: 7, producerEpoch: 0, baseSequence: written.length };
    const batch = batchOf(shorthand, world.nowMs, fields);
    await world.when('a write', async () => (await broker.produce('t', batch)).errorCode === 0);
    written.push(`${written.length}:${shorthand}`);
  }
  return written;
}

test.for([1, 3])('the logs of %d brokers move there and back under writes, and lose nothing', (count) =>
  withBrokers({ count, settings, topic }, async (world, one, ...others) => {
    const written = await write(world, one, 20);
    // A start warns of the test's plaintext listener.
    for (const { machine } of world.brokers) machine.logged.length = 0;
    for (const path of ['/other', '/data', '/other']) {
      for (const broker of world.brokers) expect(await move(broker, path)).toBe(0);
      await write(world, one, 30, written);
      for (const broker of world.brokers) await untilIn(world, broker, path);
    }
    await world.clock.sleep(1000);
    expect(await one.served()).toBe(written.join(' '));
    for (const broker of world.brokers) {
      expect([copiesIn(broker, '/data'), copiesIn(broker, '/other')]).toEqual([[], ['t-0']]);
      expect(broker.machine.logged.filter(({ level }) => level !== 'info')).toEqual([]);
    }
    await one.stop();
    // Only the metadata log, which is elsewhere, is remarked on.
    expect(verify(one.disk, '/other').findings.map(({ path }) => path)).toEqual(['/other/__cluster_metadata-0']);
    if (others.length === 0) await one.start();
    expect(await (await world.leader()).served()).toBe(written.join(' '));
  }),
);

test('a kill or a loss of power at any step leaves one whole log', async () => {
  const places = new Set();
  for (let step = 0, hasCrashed = true; hasCrashed && step < 500; step++) {
    await withBrokers({ settings, topic }, async (world, one) => {
      const written = await write(world, one, 7);
      await one.deleteRecords('t', 1);
      let [left, crashed] = [step >> 1, undefined];
      one.disk.before = (operation) => {
        if (/^(rename|remove|sync)/.test(operation) && left-- === 0)
          crashed = step % 2 ? one.disk.kill() : one.disk.losePower(seededRandom(step));
      };
      await move(one, '/other');
      await world.clock.sleep(1000);
      hasCrashed = crashed !== undefined;
      one.kill();
      if (crashed) one.disk = crashed;
      await one.start();
      await world.clock.sleep(100);
      expect(await one.served(), `step ${step}`).toBe(written.slice(1).join(' '));
      expect([...copiesIn(one, '/data'), ...copiesIn(one, '/other')], `step ${step}`).toEqual(['t-0']);
      places.add(one.log.dir);
    });
  }
  expect(places.size).toBe(2);
});

test('a throttled move is listed as a future replica, and a move to where the log is ends it', () =>
  withBrokers({ settings: { ...settings, [RATE]: 100 }, topic }, async (world, one) => {
    await write(world, one, 20);
    await move(one, '/other');
    await world.clock.sleep(5000);
    const listed = async () => (await one.send(DescribeLogDirs, 4, { topics: null })).results[1].topics;
    const [{ partitionSize, offsetLag, isFutureKey }] = (await listed())[0].partitions;
    expect([isFutureKey, offsetLag > 0 && offsetLag < 20, partitionSize < 1200]).toEqual([true, true, true]);
    await move(one, '/data');
    await world.clock.sleep(1000);
    expect([await listed(), copiesIn(one, '/other')]).toEqual([[], []]);
    await move(one, '/other');
    await one.configureBroker({ [RATE]: 1_000_000 }, '1');
    await world.clock.sleep(1000);
    expect(one.log.dir).toBe('/other/t-0');
  }));

test('a log that is closed for the last step of its move is neither left out nor called offline', () =>
  withBrokers({ settings, topic }, async (world, one) => {
    await write(world, one, 20);
    one.disk.latency = () => world.clock.sleep(20);
    const untilClosed = () => world.when('the last step', () => !one.log?.isUsable, { everyMs: 5 });
    await move(one, '/other');
    await untilClosed();
    const { results } = await one.send(DescribeLogDirs, 4, { topics: [{ topic: 't', partitions: [0] }] });
    const isFuture = results.map(({ topics }) => topics[0]?.partitions[0].isFutureKey);
    expect(isFuture).toEqual([undefined, false]);
    await move(one, '/data');
    await untilClosed();
    expect(await move(one, '/data')).toBe(0);
    await untilIn(world, one, '/data');
  }));

test("an erasure reaches the copy, and so does a topic's deletion", () =>
  withBrokers({ settings: { ...settings, [RATE]: 50 }, topic }, async (world, one) => {
    await write(world, one, 20);
    await move(one, '/other');
    await world.when('the copy', () => filesWith(one.disk.view(), 'value-2', '/other').length > 0);
    await order(one, wantedOf({ keys: ['k2'] }));
    await world.clock.sleep(1000);
    expect(filesWith(one.disk.view(), 'value-2', '/other')).toEqual([]);
    await one.deleteTopic('t');
    await world.clock.sleep(1000);
    expect(copiesIn(one, '/other')).toEqual([]);
  }));

test('a tiered log takes its remote part and its maximum age along', () => {
  const tiered = {
    ...topic,
    'remote.storage.enable': true,
    'local.retention.ms': 1,
    'klamm.retention.max.ms': 600_000,
  };
  return withBrokers({ settings: { ...settings, ...TIERED }, topic: tiered }, async (world, one) => {
    const written = await write(world, one, 20);
    await world.when('the uploads', () => one.log.localLogStartOffset === 20, { limitMs: 400_000, everyMs: 1000 });
    await move(one, '/other');
    await untilIn(world, one, '/other');
    await write(world, one, 1, written);
    expect(await one.served()).toBe(written.join(' '));
    await world.clock.sleep(610_000);
    expect(world.storeContents() + one.contents('/other')).not.toContain('value-');
  });
});

test.for([/^write \/other\/.*\.log$/, /^write \/other\/.*partition.metadata$/, /^rename \/other/])(
  'a log stays in service where it was if there is no room at %s',
  (pattern) =>
    withBrokers({ settings, topic }, async (world, one) => {
      const written = await write(world, one, 10);
      failWhere(one.disk, pattern, 'ENOSPC');
      await move(one, '/other');
      await world.when('the failure', () => one.messages.includes('t-0 was not moved to /other'));
      await write(world, one, 1, written);
      expect(await one.served()).toBe(written.join(' '));
      expect([one.log.dir, copiesIn(one, '/other')]).toEqual(['/data/t-0', []]);
    }),
);

// These codes are Kafka 4.4's.
test('says why it does not move a replica', () =>
  withBrokers({ settings: { ...settings, 'cordoned.log.dirs': '/other' } }, async (_world, one) => {
    const asked = [['/none'], ['/other/'], ['/other'], ['/data'], ['/data', 't', 5], ['/data', 'u'], ['/none', 'u']];
    expect(await Promise.all(asked.map((each) => move(one, ...each)))).toEqual([57, 57, 39, 0, 3, 3, 57]);
  }));

test('a replica that is assigned later is made in the directory that was named for it', () =>
  withBrokers({ count: 3, settings, topic }, async (world, one, _two, three) => {
    const assign = (replicas) => {
      const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas }] }];
      return one.send(AlterPartitionReassignments, 0, { topics });
    };
    await assign([1, 2]);
    await world.when('the replica to go', () => !three.log);
    expect(await move(three, '/other')).toBe(9);
    await assign([1, 2, 3]);
    await world.when('the replica', () => three.log);
    expect(three.log.dir).toBe('/other/t-0');
  }));
