// Jobs that read a partition's directory as a broker would find it, without the repairs that a broker would make:
// its segments and producers, and the committed offsets and open transactions in the internal topics.

import { GroupOffsets, type Slot } from '../../coordinator/group/offsets.ts';
import { readGroupRecord } from '../../coordinator/group/records.ts';
import { sharePositionOf } from '../../coordinator/group/share/positions.ts';
import { applyBatch, type Fold } from '../../coordinator/runtime/fold.ts';
import { applyStateRecord, type ShareKey, type StoredState } from '../../coordinator/share/records.ts';
import { decodeKey, decodeValue, isUnfinished, type Transaction } from '../../coordinator/transaction/transaction.ts';
import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { Attribute, NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import { emptyFacts, type SegmentFacts } from '../../storage/format/segment-list.ts';
import type { GroupPosition } from '../../storage/policy/group-hold.ts';
import type { LogSummary } from '../../storage/policy/summary.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import { inspectSegment } from '../../storage/scan/inspect-segment.ts';
import {
  afterSwaps,
  findSnapshot,
  listPartition,
  type SwapPaths,
  segmentsOf,
  swapPathsOf,
} from '../../storage/scan/partition-files.ts';
import { ProducerStateManager } from '../../storage/scan/producers.ts';
import type { PartitionDir } from './directory-listing.ts';
import { walkBatches } from './segment-walk.ts';
import { commitsOf } from './shared.ts';
import { type Commit, dirOf, type PartitionView } from './view.ts';

export interface FoundLog {
  readonly log: LogSummary;
  readonly swapPaths: SwapPaths;
  readonly producers: readonly Producer[];
  readonly damage: readonly string[];
}

interface Walked {
  facts: SegmentFacts;
  nextOffset: number;
  damage?: string | undefined;
}

/** Closed segments are known from the ends of their indexes. Only what follows the last snapshot is walked. */
export const readLogJob: Job<PartitionDir, FoundLog> = {
  name: 'read-log',
  *run({ dir, logStartOffset: checkpoint }, context) {
    const files = listPartition(context.disk, dir);
    const bases = (yield* segmentsOf(context.disk, dir, files)).map(({ baseOffset }) => baseOffset);
    const swapPaths = swapPathsOf(dir, files);
    const disk = afterSwaps(context.disk, swapPaths);
    const snapshot = findSnapshot(disk, dir, files, { firstBase: bases[0] ?? 0, maxOffset: Infinity });
    const [producers, fromOffset] = [new ProducerStateManager(snapshot?.producers), snapshot?.offset ?? 0];
    const walked: Walked[] = [];
    for (const [index, baseOffset] of bases.entries()) {
      const inspected = inspectSegment(disk, dir, baseOffset);
      const isBehindSnapshot = (bases[index + 1] ?? inspected?.nextOffset ?? Infinity) <= fromOffset;
      if (inspected && isBehindSnapshot) walked.push(inspected);
      else {
        const from = { producers, fromOffset, isActive: index === bases.length - 1 };
        walked.push(yield* walkSegment(disk, dir, baseOffset, from));
      }
      yield;
    }

    const endOffset = Math.max(walked.at(-1)?.nextOffset ?? 0, checkpoint);
    const segments = walked.map(({ facts }, index) => ({
      baseOffset: bases[index] as number,
      endOffset: bases[index + 1] ?? endOffset,
      ...facts,
    }));
    if (segments.length === 0) segments.push({ baseOffset: endOffset, endOffset, ...emptyFacts(0) });
    const logStartOffset = Math.max(checkpoint, bases[0] ?? 0);
    const lastStableOffset = Math.max(logStartOffset, Math.min(endOffset, producers.firstUnstableOffset(endOffset)));
    return {
      log: { logStartOffset, lastStableOffset, highWatermark: endOffset, segments },
      swapPaths,
      producers: producers.all(),
      damage: walked.flatMap(({ damage }) => damage ?? []),
    };
  },
};

function* walkSegment(
  disk: ReadableDisk,
  dir: string,
  baseOffset: number,
  { producers, fromOffset, isActive }: { producers: ProducerStateManager; fromOffset: number; isActive: boolean },
): Steps<Walked> {
  const { sizeBytes: fileBytes = 0, modifiedMs = 0 } = disk.stat(pathOf(dir, baseOffset, '.log')) ?? {};
  let [nextOffset, maxTimestamp, firstBatchTimestamp] = [baseOffset, NO_TIMESTAMP, NO_TIMESTAMP];
  const stretch = { dir, baseOffset, fromPosition: 0, toPosition: fileBytes };
  const { position, damage } = yield* walkBatches(disk, stretch, (header, cursor) => {
    if (header.lastOffset < nextOffset || !Number.isSafeInteger(header.lastOffset)) {
      throw new KlammError('KLAMM_CORRUPT_BATCH', `the batch has offset ${header.baseOffset}, which is out of order`);
    }
    if (cursor.position === 0) firstBatchTimestamp = header.maxTimestamp;
    maxTimestamp = Math.max(maxTimestamp, header.maxTimestamp);
    nextOffset = header.lastOffset + 1;
    if (header.lastOffset >= fromOffset && header.attributes & Attribute.transactional)
      producers.replay(header, cursor);
    return true;
  });
  // The active segment may end in a batch that is being written, or in room that was set aside for more.
  const facts = { sizeBytes: isActive ? position : fileBytes, maxTimestamp, firstBatchTimestamp, modifiedMs };
  return { facts, nextOffset, damage: isActive ? undefined : damage };
}

/** Throws at damage, since the records after it could change any part of the result. */
function* replay(disk: ReadableDisk, partition: PartitionView, fold: Fold): Steps<void> {
  const dir = dirOf(partition);
  for (const segment of partition.log.segments.filter(({ sizeBytes }) => sizeBytes > 0)) {
    const cursor = CheckingCursor.open(afterSwaps(disk, partition.swapPaths), dir, segment);
    const corrupt = (cause: string): KlammError =>
      corruptBatch(pathOf(dir, segment.baseOffset, '.log'), cursor.position, cause);
    try {
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (header.recordCount > 0) applyBatch(fold, cursor.bytes(), header);
        if (cursor.endsStep()) yield;
      }
    } catch (error) {
      throw error instanceof KlammError ? corrupt(error.message) : error;
    } finally {
      cursor.close();
    }
    if (cursor.damage) throw corrupt(cursor.damage);
  }
}

