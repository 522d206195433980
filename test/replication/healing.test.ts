import { describe, expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FetchSpan } from '../../src/protocol/own-messages.ts';
import { buildMarker } from '../../src/record/control.ts';
import { Attribute } from '../../src/record/header.ts';
import { appendOwn } from '../../src/replication/partition.ts';
import { truncateLog } from '../../src/storage/manager/truncate.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { failWhere, fileOf, namesIn, SMALL_SEGMENTS } from '../storage/support.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, batchOfSize, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';
import { type Node, soon, startRig } from './rig.ts';
import { WholeCluster } from './whole-cluster.ts';

const flip = (disk: MemoryDisk, baseOffset: number, position = 300) => {
  const path = fileOf(baseOffset, '.log');
  const { modifiedMs } = disk.stat(path);
  withFile(disk, path, 'write', (file) => file.write([Buffer.from([~readFile(disk, path)[position]])], position));
  disk.setModified(path, modifiedMs + 1000);
  return () => disk.setModified(path, modifiedMs);
};
const shorten = (disk: MemoryDisk, baseOffset: number, sizeBytes: number) =>
  withFile(disk, fileOf(baseOffset, '.log'), 'write', (file) => file.truncate(sizeBytes));
const removeSegment = (disk: MemoryDisk, baseOffset: number) => {
  for (const kind of ['.log', '.index', '.timeindex', '.txnindex', '.snapshot']) disk.remove(fileOf(baseOffset, kind));
};
const bytesOn = ({ disk }: Node) =>
  Buffer.concat(
    namesIn(disk, '/data/t-0')
      .filter((name) => name.endsWith('.log'))
      .sort()
      .map((name) => readFile(disk, `/data/t-0/${name}`)),
  ).toString('hex');

/** Segments begin at 0, 5 and 10, and the log ends at 14. */
async function startFilled(options = {}) {
  const started = await WholeCluster.start(SMALL_SEGMENTS, options);
  const leader = await started.cluster.leader();
  for (let at = 0; at < 14; at++) await leader.append('t', batchOfSize(200, 1000 + at));
  const hosts = started.cluster.partition.replicas.map((id) => started.cluster.nodes[id - 1]);
  await soon('the flushes', () => hosts.every((node) => node.log('t').recoveryPoint === 14));
  return { ...started, sound: bytesOn(leader) };
}

const QUICK_RETENTION = { 'log.initial.task.delay.ms': 0, 'log.retention.check.interval.ms': 10 };

const HARMS: Record<string, (disk: MemoryDisk) => unknown> = {
  'a flipped byte': (disk) => flip(disk, 5),
  'a wrong leader epoch': (disk) => flip(disk, 5, 213),
  'a segment that is cut between batches': (disk) => shorten(disk, 5, 400),
  'a segment that is cut inside a batch': (disk) => shorten(disk, 5, 500),
  'no first segment': (disk) => removeSegment(disk, 0),
  'no middle segment': (disk) => removeSegment(disk, 5),
  'no last segment': (disk) => removeSegment(disk, 10),
  'half of its last segment': (disk) => shorten(disk, 10, 300),
  'no segment at all': (disk) => [0, 5, 10].map((offset) => removeSegment(disk, offset)),
  'no directory': (disk) => disk.remove('/data/t-0'),
  'a hole that a repair has filled': (disk) => flip(disk, 5) && repair(disk, '/data'),
};

describe.each(['stop', 'kill'])('after a %s', (how) => {
  test.each(Object.keys(HARMS))('a replica with %s is whole by the time that it is in sync', async (harm) => {
    const { cluster, one, three, sound } = await startFilled();
    await (how === 'stop' ? three.close() : cluster.kill(three));
    await HARMS[harm](three.disk);
    await cluster.up(three);
    await soon(
      'the news',
      () => one.partition('t').leaderState.isr.follower(3).brokerEpoch === three.broker.controller.cluster.brokerEpoch,
    );
    await cluster.inSync('1,2,3');
    expect(bytesOn(three)).toBe(sound);
    expect(namesIn(three.disk, '/data/t-0').filter((name) => /tmp|unknown/.test(name))).toEqual([]);
  });
});

