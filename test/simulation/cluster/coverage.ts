import type { Outcome } from './simulate.ts';

/** What must happen in every hundred seeds, so that the simulator cannot pass by doing nothing. */
const LEAST_PER_HUNDRED_SEEDS: Record<string, number> = {
  'acknowledged records': 6000,
  'retried batches': 1000,
  'fetched records': 8000,
  'committed transactions': 200,
  'aborted transactions': 100,
  'checked offsets': 300,
  election: 200,
  'election: most-complete': 20,
  'election: unclean': 2,
  isr: 600,
  truncation: 50,
  healing: 2,
  reassignments: 40,
  'deletion: replica-moved': 10,
  'cleaning: dirty-ratio': 400,
  'remote put': 150,
  'remote get': 100,
  'remote remove': 50,
  'crashes amid disk operations': 25,
  'losses of all power': 20,
  'deferred writes': 1000,
  'damaged files': 20,
  'gone by DeleteRecords': 500,
  'gone by retention.ms': 100,
  'gone by retention.bytes': 20,
  'gone by a later record of its key': 1000,
  'gone by an abort': 2,
  'gone by delete.retention.ms': 2,
  'gone by the maximum age': 500,
  'gone by an erasure': 80,
  'gone by retention.ms, once read': 20,
  'purge: max-age': 40,
  'complete receipts': 40,
  'roll: budget': 100,
  'remote-cleaning: dirty-ratio': 10,
};

export function sumCounts(outcomes: readonly Outcome[]): Record<string, number> {
  const sums: Record<string, number> = {};
  for (const { counts } of outcomes)
    for (const [name, count] of Object.entries(counts)) sums[name] = (sums[name] ?? 0) + count;
  return sums;
}

export function coverageGaps(outcomes: readonly Outcome[]): string[] {
  const sums = sumCounts(outcomes);
  return Object.entries(LEAST_PER_HUNDRED_SEEDS).flatMap(([name, rate]) => {
    const [count, least] = [sums[name] ?? 0, Math.floor((rate * outcomes.length) / 100)];
    return count < least ? `"${name}" has happened ${count} times, and should have at least ${least} times` : [];
  });
}
