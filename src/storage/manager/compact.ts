import type { CleanerConfig } from '../../config/broker-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Log } from '../log/log.ts';
import { type CleaningPlan, planCleaning } from '../policy/cleaning.ts';
import type { LogSummary } from '../policy/summary.ts';
import { cleanOnce } from './clean-pass.ts';
import type { StoredLog } from './stored-log.ts';

/** What compacting one log on request came to. Plain data. */
export interface Compaction {
  readonly topic: string;
  readonly partition: number;
  /** Of the segments that were closed when it began. Their difference is what was freed. */
  readonly bytesBefore: number;
  readonly bytesAfter: number;
  /** Each key has at most one record below this. */
  readonly cleanedUpToOffset: number;
  /** Why it stopped short of the log's end: `min.compaction.lag.ms`, or an open transaction. */
  readonly heldBy: 'min-lag' | 'unstable-offsets' | undefined;
  /** When the next of the tombstones that remain may go, if there are any. */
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
      const { segments } = await whenReady(() => log.summarise());
      return segments.reduce((sum, each) => sum + (each.baseOffset < endOffset ? each.sizeBytes : 0), 0);
    };
    const bytesBefore = await sizeOf();
    const { reason } = await cleanClosed(stored, log, cleaner, signal);
    const { firstDirtyOffset = 0, tombstonesDueAtMs } = stored.cleanerState;
    return {
      topic: stored.topic,
      partition: stored.partition,
      bytesBefore,
      bytesAfter: await sizeOf(),
      cleanedUpToOffset: Math.max(firstDirtyOffset, log.localLogStartOffset),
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
      const message = `The cleaning of ${log.dir} was cut short, since the topic changed or the broker is stopping. Ask again.`;
      throw new KlammError('KLAMM_COMPACTION_INTERRUPTED', message);
    }
    if ((stored.cleanerState.firstDirtyOffset ?? 0) >= endOffset) passesAtEnd++;
  }
}

/** The cleaner's own policy, for a topic that wants any dirt cleaned and its tombstones watched. */
function planEagerly(stored: StoredLog, log: Log, summary: LogSummary): CleaningPlan {
  const config = { ...log.config, minCleanableDirtyRatio: 0, maxCompactionLagMs: Number.MAX_SAFE_INTEGER };
  return planCleaning(summary, config, stored.cleanerState, log.context.clock.wallMs());
}
