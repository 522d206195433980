// A tiered log as one run of segments. For any other log these change nothing.

import type { LogConfig } from '../config/log-config.ts';
import { planRetention, planRetentionOnceUploaded, type RetentionVerdict } from '../storage/policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../storage/policy/summary.ts';
import type { NodeSource, PartitionView, RecordCount } from './source/view.ts';

/** The oldest segments, which are in remote storage alone. */
export function remoteOnlyCount(log: LogSummary): number {
  return log.remote ? acrossTiers(log).segments.length - log.segments.length : 0;
}

/**
 * One for each of `segments`, which are consecutive ones of `acrossTiers`. A manifest has the count of a remote one.
 */
export async function countAcrossTiers(
  source: NodeSource,
  view: PartitionView,
  segments: readonly SegmentSummary[],
  waitMs: number,
): Promise<(RecordCount | undefined)[]> {
  const { remote } = view.log;
  const localBase = view.log.segments[0]?.baseOffset ?? 0;
  const local = segments.filter(({ baseOffset }) => baseOffset >= localBase);
  const recordCounts = new Map(remote?.segments.map(({ baseOffset, recordCount }) => [baseOffset, recordCount]));
  const far = segments.slice(0, segments.length - local.length).map(({ baseOffset, endOffset }) => {
    const records = Math.min(recordCounts.get(baseOffset) ?? 0, Math.max(0, endOffset - (remote?.startOffset ?? 0)));
    return { records, markers: 0, damage: undefined };
  });
  return [...far, ...(await source.countRecords(view, local, waitMs))];
}

/** For each local segment, when its local copy can go. One that is yet to be uploaded is taken to be so by then. */
export function planLocalCopies(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  const willUpload = config.tiering?.copies && log.remote?.problem === undefined;
  return (willUpload ? planRetentionOnceUploaded : planRetention)(log, config, nowMs);
}

/** The configs that decide what stays on the local disk. */
export function localConfigOf(config: LogConfig): LogConfig {
  const { tiering } = config;
  return tiering
    ? { ...config, retentionMs: tiering.localRetentionMs, retentionBytes: tiering.localRetentionBytes }
    : config;
}
