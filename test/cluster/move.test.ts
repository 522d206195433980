// `klamm cluster join` and `leave`, on a disk and an etcd in memory. test/interop/cluster has them with real ones.
import { describe, expect, it } from 'vitest';
import { readCluster, seedCluster } from '../../src/metadata/etcd/transfer.ts';
import { configRecord, type MetadataRecord, OwnResourceType, ResourceType } from '../../src/metadata/records.ts';
import { withFile } from '../../src/platform/disk/files.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { joinCluster, leaveCluster } from '../../src/tools/migrate/move.ts';
import { MemoryBroker, type TestMachine } from '../simulation/memory-broker.ts';
import { fileOf } from '../storage/support.ts';
import { expectDurable, expectDurableAt } from '../support/durability.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const LOG_DIRS = '/data,/more';

function optionsFor(more = {}) {
  const settings = new Map([
    ['log.dirs', LOG_DIRS],
    ['klamm.etcd.endpoints', 'http://etcd.test:2379'],
  ]);
  return { settings, isDryRun: false, acceptsLoss: false, ...more };
}

const on = (machine: TestMachine, etcd: MemoryEtcd) => ({ ...machine, openMetadataStore: async () => etcd.connect() });
const openSingle = (machine: TestMachine) => MemoryBroker.open(machine, { 'log.dirs': LOG_DIRS });

async function stoppedNode() {
  const machine = testMachine();
  const broker = await openSingle(machine);
  await broker.createTopic('orders', { 'retention.ms': -1 }, 2);
  await broker.append('orders', batchOf('a=1 b=2'));
  await broker.newProducerId();
  await broker.node.close();
  return machine;
}

async function expectWholeNode(machine: TestMachine) {
  const broker = await openSingle(machine);
  expect(await readShorthand(broker, 'orders')).toBe('0:a=1 1:b=2');
  expect(await broker.endOffset('orders', 1)).toBe(0);
  expect((await broker.configsOf('orders'))['retention.ms']).toBe('-1');
  expect(await broker.newProducerId()).toBeGreaterThan(0);
  expect(broker.complaints).toEqual([]);
  await broker.node.close();
}

/** Cuts the power before the disk's operation of this number. Undefined if the work ends before that. */
async function cutShort(machine: TestMachine, step: number, work: () => Promise<unknown>) {
  let [count, survivor] = [0, undefined];
  machine.disk.before = () => {
    if (count++ === step) survivor = machine.disk.losePower(seededRandom(step));
  };
  await work().catch((error) => {
    if (!survivor) throw error;
  });
  machine.disk.before = () => {};
  return survivor && testMachine({ disk: survivor, seed: 2 });
}

/** A joined node, whose cluster has since changed its partition 0. */
async function memberWith(change: object, deletedOffset?: number) {
  const [machine, first, etcd] = [await stoppedNode(), new MemoryEtcd(), new MemoryEtcd()];
  const { clusterId } = await joinCluster(on(machine, first), optionsFor());
  const records = [...(await readCluster(first.connect())).image.records()].map(
    (record): MetadataRecord =>
      record.type === 'Partition' && record.partitionId === 0 ? { ...record, ...change } : record,
  );
  const { topicId } = records.find((record) => record.type === 'Topic');
  if (deletedOffset) records.push(configRecord(OwnResourceType.deletedOffsets, topicId, '0', `${deletedOffset}/9`));
  await seedCluster(etcd.connect(), machine.random, { clusterId, records });
  return { machine, etcd };
}

describe('joining', () => {
  it('can be run again after a loss of power at any step, and never leaves a node that opens beside its cluster', async () => {
    for (let step = 0; ; step++) {
      const [machine, etcd] = [await stoppedNode(), new MemoryEtcd()];
      const survivor = await cutShort(machine, step, () => joinCluster(on(machine, etcd), optionsFor()));
      if (!survivor) return expect(step).toBeGreaterThan(20);
      if (await readCluster(etcd.connect())) await expect(openSingle(survivor)).rejects.toThrow('klamm cluster leave');
      await joinCluster(on(survivor, etcd), optionsFor());
      expect(survivor.disk.list('/data').filter(({ name }) => /metadata|tmp/.test(name))).toEqual([]);
      await leaveCluster(on(survivor, etcd), optionsFor());
      await expectWholeNode(survivor);
    }
  });

  it("gives the cluster a min.insync.replicas of 2, or the file's, and says if that is 1", async () => {
    const [machine, etcd] = [await stoppedNode(), new MemoryEtcd()];
    const broker = await openSingle(machine);
    await broker.createTopic('__transaction_state', { 'min.insync.replicas': 1 });
    await broker.node.close();
    const options = optionsFor();
    options.settings.set('min.insync.replicas', '1');
    expect((await joinCluster(on(machine, etcd), { ...options, isDryRun: true })).notes).toEqual([
      expect.stringContaining('min.insync.replicas=1'),
    ]);
    options.settings.delete('min.insync.replicas');
    expect((await joinCluster(on(machine, etcd), options)).notes).toEqual([]);
    const { image } = await readCluster(etcd.connect());
    const all = [image.configs(ResourceType.broker, ''), image.configs(ResourceType.topic, '__transaction_state')];
    expect(all.map((settings) => settings.get('min.insync.replicas'))).toEqual(['2', '2']);
    await leaveCluster(on(machine, etcd), options);
    const alone = await openSingle(machine);
    await alone.append('orders', batchOf('c=3'));
    expect(await readShorthand(alone, 'orders')).toBe('0:a=1 1:b=2 2:c=3');
  });

  it('changes nothing in a dry run, or where etcd holds a cluster', async () => {
    const [machine, etcd] = [await stoppedNode(), new MemoryEtcd()];
    const { moved } = await joinCluster(on(machine, etcd), optionsFor({ isDryRun: true }));
    expect([moved, etcd.keys.size]).toEqual([{ topicCount: 1, partitionCount: 2 }, 0]);
    await seedCluster(etcd.connect(), machine.random, { clusterId: 'another', records: [] });
    await expect(joinCluster(on(machine, etcd), optionsFor())).rejects.toThrow('holds cluster another');
    await expectWholeNode(machine);
  });

  it('rejects the stale keys of the cluster that it left, a running node, and an empty directory', async () => {
    const { machine, etcd } = await memberWith({});
    await leaveCluster(on(machine, etcd), optionsFor());
    await expect(joinCluster(on(machine, etcd), optionsFor())).rejects.toThrow('once left');
    await openSingle(machine);
    await expect(joinCluster(on(machine, new MemoryEtcd()), optionsFor())).rejects.toThrow('is in use');
    await expect(joinCluster(on(testMachine(), new MemoryEtcd()), optionsFor())).rejects.toThrow(
      'no broker has used it',
    );
  });
});

