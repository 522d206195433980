import { expect, test } from 'vitest';
import { planReplicas } from '../../src/tools/cli/cluster/replicate.ts';

const on = (...lists: number[][]) => lists.map((replicas, partition) => ({ topic: 't', partition, replicas }));
const racksOf = (...racks: (string | null)[]) => new Map(racks.map((rack, at) => [at + 1, rack]));

test('spreads the preferred leaders of a node that has joined', () => {
  const all = on([1], [1], [1]);
  expect(planReplicas(all, all, racksOf(null, null, null), 3)).toEqual(on([1, 2, 3], [2, 3, 1], [3, 1, 2]));
});

test('goes to other racks first, and there to the broker with the fewest replicas', () => {
  const all = on([1], [1], [3]);
  expect(planReplicas(all, all.slice(0, 2), racksOf('a', 'a', 'b', 'b'), 2)).toEqual(on([1, 4], [1, 3]));
});

test('keeps a replica whose broker is down, and does not prefer it', () => {
  expect(planReplicas(on([9]), on([9]), racksOf(null, null), 2)).toEqual(on([1, 9]));
});
