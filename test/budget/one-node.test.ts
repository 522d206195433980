import { expect, test } from 'vitest';
import { writeFile } from '../../src/platform/disk/files.ts';
import { DescribeErasures } from '../../src/protocol/erasure-messages.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { EndTxn } from '../../src/protocol/messages/end-txn.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { buildBatch } from '../../src/record/build.ts';
import { Attribute, readHeader } from '../../src/record/header.ts';
import { DirectoryBudget } from '../../src/storage/health/directory-budget.ts';
import { order, SECRET, wantedOf } from '../erasure/support.ts';
import { produceBody } from '../support/broker-requests.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { filesWith } from '../support/purging.ts';
import { splitBatches } from '../support/wire-batches.ts';
import { BATCH_BYTES, BUDGET, KIB, MIB, type Node, play, TIERING } from './rig.ts';

const MAX_BYTES = 4 * MIB;
const LIMITED = { [BUDGET]: MAX_BYTES };
const COMPACT = { 'cleanup.policy': 'compact' };
const TIERED = { 'remote.storage.enable': true };
const REJECTED = { errorCode: ErrorCode.KAFKA_STORAGE_ERROR };

function expectHeld(node: Node, path = '/data') {
  expect(node.peak(path) / MAX_BYTES).toBeLessThan(1.05);
  expect(node.used(path) / MAX_BYTES).toBeGreaterThan(0.93);
}

test.each([
  [1, {}],
  [1, { preallocate: true }],
  [30, {}],
])('holds at full speed, and rejects nothing, with %i partitions and %o', (count, configs) =>
  play(1, LIMITED, async ([node]) => {
    const partitions = Array.from({ length: count }, (_, index) => index);
    await node.create(
      't',
      configs,
      partitions.map(() => [1]),
    );
    expect(await node.fill('t', 3 * MAX_BYTES, { partitions })).toBeUndefined();
    expectHeld(node);
    for (const partition of partitions) expect(await node.keptBytes('t', partition)).toBeGreaterThan(0);
    expect(node.messages).toMatch(/deleted \d+ segments? .* since \/data holds .* klamm.log.dir.max.bytes is 4.00 MiB/);
  }),
);

test('counts the reserve, which is written only with the first record', () =>
  play(1, { ...LIMITED, 'klamm.log.dir.reserve.bytes': MIB }, async ([node]) => {
    await node.create('t');
    await node.fill('t', MAX_BYTES);
    expectHeld(node);
  }));

test('gives each log directory a budget of its own', () =>
  play(1, { ...LIMITED, 'log.dirs': '/a,/b' }, async ([node]) => {
    await node.create('t', {}, [[1], [1]]);
    await node.fill('t', 3 * MAX_BYTES, { partitions: [0, 1] });
    for (const path of ['/a', '/b']) expectHeld(node, path);
  }));

test('takes from the largest topics, and leaves a quiet one whole', () =>
  play(1, LIMITED, async ([node]) => {
    for (const name of ['quiet', 'old', 'runaway']) await node.create(name);
    await node.fill('quiet', 256 * KIB);
    await node.fill('old', 2.5 * MIB);
    await node.fill('runaway', 2 * MAX_BYTES);
    expect(await node.startOffset('quiet')).toBe(0);
    expect((await node.keptBytes('old')) / (await node.keptBytes('runaway'))).toBeCloseTo(1, 0.6);
  }));

test('lets a compacted topic with few keys run away at no cost to the others', () =>
  play(1, LIMITED, async ([node]) => {
    await node.create('quiet');
    await node.create('table', COMPACT);
    await node.fill('quiet', MIB);
    expect(await node.fill('table', 2 * MAX_BYTES, { key: 'same' })).toBeUndefined();
    expect(await node.startOffset('quiet')).toBe(0);
    expect(node.peak() / MAX_BYTES).toBeLessThan(1.05);
  }));

test("deletes a deleted topic's files, and expired records, before any other record", () =>
  play(1, LIMITED, async ([node], { world }) => {
    await node.create('gone');
    await node.create('brief', { 'retention.ms': 1000 });
    await node.create('t');
    await node.fill('gone', MIB);
    await node.fill('brief', MIB);
    await node.deleteTopic('gone');
    await world.clock.sleep(1001);
    await node.fill('t', 2.5 * MIB);
    expect(await node.startOffset('t')).toBe(0);
    expect(await node.keptBytes('brief')).toBe(0);
  }));

test('counts a file that another program has put there', () =>
  play(1, LIMITED, async ([node], { world }) => {
    await node.create('t');
    await node.fill('t', MAX_BYTES);
    writeFile(node.broker.disk, '/data/t-0/notes', Buffer.alloc(2 * MIB));
    await world.until('the trim', () => node.used() < MAX_BYTES);
    expect(await node.keptBytes('t')).toBeGreaterThan(MIB);
  }));

