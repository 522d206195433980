// InitProducerId, versions 0 to 5.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { InitProducerId } from '../../protocol/messages/init-producer-id.ts';
import { NONE } from '../../transactions/transaction.ts';
import { serve } from '../api-handler.ts';
import { refusalCode } from '../transaction-errors.ts';

const refusal = (errorCode: number) => ({ errorCode, producerId: NONE, producerEpoch: NONE });

export const initProducerId = serve(InitProducerId, async (request, { version }, { transactions }) => {
  const { transactionalId, transactionTimeoutMs } = request;
  const held = request.producerId === NONE ? undefined : request;
  if (transactionalId === '' || !held !== (request.producerEpoch === NONE)) return refusal(ErrorCode.INVALID_REQUEST);
  try {
    if (transactionalId === null) return { producerId: await transactions.newProducerId(), producerEpoch: 0 };
    const { producerId, producerEpoch } = await transactions.init(transactionalId, transactionTimeoutMs, held);
    return { producerId, producerEpoch };
  } catch (error) {
    return refusal(refusalCode(error, { knowsFencing: version >= 4 }));
  }
});
