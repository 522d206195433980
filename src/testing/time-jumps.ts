// A test's jump in time ages the records that a log holds and leaves the clock alone, since real clients stamp new
// records with real time.

import type { CleanerConfig } from '../config/broker-config.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { whenReady } from '../platform/disk/not-ready.ts';
import type { Semaphore } from '../platform/semaphore.ts';
import type { Uuid } from '../platform/uuid.ts';
import type { Partition } from '../replication/partition.ts';
import type { BrokerContext } from '../server/context.ts';
import { refreshGroups } from '../storage/log/groups.ts';
import type { Log } from '../storage/log/log.ts';
import { applyRetention } from '../storage/log/removal.ts';
import { cleanClosed } from '../storage/manager/clean-pass.ts';
import type { MaxAgeEnforcer } from '../storage/manager/max-age.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { AgedSummary } from '../storage/policy/max-age.ts';
import { planRetention, planUploads } from '../storage/policy/retention.ts';
import { type Ageing, type LogSummary, newestTimeOf, type SegmentSummary } from '../storage/policy/summary.ts';

export class TimeJumps implements Ageing {
  /** In each jump, the records below `endOffset` became `byMs` older. */
  readonly all: { endOffset: number; byMs: number }[] = [];

  add(endOffset: number, byMs: number): void {
    const last = this.all.at(-1);
    if (last?.endOffset === endOffset) last.byMs += byMs;
    else this.all.push({ endOffset, byMs });
  }

  /** The records that an unclean election has lost leave their offsets to new ones. */
  truncateTo(endOffset: number): void {
    for (const jump of this.all) jump.endOffset = Math.min(jump.endOffset, endOffset);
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

/** Each partition's jumps. Its replicas share them, and so one that was down has aged when it returns. */
export class JumpBook {
  readonly #byTopic = new Map<Uuid, Map<number, TimeJumps>>();

  of({ topic, index }: Partition): TimeJumps {
    const ofTopic = this.#byTopic.get(topic.id) ?? new Map<number, TimeJumps>();
    const jumps = ofTopic.get(index) ?? new TimeJumps();
    this.#byTopic.set(topic.id, ofTopic.set(index, jumps));
    return jumps;
  }

  applyTo({ replicas }: BrokerContext): void {
    for (const [topicId, ofTopic] of this.#byTopic) {
      for (const [index, jumps] of ofTopic) {
        const partition = replicas.byId.get(topicId)?.partitions[index];
        const log = partition?.stored?.log;
        if (!log || jumps.all.length === 0) continue;
        if (partition.isLeader) jumps.truncateTo(log.logEndOffset);
        log.ageing = jumps;
      }
    }
  }

  keepOnly({ topicsById }: MetadataImage): void {
    for (const topicId of this.#byTopic.keys()) if (!topicsById.has(topicId)) this.#byTopic.delete(topicId);
  }

  clear(): void {
    this.#byTopic.clear();
  }
}

/** A replica, and what its broker works on it with. */
interface AgeingLog {
  stored: StoredLog;
  cleaner: CleanerConfig;
  maxAge: MaxAgeEnforcer;
  /** Does the remote tier's work that is due, and resolves to whether there was any. */
  tiers?: { catchUp(log: Log): Promise<boolean> } | undefined;
}

interface Together {
  jumps: TimeJumps;
  /** Logs that jump together are all marked at once, and then take turns to catch up. */
  turns: Semaphore;
  /** Resolves once the replicas have heard of each other's work. */
  exchange?(): Promise<void>;
}

/** A jump stops this often to let work happen on time. What is left of it then is taken in one stride. */
const MAX_STOPS = 200;
const MAX_ROUNDS_OF_DUE_WORK = 100;

/**
 * Makes what a partition holds now `byMs` older, and does all the work that falls due. It stops at each due time on the
 * way, since a tombstone's own time starts only with the pass that first meets it. The leader's replica comes first.
 */
export async function ageReplicas(replicas: readonly AgeingLog[], byMs: number, together: Together): Promise<void> {
  const { jumps, turns, exchange } = together;
  const leader = (replicas[0] as AgeingLog).stored.expectLog();
  // An open transaction must not lose its first half.
  const endOffset = leader.lastStableOffset;
  leader.roll('time-jump');
  await exchange?.();
  for (const { stored } of replicas.slice(1)) stored.expectLog().roll('time-jump');
  for (const { stored } of replicas) await refreshGroups(stored.expectLog());
  const catchUpAll = async (): Promise<number> => {
    let dueAtMs = Infinity;
    for (const replica of replicas) dueAtMs = Math.min(dueAtMs, await catchUp(replica.stored, replica));
    return dueAtMs;
  };
  for (let leftMs = byMs, stops = 1; ; stops++) {
    if (replicas.length > 1) await turns.run(catchUpAll).then(exchange);
    const dueAtMs = await turns.run(catchUpAll);
    if (leftMs === 0) return;
    const untilDueMs = Math.max(1, Math.ceil(dueAtMs - leader.context.clock.wallMs()));
    const strideMs = stops < MAX_STOPS ? Math.min(leftMs, untilDueMs) : leftMs;
    jumps.add(endOffset, strideMs);
    for (const { stored } of replicas) noteJump(stored, jumps, strideMs);
    leftMs -= strideMs;
  }
}

function noteJump(stored: StoredLog, jumps: TimeJumps, byMs: number): void {
  stored.expectLog().ageing = jumps;
  const { tombstonesDueAtMs } = stored.cleanerState;
  if (tombstonesDueAtMs === undefined) return;
  stored.cleanerState = { ...stored.cleanerState, tombstonesDueAtMs: tombstonesDueAtMs - byMs };
}

/** Returns when cleaning is next due. */
async function catchUp(stored: StoredLog, { cleaner, maxAge, tiers }: AgeingLog): Promise<number> {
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
