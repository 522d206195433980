import type { CleanerConfig } from '../../config/broker-config.ts';
import type { LogConfig } from '../../config/log-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import type { LiveProducer } from '../cleaner/batch-filter.ts';
import { type CleanedGroup, type CleanInput, type CleanResult, cleanJob } from '../cleaner/clean-job.ts';
import { confirmAborted } from '../log/aborted-checks.ts';
import { audit, readAgain } from '../log/checks.ts';
import { expectFreshGroups } from '../log/groups.ts';
import type { Log } from '../log/log.ts';
import { runAndSwap, swapIn } from '../log/removal.ts';
import { type CleaningPlan, planCleaning } from '../policy/cleaning.ts';
import { acrossTiers, earliestTimeOf, type LogSummary } from '../policy/summary.ts';
import type { StoredLog } from './stored-log.ts';

export interface Pass {
  summary: LogSummary;
  plan: Extract<CleaningPlan, { action: 'clean' }>;
  cleaner: CleanerConfig;
  signal: AbortSignal;
  /** A user asked for the pass, so the plan's reason is not why it runs. */
  isRequested?: boolean;
}

/** Runs one pass, and records and logs what it achieved. */
export async function cleanOnce(stored: StoredLog, log: Log, pass: Pass): Promise<void> {
  const { clock, logger } = log.context;
  const startedMs = clock.monotonicMs();
  const lateMs = latenessOf(pass, log.config, clock.wallMs());
  // A pass that stops half way may have set horizons that it does not report.
  // It may have left gaps too, so the mark says that the log has been cleaned before the first swap is made.
  stored.cleanerState = { firstDirtyOffset: stored.cleanerState.firstDirtyOffset ?? 0, tombstonesDueAtMs: undefined };
  const result = await stored.duringPass(() => runPass(stored, log, pass));
  const { cleanedUpToOffset, tombstonesDueAtMs, bytesBefore, bytesAfter, keys, mapShare } = result;
  stored.cleanerState = {
    firstDirtyOffset: cleanedUpToOffset,
    tombstonesDueAtMs: tombstonesDueAtMs - (log.ageing?.agedByMs() ?? 0),
  };
  stored.heldOffset = result.heldOffset;
  stored.reviewHeldTombstones();
  stored.cleaningFailure = undefined;
  const endedAtMs = clock.monotonicMs();
  const elapsedMs = Math.round(endedAtMs - startedMs);
  stored.lastPass = { endedAtMs, elapsedMs, lateMs, bytesBefore, bytesAfter, mapShare };
  const reason = pass.isRequested ? 'requested' : pass.plan.reason;
  logger.info(
    `${log.dir}: cleaned up to offset ${cleanedUpToOffset}, since ${explain(reason, pass, log.config)}. It went from ${formatBytes(bytesBefore)} to ${formatBytes(bytesAfter)}, with ${keys} keys, in ${elapsedMs} ms.`,
    { event: 'cleaning', folder: log.dir, reason, cleanedUpToOffset, bytesBefore, bytesAfter, keys, elapsedMs },
  );
}

function latenessOf({ summary, plan }: Pass, { maxCompactionLagMs }: LogConfig, nowMs: number): number {
  const dirty = summary.segments.find(({ endOffset, sizeBytes }) => endOffset > plan.firstDirtyOffset && sizeBytes > 0);
  return dirty ? Math.max(0, nowMs - earliestTimeOf(dirty) - maxCompactionLagMs) : 0;
}

function explain(reason: Pass['plan']['reason'] | 'requested', { plan }: Pass, config: LogConfig): string {
  return {
    requested: 'that was asked for',
    'dirty-ratio': `its dirty ratio of ${plan.dirtyRatio.toFixed(2)} was over min.cleanable.dirty.ratio (${config.minCleanableDirtyRatio})`,
    'max-lag': `a record had waited for max.compaction.lag.ms (${formatDuration(config.maxCompactionLagMs)})`,
    'tombstones-due': `tombstones had been kept for delete.retention.ms (${formatDuration(config.deleteRetentionMs)})`,
    'tombstones-unknown': 'no pass had yet found out when its tombstones are due',
  }[reason];
}

