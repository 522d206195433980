import { expect, it } from 'vitest';
import { knownPlaces } from '../../src/metadata/backup-places.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { leaveCluster } from '../../src/tools/migrate/move.ts';
import { type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { PROTOCOLS, type Protocol, readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { backUp, restored, restoreOnto, spareBroker, startProcess, survey, URL } from './commands.ts';

const TOPICS = ['a', 'b', 'c'];

/** Each broker leads one topic. */
async function spread(world: VirtualWorld) {
  const topics = TOPICS.map((name, at) => {
    const assignments = [{ partitionIndex: 0, brokerIds: [0, 1, 2].map((step) => 1 + ((at + step) % 3)) }];
    return { name, numPartitions: -1, replicationFactor: -1, assignments };
  });
  await world.brokers[0].send(CreateTopics, 7, { timeoutMs: 60_000, topics });
  await world.clock.sleep(500);
}

const endsOf = (broker: VirtualBroker) => Promise.all(TOPICS.map((topic) => broker.endOffset(topic)));

it('cuts three brokers at one instant, however late the requests reach each', () =>
  withBrokers({ count: 3 }, async (world, ...brokers) => {
    await spread(world);
    let isOver = false;
    // Each record is written only once the one before it has been acknowledged, by another broker.
    const writing = (async () => {
      for (let count = 0; !isOver; count++) {
        await brokers[count % 3].append(TOPICS[count % 3], batchOf('k=v', world.nowMs));
        await world.clock.sleep(10);
      }
    })();
    for (const slow of ['b1', 'b2', 'b3']) {
      world.network.delayMs = (from, to) => (from.startsWith('command') && to === slow ? 60 : 0);
      await backUp(world);
    }
    isOver = true;
    await writing;
    for (const backupId of ['1', '2', '3']) {
      const [a, b, c] = await endsOf(await restored(world, { backupId }));
      expect(c).toBeGreaterThan(3);
      expect([a >= b, b >= c, a - c <= 1]).toEqual([true, true, true]);
    }
  }));

it('goes on through the loss of a leader, and begins a new cluster', () =>
  withBrokers({ count: 3, settings: { 'min.insync.replicas': 2 } }, async (world, ...brokers) => {
    await spread(world);
    for (const [at, topic] of TOPICS.entries()) await brokers[at].append(topic, batchOf(`${topic}=1`, world.nowMs));
    await backUp(world, { before: (request) => request === 'Fetch b' && brokers[1].isUp && brokers[1].kill() });

    const inUse = { 'klamm.etcd.endpoints': 'etcd:2379' };
    await expect(restoreOnto(world, spareBroker(world, inUse))).rejects.toThrow('and a restore begins a new one');
    for (const broker of brokers) if (broker.isUp) broker.kill();
    Object.assign(world, { etcd: new MemoryEtcd(world.clock) });
    const first = spareBroker(world, inUse, 11);
    const { clusterId } = await restoreOnto(world, first);
    const second = spareBroker(world, inUse, 12);
    await Promise.all([first.start(), second.start()]);
    await world.when('a leader', () => first.broker.replicas.byName.get('b').partitions[0].leaderState);
    expect(await Promise.all(TOPICS.map((topic) => readShorthand(first, topic)))).toEqual(['0:a=1', '0:b=1', '0:c=1']);
    expect(second.broker.clusterId).toBe(clusterId);
    expect(first.messages).not.toMatch(/lost|missing/);

    // Its erasures still have to reach the backups, also once it is a single node.
    for (const broker of [second, first]) await broker.stop();
    const settings = new Map(Object.entries({ ...inUse, 'log.dirs': '/data', 'node.id': '11' }));
    await leaveCluster(startProcess(world, first.disk).machine, { settings, isDryRun: false, acceptsLoss: false });
    await first.start({ 'klamm.etcd.endpoints': '' });
    expect(knownPlaces(first.broker.controller.image)).toMatchObject([{ url: URL }]);
  }));

it("has the controller's broker take the scheduled backups, and another once that is gone", () =>
  withBrokers(
    { count: 3, settings: { 'klamm.backup.url': URL, 'klamm.backup.interval.ms': 5000 } },
    async (world, ...brokers) => {
      await spread(world);
      for (const [at, topic] of TOPICS.entries()) await brokers[at].append(topic, batchOf('k=v', world.nowMs));
      await world.clock.sleep(7000);
      expect(brokers.filter(({ messages }) => messages.includes(`is in ${URL}`))).toHaveLength(1);
      const { length } = await survey(world);
      brokers[brokers[0].broker.controller.cluster.controllerId - 1].kill();
      await world.when('a backup', async () => (await survey(world)).length > length, { everyMs: 2000 });
      expect(await endsOf(await restored(world))).toEqual([1, 1, 1]);
    },
  ));

it.each([1, 2])(
  'has each transaction whole or not at all at any moment, though the clocks differ (seed %d)',
  (seed) => {
    const settings = { 'transaction.state.log.num.partitions': 1 };
    return withBrokers({ count: 3, settings, skewsMs: [0, 15, -15] }, async (world, ...brokers) => {
      await spread(world);
      await brokers[0].send(FindCoordinator, 4, { keyType: 1, coordinatorKeys: ['x'] });
      await world.clock.sleep(500);
      const random = seededRandom(seed);
      world.network.delayMs = () => random.below(6);
      const leaderOf = (topic: string) =>
        brokers[brokers[0].broker.controller.image.topics.get(topic).partitions[0].leader - 1];
      const send = (api, version, body) =>
        leaderOf(body.topicData?.[0].name ?? '__transaction_state').send(api, version, body);
      const router = Object.create(brokers[0], { send: { value: send } });
      const commits: { value: string; askedMs: number; doneMs: number }[] = [];
      const transact = async (protocol: Protocol) => {
        const producer = await TransactionalProducer.start(router, protocol, protocol);
        for (let count = 0; count < 8; count++) {
          const value = `${protocol}${count}`;
          for (const topic of TOPICS) {
            const timestamp = world.nowMs + random.pick([0, 0, -500, 500]);
            expect((await producer.write(topic, `k=${value}`, { timestamp })).errorCode).toBe(0);
          }
          const [how, askedMs] = [random.pick(['commit', 'commit', 'abort'] as const), world.nowMs];
          expect((await producer.end(how)).errorCode).toBe(0);
          if (how === 'commit') commits.push({ value, askedMs, doneMs: world.nowMs });
        }
      };
      await Promise.all([...PROTOCOLS.map(transact), world.clock.sleep(300).then(() => backUp(world))]);
      await world.clock.sleep(100);
      await backUp(world);
      for (const { askedMs } of commits) {
        const toTimeMs = askedMs + random.below(50) - 15;
        const copy = await restored(world, { toTimeMs });
        const valuesIn = async (topic: string) => (await readCommitted(copy, topic)).match(/(?<==)\w+/g)?.sort() ?? [];
        const [first, ...others] = await Promise.all(TOPICS.map(valuesIn));
        expect(others).toEqual([first, first]);
        const due = commits.flatMap(({ value, doneMs }) => (doneMs + 15 <= toTimeMs ? value : []));
        const allowed = commits.flatMap(({ value, askedMs }) => (askedMs - 15 <= toTimeMs ? value : []));
        expect(first).toEqual(expect.arrayContaining(due));
        expect(allowed).toEqual(expect.arrayContaining(first));
        copy.kill();
      }
    });
  },
);
