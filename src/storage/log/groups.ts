// What a log asks of the consumer groups, whose coordinators lie in a higher layer and perhaps on other brokers.

import { NotReady } from '../../platform/disk/not-ready.ts';
import { Attribute } from '../../record/header.ts';
import { unknownHold } from '../policy/group-hold.ts';
import { heldBackBytes } from '../policy/retention.ts';
import type { LogSummary } from '../policy/summary.ts';
import { locateChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { LostRecords } from './log-context.ts';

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
  if (!isHeld) return summary;
  const offset = offsetPastMarkers(log, offsetPastRemoteBlanks(summary, hold.offset));
  return { ...summary, groupHold: { ...hold, offset } };
}

/**
 * Most clients commit the offset after their last record, which in a transaction is that of its marker. A marker is
 * nothing to read, so it must not keep an idle log's last segment for ever.
 */
function offsetPastMarkers(log: Log, committedOffset: number): number {
  const { segments } = log;
  if (segments.endOffsetOf(segments.indexOf(committedOffset)) > committedOffset + MAX_SKIPPED_MARKERS)
    return committedOffset;
  let offset = committedOffset;
  while (offset < committedOffset + MAX_SKIPPED_MARKERS && isMarkerAt(log, offset)) offset++;
  return offset;
}

/** Does the same for the remote segments, from their manifests. */
function offsetPastRemoteBlanks({ remote }: LogSummary, committedOffset: number): number {
  let offset = committedOffset;
  for (const { blankFromOffset = Infinity, endOffset } of remote?.segments ?? [])
    if (blankFromOffset <= offset && offset < endOffset) offset = endOffset;
  return offset;
}

/** It is false for an offset that is not on the local disk. May throw NotReady. */
function isMarkerAt(log: Log, offset: number): boolean {
  const { segments } = log;
  if (offset < segments.first.baseOffset || offset >= log.highWatermark) return false;
  const segment = segments.at(offset);
  const header = segment.corruptRangeAfter(0) ? undefined : locateChecked(log, segment, offset)?.header;
  return header !== undefined && (header.attributes & Attribute.control) !== 0;
}

/** Resolves once the log's summary reflects every commit that came before the call. It never rejects. */
export async function refreshGroups(log: Log): Promise<void> {
  if (log.config.retentionGroups) await log.context.groups?.refresh();
}

/** Has the groups that had not read these records named in the broker's log, soon. Only a leader's call counts. */
export function noteLostRecords(log: Log, lost: LostRecords): void {
  let { endOffset } = lost;
  // A group that has read all of an idle log may rest before its last marker, and has lost nothing.
  const lowestOffset =
    endOffset === log.highWatermark ? Math.max(lost.fromOffset, endOffset - MAX_SKIPPED_MARKERS) : Infinity;
  try {
    while (endOffset > lowestOffset && isMarkerAt(log, endOffset - 1)) endOffset--;
  } catch (error) {
    // A deletion waits for no read, so at worst such a group is named.
    if (error instanceof NotReady) error.ready.catch(() => {});
  }
  if (endOffset > lost.fromOffset) log.context.groups?.noteLost(log.dir, { ...lost, endOffset });
}
