import { NONE } from '../../coordinator/transaction/transaction.ts';
import type { Rights } from '../../security/authorizer.ts';
import type * as transactionsApis from '../apis/transactions.ts';
import { DENIED, IN_HANDLER, type RulesFor, split } from './rule.ts';

const { errorCode } = DENIED.TransactionalId;

/** Checks the rights of a transaction that commits a group's offsets. */
export function offsetsRejection(
  rights: Rights,
  request: { transactionalId: string; groupId: string },
): number | undefined {
  if (!rights.allows('Write', 'TransactionalId', request.transactionalId)) return errorCode;
  return rights.allows('Read', 'Group', request.groupId) ? undefined : DENIED.Group.errorCode;
}

export const TRANSACTION_RULES: RulesFor<typeof transactionsApis> = {
  AddPartitionsToTxn: IN_HANDLER,

  InitProducerId: (request, { rights, proceed }) => {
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
  },

  EndTxn: (request, { rights, proceed }) =>
    rights.allows('Write', 'TransactionalId', request.transactionalId) ? proceed(request) : { errorCode },

  AddOffsetsToTxn: (request, { rights, proceed }) => {
    const rejection = offsetsRejection(rights, request);
    return rejection ? { errorCode: rejection } : proceed(request);
  },

  WriteTxnMarkers: (request, { rights, proceed }) => {
    if (rights.has('Alter', 'Cluster') || rights.allows('ClusterAction', 'Cluster')) return proceed(request);
    const markers = request.markers.map(({ producerId, topics }) => ({
      producerId,
      topics: topics.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, ...DENIED.Cluster })),
      })),
    }));
    return { markers };
  },

  DescribeTransactions: async ({ transactionalIds }, { rights, proceed }) => {
    const [allowed, denied] = split(transactionalIds, (id) => rights.allows('Describe', 'TransactionalId', id));
    const { transactionStates = [] } = await proceed({ transactionalIds: allowed });
    const shown = transactionStates.map((state) => ({
      ...state,
      topics: state.topics?.filter(({ topic = '' }) => rights.has('Describe', 'Topic', topic)),
    }));
    return { transactionStates: [...shown, ...denied.map((transactionalId) => ({ transactionalId, errorCode }))] };
  },

  ListTransactions: async (request, { rights, proceed }) => {
    if (request.openTransactions.length > 0 && !rights.allows('ClusterAction', 'Cluster'))
      return { errorCode: DENIED.Cluster.errorCode };
    const response = await proceed(request);
    const transactionStates = response.transactionStates?.filter(({ transactionalId = '' }) => {
      return rights.has('Describe', 'TransactionalId', transactionalId);
    });
    return { ...response, transactionStates };
  },
};
