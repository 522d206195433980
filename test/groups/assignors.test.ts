import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import {
  assignRanges,
  assignUniformly,
  type Subscriber,
  type Targets,
} from '../../src/coordinator/group/consumer/assignors.ts';
import { keyOf, topicIdOf } from '../../src/coordinator/group/consumer/partitions.ts';

const RUNS = { seed: 1, numRuns: 200 };
const topicId = (index: number) => `${index}`.padStart(22, 'T');
const sizes = fc.array(fc.integer({ min: 1, max: 20 }), { minLength: 4, maxLength: 4 });
const wishes = fc.array(fc.subarray([0, 1, 2, 3]), { minLength: 1, maxLength: 8 });

function subscribersOf(counts: number[], wanted: number[][], previous: Targets = new Map()): Subscriber[] {
  return wanted.map((topics, index) => ({
    id: `m${index}`,
    instanceId: null,
    topics: new Map(topics.map((topic) => [topicId(topic), counts[topic]])),
    previous: previous.get(`m${index}`) ?? new Set(),
  }));
}

const everything = (memberCount: number) => Array.from({ length: memberCount }, () => [0, 1, 2, 3]);
const movedBetween = (before: Targets, after: Targets) =>
  [...after].flatMap(([id, target]) => [...(before.get(id) ?? [])].filter((key) => !target.has(key))).length;

describe.each([assignUniformly, assignRanges])('%o', (assign) => {
  test('gives each subscribed partition to exactly one of its subscribers, whatever they had before', () => {
    const property = fc.property(sizes, wishes, sizes, wishes, (oldCounts, oldWishes, counts, wanted) => {
      const subscribers = subscribersOf(counts, wanted, assign(subscribersOf(oldCounts, oldWishes)));
      const targets = assign(subscribers);
      const all = [...new Set(wanted.flat())].flatMap((topic) =>
        Array.from({ length: counts[topic] }, (_, partition) => keyOf(topicId(topic), partition)),
      );
      expect([...targets.values()].flatMap((target) => [...target]).sort()).toEqual(all.sort());
      for (const { id, topics } of subscribers) {
        expect([...targets.get(id)].filter((key) => !topics.has(topicIdOf(key)))).toEqual([]);
      }
      expect(assign(subscribersOf(counts, wanted, targets))).toEqual(targets);
    });
    fc.assert(property, RUNS);
  });
});

test('the uniform assignor leaves no partition with a member that has two more than another subscriber', () => {
  const property = fc.property(sizes, wishes, wishes, (counts, oldWishes, wanted) => {
    const subscribers = subscribersOf(counts, wanted, assignUniformly(subscribersOf(counts, oldWishes)));
    const targets = assignUniformly(subscribers);
    for (const target of targets.values()) {
      const rivals = subscribers.filter(({ topics }) => [...target].some((key) => topics.has(topicIdOf(key))));
      expect(rivals.filter(({ id }) => targets.get(id).size < target.size - 1)).toEqual([]);
    }
  });
  fc.assert(property, RUNS);
});

test("the uniform assignor moves only a newcomer's share, and only a leaver's", () => {
  const property = fc.property(sizes, fc.integer({ min: 2, max: 12 }), (counts, memberCount) => {
    const before = assignUniformly(subscribersOf(counts, everything(memberCount)));
    const grown = assignUniformly(subscribersOf(counts, everything(memberCount + 1), before));
    const shrunk = assignUniformly(subscribersOf(counts, everything(memberCount - 1), before));
    expect(movedBetween(before, grown)).toBe(Math.floor(counts.reduce((a, b) => a + b) / (memberCount + 1)));
    expect(movedBetween(before, shrunk)).toBe(0);
  });
  fc.assert(property, RUNS);
});

test('the range assignor splits topics of one size alike, in the order of instance ids', () => {
  const [first, second] = subscribersOf(
    [5, 5],
    [
      [0, 1],
      [0, 1],
    ],
  );
  const targets = assignRanges([
    { ...first, instanceId: 'z' },
    { ...second, instanceId: 'a' },
  ]);
  const inBoth = (...partitions: number[]) =>
    new Set([0, 1].flatMap((topic) => partitions.map((partition) => keyOf(topicId(topic), partition))));
  expect(Object.fromEntries(targets)).toEqual({ m1: inBoth(0, 1, 2), m0: inBoth(3, 4) });
});
