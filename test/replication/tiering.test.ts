import { expect, test } from 'vitest';
import { openTiers } from '../../src/app/open-tiers.ts';
import { restore } from '../../src/app/restore/restore.ts';
import { resolveRemoteConfig } from '../../src/config/remote-config.ts';
import { systemClock } from '../../src/platform/clock.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { Time } from '../support/broker-requests.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, batchOfSize, fetchAllBatches } from '../support/wire-batches.ts';
import { BROKER, Rig as Store, TIERED } from '../tiering/rig.ts';
import { type Node, Rig, soon } from './rig.ts';

const SETTINGS = { ...BROKER, 'remote.log.manager.task.interval.ms': 10, 'log.retention.check.interval.ms': 10 };
const sent = (sequence: number) =>
  batchOf('a=1', Date.now(), { producerId: 7, producerEpoch: 0, baseSequence: sequence });

async function start(replicas: number[]) {
  const [rig, store] = [new Rig(SETTINGS), new Store()];
  rig.extend = async ({ broker, machine }, context) => {
    Object.assign(broker, { clusterId: 'cluster', metadataDirectoryId: `directory-${broker.config.nodeId}` });
    const openIo = (config) => store.io(machine, config) as never;
    const tiers = await openTiers({
      machine: context,
      broker,
      config: resolveRemoteConfig(broker.layers),
      directory: '/data',
      openIo,
    });
    Object.assign(broker, { tiers });
    return () => tiers.close();
  };
  const [one, two, three] = await rig.open();
  await rig.createTopic('t', TIERED, [replicas]);
  const fill = async (node: Node, count: number) => {
    for (let at = 0; at < count; at++) await node.append('t', batchOfSize(200, Date.now()));
  };
  const untilLocalFrom = (node: Node, offset: number) =>
    soon(`${node.id} to hold only offsets from ${offset}`, () => node.log('t')?.startOffset === offset);
  const manifests = () =>
    store.segmentObjects().flatMap((name) => (name.endsWith('.manifest') ? name.slice(0, -9) : []));
  const countOn = async (node: Node) => {
    await soon('the leader', async () => (await node.listOffset('t', Time.latest)).errorCode === 0);
    return (await fetchAllBatches(node, 't')).length;
  };
  return { rig, store, one, two, three, fill, untilLocalFrom, manifests, countOn };
}

test('uploads from the leader alone, and has a new leader whose segments end elsewhere carry on', async () => {
  const { rig, one, two, three, fill, untilLocalFrom, manifests, countOn } = await start([1, 2, 3]);
  await fill(one, 2);
  two.log('t').roll();
  await fill(one, 9);
  await Promise.all([untilLocalFrom(one, 10), untilLocalFrom(two, 7), untilLocalFrom(three, 10)]);
  expect(manifests()).toEqual(['0-5', '5-10']);
  expect(two.messages + three.messages).not.toContain('uploaded');

  await rig.change('t', { leader: 2 });
  await fill(two, 7);
  await Promise.all([untilLocalFrom(one, 15), untilLocalFrom(two, 17)]);
  expect(manifests()).toEqual(['0-5', '5-10', '7-12', '12-17']);
  expect(await countOn(two)).toBe(18);
  await rig.change('t', { leader: 1 });
  expect(await countOn(one)).toBe(18);

  expect((await one.deleteRecords('t', 12)).errorCode).toBe(0);
  await soon('the objects to go', () => manifests().join() === '12-17');
  await rig.change('t', { leader: 3 });
  expect([await three.startOffset('t'), await countOn(three)]).toEqual([12, 6]);
  expect([one, two, three].flatMap(({ machine }) => machine.logged.filter(({ level }) => level === 'error'))).toEqual(
    [],
  );
});

test("gives a new follower only the local part, with the producers' state from the store", async () => {
  const { rig, one, three, fill, untilLocalFrom, countOn } = await start([1, 2]);
  await one.append('t', sent(0));
  await fill(one, 11);
  await untilLocalFrom(one, 10);
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('the newcomer', () => rig.isr('t') === '1,2,3');
  expect(three.partition('t').traffic.replicationBytesIn).toBe(400);

  await three.close();
  await rig.start(three);
  await rig.change('t', { leader: 3 });
  expect(await countOn(three)).toBe(12);
  expect([await three.append('t', sent(0)), await three.append('t', sent(1))]).toEqual([0, 12]);
});

test('restores each record once from segments that overlap', async () => {
  const { rig, store, one, two, fill, untilLocalFrom, manifests } = await start([1, 2]);
  await fill(one, 2);
  two.log('t').roll();
  await fill(one, 4);
  await untilLocalFrom(one, 5);
  await rig.change('t', { leader: 2 });
  await fill(two, 2);
  await untilLocalFrom(two, 7);
  expect(manifests()).toEqual(['0-5', '2-7']);

  const machine = testMachine({ disk: store.store, clock: systemClock as never });
  const settings = new Map(Object.entries({ ...BROKER, 'log.dirs': '/data' }).map(([key, value]) => [key, `${value}`]));
  const options = { settings, isLocal: true, isDryRun: false, topics: [], clusterId: undefined, onProgress() {} };
  expect((await restore(machine, options)).losses).toEqual([]);
  const restored = await MemoryBroker.open(machine);
  const offsets = (await fetchAllBatches(restored, 't')).map((batch) => Number(batch.readBigInt64BE()));
  expect([offsets, restored.stored('t').log.segments.first.sizeBytes]).toEqual([[0, 1, 2, 3, 4, 5, 6], 400]);
  await restored.node.close();
});
