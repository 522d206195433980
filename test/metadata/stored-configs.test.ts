// test/interop/swap.test.ts has the same with a real Kafka, and test/interop/cluster/upgrade.test.ts with a release.
import { expect, test } from 'vitest';
import { EtcdMetadataLog } from '../../src/metadata/etcd/etcd-metadata-log.ts';
import { readCluster } from '../../src/metadata/etcd/transfer.ts';
import { dataBatch, soundBatches } from '../../src/metadata/local/format.ts';
import { loadLog } from '../../src/metadata/local/load.ts';
import { readMetadataImage } from '../../src/metadata/read-image.ts';
import { configRecord, decodeRecord, encodeRecords } from '../../src/metadata/records.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute } from '../../src/record/header.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { joinCluster, leaveCluster } from '../../src/tools/migrate/move.ts';
import { startRig } from '../cluster/rig.ts';
import { importOn } from '../import/support.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { testMachine } from '../support/test-machine.ts';
import { create, DIR, fileNames, formattedMachine, open } from './fixtures.ts';

const CACHING = 'klamm.write.caching';
const GENERATION = 'klamm.remote.generation';
const OTHER_ID = 'vuFdPhP_V3HjMM-sCpnodw';

const isUnknownToKafka = (record) => record.resourceType === 2 && record.name.startsWith('klamm.');
const configsOf = (image, topic = 't') => Object.fromEntries(image.configs(2, topic));
const set = (controller, name, value, topic = 't') =>
  controller.change(() => ({ records: [configRecord(2, topic, name, value)] }));

/** Appends records just as they are, as another program would. */
function appendRaw(disk, records) {
  const { end, active } = loadLog(disk, DIR);
  const batch = dataBatch(encodeRecords(records, 30), end, 0);
  writeFile(disk, active.path, Buffer.concat([readFile(disk, active.path), batch]));
}

/** Kafka forgets the topic configs that it does not know, registers, and makes its own changes. */
function runKafka(disk, ...changes) {
  for (const name of fileNames(disk).filter((each) => /\.(log|checkpoint)$/.test(each))) {
    const batches = [...soundBatches(readFile(disk, `${DIR}/${name}`), name.endsWith('.log') ? parseInt(name, 10) : 0)];
    const rewritten = batches.map(({ header, bytes }) => {
      if (header.attributes & Attribute.control) return bytes;
      const records = [...readRecords(bytes)].map(({ value }) => decodeRecord(Buffer.from(value)));
      const kept = records.map((record) => (isUnknownToKafka(record) ? { type: 'NoOp' } : record));
      return dataBatch(encodeRecords(kept, 30), { offset: header.baseOffset, epoch: header.leaderEpoch }, 0);
    });
    writeFile(disk, `${DIR}/${name}`, Buffer.concat(rewritten));
  }
  appendRaw(disk, [{ type: 'RegisterBroker', brokerId: 1 }, ...changes]);
}

test.each([
  ['the log', 2 ** 20],
  ['a snapshot', 1],
])("Klamm's topic configs in %s outlast Kafka twice, and a removed one stays removed", async (_, snapshotBytes) => {
  const machine = await formattedMachine();
  const controller = await open(machine, { snapshotBytes });
  await create(controller, 't', 1, { [CACHING]: 'false', 'klamm.removed': '1', 'retention.ms': '5' });
  await set(controller, CACHING, 'true');
  await set(controller, GENERATION, '7');
  await set(controller, 'klamm.removed', null);
  await create(controller, 'last');
  const expected = { [CACHING]: 'true', [GENERATION]: '7', 'retention.ms': '5' };
  runKafka(machine.disk);
  expect(configsOf(readMetadataImage(machine.disk, '/data'))).toEqual(expected);

  const reopened = await open(machine);
  expect(configsOf(reopened.image)).toEqual(expected);
  expect(reopened.image.configs(4, '-1').size).toBe(0);
  await set(reopened, CACHING, null);
  runKafka(machine.disk);
  expect(configsOf((await open(machine)).image)).toEqual({ [GENERATION]: '7', 'retention.ms': '5' });
});

