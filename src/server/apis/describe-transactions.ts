// DescribeTransactions, version 0.

import { byTopic, type Transaction } from '../../coordinator/transaction/transaction.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeTransactions } from '../../protocol/messages/describe-transactions.ts';
import { serve } from '../api-handler.ts';
import { rejectionCode } from '../transaction-errors.ts';

function describe(transaction: Transaction | undefined) {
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
        .then(describe, (error: unknown) => ({ errorCode: rejectionCode(error, { knowsFencing: true }) }));
      transactionStates.push({ transactionalId, ...response });
    }
    return { transactionStates };
  },
);
