// Segments leave a log in two ways: retention deletes the oldest, and the cleaner or a purge swaps in new ones.

import type { LogConfig } from '../../config/log-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { assert, codeOf, messageOf } from '../../platform/errors.ts';
import type { Job } from '../../platform/threads/jobs.ts';
import { type FileKind, type FileStage, pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { listedAsBegun } from '../format/segment-list.ts';
import { countEvictable } from '../policy/budget.ts';
import { type DeletionReason, planRetention, type RetentionVerdict } from '../policy/retention.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { listPartition } from '../scan/partition-files.ts';
import { noteDeletion } from './activity.ts';
import { audit } from './checks.ts';
import { summariseForRetention } from './groups.ts';
import type { Log } from './log.ts';
import { Segment } from './segment.ts';

/** Deletion goes in rounds of this size, so that a full disk gets its first room soon however much has expired. */
const BYTES_PER_ROUND = 1 << 30;

/** Deletes what the retention plan says. It must not overlap with itself or with a cleaning of the same log. */
export async function applyRetention(log: Log, signal?: AbortSignal): Promise<void> {
  const { clock } = log.context;
  const plan = (): RetentionVerdict[] => {
    const nowMs = clock.wallMs();
    const summary = log.config.tiering ? log.summarise() : summariseForRetention(log, nowMs);
    return planRetention(summary, log.config, nowMs).filter(({ action }) => action === 'delete');
  };
  for (let hasMore = true; hasMore; ) {
    hasMore = await confirmExpiry(log, plan, signal);
    await removeDue(log, () => confirmed(log, plan()));
  }
}

/**
 * Deletes the segments below the log's start, and the local copies below `evictOffset`, since the directory needs the
 * room. It must not overlap with retention or with a cleaning of the same log.
 */
export function removeForBudget(log: Log, evictOffset: number, explanation: string): Promise<void> {
  const plan = (): Removal[] => {
    const summary = log.summarise();
    const evictableCount = evictOffset > 0 ? countEvictable(summary, log.config, log.context.clock.wallMs()) : 0;
    const isDue = ({ baseOffset, endOffset }: SegmentSummary, index: number): boolean =>
      endOffset > baseOffset && endOffset <= Math.max(summary.logStartOffset, index < evictableCount ? evictOffset : 0);
    const count = summary.segments.findLastIndex(isDue) + 1;
    return summary.segments.slice(0, count).map(({ baseOffset }) => ({ baseOffset, reason: 'over-budget' }));
  };
  return removeDue(log, plan, { 'over-budget': explanation });
}

/** Deletes the segments below `offset`, which the log's start has passed. The same holds for overlaps. */
export function removeForMaxAge(log: Log, offset: number): Promise<void> {
  const plan = (): Removal[] =>
    log
      .summarise()
      .segments.filter(({ baseOffset, endOffset }) => endOffset > baseOffset && endOffset <= offset)
      .map(({ baseOffset }) => ({ baseOffset, reason: 'max-age' }));
  const limit = `klamm.retention.max.ms (${formatDuration(log.config.maxAgeMs)})`;
  return removeDue(log, plan, { 'max-age': `every record was older than ${limit}, or had been deleted already` });
}

interface Removal {
  readonly baseOffset: number;
  readonly reason: string;
}

async function removeDue(log: Log, plan: () => Removal[], explanations?: Record<string, string>): Promise<void> {
  const { context, segments } = log;
  const count = await whenReady(() => {
    const { length } = plan();
    if (length === segments.all.length) rollIfPossible(log);
    return length;
  });
  if (count === 0) return;
  // The next segment must be on the disk first, or a loss of power could take the log end offset with the others.
  const keptOffset = segments.all[count]?.baseOffset ?? Infinity;
  const isFlushed = keptOffset < Math.min(log.recoveryPoint, segments.active.baseOffset);
  const flushedOffset = isFlushed ? keptOffset : segments.active.baseOffset;
  if (!isFlushed) {
    await log.flusher.flushClosed().catch((error: unknown) => {
      if (!isDiskFull(error)) throw error;
    });
  }
  // So must a tiered log's start, or what was never uploaded would seem to have been lost by the store.
  const savedOffset = log.remote?.isClosed ? 0 : log.deletedOffset;
  if (log.remote && savedOffset > segments.first.baseOffset) await log.remote.saveIfThereIsRoom();
  const gone = await whenReady(() => {
    const summaries = log.summarise().segments;
    const unsaved = log.remote && summaries.find(({ endOffset }) => endOffset > savedOffset);
    const limitOffset = unsaved && unsaved.endOffset <= log.deletedOffset ? unsaved.baseOffset : Infinity;
    const due = plan().filter(({ baseOffset }) => baseOffset < Math.min(flushedOffset, limitOffset));
    removeFirst(log, due.length);
    return due.map(({ reason }, index) => ({ ...(summaries[index] as SegmentSummary), reason }));
  });
  if (gone.length === 0) return;
  for (const [reason, explanation] of Object.entries(explanations ?? explanationsFor(log.config))) {
    const isLocalCopy = Boolean(log.config.tiering) && reason !== 'below-start-offset' && reason !== 'max-age';
    noteDeletion(log, { reason, explanation, isLocalCopy, segments: gone.filter((each) => each.reason === reason) });
  }
  await context.disk.syncAsync(log.dir);
  log.durableBaseOffset = segments.first.baseOffset;
}

/** The reasons are in the order in which retention applies them. */
function explanationsFor({ tiering, retentionMs, retentionBytes }: LogConfig): Record<DeletionReason, string> {
  const prefix = tiering ? 'local.' : '';
  return {
    'below-start-offset': "every record was below the log's start offset",
    'over-size': `the rest still holds ${prefix}retention.bytes (${formatBytes(tiering?.localRetentionBytes ?? retentionBytes)})`,
    expired: `the newest record was older than ${prefix}retention.ms (${formatDuration(tiering?.localRetentionMs ?? retentionMs)})`,
  };
}

/** A failed roll is only logged, since on a full disk the closed segments must still be deleted. */
function rollIfPossible(log: Log): void {
  try {
    log.writer.giveUpTail();
    log.roll('retention');
  } catch (error) {
    log.warn(`The active segment is due for deletion, but a new one could not be begun: ${messageOf(error)}`);
  }
}

function removeFirst(log: Log, count: number): void {
  let removed = 0;
  if (count > 0) log.segments.list.replace(log.segments.all.slice(0, count));
  try {
    for (; removed < count; removed++) retire(log, log.segments.all[removed] as Segment);
  } finally {
    log.segments.replace(0, removed);
    log.maybeIncrementLocalLogStartOffset(log.segments.first.baseOffset);
  }
  retireOrphanedSnapshots(log);
}

/** Renames a segment's files to `.deleted`. Reads in flight keep theirs open. If it throws, the segment is whole. */
function retire(log: Log, segment: Segment): void {
  const { context, dir } = log;
  const { baseOffset } = segment;
  const deleted = pathOf(dir, baseOffset, '.log', '.deleted');
  context.disk.rename(pathOf(dir, baseOffset, '.log'), deleted);
  segment.isRemoved = true;
  segment.data.isRetired = true;
  segment.close();
  const others = SEGMENT_KINDS.filter((kind) => kind !== '.log' && (kind !== '.txnindex' || segment.hasAborted));
  const paths = others.flatMap((kind) => renameAside(log, baseOffset, kind));
  context.trash.removeAfter(log.config.fileDeleteDelayMs, [deleted, ...paths]);
}

export function retireOrphanedSnapshots(log: Log): void {
  const paths = log.takeOrphanedSnapshots().flatMap((offset) => renameAside(log, offset, '.snapshot'));
  log.context.trash.removeAfter(log.config.fileDeleteDelayMs, paths);
}

/** Renames an index or a snapshot for deletion. One that stays behind does no harm, and the next start removes it. */
function renameAside(log: Log, offset: number, kind: FileKind): string[] {
  const deleted = pathOf(log.dir, offset, kind, '.deleted');
  try {
    log.context.disk.rename(pathOf(log.dir, offset, kind), deleted);
    return [deleted];
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') log.warn(`A file could not be deleted: ${messageOf(error)}`);
    return [];
  }
}

/** Returns the deletions before the first that rests on an unaudited time. A damaged index must not delete records. */
function confirmed({ segments }: Log, deletions: RetentionVerdict[]): RetentionVerdict[] {
  const count = deletions.findIndex(({ reason }, index) => {
    return reason === 'expired' && !segments.all[index]?.trust.isAudited;
  });
  return count < 0 ? deletions : deletions.slice(0, count);
}

/** Reads through the next segments that seem to have expired. Returns whether it had to leave some. */
async function confirmExpiry(log: Log, plan: () => RetentionVerdict[], signal?: AbortSignal): Promise<boolean> {
  const doubtful = await whenReady(() => {
    return plan().flatMap(({ reason }, index) => {
      const segment = log.segments.all[index] as Segment;
      return reason === 'expired' && !segment.trust.isAudited ? [segment] : [];
    });
  });
  let leftBytes = BYTES_PER_ROUND;
  for (const segment of doubtful) {
    if (signal?.aborted) return false;
    if (leftBytes <= 0) return true;
    leftBytes -= segment.sizeBytes;
    await audit(log, segment);
  }
  return false;
}

// A cleaned segment takes the place of older ones in three steps, each with the `.log` first:
//
//   1. `.cleaned` to `.swap`, and a sync of the directory. Until all are renamed, recovery undoes the swap.
//   2. The old segments to `.deleted`, oldest first. From here on, recovery finishes the swap.
//   3. `.swap` to the plain name, and a sync of the directory.

/**
 * `replaces` are the bases of consecutive closed segments. The `.cleaned` files have the first one's name. A segment
 * that has been split has further pieces, at `splitOffsets`.
 */
export async function swapIn(
  log: Log,
  replaces: readonly number[],
  splitOffsets: readonly number[] = [],
): Promise<void> {
  const { context, dir, segments } = log;
  const { disk } = context;
  const baseOffset = replaces[0] as number;
  // Renaming over a large file would free its blocks on this thread.
  const earlier = pathOf(dir, baseOffset, '.log', '.deleted');
  if (disk.stat(earlier)) await disk.removeAsync(earlier);
  log.expectUsable();
  const index = segments.indexOf(baseOffset);
  const old = segments.all.slice(index, Math.min(index + replaces.length, segments.all.length - 1));
  const isUnchanged = replaces.every((offset, place) => old[place]?.baseOffset === offset);
  assert(isUnchanged, 'no segment leaves a log while it is being cleaned');

  const cleaned = [baseOffset, ...splitOffsets].map((offset) => {
    const segment = new Segment(log, offset, 'read');
    segment.hasAborted = disk.stat(pathOf(dir, offset, '.txnindex', '.cleaned')) !== undefined;
    return segment;
  });
  // Recovery undoes the swaps from the lowest `.cleaned` file on, so the first piece is renamed last.
  const renameAll = (from: FileStage, to: FileStage): void => {
    for (const { baseOffset: offset, hasAborted } of from === '.cleaned' ? cleaned.toReversed() : cleaned) {
      for (const kind of SEGMENT_KINDS.filter((each) => each !== '.txnindex' || hasAborted)) {
        disk.rename(pathOf(dir, offset, kind, from), pathOf(dir, offset, kind, to));
      }
    }
  };
  try {
    segments.list.replace(old, listedAsBegun(baseOffset));
    renameAll('.cleaned', '.swap');
    await disk.syncAsync(dir);
    for (const segment of old) retire(log, segment);
    renameAll('.swap', '');
    segments.replace(index, old.length, ...cleaned);
    retireOrphanedSnapshots(log);
    await disk.syncAsync(dir);
    segments.listFlushed(cleaned);
  } catch (error) {
    throw log.fail('a cleaned segment could not be swapped in', error);
  }
}

/** Runs a job that leaves `.cleaned` files, and has `swap` take its reports in order. None is taken after a failure. */
export async function runAndSwap<Input, Output, Report>(
  log: Log,
  job: Job<Input, Output, Report>,
  input: Input,
  options: { signal: AbortSignal; swap(report: Report): Promise<void> },
): Promise<Output> {
  await removeCleanedFiles(log);
  const swapFailure = new AbortController();
  const signal = AbortSignal.any([options.signal, swapFailure.signal]);
  let swaps = Promise.resolve();
  const onReport = (report: Report): void => {
    swaps = swaps
      .then(() => (signal.aborted ? undefined : options.swap(report)))
      .catch((error: unknown) => swapFailure.abort(error));
  };
  try {
    const result = await log.context.workers.run(job, input, { signal, onReport });
    await swaps;
    signal.throwIfAborted();
    return result;
  } catch (error) {
    await swaps;
    // Beside a half-made swap, the `.cleaned` files are what tells recovery to undo it.
    if (!log.failure) await removeCleanedFiles(log).catch(() => {});
    throw error;
  }
}

/** A failed pass's files must go before the next swap, or recovery would take that swap for unfinished. */
async function removeCleanedFiles({ context: { disk }, dir }: Log): Promise<void> {
  for (const { offset, kind, stage } of listPartition(disk, dir).leftovers) {
    if (stage === '.cleaned') await disk.removeAsync(pathOf(dir, offset, kind, stage));
  }
}
