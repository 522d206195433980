import { expect, test } from 'vitest';
import {
  ControlType,
  controlBatch,
  controlRecord,
  dataBatch,
  encodeSnapshot,
  soundBatches,
} from '../../src/metadata/local/format.ts';
import { loadLog } from '../../src/metadata/local/load.ts';
import { formatMetadata } from '../../src/metadata/local/local-controller.ts';
import { configRecord, encodeRecords } from '../../src/metadata/records.ts';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { runToEnd } from '../../src/platform/threads/jobs.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { LeaderChangeMessage } from '../../src/protocol/control-records.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { systemError } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import {
  contentOf,
  create,
  DIR,
  emptyMachine,
  FIRST_SEGMENT,
  fileNames,
  formattedMachine,
  NODE,
  open,
  remove,
  topicNames,
} from './fixtures.ts';

const ID = 'vuFdPhP_V3HjMM-sCpnodw';
const topic = (name, topicId = ID) => ({ type: 'Topic', name, topicId });
const partition = (fields = {}) => ({
  type: 'Partition',
  topicId: ID,
  partitionId: 0,
  replicas: [1],
  leader: 1,
  leaderEpoch: 0,
  partitionEpoch: 0,
  ...fields,
});
const level = (featureLevel) => ({ type: 'FeatureLevel', name: 'metadata.version', featureLevel });

/** Appends as another program would. */
function appendBatch(disk, build, epoch = 1) {
  const { end, active } = loadLog(disk, DIR);
  writeFile(disk, active.path, Buffer.concat([readFile(disk, active.path), build({ offset: end.offset, epoch })]));
}

const appendRecords = (disk, records) => appendBatch(disk, (at) => dataBatch(encodeRecords(records, 30), at, 0));

function appendLeaderChange(disk, voterIds, epoch) {
  const voters = voterIds.map((voterId) => ({ voterId }));
  const record = controlRecord(ControlType.leaderChange, LeaderChangeMessage, { leaderId: 1, voters });
  appendBatch(disk, (at) => controlBatch([record], at, 0), epoch);
}

async function machineWith(...names) {
  const machine = await formattedMachine();
  const controller = await open(machine);
  for (const name of names) await create(controller, name);
  return { machine, disk: machine.disk, controller };
}

async function expectRejection(machine, code, text, options = {}) {
  const files = () => fileNames(machine.disk).map((name) => [name, readFile(machine.disk, `${DIR}/${name}`)]);
  const before = files();
  await expect(open(machine, options)).rejects.toMatchObject({ code, message: expect.stringContaining(text) });
  expect(files()).toEqual(before);
}

test('raises both epochs at each start, by appending', async () => {
  const { machine, disk } = await machineWith('a');
  await open(machine);
  expect((await open(machine)).image.topics.get('a').partitions).toEqual([
    { leader: 1, leaderEpoch: 2, partitionEpoch: 2, replicas: [1], isr: [1], directories: [NODE.directoryId] },
  ]);
  expect(fileNames(disk)).toEqual(['00000000000000000000.log']);
});

test('keeps the log short with snapshots, which repeat the quorum', async () => {
  const machine = await formattedMachine();
  const controller = await open(machine, { snapshotBytes: 1000 });
  await create(controller, 'kept', 2, { 'retention.ms': '5' });
  for (let round = 0; round < 50; round++) {
    await create(controller, 'passing');
    await remove(controller, 'passing');
  }
  const log = loadLog(machine.disk, DIR);
  expect(fileNames(machine.disk)).toEqual([
    expect.stringMatching(/-0000000001\.checkpoint$/),
    expect.stringMatching(/\.log$/),
  ]);
  expect(log.active.sizeBytes).toBeLessThan(1200);
  expect([...log.replay.quorum.keys()]).toEqual([ControlType.kraftVersion, ControlType.voters]);
  expect([...log.replay.image.records()]).toEqual([...controller.image.records()]);
});

test('rejects a change above 8 MiB, and snapshots a larger image in several batches', async () => {
  const { machine, controller } = await machineWith();
  const settings = (first, count) => () => ({
    records: Array.from({ length: count }, (_, index) => configRecord(4, '', `k${first + index}`, 'x'.repeat(32_000))),
  });
  await expect(controller.change(settings(0, 270))).rejects.toMatchObject({ errorCode: 44 });
  for (const first of [0, 140]) await controller.change(settings(first, 140));
  await create(controller, 'a');
  const snapshot = readFile(machine.disk, `${DIR}/${fileNames(machine.disk)[0]}`);
  expect(snapshot.length).toBeGreaterThan(8 * 2 ** 20);
  expect(Math.max(...[...soundBatches(snapshot, 0)].map(({ bytes }) => bytes.length))).toBeLessThan(8 * 2 ** 20);
  expect((await open(machine)).image.configs(4, '').size).toBe(281);
});

