import { rejectCommit } from '../../coordinator/group/offset-requests.ts';
import { NONE } from '../../coordinator/transaction/transaction.ts';
import { AddOffsetsToTxn } from '../../protocol/messages/add-offsets-to-txn.ts';
import { DescribeTransactions } from '../../protocol/messages/describe-transactions.ts';
import { EndTxn } from '../../protocol/messages/end-txn.ts';
import { InitProducerId } from '../../protocol/messages/init-producer-id.ts';
import { TxnOffsetCommit } from '../../protocol/messages/txn-offset-commit.ts';
import { WriteTxnMarkers } from '../../protocol/messages/write-txn-markers.ts';
import { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import type { Rights } from '../../security/authorizer.ts';
import { DENIED, guard, IN_HANDLER, split } from './rule.ts';

const { errorCode } = DENIED.TransactionalId;

/** Checks the rights of a transaction that commits a group's offsets. */
function offsetsRejection(rights: Rights, request: { transactionalId: string; groupId: string }): number | undefined {
  if (!rights.allows('Write', 'TransactionalId', request.transactionalId)) return errorCode;
  return rights.allows('Read', 'Group', request.groupId) ? undefined : DENIED.Group.errorCode;
}

export const TRANSACTION_RULES = {
  AddPartitionsToTxn: IN_HANDLER,

  InitProducerId: guard(InitProducerId, (request, { rights, proceed }) => {
    const { transactionalId } = request;
    const isAllowed =
      transactionalId === null
        ? rights.hasTopicToWrite() || rights.allows('IdempotentWrite', 'Cluster')
        : rights.allows('Write', 'TransactionalId', transactionalId);
    if (isAllowed) return proceed(request);
    return {
      ...DENIED[transactionalId === null ? 'Cluster' : 'TransactionalId'],
      producerId: NONE,
      producerEpoch: NONE,
    };
  }),

  EndTxn: guard(EndTxn, (request, { rights, proceed }) =>
    rights.allows('Write', 'TransactionalId', request.transactionalId) ? proceed(request) : { errorCode },
  ),

  AddOffsetsToTxn: guard(AddOffsetsToTxn, (request, { rights, proceed }) => {
    const rejection = offsetsRejection(rights, request);
    return rejection ? { errorCode: rejection } : proceed(request);
  }),

  TxnOffsetCommit: guard(TxnOffsetCommit, async (request, { rights, proceed }) => {
    const rejection = offsetsRejection(rights, request);
    if (rejection) return { topics: rejectCommit(request, rejection) };
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Read', 'Topic', name));
    const { topics = [] } = allowed.length > 0 ? await proceed({ ...request, topics: allowed }) : {};
    return { topics: [...rejectCommit({ topics: denied }, DENIED.Topic.errorCode), ...topics] };
  }),

  WriteTxnMarkers: guard(WriteTxnMarkers, (request, { rights, proceed }) => {
    if (rights.has('Alter', 'Cluster') || rights.allows('ClusterAction', 'Cluster')) return proceed(request);
    const markers = request.markers.map(({ producerId, topics }) => ({
      producerId,
      topics: topics.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, ...DENIED.Cluster })),
      })),
    }));
    return { markers };
  }),

  DescribeTransactions: guard(DescribeTransactions, async ({ transactionalIds }, { rights, proceed }) => {
    const [allowed, denied] = split(transactionalIds, (id) => rights.allows('Describe', 'TransactionalId', id));
    const { transactionStates = [] } = await proceed({ transactionalIds: allowed });
    const shown = transactionStates.map((state) => ({
      ...state,
      topics: state.topics?.filter(({ topic = '' }) => rights.has('Describe', 'Topic', topic)),
    }));
    return { transactionStates: [...shown, ...denied.map((transactionalId) => ({ transactionalId, errorCode }))] };
  }),

  ListTransactions: guard(CheckTransactions, async (request, { rights, proceed }) => {
    if (request.openTransactions.length > 0 && !rights.allows('ClusterAction', 'Cluster'))
      return { errorCode: DENIED.Cluster.errorCode };
    const response = await proceed(request);
    const transactionStates = response.transactionStates?.filter(({ transactionalId = '' }) => {
      return rights.has('Describe', 'TransactionalId', transactionalId);
    });
    return { ...response, transactionStates };
  }),
} as const;
