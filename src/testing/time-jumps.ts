// A test's jump in time ages the records that a log holds and leaves the clock alone, since real clients stamp new
// records with real time.

import type { CleanerConfig } from '../config/broker-config.ts';
import { whenReady } from '../platform/disk/not-ready.ts';
import type { Semaphore } from '../platform/semaphore.ts';
import { refreshGroups } from '../storage/log/groups.ts';
import type { Log } from '../storage/log/log.ts';
import { applyRetention } from '../storage/log/removal.ts';
import { cleanClosed } from '../storage/manager/clean-pass.ts';
import type { MaxAgeEnforcer } from '../storage/manager/max-age.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { AgedSummary } from '../storage/policy/max-age.ts';
import { planRetention, planUploads } from '../storage/policy/retention.ts';
import { type Ageing, type LogSummary, newestTimeOf, type SegmentSummary } from '../storage/policy/summary.ts';

class TimeJumps implements Ageing {
  /** In each jump, the records below `endOffset` became `byMs` older. */
  readonly all: { readonly endOffset: number; byMs: number }[] = [];

  add(endOffset: number, byMs: number): void {
    const last = this.all.at(-1);
    if (last?.endOffset === endOffset) last.byMs += byMs;
    else this.all.push({ endOffset, byMs });
  }

  agedByMs(offset = -1): number {
    return this.all.reduce((sum, { endOffset, byMs }) => (offset < endOffset ? sum + byMs : sum), 0);
  }

  apply({ remote, ...local }: LogSummary): LogSummary {
    const aged = { ...local, segments: local.segments.map((segment) => this.#aged(segment)) };
    if (!remote) return aged;
    return { ...aged, remote: { ...remote, segments: remote.segments.map((segment) => this.#aged(segment)) } };
  }

  /** Gives what an aged segment holds up to each jump that it spans. */
  olderPartsOf(segment: SegmentSummary): SegmentSummary[] {
    const inside = this.all.filter(({ endOffset }) => endOffset > segment.baseOffset && endOffset < segment.endOffset);
    return inside.map(({ endOffset }) => {
      const olderByMs = this.agedByMs(endOffset - 1) - this.agedByMs(segment.endOffset - 1);
      return { ...segment, endOffset, maxTimestamp: Math.max(0, newestTimeOf(segment) - olderByMs) };
    });
  }

  /** A segment may span a jump, so its first and its newest time each go by their own offset. */
  #aged<S extends AgedSummary>(segment: S): S {
    if (segment.endOffset === segment.baseOffset) return segment;
    const [firstByMs, lastByMs] = [this.agedByMs(segment.baseOffset), this.agedByMs(segment.endOffset - 1)];
    const earlier = (timestamp: number, byMs: number): number => (timestamp < 0 ? -1 : Math.max(0, timestamp - byMs));
    return {
      ...segment,
      maxTimestamp: earlier(segment.maxTimestamp, lastByMs),
      firstBatchTimestamp: earlier(segment.firstBatchTimestamp, firstByMs),
      modifiedMs: segment.modifiedMs - lastByMs,
      ...(segment.firstWriteMs !== undefined && { firstWriteMs: segment.firstWriteMs - firstByMs }),
      ...(segment.oldestMs !== undefined && { oldestMs: segment.oldestMs - firstByMs }),
      ...(segment.newestMs !== undefined && { newestMs: segment.newestMs - lastByMs }),
    };
  }
}

interface AgeingTools {
  cleaner: CleanerConfig;
  maxAge: MaxAgeEnforcer;
  /** Does the remote tier's work that is due, and resolves to whether there was any. */
  tiers?: { catchUp(log: Log): Promise<boolean> } | undefined;
  /** Logs that jump together are all marked at once, and then take turns to catch up. */
  turns: Semaphore;
}

/** A jump stops this often to let work happen on time. What is left of it then is taken in one stride. */
const MAX_STOPS = 200;
const MAX_ROUNDS_OF_DUE_WORK = 100;

/**
 * Makes what the log holds now `byMs` older, and does all the work that falls due. It stops at each due time on the
 * way, since a tombstone's own time starts only with the pass that first meets it.
 */
export async function ageLog(stored: StoredLog, byMs: number, tools: AgeingTools): Promise<void> {
  const log = stored.expectLog();
  log.roll('time-jump');
  // An open transaction must not lose its first half.
  const endOffset = log.lastStableOffset;
  await refreshGroups(log);
  for (let leftMs = byMs, stops = 1; ; stops++) {
    const dueAtMs = await tools.turns.run(() => catchUp(stored, tools));
    if (leftMs === 0) return;
    const untilDueMs = Math.max(1, Math.ceil(dueAtMs - log.context.clock.wallMs()));
    const strideMs = stops < MAX_STOPS ? Math.min(leftMs, untilDueMs) : leftMs;
    jump(stored, log, endOffset, strideMs);
    leftMs -= strideMs;
  }
}

function jump(stored: StoredLog, log: Log, endOffset: number, byMs: number): void {
  const jumps = log.ageing instanceof TimeJumps ? log.ageing : new TimeJumps();
  jumps.add(endOffset, byMs);
  log.ageing = jumps;
  const { tombstonesDueAtMs } = stored.cleanerState;
  if (tombstonesDueAtMs === undefined) return;
  stored.cleanerState = { ...stored.cleanerState, tombstonesDueAtMs: tombstonesDueAtMs - byMs };
}

/** Returns when cleaning is next due. */
async function catchUp(stored: StoredLog, { cleaner, maxAge, tiers }: AgeingTools): Promise<number> {
  for (let round = 1; ; round++) {
    await maxAge.catchUp(stored);
    const plan = await stored.workWhenIdle('cleaning', async (log, signal) => {
      await applyRetention(log);
      await expireUpToJumps(log);
      return cleaner.enabled ? cleanClosed(stored, log, cleaner, signal) : undefined;
    });
    const hasWorked = stored.log && (await tiers?.catchUp(stored.log));
    if (hasWorked && round < MAX_ROUNDS_OF_DUE_WORK) continue;
    return Math.min((plan?.action === 'wait' && plan.dueAtMs) || Infinity, await nextUploadOf(stored.expectLog()));
  }
}

/** In the store, a tombstone's time starts only after its upload, which `remote.copy.lag.ms` can put off. */
async function nextUploadOf(log: Log): Promise<number> {
  if (!log.config.compacts || !log.remote) return Infinity;
  const verdicts = await whenReady(() => planUploads(log.summarise(), log.config, log.context.clock.wallMs()));
  return verdicts.find((verdict) => verdict.action === 'none' && verdict.reason === 'copy-lag')?.dueAtMs ?? Infinity;
}

/**
 * Records that were written between two jumps expire together, as if their segment had rolled there. An open
 * transaction or the cleaner can put them in one segment with later records, so retention is asked about each part.
 */
async function expireUpToJumps(log: Log): Promise<void> {
  const jumps = log.ageing;
  if (!(jumps instanceof TimeJumps) || log.remote) return;
  await whenReady(() => {
    const summary = log.summarise();
    const parts = jumps.olderPartsOf(summary.segments[0] as SegmentSummary);
    const split = { ...summary, segments: [...parts, ...summary.segments] };
    const verdicts = planRetention(split, { ...log.config, retentionBytes: Infinity }, log.context.clock.wallMs());
    const last = parts.findLast((_, index) => verdicts[index]?.action === 'delete');
    if (last) log.maybeIncrementLogStartOffset(last.endOffset);
  });
}