/** Folds one partition of __consumer_offsets. */
export const commitsJob: Job<PartitionView, Commit[]> = {
  name: 'commits',
  *run(partition, { disk }) {
    const groups = new Map<string, GroupOffsets>();
    const pending = new Map<number, Map<Slot, GroupOffsets>>();
    yield* replay(disk, partition, {
      applyRecords(records, header) {
        const producerId = header.attributes & Attribute.transactional ? header.producerId : undefined;
        for (const { key: keyBytes, value: valueBytes, offset: recordOffset } of records) {
          // Members' records are not needed, and are by far the largest.
          if (!keyBytes || readGroupRecord(keyBytes, null)?.kind !== 'offset') continue;
          const record = readGroupRecord(keyBytes, valueBytes);
          if (record?.kind !== 'offset') continue;
          const { key, value } = record;
          const offsets = groups.get(key.group) ?? new GroupOffsets();
          groups.set(key.group, offsets);
          if (!value) offsets.delete(key.topic, key.partition);
          const slot = value && offsets.put(key.topic, key.partition, { ...value, recordOffset }, producerId);
          if (!slot || producerId === undefined) continue;
          pending.set(producerId, (pending.get(producerId) ?? new Map()).set(slot, offsets));
        }
      },
      applyMarker({ commits }, { producerId }) {
        for (const [slot, offsets] of pending.get(producerId) ?? []) offsets.endTransaction(slot, producerId, commits);
        pending.delete(producerId);
      },
    });
    return [...groups].flatMap(([group, offsets]) => commitsOf(group, offsets));
  },
};

/** Folds one partition of __share_group_state. */
export const sharePositionsJob: Job<PartitionView, (GroupPosition & ShareKey)[]> = {
  name: 'share-positions',
  *run(partition, { disk }) {
    const states = new Map<string, StoredState>();
    yield* replay(disk, partition, {
      applyRecords(records) {
        for (const record of records) applyStateRecord(states, record);
      },
      applyMarker() {},
    });
    return [...states.values()].map(({ key, state }) => ({ ...key, ...sharePositionOf(key.groupId, state) }));
  },
};

/** Folds one partition of __transaction_state. */
export const transactionsJob: Job<PartitionView, [id: string, transaction: Transaction][]> = {
  name: 'transactions',
  *run(partition, { disk }) {
    const unfinished = new Map<string, Transaction>();
    yield* replay(disk, partition, {
      applyRecords(records) {
        for (const { key, value } of records) {
          const id = key ? decodeKey(key) : undefined;
          if (id === undefined) continue;
          const transaction = value && decodeValue(value);
          if (transaction && isUnfinished(transaction)) unfinished.set(id, transaction);
          else unfinished.delete(id);
        }
      },
      applyMarker() {},
    });
    return [...unfinished];
  },
};
