// InitProducerId, versions 0 to 5.

import { NONE } from '../../coordinator/transaction/transaction.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { InitProducerId } from '../../protocol/messages/init-producer-id.ts';
import { serve } from '../api-handler.ts';
import { rejectionCode } from '../transaction-errors.ts';

const rejection = (errorCode: number) => ({ errorCode, producerId: NONE, producerEpoch: NONE });

export const initProducerId = serve(InitProducerId, async (request, { version }, { transactions }) => {
  const { transactionalId, transactionTimeoutMs } = request;
  const held = request.producerId === NONE ? undefined : request;
  if (transactionalId === '' || !held !== (request.producerEpoch === NONE)) return rejection(ErrorCode.INVALID_REQUEST);
  try {
    if (transactionalId === null) return { producerId: await transactions.newProducerId(), producerEpoch: 0 };
    const { producerId, producerEpoch } = await transactions.init(transactionalId, transactionTimeoutMs, held);
    return { producerId, producerEpoch };
  } catch (error) {
    return rejection(rejectionCode(error, { knowsFencing: version >= 4 }));
  }
});
