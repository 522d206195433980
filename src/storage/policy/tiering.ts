import type { LogConfig } from '../../config/log-config.ts';
import { planRetention, planRetentionOnceUploaded, type RetentionVerdict } from './retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from './summary.ts';

export type UploadVerdict = { segment: SegmentSummary } & (
  | { action: 'upload' }
  | { action: 'roll'; reason: 'past-local-retention' }
  | { action: 'none'; reason: 'uploaded' | 'below-start-offset' | 'copy-disabled' | 'active' | 'open-transaction' }
);

/** Gives one verdict for each local segment. Segments are uploaded in order, once no transaction in them is open. */
export function planUploads(log: LogSummary, config: LogConfig, nowMs: number): UploadVerdict[] {
  const remoteEndOffset = log.remote?.segments.at(-1)?.endOffset ?? 0;
  const active = log.segments.at(-1);
  return log.segments.map((segment): UploadVerdict => {
    if (!config.tiering?.copies && segment.endOffset > remoteEndOffset) {
      return { segment, action: 'none', reason: 'copy-disabled' };
    }
    if (segment === active) {
      // Behind a backlog, a roll would only make small segments.
      const isNext = segment.baseOffset <= Math.max(remoteEndOffset, log.logStartOffset);
      const isDue = isNext && planRetentionOnceUploaded(log, config, nowMs).at(-1)?.action === 'delete';
      return isDue
        ? { segment, action: 'roll', reason: 'past-local-retention' }
        : { segment, action: 'none', reason: 'active' };
    }
    if (segment.endOffset <= remoteEndOffset) return { segment, action: 'none', reason: 'uploaded' };
    if (segment.endOffset <= log.logStartOffset) return { segment, action: 'none', reason: 'below-start-offset' };
    if (segment.endOffset > log.lastStableOffset) return { segment, action: 'none', reason: 'open-transaction' };
    return { segment, action: 'upload' };
  });
}

/**
 * One verdict for each segment of `acrossTiers(log)`: when it leaves the log altogether, by `retention.*`. As in
 * Kafka, a segment that waits for its upload stays even past that.
 */
export function planTotalRetention(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  const { tiering, ...untiered } = config;
  const whole = acrossTiers(log);
  const verdicts = planRetention(whole, untiered, nowMs);
  if (!tiering?.copies) return verdicts;
  const heldFromOffset = Math.max(log.remote?.segments.at(-1)?.endOffset ?? 0, whole.logStartOffset);
  return verdicts.map((verdict, index) =>
    verdict.action === 'delete' && (whole.segments[index]?.endOffset ?? 0) > heldFromOffset
      ? { baseOffset: verdict.baseOffset, action: 'keep', reason: 'not-uploaded', dueAtMs: Infinity }
      : verdict,
  );
}

/** Counts the closed segments that are waiting for their upload. */
export function uploadLag(log: LogSummary, config: LogConfig, nowMs: number): { segments: number; sizeBytes: number } {
  const waiting = planUploads(log, config, nowMs).filter(({ action }) => action === 'upload');
  return { segments: waiting.length, sizeBytes: waiting.reduce((sum, { segment }) => sum + segment.sizeBytes, 0) };
}
