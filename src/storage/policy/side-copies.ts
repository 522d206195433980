import type { OffsetSpan } from '../format/segment-list.ts';

export interface CopyOrigin {
  readonly kind: 'set-aside' | 'original' | 'stray';
  /** The base offset of the segment that the copy was taken from, if it was taken from one. */
  readonly segmentOffset: number | undefined;
}

/** The log here that has the copy's topic id and partition. */
export interface OwnerLog {
  /** Records below this have been deleted, in both tiers. */
  readonly logStartOffset: number;
  /** The base offset of the log's oldest segment, in either tier. */
  readonly oldestBaseOffset: number;
  /**
   * The start has been seen to move since the log was opened. A start that was only found there may come from a damaged
   * checkpoint, or from a loss, and then the copy is all that is left.
   */
  readonly hasStartMoved: boolean;
  readonly deletes: boolean;
}

/** What is known of the topic whose id a copy bears. `deleted` takes a record of the deletion, and not mere absence. */
export type Owner = { readonly state: 'deleted' | 'unknown' | 'elsewhere' } | ({ readonly state: 'here' } & OwnerLog);

export type SideCopyVerdict =
  | { action: 'delete'; reason: 'topic-deleted' | 'below-start-offset' }
  | {
      action: 'keep';
      reason:
        | 'deletion-held'
        | 'no-records'
        | 'topic-unknown'
        | 'log-elsewhere'
        | 'offsets-unknown'
        | 'above-start-offset'
        | 'compacted'
        | 'start-unconfirmed';
    };

export interface SideCopyFacts {
  readonly copy: CopyOrigin;
  /** A copy without batches has none. Its end is Infinity if unreadable bytes may hold later records. */
  readonly extent: OffsetSpan | undefined;
  /** A copy that belongs to no partition has none. */
  readonly owner: Owner | undefined;
}

const keep = (reason: Extract<SideCopyVerdict, { action: 'keep' }>['reason']): SideCopyVerdict => ({
  action: 'keep',
  reason,
});

/**
 * A copy goes only once its records are known to be deleted. Compaction never shows that: a record that a log has lost
 * can be the latest of its key, and unreadable bytes can have any key.
 */
export function planSideCopy(facts: SideCopyFacts, isDeletionHeld: boolean): SideCopyVerdict {
  const verdict = judge(facts);
  return verdict.action === 'delete' && isDeletionHeld ? keep('deletion-held') : verdict;
}

function judge({ copy, extent, owner }: SideCopyFacts): SideCopyVerdict {
  if (owner?.state === 'deleted') return { action: 'delete', reason: 'topic-deleted' };
  if (!owner || (!extent && copy.segmentOffset === undefined)) return keep('no-records');
  if (owner.state !== 'here') return keep(owner.state === 'unknown' ? 'topic-unknown' : 'log-elsewhere');
  const { logStartOffset, oldestBaseOffset } = owner;
  // A repair keeps a segment's offsets, so its original has none beyond the segment, whatever can be read of it.
  const segmentOffset = copy.kind === 'original' ? copy.segmentOffset : undefined;
  const endOffset = extent?.endOffset ?? Infinity;
  if (endOffset === Infinity && segmentOffset === undefined) return keep('offsets-unknown');
  const isBelow =
    endOffset < Infinity
      ? endOffset <= logStartOffset
      : (segmentOffset as number) < oldestBaseOffset && oldestBaseOffset <= logStartOffset;
  if (!isBelow) return keep(owner.deletes ? 'above-start-offset' : 'compacted');
  // Only DeleteRecords leaves the start inside a segment.
  const isConfirmed = owner.hasStartMoved || logStartOffset > oldestBaseOffset;
  return isConfirmed ? { action: 'delete', reason: 'below-start-offset' } : keep('start-unconfirmed');
}
