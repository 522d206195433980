import { describe, expect, test } from 'vitest';
import { DELETION_HOLD } from '../../src/config/precedence.ts';
import { openOn } from '../../src/library/log/open.ts';
import { TOPIC } from '../../src/library/log/options.ts';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { DescribeErasures, FindErasable, ForgetErasure, OrderErasure } from '../../src/protocol/erasure-messages.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { buildMarker } from '../../src/record/control.ts';
import { At, Attribute } from '../../src/record/header.ts';
import { appendOwn } from '../../src/replication/partition.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { runImport } from '../../src/tools/import/import.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { failWhere, fileOf, fill, SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { settle } from '../support/manual-clock.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { filesWith, taggedBatch } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, patched, readShorthand } from '../support/wire-batches.ts';
import { cannotErase, countsOf, erase, newOrderId, order, outcomeOf, SECRET, stallSwaps, wantedOf } from './support.ts';

/** The key is in a closed segment and in the active one. */
async function startFilled(settings = {}) {
  const broker = await startWithTopic(SMALL_SEGMENTS, settings);
  await broker.append('t', batchOf(`a=1 ${SECRET}=x b=1`));
  broker.stored('t').log.roll();
  await broker.append('t', batchOf(`${SECRET}=y c=1`));
  return broker;
}
const KEPT = '0:a=1 2:b=1 4:c=1';

function copyFiles(from, to, dir: string) {
  to.makeDirectory(dir);
  for (const { name } of from.list(dir)) writeFile(to, `${dir}/${name}`, readFile(from, `${dir}/${name}`));
}

test('removes a key from every partition and segment, and no later write', async () => {
  const broker = await startFilled();
  await broker.createTopic('u', { 'cleanup.policy': 'compact' }, 3);
  await broker.append('u', batchOf(`${SECRET}=z`), 2);
  await broker.append('u', batchOf('other=1'), 1);
  const status = await erase(broker);
  expect([countsOf(status), status.obstacles]).toEqual([['t-0 disk 2', 'u-2 disk 1'], []]);
  expect(filesWith(broker.machine.disk, SECRET)).toEqual([]);
  expect(filesWith(broker.machine.disk, SECRET, '/data/__cluster_metadata-0')).toEqual([]);
  expect(JSON.stringify(broker.machine.logged)).not.toContain(SECRET);
  expect(broker.baseOffsets('u', 1), 'a partition with no match is not rolled').toEqual([0]);

  await broker.append('t', batchOf(`${SECRET}=new`));
  const disk = await stop(broker);
  disk.remove('/data/t-0/klamm-erasures');
  const again = await startOn(disk);
  await outcomeOf(again, status.orders[0].id);
  expect(await readShorthand(again, 't')).toBe(`${KEPT} 5:${SECRET}=new`);
});

test('keeps a later write, and stays finished, when the start moves into its batch', async () => {
  const broker = await startFilled();
  const { id } = (await erase(broker)).orders[0];
  await broker.append('t', batchOf(`d=1 ${SECRET}=new`));
  await broker.deleteRecords('t', 6);
  await outcomeOf(broker, id);
  await erase(broker, wantedOf({ keys: ['another'] }));
  expect(await readShorthand(broker, 't')).toBe(`6:${SECRET}=new`);
});

test('leaves the topics that were not named', async () => {
  const broker = await startFilled();
  await broker.createTopic('u');
  await broker.append('u', batchOf(`${SECRET}=z`));
  await erase(broker, wantedOf(undefined, ['u']));
  expect([await readShorthand(broker, 'u'), filesWith(broker.machine.disk, SECRET).length]).toEqual(['', 2]);
});

test('a search changes nothing, and tells which digests match', async () => {
  const broker = await startFilled();
  await broker.append('t', taggedBatch(`${SECRET}=z`, { customer: '17' }));
  const wanted = wantedOf({ keys: ['nobody', SECRET], headers: { other: '17', customer: '17' } }, ['t']);
  const found = await broker.send(FindErasable, 0, wanted);
  expect([countsOf(found), found.matched.toSorted()]).toEqual([['t-0 disk 3'], [1, 3]]);
  expect([filesWith(broker.machine.disk, SECRET).length, broker.baseOffsets('t')]).toEqual([2, [0, 3]]);
  expect((await broker.send(DescribeErasures, 0, { id: ZERO_UUID })).orders).toEqual([]);
});

test('removes what lies below the start, in the trash and in side copies', async () => {
  const broker = await startFilled();
  const { disk } = broker.machine;
  await broker.createTopic('gone');
  await broker.append('gone', batchOf(`${SECRET}=z`));
  await broker.deleteTopic('gone');
  disk.makeDirectory('/data/t-0/set-aside');
  writeFile(disk, '/data/t-0/set-aside/00000000000000000000.log.0.damaged', readFile(disk, fileOf(0, '.log')));
  await broker.deleteRecords('t', 2);
  expect(filesWith(disk, SECRET)).toHaveLength(4);
  expect(countsOf(await erase(broker))).toEqual(['t-0 disk 2', 't-0 side-copy 1']);
  expect(filesWith(disk, SECRET)).toEqual([]);
});

test("erases a side copy's batch whose leader epoch is damaged", async () => {
  const broker = await startFilled();
  const { disk } = broker.machine;
  const copy = readFile(disk, fileOf(0, '.log'));
  copy.writeInt32BE(1 << 16, At.leaderEpoch);
  disk.makeDirectory('/data/t-0/set-aside');
  writeFile(disk, '/data/t-0/set-aside/00000000000000000000.log.0.damaged', copy);
  expect(countsOf(await erase(broker))).toContain('t-0 side-copy 1');
  expect(filesWith(disk, SECRET)).toEqual([]);
});

test('erases a stray log that has only a segment which was waiting for its deletion', async () => {
  const broker = await startFilled();
  const { disk } = broker.machine;
  const stray = `/data/t-0.${'a'.repeat(32)}-stray`;
  disk.makeDirectory(stray);
  writeFile(disk, `${stray}/partition.metadata`, readFile(disk, '/data/t-0/partition.metadata'));
  writeFile(disk, `${stray}/00000000000000000000.log.deleted`, readFile(disk, fileOf(0, '.log')));
  await erase(broker);
  expect(filesWith(disk, SECRET)).toEqual([]);
});

test('after a kill it erases before it serves, and keeps its counts', async () => {
  const broker = await startFilled();
  failWhere(broker.machine.disk, /^write .*00003\.log\.cleaned/, 'ENOSPC');
  const id = await order(broker);
  await broker.machine.clock.advance(100);
  expect(await readShorthand(broker, 't'), 'a running broker serves, without the records').toBe(KEPT);
  const disk = broker.machine.disk.kill();
  const resume = stallSwaps(disk);
  const again = await startOn(disk);
  await settle();
  expect((await again.fetch('t', 0)).errorCode).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  resume();
  expect(countsOf(await outcomeOf(again, id))).toEqual(['t-0 disk 2']);
  expect([await readShorthand(again, 't'), filesWith(disk, SECRET)]).toEqual([KEPT, []]);
});

test('a loss of power at any step leaves no order, or one that is then carried out and counted in full', async () => {
  for (let step = 0, isCut = true; isCut; step++) {
    const broker = await startFilled();
    const [{ disk, clock }, id] = [broker.machine, newOrderId()];
    let [left, survivor, isStored] = [step, undefined, false];
    disk.before = (operation) => {
      if (/write|sync|rename|remove/.test(operation) && left-- === 0) survivor = disk.losePower(seededRandom(step));
    };
    void broker.send(OrderErasure, 0, { id, ...wantedOf() }).then(() => (isStored = true));
    await clock.advance(1000);
    isCut = survivor !== undefined;
    const again = await startOn(survivor ?? disk.losePower(seededRandom(step)));
    if (!isStored && !again.node.broker.eraser.orders.byId.has(id)) continue;
    expect(countsOf(await outcomeOf(again, id)), `step ${step}`).toEqual(['t-0 disk 2']);
    expect([await readShorthand(again, 't'), filesWith(again.machine.disk, SECRET)], `step ${step}`).toEqual([
      KEPT,
      [],
    ]);
    expect(isCut || step > 20).toBe(true);
  }
});

test.each(['in the place of', 'over'])('erases an old copy that is put back %s the directory', async (how) => {
  const [first, old] = [await stop(await startFilled()), new MemoryDisk()];
  copyFiles(first, old, '/data/t-0');
  const broker = await startOn(first);
  const id = await order(broker);
  await outcomeOf(broker, id);
  const disk = await stop(broker);
  if (how !== 'over') disk.remove('/data/t-0');
  copyFiles(old, disk, '/data/t-0');
  const again = await startOn(disk);
  await outcomeOf(again, id);
  expect([await readShorthand(again, 't'), filesWith(disk, SECRET)]).toEqual([KEPT, []]);
});

test('spares later writes when the history of leader epochs has lost its beginning', async () => {
  const broker = await startFilled();
  const id = await order(broker);
  await broker.append('t', batchOf(`${SECRET}=new`));
  await outcomeOf(broker, id);
  const disk = await stop(broker);
  writeFile(disk, '/data/t-0/leader-epoch-checkpoint', '0\n1\n0 6\n');
  const again = await startOn(disk);
  await outcomeOf(again, id);
  expect(await readShorthand(again, 't')).toBe(`${KEPT} 5:${SECRET}=new`);
});

test('covers records from a higher epoch than the partition has', async () => {
  const disk = await stop(await startFilled());
  withFile(disk, fileOf(0, '.log'), 'write', (file) => file.write([Buffer.from([0, 0, 0, 9])], At.leaderEpoch));
  await erase(await startOn(disk));
  expect(filesWith(disk, SECRET)).toEqual([]);
});

test('an import carries out an order that was not finished', async () => {
  const broker = await startFilled({ [DELETION_HOLD]: true });
  const id = await order(broker);
  const disk = await stop(broker);
  await runImport(
    testMachine({ disk }),
    { sources: ['/data'], target: '/new', nodeId: 1, topics: [], configs: [] },
    1024,
  );
  await outcomeOf(await startOn(disk, { 'log.dirs': '/new' }), id);
  expect(filesWith(disk, SECRET, '/new')).toEqual([]);
});

describe('says what it cannot reach', () => {
  const causesOf = ({ obstacles }) => [...new Set(obstacles.map(({ cause }) => cause))];

  test('under a hold on deletion, which hides the records until its end', async () => {
    const broker = await startFilled({ [DELETION_HOLD]: true });
    const id = await order(broker);
    expect(causesOf(await outcomeOf(broker, id))).toEqual(['deletion-held']);
    expect([await readShorthand(broker, 't'), filesWith(broker.machine.disk, SECRET).length]).toEqual([KEPT, 2]);
    expect((await broker.send(ForgetErasure, 0, { id })).errorCode).toBe(ErrorCode.POLICY_VIOLATION);
    await broker.node.broker.controller.change(() => ({
      records: [{ type: 'Config', resourceType: 4, resourceName: '', name: DELETION_HOLD, value: 'false' }],
      result: undefined,
    }));
    expect([causesOf(await outcomeOf(broker, id)), filesWith(broker.machine.disk, SECRET)]).toEqual([[], []]);
  });

  test('on a full disk, and goes on once there is room', async () => {
    const broker = await startFilled();
    cannotErase(broker.machine.disk);
    const id = await order(broker);
    expect(causesOf(await outcomeOf(broker, id))).toEqual(['disk-failed']);
    expect(await readShorthand(broker, 't')).toBe(KEPT);
    failWhere(broker.machine.disk, /never/);
    await broker.machine.clock.advance(30_000);
    expect([causesOf(await outcomeOf(broker, id)), filesWith(broker.machine.disk, SECRET)]).toEqual([[], []]);
  });

  test.each([true, false])('on a full disk, and openLog gives no such record (still full: %s)', async (isFull) => {
    const broker = await MemoryBroker.open(testMachine());
    await broker.createTopic(TOPIC);
    await broker.append(TOPIC, batchOf(`a=1 ${SECRET}=x b=1`));
    cannotErase(broker.machine.disk);
    await outcomeOf(broker, await order(broker));
    const disk = await stop(broker);
    if (isFull) cannotErase(disk);
    const log = await openOn(testMachine({ disk }), '/data', {});
    const keys: string[] = [];
    for await (const { key } of log.read(0)) keys.push(String(key));
    expect([keys, filesWith(disk, SECRET).length]).toEqual([['a', 'b'], Number(isFull)]);
    await log.close();
  });

  test('in a stray directory of an unknown topic, which it leaves', async () => {
    const broker = await startFilled();
    const [{ disk }, stray] = [broker.machine, `/data/old-0.${'0'.repeat(32)}-stray`];
    const path = `${stray}/00000000000000000000.log`;
    disk.makeDirectory(stray);
    writeFile(disk, path, readFile(disk, fileOf(0, '.log')));
    const id = await order(broker);
    expect([causesOf(await outcomeOf(broker, id)), filesWith(disk, SECRET)]).toEqual([['unknown-copy'], [path]]);
    disk.remove(stray);
    expect(causesOf(await outcomeOf(broker, id))).toEqual([]);
  });

  test('in a corrupt segment, and erases the others', async () => {
    const broker = await startWithTopic();
    await broker.append('t', batchOf(`${SECRET}=x`));
    await fill(broker, 6);
    await broker.append('t', batchOf(`${SECRET}=y`));
    const disk = await stop(broker);
    withFile(disk, fileOf(0, '.log'), 'write', (file) => file.write([Buffer.from('!')], 400));
    const status = await erase(await startOn(disk));
    expect([causesOf(status), filesWith(disk, SECRET)]).toEqual([['corrupt'], [fileOf(0, '.log')]]);
  });

  test("while a header's record in a compacted log may yet be aborted", async () => {
    const broker = await startWithTopic({ 'cleanup.policy': 'compact' });
    const partition = broker.node.broker.replicas.byName.get('t').partitions[0];
    await broker.append('t', batchOf('k=old other=1'));
    const open = patched(taggedBatch('k=new', { customer: SECRET }), (batch) => {
      batch.writeInt16BE(Attribute.transactional, At.attributes);
      batch.fill(0, At.producerId, At.recordCount);
    });
    await appendOwn(partition, open);
    broker.stored('t').log.roll();
    await broker.append('t', batchOf('behind=1'));
    const id = await order(broker, wantedOf({ keys: ['behind'], headers: { customer: SECRET } }));
    expect(causesOf(await outcomeOf(broker, id))).toEqual(['open-transaction']);
    expect(filesWith(broker.machine.disk, 'behind'), 'a key does not wait for it').toEqual([]);
    const marker = { producerId: 0, producerEpoch: 0, coordinatorEpoch: 0, commits: true, timestamp: 1000 };
    await appendOwn(partition, buildMarker(marker));
    const { places, obstacles } = await outcomeOf(broker, id);
    expect([places, obstacles]).toMatchObject([[{ records: 2, earlierRecords: 1 }], []]);
    expect([filesWith(broker.machine.disk, SECRET), filesWith(broker.machine.disk, 'old')]).toEqual([[], []]);
  });
});

test('an undecided record with the header goes along with a later one of its key', async () => {
  const broker = await startWithTopic({ 'cleanup.policy': 'compact' });
  const open = patched(taggedBatch('k=open', { customer: SECRET }), (batch) => {
    batch.writeInt16BE(Attribute.transactional, At.attributes);
    batch.fill(0, At.producerId, At.recordCount);
  });
  await appendOwn(broker.node.broker.replicas.byName.get('t').partitions[0], open);
  await broker.append('t', batchOf('k=between other=1'));
  await broker.append('t', taggedBatch('k=last', { customer: SECRET }));
  const { obstacles } = await erase(broker, wantedOf({ headers: { customer: SECRET } }));
  expect([obstacles, await readShorthand(broker, 't')]).toEqual([[], '2:other=1']);
});

describe('the stored orders', () => {
  const manyKeys = (count: number) => ({
    ...wantedOf(),
    keys: Buffer.concat([wantedOf().keys, testMachine().random.bytes(20 * (count - 1))]),
  });

  test('take 200,000 keys each in values that Kafka reads, and are no configs', async () => {
    const broker = await startFilled();
    const tooMany = await broker.send(OrderErasure, 0, { id: newOrderId(), ...manyKeys(200_001) });
    expect(tooMany.errorCode).toBe(ErrorCode.INVALID_REQUEST);
    const id = await order(broker, manyKeys(200_000));
    const again = await startOn(await stop(broker));
    expect((await outcomeOf(again, id)).orders).toMatchObject([{ keyCount: 200_000 }]);
    expect(await readShorthand(again, 't')).toBe(KEPT);
    const values = [...again.node.broker.controller.image.configs(4, '-1').values()];
    expect(Math.max(...values.map(({ length }) => length))).toBeLessThanOrEqual(32_767);
    const resources = ['-1', '', '1'].map((resourceName) => ({
      resourceType: 4,
      resourceName,
      configurationKeys: null,
    }));
    expect(JSON.stringify(await again.send(DescribeConfigs, 4, { resources }))).not.toContain(id);
  });

  test('make room by forgetting the oldest, unless it is unfinished', async () => {
    const broker = await startFilled();
    const wanted = manyKeys(200_000);
    cannotErase(broker.machine.disk);
    const ids: string[] = [];
    for (let count = 0; count < 6; count++) ids.push(await order(broker, wanted));
    const seventh = { id: newOrderId(), ...wanted };
    expect((await broker.send(OrderErasure, 0, seventh)).errorMessage).toContain(`${ids[0]} must stay`);
    failWhere(broker.machine.disk, /never/);
    await broker.machine.clock.advance(30_000);
    await outcomeOf(broker, ids[0]);
    expect(await broker.send(OrderErasure, 0, seventh)).toMatchObject({ errorCode: 0, forgotten: [ids[0]] });
  });

  test('stay as they are when one is sent again', async () => {
    const broker = await startFilled();
    const id = await order(broker);
    await broker.append('t', batchOf(`${SECRET}=new`));
    expect((await broker.send(OrderErasure, 0, { id, ...wantedOf() })).errorCode).toBe(ErrorCode.NONE);
    const other = await broker.send(OrderErasure, 0, { id, ...wantedOf({ keys: ['a'] }) });
    expect(other.errorCode).toBe(ErrorCode.DUPLICATE_RESOURCE);
    await outcomeOf(broker, id);
    expect(await readShorthand(broker, 't')).toBe(`${KEPT} 5:${SECRET}=new`);
    expect((await broker.send(ForgetErasure, 0, { id })).errorCode).toBe(ErrorCode.NONE);
    expect(broker.node.broker.controller.image.configs(4, '-1').size).toBe(0);
  });
});

test.each([
  ['__consumer_offsets', ErrorCode.INVALID_TOPIC_EXCEPTION],
  ['missing', ErrorCode.UNKNOWN_TOPIC_OR_PARTITION],
])('rejects the whole order for the topic %s', async (name, errorCode) => {
  const broker = await startFilled();
  const response = await broker.send(OrderErasure, 0, { id: newOrderId(), ...wantedOf(undefined, ['t', name]) });
  expect([response.errorCode, broker.node.broker.eraser.orders.byId.size]).toEqual([errorCode, 0]);
});

test('needs Delete on each topic, and names none that the user may not describe', async () => {
  const open = await startFilled();
  for (const name of ['seen', 'hidden']) await open.createTopic(name);
  const othersId = await order(open);
  const broker = await startOn(await stop(open), {
    'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  });
  const { controller, security } = broker.node.broker;
  const grant = { type: 'AccessControlEntry', resourceType: 2, patternType: 3, host: '*', permissionType: 3 };
  const acls = Object.entries({ t: 6, seen: 8 }).map(([resourceName, operation]) => {
    return { ...grant, id: newOrderId(), principal: 'User:ann', resourceName, operation };
  });
  await controller.change(() => ({ records: acls, result: undefined }));
  const send = (api, body) => {
    const call = { version: 0, rights: security.authorizer.rightsOf('ann', '127.0.0.1') };
    return API_TABLE.get(api.key).handle(body as never, call as never, broker.node.broker);
  };
  const denied = { errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED };
  expect(await send(OrderErasure, { id: newOrderId(), ...wantedOf() })).toEqual({
    ...denied,
    errorMessage: 'This user lacks Delete on seen, other topics. Ask for an ACL, or name the topics with --topic.',
  });
  for (const name of ['seen', 'hidden', 'missing']) {
    for (const api of [OrderErasure, FindErasable]) {
      expect(await send(api, { id: newOrderId(), ...wantedOf(undefined, ['t', name]) })).toMatchObject(denied);
    }
  }
  for (const api of [DescribeErasures, ForgetErasure]) expect(await send(api, { id: othersId })).toMatchObject(denied);
  const id = newOrderId();
  await send(OrderErasure, { id, ...wantedOf(undefined, ['t']) });
  expect(await send(DescribeErasures, { id: ZERO_UUID })).toMatchObject({ orders: [{ id, user: 'User:ann' }] });
});
