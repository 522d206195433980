import type { LogConfig } from '../../config/log-config.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { type GroupHold, unknownHold } from './group-hold.ts';
import { acrossTiers, earliestTimeOf, type LogSummary, newestTimeOf, type SegmentSummary } from './summary.ts';

export type DeletionReason = 'below-start-offset' | 'over-size' | 'expired';

/**
 * `dueAtMs` is the time from which the segment can be deleted if nothing changes, or Infinity if time is not enough.
 */
export type RetentionVerdict = { baseOffset: number } & (
  | { action: 'delete'; reason: DeletionReason }
  | { action: 'keep'; reason: OwnReason; dueAtMs: number }
  | { action: 'keep'; reason: 'behind-older-segment'; blockedBy: number; dueAtMs: number }
  | { action: 'keep'; reason: 'waiting-for-group'; hold: GroupHold; dueAtMs: number }
);

type OwnReason =
  | 'too-young'
  | 'future-timestamp'
  | 'no-time-limit'
  | 'policy-does-not-delete'
  | 'deletion-held'
  | 'not-below-high-watermark'
  | 'not-uploaded'
  | 'empty-active-segment';

/** Gives undefined unless the topic waits for groups. Where nobody has looked for their offsets, everything is held. */
export function holdOf({ groupHold }: LogSummary, config: LogConfig): GroupHold | undefined {
  return config.retentionGroups && (groupHold ?? unknownHold('they have not been read'));
}

/** No segment that ends above this may leave the log for its age, for its size or for the budget. */
export function heldFromOffsetOf(log: LogSummary, config: LogConfig): number {
  const hold = holdOf(log, config);
  return hold?.isFollower ? 0 : (hold?.offset ?? Infinity);
}

/**
 * One verdict for each segment. Segments leave from the front only, so one kept segment keeps all that
 * follow it. If the active segment is to go, the log must roll first. For a tiered log this is about the
 * local copies, which go by `local.retention.*` once they are uploaded, and wait for no group.
 */
export function planRetention(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  const { segments } = log;
  const { tiering } = config;
  const retentionMs = tiering?.localRetentionMs ?? config.retentionMs;
  const retentionBytes = tiering?.localRetentionBytes ?? config.retentionBytes;
  const uploadedOffset = tiering ? (log.remote?.uploadedOffset ?? 0) : Infinity;
  const active = segments.at(-1);
  const groupHold = tiering ? undefined : holdOf(log, config);
  const heldFromOffset = groupHold ? heldFromOffsetOf(log, config) : Infinity;
  const holdOn = (segment: SegmentSummary): OwnReason | 'waiting-for-group' | undefined => {
    if (segment === active && segment.sizeBytes === 0) return 'empty-active-segment';
    if (!config.deletes && !(tiering && config.compacts)) return 'policy-does-not-delete';
    if (config.isDeletionHeld) return 'deletion-held';
    if (segment.endOffset > log.highWatermark) return 'not-below-high-watermark';
    if (segment.endOffset > heldFromOffset) return 'waiting-for-group';
    return segment.endOffset > uploadedOffset ? 'not-uploaded' : undefined;
  };
  // A stamp in the future need not pin a copy of what the store holds. The time must not depend on `nowMs`, or a
  // due time would move once the clock had reached the stamp.
  const timeOf = (segment: SegmentSummary): number =>
    tiering ? Math.min(newestTimeOf(segment), segment.modifiedMs) : newestTimeOf(segment);
  const expiryOf = (segment: SegmentSummary): number => timeOf(segment) + retentionMs + 1;

  const verdicts: RetentionVerdict[] = [];
  let sizeBytes = bytesOf(segments);
  const sweep = (reason: DeletionReason, goes: (segment: SegmentSummary) => boolean): void => {
    for (const segment of segments.slice(verdicts.length)) {
      if (!goes(segment)) return;
      verdicts.push({ baseOffset: segment.baseOffset, action: 'delete', reason });
      sizeBytes -= segment.sizeBytes;
    }
  };
  // Nothing else would free the active segment of a log that waits for groups, least of all on a follower.
  const mayRoll = groupHold !== undefined && active?.sizeBytes !== 0;
  sweep('below-start-offset', (segment) => (segment !== active || mayRoll) && segment.endOffset <= log.logStartOffset);
  sweep('over-size', (segment) => !holdOn(segment) && sizeBytes - segment.sizeBytes >= retentionBytes);
  sweep('expired', (segment) => !holdOn(segment) && nowMs >= expiryOf(segment));

  let blocker: { baseOffset: number; dueAtMs: number } | undefined;
  for (const segment of segments.slice(verdicts.length)) {
    const { baseOffset } = segment;
    const hold = holdOn(segment);
    const dueAtMs = hold ? Infinity : expiryOf(segment);
    if (blocker && blocker.dueAtMs > dueAtMs) {
      const { baseOffset: blockedBy, dueAtMs: blockedUntilMs } = blocker;
      verdicts.push({ baseOffset, action: 'keep', reason: 'behind-older-segment', blockedBy, dueAtMs: blockedUntilMs });
      continue;
    }
    const youth = timeOf(segment) > nowMs ? 'future-timestamp' : 'too-young';
    const reason = hold ?? (dueAtMs === Infinity ? 'no-time-limit' : youth);
    const kept = { baseOffset, action: 'keep', dueAtMs } as const;
    verdicts.push(
      reason === 'waiting-for-group' ? { ...kept, reason, hold: groupHold as GroupHold } : { ...kept, reason },
    );
    blocker = { baseOffset, dueAtMs };
  }
  return verdicts;
}

