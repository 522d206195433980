// What a log directory gives up in order to stay within `klamm.log.dir.max.bytes`.

import type { LogConfig } from '../../config/log-config.ts';
import { bytesOf, groupBy, sumOf } from '../../platform/lists.ts';
import { type CleanerState, planCleaning } from './cleaning.ts';
import { heldFromOffsetOf, holdOf, planRetention } from './retention.ts';
import { type LogSummary, newestTimeOf, type SegmentSummary } from './summary.ts';

/** A file takes whole blocks, and a directory takes one. */
export const BLOCK_BYTES = 4096;
/** A segment has two indexes and a snapshot of the producers beside it. */
export const SEGMENT_OVERHEAD_BYTES = 3 * BLOCK_BYTES;

/** These are shares of the budget. */
export const BUDGET_MARKS = {
  /** Deletion begins above the first, and goes down to the second. */
  trimAbove: 0.98,
  trimTo: 0.97,
  /** Producers stop at the budget itself. A follower goes further, since its leader has accepted those records. */
  ceiling: 1.02,
  /** A segment of this size can be copied even when the directory is full. */
  copy: 0.03,
  /** The topics share this much equally, and none is trimmed below its part, whatever else fills the directory. */
  guaranteed: 0.05,
} as const;

const SEGMENTS_PER_BUDGET = 64;
const SEGMENTS_PER_LOG = 8;
const MIN_SEGMENT_BYTES = 64 << 10;

/**
 * The size at which a budget rolls a segment. Deleting one must cost little of the directory and little of its log, so
 * segments grow with their log.
 */
export function budgetSegmentBytes(maxBytes: number, logCount: number, logBytes: number): number {
  const wantedBytes = Math.max(maxBytes / logCount, logBytes) / SEGMENTS_PER_LOG;
  return Math.ceil(Math.min(maxBytes / SEGMENTS_PER_BUDGET, Math.max(MIN_SEGMENT_BYTES, wantedBytes)));
}

export interface BudgetedLog {
  readonly topic: string;
  readonly isInternal: boolean;
  readonly summary: LogSummary;
  readonly config: LogConfig;
  /** This is given if the cleaner is on, and is not failing on this log. */
  readonly cleanerState?: CleanerState | undefined;
  /** A follower gives what its leader has told it, since only a leader knows how far the waiting groups are. */
  readonly heldFromOffset?: number | undefined;
  /** The partition has no leader that would move its start now. */
  readonly isLeaderAway?: boolean;
  /** A segment of the log could not be rewritten, so its segments go whole. */
  readonly isUncuttable?: boolean;
}

export interface BudgetedDirectory<L extends BudgetedLog> {
  readonly maxBytes: number;
  /** All that is in the directory, but for files that have been renamed for deletion. */
  readonly usedBytes: number;
  /** The largest batch that waits for room. */
  readonly wantedBytes?: number;
  /** Writers have waited long, so other topics are no longer spared for the sake of uploads or the cleaner. */
  readonly isOverdue?: boolean;
  readonly logs: readonly L[];
}

/** Why a log gives up no more than it does. */
export type BudgetReason =
  | 'within-budget'
  | 'within-share'
  | 'internal-topic'
  | 'compacted'
  | 'policy-does-not-delete'
  | 'deletion-held'
  | 'waiting-for-group'
  | 'uncommitted'
  | 'leader-away'
  | 'not-uploaded';

/** The fields are in the order in which room is made. An offset of 0 asks for nothing. */
export interface BudgetVerdict<L extends BudgetedLog = BudgetedLog> {
  readonly log: L;
  /** These bytes only wait for their deletion: retention has them due, or they lie below the log's start. */
  dueBytes: number;
  /** The local copies below this offset go. The remote store keeps their records. */
  evictOffset: number;
  evictedBytes: number;
  /** The records below this offset must be uploaded, so that their local copies can go. */
  uploadOffset: number;
  /** The log's start moves here, and the records before it are lost. */
  startOffset: number;
  trimmedBytes: number;
  /** If the new start lies inside a segment, it is an estimate of the offset at this byte of that segment. */
  cutPosition: number | undefined;
  /** An oversized segment is rewritten without what lies below the start. */
  rewrites: boolean;
  /** These bytes should go too, but wait for their upload, their commit or the cleaner. */
  waitingBytes: number;
  reason: BudgetReason;
}

export interface BudgetPlan<L extends BudgetedLog = BudgetedLog> {
  /** How much should go. */
  readonly excessBytes: number;
  /** The part of that which goes now. */
  readonly freedBytes: number;
  /** The part which goes once it can. No other topic pays for it meanwhile, and producers are held back instead. */
  readonly waitingBytes: number;
  /** No topic that is this small, or smaller, loses records. It is Infinity if none does. */
  readonly shareBytes: number;
  /** There is one for each log, in order. */
  readonly verdicts: readonly BudgetVerdict<L>[];
}

