// What a coordinator says of a transaction that a partition has had open for a while.

import type { RequestOf } from '../../protocol/api.ts';
import type { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import type { Partition } from '../../replication/partition.ts';
import { replayBatches } from '../../storage/log/replay-batches.ts';
import { applyBatch, type Fold } from '../runtime/fold.ts';
import { BUMPING, decodeValue, encodeKey, isCommitted, isPrepared, type Transaction } from './transaction.ts';

export type OpenTransaction = RequestOf<typeof CheckTransactions>['openTransactions'][number];

export const Verdict = {
  /** No transactional id here has its producer. */
  unknown: 0,
  /** The coordinator will end it, or cannot tell yet. */
  wait: 1,
  commit: 2,
  abort: 3,
  /** The id has no such transaction. It may have ended a moment ago, and if not, its producer has to be fenced. */
  contradicted: 4,
} as const;

export interface Findings {
  verdicts: number[];
  searched: string[];
}

/** Names a partition of __transaction_state under one leader, so that a deposed coordinator speaks for none. */
export function termOf({ topic, index, image }: Partition): string {
  return `${topic.id} ${index} ${image.leaderEpoch}`;
}

/** Where the id's latest record stands to an open transaction of its producer. */
export function standingOf(transaction: Transaction, open: OpenTransaction): 'current' | 'over' | 'contradicted' {
  const epochsSince = transaction.producerId === open.producerId ? transaction.producerEpoch - open.producerEpoch : 1;
  if (isPrepared(transaction) && epochsSince <= 1) return 'current';
  if (epochsSince > 0) return 'over';
  const hasPartition = transaction.state === 'Ongoing' && transaction.partitions.has(open.partitionName);
  return epochsSince === 0 && hasPartition ? 'current' : 'contradicted';
}

/** Whether any record of the id shows the commit. Only under Kafka 4's protocol does an epoch name one transaction. */
export async function hasCommitted(home: Partition, id: string, open: OpenTransaction): Promise<boolean> {
  const key = encodeKey(id);
  let isFound = false;
  const fold: Fold = {
    applyMarker() {},
    applyRecords(records) {
      for (const record of records) {
        const past = record.value && record.key?.equals(key) ? decodeValue(record.value) : undefined;
        if (!past || !isCommitted(past) || past.protocol < BUMPING) continue;
        isFound ||= past.producerId === open.producerId && past.producerEpoch === open.producerEpoch + 1;
      }
    },
  };
  const release = await home.stored?.holdCleaning();
  try {
    await replayBatches(
      home.logFor(-1),
      ({ bytes, header }) => applyBatch(fold, bytes, header),
      () => {},
    );
  } finally {
    release?.();
  }
  return isFound;
}
