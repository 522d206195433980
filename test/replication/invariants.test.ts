import { describe, expect, onTestFinished, test } from 'vitest';
import { brokerRecord } from '../../src/metadata/brokers.ts';
import { Draft } from '../../src/metadata/decisions/draft.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { partitionRecord } from '../../src/metadata/partition.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf } from '../support/wire-batches.ts';
import { startRig } from './rig.ts';

function expectOffline(node, invariant: string) {
  const { failure } = node.partition('t').stored.log;
  expect([failure?.code, failure?.message]).toEqual(['KLAMM_BROKEN_INVARIANT', expect.stringContaining(invariant)]);
  expect(node.messages).toContain(invariant);
}

describe('a broken invariant takes that log offline, and names the invariant', () => {
  test.each([
    ['the leader must be in the ISR', { isr: [2, 3] }],
    ['the ISR must be a set of replicas', { isr: [1, 2, 4] }],
    ['the ISR must be a set of replicas', { isr: [1, 2, 2] }],
    ['the leader epoch must not fall', { leaderEpoch: 0 }],
    ['the partition epoch must not fall', { partitionEpoch: 0 }],
    ['a new leader must have a new epoch', { leader: 2 }],
  ])('%s: %o', async (invariant, fields) => {
    const { rig, one, two } = await startRig();
    await rig.createTopic('u');
    await rig.change('t', { leader: 1 });
    const { id, partitions } = rig.image.topics.get('t');
    await rig.publish([partitionRecord(id, 0, { ...partitions[0], ...fields })]);
    for (const node of [one, two]) {
      expectOffline(node, invariant);
      expect(node.partition('t').isLeader).toBe(false);
    }
    expect(await one.append('u', batchOf('a=1'))).toBe(0);
  });

  test.each([
    ["a follower must not pass its leader's log end offset", 2, 2],
    ['only a replica may follow', 4, 1],
  ])('%s', async (invariant, id, fetchOffset) => {
    const { one } = await startRig();
    await one.append('t', batchOf('a=1'));
    const offsets = { fetchOffset, logStartOffset: 0, cleanedOffset: -1 };
    one.partition('t').leaderState.updateFollowerFetchState(id, -1, offsets);
    expectOffline(one, invariant);
    expect((await one.produce('t', batchOf('b=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  });

  test("a leader must append in its log's latest leader epoch", async () => {
    const { one } = await startRig();
    const log = one.log('t');
    log.assignEpochStartOffset(7);
    expect((await one.produce('t', batchOf('a=1'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expectOffline(one, 'latest leader epoch');
    expect(log.logEndOffset).toBe(0);
  });
});

test('the controller stores no broken partition, but still elects for one that was stored broken', () => {
  const image = new MetadataImage();
  const broker = { epoch: 5, incarnationId: ZERO_UUID, endpoints: [], logDirs: [], rack: null };
  const flags = { fenced: false, inControlledShutdown: false, isCordoned: false, features: [] };
  for (const id of [1, 2, 3]) image.apply(brokerRecord({ ...broker, ...flags, id }));
  const sound = { leader: 1, leaderEpoch: 0, partitionEpoch: 0, replicas: [1, 2], isr: [1, 2], directories: [] };
  const broken = { ...sound, isr: [1, 2, 3] };
  image.apply({ type: 'Topic', name: 't', topicId: ZERO_UUID });
  for (const [index, each] of [sound, broken].entries()) image.apply(partitionRecord(ZERO_UUID, index, each));
  const draft = new Draft(image, {
    policyOf: () => ({ minInsyncReplicas: 1, allowsUnclean: false }),
    hasSession: () => true,
    logEndOf: () => undefined,
  });
  const topic = image.topics.get('t');
  expect(() => draft.putPartition(topic, 0, broken)).toThrow('the ISR must be a set of replicas, in a change of t-0');
  expect(() => draft.putBroker({ ...broker, ...flags, id: 1, epoch: 4 })).toThrow("a broker's epoch never falls");
  draft.putPartition(topic, 1, { ...broken, leader: 2 });
  expect(draft.records).toMatchObject([{ partitionId: 1, leader: 2 }]);
});

test('a single node leads in terms, as a broker of a cluster does, and commits what it has written', async () => {
  const broker = await MemoryBroker.open(testMachine());
  onTestFinished(() => broker.node.close());
  const { replicas } = broker.node.broker;
  const changes: boolean[] = [];
  replicas.onLeaderChange(({ isLeader }) => changes.push(isLeader));
  await broker.createTopic('t');
  await broker.append('t', batchOf('a=1'));
  const [partition] = replicas.byName.get('t').partitions;
  const { leaderState } = partition;
  expect([replicas.replication, partition.logFor(-1).highWatermark]).toEqual([undefined, 1]);
  await leaderState.whenCommitted();

  await partition.replaceLog(async () => {
    expect((await broker.produce('t', batchOf('b=2'))).errorCode).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  });
  await expect(leaderState.whenCommitted()).rejects.toThrow('no longer leads t-0');
  expect(await broker.append('t', batchOf('b=2'))).toBe(1);
  expect(changes).toEqual([true, false, true]);
});
