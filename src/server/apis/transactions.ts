// The requests that begin, end and describe transactions.

import { writeMarker } from '../../coordinator/transaction/markers.ts';
import { expectOwner } from '../../coordinator/transaction/rules.ts';
import { BUMPING, byTopic, NONE, STATES, type Transaction } from '../../coordinator/transaction/transaction.ts';
import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Call } from '../../network/request-handler.ts';
import { compileLinear } from '../../platform/pattern.ts';
import { allInTurns } from '../../platform/time/turns.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { AddOffsetsToTxn } from '../../protocol/messages/add-offsets-to-txn.ts';
import { AddPartitionsToTxn } from '../../protocol/messages/add-partitions-to-txn.ts';
import { DescribeTransactions } from '../../protocol/messages/describe-transactions.ts';
import { EndTxn } from '../../protocol/messages/end-txn.ts';
import { InitProducerId } from '../../protocol/messages/init-producer-id.ts';
import { CheckTransactions, WriteStampedMarkers } from '../../protocol/own-transaction-fields.ts';
import { type BrokerContext, serve } from '../context.ts';

const noProducerId = (errorCode: number) => ({ errorCode, producerId: NONE, producerEpoch: NONE });

export const initProducerId = serve(InitProducerId, async (request, { version }, { transactions }) => {
  const { transactionalId, transactionTimeoutMs } = request;
  const held = request.producerId === NONE ? undefined : request;
  if (transactionalId === '' || !held !== (request.producerEpoch === NONE))
    return noProducerId(ErrorCode.INVALID_REQUEST);
  try {
    if (transactionalId === null) return { producerId: await transactions.newProducerId(), producerEpoch: 0 };
    const { producerId, producerEpoch } = await transactions.init(transactionalId, transactionTimeoutMs, held);
    return { producerId, producerEpoch };
  } catch (error) {
    return noProducerId(rejectionCode(error, { knowsFencing: version >= 4 }));
  }
});

const FIRST_VERSION_FOR_BROKERS = 4;

type AddRequest = RequestOf<typeof AddPartitionsToTxn>['transactions'][number];