/** Runs the cleaner's job on a worker, and swaps in each segment that it finishes. */
async function runPass(stored: StoredLog, log: Log, pass: Pass): Promise<CleanResult> {
  // An older value may go only once the newer one would survive a loss of power.
  await log.flusher.flushClosed();
  if (log.config.minCompactionLagMs > 0) await confirmAges(log, pass);
  await confirmAborted(log, pass.plan.limitOffset, pass.signal);
  // An operator may have restored a corrupt segment from a copy.
  for (const segment of log.segments.corrupt) await readAgain(log, segment);
  log.segments.expectWhole(log.localLogStartOffset, pass.plan.limitOffset);
  const cleanedEverywhereOffset = await whenReady(() => {
    expectFreshGroups(log);
    const offset = stored.tombstoneLimitOffset;
    stored.removingBelowOffset = Math.min(offset, pass.plan.limitOffset);
    return offset;
  });
  // Only this offset tells a stale replica from a slow one, so it is saved before any tombstone is removed.
  stored.purgedOffset = Math.max(stored.purgedOffset, Math.min(cleanedEverywhereOffset, pass.plan.limitOffset));
  await stored.directory.saveMarks([stored]);
  const swap = ({ replaces }: CleanedGroup): Promise<void> => {
    log.segments.list.wasCleaned = true;
    return swapIn(log, replaces);
  };
  return runAndSwap(log, cleanJob, { ...inputFor(log, pass), cleanedEverywhereOffset }, { signal: pass.signal, swap });
}

/** Audits the dirty segments, which the plan took to be old enough on the word of their indexes. */
async function confirmAges(log: Log, { plan, signal }: Pass): Promise<void> {
  const { all } = log.segments;
  for (const segment of all.slice(log.segments.indexOf(plan.firstDirtyOffset))) {
    if (segment.baseOffset >= plan.limitOffset) return;
    signal.throwIfAborted();
    const claimed = segment.facts?.maxTimestamp;
    await audit(log, segment);
    if (segment.facts?.maxTimestamp === claimed) continue;
    throw new KlammError('KLAMM_CORRUPT_INDEX', `${segment.data.path} is not as old as its index said.`);
  }
}

/** The most that a pass merges into one segment. Under a budget, its copy must take little room. */
function mergeBytesOf({ config, context, dir, remote }: Log): number {
  // A merged segment would be uploaded again, and would keep old records on the disk for its youngest.
  if (remote) return 1;
  return Math.min(config.segmentBytes, context.health.of(dir)?.budget?.segmentBytesOf(dir, true) ?? Infinity);
}

/** The threads share the buffers and the rate equally. */
function inputFor(log: Log, { summary, plan, cleaner }: Pass): CleanInput {
  return {
    dir: log.dir,
    log: summary,
    config: { ...log.config, segmentBytes: mergeBytesOf(log) },
    firstDirtyOffset: plan.firstDirtyOffset,
    limitOffset: plan.limitOffset,
    // Delete horizons lie in the batches, where no jump can move them, so they go by a clock that has jumped.
    nowMs: log.context.clock.wallMs() + (log.ageing?.agedByMs() ?? 0),
    isTiered: log.remote !== undefined,
    awaitsSwaps: log.context.health.of(log.dir)?.budget !== undefined,
    producers: liveProducersOf(log),
    hashKey: log.context.random.bytes(16),
    dedupeBufferBytes: Math.floor(cleaner.dedupeBufferBytes / cleaner.threads),
    ioBufferBytes: Math.floor(cleaner.ioBufferBytes / cleaner.threads),
    loadFactor: cleaner.loadFactor,
    maxBytesPerSecond: cleaner.maxBytesPerSecond / cleaner.threads,
  };
}

export function liveProducersOf({ producers }: Log): LiveProducer[] {
  return producers.all().map(({ id, epoch, batches }) => {
    return { producerId: id, producerEpoch: epoch, lastDataOffset: batches.at(-1)?.lastOffset ?? -1 };
  });
}

/** The result of compacting one log on request, as plain data. */
export interface Compaction {
  readonly topic: string;
  readonly partition: number;
  /** Both sizes count the segments that were closed when the compaction began, in either tier. */
  readonly bytesBefore: number;
  readonly bytesAfter: number;
  /** Each key has at most one record below this. */
  readonly cleanedUpToOffset: number;
  /** Why the compaction stopped short of the log's end: `min.compaction.lag.ms`, or an open transaction. */
  readonly heldBy: 'min-lag' | 'unstable-offsets' | undefined;
  /** When the next of the remaining tombstones may be removed, if there are any. */
  readonly tombstonesDueAtMs: number | undefined;
}

