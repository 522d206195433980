// What a coordinator says about a transaction that a partition has had open for a while.

import type { MetadataImage } from '../../metadata/image.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import type { RequestOf } from '../../protocol/api.ts';
import type { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import type { LeaderState } from '../../replication/leader-state.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Fold } from '../runtime/fold.ts';
import type { InternalTopic } from '../runtime/internal-topic.ts';
import type { CoordinatorRuntime } from '../runtime/runtime.ts';
import type { TransactionShard } from './shard.ts';
import {
  BUMPING,
  decodeValue,
  encodeKey,
  isCommitted,
  isPrepared,
  partitionImageOf,
  type Transaction,
} from './transaction.ts';

export type OpenTransaction = RequestOf<typeof CheckTransactions>['openTransactions'][number];

/** The numbers are sent between brokers. */
export const TransactionOutcome = {
  /** No transactional id on this broker has the transaction's producer. */
  unknown: 0,
  /** The coordinator will end the transaction, or cannot tell yet. */
  wait: 1,
  commit: 2,
  abort: 3,
  /** The id has no such transaction. That may have ended a moment ago, and if not, its producer has to be fenced. */
  contradicted: 4,
} as const;

export interface CheckResponse {
  outcomes: number[];
  searched: string[];
}

/** Names a partition of __transaction_state under one leader, so that a deposed coordinator speaks for none. */
export function termOf({ topic, index, image }: Partition): string {
  return `${topic.id} ${index} ${image.leaderEpoch}`;
}

/** How the id's latest record relates to an open transaction of its producer. */
function standingOf(transaction: Transaction, open: OpenTransaction): 'current' | 'over' | 'contradicted' {
  const epochsSince = transaction.producerId === open.producerId ? transaction.producerEpoch - open.producerEpoch : 1;
  if (isPrepared(transaction) && epochsSince <= 1) return 'current';
  if (epochsSince > 0) return 'over';
  const hasPartition = transaction.state === 'Ongoing' && transaction.partitions.has(open.partitionName);
  return epochsSince === 0 && hasPartition ? 'current' : 'contradicted';
}

/** Whether any record of the id shows the commit. Only under Kafka 4's protocol does an epoch name one transaction. */
async function hasCommitted({ log }: TransactionShard, id: string, open: OpenTransaction): Promise<boolean> {
  const key = encodeKey(id);
  let isFound = false;
  const fold: Fold = {
    applyRecords(records) {
      for (const record of records) {
        const past = record.value && record.key?.equals(key) ? decodeValue(record.value) : undefined;
        if (!past || !isCommitted(past) || past.protocol < BUMPING) continue;
        isFound ||= past.producerId === open.producerId && past.producerEpoch === open.producerEpoch + 1;
      }
    },
  };
  await log.replay(fold);
  return isFound;
}

/** A shard that is still loading is not waited for, and is left out of `searched`. */
export async function checkOpenTransactions(
  runtime: CoordinatorRuntime<TransactionShard>,
  image: MetadataImage,
  open: readonly OpenTransaction[],
): Promise<CheckResponse> {
  const { topic } = runtime;
  const terms = topic.partitions
    .filter((partition) => runtime.covers(partition))
    .map((partition) => {
      const term = termOf(partition);
      // An id may be missing only because of a record that the next coordinator will not have.
      return whenCommitted(topic, partition).then(
        () => [term],
        () => [],
      );
    });
  const wanted = new Set(open.map(({ producerId }) => producerId));
  const owners = new Map<number, { shard: TransactionShard; id: string }>();
  for (const shard of runtime.shards) {
    for (const [id, { previousProducerId, producerId }] of shard.transactions) {
      for (const each of [previousProducerId, producerId]) if (wanted.has(each)) owners.set(each, { shard, id });
    }
  }
  const outcomes = open.map((each) => {
    const owner = owners.get(each.producerId);
    if (!owner) return TransactionOutcome.unknown;
    const { shard, id } = owner;
    return whenReady(() => {
      shard.expectIdle(id);
      return outcomeOf(topic, image, shard, id, each);
    }).catch(() => TransactionOutcome.wait);
  });
  return { outcomes: await Promise.all(outcomes), searched: (await Promise.all(terms)).flat() };
}

async function whenCommitted(topic: InternalTopic, partition: Partition): Promise<void> {
  partition.logFor(-1);
  await topic.inTime((partition.leaderState as LeaderState).whenCommitted());
}

async function outcomeOf(
  topic: InternalTopic,
  image: MetadataImage,
  shard: TransactionShard,
  id: string,
  open: OpenTransaction,
): Promise<number> {
  const transaction = shard.transactions.get(id);
  // A deposed leader has not seen the markers that went to its successor.
  const isFromLeader = partitionImageOf(image, open.partitionName)?.leaderEpoch === open.leaderEpoch;
  const standing = transaction && isFromLeader ? standingOf(transaction, open) : 'current';
  if (standing === 'current') return TransactionOutcome.wait;
  if (standing === 'over') {
    await whenCommitted(topic, shard.log.partition);
    return (await hasCommitted(shard, id, open)) ? TransactionOutcome.commit : TransactionOutcome.abort;
  }
  if (!open.isConfirmed) return TransactionOutcome.contradicted;
  // The producer could otherwise commit the rest of a transaction of which a part is aborted.
  const committed = shard.forget(id);
  if (committed) await topic.inTime(shard.occupy(id, committed));
  return TransactionOutcome.abort;
}