/** The least that a log can give up: a segment, or a part of an oversized one. */
interface Piece {
  readonly verdict: BudgetVerdict;
  readonly endOffset: number;
  readonly cutPosition?: number;
  readonly sizeBytes: number;
  readonly timeMs: number;
  /** The piece cannot go yet. */
  readonly waits: boolean;
}

function footprintOf({ sizeBytes }: SegmentSummary): number {
  return sizeBytes === 0 ? 0 : Math.ceil(sizeBytes / BLOCK_BYTES) * BLOCK_BYTES + SEGMENT_OVERHEAD_BYTES;
}

/** A stamp in the future does not keep a segment. */
const timeOf = (segment: SegmentSummary): number => Math.min(newestTimeOf(segment), segment.modifiedMs);

/** Whether the segment is far larger than the budget would roll it, as one from before the budget may be. */
function isOversized(segment: SegmentSummary, { maxMessageBytes }: LogConfig, segmentBytes: number): boolean {
  const { baseOffset, endOffset, sizeBytes, firstBatchTimestamp, maxTimestamp } = segment;
  const mayBeOneBatch = sizeBytes <= maxMessageBytes && firstBatchTimestamp === maxTimestamp;
  return sizeBytes > 2 * segmentBytes && endOffset - baseOffset > 1 && !mayBeOneBatch;
}

/** Why the budget deletes none of a log's records, if it does not. */
export function exemptionOf({
  isInternal,
  summary,
  config,
}: Pick<BudgetedLog, 'isInternal' | 'config'> & Partial<BudgetedLog>): BudgetReason | undefined {
  if (isInternal) return 'internal-topic';
  // Moving the start past a segment that is not uploaded would delete all that the store has before it.
  if (config.tiering || summary?.remote) return 'not-uploaded';
  // Under `compact,delete` too, the oldest records are the latest values of the keys that change least.
  if (config.compacts) return 'compacted';
  if (!config.deletes) return 'policy-does-not-delete';
  return config.isDeletionHeld ? 'deletion-held' : undefined;
}

/** The budget moves the log's start no further than this now. */
export function trimLimitOf(log: BudgetedLog): number {
  const { summary, config, heldFromOffset = heldFromOffsetOf(summary, config) } = log;
  return exemptionOf(log) || log.isLeaderAway ? 0 : Math.min(heldFromOffset, summary.lastStableOffset);
}

/** Waiting groups hold the records from here on. No other topic is trimmed for groups that merely cannot be asked. */
export function knownHoldOf({ summary, config, heldFromOffset }: BudgetedLog): number {
  if (heldFromOffset !== undefined) return heldFromOffset;
  return holdOf(summary, config)?.reason === 'offsets-unknown' ? Infinity : heldFromOffsetOf(summary, config);
}

/** How many of a tiered log's first segments need not stay on the disk. Deleting those loses no record. */
export function countEvictable(summary: LogSummary, config: LogConfig, nowMs: number): number {
  if (!config.tiering) return 0;
  const tiering = { ...config.tiering, localRetentionBytes: 0 };
  return countDeleted(summary, { ...config, isDeletionHeld: false, tiering }, nowMs);
}

function countDeleted(summary: LogSummary, config: LogConfig, nowMs: number): number {
  return planRetention(summary, config, nowMs).filter(({ action }) => action === 'delete').length;
}

/**
 * Room is made in this order: what only waits for its deletion, local copies of uploaded segments, and then records.
 * Those come from whichever topic is the largest in the directory, oldest first, so that a topic loses none while
 * another that may lose some is larger.
 */