test('damage in the flushed part of a segment that was being written at a kill is healed before the ISR', async () => {
  const { cluster, one, three } = await WholeCluster.start({ 'index.interval.bytes': 0, 'retention.ms': -1 });
  const write = async (first: number) => {
    for (let at = first; at < first + 5; at++) await one.append('t', batchOfSize(200, 1000 + at));
  };
  await write(0);
  await three.close();
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  await write(5);
  await cluster.kill(three);
  flip(three.disk, 0);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(bytesOn(three)).toBe(bytesOn(one));
});

test('a compacted replica gets back a segment that left no trace, and the tombstone in it', async () => {
  const { cluster, one, two, three } = await WholeCluster.start(
    { 'cleanup.policy': 'compact', 'segment.ms': 1 },
    { settings: { 'log.cleaner.enable': false } },
  );
  for (const [at, records] of ['a=1 b=1', 'a', 'c=1'].entries())
    await one.append('t', batchOf(records, 1000 * (at + 1)));
  await three.close();
  removeSegment(three.disk, 2);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  await Promise.all([one.close(), two.close()]);
  await cluster.leader();
  expect(await three.records('t')).toBe('0:a=1 1:b=1 2:a 3:c=1');
});

test('a healed replica knows the abort that was in the segment which it had lost', async () => {
  const { cluster, one, two, three } = await WholeCluster.start({ 'segment.ms': 1, 'retention.ms': -1 });
  const producer = { producerId: 7, producerEpoch: 0 };
  const nowMs = Date.now();
  const written = [
    batchOf('a=bad', nowMs - 2000, { ...producer, baseSequence: 0, attributes: Attribute.transactional }),
    buildMarker({ ...producer, commits: false, coordinatorEpoch: 0, timestamp: nowMs - 1000 }),
    batchOf('a=good', nowMs),
  ];
  for (const batch of written) await appendOwn(one.partition('t'), batch);
  await three.close();
  // Without the snapshots, loading finds a transaction that never ends.
  for (const name of namesIn(three.disk, '/data/t-0'))
    if (name.endsWith('.snapshot')) three.disk.remove(`/data/t-0/${name}`);
  removeSegment(three.disk, 1);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  await soon('the high watermark', () => three.log('t')?.highWatermark === 3);
  await Promise.all([one.close(), two.close()]);
  await cluster.leader();
  expect(await three.fetch('t', 0, { isolationLevel: 1 })).toMatchObject({
    lastStableOffset: 3,
    abortedTransactions: [{ producerId: 7, firstOffset: 0 }],
  });
});

test('a damaged replica stays out of sync, and does not lead, while no whole one is up', async () => {
  const { cluster, one, two, three, sound } = await startFilled();
  // The last to stop is the last in sync, and the second still has all that was committed.
  for (const node of [one, two, three]) await node.close();
  removeSegment(three.disk, 5);
  await cluster.up(three);
  expect(cluster.partition).toMatchObject({ leader: -1, isr: [], eligible: [2] });
  await cluster.up(two);
  await cluster.inSync('2,3');
  expect([cluster.partition.leader, bytesOn(three)]).toEqual([2, sound]);
});

test('three replicas that are each damaged elsewhere heal each other', async () => {
  const { cluster, sound } = await startFilled();
  for (const node of cluster.nodes) await node.close();
  for (const [at, node] of cluster.nodes.entries()) flip(node.disk, 5, 100 + 200 * at);
  await Promise.all(cluster.nodes.map((node) => cluster.up(node)));
  await soon('all to be whole', () => cluster.nodes.every((node) => bytesOn(node) === sound));
  await cluster.inSync('1,2,3');
  expect(await fetchAllBatches(await cluster.leader(), 't')).toHaveLength(14);
});

