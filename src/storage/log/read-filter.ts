// Consumers are not served records that are only waiting for their removal: those that have passed the maximum age, or
// that an erasure names. A read that may have such records is copied and filtered. Any other is sent as it lies.

import { NotReady } from '../../platform/disk/not-ready.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { buildEmptyBatch } from '../../record/build.ts';
import { isLegacy, readHeader } from '../../record/header.ts';
import { upgradeBatch } from '../../record/upgrade.ts';
import { PurgeFilter, type PurgeRule } from '../cleaner/purge-filter.ts';
import { type AgedSummary, arrivalBoundOf } from '../policy/max-age.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';

/** The rule for a read from `offset` in this local or remote segment, or undefined if it can have nothing to hide. */
export function hidingRuleOf(log: Log, offset: number, source: Segment | AgedSummary): PurgeRule | undefined {
  const erasures = log.erasures.filter(({ endOffset }) => endOffset > offset);
  const expiry = expiryIn(log, offset, source);
  return expiry || erasures.length > 0 ? { belowOffset: log.logStartOffset, expiry, erasures } : undefined;
}

function expiryIn(log: Log, offset: number, source: Segment | AgedSummary): PurgeRule['expiry'] {
  const { ages, config, context, segments } = log;
  if (!ages) return undefined;
  const nowMs = context.clock.wallMs();
  const isLocal = 'data' in source;
  const isUnknown = isLocal ? ages.isUnchecked(source) || (config.isDeletionHeld && !ages.timesOf(source)) : false;
  const oldestMs = isLocal ? (ages.oldestMsOf(source) ?? Infinity) : (source.oldestMs ?? -Infinity);
  if (!isUnknown && Math.min(oldestMs, ages.arrivals.timeOf(offset)) >= ages.cutoffAt(nowMs, offset)) return undefined;
  if (config.compacts && !config.isDeletionHeld) {
    // Hiding a key's latest record would show its earlier ones. So the start hides the expired front of a compacted
    // log, and any other record waits for the purge that takes both.
    if (ages.firstSearch) throw new NotReady(ages.firstSearch);
    if (ages.hasFoundStart) return undefined;
  }
  const { endOffset } = isLocal ? segments.spanOf(source) : source;
  const { expiry } = ages.ruleAt(nowMs, endOffset - 1);
  // The arrivals in a segment that has not been read may be known only from its file's time.
  const facts = isLocal ? ages.isUnchecked(source) && source.facts : source;
  const hasArrived = facts && arrivalBoundOf(facts, config) < ages.cutoffAt(nowMs, endOffset - 1);
  return expiry && hasArrived ? { ...expiry, arrivedBelowOffset: endOffset } : expiry;
}

export interface FilteredRead {
  /** This is undefined if neither a record nor a marker is left. */
  readonly batches: Buffer | undefined;
  /** The offset after the last whole batch that was read. */
  readonly endOffset: number;
}

/** `read` begins with a whole batch. Batches that are left with no record are dropped, but for the last. */
export function filterRead(read: Buffer, offset: number, rule: PurgeRule): FilteredRead {
  // What lies below the consumer's position would be skipped, and so must not count as a record that is left.
  const filter = new PurgeFilter({ ...rule, belowOffset: Math.max(rule.belowOffset, offset) });
  const kept: Buffer[] = [];
  let [endOffset, hasRecords, isLastEmpty] = [offset, false, false];
  const cursor = BatchCursor.over(read);
  for (let stored = cursor.next(); stored; stored = cursor.next()) {
    const batch = isLegacy(stored.magic) ? upgradeBatch(cursor.bytes(), stored) : cursor.bytes();
    const filtered = filter.filter(batch, readHeader(batch, 0));
    if (isLastEmpty) kept.pop();
    kept.push(filtered === batch ? batch : Buffer.from(filtered));
    isLastEmpty = readHeader(filtered, 0).recordCount === 0;
    hasRecords ||= !isLastEmpty;
    endOffset = stored.lastOffset + 1;
  }
  return { batches: hasRecords ? Buffer.concat(kept) : undefined, endOffset };
}

/** A batch that only moves a consumer's position to `offset`. */
export function skipTo({ epochs }: Log, offset: number): Buffer {
  return buildEmptyBatch(offset - 1, offset - 1, epochs.epochAt(offset - 1));
}
