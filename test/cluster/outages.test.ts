import { expect, test } from 'vitest';
import { configRecord } from '../../src/metadata/records.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { readLedger, writeLedger } from '../../src/storage/remote/remote-topics.ts';
import { type Node, SESSION_MS, startRig } from './rig.ts';

const isAppend = (operations: readonly object[]) =>
  operations.some((each) => 'put' in each && each.put === 'state/tail');
const recordsOf = ({ controller }: Node) => [...controller.image.records()];

/** Adds one to a counter in the metadata, so a change that is made twice, or lost, shows. */
function count({ controller }: Node) {
  return controller.change((image) => {
    const result = Number(image.configs(2, 't').get('count') ?? 0) + 1;
    return { records: [configRecord(2, 't', 'count', String(result))], result };
  });
}

test('changes from every broker at once each build on the one before', async () => {
  const { rig, nodes } = await startRig();
  const counts = await rig.run(Promise.all(nodes.flatMap((node) => [count(node), count(node), count(node)])));
  expect(counts.sort()).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9]);
  for (const node of nodes) expect(recordsOf(node)).toEqual(recordsOf(nodes[0]));
});

test.each(['lost', 'dropped', 'held'] as const)('a write that is %s takes effect once', async (fate) => {
  const { rig, nodes } = await startRig();
  const { store } = nodes[1];
  let attempts = 0;
  store.fault = (operations) => {
    if (!isAppend(operations)) return undefined;
    // The first attempt arrives just before the second.
    store.release();
    return attempts++ === 0 ? fate : undefined;
  };
  expect(await rig.run(count(nodes[1]))).toBe(1);
  expect(await rig.run(count(nodes[2]))).toBe(2);
});

test('a broker that has lost its session cannot write, though it has decided already', async () => {
  const { rig, nodes } = await startRig();
  const { store } = nodes[1];
  store.fault = (operations) => {
    store.isCutOff = isAppend(operations);
    return store.isCutOff ? 'held' : undefined;
  };
  await expect(rig.run(count(nodes[1]))).rejects.toThrow('etcd does not respond, and the change may still take effect');
  expect(nodes[0].fencedIds).toEqual([2]);
  store.release();
  expect(await rig.run(count(nodes[0]))).toBe(1);
});

test('while etcd is away, changes time out, proposals wait, and producers get ids', async () => {
  const { rig, nodes } = await startRig();
  rig.etcd.isAway = true;
  const proposal = nodes[0].propose([1, 2]);
  await expect(rig.run(count(nodes[0]))).rejects.toMatchObject({
    errorCode: ErrorCode.REQUEST_TIMED_OUT,
    message: 'etcd does not respond, and the change was not made. Try again.',
  });
  const ids = await rig.run(Promise.all(nodes.map(({ controller }) => controller.nextProducerId())));
  expect(new Set(ids).size).toBe(3);
  expect(nodes[0].lifecycle.isInTouch).toBe(false);
  await rig.clock.advance(30_000);
  rig.etcd.isAway = false;
  expect(await rig.run(proposal)).toBe(ErrorCode.NONE);
  expect(await rig.run(count(nodes[2]))).toBe(1);
});

test('when etcd returns with every lease run out, only the dead are fenced', async () => {
  const { rig, nodes } = await startRig({ brokers: 4 });
  rig.etcd.isAway = true;
  await nodes[3].kill();
  await rig.letLeasesEnd();
  expect([...rig.etcd.keys.keys()].filter((key) => key.includes('sessions'))).toEqual([]);
  nodes[0].store.isCutOff = true;
  rig.etcd.isAway = false;
  await rig.clock.advance(SESSION_MS / 2);
  nodes[0].store.isCutOff = false;
  await rig.letLeasesEnd();
  expect(nodes[0].partition()).toMatchObject({ leader: 1, partitionEpoch: 0 });
  expect(nodes[0].fencedIds).toEqual([4]);
});

test('a broker that was cut off is fenced, and returns by itself through any number of snapshots', async () => {
  const { rig, nodes } = await startRig({ settings: { 'metadata.log.max.record.bytes.between.snapshots': 10_000 } });
  await rig.run(nodes[1].create('doomed', [1]));
  const heard = new Set<string>();
  nodes[0].controller.subscribe(async ({ topicNames }) => {
    for (const name of topicNames) heard.add(name);
  });
  nodes[0].store.isCutOff = true;
  await rig.letLeasesEnd();
  expect(nodes[1].partition().leader).toBe(2);
  const topicId = nodes[1].controller.image.topics.get('doomed')?.id ?? '';
  await rig.run(nodes[1].controller.change(() => ({ records: [{ type: 'RemoveTopic', topicId }], result: 0 })));
  for (let round = 0; round < 60; round++) await rig.run(count(nodes[2]));
  expect(rig.etcd.keys.size).toBeLessThan(25);
  expect(rig.etcd.compactedRevision).toBeGreaterThan(0);

  nodes[0].store.isCutOff = false;
  await rig.letLeasesEnd();
  expect(nodes[1].fencedIds).toEqual([]);
  expect(recordsOf(nodes[0])).toEqual(recordsOf(nodes[1]));
  expect([...heard].sort()).toEqual(['doomed', 't']);
});

test('brokers stop if etcd is restored beneath them, and then trust neither its ISRs nor its numbers', async () => {
  const { rig, nodes } = await startRig();
  const backup = [...rig.etcd.keys].filter(([, { lease }]) => !lease);
  await rig.run(nodes[0].stop());
  await rig.run(nodes[0].start());
  const usedId = await rig.run(nodes[0].controller.nextProducerId());
  const { leaderEpoch } = nodes[1].partition();
  nodes[2].logEnd = [leaderEpoch, 20];
  const knownId = nodes[0].controller.image.topics.get('t')?.id ?? '';
  for (const { machine } of nodes) await writeLedger(machine.disk, '/data', { topicIds: [knownId, 'made since'] });

  rig.etcd.keys.clear();
  for (const [key, entry] of backup) rig.etcd.keys.set(key, entry);
  await rig.letLeasesEnd();
  for (const node of nodes) {
    expect(node.failure).toMatchObject({ code: 'KLAMM_METADATA_REPLACED' });
    await rig.run(node.stop());
  }
  for (const node of nodes) await rig.run(node.start());
  expect(nodes[0].partition()).toMatchObject({ leader: 3, isr: [3] });
  expect(nodes[0].partition().leaderEpoch).toBeGreaterThan(leaderEpoch);
  expect(await rig.run(nodes[0].controller.nextProducerId())).toBeGreaterThan(usedId + 1000);
  expect(rig.etcd.keys.get('restores')?.value.toString()).toBe('1');
  // A topic that is listed here and unknown to the metadata would be deleted from the remote store.
  for (const { machine } of nodes) expect(readLedger(machine.disk, '/data').topicIds).toEqual([knownId]);
});
