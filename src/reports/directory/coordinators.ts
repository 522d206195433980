// Committed offsets and open transactions, folded from the internal topics' files.
import { GroupOffsets, type Slot } from '../../coordinator/group/offsets.ts';
import { readGroupRecord } from '../../coordinator/group/records.ts';
import { applyBatch, type Fold } from '../../coordinator/runtime/fold.ts';
import { decodeKey, decodeValue, isUnfinished, type Transaction } from '../../coordinator/transaction/transaction.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { Attribute, hasValidChecksum } from '../../record/header.ts';
import { walkBatches } from '../segment-walk.ts';
import { commitsOf, dirOf } from '../source-parts.ts';
import type { Commit, PartitionView } from '../view.ts';

/** Throws at damage, since what follows it could change any of the response. */
function* replay(disk: Disk, partition: PartitionView, fold: Fold): Steps<void> {
  for (const { baseOffset, sizeBytes } of partition.log.segments) {
    if (sizeBytes === 0) continue;
    const stretch = { dir: dirOf(partition), baseOffset, fromPosition: 0, toPosition: sizeBytes };
    const { damage } = yield* walkBatches(disk, stretch, (header, cursor) => {
      if (header.recordCount === 0) return true;
      const bytes = cursor.bytes();
      if (!hasValidChecksum(bytes)) throw new KlammError('KLAMM_CORRUPT_BATCH', 'its checksum does not match');
      applyBatch(fold, bytes, header);
      return true;
    });
    if (damage) throw new KlammError('KLAMM_CORRUPT_BATCH', damage);
  }
}

/** For one partition of __consumer_offsets. */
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

/** For one partition of __transaction_state. */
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