describe('leaving', () => {
  it('can be run again after a loss of power at any step', async () => {
    for (let step = 0; ; step++) {
      const { machine, etcd } = await memberWith({});
      const survivor = await cutShort(machine, step, () => leaveCluster(on(machine, etcd), optionsFor()));
      if (!survivor) return expect(step).toBeGreaterThan(20);
      await leaveCluster(on(survivor, etcd), optionsFor());
      await expectWholeNode(survivor);
    }
  });

  it('rejects a broker that lacks a partition, even with --accept-loss', async () => {
    const { machine, etcd } = await memberWith({ replicas: [2], isr: [2], leader: 2 });
    await expect(leaveCluster(on(machine, etcd), optionsFor({ acceptsLoss: true }))).rejects.toThrow(
      'no replica of orders-0',
    );
  });

  it('takes a replica that is out of sync only with --accept-loss', async () => {
    const { machine, etcd } = await memberWith({ replicas: [1, 2], isr: [2], leader: 2 });
    await expect(leaveCluster(on(machine, etcd), optionsFor())).rejects.toThrow('may lack records of orders-0');
    const { notes } = await leaveCluster(on(machine, etcd), optionsFor({ acceptsLoss: true }));
    expect(notes).toEqual(['The latest records of orders-0 may be missing.']);
    await expectWholeNode(machine);
  });

  it.for([
    [1, '1:b=2 2:c=3'],
    [5, '5:c=3'],
  ] as const)('keeps a DeleteRecords at %i that its replica has missed', async ([offset, records]) => {
    const { machine, etcd } = await memberWith({ replicas: [1, 2], isr: [2], leader: 2 }, offset);
    await leaveCluster(on(machine, etcd), optionsFor({ acceptsLoss: true }));
    const broker = await openSingle(machine);
    await broker.append('orders', batchOf('c=3'));
    expect([await broker.startOffset('orders'), await readShorthand(broker, 'orders')]).toEqual([offset, records]);
    expect([...broker.node.broker.controller.image.records()]).not.toContainEqual(
      expect.objectContaining({ resourceType: OwnResourceType.deletedOffsets }),
    );
  });

  it('does not trust a replica in sync whose broker did not stop cleanly', async () => {
    const { machine, etcd } = await memberWith({ replicas: [1, 2], isr: [1, 2] });
    await leaveCluster(on(machine, etcd), optionsFor({ isDryRun: true }));
    machine.disk.remove('/data/.kafka_cleanshutdown');
    await expect(leaveCluster(on(machine, etcd), optionsFor())).rejects.toThrow('may lack records of orders-0');
  });

  it('takes a damaged replica only with --accept-loss, though it is in sync', async () => {
    const { machine, etcd } = await memberWith({ replicas: [1, 2], isr: [1, 2] });
    withFile(machine.disk, fileOf(0, '.log', 'orders'), 'write', (file) => file.write([Buffer.from('x')], 62));
    await expect(leaveCluster(on(machine, etcd), optionsFor())).rejects.toThrow('has damage in orders-0');
    const { notes } = await leaveCluster(on(machine, etcd), optionsFor({ acceptsLoss: true }));
    expect(notes).toEqual([expect.stringContaining('orders-0 are damaged or missing')]);
  });

  it("rejects an etcd that is not its cluster's", async () => {
    const { machine } = await memberWith({});
    await expect(leaveCluster(on(machine, new MemoryEtcd()), optionsFor())).rejects.toThrow('is not in');
  });
});

describe('a loss of power', () => {
  const behind = () => memberWith({ replicas: [1, 2], isr: [2], leader: 2 }, 5);
  const leave = ({ machine, etcd }) => leaveCluster(on(machine, etcd), optionsFor({ acceptsLoss: true }));

  it("does not bring back a joined node's metadata", async () => {
    expectDurable((await memberWith({})).machine.disk, /^\/data\/__cluster_metadata/);
  });

  it('keeps a missed DeleteRecords, and never beside the marker of a clean stop, which would void it', async () => {
    const member = await behind();
    const { disk } = member.machine;
    await expectDurableAt(disk, /^(open|rename) .*klamm-start/, /cleanshutdown$/, () => leave(member));
    expectDurable(disk, /klamm-start/);
  });

  it('leaves the new metadata in its place alone, once the directory in which it was made is being removed', async () => {
    const member = await behind();
    await expectDurableAt(member.machine.disk, /^remove .*klamm-cluster\.tmp$/, /__cluster_metadata.*\.log$/, () =>
      leave(member),
    );
  });
});
