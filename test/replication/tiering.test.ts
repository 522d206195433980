import { expect, test } from 'vitest';
import { resolveRemoteConfig } from '../../src/config/remote-config.ts';
import { STORE_ID, withGeneration } from '../../src/config/remote-marks.ts';
import { ResourceType } from '../../src/metadata/records.ts';
import { openTiers } from '../../src/node/open-tiers.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { restore } from '../../src/tools/restore/restore.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { Time } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, batchOfSize, fetchAllBatches } from '../support/wire-batches.ts';
import { BROKER, Rig as Store, TIERED } from '../tiering/rig.ts';
import { type Node, Rig, soon } from './rig.ts';

const CONFIGS = { ...BROKER, 'remote.log.manager.task.interval.ms': 10, 'log.retention.check.interval.ms': 10 };
const sent = (sequence: number) =>
  batchOf('a=1', Date.now(), { producerId: 7, producerEpoch: 0, baseSequence: sequence });

async function start(replicas: number[]) {
  const urls = new Map<number, string>();
  /** What a broker's listings of a partition's directory wait for. */
  const stalls = new Map<number, Promise<void>>();
  const configsOf = (id: number) => ({ ...CONFIGS, 'klamm.remote.url': urls.get(id) ?? BROKER['klamm.remote.url'] });
  const [rig, store] = [new Rig(configsOf), new Store()];
  store.store.makeDirectory('/store2');
  rig.extend = async ({ broker, machine }, context) => {
    Object.assign(broker, { clusterId: 'cluster', metadataDirectoryId: `directory-${broker.config.nodeId}` });
    store.attach(
      machine,
      (name, input: string) => name === 'list' && input.endsWith('/0/') && stalls.get(broker.config.nodeId),
    );
    const tiers = await openTiers({
      machine: { ...context, startService: machine.startService },
      broker,
      config: resolveRemoteConfig(broker.layers),
      directory: '/data',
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
    soon(`${node.id} to hold only offsets from ${offset}`, () => node.log('t')?.localLogStartOffset === offset);
  const manifests = () =>
    store.segmentObjects().flatMap((name) => (name.endsWith('.manifest') ? name.slice(0, -9) : []));
  const countOn = async (node: Node) => {
    await soon('the leader', async () => (await node.listOffset('t', Time.latest)).errorCode === 0);
    return (await fetchAllBatches(node, 't')).length;
  };
  const configure = (settings: object) => {
    const changes = Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));
    const all = withGeneration(rig.image.configs(ResourceType.topic, 't'), changes, Date.now());
    return rig.configure('t', Object.fromEntries(all.map(({ name, value }) => [name, value])));
  };
  /** Each of its keepers has had a whole round after the call. */
  const catchUp = (node: Node) => node.broker.tiers.catchUp(node.log('t'));
  return { rig, store, urls, stalls, configure, catchUp, one, two, three, fill, untilLocalFrom, manifests, countOn };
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

test.for([
  [7, 5],
  [14, 0],
])('DeleteRecords at %i binds both tiers of a replica that was down, and then leads', async ([offset, count]) => {
  const { rig, one, two, three, fill, untilLocalFrom, countOn } = await start([1, 2, 3]);
  await fill(one, 12);
  await untilLocalFrom(three, 10);
  await three.close();
  await rig.change('t', { isr: [1, 2] });
  await fill(one, 2);
  expect((await one.deleteRecords('t', offset)).errorCode).toBe(0);
  await Promise.all([rig.crash(one), rig.crash(two)]);
  await rig.change('t', { leader: -1 });
  await rig.start(three);
  await rig.change('t', { leader: 3, isr: [3] });
  expect([await countOn(three), await three.startOffset('t')]).toEqual([count, offset]);
  expect(await three.append('t', batchOf('a=1', Date.now()))).toBe(offset + count);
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

test('a new follower catches a leader that moves a segment to the store during each of its listings', async () => {
  const { rig, one, three, fill, untilLocalFrom, countOn } = await start([1, 2]);
  await rig.configure('t', { 'local.retention.bytes': 3000 });
  await one.append('t', sent(0));
  await fill(one, 29);
  await untilLocalFrom(one, 15);
  const overtake = async () => {
    const offset = one.log('t').localLogStartOffset;
    await fill(one, 5);
    await untilLocalFrom(one, offset + 5);
  };
  const { tiers } = three.broker;
  const find = tiers.auxiliaryStateOf.bind(tiers);
  let attemptCount = 0;
  tiers.auxiliaryStateOf = async (...place) => {
    attemptCount++;
    const state = await find(...place);
    await overtake();
    return state;
  };
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('the newcomer', () => rig.isr('t') === '1,2,3');
  expect(attemptCount).toBe(2);

  await rig.change('t', { leader: 3 });
  expect(await countOn(three)).toBe(40);
  expect([await three.append('t', sent(0)), await three.append('t', sent(1))]).toEqual([0, 40]);
});

test('serves no remote record beyond the high watermark of a new leader', async () => {
  const { rig, one, two, three, fill, untilLocalFrom, manifests } = await start([1, 2, 3]);
  await rig.configure('t', { 'min.insync.replicas': 2 });
  await fill(one, 2);
  two.log('t').roll();
  await fill(one, 4);
  await untilLocalFrom(two, 2);
  expect(manifests()).toEqual(['0-5']);
  await Promise.all([one, two, three].map((node) => rig.crash(node)));
  two.disk.remove('/data/replication-offset-checkpoint');
  await rig.change('t', { leader: 2, isr: [2] });
  await rig.start(two);
  const response = await soon('a fetch', () => two.fetch('t', 0).then((each) => each.records?.length > 0 && each));
  expect([response.highWatermark, response.records.length]).toEqual([2, 2 * 200]);
});

test("a follower with other records does not join the ISR for ending where its leader's local log starts", async () => {
  const { rig, one, two, three, fill, untilLocalFrom } = await start([1, 2, 3]);
  rig.cutOff(two, three);
  for (let at = 0; at < 4; at++) await one.produce('t', batchOfSize(200, Date.now()), { acks: 1 });
  rig.cutOff(one);
  await rig.change('t', { leader: 2, isr: [2] });
  await fill(two, 4);
  await rig.configure('t', { 'local.retention.bytes': 0 });
  await untilLocalFrom(two, 4);
  const truncatedAtProposal = [];
  rig.proposals.push = () => truncatedAtProposal.push(one.messages.includes('its leader has other records'));
  rig.reconnect(one);
  await soon('the old leader', () => rig.isr('t') === '1,2');
  expect(truncatedAtProposal).toEqual([true]);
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

test.each([1, 2])(
  'keeps what is uploaded once tiering is on again, while the listing of broker %i stalls',
  async (id) => {
    const { rig, stalls, configure, catchUp, one, two, three, fill, untilLocalFrom, manifests, countOn } = await start([
      1, 2, 3,
    ]);
    await fill(one, 11);
    await Promise.all([one, two, three].map((node) => untilLocalFrom(node, 10)));
    let release = () => {};
    stalls.set(id, new Promise((resolve) => (release = resolve)));
    await configure({ 'remote.storage.enable': false, 'remote.log.delete.on.disable': true });
    await configure({ 'remote.storage.enable': true });
    await rig.change('t', { leader: 3 });
    await fill(three, 10);
    await untilLocalFrom(three, 20);
    release();
    for (const node of [one, two, three]) await catchUp(node);
    expect(manifests()).toEqual(['10-15', '15-20']);
    await rig.change('t', { leader: id });
    expect([await countOn(rig.nodes.get(id)), await rig.nodes.get(id).startOffset('t')]).toEqual([11, 10]);
  },
);

test('a broker that hears late that tiering was off keeps what was uploaded since', async () => {
  const { rig, configure, catchUp, one, two, fill, untilLocalFrom, manifests, countOn } = await start([1, 2]);
  await fill(one, 6);
  await Promise.all([untilLocalFrom(one, 5), untilLocalFrom(two, 5)]);
  two.isDeaf = true;
  await configure({ 'remote.storage.enable': false, 'remote.log.delete.on.disable': true });
  await configure({ 'remote.storage.enable': true });
  await fill(one, 10);
  await Promise.all([untilLocalFrom(one, 15), untilLocalFrom(two, 15)]);
  await rig.hear(two);
  await rig.change('t', { leader: 2 });
  await catchUp(two);
  expect([await countOn(two), manifests()]).toEqual([11, ['5-10', '10-15']]);
});

test('serves the remote part, to new followers too, when a restore of etcd has forgotten tiering', async () => {
  const { rig, configure, catchUp, one, two, three, fill, untilLocalFrom, manifests, countOn } = await start([1, 2]);
  await fill(one, 11);
  await Promise.all([untilLocalFrom(one, 10), untilLocalFrom(two, 10)]);
  for (const node of [one, two, three]) await node.close();
  await rig.configure('t', { 'remote.storage.enable': false });
  for (const node of [one, two, three]) await rig.start(node);
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('the newcomer', () => rig.isr('t') === '1,2,3');
  await rig.change('t', { leader: 3 });
  expect(await countOn(three)).toBe(11);
  await configure({ 'remote.storage.enable': true });
  await catchUp(three);
  expect([await countOn(three), manifests()]).toEqual([11, ['0-5', '5-10']]);
});

test('a new follower with the wrong store stays out of sync', async () => {
  const { rig, urls, one, three, fill, untilLocalFrom } = await start([1, 2]);
  await fill(one, 11);
  await untilLocalFrom(one, 10);
  await three.close();
  urls.set(3, 'file:///store2');
  await rig.start(three);
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('its complaint', () => three.messages.includes('The remote store lacks offset 9'));
  expect([rig.isr('t'), three.log('t').logEndOffset]).toEqual(['1,2', 0]);
});

test.each(['its own', 'a new'])(
  'a broker with the wrong store and %s disk stays out of sync, and uploads nothing',
  async (disk) => {
    const { rig, store, urls, configure, catchUp, one, three, fill, manifests } = await start([1, 2, 3]);
    await configure({ 'local.retention.bytes': -1 });
    await fill(one, 11);
    await soon('the uploads', () => manifests().length === 2);
    await rig.configure(undefined, {
      [STORE_ID]: one.broker.controller.image.configs(ResourceType.broker, '').get(STORE_ID),
    });
    await three.close();
    urls.set(3, 'file:///store2');
    if (disk === 'a new') three.disk = new MemoryDisk();
    await rig.change('t', { isr: [1, 2] });
    await rig.createTopic('plain', {}, [[1]]);
    await rig.change('plain', { replicas: [1, 3] });
    await rig.start(three);
    await soon('its complaint', () => three.messages.includes('KLAMM_REMOTE_EMPTY'));
    for (let round = 0; round < 3; round++) await one.append('plain', batchOf('a=1', Date.now()));
    await rig.untilLevel('plain');
    expect(rig.isr('t')).toBe('1,2');
    await rig.change('t', { leader: 3, isr: [3] });
    await expect(catchUp(three)).rejects.toMatchObject({ code: 'KLAMM_REMOTE_EMPTY' });
    expect(store.objects('/store2')).toEqual([]);
  },
);

/**
 * Broker 2 has offsets 0 and 1 when it is elected. Broker 1 had uploaded up to 10, and retention may have taken 0 to 4.
 */
async function electUncleanly(hasExpired = false, isAllRemote = false) {
  const started = await start([1, 2]);
  const { rig, catchUp, one, two, fill, untilLocalFrom } = started;
  await fill(one, 2);
  await rig.untilLevel('t');
  await two.close();
  await rig.change('t', { isr: [1] });
  await fill(one, isAllRemote ? 8 : 9);
  if (isAllRemote) await rig.configure('t', { 'local.retention.bytes': 0 });
  await untilLocalFrom(one, 10);
  if (hasExpired) await rig.configure('t', { 'retention.bytes': 1000 });
  await catchUp(one);
  expect(await one.startOffset('t')).toBe(hasExpired ? 5 : 0);
  await rig.configure('t', { 'retention.bytes': -1, 'local.retention.bytes': 1 });
  await one.close();
  await rig.change('t', { leader: 2, isr: [2] });
  await rig.start(two);
  const write = async (node: Node, count: number) => {
    for (let at = 0; at < count; at++) await node.append('t', batchOfSize(300, Date.now()));
  };
  /** The losing branch's batches are of 200 bytes. */
  const sizesOn = async (node: Node) => {
    await started.countOn(node);
    return (await fetchAllBatches(node, 't')).map(({ length }) => length / 100).join('');
  };
  return { ...started, write, sizesOn };
}

test('goes on after an unclean election, and neither serves nor deletes the branch that lost', async () => {
  const { rig, store, catchUp, one, two, three, write, sizesOn, untilLocalFrom, manifests } = await electUncleanly();
  await write(two, 3);
  await untilLocalFrom(two, 4);
  expect(manifests()).toEqual(['0-4', '0-5', '5-10']);
  const machine = testMachine({ disk: store.store, clock: systemClock as never });
  const settings = new Map(Object.entries({ ...BROKER, 'log.dirs': '/data' }).map(([key, value]) => [key, `${value}`]));
  const options = { settings, isLocal: false, isDryRun: true, topics: [], clusterId: undefined, onProgress() {} };
  expect(await restore(machine, options)).toMatchObject({ losses: [], partitions: [{ endOffset: 4, segments: 1 }] });

  await write(two, 9);
  await untilLocalFrom(two, 13);
  await rig.start(one);
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('the others', () => rig.isr('t') === '1,2,3');
  for (const node of [two, one, three]) {
    await rig.change('t', { leader: node.id });
    await catchUp(node);
    expect(await sizesOn(node), `broker ${node.id}`).toBe('22333333333333');
  }
  expect(manifests()).toEqual(expect.arrayContaining(['0-5', '5-10']));
  await three.deleteRecords('t', 10);
  await rig.change('t', { leader: 2 });
  await soon('the objects to go', () => manifests().join() === '10-13');
});

test('a follower that diverges inside a remote segment fetches the earlier records of that segment again', async () => {
  const { rig, catchUp, one, two, write, sizesOn } = await electUncleanly();
  await write(two, 1);
  await rig.start(one);
  await soon('the old leader', () => rig.isr('t') === '1,2');
  await rig.change('t', { leader: 1 });
  await catchUp(one);
  expect(await sizesOn(one)).toBe('223');
});

test.each([
  ['some of its records', false],
  ['no record', true],
])(
  "retention on the branch that lost takes none of the new branch's records, where the old leader has %s",
  async (_, isAllRemote) => {
    const { rig, catchUp, one, two, write, sizesOn, untilLocalFrom } = await electUncleanly(true, isAllRemote);
    await write(two, 9);
    await untilLocalFrom(two, 10);
    expect([await two.startOffset('t'), await sizesOn(two)]).toEqual([2, '333333333']);
    await rig.start(one);
    await soon('the old leader', () => rig.isr('t') === '1,2');
    await rig.change('t', { leader: 1 });
    await catchUp(one);
    expect([await one.startOffset('t'), await sizesOn(one)]).toEqual([2, '333333333']);
  },
);
