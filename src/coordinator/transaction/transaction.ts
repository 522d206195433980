// A record of __transaction_state has a transactional id as its key, after the key's type (2), and all that is known
// of that id as its value, after the value's version (2). A null value forgets the id.

import type { MetadataImage, PartitionImage } from '../../metadata/image.ts';
import { KlammError } from '../../platform/errors.ts';
import { groupBy } from '../../platform/lists.ts';
import { decode, encodeAfter } from '../../protocol/codec.ts';
import { StoredTransaction } from '../../protocol/own-transaction-fields.ts';
import { Reader } from '../../protocol/reader.ts';
import { TransactionLogKey } from '../../protocol/transaction-records.ts';
import type { Partition } from '../../replication/partition.ts';
import type { ReplicaManager } from '../../replication/replica-manager.ts';

export const NONE = -1;
/** The protocol, and the level of `transaction.version`, from which each end of a transaction raises the epoch. */
export const BUMPING = 2;

/** In the order of their numbers in a record. Kafka never stores the last two. */
export const STATES = [
  'Empty',
  'Ongoing',
  'PrepareCommit',
  'PrepareAbort',
  'CompleteCommit',
  'CompleteAbort',
  'Dead',
  'PrepareEpochFence',
] as const;

export interface ProducerIdentity {
  readonly producerId: number;
  readonly producerEpoch: number;
}

export interface TransactionalProducer extends ProducerIdentity {
  readonly transactionalId: string;
}

/** A transactional id's producer, and its latest transaction. */
export interface Transaction extends ProducerIdentity {
  readonly state: (typeof STATES)[number];
  /** The partitions are given by name, such as `orders-0`. */
  readonly partitions: ReadonlySet<string>;
  readonly timeoutMs: number;
  readonly startedMs: number;
  readonly updatedMs: number;
  /** 2 if the transaction's end raises the epoch, as in Kafka 4's protocol. */
  readonly protocol: number;
  /** The producer id before the latest change. */
  readonly previousProducerId: number;
  /** This producer id takes over when the transaction is complete, since the epochs have run out. */
  readonly nextProducerId: number;
  /** The epoch under which a retry of the latest bump would come. */
  readonly retryEpoch: number;
}

export const NO_PARTITIONS: ReadonlySet<string> = new Set();

export const isPrepared = ({ state }: Transaction): boolean => state === 'PrepareCommit' || state === 'PrepareAbort';
export const isUnfinished = (transaction: Transaction): boolean =>
  transaction.state === 'Ongoing' || isPrepared(transaction);
export const isCommitted = ({ state }: Transaction): boolean => state === 'PrepareCommit' || state === 'CompleteCommit';

export function transactionLevel({ features }: MetadataImage): number {
  return features.get('transaction.version') ?? 0;
}

function splitName(partitionName: string): [topic: string, index: number] {
  const dash = partitionName.lastIndexOf('-');
  return [partitionName.slice(0, dash), Number(partitionName.slice(dash + 1))];
}

export function findPartition({ byName }: ReplicaManager, partitionName: string): Partition | undefined {
  const [topic, index] = splitName(partitionName);
  return byName.get(topic)?.partitions[index];
}

export function partitionImageOf({ topics }: MetadataImage, partitionName: string): PartitionImage | undefined {
  const [topic, index] = splitName(partitionName);
  return topics.get(topic)?.partitions[index];
}

export function byTopic(partitionNames: Iterable<string>): { topic: string; partitions: number[] }[] {
  const topics = groupBy(Array.from(partitionNames, splitName), ([topic]) => topic);
  return [...topics].map(([topic, own]) => ({ topic, partitions: own.map(([, index]) => index) }));
}

export function encodeKey(transactionalId: string): Buffer {
  return encodeAfter(TransactionLogKey.key, TransactionLogKey, 0, { transactionalId });
}

/** Returns undefined for a type of key that a later Kafka may bring. */
export function decodeKey(bytes: Buffer): string | undefined {
  const reader = new Reader(bytes);
  return reader.int16() === TransactionLogKey.key ? decode(TransactionLogKey, 0, reader).transactionalId : undefined;
}

/** `level` is that of the feature `transaction.version`. */
export function encodeValue(transaction: Transaction, level: number): Buffer {
  const version = Math.min(level, StoredTransaction.maxVersion);
  const topics = byTopic(transaction.partitions).map(({ topic, partitions }) => ({ topic, partitionIds: partitions }));
  return encodeAfter(version, StoredTransaction, version, {
    producerId: transaction.producerId,
    producerEpoch: transaction.producerEpoch,
    transactionTimeoutMs: transaction.timeoutMs,
    transactionStatus: STATES.indexOf(transaction.state),
    transactionPartitions: transaction.state === 'Empty' ? null : topics,
    transactionLastUpdateTimestampMs: transaction.updatedMs,
    transactionStartTimestampMs: transaction.startedMs,
    previousProducerId: transaction.previousProducerId,
    nextProducerId: transaction.nextProducerId,
    clientTransactionVersion: transaction.protocol,
    // In the other states this follows from the epoch or is not needed, and the record stays as Kafka writes it.
    retryEpoch: transaction.state === 'Empty' ? transaction.retryEpoch : NONE,
  });
}

export function decodeValue(bytes: Buffer): Transaction {
  const reader = new Reader(bytes);
  const version = reader.int16();
  if (version < 0 || version > StoredTransaction.maxVersion) throw unknown(`version ${version}`);
  const value = decode(StoredTransaction, version, reader);
  const state = STATES[value.transactionStatus];
  if (!state) throw unknown(`state ${value.transactionStatus}`);
  const names = value.transactionPartitions?.flatMap(({ topic, partitionIds }) =>
    partitionIds.map((index) => `${topic}-${index}`),
  );
  const hasBumped = state !== 'Empty' && state !== 'Ongoing' && value.clientTransactionVersion >= BUMPING;
  return {
    producerId: value.producerId,
    producerEpoch: value.producerEpoch,
    state,
    partitions: names?.length ? new Set(names) : NO_PARTITIONS,
    timeoutMs: value.transactionTimeoutMs,
    startedMs: value.transactionStartTimestampMs,
    updatedMs: value.transactionLastUpdateTimestampMs,
    protocol: value.clientTransactionVersion,
    previousProducerId: value.previousProducerId,
    nextProducerId: value.nextProducerId,
    retryEpoch: hasBumped ? value.producerEpoch - 1 : value.retryEpoch,
  };
}

function unknown(what: string): KlammError {
  return new KlammError('KLAMM_BAD_RECORDS', `a transaction's record has the unknown ${what}`);
}
