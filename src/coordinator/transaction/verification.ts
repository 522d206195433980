// A partition's leader verifies each transactional batch, since a late one could open a transaction that no marker will
// ever end. This file has the part of that which asks a coordinator on another broker.

import { NotReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AddPartitionsToTxn } from '../../protocol/messages/add-partitions-to-txn.ts';
import type { LeaderState } from '../../replication/leader-state.ts';
import type { Partition } from '../../replication/partition.ts';
import { type CoordinatorParts, type InternalTopic, peersOf } from '../runtime/internal-topic.ts';
import { byTopic, type TransactionalProducer } from './transaction.ts';

const VERSION = 5;

/** These are the coordinator's own rejections. Any other error says only that it could not be asked. */
const FINAL_CODES: ReadonlySet<number> = new Set([
  ErrorCode.PRODUCER_FENCED,
  ErrorCode.INVALID_PRODUCER_EPOCH,
  ErrorCode.INVALID_PRODUCER_ID_MAPPING,
  ErrorCode.INVALID_TXN_STATE,
  ErrorCode.INVALID_REQUEST,
  ErrorCode.TRANSACTION_ABORTABLE,
]);

export interface TransactionalWrite extends TransactionalProducer {
  readonly partition: Partition;
  /** Whether the write itself adds the partition to the transaction, as in Kafka 4's protocol. */
  readonly adds: boolean;
  /** The names of the other partitions that the request writes to, so that one record adds them all. */
  readonly alongside?: readonly string[];
}

/** A request to the coordinator. Kafka calls this a verification guard. */
interface Guard {
  readonly term: LeaderState;
  /** This is set until the coordinator has allowed the write. A rejection removes the guard. */
  pending: Promise<void> | undefined;
  /** A marker has come meanwhile, so the response may be about a transaction that is over. */
  isOvertaken: boolean;
}

const guards = new WeakMap<TransactionalWrite, Guard>();
const guardedWrites = new WeakMap<LeaderState, Set<TransactionalWrite>>();

export function notAdded(partitionName: string): ApiError {
  return new ApiError(ErrorCode.TRANSACTION_ABORTABLE, `${partitionName} was not added to the transaction.`);
}

/** This is called just before a marker of the producer is written. */
export function overtakeVerifications({ leaderState }: Partition, producerId: number): void {
  for (const write of (leaderState && guardedWrites.get(leaderState)) ?? []) {
    if (write.producerId === producerId) (guards.get(write) as Guard).isOvertaken = true;
  }
}

/** Whether the coordinator has allowed the write, and that still holds. Throws NotReady while it is being asked. */
export function takeVerification(write: TransactionalWrite): boolean {
  const guard = guards.get(write);
  if (!guard) return false;
  if (guard.pending) throw new NotReady(guard.pending);
  dropGuard(write, guard);
  return !guard.isOvertaken && guard.term === write.partition.leaderState;
}

function dropGuard(write: TransactionalWrite, { term }: Guard): void {
  guards.delete(write);
  guardedWrites.get(term)?.delete(write);
}

/** Only a transaction's first batch in a partition costs a request. Then this throws NotReady. */
export function verifyRemotely(parts: CoordinatorParts, topic: InternalTopic, write: TransactionalWrite): void {
  const { partition, producerId, producerEpoch } = write;
  const producer = partition.logFor(-1).producers.get(producerId);
  if (producer?.epoch === producerEpoch && producer.transactionFirstOffset >= 0) return;
  const term = partition.leaderState as LeaderState;
  const pending = topic.inTime(ask(parts, topic.leaderFor(write.transactionalId), write)).then(
    () => {
      guard.pending = undefined;
    },
    (error: unknown) => {
      dropGuard(write, guard);
      if (error instanceof ApiError && FINAL_CODES.has(error.errorCode)) throw error;
      const message = `The transaction's coordinator could not be asked. ${messageOf(error)}`;
      throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
    },
  );
  const guard: Guard = { term, pending, isOvertaken: false };
  guards.set(write, guard);
  guardedWrites.set(term, (guardedWrites.get(term) ?? new Set()).add(write));
  throw new NotReady(pending);
}

async function ask(parts: CoordinatorParts, leader: number, write: TransactionalWrite): Promise<void> {
  const { transactionalId, producerId, producerEpoch, partition, adds, alongside = [] } = write;
  const names = new Set([partition.name, ...(adds ? alongside : [])]);
  const topics = byTopic(names).map(({ topic, partitions }) => ({ name: topic, partitions }));
  const transactions = [{ transactionalId, producerId, producerEpoch, verifyOnly: !adds, topics }];
  const response = await peersOf(parts).call(leader, AddPartitionsToTxn, VERSION, { transactions });
  const own = response.resultsByTransaction[0]?.topicResults[0]?.resultsByPartition[0];
  const errorCode = own?.partitionErrorCode ?? (response.errorCode || ErrorCode.UNKNOWN_SERVER_ERROR);
  if (errorCode === ErrorCode.NONE) return;
  if (errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED) {
    partition.stored?.log?.warn(
      `Broker ${leader} does not allow this broker ClusterAction, so no transaction can write.`,
    );
  }
  throw errorCode === ErrorCode.TRANSACTION_ABORTABLE
    ? notAdded(partition.name)
    : new ApiError(errorCode, `The coordinator, broker ${leader}, responds with error ${errorCode}.`);
}