test('a topic that Kafka deletes and creates again inherits nothing, and its old configs leave the disk', async () => {
  const machine = await formattedMachine();
  const controller = await open(machine, { snapshotBytes: 1 });
  await create(controller, 't', 1, { [CACHING]: 'true' });
  const { id } = controller.image.topics.get('t');
  runKafka(
    machine.disk,
    { type: 'RemoveTopic', topicId: id },
    { type: 'Topic', name: 't', topicId: OTHER_ID },
    { type: 'Partition', topicId: OTHER_ID, partitionId: 0, replicas: [1], leader: 1 },
    // Kafka's snapshot would repeat the record after the new topic.
    configRecord(4, '-1', `topic.${id}.${CACHING}`, 'true'),
  );
  expect(configsOf((await open(machine)).image)).toEqual({});
  expect(fileNames(machine.disk).filter((name) => readFile(machine.disk, `${DIR}/${name}`).includes(CACHING))).toEqual(
    [],
  );
});

test('a generation that an earlier release wrote wins, and is protected once at the next start', async () => {
  const machine = await formattedMachine();
  const controller = await open(machine);
  await create(controller, 't', 1, { [GENERATION]: '7' });
  const stale = configRecord(4, '-1', `topic.${controller.image.topics.get('t').id}.${GENERATION}`, '7');
  appendRaw(machine.disk, [configRecord(2, 't', GENERATION, '8'), stale]);
  const { end } = await open(machine);
  const endOffset = end.offset;
  // The next start stores only its new leader epoch.
  expect((await open(machine)).end.offset).toBe(endOffset + 1);
  runKafka(machine.disk);
  expect(configsOf((await open(machine)).image)).toEqual({ [GENERATION]: '8' });
});

async function leftByKafka() {
  const machine = testMachine();
  const broker = await MemoryBroker.open(machine);
  await broker.createTopic('t', { [CACHING]: true });
  await broker.node.close();
  runKafka(machine.disk);
  return machine;
}

test('an import keeps them', async () => {
  const { disk } = await leftByKafka();
  disk.rename('/data', '/old');
  await importOn(disk);
  runKafka(disk);
  expect(configsOf(readMetadataImage(disk, '/data'))[CACHING]).toBe('true');
});

test('joining a cluster and leaving it keep them', async () => {
  const etcd = new MemoryEtcd();
  const machine = { ...(await leftByKafka()), openMetadataStore: async () => etcd.connect() };
  const settings = new Map(Object.entries({ 'log.dirs': '/data', 'klamm.etcd.endpoints': 'etcd.test:2379' }));
  await joinCluster(machine, { settings, isDryRun: false });
  expect(configsOf((await readCluster(etcd.connect())).image)).toEqual({ [CACHING]: 'true' });
  expect((await new EtcdMetadataLog(etcd.connect()).read()).records.filter(isUnknownToKafka)).toEqual([]);
  await leaveCluster(machine, { settings, isDryRun: false, acceptsLoss: false });
  runKafka(machine.disk);
  expect(configsOf(readMetadataImage(machine.disk, '/data'))).toEqual({ [CACHING]: 'true' });
});

test('in etcd an earlier release finds none to delete, and every broker hears of a change to the topic', async () => {
  const { rig, nodes } = await startRig({ topic: { [CACHING]: 'false' } });
  const heard = [];
  nodes[1].controller.subscribe(async (change) => void heard.push(change));
  await rig.run(set(nodes[0].controller, CACHING, 'true'));
  expect(heard).toEqual([{ topicNames: new Set(['t']), topicConfigs: true, brokerConfigs: false }]);
  expect(nodes.map(({ controller }) => configsOf(controller.image)[CACHING])).toEqual(['true', 'true', 'true']);

  const metadataLog = new EtcdMetadataLog(rig.etcd.connect());
  expect((await metadataLog.read()).records.filter(isUnknownToKafka)).toEqual([]);
  await metadataLog.snapshot(OTHER_ID, [...nodes[0].controller.image.records()], ['absent', undefined]);
  const { records } = await new EtcdMetadataLog(rig.etcd.connect()).read();
  expect(records.filter(({ name }) => name?.endsWith(CACHING))).toMatchObject([{ resourceName: '-1', value: 'true' }]);
});