test('takes effect at once when it is set, and cuts large segments rather than delete them', () =>
  play(1, {}, async ([node], { world }) => {
    await node.create('t', {}, [[1], [1]]);
    await node.fill('t', 1.5 * MAX_BYTES, { partitions: [0, 1] });
    const setAtMs = world.loop.nowMs;
    expect(await node.configureBroker(LIMITED)).toBeNull();
    await world.until('the trim', () => node.used() < MAX_BYTES);
    expect(world.loop.nowMs - setAtMs).toBeLessThan(2000);
    expect(node.used() / MAX_BYTES).toBeGreaterThan(0.9);
    for (const partition of [0, 1]) {
      expect(await node.keptBytes('t', partition)).toBeGreaterThan(1.3 * MIB);
      const startOffset = await node.startOffset('t', partition);
      const [first] = splitBatches((await node.fetch('t', startOffset, { partition })).records);
      expect(readHeader(first, 0)).toMatchObject({ baseOffset: startOffset, recordCount: 1 });
    }
  }));

test('holds from the start after a power cut, also to a budget that was lowered meanwhile', () =>
  play(1, { [BUDGET]: 2 * MAX_BYTES }, async ([node]) => {
    await node.create('t');
    await node.fill('t', 2.2 * MAX_BYTES, { acks: -1 });
    const endOffset = await node.endOffset('t');
    node.broker.end('power cut');
    await node.start(LIMITED);
    expect(await node.append('t', node.batch())).toBe(endOffset);
    expect(node.used() / MAX_BYTES).toBeCloseTo(0.97, 1);
  }));

test('splits a large segment while there is room for its copy', () =>
  play(1, {}, async ([node]) => {
    await node.create('t');
    await node.fill('t', 1.5 * MIB);
    await node.configureBroker(LIMITED, '1');
    expect(await node.fill('t', MAX_BYTES)).toBeUndefined();
    expectHeld(node);
  }));

test.each(['compact', 'compact,delete'])('never trims %s, and rejects records until there is room', (policy) =>
  play(1, LIMITED, async ([node], { world }) => {
    await node.create('events');
    await node.create('table', { 'cleanup.policy': policy });
    await node.fill('events', MIB);
    const rejection = await node.fill('table', 2 * MAX_BYTES);
    expect(rejection).toMatchObject(REJECTED);
    expect(rejection.errorMessage).toMatch(/klamm.log.dir.max.bytes is 4.00 MiB.* is compacted \(most of all table\)/);
    expect(await node.startOffset('table')).toBe(0);
    expect(await node.startOffset('events')).toBeGreaterThan(0);
    expect(await node.keptBytes('events')).toBeGreaterThan(0);
    expectHeld(node);
    await node.commit('g', 'events', 1);
    await node.deleteTopic('table');
    await world.until('room', async () => (await node.fill('events', BATCH_BYTES)) === undefined);
    await world.until('the news', () => /so records are rejected.*has room in its budget again/s.test(node.messages));
  }),
);

test('says so when only large batches no longer fit, and lets small ones in', () =>
  play(1, LIMITED, async ([node]) => {
    await node.create('t', { 'cleanup.policy': '' });
    await node.fill('t', 2.8 * MIB);
    const large = buildBatch([{ key: null, value: Buffer.alloc(900 * KIB), timestamp: 1 }]);
    expect(await node.produce('t', large)).toMatchObject(REJECTED);
    expect(node.messages).toContain('so records are rejected');
    expect(await node.fill('t', BATCH_BYTES)).toBeUndefined();
  }));

test('compacts below the dirty ratio when nothing else may go', () =>
  play(1, LIMITED, async ([node]) => {
    await node.create('table', { ...COMPACT, 'min.cleanable.dirty.ratio': 1 });
    expect(await node.fill('table', 2 * MAX_BYTES, { key: 'same' })).toBeUndefined();
    expect(node.peak() / MAX_BYTES).toBeLessThan(1.05);
  }));

test.for([
  ['keys', {}],
  ['headers in compacted topics', COMPACT],
] as const)('holds while %s are erased from every segment of several logs', ([, configs]) =>
  play(1, LIMITED, async ([node], { world }) => {
    const headers = [{ name: 'customer', value: Buffer.from(SECRET) }];
    await node.create('t', configs, [[1], [1], [1], [1]]);
    for (let at = 0; node.used() < 0.95 * MAX_BYTES; at++) {
      const timestamp = world.clock.wallMs();
      const kept = { key: Buffer.from(`key${at}`), value: Buffer.alloc(BATCH_BYTES), timestamp };
      const batch = buildBatch([kept, { key: Buffer.from(SECRET), value: kept.key, headers, timestamp }]);
      await node.produce('t', batch, { partition: at % 4 });
    }
    const id = await order(node, wantedOf(configs === COMPACT ? { headers: { customer: SECRET } } : undefined));
    await world.until('the erasure', async () => !(await node.send(DescribeErasures, 0, { id })).isWorking);
    expect(filesWith(node.broker.disk.view(), SECRET)).toEqual([]);
    expectHeld(node);
  }),
);

