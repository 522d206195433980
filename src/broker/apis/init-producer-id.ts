// InitProducerId, versions 0 to 5, for idempotent producers.
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { InitProducerId } from '../../protocol/messages/init-producer-id.ts';
import { serve } from '../api-handler.ts';

const NONE = -1;

const refusal = (errorCode: number) => ({ errorCode, producerId: NONE, producerEpoch: NONE });

export const initProducerId = serve(InitProducerId, async (request, _call, { controller, machine }) => {
  const { transactionalId, producerId, producerEpoch } = request;
  if (transactionalId === '' || (producerId === NONE) !== (producerEpoch === NONE)) {
    return refusal(ErrorCode.INVALID_REQUEST);
  }
  if (transactionalId !== null) {
    // The response has no room for a message, and this is a code that clients do not retry.
    const advice = 'Klamm has no transactions. Remove transactional.id; idempotence works without it.';
    machine.logger.warn(`The producer with the transactional id "${transactionalId}" is refused: ${advice}`);
    return refusal(ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
  }
  try {
    return { producerId: await controller.nextProducerId(), producerEpoch: 0 };
  } catch (error) {
    // No block of ids could be stored. Clients retry this code.
    if (error instanceof ApiError) return refusal(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS);
    throw error;
  }
});
