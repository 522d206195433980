import { expect, onTestFinished, test } from 'vitest';
import { writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { TrimLogs } from '../../src/protocol/own-messages.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { withBrokers } from '../max-age/virtual-brokers.ts';
import { batchOf } from '../support/wire-batches.ts';
import { BATCH_BYTES, BUDGET, KIB, MIB, type Node, play, TIERING } from './rig.ts';

const MAX_BYTES = 4 * MIB;
const LIMITED = { [BUDGET]: MAX_BYTES };
const ALL = { acks: -1 };
const ROUND_ROBIN = [
  [1, 2, 3],
  [2, 3, 1],
  [3, 1, 2],
];

const isrOf = (node: Node, topic: string) => node.broker.imageOf({ topic, index: 0, name: '' }).isr.toSorted().join();
const expectHeld = (nodes: Node[]) =>
  expect(Math.max(...nodes.map((node) => node.peak())) / MAX_BYTES).toBeLessThan(1.05);

/** Broker 3 leads nothing, and has as much as the other two together. */
async function createOnFollower([one]: Node[], configs = {}) {
  await one.create('a', configs, [[1, 3]]);
  await one.create('b', configs, [[2, 3]]);
}

test.each([1, -1])('holds on every broker while all of them lead, with acks=%i', (acks) =>
  play(3, LIMITED, async (nodes) => {
    await nodes[0].create('quiet', {}, [[1, 2, 3]]);
    await nodes[0].create('t', {}, ROUND_ROBIN);
    await nodes[0].fill('quiet', 256 * KIB, ALL);
    const filling = nodes.map((node, partition) => node.fill('t', MAX_BYTES, { acks, partitions: [partition] }));
    expect(await Promise.all(filling)).toEqual([undefined, undefined, undefined]);
    expectHeld(nodes);
    expect(await nodes[0].startOffset('quiet')).toBe(0);
    expect(Math.min(...nodes.map((node) => node.used())) / MAX_BYTES).toBeGreaterThan(0.9);
  }),
);

test('rejects records for a partition that cannot commit, before they take the room of the others', () =>
  play(3, LIMITED, async ([one, two]) => {
    await one.create('stuck', { 'min.insync.replicas': 2 }, [[1, 2]]);
    await one.create('t');
    await two.broker.stop();
    expect((await one.fill('stuck', MAX_BYTES)).errorMessage).toContain('as many uncommitted records as');
    expect(one.used() / MAX_BYTES).toBeLessThan(0.4);
    expect(await one.fill('t', MAX_BYTES)).toBeUndefined();
  }));

test('has leaders trim for a follower, which stays in sync', () =>
  play(3, LIMITED, async (nodes) => {
    const [one, two, three] = nodes;
    await createOnFollower(nodes);
    const filling = [one.fill('a', MAX_BYTES, ALL), two.fill('b', MAX_BYTES, ALL)];
    expect(await Promise.all(filling)).toEqual([undefined, undefined]);
    expectHeld(nodes);
    expect(three.used() / MAX_BYTES).toBeGreaterThan(0.93);
    expect((await one.keptBytes('a')) / (await two.keptBytes('b'))).toBeCloseTo(1, 0.6);
    expect(one.messages).toMatch(/deleted the records below \d+, since broker 3 needs the room/);
    expect(one.messages).not.toContain('is in sync on');
  }));

test('holds on a broker that returns, and brings it back into the ISR', () =>
  play(3, LIMITED, async (nodes, { world }) => {
    const [one, two, three] = nodes;
    await createOnFollower(nodes);
    await Promise.all([one.fill('a', MIB, ALL), two.fill('b', MIB, ALL)]);
    await three.broker.stop();
    await Promise.all([one.fill('a', 2.2 * MIB, ALL), two.fill('b', MAX_BYTES, ALL)]);
    await three.start();
    await world.until('the ISR', () => isrOf(one, 'a') === '1,3' && isrOf(two, 'b') === '2,3');
    expectHeld(nodes);
    expect(Math.min(await one.keptBytes('a'), await two.keptBytes('b'))).toBeGreaterThan(1.4 * MIB);
  }));

test("cuts a follower's large segments when the budget is set", () =>
  play(3, {}, async (nodes, { world }) => {
    const [one, two, three] = nodes;
    await createOnFollower(nodes);
    await Promise.all([one.fill('a', 3 * MIB, ALL), two.fill('b', 3 * MIB, ALL)]);
    expect(await one.configureBroker(LIMITED, '1')).toContain('--broker-defaults');
    expect(await one.configureBroker(LIMITED)).toBeNull();
    await world.until('the trim', () => three.used() < MAX_BYTES);
    expect(Math.min(await one.keptBytes('a'), await two.keptBytes('b'))).toBeGreaterThan(1.3 * MIB);
  }));

test('has leaders reject records for a follower that is full, until groups have read on', () =>
  play(3, LIMITED, async (nodes, { world }) => {
    const [one, two] = nodes;
    await createOnFollower(nodes, { 'klamm.retention.groups': 'billing' });
    await one.commit('billing', 'a', 0);
    await two.fill('b', 1.5 * MIB, ALL);
    const rejection = await one.fill('a', MAX_BYTES, ALL);
    expect(rejection.errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect(rejection.errorMessage).toMatch(/Broker 3 has no room for its replica.*klamm.retention.groups/);
    expect([await one.startOffset('a'), await two.startOffset('b')]).toEqual([0, 0]);
    await one.commit('billing', 'a', 60);
    await world.until('room', async () => (await one.fill('a', BATCH_BYTES, ALL)) === undefined);
    expect(await one.startOffset('a')).toBeLessThanOrEqual(60);
    expectHeld(nodes);
    expect(one.messages).not.toContain('is in sync on');
  }));

test('has leaders upload for a follower, which then evicts its copies', () =>
  play(3, { ...LIMITED, ...TIERING }, async (nodes) => {
    const [one, two] = nodes;
    await createOnFollower(nodes, { 'remote.storage.enable': true });
    const filling = [one.fill('a', MAX_BYTES, ALL), two.fill('b', MAX_BYTES, ALL)];
    expect(await Promise.all(filling)).toEqual([undefined, undefined]);
    expectHeld(nodes);
    expect([await one.startOffset('a'), await two.startOffset('b')]).toEqual([0, 0]);
  }));

test('loses nothing and stays within the budget while leaders do not know the request', () => {
  const table = API_TABLE as Map<number, unknown>;
  const handler = table.get(TrimLogs.key);
  table.delete(TrimLogs.key);
  onTestFinished(() => void table.set(TrimLogs.key, handler));
  return play(3, LIMITED, async (nodes, { world }) => {
    const [one, two, three] = nodes;
    await createOnFollower(nodes);
    await Promise.all([one.fill('a', 2.5 * MIB), two.fill('b', 2.5 * MIB)]);
    await world.until('the warning', () => three.messages.includes('does not trim the partitions that it leads'));
    expect([await one.startOffset('a'), await two.startOffset('b')]).toEqual([0, 0]);
    table.set(TrimLogs.key, handler);
    expect(await one.fill('a', BATCH_BYTES)).toBeUndefined();
    await world.until('the follower', async () => (await two.endOffset('b')) * BATCH_BYTES === 2.5 * MIB);
    expectHeld(nodes);
  });
});

test("applies a budget in the brokers' files only once all of them have it", () =>
  play(3, {}, async (nodes) => {
    const [one] = nodes;
    await one.broker.stop();
    await one.start(LIMITED);
    await one.create('t', {}, [[1, 2, 3]]);
    await one.fill('t', 1.2 * MAX_BYTES, ALL);
    expect(await one.startOffset('t')).toBe(0);
    expect(one.messages).toContain('Until they agree');
  }));

test('a follower that waits for room takes no records as it stops', () =>
  withBrokers({ count: 3, settings: LIMITED, topic: { 'cleanup.policy': 'compact' } }, async (world, one, _, three) => {
    await three.stop();
    for (let index = 0; index < 8; index++)
      await one.append('t', batchOf(`k${index}=${'v'.repeat(BATCH_BYTES)}`, world.nowMs));
    writeFile(three.disk, '/data/foreign', Buffer.alloc(MAX_BYTES * 1.25));
    await three.start();
    await world.clock.sleep(3000);
    const { log } = three;
    world.network.delayMs = (from) => (from === 'b3' ? 20 : 0);
    await three.stop();
    expect(log.logEndOffset).toBe(0);
  }));