test('sets a torn tail aside, says so and carries on', async () => {
  const { machine, disk } = await machineWith('a');
  const soundBytes = disk.stat(FIRST_SEGMENT).sizeBytes;
  appendRecords(disk, [topic('b'), partition()]);
  const torn = readFile(disk, FIRST_SEGMENT).subarray(0, -1);
  writeFile(disk, FIRST_SEGMENT, torn);
  await create(await open(machine), 'c');
  expect(readFile(disk, `${FIRST_SEGMENT}.${soundBytes}.damaged`)).toEqual(torn.subarray(soundBytes));
  expect(topicNames(await open(machine))).toEqual(['a', 'c']);
  expect(machine.logged).toMatchObject([{ level: 'warn', message: expect.stringContaining('unfinished change') }]);
});

test('stops at damage to any byte before the last batch, bar the epoch that no checksum covers', async () => {
  const { machine, disk } = await machineWith('a', 'b');
  const file = readFile(disk, FIRST_SEGMENT);
  let start = 0;
  for (const { bytes } of [...soundBatches(file, 0)].slice(0, -1)) {
    for (let at = 0; at < bytes.length; at = at === 11 ? 16 : at + 1) {
      const damaged = Buffer.from(file);
      damaged[start + at] ^= 0x40;
      writeFile(disk, FIRST_SEGMENT, damaged);
      await expectRejection(machine, 'KLAMM_METADATA_DAMAGED', `${FIRST_SEGMENT}, byte ${start}`);
    }
    start += bytes.length;
  }
  expect(start).toBeGreaterThan(500);
});

test('stops at a snapshot that is cut short or missing', async () => {
  const { machine, disk } = await machineWith('a');
  await open(machine, { snapshotBytes: 1 });
  const path = `${DIR}/${fileNames(disk)[0]}`;
  writeFile(disk, path, readFile(disk, path).subarray(0, -1));
  await expectRejection(machine, 'KLAMM_METADATA_DAMAGED', 'breaks off');
  disk.remove(path);
  await expectRejection(machine, 'KLAMM_METADATA_DAMAGED', 'are missing');
});

test.each([
  [
    'another broker',
    (disk) => appendRecords(disk, [{ type: 'RegisterBroker', brokerId: 2 }]),
    'KLAMM_NOT_SINGLE_NODE',
    '1, 2',
  ],
  [
    'another replica',
    (disk) => appendRecords(disk, [topic('a'), partition({ replicas: [1, 3] })]),
    'KLAMM_NOT_SINGLE_NODE',
    '1, 3',
  ],
  ['another voter', (disk) => appendLeaderChange(disk, [1, 4], 2), 'KLAMM_NOT_SINGLE_NODE', '1, 4'],
  ['a newer level', (disk) => appendRecords(disk, [level(34)]), 'KLAMM_METADATA_UNSUPPORTED', 'level 34'],
  ...['transaction.version', 'later.version'].map((name) => [
    `${name} at a newer level`,
    (disk) => appendRecords(disk, [{ type: 'FeatureLevel', name, featureLevel: 3 }]),
    'KLAMM_METADATA_UNSUPPORTED',
    `${name} at level 3`,
  ]),
  ...[
    [7, 'control record of type 7'],
    [ControlType.kraftVersion, 'kraft.version 2'],
  ].map(([type, text]) => [
    text,
    (disk) => appendBatch(disk, (at) => controlBatch([{ type, value: Buffer.from([0, 0, 0, 2, 0]) }], at, 0)),
    'KLAMM_METADATA_UNSUPPORTED',
    text,
  ]),
  [
    'an unknown type',
    (disk) => appendBatch(disk, (at) => dataBatch([Buffer.from([1, 99, 0, 0])], at, 0)),
    'KLAMM_METADATA_UNSUPPORTED',
    'type 99',
  ],
  [
    'an unknown version',
    (disk) => appendBatch(disk, (at) => dataBatch([Buffer.from([1, 20, 1, 0])], at, 0)),
    'KLAMM_METADATA_UNSUPPORTED',
    'version 1',
  ],
  ['a partition of no topic', (disk) => appendRecords(disk, [partition()]), 'KLAMM_METADATA_DAMAGED', ID],
  [
    'a gap in the partitions',
    (disk) => appendRecords(disk, [topic('a'), partition({ partitionId: 1 })]),
    'KLAMM_METADATA_DAMAGED',
    'partition 0',
  ],
])('rejects a directory with %s, untouched', async (_, spoil, code, text) => {
  const machine = await formattedMachine();
  spoil(machine.disk);
  await expectRejection(machine, code, text);
});

