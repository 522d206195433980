// What may leave the store, and when.
import { expect, test } from 'vitest';
import { DELETION_HOLD } from '../../src/config/precedence.ts';
import { configRecord, ResourceType } from '../../src/metadata/records.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { brokerSource } from '../../src/reports/source/broker.ts';
import { readCatalog } from '../../src/storage/remote/catalog.ts';
import { decodeDocument, encodeDocument } from '../../src/storage/remote/keys.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { Rig, ROUND_MS, restoreOn, TIERED } from './rig.ts';

const CATALOG = '/data/t-0/remote-segments.json';
const OFF = { 'remote.storage.enable': false, 'remote.log.delete.on.disable': true };
const ON = { 'remote.storage.enable': true };

async function filled(topicSettings = {}) {
  const rig = await Rig.withTopic(topicSettings);
  await rig.fill(17);
  await rig.rounds();
  return rig;
}

const state = async (rig: Rig) => [
  await rig.broker.startOffset('t'),
  (await fetchAllBatches(rig.broker, 't')).length,
  rig.uploaded,
];

const copiesOn = async (rig: Rig) =>
  (await brokerSource(rig.broker.node.broker).readSideCopies()).filter(({ kind }) => kind === 'remote-copy');

function store(rig: Rig, type: number, name: string, settings: Record<string, string | null>) {
  const records = Object.entries(settings).map(([key, value]) => configRecord(type, name, key, value));
  return rig.broker.node.broker.controller.change(() => ({ records, result: 0 }));
}

const hold = (rig: Rig, isHeld: boolean) => store(rig, ResourceType.broker, '', { [DELETION_HOLD]: `${isHeld}` });

/** Gives the function that puts back the metadata as it is now, under a stopped broker. */
async function backUp(rig: Rig) {
  const [disk, dir] = [await rig.stop(), '/data/__cluster_metadata-0'];
  const files = disk.list(dir).map(({ name }) => [`${dir}/${name}`, readFile(disk, `${dir}/${name}`)] as const);
  await rig.start(disk);
  return async (alsoLose?: string) => {
    const later = await rig.stop();
    for (const { name } of later.list(dir)) later.remove(`${dir}/${name}`);
    for (const [path, bytes] of files) writeFile(later, path, bytes);
    // Without this step of the operator's, the start is rejected.
    for (const { name } of later.list('/data')) if (name.startsWith('klamm-metadata.')) later.remove(`/data/${name}`);
    if (alsoLose) later.remove(alsoLose);
    await rig.start(later);
    await rig.rounds();
  };
}

test.each([
  ['had never been tiered', {}, undefined],
  ['had remote.log.delete.on.disable=true', { 'remote.log.delete.on.disable': true }, undefined],
  ['had never been tiered, and the catalog is lost too', {}, CATALOG],
])('keeps and serves the remote part when metadata comes back in which the topic %s', async (_, before, alsoLose) => {
  const rig = await Rig.withTopic({ 'remote.storage.enable': false });
  await rig.broker.configure('t', before);
  const putBack = await backUp(rig);
  await rig.broker.configure('t', ON);
  await rig.fill(17);
  await rig.rounds();
  await putBack(alsoLose);
  if (!alsoLose) expect(await state(rig)).toEqual([0, 17, [0, 5, 10]]);
  expect(rig.objects().filter((path) => path.includes('/topics/'))).toHaveLength(1);
  await rig.broker.configure('t', ON);
  await rig.fill(5);
  await rig.rounds();
  expect(await state(rig)).toEqual([0, 22, [0, 5, 10, 15]]);
});

test.each([false, true])(
  'brings back nothing that was ordered deleted when older metadata does, held: %s',
  async (isHeld) => {
    const rig = await filled();
    const putBack = await backUp(rig);
    await hold(rig, isHeld);
    await rig.broker.configure('t', OFF);
    await rig.rounds();
    await putBack();
    expect([await state(rig), rig.trouble]).toEqual([[15, 2, []], undefined]);
  },
);

test('remembers an order that never reached the store when older metadata comes back', async () => {
  const rig = await filled();
  const putBack = await backUp(rig);
  const release = rig.hang();
  await rig.broker.configure('t', OFF);
  await putBack();
  release();
  await rig.rounds();
  expect(await state(rig)).toEqual([15, 2, []]);
});

test('carries out an order that it was killed before acting on, though tiering is on again by then', async () => {
  const rig = await filled({ 'local.retention.bytes': 1400 });
  const [catalog, old] = [readFile(rig.broker.machine.disk, CATALOG), rig.pathOf(10, '.log')];
  const release = rig.hang();
  for (const change of [OFF, ON]) await rig.broker.configure('t', change);
  const disk = rig.broker.machine.disk.kill();
  writeFile(disk, CATALOG, catalog);
  await rig.start(disk);
  expect(await rig.broker.startOffset('t')).toBe(10);
  release();
  await rig.rounds();
  expect([await state(rig), rig.objects().includes(old)]).toEqual([[10, 7, [10]], false]);
  expect(await rig.broker.configsOf('t')).not.toHaveProperty(['klamm.remote.generation']);
});

test.each([
  ['retention', (rig: Rig) => rig.broker.configure('t', { 'retention.bytes': 1 })],
  ['DeleteRecords', (rig: Rig) => rig.broker.deleteRecords('t', 15)],
  ['turning tiering off', (rig: Rig) => rig.broker.configure('t', OFF)],
  ['deleting the topic', (rig: Rig) => rig.broker.deleteTopic('t')],
])('deletes nothing for %s until the hold is released', async (_, order) => {
  const rig = await filled();
  await hold(rig, true);
  const before = rig.objects();
  await order(rig);
  await rig.rounds();
  await rig.start(await rig.stop());
  await rig.rounds();
  expect(rig.objects()).toEqual(expect.arrayContaining(before));
  await hold(rig, false);
  await rig.rounds();
  expect(rig.segmentObjects()).toEqual([]);
});

