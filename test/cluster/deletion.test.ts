// Whole brokers on real sockets, with disks and an etcd in memory.
import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../src/app/start-broker.ts';
import type { BrokerContext } from '../../src/broker/context.ts';
import { type Client, connect } from '../../src/client/client.ts';
import { offsetsRetentionMs } from '../../src/groups/settings.ts';
import { brokerSource } from '../../src/insight/broker-source.ts';
import { examine } from '../../src/insight/doctor/examine.ts';
import { systemClock } from '../../src/platform/clock.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import { sweepRetention } from '../../src/storage/retention-sweep.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { MemoryEtcd } from '../support/memory-etcd.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const SETTINGS = {
  listeners: 'PLAINTEXT://127.0.0.1:0',
  'log.dirs': '/data',
  'klamm.etcd.endpoints': 'etcd:1',
  'klamm.http.listener': '127.0.0.1:0',
  'klamm.log.dir.reserve.bytes': 0,
  'replica.fetch.backoff.ms': 20,
  'replica.fetch.wait.max.ms': 100,
};
const HOUR_MS = 3_600_000;
const soon = <T>(what: string, probe: () => T | Promise<T>) => until(what, probe, { everyMs: 3 });
let seed = 0;

class Broker extends BrokerRequests {
  readonly kind = 'klamm';
  client!: Client;
  context!: BrokerContext;
  machine!: ReturnType<typeof testMachine>;
  disk = new MemoryDisk();
  port = 0;
  stop = async () => {};
  readonly id: number;
  readonly #etcd: MemoryEtcd;

  constructor(etcd: MemoryEtcd, id: number) {
    super();
    [this.#etcd, this.id] = [etcd, id];
    onTestFinished(() => this.stop());
  }

  async start(file: Settings = {}) {
    this.machine = testMachine({ seed: ++seed, clock: systemClock as never, disk: this.disk });
    const entries = Object.entries({ ...SETTINGS, 'node.id': this.id, ...file });
    const running = await startBroker({
      machine: this.machine,
      settings: new Map(entries.map(([name, value]) => [name, `${value}`])),
      descriptorLimit: 1024,
      openEtcd: this.#etcd.connect,
      beforeWork: async (context) => void Object.assign(this, { context }),
    });
    this.port = running.addresses[0].port;
    this.client = await connect({ host: '127.0.0.1', port: this.port });
    this.stop = () => {
      this.client.close();
      return running.close();
    };
  }

  /** Its disk dies at once. What it still tells etcd is undone by the restore that follows. */
  kill() {
    this.disk = this.disk.kill();
    const stopping = this.stop().catch(() => {});
    this.stop = async () => {};
    return stopping;
  }

  get partition() {
    return this.context.replicas.byName.get('t')?.partitions[0];
  }

  /** Runs retention, and gives the start of its own copy. */
  async startAfterRetention() {
    const { stored } = this.partition;
    await soon('the log to be idle', () => stored.idleLog);
    await sweepRetention(stored);
    return stored.log.startOffset;
  }

  async findings() {
    return (await examine(brokerSource(this.context))).findings.map(({ kind }) => kind);
  }
}

const inSync = (brokers: Broker[]) =>
  soon('the replicas to be in sync', () =>
    brokers.every(({ partition }) => {
      const log = partition?.stored?.log;
      return partition?.image.isr.length === brokers.length && log && log.highWatermark === log.endOffset;
    }),
  );

const leaderAmong = (brokers: Broker[]) =>
  soon('a leader', () => brokers.find(({ partition }) => partition.leadership?.isSettled));

/** Three brokers, and in `t` six records of two hours ago, each in a segment of its own. */
async function startCluster(topic: Settings = {}, files: Settings[] = []) {
  const etcd = new MemoryEtcd();
  const brokers = [1, 2, 3].map((id) => new Broker(etcd, id));
  for (const broker of brokers) await broker.start(files[broker.id - 1]);
  await brokers[0].send(...createT({ 'internal.segment.bytes': 100, ...topic }));
  await inSync(brokers);
  for (let count = 0; count < 6; count++) await brokers[0].append('t', batchOf(`k=${count}`, Date.now() - 2 * HOUR_MS));
  await soon('the copies', () => brokers.every(({ partition }) => partition.stored.log.highWatermark === 6));
  const backUp = () => {
    const keys = [...etcd.keys].filter(([, { lease }]) => !lease);
    return () => {
      etcd.keys.clear();
      for (const [key, entry] of keys) etcd.keys.set(key, entry);
    };
  };
  return { brokers, backUp };
}

function createT(settings: Settings) {
  const configs = Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));
  const assignments = [{ partitionIndex: 0, brokerIds: [1, 2, 3] }];
  const topics = [{ name: 't', numPartitions: -1, replicationFactor: -1, assignments, configs }];
  return [CreateTopics, 7, { topics, timeoutMs: 10_000 }] as const;
}

