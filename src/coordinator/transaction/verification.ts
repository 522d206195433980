// In a cluster, a partition's leader asks the coordinator before it takes the first batch of a transaction. Otherwise a
// late batch could open a transaction that no marker will ever end.
import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AddPartitionsToTxn } from '../../protocol/messages/add-partitions-to-txn.ts';
import type { LeaderState } from '../../replication/leader-state.ts';
import type { Replication } from '../../replication/replication.ts';
import type { Admission, TransactionCoordinator } from './coordinator.ts';
import { expectOwner } from './rules.ts';
import { BUMPING, byTopic } from './transaction.ts';

const VERSION = 5;

/** The coordinator's own rejections. Any other says only that it could not be asked. */
const VERDICTS: ReadonlySet<number> = new Set([
  ErrorCode.PRODUCER_FENCED,
  ErrorCode.INVALID_PRODUCER_EPOCH,
  ErrorCode.INVALID_PRODUCER_ID_MAPPING,
  ErrorCode.INVALID_TXN_STATE,
  ErrorCode.INVALID_REQUEST,
  ErrorCode.TRANSACTION_ABORTABLE,
]);

interface Question {
  readonly producerId: number;
  readonly leaderState: LeaderState | undefined;
  /** Until the response has come. It never rejects. */
  asking: Promise<void> | undefined;
  rejection: unknown;
  /** A marker has come meanwhile, so the response may be for a transaction that is over. */
  isOvertaken: boolean;
}

const questions = new WeakMap<Admission, Question>();

export function notAdded(partitionName: string): ApiError {
  return new ApiError(ErrorCode.TRANSACTION_ABORTABLE, `${partitionName} was not added to the transaction.`);
}

/** As `TransactionCoordinator.admit`. A caller asks until it has an outcome, and with the same object each time. */
export function verify(
  coordinator: TransactionCoordinator,
  replication: Replication,
  admission: Admission,
): Promise<void> | undefined {
  const { partition, producerId, producerEpoch } = admission;
  const earlier = questions.get(admission);
  if (earlier?.asking) return earlier.asking;
  if (earlier) earlier.leaderState?.questions.delete(earlier);
  questions.delete(admission);
  const producer = partition.logFor(-1).producers.get(producerId);
  if (earlier?.rejection) throw earlier.rejection;
  if (producer?.epoch === producerEpoch && producer.transactionFirstOffset >= 0) return undefined;
  const { leaderState } = partition;
  if (earlier && !earlier.isOvertaken && earlier.leaderState === leaderState) return undefined;

  const question: Question = { producerId, leaderState, asking: undefined, rejection: undefined, isOvertaken: false };
  questions.set(admission, question);
  leaderState?.questions.add(question);
  question.asking = coordinator.topic
    .soon(ask(coordinator, replication, admission))
    .catch((error: unknown) => {
      const isVerdict = error instanceof ApiError && VERDICTS.has(error.errorCode);
      const fault = `The transaction's coordinator could not be asked. ${messageOf(error)}`;
      question.rejection = isVerdict ? error : new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, fault);
    })
    .then(() => {
      question.asking = undefined;
    });
  return question.asking;
}

async function ask(
  coordinator: TransactionCoordinator,
  { nodeId, peers }: Replication,
  admission: Admission,
): Promise<void> {
  const { transactionalId, producerId, producerEpoch, partition, adds, alongside = [] } = admission;
  const names = [...new Set([partition.name, ...(adds ? alongside : [])])];
  const leader = coordinator.topic.leaderFor(transactionalId);
  if (leader === nodeId) {
    if (adds) return coordinator.add(admission, names, BUMPING);
    if (expectOwner(await coordinator.find(transactionalId), admission).partitions.has(partition.name)) return;
    throw notAdded(partition.name);
  }
  const topics = byTopic(names).map(({ topic, partitions }) => ({ name: topic, partitions }));
  const transactions = [{ transactionalId, producerId, producerEpoch, verifyOnly: !adds, topics }];
  const response = await peers.call(leader, AddPartitionsToTxn, VERSION, { transactions });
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
    : new ApiError(errorCode, `The coordinator, broker ${leader}, answers with error ${errorCode}.`);
}
