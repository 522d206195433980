import { expect, test } from 'vitest';
import { offsetsRetentionMs } from '../../src/coordinator/group/config.ts';
import { renderMetrics } from '../../src/metrics/families.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import { brokerSource } from '../../src/reports/source/broker.ts';
import { checkRetention } from '../../src/storage/manager/stored-log.ts';
import { type Node, soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import type { Settings } from '../support/broker-requests.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const HOUR_MS = 3_600_000;

/** Runs retention, and gives the start of the broker's own copy. */
async function startAfterRetention(node: Node) {
  const { stored } = node.partition('t');
  await soon('the log to be idle', () => stored.idleLog);
  await checkRetention(stored);
  return stored.log.localLogStartOffset;
}

const startsOf = (nodes: Node[]) => Promise.all(nodes.map(startAfterRetention));
const findingsOf = async ({ broker }: Node) => (await examine(brokerSource(broker))).findings.map(({ kind }) => kind);
const untilCopied = (nodes: Node[]) =>
  soon('the copies', () =>
    nodes.every((node) => node.partition('t').image.isr.length === 3 && node.log('t')?.highWatermark === 6),
  );

/** Three brokers, and in `t` six records of two hours ago, each in a segment of its own. */
async function startCluster(topic: Settings = {}, files: Settings[] = []) {
  const { cluster, one } = await WholeCluster.start({ 'internal.segment.bytes': 100, ...topic });
  const brokers = cluster.nodes;
  for (let count = 0; count < 6; count++) await one.append('t', batchOf(`k=${count}`, Date.now() - 2 * HOUR_MS));
  await untilCopied(brokers);
  for (const [index, file] of files.entries()) {
    await brokers[index].close();
    await cluster.up(brokers[index], file);
    await untilCopied(brokers);
  }
  return { cluster, brokers };
}

test("one broker's file deletes nothing, as leader or follower, until every file says the same", async () => {
  const short = { 'log.retention.hours': 1, 'offsets.retention.minutes': 1 };
  const { cluster, brokers } = await startCluster({}, [short, { ...short, 'log.retention.bytes': 1 }]);
  const [one, , three] = brokers;
  await one.send(ElectLeaders, 2, { electionType: 0, topicPartitions: null, timeoutMs: 10_000 });
  expect((await cluster.leader()).id).toBe(1);
  expect(await startsOf(brokers)).toEqual([0, 0, 0]);
  expect(offsetsRetentionMs(one.broker.layers)).toBe(168 * HOUR_MS);
  expect((await one.configsOf('t'))['retention.ms']).toBe(`${168 * HOUR_MS}`);
  expect(await findingsOf(one)).toContain('brokers-disagree');
  expect(one.messages).toContain(
    `retention.ms is ${HOUR_MS} on this broker, but ${168 * HOUR_MS} on broker 3. Until they agree it is ${168 * HOUR_MS} on all.`,
  );

  await three.close();
  expect(await startsOf(brokers.slice(0, 2))).toEqual([0, 0]);
  await cluster.up(three, short);
  await untilCopied(brokers);
  await soon('retention', async () => (await startsOf(brokers)).join() === '6,6,6');
  expect(offsetsRetentionMs(one.broker.layers)).toBe(60_000);
});

test("one broker's file neither compacts a topic nor allows an unclean election", async () => {
  const reckless = { 'log.cleanup.policy': 'compact', 'unclean.leader.election.enable': true };
  const { cluster, brokers } = await startCluster({ 'min.insync.replicas': 1 }, [reckless]);
  const [one, two, three] = brokers;
  expect(one.partition('t').stored.log.config).toMatchObject({ compacts: false, deletes: false });
  await one.close();
  await (await cluster.leader()).append('t', batchOf('k=6'));
  for (const broker of [two, three]) await broker.close();
  await cluster.up(one, reckless);
  const rules = await one.broker.controller.cluster.decide((draft) => draft.rulesFor(draft.image.topics.get('t'), 0));
  expect([rules.allowsUnclean, one.partition('t').image.leader]).toEqual([false, -1]);
});

test.for(['up to the end', 'empty'])(
  'a restore holds deletion until its release, though all were killed at once and the first to start is %s',
  async (first) => {
    const { cluster, brokers } = await startCluster({ 'retention.ms': HOUR_MS });
    const [one, two, three] = brokers;
    const restore = cluster.backUpEtcd();
    await one.configure('t', { 'retention.ms': -1 });
    await Promise.all(brokers.map((broker) => cluster.kill(broker)));
    restore();
    if (first === 'empty') cluster.replaceDisk(two);
    for (const broker of first === 'empty' ? [two, one, three] : brokers) await cluster.up(broker);
    await untilCopied(brokers);
    expect(await startsOf(brokers)).toEqual([0, 0, 0]);
    expect(offsetsRetentionMs(three.broker.layers)).toBeUndefined();
    expect(await findingsOf(three)).toContain('deletion-held');
    let metrics = '';
    for await (const piece of renderMetrics(three.broker)) metrics += piece;
    expect(metrics).toMatch(/^klamm_deletion_held 1$/m);
    expect(three.messages).toContain('Deletion is on hold (klamm.deletion.hold)');

    if (first === 'empty') {
      expect((await cluster.klamm('release')).stdout).toMatch(
        /^t +delete +1h +- +up to 6 records past retention\.ms$/m,
      );
      expect(await startsOf(brokers)).toEqual([0, 0, 0]);
      return;
    }
    expect((await cluster.klamm('release', '--execute')).stdout).toContain('The hold has ended.');
    await soon('retention', async () => (await startsOf(brokers)).join() === '6,6,6');
  },
);

test('a broker that missed the lost change deletes nothing while it is alone, nor once the restore is found', async () => {
  const { cluster, brokers } = await startCluster({ 'retention.ms': HOUR_MS });
  const [one, two, three] = brokers;
  await three.close();
  const restore = cluster.backUpEtcd();
  await one.configure('t', { 'retention.ms': -1 });
  await Promise.all([cluster.kill(one), cluster.kill(two)]);
  restore();
  await cluster.up(three);
  expect(await startAfterRetention(three)).toBe(0);
  for (const broker of [one, two]) await cluster.up(broker);
  await untilCopied(brokers);
  expect(await startsOf(brokers)).toEqual([0, 0, 0]);
});

test.for(['a second broker', 'an operator'])('after a stop of all, %s lets the first one delete again', async (who) => {
  const { cluster, brokers } = await startCluster({ 'retention.ms': HOUR_MS });
  const [one, two] = brokers;
  for (const broker of brokers.toReversed()) await broker.close();
  await cluster.up(one);
  expect(await startAfterRetention(one)).toBe(0);
  if (who === 'an operator') await cluster.klamm('release', '--execute');
  else await cluster.up(two);
  await soon('retention', async () => (await startAfterRetention(one)) === 6);
});

test('DeleteRecords holds when all are killed at once, and etcd is restored to before it', async () => {
  const { cluster, brokers } = await startCluster({ 'internal.segment.bytes': 10_000 });
  const [one, two, three] = brokers;
  const restore = cluster.backUpEtcd();
  expect(await one.deleteRecords('t', 4)).toMatchObject({ errorCode: 0 });
  await Promise.all(brokers.map((broker) => cluster.kill(broker)));
  restore();
  for (const broker of [two, three]) await cluster.up(broker);
  expect([two, three].map((node) => node.log('t').localLogStartOffset)).toEqual([4, 4]);
});

test.for([
  [4, '4:k=4 5:k=5 6:k=new'],
  [7, '7:k=new'],
] as const)('DeleteRecords at %i binds a replica that was down, and is elected uncleanly', async ([offset, left]) => {
  const { cluster, brokers } = await startCluster({ 'min.insync.replicas': 1 });
  const [one, two, three] = brokers;
  await three.close();
  await one.append('t', batchOf('k=6 k=7'));
  expect(await one.deleteRecords('t', offset)).toMatchObject({ errorCode: 0 });
  for (const broker of [one, two]) await broker.close();
  await cluster.up(three);
  const topicPartitions = [{ topic: 't', partitions: [0] }];
  await three.send(ElectLeaders, 2, { electionType: 1, topicPartitions, timeoutMs: 10_000 });
  await cluster.leader();
  expect(await three.startOffset('t')).toBe(offset);
  await three.append('t', batchOf('k=new'));
  expect(await readShorthand(three, 't')).toBe(left);
});

test('a leader that restarts below min.insync.replicas tells consumers where its log ends', async () => {
  const { cluster, brokers } = await startCluster({ 'min.insync.replicas': 2 });
  const [one, two, three] = brokers;
  for (const broker of [two, three]) await broker.close();
  await soon('the followers to leave', () => one.partition('t').image.isr.length === 1);
  expect(await one.produce('t', batchOf('k=6'), { acks: 1 })).toMatchObject({ errorCode: 0 });
  for (let restarts = 0; restarts < 2; restarts++) {
    await one.close();
    await cluster.up(one);
    await soon('the leader', () => one.partition('t').isLeader);
    expect(await one.fetch('t', 6)).toMatchObject({ errorCode: 0, highWatermark: 6, records: Buffer.alloc(0) });
    expect(await one.endOffset('t')).toBe(6);
  }
});
