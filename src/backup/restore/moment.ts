// Where a partition's log ended at some moment. A log does not record when a batch arrived, so it ends before the first
// batch that is stamped later, unless something shows that this had arrived: an earlier backup has it, a group had
// committed past it, or it belongs to a transaction that had been committed, or lies before such a batch.

import { readRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, isLegacy, readHeader } from '../../record/header.ts';
import { upgradeBatch } from '../../record/upgrade.ts';
import { PurgeFilter, type PurgeRule } from '../../storage/cleaner/purge-filter.ts';
import type { ChunkReader } from '../format/store.ts';
import { type IsInTime, isCommit, type PartitionPlan, readBatches } from './batches.ts';

export const MAX_REPORTED_KEYS = 10_000;

export interface Moment {
  readonly timeMs: number;
  readonly isInTime: IsInTime;
}

/** What a producer has written to a partition since its last marker. */
interface OpenWrites {
  /** Where the first late batch after its latest one begins. */
  lateOffset: number | undefined;
}

/** `whole` ends at its backup's cut, and all below `arrivedOffset` had arrived by the moment. */
export async function stopAt(
  reader: ChunkReader,
  whole: PartitionPlan,
  arrivedOffset: number,
  { timeMs, isInTime }: Moment,
): Promise<PartitionPlan> {
  const startOffset = Math.max(whole.startOffset, Math.min(arrivedOffset, whole.endOffset));
  /** Null stands for a producer that has written nothing since a marker. */
  const writes = new Map<number, OpenWrites | null>();
  const awaitingLate = new Set<OpenWrites>();
  /** The markers that were in time, and that may lie beyond the stop. */
  const commits: { producerId: number; offset: number }[] = [];
  let [stopOffset, nextOffset] = [undefined as number | undefined, startOffset];

  const noteCommit = (producerId: number, offset: number): void => {
    const own = writes.get(producerId);
    if (own === null || stopOffset === undefined) return;
    if (own && (own.lateOffset ?? Infinity) > stopOffset) stopOffset = own.lateOffset;
    commits.push({ producerId, offset });
  };
  const onBatch = (bytes: Buffer, header: BatchHeader): void => {
    const { producerId, attributes } = header;
    if (header.maxTimestamp > timeMs && header.baseOffset >= arrivedOffset) {
      stopOffset ??= nextOffset;
      for (const each of awaitingLate) each.lateOffset = nextOffset;
      awaitingLate.clear();
    }
    if (attributes & Attribute.transactional) {
      const own = writes.get(producerId);
      if (isCommit(bytes, header) && isInTime(header)) noteCommit(producerId, header.baseOffset);
      if (own) awaitingLate.delete(own);
      const next = attributes & Attribute.control ? null : { lateOffset: undefined };
      writes.set(producerId, next);
      if (next) awaitingLate.add(next);
    }
    nextOffset = header.lastOffset + 1;
  };
  await readBatches(reader, { ...whole, startOffset }, { onBatch });
  for (const producerId of whole.committedIds) noteCommit(producerId, Infinity);
  if (stopOffset === undefined) return whole;
  const endOffset = stopOffset;
  const committedIds = new Set(commits.flatMap(({ producerId, offset }) => (offset >= endOffset ? producerId : [])));
  return { ...whole, endOffset, committedIds };
}

/**
 * The keys that were written after the stop and have been compacted since, so that the values which they had then are
 * gone. No record is reported that `rule` removes.
 */
export async function rewrittenKeys(reader: ChunkReader, plan: PartitionPlan, rule: PurgeRule): Promise<Buffer[]> {
  const [keys, filter] = [new Map<string, Buffer>(), new PurgeFilter(rule)];
  const onBatch = (stored: Buffer, header: BatchHeader): void => {
    if (header.attributes & Attribute.control || keys.size >= MAX_REPORTED_KEYS) return;
    const bytes = isLegacy(header.magic) ? upgradeBatch(stored, header) : stored;
    for (const { key } of readRecords(filter.filter(bytes, readHeader(bytes, 0))))
      if (key && keys.size < MAX_REPORTED_KEYS) keys.set(key.toString('latin1'), Buffer.from(key));
  };
  await readBatches(reader, { ...plan, startOffset: plan.endOffset, endOffset: plan.cleanedOffset }, { onBatch });
  return [...keys.values()];
}