const startsOf = (brokers: Broker[]) => Promise.all(brokers.map((broker) => broker.startAfterRetention()));

test("one broker's file deletes nothing, as leader or follower, until every file says the same", async () => {
  const short = { 'log.retention.hours': 1, 'offsets.retention.minutes': 1, 'delete.topic.enable': true };
  const { brokers } = await startCluster({}, [short, { ...short, 'log.retention.bytes': 1 }, {}]);
  const [one, , three] = brokers;
  expect(await startsOf(brokers)).toEqual([0, 0, 0]);
  expect(offsetsRetentionMs(one.context.layers)).toBe(168 * HOUR_MS);
  expect((await one.settingsOf('t'))['retention.ms']).toBe(`${168 * HOUR_MS}`);
  expect(await one.findings()).toContain('brokers-disagree');
  expect(one.machine.logged.map(({ message }) => message)).toContain(
    `retention.ms is ${HOUR_MS} on this broker, but ${168 * HOUR_MS} on broker 3. Until they agree it is ${168 * HOUR_MS} on all.`,
  );

  await three.stop();
  expect(await startsOf(brokers.slice(0, 2))).toEqual([0, 0]);
  await three.start(short);
  await inSync(brokers);
  await soon('retention', async () => (await startsOf(brokers)).join() === '6,6,6');
  expect(offsetsRetentionMs(one.context.layers)).toBe(60_000);
});

test("one broker's file neither compacts a topic nor allows an unclean election", async () => {
  const reckless = { 'log.cleanup.policy': 'compact', 'unclean.leader.election.enable': true };
  const { brokers } = await startCluster({ 'min.insync.replicas': 1 }, [reckless]);
  const [one, two, three] = brokers;
  expect(one.partition.stored.log.config).toMatchObject({ compacts: false, deletes: false });
  await one.stop();
  await (await leaderAmong([two, three])).append('t', batchOf('k=6'));
  for (const broker of [two, three]) await broker.stop();
  await one.start(reckless);
  const rules = await one.context.controller.cluster.decide((draft) => draft.rulesFor(draft.image.topics.get('t'), 0));
  expect([rules.allowsUnclean, one.partition.image.leader]).toEqual([false, -1]);
});

test.for(['up to the end', 'empty'])(
  'a restore holds deletion until its release, though all were killed at once and the first to start is %s',
  async (first) => {
    const { brokers, backUp } = await startCluster({ 'retention.ms': HOUR_MS });
    const [one, two, three] = brokers;
    const restore = backUp();
    await one.configure('t', { 'retention.ms': -1 });
    await Promise.all(brokers.map((broker) => broker.kill()));
    restore();
    if (first === 'empty') two.disk = new MemoryDisk();
    for (const broker of first === 'empty' ? [two, one, three] : brokers) await broker.start();
    await inSync(brokers);
    await soon('the copies', () => brokers.every(({ partition }) => partition.stored.log.highWatermark === 6));
    expect(await startsOf(brokers)).toEqual([0, 0, 0]);
    expect(offsetsRetentionMs(three.context.layers)).toBeUndefined();
    expect(await three.findings()).toContain('deletion-held');

    const release = (...flags: string[]) =>
      runKlamm('release', '--bootstrap-server', `127.0.0.1:${two.port}`, ...flags);
    if (first === 'empty') {
      expect((await release()).stdout).toMatch(/^t +delete +1h +- +up to 6 records past retention\.ms$/m);
      expect(await startsOf(brokers)).toEqual([0, 0, 0]);
      return;
    }
    expect((await release('--execute')).stdout).toContain('The hold has ended.');
    await soon('retention', async () => (await startsOf(brokers)).join() === '6,6,6');
  },
);

