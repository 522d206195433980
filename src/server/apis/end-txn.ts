// EndTxn, versions 0 to 5. From version 5 each end raises the producer's epoch.

import { BUMPING } from '../../coordinator/transaction/transaction.ts';
import { EndTxn } from '../../protocol/messages/end-txn.ts';
import { serve } from '../api-handler.ts';
import { rejectionCode } from '../transaction-errors.ts';

export const endTxn = serve(EndTxn, ({ transactionalId, committed, ...producer }, { version }, { transactions }) =>
  transactions.end(transactionalId, { ...producer, commits: committed, protocol: version >= 5 ? BUMPING : 0 }).then(
    ({ producerId, producerEpoch }) => ({ producerId, producerEpoch }),
    (error: unknown) => ({ errorCode: rejectionCode(error, { knowsFencing: version >= 2 }) }),
  ),
);