/** Rolls a log and cleans it, whatever its dirty ratio. `min.compaction.lag.ms` and `delete.retention.ms` hold. */
export async function compactLog(stored: StoredLog, cleaner: CleanerConfig): Promise<Compaction> {
  return stored.workWhenIdle('cleaning', async (log, signal) => {
    if (!log.config.compacts) {
      const message = `${stored.topic} is not a compacted topic. Set cleanup.policy=compact on it first.`;
      throw new KlammError('KLAMM_NOT_COMPACTED', message);
    }
    if (log.config.isDeletionHeld) {
      const message = `${stored.topic} is not compacted while klamm.deletion.hold is set. Run klamm release first.`;
      throw new KlammError('KLAMM_DELETION_HELD', message);
    }
    log.roll();
    const endOffset = log.segments.active.baseOffset;
    const sizeOf = async (): Promise<number> => {
      const { segments } = await whenReady(() => acrossTiers(log.summarise()));
      return segments.reduce((sum, each) => sum + (each.baseOffset < endOffset ? each.sizeBytes : 0), 0);
    };
    const bytesBefore = await sizeOf();
    let plan = await cleanClosed(stored, log, cleaner, signal);
    const remotePlan = await stored.tier?.compact(signal);
    // The local tombstones have waited for the store.
    if (remotePlan) plan = await cleanClosed(stored, log, cleaner, signal);
    const { reason } = remotePlan?.reason === 'min-lag' ? remotePlan : plan;
    void stored.directory.saveCheckpoints([stored.directory.cleanerOffsets]);
    const { firstDirtyOffset = 0, tombstonesDueAtMs: localDueAtMs = Infinity } = stored.cleanerState;
    const remoteDueAtMs = remotePlan?.action === 'wait' && reason !== 'min-lag' ? remotePlan.dueAtMs : undefined;
    const tombstonesDueAtMs = Math.min(localDueAtMs, remoteDueAtMs ?? Infinity);
    return {
      topic: stored.topic,
      partition: stored.partition,
      bytesBefore,
      bytesAfter: await sizeOf(),
      cleanedUpToOffset: Math.min(
        Math.max(firstDirtyOffset, log.localLogStartOffset),
        stored.tier?.cleanedOffset ?? Infinity,
      ),
      heldBy: reason === 'min-lag' || reason === 'unstable-offsets' ? reason : undefined,
      tombstonesDueAtMs: tombstonesDueAtMs === Infinity ? undefined : tombstonesDueAtMs,
    };
  });
}

/** Cleans all that may be cleaned of the closed segments, and returns the plan for what is left. */
export async function cleanClosed(
  stored: StoredLog,
  log: Log,
  cleaner: CleanerConfig,
  signal: AbortSignal,
): Promise<CleaningPlan> {
  const endOffset = log.segments.active.baseOffset;
  // A log that keeps growing must not keep this going. One more pass takes tombstones that are due at once.
  for (let passesAtEnd = 0; ; ) {
    const summary = await whenReady(() => log.summarise());
    const plan = planEagerly(stored, log, summary);
    if (plan.action !== 'clean' || passesAtEnd === 2) return plan;
    try {
      await cleanOnce(stored, log, { summary, plan, cleaner, signal, isRequested: true });
    } catch (error) {
      if (!signal.aborted) throw error;
      const message = `The cleaning of ${log.dir} was interrupted, since the topic changed or the broker is stopping. Ask again.`;
      throw new KlammError('KLAMM_COMPACTION_INTERRUPTED', message);
    }
    if ((stored.cleanerState.firstDirtyOffset ?? 0) >= endOffset) passesAtEnd++;
  }
}

/** Plans as the cleaner would for a topic with a dirty ratio of 0 and a finite `max.compaction.lag.ms`. */
function planEagerly(stored: StoredLog, log: Log, summary: LogSummary): CleaningPlan {
  const config = { ...log.config, minCleanableDirtyRatio: 0, maxCompactionLagMs: Number.MAX_SAFE_INTEGER };
  return planCleaning(summary, config, stored.cleanerState, log.context.clock.wallMs());
}
