import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { brokerRecord } from '../../src/metadata/brokers.ts';
import { cancelReassignment, reassign } from '../../src/metadata/decisions/partitions.ts';
import { Spread } from '../../src/metadata/decisions/placement.ts';
import { decideCreatePartitions, decideCreateTopics } from '../../src/metadata/decisions/topics.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { newTopic, RULES } from '../metadata/fixtures.ts';
import { type Node, startRig } from './rig.ts';

/** Broker 1 is in the first rack. */
function clusterOf(racks: readonly (string | null)[], down: readonly number[] = []) {
  const image = new MetadataImage();
  const fixed = { epoch: 0, incarnationId: ZERO_UUID, endpoints: [], logDirs: [], inControlledShutdown: false };
  for (const [at, rack] of racks.entries()) {
    image.apply(
      brokerRecord({ ...fixed, id: at + 1, rack, fenced: down.includes(at + 1), isCordoned: false, features: [] }),
    );
  }
  const rules = { ...RULES, cluster: { brokers: image.brokers, spread: () => new Spread(image) } };
  const create = (name: string, count: number, replicationFactor: number, more = {}) => {
    const topics = [{ ...newTopic(name, count), replicationFactor, ...more }];
    const { records, result } = decideCreateTopics(image, { topics, validateOnly: false }, rules);
    for (const record of records) image.apply(record);
    return { ...result[0], partitions: image.topics.get(name)?.partitions ?? [] };
  };
  return { image, rules, create };
}

function rangeOf(ids: readonly number[], brokers: readonly number[]) {
  const counts = brokers.map((broker) => ids.filter((id) => id === broker).length);
  return Math.max(...counts) - Math.min(...counts);
}

test('replicas cover as many racks as they can, and leaders are even', () => {
  const racks = fc.array(fc.constantFrom('a', 'b', 'c', null), { minLength: 1, maxLength: 9 });
  const property = fc.property(racks, fc.integer({ min: 1, max: 40 }), fc.nat(3), (names, count, wanted) => {
    const factor = 1 + (wanted % names.length);
    const { partitions } = clusterOf(names).create('t', count, factor);
    expect(partitions).toHaveLength(count);
    for (const { replicas } of partitions) {
      expect(new Set(replicas).size).toBe(factor);
      expect(new Set(replicas.map((id) => names[id - 1])).size).toBe(Math.min(factor, new Set(names).size));
    }
    const brokers = names.map((_, at) => at + 1);
    expect(
      rangeOf(
        partitions.map(({ leader }) => leader),
        brokers,
      ),
    ).toBeLessThanOrEqual(1);
    if (new Set(names).size > 1) return;
    expect(
      rangeOf(
        partitions.flatMap(({ replicas }) => replicas),
        brokers,
      ),
    ).toBeLessThanOrEqual(2);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("small topics spread over the cluster, and so do a dead broker's partitions", () => {
  const { create } = clusterOf([null, null, null]);
  const all = Array.from({ length: 12 }, (_, at) => create(`t${at}`, 1, 3).partitions[0].replicas);
  expect(
    rangeOf(
      all.map(([leader]) => leader),
      [1, 2, 3],
    ),
  ).toBe(0);
  expect(
    rangeOf(
      all.flatMap(([leader, heir]) => (leader === 1 ? heir : [])),
      [2, 3],
    ),
  ).toBe(0);
});

test('a broker that is down gets replicas only for want of others, and is not in sync', () => {
  const { create } = clusterOf([null, null, null], [1]);
  for (const { replicas } of create('two', 4, 2).partitions) expect(replicas).not.toContain(1);
  for (const { isr } of create('three', 4, 3).partitions) expect(isr.toSorted()).toEqual([2, 3]);
  expect(create('four', 1, 4).errorMessage).toContain('only 3 broker(s) are registered');
});

test.each([
  [[[1]], 'are fenced'],
  [[[2, 2]], 'the broker 2 more than once'],
  [[[2, 9]], 'broker 9, but no such broker'],
  [[[2, 3], [2]], 'not consistent with previous partitions'],
])('the assignment %j is rejected', (lists, message) => {
  const assignments = lists.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds }));
  expect(clusterOf([null, null, null], [1]).create('t', -1, -1, { assignments })).toMatchObject({
    errorCode: ErrorCode.INVALID_REPLICA_ASSIGNMENT,
    errorMessage: expect.stringContaining(message),
  });
});

test('more partitions have as many replicas as the first', () => {
  const { image, rules, create } = clusterOf([null, null, null]);
  create('t', 1, 2);
  const request = { topics: [{ name: 't', count: 3, assignments: null }], validateOnly: false };
  const { records } = decideCreatePartitions(image, request, rules);
  expect(records.map((record) => record.type === 'Partition' && record.replicas.length)).toEqual([2, 2]);
});

describe('a reassignment', () => {
  const move = ({ lifecycle }: Node, target: number[] | null, mayResize = true) =>
    lifecycle.decide((draft) => {
      const topic = draft.image.topics.get('t') as never;
      return target ? reassign(draft, topic, 0, { target, mayResize }) : cancelReassignment(draft, topic, 0);
    });

  test('keeps the old replicas until the new are in sync, and then moves the leader', async () => {
    const { rig, nodes } = await startRig({ brokers: 4 });
    await rig.run(move(nodes[3], [4, 2, 3]));
    expect(nodes[0].partition()).toMatchObject({ leader: 1, replicas: [4, 2, 3, 1], adding: [4], removing: [1] });
    await rig.run(nodes[0].propose([1, 2, 3, 4]));
    const done = {
      leader: 4,
      leaderEpoch: 1,
      replicas: [4, 2, 3],
      isr: [2, 3, 4],
      adding: undefined,
      removing: undefined,
    };
    expect(nodes[1].partition()).toMatchObject(done);
  });

  test('drops no replica that is in sync while one that stays is not', async () => {
    const { rig, nodes } = await startRig();
    await rig.run(nodes[0].propose([1, 3]));
    await expect(rig.run(move(nodes[0], [1, 2], false))).rejects.toThrow('changed from 3 to 2');
    await rig.run(move(nodes[0], [1, 2]));
    expect(nodes[0].partition()).toMatchObject({ replicas: [1, 2, 3], removing: [3] });
    await rig.run(nodes[0].propose([1, 2, 3]));
    expect(nodes[0].partition()).toMatchObject({ leader: 1, leaderEpoch: 1, replicas: [1, 2], isr: [1, 2] });
  });

  test('can be cancelled, unless only new replicas have the records', async () => {
    const { rig, nodes } = await startRig({ brokers: 5 });
    await expect(rig.run(move(nodes[0], null))).rejects.toThrow('No partition reassignment');
    await rig.run(move(nodes[0], [4, 5]));
    await rig.run(move(nodes[0], [1, 2, 5]));
    await rig.run(move(nodes[0], null));
    expect(nodes[0].partition()).toMatchObject({ replicas: [1, 2, 3], adding: undefined, removing: undefined });

    await rig.run(move(nodes[0], [4, 5]));
    await rig.run(nodes[0].propose([1, 4]));
    await rig.run(nodes[0].stop());
    expect(nodes[1].partition()).toMatchObject({ leader: 4, isr: [4] });
    await expect(rig.run(move(nodes[1], null))).rejects.toThrow('would require an unclean leader election');
  });
});