/** Rewrites the store and the catalog as they were before there were generations and notes of progress. */
function asReleased(rig: Rig, disk: MemoryDisk) {
  const plain = (text: string) => text.replace(/(-[\da-f]{12})[\da-f]{12}\b/g, '$1');
  const rewritten = (content: object) =>
    encodeDocument({ ...JSON.parse(plain(JSON.stringify(content))), generation: undefined });
  for (const path of rig.objects()) {
    const bytes = readFile(rig.store, path);
    rig.store.remove(path);
    if (path.includes('/progress/')) continue;
    writeFile(rig.store, plain(path), /\.(manifest|json)$/.test(path) ? rewritten(decodeDocument(bytes, path)) : bytes);
  }
  const { deletedBefore, segments } = readCatalog(disk, '/data/t-0');
  writeFile(disk, CATALOG, rewritten({ deletedBefore, segments }));
}

test('serves segments whose names have no generation, and deletes them on an order', async () => {
  const rig = await filled({ 'local.retention.bytes': 1400 });
  const disk = await rig.stop();
  asReleased(rig, disk);
  await rig.start(disk);
  await rig.fill(5);
  await rig.rounds();
  expect([await state(rig), rig.pathOf(10, '.log')]).toEqual([
    [0, 22, [0, 5, 10, 15]],
    expect.stringMatching(/-\w{12}\.log/),
  ]);
  await rig.broker.configure('t', OFF);
  await rig.rounds();
  expect(await state(rig)).toEqual([15, 7, []]);
});

test('takes an order from a broker that raises no generation', async () => {
  const rig = await filled({ 'local.retention.bytes': 1400 });
  await store(rig, ResourceType.topic, 't', {
    'remote.storage.enable': 'false',
    'remote.log.delete.on.disable': 'true',
  });
  await rig.rounds();
  expect(await state(rig)).toEqual([10, 7, []]);
});

test("after restore --local the store's copy goes as its records are deleted, and no sooner", async () => {
  const rig = await filled({ 'remote.log.delete.on.disable': true });
  const disk = await rig.stop();
  await restoreOn(rig, disk, true);
  await rig.start(disk);
  await rig.rounds();
  expect(await state(rig)).toEqual([0, 17, [0, 5, 10]]);
  await rig.broker.deleteRecords('t', 7);
  await rig.rounds();
  expect(await state(rig)).toEqual([7, 10, [5, 10]]);
  expect(await copiesOn(rig)).toMatchObject([{ reason: 'downloaded', baseOffset: 5, endOffset: 15, sizeBytes: 2000 }]);
  await rig.broker.configure('t', { 'retention.bytes': 1400 });
  await rig.rounds();
  expect(await state(rig)).toEqual([10, 7, [10]]);

  const old = rig.pathOf(10, '.log');
  await rig.broker.configure('t', { ...ON, 'retention.bytes': -1 });
  await rig.rounds();
  expect([await state(rig), rig.objects().includes(old), rig.trouble]).toEqual([[10, 7, [10]], false, undefined]);
});

test.each([
  ['nothing', /^$/, []],
  ['its newest segments', /\/0+(5|10)-/, ['t-0: the store has lost offsets 5 to 14.']],
  ['all of a partition', /\/0\//, ['t-0: the store has lost offsets 0 to 14.']],
])('a restore from a store that has lost %s says so, knows no end, and holds deletion', async (_, lost, losses) => {
  const rig = await filled();
  await rig.fill(2);
  await rig.rounds(11);
  await rig.stop();
  for (const path of rig.objects()) if (lost.test(path)) rig.store.remove(path);
  const disk = new MemoryDisk(rig.clock.wallMs);
  const report = await restoreOn(rig, disk, false);
  expect([report.losses, report.notes.join()]).toEqual([
    losses,
    expect.stringMatching(/klamm accept-loss.*klamm release/),
  ]);
  await rig.start(disk);
  const { unknownEnd, config } = rig.broker.stored('t').log;
  expect([unknownEnd.reachedOffset, config.isDeletionHeld]).toEqual([19, true]);
});

test('a restore names a topic whose note is lost', async () => {
  const rig = await filled();
  const [note] = rig.objects().filter((path) => path.includes('/topics/'));
  await rig.broker.createTopic('other', ON);
  await rig.rounds();
  await rig.stop();
  rig.store.remove(note);
  const { losses } = await restoreOn(rig, new MemoryDisk(rig.clock.wallMs), false);
  expect(losses).toEqual([`${note.slice('/store/'.length)} is missing, so its topic is left out.`]);
});

test('keeps the objects of a topic that older metadata lacks', async () => {
  const rig = new Rig();
  await rig.start();
  const putBack = await backUp(rig);
  await rig.broker.createTopic('t', TIERED);
  await rig.fill(17);
  await rig.rounds();
  await putBack();
  expect(rig.uploaded).toEqual([0, 5, 10]);
  expect(await copiesOn(rig)).toMatchObject([{ kind: 'remote-copy', topic: 't', reason: 'forgotten-topic' }]);
});

test('retention does not wait for a backlog of slow uploads', async () => {
  const rig = await Rig.withTopic({ 'retention.ms': 3000 });
  const startOffsets: number[] = [];
  rig.store.before = (operation, path) => {
    if (operation !== 'rename' || !path.includes('.manifest')) return;
    startOffsets.push(rig.broker.stored('t').log.logStartOffset);
    rig.clock.jump(ROUND_MS);
  };
  await rig.fill(60);
  await rig.rounds();
  expect(startOffsets[10]).toBe(50);
});
