import { describe, expect, test } from 'vitest';
import { resolveLogConfig } from '../../src/config/log-config.ts';
import { planRetention } from '../../src/storage/policy/retention.ts';
import { planRoll } from '../../src/storage/policy/roll.ts';

const NO_LAYERS = { broker: new Map(), cluster: new Map(), file: new Map() };
const configWith = (changes) => ({ ...resolveLogConfig(new Map(), NO_LAYERS), ...changes });

describe('the retention plan', () => {
  /** Segments of 10 offsets and 100 bytes with these largest timestamps. `null` is an empty one. */
  function plan(times: (number | null)[], nowMs: number, config = {}, offsets = {}) {
    const segments = times.map((time, index) => ({
      baseOffset: 10 * index,
      endOffset: 10 * index + (time === null ? 0 : 10),
      sizeBytes: time === null ? 0 : 100,
      maxTimestamp: time ?? -1,
      firstBatchTimestamp: time ?? -1,
      modifiedMs: 500,
    }));
    const { endOffset } = segments.at(-1);
    const log = { segments, logStartOffset: 0, lastStableOffset: endOffset, highWatermark: endOffset, ...offsets };
    return planRetention(log, configWith({ retentionMs: 1000, ...config }), nowMs).map((verdict) =>
      [verdict.action, verdict.reason, verdict.blockedBy, verdict.dueAtMs]
        .filter((part) => part !== undefined)
        .join(' '),
    );
  }

  test('keeps a segment that is exactly retention.ms old, and deletes it when it said', () => {
    expect(plan([100, 200], 1100)).toEqual(['keep too-young 1101', 'keep too-young 1201']);
    expect(plan([100, 200], 1101)).toEqual(['delete expired', 'keep too-young 1201']);
  });

  test('deletes an expired active segment, unless it is empty', () => {
    expect(plan([100], 9000)).toEqual(['delete expired']);
    expect(plan([100, null], 9000)).toEqual(['delete expired', 'keep empty-active-segment Infinity']);
  });

  test('goes by the time of the file if no record has one', () => {
    expect(plan([-1], 1500)).toEqual(['keep too-young 1501']);
  });

  test('says that a future timestamp holds back the segments after it', () => {
    expect(plan([100, 9000, 200], 5000)).toEqual([
      'delete expired',
      'keep future-timestamp 10001',
      'keep behind-older-segment 10 10001',
    ]);
  });

  test('never leaves less than retention.bytes, and takes no notice of timestamps for that', () => {
    const reasons = (retentionBytes) => plan([9000, 9000, 9000], 0, { retentionBytes, retentionMs: Infinity });
    const kept = 'keep no-time-limit Infinity';
    expect(reasons(201)).toEqual([kept, kept, kept]);
    expect(reasons(200)).toEqual(['delete over-size', kept, kept]);
  });

  test('keeps a segment that reaches the high watermark', () => {
    expect(plan([1, 2], 9000, { retentionBytes: 0 }, { highWatermark: 19 })).toEqual([
      'delete over-size',
      'keep not-below-high-watermark Infinity',
    ]);
  });

  test('deletes only what DeleteRecords has emptied while deletion is on hold', () => {
    const kept = 'keep deletion-held Infinity';
    expect(plan([1, 2, 3], 9000, { isDeletionHeld: true, retentionBytes: 0 }, { logStartOffset: 10 })).toEqual([
      'delete below-start-offset',
      kept,
      kept,
    ]);
  });

  test('deletes what is wholly below the start offset, even if the policy does not delete', () => {
    const kept = 'keep policy-does-not-delete Infinity';
    expect(plan([1, 2, 3], 9000, { deletes: false }, { logStartOffset: 19 })).toEqual([
      'delete below-start-offset',
      kept,
      kept,
    ]);
  });
});

describe('the roll plan', () => {
  const SEGMENT = { baseOffset: 0, sizeBytes: 900, firstBatchTimestamp: 0, openedMs: 0, jitterMs: 0 };
  const LIMITS = { segmentBytes: 1000, segmentMs: 500, segmentIndexBytes: 120 };

  test.each([
    ['a batch that just fits', {}, {}, {}, undefined],
    ['one byte more', {}, { sizeBytes: 101 }, {}, 'size'],
    ['an empty segment', { sizeBytes: 0 }, { sizeBytes: 2000, maxTimestamp: 9000 }, {}, undefined],
    ['records exactly segment.ms apart', {}, { maxTimestamp: 500 }, {}, undefined],
    ['records further apart', {}, { maxTimestamp: 501 }, {}, 'age'],
    ['jitter', { jitterMs: 100 }, { maxTimestamp: 401 }, {}, 'age'],
    ['an old segment with no timestamp', { firstBatchTimestamp: -1 }, {}, {}, 'age'],
    ['max.compaction.lag.ms', {}, { maxTimestamp: 11 }, { compacts: true, maxCompactionLagMs: 10 }, 'age'],
    ['that lag without compaction', {}, { maxTimestamp: 11 }, { maxCompactionLagMs: 10 }, undefined],
    ['room in both indexes', { offsetEntries: 14, timeEntries: 8 }, {}, {}, undefined],
    ['a full offset index', { offsetEntries: 15 }, {}, {}, 'index-full'],
    ['a time index with one free slot', { timeEntries: 9 }, {}, {}, 'index-full'],
    ['the last relative offset', { baseOffset: 5 }, { lastOffset: 2 ** 31 + 4 }, {}, undefined],
    ['the one after it', { baseOffset: 5 }, { lastOffset: 2 ** 31 + 5 }, {}, 'offset-overflow'],
  ])('decides on %s', (_, segment, batch, config, reason) => {
    const state = { ...SEGMENT, offsetEntries: 0, timeEntries: 0, ...segment };
    const header = { sizeBytes: 100, maxTimestamp: 0, lastOffset: 9, ...batch };
    expect(planRoll(state, header, configWith({ ...LIMITS, ...config }), 9000)).toBe(reason);
  });
});