test('copies take turns until the directory has been counted', async () => {
  const parts = { disk: new MemoryDisk(), clock: new ManualClock(), isOwn: () => true };
  const budget = new DirectoryBudget('/data', MAX_BYTES, parts);
  let begunCount = 0;
  for (const _ of [1, 2]) void budget.whileCopying(() => new Promise(() => begunCount++));
  await new Promise(setImmediate);
  expect(begunCount).toBe(1);
});

test('ends at once when it is removed', () =>
  play(1, LIMITED, async ([node]) => {
    await node.create('table', COMPACT);
    expect(await node.fill('table', 2 * MAX_BYTES)).toMatchObject(REJECTED);
    await node.configureBroker({ [BUDGET]: -1 });
    expect(await node.fill('table', MIB)).toBeUndefined();
  }));

test('waits for groups, and goes on once they have committed', () =>
  play(1, LIMITED, async ([node], { world }) => {
    await node.create('t', { 'klamm.retention.groups': 'billing' });
    await node.fill('t', MIB);
    await node.commit('billing', 't', 22);
    const rejection = await node.fill('t', 2 * MAX_BYTES);
    expect(rejection.errorMessage).toContain('waits for klamm.retention.groups');
    expect(await node.startOffset('t')).toBe(20);
    await node.commit('billing', 't', 100);
    await world.until('room', async () => (await node.fill('t', BATCH_BYTES)) === undefined);
    expect(await node.startOffset('t')).toBeLessThanOrEqual(100);
  }));

test('keeps an open transaction at no cost to a smaller topic, and takes its marker', () =>
  play(1, LIMITED, async ([node], { world }) => {
    await node.create('quiet');
    await node.create('t');
    await node.fill('quiet', MIB);
    const transactionalId = 'tx';
    const { producerId, producerEpoch } = await world.until('a producer', async () => {
      await node.send(FindCoordinator, 3, { key: transactionalId, keyType: 1 });
      const response = await node.send(InitProducerId, 4, { transactionalId, transactionTimeoutMs: 60_000 });
      return response.errorCode === 0 && response;
    });
    const ids = { producerId, producerEpoch };
    const batch = node.batch('k', { ...ids, baseSequence: 0, attributes: Attribute.transactional });
    await node.send(Produce, 12, { ...produceBody('t', batch), transactionalId });
    expect((await node.fill('t', 2 * MAX_BYTES)).errorMessage).toContain('Making room has taken more than 5s');
    expect([await node.startOffset('t'), await node.startOffset('quiet')]).toEqual([0, 0]);
    expect((await node.send(EndTxn, 5, { transactionalId, ...ids, committed: true })).errorCode).toBe(0);
    await world.until('room', async () => (await node.fill('t', BATCH_BYTES)) === undefined);
    expect(await node.startOffset('quiet')).toBe(0);
  }));

test('deletes only uploaded copies while deletion is held', () =>
  play(1, { ...LIMITED, ...TIERING }, async ([node]) => {
    await node.create('t');
    await node.create('tiered', TIERED);
    await node.configureBroker({ 'klamm.deletion.hold': true });
    expect(await node.fill('tiered', 1.5 * MAX_BYTES)).toBeUndefined();
    expect((await node.fill('t', 2 * MAX_BYTES)).errorMessage).toContain('waits for klamm release');
    expect([await node.startOffset('t'), await node.startOffset('tiered')]).toEqual([0, 0]);
  }));

test('uploads and evicts before it trims, and keeps what the store lacks', () =>
  play(1, { ...LIMITED, ...TIERING }, async ([node], { world, cluster }) => {
    await node.create('t');
    await node.create('tiered', TIERED);
    await node.fill('t', 2.5 * MIB);
    expect(await node.fill('tiered', 2 * MAX_BYTES)).toBeUndefined();
    expect([await node.startOffset('t'), await node.startOffset('tiered')]).toEqual([0, 0]);
    expectHeld(node);
    node.broker.outages.bucket++;
    cluster.connectStores(node.broker);
    expect(await node.fill('tiered', 2 * MAX_BYTES)).toMatchObject(REJECTED);
    expect(await node.startOffset('tiered')).toBe(0);
    expect(await node.keptBytes('t')).toBeGreaterThan(1.3 * MIB);
    node.broker.outages.bucket--;
    await world.until('room', async () => (await node.fill('tiered', BATCH_BYTES)) === undefined);
    expect((await node.fetch('tiered', 0, { maxWaitMs: 1000 })).records.length).toBeGreaterThan(0);
  }));

test('rejects a budget that is too small, and a batch that is too large for it', () =>
  play(1, LIMITED, async ([node]) => {
    expect(await node.configureBroker({ [BUDGET]: MIB })).toMatch(/leaves no room.*reserve.*Set at least 1179648/);
    await node.create('t', { 'max.message.bytes': 4 * MIB }, Array(40).fill([1]));
    expect(await node.configureBroker({ [BUDGET]: 2 * MIB })).toContain('for each of 40 partitions');
    const batch = buildBatch([{ key: null, value: Buffer.alloc(3 * MIB), timestamp: 1 }]);
    expect((await node.produce('t', batch)).errorCode).toBe(ErrorCode.RECORD_LIST_TOO_LARGE);
  }));
