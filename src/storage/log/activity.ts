// Each roll and each deletion is logged with its reason, and counted.
import type { LogConfig } from '../../config/log-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import type { RollReason } from '../policy/roll.ts';
import type { LogState } from './log-state.ts';
import type { Segment } from './segment.ts';

export type RollCause =
  RollReason | 'max-lag' | 'retention' | 'expired-record' | 'bad-index' | 'time-jump' | 'requested';

function ageLimitOf({ compacts, segmentMs, maxCompactionLagMs, segmentJitterMs }: LogConfig): string {
  const [name, limitMs] =
    compacts && maxCompactionLagMs < segmentMs
      ? ['max.compaction.lag.ms', maxCompactionLagMs]
      : ['segment.ms', segmentMs];
  return `${name} (${formatDuration(limitMs)}${segmentJitterMs > 0 ? ', less jitter' : ''})`;
}

const ROLL_CAUSES: Record<RollCause, (config: LogConfig) => string> = {
  size: (config) => `the next batch would take it past segment.bytes (${formatBytes(config.segmentBytes)})`,
  budget: () => 'klamm.log.dir.max.bytes needs segments small enough to be deleted one by one',
  age: (config) => `its records would span more than ${ageLimitOf(config)}`,
  'max-age': (config) =>
    `its records are to expire together at klamm.retention.max.ms (${formatDuration(config.maxAgeMs)})`,
  'index-full': (config) => `an index has reached segment.index.bytes (${formatBytes(config.segmentIndexBytes)})`,
  'offset-overflow': () => 'the next offset is too far from its first for its indexes',
  'max-lag': (config) => `a record has waited for max.compaction.lag.ms (${formatDuration(config.maxCompactionLagMs)})`,
  retention: () => 'all of it is due for deletion',
  'expired-record': () => 'it has a record that is older than klamm.retention.max.ms',
  'bad-index': () => 'its index is damaged, and must be rebuilt',
  'time-jump': () => 'a test has made the time jump',
  requested: () => 'that was asked for',
};

function count(counts: Map<string, number>, reason: string, more: number): void {
  counts.set(reason, (counts.get(reason) ?? 0) + more);
}

export function noteRoll(
  { context, dir, config, logEndOffset: endOffset }: LogState,
  closed: Segment,
  reason: RollCause,
): void {
  const { baseOffset, sizeBytes } = closed;
  count(context.activity.rolls, reason, 1);
  context.logger.info(
    `${dir}: rolled segment ${baseOffset} at ${formatBytes(sizeBytes)}, since ${ROLL_CAUSES[reason](config)}. The next begins at offset ${endOffset}.`,
    { event: 'roll', folder: dir, reason, baseOffset, sizeBytes, nextOffset: endOffset },
  );
}

/** Consecutive segments that were deleted for one reason. */
export interface Deletion {
  readonly reason: string;
  /** This completes the sentence "The segments were deleted, since ...". */
  readonly explanation: string;
  /** Remote storage still has the segments. */
  readonly isLocalCopy?: boolean;
  readonly segments: readonly { baseOffset: number; endOffset: number; sizeBytes: number }[];
}

export function noteDeletion(log: LogState, { reason, explanation, segments, isLocalCopy }: Deletion): void {
  const { context, dir, logStartOffset: startOffset } = log;
  const [baseOffset, endOffset] = [segments[0]?.baseOffset, segments.at(-1)?.endOffset];
  if (endOffset === undefined) return;
  const sizeBytes = segments.reduce((sum, segment) => sum + segment.sizeBytes, 0);
  count(context.activity.deletions, reason, segments.length);
  const what = `${isLocalCopy ? 'the local copy of ' : ''}${segments.length} segment${segments.length === 1 ? '' : 's'}`;
  context.logger.info(
    `${dir}: deleted ${what} (offsets ${baseOffset} to ${endOffset - 1}, ${formatBytes(sizeBytes)}), since ${explanation}. The log starts at offset ${startOffset}.`,
    {
      event: 'deletion',
      folder: dir,
      reason,
      segments: segments.length,
      baseOffset,
      endOffset,
      sizeBytes,
      startOffset,
    },
  );
}
