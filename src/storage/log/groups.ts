// What a log asks of the consumer groups, whose coordinators lie in a higher layer and perhaps on other brokers.

import { NotReady } from '../../platform/disk/not-ready.ts';
import { Attribute } from '../../record/header.ts';
import { unknownHold } from '../policy/group-hold.ts';
import { heldBackBytes } from '../policy/retention.ts';
import type { LogSummary } from '../policy/summary.ts';
import { locateChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { LostRecords } from './log-context.ts';
import type { Segment } from './segment.ts';

const MAX_SKIPPED_MARKERS = 100;

/**
 * A group's offset can move back, so this comes in the same turn as the summary from which a deletion is decided. It
 * throws NotReady until the coordinators have just been asked. If they have not responded, the summary holds all.
 */
export function expectFreshGroups(log: Log): void {
  const { groups } = log.context;
  if (log.config.retentionGroups && groups?.isFresh === false) throw new NotReady(groups.refresh());
}

/**
 * Gives the summary from which `retention.*` deletes. It waits for the coordinators only if their offsets can change
 * what is deleted now. May throw NotReady.
 */
export function summariseForRetention(log: Log, nowMs: number): LogSummary {
  const summary = log.summarise();
  const hold = summary.groupHold;
  if (!hold || hold.isFollower) return summary;
  if (heldBackBytes({ ...summary, groupHold: unknownHold('') }, log.config, nowMs) === 0) return summary;
  expectFreshGroups(log);
  const isHeld = hold.reason === 'committed' && heldBackBytes(summary, log.config, nowMs) > 0;
  return isHeld ? { ...summary, groupHold: { ...hold, offset: offsetPastMarkers(log, hold.offset) } } : summary;
}

/**
 * Most clients commit the offset after their last record, which in a transaction is that of its marker. A marker is
 * nothing to read, so it must not keep an idle log's last segment for ever.
 */
function offsetPastMarkers(log: Log, committedOffset: number): number {
  const { segments } = log;
  let offset = committedOffset;
  for (let count = 0; count < MAX_SKIPPED_MARKERS; count++) {
    if (offset < segments.first.baseOffset || offset >= log.highWatermark) break;
    const index = segments.indexOf(offset);
    if (segments.endOffsetOf(index) - offset > MAX_SKIPPED_MARKERS) break;
    const segment = segments.all[index] as Segment;
    const header = segment.corruptRangeAfter(0) ? undefined : locateChecked(log, segment, offset)?.header;
    if (!header || !(header.attributes & Attribute.control)) break;
    offset = header.lastOffset + 1;
  }
  return offset;
}

/** Resolves once the log's summary reflects every commit that came before the call. It never rejects. */
export async function refreshGroups(log: Log): Promise<void> {
  if (log.config.retentionGroups) await log.context.groups?.refresh();
}

/** Has the groups that had not read these records named in the broker's log, soon. Only a leader's call counts. */
export function noteLostRecords(log: Log, lost: LostRecords): void {
  if (lost.endOffset > lost.fromOffset) log.context.groups?.noteLost(log.dir, lost);
}