export function planBudget<L extends BudgetedLog>(directory: BudgetedDirectory<L>, nowMs: number): BudgetPlan<L> {
  const { maxBytes, usedBytes, wantedBytes = 0, logs } = directory;
  const isOver = usedBytes > Math.min(BUDGET_MARKS.trimAbove * maxBytes, maxBytes - wantedBytes);
  const excessBytes = isOver
    ? Math.ceil(usedBytes - Math.min(BUDGET_MARKS.trimTo * maxBytes, maxBytes - wantedBytes))
    : 0;
  const verdicts = logs.map(
    (log): BudgetVerdict<L> => ({
      log,
      dueBytes: 0,
      evictOffset: 0,
      evictedBytes: 0,
      uploadOffset: 0,
      startOffset: 0,
      trimmedBytes: 0,
      cutPosition: undefined,
      rewrites: false,
      waitingBytes: 0,
      reason: exemptionOf(log) ?? (isOver ? 'within-share' : 'within-budget'),
    }),
  );
  const offers = isOver ? verdicts.map((verdict) => offerOf(verdict, directory, nowMs)) : [];
  let leftBytes = excessBytes - sumOf(verdicts, ({ dueBytes }) => dueBytes);

  for (const { verdict, endOffset, sizeBytes, waits } of oldestFirst(offers.flatMap(({ copies }) => copies))) {
    if (leftBytes <= 0) break;
    leftBytes -= sizeBytes;
    verdict[waits ? 'waitingBytes' : 'evictedBytes'] += sizeBytes;
    verdict[waits ? 'uploadOffset' : 'evictOffset'] = endOffset;
  }

  let shareBytes = Infinity;
  for (const { piece, topicBytes } of leftBytes > 0 ? largestTopicFirst(offers, maxBytes) : []) {
    if (leftBytes <= 0) break;
    const { verdict, sizeBytes, endOffset: startOffset, cutPosition } = piece;
    leftBytes -= sizeBytes;
    shareBytes = topicBytes - 1;
    verdict[piece.waits ? 'waitingBytes' : 'trimmedBytes'] += sizeBytes;
    if (!piece.waits) Object.assign(verdict, { startOffset, cutPosition, rewrites: cutPosition !== undefined });
    else if (verdict.reason === 'within-share') verdict.reason = reasonToWait(verdict.log, startOffset);
  }

  for (const { verdict, records, isHeld } of offers) {
    if (isHeld && verdict.startOffset >= (records.at(-1)?.endOffset ?? 0)) verdict.reason = 'waiting-for-group';
  }
  const freedBytes = sumOf(verdicts, (each) => each.dueBytes + each.evictedBytes + each.trimmedBytes);
  return { excessBytes, freedBytes, waitingBytes: sumOf(verdicts, (each) => each.waitingBytes), shareBytes, verdicts };
}

function reasonToWait({ isLeaderAway, summary }: BudgetedLog, offset: number): BudgetReason {
  if (isLeaderAway) return 'leader-away';
  return offset > summary.lastStableOffset ? 'uncommitted' : 'waiting-for-group';
}

/** What one log could give up, from its front. */
interface Offer {
  readonly verdict: BudgetVerdict;
  /** The log's size without what is due anyway. */
  readonly sizeBytes: number;
  readonly copies: Piece[];
  readonly records: Piece[];
  /** Waiting groups keep the records after these. */
  readonly isHeld?: boolean;
}

