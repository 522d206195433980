// What a maximum age takes of segments that do not expire whole. Only their records' own timestamps tell.

import { sumOf } from '../../platform/lists.ts';
import { expiryOf, planMaxAge } from '../../storage/policy/max-age.ts';
import { acrossTiers, type SegmentSummary } from '../../storage/policy/summary.ts';
import { type ExpiredPart, expiredJob } from '../source/segment-walk.ts';
import type { NodeSource } from '../source/source.ts';
import { dirOf, type PartitionView, type RecordCount, remoteOnlyCount } from '../source/view.ts';

/** Gives local segments the times of their oldest records, where only a count has found those. */
export function withTimes(view: PartitionView, localCounts: readonly (RecordCount | undefined)[]): PartitionView {
  const segments = view.log.segments.map((segment, index) => {
    const { oldestTimestamp, records = 0 } = localCounts[index] ?? {};
    if (segment.oldestMs !== undefined || oldestTimestamp === undefined) return segment;
    // Records without a timestamp go by their arrival.
    return oldestTimestamp === Infinity && records > 0 ? segment : { ...segment, oldestMs: oldestTimestamp };
  });
  return { ...view, log: { ...view.log, segments } };
}

export interface Expired extends ExpiredPart {
  readonly segmentCount: number;
  readonly remoteBytes: number;
  /** Some of the records are in remote storage alone, which a report does not read. */
  readonly isEstimate: boolean;
  /** Segments of this size are still being read, and are left out. */
  readonly unreadBytes: number;
}

interface Question {
  /** This many segments of `acrossTiers` go whole, and are left out. */
  readonly goneCount: number;
  readonly atMs: number;
  /** See `ExpiredPart.recordsFrom`. */
  readonly offsets: readonly number[];
  readonly waitMs: number;
}

/** Takes the records' times to rise evenly with their offsets. */
function estimate(
  segment: SegmentSummary,
  share: number,
  startOffset: number,
  offsets: readonly number[],
): ExpiredPart {
  const endOffset = segment.baseOffset + Math.ceil(share * (segment.endOffset - segment.baseOffset));
  const from = (offset: number): number => Math.max(0, endOffset - Math.max(offset, startOffset, segment.baseOffset));
  return { records: from(0), sizeBytes: Math.round(share * segment.sizeBytes), recordsFrom: offsets.map(from) };
}

export async function findExpired(source: NodeSource, untimed: PartitionView, question: Question): Promise<Expired> {
  const { goneCount, atMs, offsets, waitMs } = question;
  const { config } = untimed;
  const isActive = config.maxAgeMs < Infinity && !config.isDeletionHeld;
  const localIndex = remoteOnlyCount(untimed.log);
  const counts = isActive ? await source.countRecords(untimed, untimed.log.segments, waitMs, true) : [];
  const view = withTimes(untimed, counts);
  const log = acrossTiers(view.log);
  const uploadedOffset = view.log.remote?.segments.at(-1)?.endOffset ?? 0;
  const parts: (ExpiredPart & { isLocal: boolean; isRemote: boolean; isEstimate: boolean })[] = [];
  let unreadBytes = 0;
  for (const [index, { firstExpiryMs, lastExpiryMs }] of (isActive ? planMaxAge(log, config, atMs) : []).entries()) {
    const segment = log.segments[index] as SegmentSummary;
    const { baseOffset, endOffset, sizeBytes } = segment;
    if (index < goneCount || sizeBytes === 0) continue;
    const tiers = { isLocal: index >= localIndex, isRemote: endOffset <= uploadedOffset };
    if (tiers.isLocal && !counts[index - localIndex]) unreadBytes += sizeBytes;
    else if (Math.min(firstExpiryMs, lastExpiryMs) > atMs) continue;
    else if (tiers.isLocal) {
      const range = { dir: dirOf(view), swapPaths: view.swapPaths, baseOffset, fromPosition: 0, toPosition: sizeBytes };
      const expiredBeforeMs = lastExpiryMs <= atMs ? Infinity : atMs + 1 - expiryOf(0, config);
      const query = { ...range, startOffset: log.logStartOffset, expiredBeforeMs, offsets };
      parts.push({ ...(await source.runner.run(expiredJob, query)), ...tiers, isEstimate: false });
    } else {
      const share = lastExpiryMs <= atMs ? 1 : (atMs - firstExpiryMs) / (lastExpiryMs - firstExpiryMs);
      parts.push({ ...estimate(segment, share, log.logStartOffset, offsets), ...tiers, isEstimate: share < 1 });
    }
  }
  return {
    records: sumOf(parts, ({ records }) => records),
    recordsFrom: offsets.map((_, index) => sumOf(parts, ({ recordsFrom }) => recordsFrom[index] ?? 0)),
    segmentCount: parts.filter(({ records }) => records > 0).length,
    sizeBytes: sumOf(parts, ({ sizeBytes, isLocal }) => (isLocal ? sizeBytes : 0)),
    remoteBytes: sumOf(parts, ({ sizeBytes, isRemote }) => (isRemote ? sizeBytes : 0)),
    isEstimate: parts.some(({ isEstimate }) => isEstimate),
    unreadBytes,
  };
}