test('a broker that missed the lost change deletes nothing while it is alone, nor once the restore is found', async () => {
  const { brokers, backUp } = await startCluster({ 'retention.ms': HOUR_MS });
  const [one, two, three] = brokers;
  await three.stop();
  const restore = backUp();
  await one.configure('t', { 'retention.ms': -1 });
  await Promise.all([one.kill(), two.kill()]);
  restore();
  await three.start();
  expect(await three.startAfterRetention()).toBe(0);
  for (const broker of [one, two]) await broker.start();
  await inSync(brokers);
  expect(await startsOf(brokers)).toEqual([0, 0, 0]);
});

test.for(['a second broker', 'an operator'])('after a stop of all, %s lets the first one delete again', async (who) => {
  const { brokers } = await startCluster({ 'retention.ms': HOUR_MS });
  const [one, two] = brokers;
  for (const broker of brokers.toReversed()) await broker.stop();
  await one.start();
  expect(await one.startAfterRetention()).toBe(0);
  if (who === 'an operator') await runKlamm('release', '--execute', '--bootstrap-server', `127.0.0.1:${one.port}`);
  else await two.start();
  await soon('retention', async () => (await one.startAfterRetention()) === 6);
});

test('DeleteRecords holds when all are killed at once, and etcd is restored to before it', async () => {
  const { brokers, backUp } = await startCluster({ 'internal.segment.bytes': 10_000 });
  const [one, two, three] = brokers;
  const restore = backUp();
  expect(await one.deleteRecords('t', 4)).toMatchObject({ errorCode: 0 });
  await Promise.all(brokers.map((broker) => broker.kill()));
  restore();
  for (const broker of [two, three]) await broker.start();
  expect([two, three].map(({ partition }) => partition.stored.log.startOffset)).toEqual([4, 4]);
});

test.for([
  [4, '4:k=4 5:k=5 6:k=new'],
  [7, '7:k=new'],
] as const)('DeleteRecords at %i binds a replica that was down, and is elected uncleanly', async ([offset, left]) => {
  const { brokers } = await startCluster({ 'min.insync.replicas': 1 });
  const [one, two, three] = brokers;
  await three.stop();
  await one.append('t', batchOf('k=6 k=7'));
  expect(await one.deleteRecords('t', offset)).toMatchObject({ errorCode: 0 });
  for (const broker of [one, two]) await broker.stop();
  await three.start();
  const topicPartitions = [{ topic: 't', partitions: [0] }];
  await three.send(ElectLeaders, 2, { electionType: 1, topicPartitions, timeoutMs: 10_000 });
  await leaderAmong([three]);
  expect(await three.startOffset('t')).toBe(offset);
  await three.append('t', batchOf('k=new'));
  expect(await readShorthand(three, 't')).toBe(left);
});

test('a leader that restarts below min.insync.replicas tells consumers where its log ends', async () => {
  const { brokers } = await startCluster({ 'min.insync.replicas': 2 });
  const [one, two, three] = brokers;
  for (const broker of [two, three]) await broker.stop();
  await soon('the followers to leave', () => one.partition.image.isr.length === 1);
  expect(await one.produce('t', batchOf('k=6'), { acks: 1 })).toMatchObject({ errorCode: 0 });
  for (let restarts = 0; restarts < 2; restarts++) {
    await one.stop();
    await one.start();
    await soon('the leader', () => one.partition.isLeader);
    expect(await one.fetch('t', 6)).toMatchObject({ errorCode: 0, highWatermark: 6, records: Buffer.alloc(0) });
    expect(await one.endOffset('t')).toBe(6);
  }
});