function offerOf(verdict: BudgetVerdict, directory: BudgetedDirectory<BudgetedLog>, nowMs: number): Offer {
  const { maxBytes, logs, isOverdue } = directory;
  const { summary, config, cleanerState } = verdict.log;
  const dueCount = countDeleted(summary, config, nowMs);
  const segments = summary.segments.slice(dueCount).filter(({ sizeBytes }) => sizeBytes > 0);
  verdict.dueBytes = sumOf(summary.segments.slice(0, dueCount), footprintOf);
  const offer = { verdict, sizeBytes: sumOf(segments, footprintOf), copies: [], records: [] };
  const whole = (segment: SegmentSummary, waits: boolean): Piece => {
    return { verdict, endOffset: segment.endOffset, sizeBytes: footprintOf(segment), timeMs: timeOf(segment), waits };
  };
  const segmentBytes = budgetSegmentBytes(maxBytes, logs.length, bytesOf(segments));

  const { tiering } = config;
  if (tiering) {
    const count = countEvictable(summary, config, nowMs);
    const copies = summary.segments.slice(dueCount, count).map((segment) => whole(segment, false));
    // An active segment of the usual size is left to fill up, or the store would get many small ones.
    const isGrowing = (segment: SegmentSummary): boolean =>
      segment === summary.segments.at(-1) && segment.sizeBytes <= segmentBytes;
    const awaited = summary.segments.slice(Math.max(dueCount, count)).filter((segment) => !isGrowing(segment));
    const uploads = tiering.copies ? awaited.map((segment) => whole(segment, true)) : [];
    // While the store fails or is slow, other topics give way to this one, but only down to their fair share.
    const isLate = isOverdue || summary.remote?.problem;
    return isLate ? { ...offer, copies, records: uploads } : { ...offer, copies: [...copies, ...uploads] };
  }

  // What is not committed yet soon will be, and can be compacted then.
  const cleaning =
    cleanerState && planCleaning({ ...summary, lastStableOffset: Infinity }, config, cleanerState, nowMs);
  if (cleaning?.action === 'clean' && !isOverdue) {
    // Compaction may free all of the dirty part, so no smaller topic is trimmed before it has been tried.
    const { firstDirtyOffset, limitOffset } = cleaning;
    const dirty = segments.filter(({ endOffset }) => endOffset > firstDirtyOffset && endOffset <= limitOffset);
    return { ...offer, records: dirty.map((segment) => whole(segment, true)) };
  }
  if (exemptionOf(verdict.log)) return offer;

  const limitOffset = trimLimitOf(verdict.log);
  let restBytes = bytesOf(segments);
  const pieces = segments.flatMap((segment) => {
    const { baseOffset, endOffset, sizeBytes } = segment;
    restBytes -= sizeBytes;
    const isWorthCutting =
      !verdict.log.isUncuttable &&
      restBytes < maxBytes &&
      isCut(segment, config, segmentBytes, maxBytes, offer.sizeBytes);
    if (!isWorthCutting) return whole(segment, endOffset > limitOffset);
    const count = Math.min(Math.ceil(sizeBytes / segmentBytes), endOffset - baseOffset);
    const firstMs = Math.min(timeOf(segment), segment.firstBatchTimestamp < 0 ? Infinity : segment.firstBatchTimestamp);
    return Array.from({ length: count }, (_, index): Piece => {
      const share = (index + 1) / count;
      const offset = baseOffset + Math.round(share * (endOffset - baseOffset));
      const timeMs = firstMs + share * (timeOf(segment) - firstMs);
      const part = { ...whole(segment, offset > limitOffset), sizeBytes: Math.floor(sizeBytes / count), timeMs };
      return share < 1 ? { ...part, endOffset: offset, cutPosition: Math.floor(share * sizeBytes) } : part;
    });
  });
  const hidden = pieces.filter(({ endOffset }) => endOffset <= summary.logStartOffset);
  verdict.dueBytes += bytesOf(hidden);
  verdict.rewrites = hidden.at(-1)?.cutPosition !== undefined;
  const heldFromOffset = knownHoldOf(verdict.log);
  const records = pieces.slice(hidden.length).filter(({ endOffset }) => endOffset <= heldFromOffset);
  const isHeld = hidden.length + records.length < pieces.length;
  return { ...offer, sizeBytes: offer.sizeBytes - bytesOf(hidden), records, isHeld };
}

/**
 * Cutting a segment means copying what is kept of it, which takes room. So an oversized segment still goes whole if its
 * copy would not fit, unless that would cost its log much of what it has.
 */
function isCut(segment: SegmentSummary, config: LogConfig, segmentBytes: number, maxBytes: number, logBytes: number) {
  const fits = segment.sizeBytes <= BUDGET_MARKS.copy * maxBytes;
  const isMuch = segment.sizeBytes > Math.min(logBytes, maxBytes) / SEGMENTS_PER_LOG;
  return isOversized(segment, config, segmentBytes) && (fits || isMuch);
}

/**
 * Each log's pieces must be given in order, and stay so. Those that must wait come last. Of two that are equally old,
 * the one nearer to the front of its log comes first.
 */
function oldestFirst(pieces: readonly Piece[]): Piece[] {
  let last: { piece: Piece; timeMs: number; place: number } | undefined;
  const ranked = pieces.map((piece) => {
    const before = last?.piece.verdict === piece.verdict ? last : undefined;
    last = { piece, timeMs: Math.max(piece.timeMs, before?.timeMs ?? -Infinity), place: (before?.place ?? 0) + 1 };
    return last;
  });
  return ranked
    .sort((a, b) => Number(a.piece.waits) - Number(b.piece.waits) || a.timeMs - b.timeMs || a.place - b.place)
    .map(({ piece }) => piece);
}

/** Gives each piece that may go, with the size that its topic has until it does. */
function largestTopicFirst(offers: readonly Offer[], maxBytes: number): { piece: Piece; topicBytes: number }[] {
  const topics = [...groupBy(offers, ({ verdict }) => verdict.log.topic).values()].filter((logs) =>
    logs.some(({ records }) => records.length > 0),
  );
  const guaranteedBytes = (BUDGET_MARKS.guaranteed * maxBytes) / topics.length;
  return topics
    .flatMap((logs) => {
      let leftBytes = sumOf(logs, ({ sizeBytes, verdict }) => sizeBytes - verdict.evictedBytes);
      return oldestFirst(logs.flatMap(({ records }) => records)).flatMap((piece) => {
        const topicBytes = leftBytes;
        leftBytes -= piece.sizeBytes;
        return topicBytes > guaranteedBytes ? { piece, topicBytes } : [];
      });
    })
    .sort((a, b) => b.topicBytes - a.topicBytes);
}
