import { expect, test } from 'vitest';
import { resolveLogConfig } from '../../src/config/log-config.ts';
import { staticLayers } from '../../src/config/precedence.ts';
import { type BudgetedLog, budgetSegmentBytes, planBudget } from '../../src/storage/policy/budget.ts';

const MIB = 1 << 20;
/** A segment of this size takes 1 MiB with the files beside it. */
const SEGMENT_BYTES = MIB - 3 * 4096;
const CONFIG = { ...resolveLogConfig(new Map(), staticLayers(new Map())), retentionMs: Infinity };
const TIERING = { copies: true, localRetentionBytes: Infinity, localRetentionMs: Infinity };

/** Each segment has ten offsets and is one second younger than the one before. */
function logOf(topic: string, count: number, { fromMs = 0, config = {}, summary = {}, ...rest } = {}): BudgetedLog {
  const segments = Array.from({ length: count }, (_, index) => {
    const timeMs = fromMs + 1000 * index;
    const times = { firstBatchTimestamp: timeMs, maxTimestamp: timeMs, modifiedMs: timeMs };
    return { baseOffset: 10 * index, endOffset: 10 * index + 10, sizeBytes: SEGMENT_BYTES, ...times };
  });
  const offsets = { logStartOffset: 0, lastStableOffset: 10 * count, highWatermark: 10 * count };
  return {
    topic,
    isInternal: false,
    summary: { ...offsets, segments, ...summary },
    config: { ...CONFIG, ...config },
    ...rest,
  };
}

/** The budget is 100 MiB, so 107 MiB are ten too many. */
const planFor = (logs: BudgetedLog[], more = {}) =>
  planBudget({ maxBytes: 100 * MIB, usedBytes: 107 * MIB, logs, ...more }, 1e6);

const lossesOf = (logs: BudgetedLog[], more = {}) =>
  planFor(logs, more).verdicts.map(({ trimmedBytes, reason }) => `${trimmedBytes / MIB} ${reason}`);

test('deletes nothing up to 98%, unless a batch that waits would not fit', () => {
  expect(lossesOf([logOf('t', 98)], { usedBytes: 98 * MIB })).toEqual(['0 within-budget']);
  expect(lossesOf([logOf('t', 98)], { usedBytes: 98 * MIB, wantedBytes: 5 * MIB })).toEqual(['3 within-share']);
});

test('levels the largest topics, however old the records of the small ones are', () => {
  const logs = [logOf('small', 11), logOf('large', 45, { fromMs: 1e5 }), logOf('largest', 51, { fromMs: 2e5 })];
  expect(lossesOf(logs)).toEqual(['0 within-share', '2 within-share', '8 within-share']);
});

test("takes a topic's oldest records first, in whichever partition they are", () => {
  expect(lossesOf([logOf('t', 80, { fromMs: 6000 }), logOf('t', 27)])).toEqual(['2 within-share', '8 within-share']);
});

test.each([
  [{ isInternal: true }, 'internal-topic'],
  [{ config: { compacts: true } }, 'compacted'],
  [{ config: { deletes: false } }, 'policy-does-not-delete'],
  [{ config: { isDeletionHeld: true } }, 'deletion-held'],
  [{ config: { tiering: { ...TIERING, copies: false } } }, 'not-uploaded'],
  [{ config: { retentionGroups: ['g'] }, heldFromOffset: 0 }, 'waiting-for-group'],
])('has other topics make room for %o', (kept, reason) => {
  expect(lossesOf([logOf('kept', 80, kept), logOf('t', 27)])).toEqual([`0 ${reason}`, '10 within-share']);
});

test.each([
  [{ summary: { lastStableOffset: 0 } }, 'uncommitted'],
  [{ isLeaderAway: true }, 'leader-away'],
  [{ config: { retentionGroups: ['g'] } }, 'waiting-for-group'],
])("has only the topic's other partitions make room for %o", (late, reason) => {
  const logs = [logOf('t', 80, late), logOf('t', 4), logOf('other', 23)];
  expect(lossesOf(logs)).toEqual([`0 ${reason}`, '4 within-share', '0 within-share']);
  expect(planFor(logs).waitingBytes).toBe(6 * MIB);
});

test('spares other topics while the cleaner is due, until writers have waited long', () => {
  const cleanerState = { firstDirtyOffset: 0, tombstonesDueAtMs: Infinity };
  const logs = [logOf('table', 80, { config: { compacts: true }, cleanerState }), logOf('t', 27)];
  expect(lossesOf(logs)).toEqual(['0 compacted', '0 within-share']);
  expect(lossesOf(logs, { isOverdue: true })).toEqual(['0 compacted', '10 within-share']);
});

test('leaves each topic its part of 5%, even where that is not enough', () => {
  expect(lossesOf([logOf('table', 100, { isInternal: true }), logOf('t', 7)])[1]).toBe('2 within-share');
});

test('counts what is due, then uploaded copies, and then what is about to be uploaded', () => {
  const remote = { startOffset: 0, uploadedOffset: 30, segments: [], problem: undefined };
  const tiered = logOf('tiered', 20, { config: { tiering: TIERING }, summary: { remote } });
  const [due, copies] = planFor([logOf('t', 87, { summary: { logStartOffset: 20 } }), tiered]).verdicts;
  expect(due).toMatchObject({ dueBytes: 2 * MIB, startOffset: 0 });
  expect(copies).toMatchObject({ evictOffset: 30, uploadOffset: 80, startOffset: 0 });
});

test.each([
  [50e6, 1, 0, 781_250],
  [100e9, 5000, 0, 2_500_000],
  [100e9, 5000, 800e6, 100e6],
  [100e9, 5000, 90e9, 1_562_500_000],
])('rolls under %d bytes, among %d logs, a log of %d bytes at %d', (maxBytes, logCount, logBytes, segmentBytes) => {
  expect(budgetSegmentBytes(maxBytes, logCount, logBytes)).toBe(segmentBytes);
});
