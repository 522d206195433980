// What a log asks of the consumer groups, whose coordinators lie in a higher layer and perhaps on other brokers.

import { NotReady } from '../../platform/disk/not-ready.ts';
import { unknownHold } from '../policy/group-hold.ts';
import { heldBackBytes } from '../policy/retention.ts';
import type { LogSummary } from '../policy/summary.ts';
import type { Log } from './log.ts';
import type { LostRecords } from './log-context.ts';

/**
 * A group's offset can move back, so this comes in the same turn as the summary from which a deletion is decided. It
 * throws NotReady until the coordinators have just been asked. If they have not responded, the summary holds all.
 */
export function expectFreshGroups(log: Log): void {
  const { groups } = log.context;
  if (log.config.retentionGroups && groups?.isFresh === false) throw new NotReady(groups.refresh());
}

/** Does as `expectFreshGroups`, but only where the groups' offsets can change what `retention.*` deletes now. */
export function expectFreshGroupsIfDue(log: Log, summary: LogSummary, nowMs: number): void {
  if (!summary.groupHold || summary.groupHold.isFollower || log.context.groups?.isFresh) return;
  if (heldBackBytes({ ...summary, groupHold: unknownHold('') }, log.config, nowMs) > 0) expectFreshGroups(log);
}

/** Resolves once the log's summary reflects every commit that came before the call. It never rejects. */
export async function refreshGroups(log: Log): Promise<void> {
  if (log.config.retentionGroups) await log.context.groups?.refresh();
}

/** Has the groups that had not read these records named in the broker's log, soon. Only a leader's call counts. */
export function noteLostRecords(log: Log, lost: LostRecords): void {
  if (lost.endOffset > lost.fromOffset) log.context.groups?.noteLost(log.dir, lost);
}
