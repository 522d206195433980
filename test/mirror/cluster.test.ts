// Three brokers follow a source on a virtual clock, while brokers on both sides are killed and lose power.
import '../../src/mirror/mirrors.ts';
import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { PutMirror, StopMirror } from '../../src/protocol/mirror-messages.ts';
import { TIERED, VirtualBroker, withBrokers } from '../max-age/virtual-brokers.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';
import { committedOffset, contentsOf } from './support.ts';

const SEEDS = Array.from({ length: Number(process.env.KLAMM_SEEDS ?? 6) }, (_, seed) => seed);
const ALONE = { 'klamm.etcd.endpoints': '', 'remote.log.storage.system.enable': false, 'klamm.remote.url': '' };
const SETTINGS = { 'offsets.topic.num.partitions': 2, 'default.replication.factor': 3 };
const SMALL_SEGMENTS = [{ name: 'internal.segment.bytes', value: '400' }];

test.each(SEEDS)('the copy ends equal to its source, and its producers are its own, with seed %i', (seed) =>
  withBrokers({ count: 3, settings: { ...SETTINGS, ...TIERED } }, async (world, ...brokers) => {
    const random = seededRandom(seed);
    const source = new VirtualBroker(9, world);
    await source.start(ALONE);
    const topics = [{ name: 'm', numPartitions: 1, replicationFactor: 1, configs: SMALL_SEGMENTS }];
    await source.send(CreateTopics, 7, { topics, timeoutMs: 1000 });
    const found = async (what: string, isIt: (broker: VirtualBroker) => unknown) => {
      await world.when(what, () => brokers.some((each) => each.isUp && isIt(each)));
      return brokers.find((each) => each.isUp && isIt(each));
    };
    const controller = () => found('a controller', ({ broker, id }) => broker.controller.cluster.controllerId === id);
    const leader = () =>
      found('a leader', ({ broker }) => broker.replicas.byName.get('m')?.partitions[0]?.leaderState?.knowsEnd);
    const put = await (await controller()).send(PutMirror, 0, {
      name: 'old',
      source: 'b9:9092',
      include: 'm',
      properties: null,
    });
    expect(put.errorMessage).toBeNull();
    if (seed % 2) {
      const configs = { 'remote.storage.enable': true, 'local.retention.bytes': 500 };
      await (await controller()).configure('m', configs);
    }

    const producer = { producerId: 0, producerEpoch: 0 };
    let endOffset = 0;
    for (let step = 0; step < 40; step++) {
      await source.append('m', batchOf(`a=${step} b=${step}`, world.nowMs, { ...producer, baseSequence: endOffset }));
      endOffset += 2;
      const dice = random.below(12);
      const down = brokers.find(({ isUp }) => !isUp);
      if (dice === 0) await source.deleteRecords('m', endOffset - random.below(Math.min(endOffset, 9)));
      else if (dice === 1) {
        source.kill({ losesPower: true });
        await source.start(ALONE);
      } else if (dice < 5 && down) await down.start();
      else if (dice < 4) (await leader()).kill({ losesPower: dice === 2 });
      await world.clock.sleep(random.below(3) === 0 ? random.below(5000) : random.below(10));
    }
    await source.send(FindCoordinator, 3, { key: 'g' });
    const offsets = [{ name: 'm', partitions: [{ partitionIndex: 0, committedOffset: endOffset }] }];
    await source.send(OffsetCommit, 8, { groupId: 'g', topics: offsets });
    await brokers.find(({ isUp }) => !isUp)?.start();
    await world.when(
      'the stop',
      async () => (await (await controller()).send(StopMirror, 0, { name: 'old' })).isStopped,
      {
        everyMs: 200,
      },
    );
    await world.clock.sleep(100);
    const wanted = await contentsOf(source, 'm');
    expect(await contentsOf(await leader(), 'm')).toEqual(wanted);
    const commits = await Promise.all(brokers.map((each) => committedOffset(each, 'g', 'm')));
    expect(commits).toContain(endOffset);
    for (const broker of brokers) expect(await broker.newProducerId()).toBeGreaterThan(2 ** 32);

    // The next leader has the source's producer from its own copy of the log.
    await world.when(
      'all in sync',
      async () => (await leader()).broker.controller.image.topics.get('m').partitions[0].isr.length === 3,
    );
    const own = batchOf('a=own b=own', world.nowMs, { ...producer, baseSequence: 0 });
    for (const _ of [1, 2]) {
      const first = await leader();
      await world.when('the write', async () => (await first.produce('m', own)).errorCode === ErrorCode.NONE);
      expect([await first.append('m', own), await first.endOffset('m')]).toEqual([endOffset, endOffset + 2]);
      if (brokers.every(({ isUp }) => isUp)) first.kill();
    }
  }),
);