test("rejects another node's directory", async () => {
  await expectRejection(await formattedMachine(), 'KLAMM_NOT_SINGLE_NODE', 'this is node 2', { nodeId: 2 });
});

test('never formats over a topic', async () => {
  const { machine } = await machineWith('a');
  await expect(formatMetadata({ machine, ...NODE })).rejects.toMatchObject({ code: 'KLAMM_ALREADY_FORMATTED' });
  expect(topicNames(await open(machine))).toEqual(['a']);
});

test.each([
  ['ended', [{ type: 'EndTransaction' }], ['a', 'b'], true],
  ['aborted', [{ type: 'AbortTransaction' }], ['b'], false],
  ['left open', [], ['b'], false],
])(
  'counts a transaction that was %s accordingly, and appends only after one that ended',
  async (_, end, names, appends) => {
    const machine = await formattedMachine();
    appendRecords(machine.disk, [{ type: 'BeginTransaction' }, topic('a')]);
    appendRecords(machine.disk, [partition(), ...end]);
    await create(await open(machine), 'b');
    expect(topicNames(await open(machine))).toEqual(names);
    expect(machine.disk.stat(FIRST_SEGMENT) !== undefined).toBe(appends);
  },
);

test("takes over what Kafka's clean stop leaves, and carries what it has no use for", async () => {
  const machine = await formattedMachine();
  const acl = (id) => ({ type: 'AccessControlEntry', id, resourceName: 'a', principal: 'User:x' });
  const user = (name, iterations) => ({
    type: 'UserScramCredential',
    name,
    mechanism: 1,
    salt: Buffer.from('s'),
    iterations,
  });
  const entity = [
    { entityType: 'user', entityName: null },
    { entityType: 'client-id', entityName: 'c' },
  ];
  appendRecords(machine.disk, [
    { type: 'RegisterBroker', brokerId: 1 },
    topic('a'),
    partition(),
    { type: 'PartitionChange', topicId: ID, partitionId: 0, leader: -1, isr: [], eligibleLeaderReplicas: [1] },
    { type: 'PartitionChange', topicId: ID, partitionId: 0, lastKnownElr: [1] },
    configRecord(2, 'deleted', 'retention.ms', '1'),
    ...[acl(ID), acl(NODE.directoryId), { type: 'RemoveAccessControlEntry', id: ID }],
    ...[user('x', 1), user('y', 1), user('x', 2), { type: 'RemoveUserScramCredential', name: 'y', mechanism: 1 }],
    ...['kept', 'gone'].map((key) => ({ type: 'ClientQuota', entity, key, value: 1.5 })),
    { type: 'ClientQuota', entity: entity.toReversed(), key: 'gone', remove: true },
    ...['kept', 'gone'].map((tokenId) => ({ type: 'DelegationToken', tokenId })),
    { type: 'RemoveDelegationToken', tokenId: 'gone' },
  ]);
  await open(machine);
  const { image, brokerIds } = loadLog(machine.disk, DIR).replay;
  expect(brokerIds.size).toBe(0);
  expect([...image.records()].slice(6)).toMatchObject([
    topic('a'),
    { leader: 1, isr: [1], leaderEpoch: 2, partitionEpoch: 3, directories: [ZERO_UUID] },
    { name: 'min.insync.replicas' },
    acl(NODE.directoryId),
    user('x', 2),
    { key: 'kept', value: 1.5 },
    { tokenId: 'kept' },
  ]);
});

test.each([
  [16, 0],
  [17, 1],
  [22, 1],
  [23, 2],
])('at level %i writes partitions in version %i', async (featureLevel, version) => {
  const machine = await formattedMachine();
  appendRecords(machine.disk, [level(featureLevel)]);
  await create(await open(machine), 'a');
  const { bytes } = [...soundBatches(readFile(machine.disk, FIRST_SEGMENT), 0)].at(-1);
  expect([...readRecords(bytes)[1].value.subarray(0, 3)]).toEqual([1, 3, version]);
  expect((await open(machine)).image.level).toBe(featureLevel);
});