/** Plans as if every segment were uploaded. An active segment that would be deleted is rolled for its upload. */
export function planRetentionOnceUploaded(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  return planRetention(
    log.remote ? { ...log, remote: { ...log.remote, uploadedOffset: Infinity } } : log,
    config,
    nowMs,
  );
}

export type UploadVerdict = { segment: SegmentSummary } & (
  | { action: 'upload' }
  | { action: 'roll'; reason: 'past-local-retention' }
  | { action: 'none'; reason: 'uploaded' | 'below-start-offset' | 'copy-disabled' | 'active' | 'open-transaction' }
  /** At `dueAtMs` it goes up, unless more records or an earlier segment decide first. */
  | { action: 'none'; reason: 'copy-lag'; dueAtMs: number }
);

/**
 * When `remote.copy.lag.ms` lets a segment go up. As in Kafka, a timestamp in the future delays nothing. Nor is
 * `max.compaction.lag.ms` overrun, since only what is in the store supersedes what is there.
 */
function copyTimeOf(segment: SegmentSummary, config: LogConfig, nowMs: number): number {
  const newestMs = newestTimeOf(segment);
  const overdueAtMs = config.compacts ? earliestTimeOf(segment) + config.maxCompactionLagMs : Infinity;
  return newestMs > nowMs ? nowMs : Math.min(newestMs + (config.tiering?.copyLagMs ?? 0), overdueAtMs);
}

/**
 * Gives one verdict for each local segment. Segments are uploaded in order, once no transaction in them is open. Those
 * that end at or below `hurriedOffset` do not wait for `remote.copy.lag.*`.
 */
export function planUploads(log: LogSummary, config: LogConfig, nowMs: number, hurriedOffset = 0): UploadVerdict[] {
  let laterBytes = bytesOf(log.segments);
  let lagEndsAtMs = -Infinity;
  const remoteEndOffset = log.remote?.segments.at(-1)?.endOffset ?? 0;
  const active = log.segments.at(-1);
  return log.segments.map((segment): UploadVerdict => {
    laterBytes -= segment.sizeBytes;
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
    const mayLag = segment.endOffset > hurriedOffset && laterBytes < (config.tiering?.copyLagBytes ?? 0);
    if (mayLag) lagEndsAtMs = Math.max(lagEndsAtMs, copyTimeOf(segment, config, nowMs));
    if (lagEndsAtMs > nowMs) return { segment, action: 'none', reason: 'copy-lag', dueAtMs: lagEndsAtMs };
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

/** The bytes, in either tier, that `retention.*` would delete now if the topic waited for no group. */
export function heldBackBytes(log: LogSummary, config: LogConfig, nowMs: number): number {
  const hold = holdOf(log, config);
  if (!hold) return 0;
  const { retentionGroups: _, ...unheld } = config;
  const verdicts = planTotalRetention(log, unheld, nowMs);
  const due = acrossTiers(log).segments.filter(({ endOffset }, index) => {
    const { action, reason } = verdicts[index] as RetentionVerdict;
    return action === 'delete' && reason !== 'below-start-offset' && endOffset > hold.offset;
  });
  return bytesOf(due);
}

/** Counts the closed segments that are waiting for their upload. */
export function uploadLag(log: LogSummary, config: LogConfig, nowMs: number): { segments: number; sizeBytes: number } {
  const waiting = planUploads(log, config, nowMs).filter(({ action }) => action === 'upload');
  return { segments: waiting.length, sizeBytes: sumOf(waiting, ({ segment }) => segment.sizeBytes) };
}