test('the same damage in every replica fails its reads, and stops no writes', async () => {
  const { cluster } = await startFilled();
  for (const node of cluster.nodes) await node.close();
  for (const node of cluster.nodes) flip(node.disk, 5);
  await Promise.all(cluster.nodes.map((node) => cluster.up(node)));
  await soon('all to give up', () => cluster.nodes.every((node) => !node.partition('t').needsRepair));
  await cluster.inSync('1,2,3');
  const leader = await cluster.leader();
  expect(await leader.append('t', batchOf('a=1'))).toBe(14);
  expect((await leader.fetch('t', 6)).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
});

test.each([
  ['a flipped byte', (disk) => flip(disk, 5)()],
  ['a removed segment', (disk) => removeSegment(disk, 5)],
])('the scrubber finds %s under a running leader, which is healed', async (_, harm) => {
  const { cluster, one, sound } = await startFilled({ settings: { 'klamm.log.scrub.interval.ms': 200 } });
  harm(one.disk);
  await soon('the healing', () => one.messages.includes('t-0 is healed from another copy'));
  await cluster.inSync('1,2,3');
  expect(bytesOn(one)).toBe(sound);
});

test('a wrong leader epoch in the unflushed end of a log wins no election, and is healed', async () => {
  const { cluster, one, two, three } = await startFilled({ settings: { 'klamm.log.scrub.interval.ms': 200 } });
  const sound = bytesOn(one);
  await Promise.all(cluster.nodes.map((node) => cluster.kill(node)));
  shorten(three.disk, 10, 400);
  flip(three.disk, 10, 213);
  await Promise.all([one, two, three].map((node) => cluster.up(node)));
  await soon('all to be the same', () => cluster.nodes.every((node) => bytesOn(node) === sound));
  await cluster.inSync('1,2,3');
});

test.each([13, 213, 613])(
  'a wrong leader epoch at byte %i of an unflushed log is healed before the ISR',
  async (at) => {
    const { cluster, one, three } = await WholeCluster.start({ 'retention.ms': -1 });
    for (let count = 0; count < 4; count++) await one.append('t', batchOfSize(200));
    await cluster.kill(three);
    flip(three.disk, 0, at);
    await cluster.up(three);
    await cluster.inSync('1,2,3');
    expect(bytesOn(three)).toBe(bytesOn(one));
  },
);

test('a replica whose epoch checkpoint names an epoch that never was fetches those records again', async () => {
  const { cluster, one, three } = await WholeCluster.start({ 'retention.ms': -1 });
  for (let count = 0; count < 4; count++) await one.append('t', batchOfSize(200));
  await three.close();
  writeFile(three.disk, '/data/t-0/leader-epoch-checkpoint', '0\n1\n90 0\n');
  await one.append('t', batchOfSize(200));
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(bytesOn(three)).toBe(bytesOn(one));
});

test('a first segment that is lost between its roll and its flush does not move the start', async () => {
  const { cluster, one, three } = await WholeCluster.start({ 'retention.ms': -1, 'internal.segment.bytes': 1000 });
  for (let count = 0; count < 5; count++) await one.append('t', batchOfSize(200));
  three.disk.latency = () => new Promise(() => {});
  await one.produce('t', batchOfSize(200), { acks: 1 });
  await soon('the roll', () => three.disk.stat(fileOf(5, '.log')) !== undefined);
  await cluster.kill(three);
  removeSegment(three.disk, 0);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(bytesOn(three)).toBe(bytesOn(one));
});

/** Kills the broker just before the first operation on its disk that matches. */
function killAt(cluster: WholeCluster, node: Node, pattern: RegExp) {
  return new Promise<void>((resolve) => {
    node.disk.before = (operation, path) => {
      if (node.close && pattern.test(`${operation} ${path}`)) resolve(cluster.kill(node));
    };
  });
}

test('a first segment that is lost after a kill in its roll is fetched again', async () => {
  const { cluster, one, three } = await WholeCluster.start({ 'retention.ms': -1, 'internal.segment.bytes': 1000 });
  for (let count = 0; count < 5; count++) await one.append('t', batchOfSize(200));
  const killed = killAt(cluster, three, /^write .*klamm-segments/);
  await one.produce('t', batchOfSize(200), { acks: 1 });
  await killed;
  removeSegment(three.disk, 0);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  await soon('the last batch', () => three.log('t').logEndOffset === 6);
  expect(bytesOn(three)).toBe(bytesOn(one));
});

test('a first segment that is lost after a kill in its truncation is fetched again', async () => {
  const { cluster, three, sound } = await startFilled();
  const killed = killAt(cluster, three, /^remove .*10\.log$/);
  truncateLog(three.partition('t').stored, 2).catch(() => {});
  await killed;
  removeSegment(three.disk, 0);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(bytesOn(three)).toBe(sound);
});

test('a leader heals a wrong epoch in its first batch, and the epochs that it derived from that', async () => {
  const { rig, one } = await startRig({ 'retention.ms': -1 });
  for (let count = 0; count < 3; count++) await one.append('t', batchOfSize(200));
  await rig.untilLevel('t');
  const sound = bytesOn(one);
  await rig.crash(one);
  one.disk.remove('/data/recovery-point-offset-checkpoint');
  flip(one.disk, 0, 13)();
  await rig.start(one);
  await soon('the healing', () => one.messages.includes('is healed'));
  expect([bytesOn(one), one.log('t').epochs.epochAt(0)]).toEqual([sound, 0]);
});

test('a segment that a kill has left off the list, as amid a swap, is read through before the ISR', async () => {
  const { cluster, one, three } = await startFilled();
  await three.log('t').flusher.flushAll();
  three.log('t').segments.list.replace([{ baseOffset: 0 }]);
  await cluster.kill(three);
  flip(three.disk, 0);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(bytesOn(three)).toBe(bytesOn(one));
});

test("a replica gets back what is left of a lost segment, once its leader's log starts inside that", async () => {
  const { cluster, one, two, three } = await startFilled();
  await three.close();
  removeSegment(three.disk, 5);
  await one.deleteRecords('t', 7);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(readFile(three.disk, fileOf(5, '.log'))).toEqual(readFile(two.disk, fileOf(5, '.log')).subarray(400));
});

test('a replica that has lost the records before its start does not hold their producer to an old sequence', async () => {
  const { cluster, one, two, three } = await WholeCluster.start({ 'retention.ms': -1 });
  const sent = (baseSequence: number) => batchOf('a=1', Date.now(), { producerId: 7, producerEpoch: 0, baseSequence });
  for (const sequence of [0, 1, 2]) await one.append('t', sent(sequence));
  await one.deleteRecords('t', 3);
  await cluster.kill(three);
  shorten(three.disk, 0, sent(0).length);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  await one.close();
  await two.close();
  await cluster.up(one);
  await cluster.inSync('1,3');
  await soon('the next batch', async () => (await three.produce('t', sent(3))).baseOffset === 3);
});

test('a log whose records have all been deleted wins an election against a shorter one', async () => {
  const { cluster, one, two, three } = await WholeCluster.start({ 'retention.ms': -1 }, { settings: QUICK_RETENTION });
  await one.close();
  await cluster.leader();
  await two.append('t', batchOf('a=1'));
  await cluster.up(one);
  await cluster.inSync('1,2,3');
  await one.close();
  await two.append('t', batchOf('a=2'));
  await two.configure('t', { 'retention.ms': 1 });
  await soon('the start', () => [two, three].every((node) => node.log('t').segments.first.baseOffset === 2));
  await two.configure('t', { 'retention.ms': -1 });
  await Promise.all([cluster.kill(two), cluster.kill(three)]);
  await Promise.all(cluster.nodes.map((node) => cluster.up(node)));
  expect((await cluster.leader()).log('t').logEndOffset).toBe(2);
});

test('a follower whose bytes went bad while it ran sends none of them once it leads, and is healed', async () => {
  const { cluster, one, two, sound } = await startFilled();
  flip(two.disk, 10)();
  await one.close();
  await soon('the healing', async () => {
    const { records } = await (await cluster.leader()).fetch('t', 10);
    expect(sound).toContain(records?.toString('hex') ?? '');
    return bytesOn(two) === sound;
  });
});

test('a follower that is sent a bad batch has its leader healed', async () => {
  const { cluster, one, three, sound } = await startFilled();
  await three.close();
  cluster.replaceDisk(three);
  flip(one.disk, 5)();
  await cluster.up(three);
  await soon('both to be whole', () => three.log('t') && bytesOn(three) === sound && bytesOn(one) === sound);
  await cluster.inSync('1,2,3');
});

test('a hole that was copied from a leader is healed when the replica with its records returns', async () => {
  const { cluster, one, two, three, sound } = await startFilled({ settings: { 'min.insync.replicas': 1 } });
  for (const node of [three, two, one]) await node.close();
  flip(one.disk, 5);
  await repair(one.disk, '/data');
  cluster.replaceDisk(two);
  for (const node of [one, two]) await cluster.up(node);
  await cluster.inSync('1,2');
  expect(bytesOn(two)).not.toBe(sound);
  await cluster.up(three);
  await soon('both to be whole', () => bytesOn(one) === sound && bytesOn(two) === sound);
});

test('a replica is not healed from a log that has other records there', async () => {
  const { one, two } = await startFilled();
  const request = {
    topicId: one.partition('t').topic.id,
    partition: 0,
    currentLeaderEpoch: 0,
    baseOffset: 5,
    endOffset: 7,
  };
  const codes = (change) =>
    Promise.all(
      [one, two].map(async (node) => (await node.client.send(FetchSpan, 0, { ...request, ...change })).errorCode),
    );
  expect(await codes({ lastEpoch: 0 })).toEqual([0, 0]);
  const rejected = [ErrorCode.FENCED_LEADER_EPOCH, ErrorCode.REPLICA_NOT_AVAILABLE];
  expect([await codes({ lastEpoch: 1 }), await codes({ lastEpoch: 0, endOffset: 15 })]).toEqual([rejected, rejected]);
});

test('a leader whose disk is full hands over, and is back in sync once there is room', async () => {
  const { cluster, one, two } = await startFilled();
  failWhere(one.disk, /^write .*\.log$/, 'ENOSPC');
  expect((await one.produce('t', batchOf('a=1'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  await soon('the handover', () => two.partition('t').isLeader);
  expect(await two.append('t', batchOf('a=1'))).toBe(14);
  await cluster.inSync('2,3');
  one.disk.before = () => {};
  await cluster.inSync('1,2,3');
});

test('a follower whose disk is full holds up no producer', async () => {
  const { cluster, one, three } = await startFilled({ settings: { 'replica.lag.time.max.ms': 600_000 } });
  failWhere(three.disk, /^write .*\.log$/, 'ENOSPC');
  expect(await one.append('t', batchOf('a=1'))).toBe(14);
  await cluster.inSync('1,2');
});

test('a follower that has left the ISR for a full disk still saves the records of a leader that loses its own', async () => {
  const { cluster, one, two, three } = await startFilled();
  await three.close();
  await one.append('t', batchOf('a=1'));
  failWhere(two.disk, /^write .*\.log$/, 'ENOSPC');
  await one.produce('t', batchOf('a=2'), { acks: 1 });
  await cluster.inSync('1');
  await two.close();
  await cluster.kill(one);
  shorten(one.disk, 10, 0);
  await cluster.up(one);
  expect(cluster.partition).toMatchObject({ leader: -1, eligible: [2] });
  await cluster.up(two);
  expect((await cluster.leader()).log('t').logEndOffset).toBe(15);
});

describe('where no replica that was in sync has its log', () => {
  test('an empty broker under a used node.id takes no writes, and the right one recovers all', async () => {
    const { cluster, one } = await startFilled({ replicas: [1] });
    await one.close();
    const right = cluster.replaceDisk(one);
    for (let starts = 0; starts < 2; starts++) {
      await cluster.up(one);
      const { errorCode, errorMessage } = await one.produce('t', batchOf('a=1'));
      expect([errorCode, errorMessage]).toEqual([
        ErrorCode.KAFKA_STORAGE_ERROR,
        expect.stringContaining('klamm accept-loss'),
      ]);
      await one.close();
    }
    one.disk = right;
    await cluster.up(one);
    expect(await one.append('t', batchOf('a=1'))).toBe(14);
  });

  test('a directory that was taken out of log.dirs is missed', async () => {
    const { cluster, one } = await WholeCluster.start({}, { replicas: [1], settings: { 'log.dirs': '/data,/other' } });
    await one.append('t', batchOf('a=1'));
    await one.close();
    await cluster.up(one, { 'log.dirs': '/other' });
    expect((await one.produce('t', batchOf('a=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  });

  test('a partition that has moved since the backup of etcd does not begin again where it was', async () => {
    const { cluster, one, two } = await startFilled({ replicas: [1] });
    const restoreEtcd = cluster.backUpEtcd();
    const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas: [2] }] }];
    await two.client.send(AlterPartitionReassignments, 0, { topics });
    await soon('the move', () => !one.disk.stat('/data/t-0') && two.partition('t').isLeader);
    for (const node of cluster.nodes) await node.close();
    restoreEtcd();
    for (const node of cluster.nodes) await cluster.up(node);
    expect((await cluster.klamm('accept-loss')).stdout).toContain('t-0: its directory is gone');
    expect((await one.produce('t', batchOf('a=1'))).errorCode).not.toBe(0);
  });

  test('a log that no broker had made before they all died is no loss', async () => {
    const { cluster, one } = await WholeCluster.start({});
    const killed = cluster.nodes.map((node) => killAt(cluster, node, /\/data\/u-0$/));
    const topics = [{ name: 'u', numPartitions: 1, replicationFactor: 3, assignments: [], configs: [] }];
    one.client.send(CreateTopics, 7, { topics }).catch(() => {});
    await Promise.all(killed);
    await Promise.all(cluster.nodes.map((node) => cluster.up(node)));
    const leader = await soon('a leader', () => cluster.nodes.find((node) => node.partition('u').isLeader));
    await soon('a write', async () => (await leader.produce('u', batchOf('a=1'))).baseOffset === 0);
  });

  test('three empty disks elect nobody', async () => {
    const { cluster } = await startFilled();
    for (const node of cluster.nodes) await node.close();
    for (const node of cluster.nodes) cluster.replaceDisk(node);
    for (const node of cluster.nodes) await cluster.up(node);
    const { stdout } = await cluster.klamm('accept-loss');
    expect([cluster.partition.leader, stdout]).toEqual([
      -1,
      expect.stringContaining('Lost: any records that it had from offset 0 on'),
    ]);
  });

  test('accept-loss names the loss, and the stale replica leads from far beyond it', async () => {
    const { cluster, one, two, three } = await WholeCluster.start({ 'min.insync.replicas': 1 });
    await one.append('t', batchOf('a=1 b=1'));
    await Promise.all([two.close(), three.close()]);
    await one.append('t', batchOf('c=1 d=1 e=1'));
    await one.close();
    one.disk.remove('/data/t-0');
    for (const node of [one, two]) await cluster.up(node);
    expect((await cluster.klamm('accept-loss')).stdout).toMatchInlineSnapshot(`
      "t-0: its directory is gone from /data.
        Lost: offsets 2 to 4, and any that came after them.
        Broker 3 has a replica and is down. It may have more.
        It would go on from offset 1000000005, on broker 2.

      Nothing was changed. To give up these records, add --execute.
      "
    `);
    expect(cluster.partition.leader).toBe(-1);
    expect(await cluster.klamm('accept-loss', '--execute')).toMatchObject({ exitCode: 0 });
    await cluster.up(three);
    await cluster.inSync('1,2,3');
    const leader = await cluster.leader();
    await soon('a write', async () => (await leader.produce('t', batchOf('f=1'))).errorCode === 0);
    expect(await readShorthand(await cluster.leader(), 't')).toBe('0:a=1 1:b=1 1000000005:f=1');
  });
});