test('starts from bootstrap.checkpoint only in a directory that has never run', async () => {
  const { controller } = await machineWith();
  const machine = emptyMachine();
  writeFile(machine.disk, '/data/bootstrap.checkpoint', runToEnd(encodeSnapshot(controller.image, [], 0, 0)));
  await create(await open(machine), 'a');
  const reopened = await open(machine);
  expect([reopened.image.features, topicNames(reopened)]).toEqual([controller.image.features, ['a']]);

  machine.disk.makeDirectory('/data/a-0');
  machine.disk.remove(DIR);
  await expect(open(machine)).rejects.toMatchObject({ code: 'KLAMM_METADATA_DAMAGED' });
});

test('replaces what another program appended with a snapshot beyond it, under its epoch', async () => {
  const { machine, disk, controller } = await machineWith('a');
  appendLeaderChange(disk, [1], 5);
  await create(controller, 'b');
  expect(fileNames(disk)).toEqual(['00000000000000000013-0000000005.checkpoint', '00000000000000000013.log']);
  expect(topicNames(await open(machine))).toEqual(['a', 'b']);
  expect(machine.logged[0].message).toContain('Another program');
});

/** What Kafka writes first, where the log ended when it read it. */
function leaderChangeAt({ offset }) {
  const record = controlRecord(ControlType.leaderChange, LeaderChangeMessage, {
    leaderId: 1,
    voters: [{ voterId: 1 }],
  });
  return controlBatch([record], { offset, epoch: 2 }, 0);
}

test('does not append behind a segment that another program has begun', async () => {
  const { machine, disk, controller } = await machineWith('a');
  writeFile(disk, pathOf(DIR, controller.end.offset, '.log'), leaderChangeAt(controller.end));
  await create(controller, 'b');
  expect(topicNames(await open(machine))).toEqual(['a', 'b']);
});

test.each([
  ['within seconds', ({ machine }) => machine.clock.advance(2000)],
  ['at a stop', ({ controller }) => controller.close()],
  ['before the next change', ({ controller }) => controller.nextProducerId()],
])('restores a change that another program has written over, %s', async (_, next) => {
  const node = await machineWith('a');
  const { end, active } = loadLog(node.disk, DIR);
  await create(node.controller, 'b', 5);
  node.machine.clock.jump(5);
  withFile(node.disk, active.path, 'write', (file) => file.write([leaderChangeAt(end)], active.sizeBytes));
  await next(node);
  expect(topicNames(await open(testMachine({ disk: node.disk.kill() })))).toEqual(['a', 'b']);
});

test('starts on a full disk, and deletes a topic while there is no room for a snapshot', async () => {
  const { machine, disk } = await machineWith('a', 'b');
  const fullFor = (suffix) => (operation, path) => {
    if (operation === 'write' && path.endsWith(suffix)) throw systemError('ENOSPC', path);
  };
  disk.before = fullFor('');
  const controller = await open(machine, { snapshotBytes: 1 });
  await expect(create(controller, 'c')).rejects.toMatchObject({ errorCode: 56 });
  disk.before = fullFor('.part');
  await remove(controller, 'a');
  await remove(controller, 'b');
  expect(contentOf(await open(machine))).toEqual({});
  expect(fileNames(disk)).toEqual(['00000000000000000000.log']);
});

test('rejects a log that has lost an acknowledged change, wherever it is cut, until its mark is deleted', async () => {
  const { machine, disk, controller } = await machineWith('a');
  const older = readFile(disk, FIRST_SEGMENT);
  await create(controller, 'b');
  const whole = readFile(disk, FIRST_SEGMENT);
  await controller.close();
  for (const sizeBytes of [whole.length - 1, older.length + 20, older.length]) {
    writeFile(disk, FIRST_SEGMENT, whole.subarray(0, sizeBytes));
    await expectRejection(machine, 'KLAMM_METADATA_DAMAGED', 'lacks the latest changes');
  }
  const { message } = await open(machine).catch((error) => error);
  disk.remove(/delete (\S+),/.exec(message)[1]);
  expect(topicNames(await open(machine))).toEqual(['a']);
});
