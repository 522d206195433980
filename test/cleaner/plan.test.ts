import { expect, it } from 'vitest';
import { planCleaning } from '../../src/storage/policy/cleaning.ts';
import { CONFIG, TestLog } from './support.ts';

const NOW = 100_000;

/** Segments of ten offsets, each given as its size and its age. The last is the active one. */
function plan(segments: number[][], { config = {}, state = {}, log = {} } = {}) {
  const summaries = segments.map(([sizeBytes, ageMs = 0], index) => {
    const times = { maxTimestamp: NOW - ageMs, firstBatchTimestamp: NOW - ageMs, modifiedMs: NOW };
    return { baseOffset: 10 * index, endOffset: 10 * index + (sizeBytes ? 10 : 0), sizeBytes, ...times };
  });
  const { endOffset } = summaries.at(-1);
  return planCleaning(
    { logStartOffset: 0, lastStableOffset: endOffset, highWatermark: endOffset, segments: summaries, ...log },
    { ...CONFIG, minCleanableDirtyRatio: 0.5, ...config },
    { firstDirtyOffset: 10, tombstonesDueAtMs: Infinity, ...state },
    NOW,
  );
}

const lag = { maxCompactionLagMs: 1000 };

it('cleans only above the dirty ratio, which leaves out the active segment', () => {
  expect(plan([[100], [100], [900]])).toEqual({ action: 'wait', reason: 'below-dirty-ratio', dirtyRatio: 0.5 });
  const pass = { action: 'clean', reason: 'dirty-ratio', firstDirtyOffset: 10, limitOffset: 20, dirtyRatio: 0.75 };
  expect(plan([[100], [300], [900]])).toEqual(pass);
  expect(plan([[100], [300], [900]], { config: { compacts: false } }).reason).toBe('not-compacted');
  expect(plan([[100], [300], [900]], { config: { isDeletionHeld: true } }).reason).toBe('deletion-held');
});

it('names a deadline that has passed even in a log that is dirty enough without it', () => {
  const reasonOf = (segments, state = {}) => plan(segments, { config: lag, state }).reason;
  expect(reasonOf([[100], [300], [1]])).toBe('dirty-ratio');
  expect(reasonOf([[100], [300, 1001], [1]])).toBe('max-lag');
  expect(reasonOf([[100], [300], [1, 1001]])).toBe('max-lag');
  expect(reasonOf([[100], [300], [1]], { tombstonesDueAtMs: NOW })).toBe('tombstones-due');
});

it.each([undefined, 2, 31])('starts from the log start if the checkpoint is %s', (firstDirtyOffset) => {
  const chosen = plan([[100], [100], [1]], { state: { firstDirtyOffset }, log: { logStartOffset: 3 } });
  expect(chosen).toMatchObject({ firstDirtyOffset: 3, dirtyRatio: 1 });
});

it('stops at the segment that holds the last stable offset', () => {
  const segments = [[100], [300], [300], [1]];
  expect(plan(segments, { log: { lastStableOffset: 29 } })).toMatchObject({ limitOffset: 20, dirtyRatio: 0.75 });
  expect(plan(segments, { log: { lastStableOffset: 19 } }).reason).toBe('unstable-offsets');
});

it('holds back dirty segments within the minimum lag, and says until when', () => {
  const config = { minCompactionLagMs: 500 };
  expect(plan([[100], [300, 500], [300, 499], [1]], { config })).toMatchObject({ limitOffset: 20 });
  expect(plan([[100], [300, 400], [300, 900], [1]], { config })).toMatchObject({
    reason: 'min-lag',
    dueAtMs: NOW + 100,
  });
});

it('cleans below the ratio once a dirty segment is older than the maximum lag', () => {
  expect(plan([[900], [1, 1000], [0]], { config: lag })).toMatchObject({ action: 'wait', dueAtMs: NOW + 1 });
  expect(plan([[900], [1, 1001], [0]], { config: lag })).toMatchObject({ action: 'clean', reason: 'max-lag' });
});

it('rolls a quiet active segment at the maximum lag, unless it is empty or there is no such lag', () => {
  expect(plan([[900], [1, 1000]], { config: lag })).toMatchObject({ action: 'wait', dueAtMs: NOW + 1 });
  expect(plan([[900], [1, 1001]], { config: lag }).action).toBe('roll');
  expect(plan([[900], [0, 1001]], { config: lag })).toEqual({ action: 'wait', reason: 'nothing-dirty', dirtyRatio: 0 });
  expect(plan([[900], [1, 99_999]]).action).toBe('wait');
});

it('starts a pass over the clean part for due tombstones, only under a maximum lag', () => {
  const at = (tombstonesDueAtMs, config = lag) => plan([[900], [1], [0]], { config, state: { tombstonesDueAtMs } });
  expect(at(NOW)).toMatchObject({ action: 'clean', reason: 'tombstones-due', limitOffset: 10 });
  expect(at(undefined)).toMatchObject({ action: 'clean', reason: 'tombstones-unknown' });
  expect(at(NOW + 5)).toMatchObject({ action: 'wait', dueAtMs: NOW + 5 });
  expect([at(NOW, {}).action, at(undefined, {}).action]).toEqual(['wait', 'wait']);
});

it('erases old values and tombstones from a silent topic on time', async () => {
  const log = new TestLog({ ...lag, minCleanableDirtyRatio: 1 }).write('a=1 a=2 a=3 b=1 b');
  const after = async (waitMs) => {
    log.clock.jump(waitMs);
    await log.settle();
    return log.read();
  };
  expect(await after(1000)).toBe('0:a=1 1:a=2 2:a=3 3:b=1 4:b');
  expect(await after(1)).toBe('2:a=3 4:b');
  expect(await after(1000)).toBe('2:a=3');
});