async function addOrVerify(wanted: AddRequest, { version, rights }: Call, { replicas, transactions }: BrokerContext) {
  const isFromBroker = version >= FIRST_VERSION_FOR_BROKERS;
  const results = (codeOf: (topic: string, index: number) => number) =>
    wanted.topics.map(({ name, partitions }) => ({
      name,
      resultsByPartition: partitions.map((index) => ({
        partitionIndex: index,
        partitionErrorCode: codeOf(name, index),
      })),
    }));
  if (!isFromBroker && rights?.allows('Write', 'TransactionalId', wanted.transactionalId) === false) {
    return results(() => ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
  }
  const faultOf = (topic: string, index: number): number | undefined => {
    const isBarred = !isFromBroker && (isInternalTopic(topic) || rights?.allows('Write', 'Topic', topic) === false);
    if (isBarred) return ErrorCode.TOPIC_AUTHORIZATION_FAILED;
    return replicas.byName.get(topic)?.partitions[index] ? undefined : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  };
  if (wanted.topics.some(({ name, partitions }) => partitions.some((index) => faultOf(name, index)))) {
    return results((topic, index) => faultOf(topic, index) ?? ErrorCode.OPERATION_NOT_ATTEMPTED);
  }
  try {
    if (wanted.verifyOnly) {
      const { partitions } = expectOwner(await transactions.find(wanted.transactionalId), wanted);
      return results((topic, index) =>
        partitions.has(`${topic}-${index}`) ? ErrorCode.NONE : ErrorCode.TRANSACTION_ABORTABLE,
      );
    }
    const names = wanted.topics.flatMap(({ name, partitions }) => partitions.map((index) => `${name}-${index}`));
    await transactions.add(wanted, names, isFromBroker ? BUMPING : 0);
    return results(() => ErrorCode.NONE);
  } catch (error) {
    const errorCode = rejectionCode(error, { knowsFencing: version >= 2 });
    return results(() => errorCode);
  }
}

/**
 * Producers send up to version 3; the later ones are for brokers.
 * A producer needs Write on its transactional id and on each topic, and a broker ClusterAction.
 */
export const addPartitionsToTxn = serve(AddPartitionsToTxn, async (request, call, broker) => {
  if (call.version < FIRST_VERSION_FOR_BROKERS) {
    const wanted = {
      transactionalId: request.v3AndBelowTransactionalId,
      producerId: request.v3AndBelowProducerId,
      producerEpoch: request.v3AndBelowProducerEpoch,
      topics: request.v3AndBelowTopics,
      verifyOnly: false,
    };
    return { resultsByTopicV3AndBelow: await addOrVerify(wanted, call, broker) };
  }
  if (call.rights?.allows('ClusterAction', 'Cluster') === false)
    return { errorCode: ErrorCode.CLUSTER_AUTHORIZATION_FAILED };
  const resultsByTransaction = [];
  for (const wanted of request.transactions) {
    resultsByTransaction.push({
      transactionalId: wanted.transactionalId,
      topicResults: await addOrVerify(wanted, call, broker),
    });
  }
  return { resultsByTransaction };
});

/** This adds the group's partition of __consumer_offsets. */
export const addOffsetsToTxn = serve(AddOffsetsToTxn, async (request, { version }, { groups, transactions }) => {
  try {
    // A producer sends this before it looks for the group's coordinator.
    await groups.topic.ensure();
    await transactions.add(request, [groups.topic.partitionFor(request.groupId).name], 0);
    return {};
  } catch (error) {
    return { errorCode: rejectionCode(error, { knowsFencing: version >= 2 }) };
  }
});

/** From version 5 each end raises the producer's epoch. */
export const endTxn = serve(EndTxn, ({ transactionalId, committed, ...producer }, { version }, { transactions }) =>
  transactions.end(transactionalId, { ...producer, commits: committed, protocol: version >= 5 ? BUMPING : 0 }).then(
    ({ producerId, producerEpoch }) => ({ producerId, producerEpoch }),
    (error: unknown) => ({ errorCode: rejectionCode(error, { knowsFencing: version >= 2 }) }),
  ),
);

/** Another broker, or `kafka-transactions abort`, ends a transaction with this. */
export const writeTxnMarkers = serve(WriteStampedMarkers, async (request, _call, { replicas, machine }) => {
  const markers = [];
  for (const {
    topics: wanted,
    transactionResult: commits,
    transactionVersion: protocol,
    ...marker
  } of request.markers) {
    // The partitions wait for their replicas together.
    const topics = allInTurns(
      machine.clock,
      wanted,
      async ({ name, partitionIndexes }) => {
        const partitions = allInTurns(machine.clock, [...new Set(partitionIndexes)], async (partitionIndex) => {
          const partition = replicas.byName.get(name)?.partitions[partitionIndex];
          return { partitionIndex, errorCode: await writeMarker(partition, { ...marker, commits, protocol }) };
        });
        return { name, partitions: await partitions };
      },
      ({ partitionIndexes }) => 1 + partitionIndexes.length,
    );
    markers.push({ producerId: marker.producerId, topics: await topics });
  }
  return { markers };
});

function describeTransaction(transaction: Transaction | undefined) {
  if (!transaction) return { errorCode: ErrorCode.TRANSACTIONAL_ID_NOT_FOUND };
  return {
    transactionState: transaction.state,
    transactionTimeoutMs: transaction.timeoutMs,
    transactionStartTimeMs: transaction.startedMs,
    producerId: transaction.producerId,
    producerEpoch: transaction.producerEpoch,
    topics: byTopic(transaction.partitions),
  };
}

export const describeTransactions = serve(
  DescribeTransactions,
  async ({ transactionalIds }, _call, { transactions }) => {
    const transactionStates = [];
    for (const transactionalId of new Set(transactionalIds)) {
      const response = await transactions
        .find(transactionalId)
        .then(describeTransaction, (error: unknown) => ({ errorCode: rejectionCode(error, { knowsFencing: true }) }));
      transactionStates.push({ transactionalId, ...response });
    }
    return { transactionStates };
  },
);

const PATTERN_LIMITS = { maxLength: 1024, maxInstructions: 2048 };
const STATE_NAMES: ReadonlySet<string> = new Set(STATES);
/** Matching gives the thread back after this long. */
const MAX_TURN_MS = 5;

export const listTransactions = serve(CheckTransactions, async (request, _call, { transactions, machine }) => {
  if (request.openTransactions.length > 0) return transactions.check(request.openTransactions);
  const { durationFilter, transactionalIdPattern } = request;
  const { clock } = machine;
  const [states, producerIds] = [new Set(request.stateFilters), new Set(request.producerIdFilters)];
  const matches = transactionalIdPattern ? compileLinear(transactionalIdPattern, PATTERN_LIMITS) : () => true;
  if ('fault' in matches) return { errorCode: ErrorCode.INVALID_REGULAR_EXPRESSION };
  const all = await transactions.list();
  // `kafka-transactions find-hanging` would advise an abort of whatever the listing lacks.
  if (!transactions.runtime.isComplete) return { errorCode: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS };
  const nowMs = clock.wallMs();
  const transactionStates = [];
  let turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
  for (const [transactionalId, { producerId, state, startedMs }] of all) {
    if ((producerIds.size > 0 && !producerIds.has(producerId)) || (states.size > 0 && !states.has(state))) continue;
    if (durationFilter >= 0 && nowMs - startedMs <= durationFilter) continue;
    if (matches(transactionalId)) transactionStates.push({ transactionalId, producerId, transactionState: state });
    if (clock.monotonicMs() < turnEndMs) continue;
    await clock.nextTurn();
    turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
  }
  return { unknownStateFilters: [...states].filter((name) => !STATE_NAMES.has(name)), transactionStates };
});

/** Returns the code for a coordinator's rejection. Any other error is rethrown. */
function rejectionCode(error: unknown, { knowsFencing }: { knowsFencing: boolean }): number {
  const { errorCode } = rejectionOf(error);
  return errorCode === ErrorCode.PRODUCER_FENCED && !knowsFencing ? ErrorCode.INVALID_PRODUCER_EPOCH : errorCode;
}
