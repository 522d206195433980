import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { buildMarker, type Marker } from '../../record/control.ts';
import { At, Attribute, writeChecksum } from '../../record/header.ts';
import type { Partition } from '../../replication/partition.ts';
import { appendOwn } from '../../replication/partition.ts';
import { BUMPING, type ProducerIdentity } from './transaction.ts';

export interface MarkerOrder extends Marker, ProducerIdentity {
  protocol: number;
}

/** The marker is in the log before the first wait. It resolves when the marker is committed. */
export async function writeMarker(partition: Partition, order: MarkerOrder): Promise<void> {
  const { producerId, producerEpoch, commits, coordinatorEpoch } = order;
  const { producers, config, context } = partition.logFor(-1);
  const producer = producers.get(producerId);
  // Such a marker bears the epoch of the transaction after its own, which it must not end.
  if (order.protocol >= BUMPING && producer?.epoch === producerEpoch && producer.transactionFirstOffset >= 0) {
    const message = `Producer ${producerId} has begun a later transaction than the marker is for.`;
    throw new ApiError(ErrorCode.INVALID_PRODUCER_EPOCH, message);
  }
  const timestamp = context.clock.wallMs();
  const bytes = buildMarker({ producerId, producerEpoch, commits, coordinatorEpoch, timestamp });
  if (config.timestampType === 'LogAppendTime') {
    bytes.writeInt16BE(bytes.readInt16BE(At.attributes) | Attribute.logAppendTime, At.attributes);
    writeChecksum(bytes);
  }
  for (const question of partition.leaderState?.questions ?? [])
    question.isOvertaken ||= question.producerId === producerId;
  await appendOwn(partition, bytes);
}

/**
 * For the coordinator itself, which has no rival to be fenced by. Resolves to whether the partition is done with:
 * it has the marker, or has moved beyond it, or is deleted.
 */
export async function deliverMarker(partition: Partition, order: MarkerOrder): Promise<boolean> {
  const seenEpoch = partition.stored?.log?.producers.get(order.producerId)?.coordinatorEpoch ?? -1;
  try {
    await writeMarker(partition, { ...order, coordinatorEpoch: Math.max(order.coordinatorEpoch, seenEpoch) });
    return true;
  } catch (error) {
    const errorCode = partition.errorCodeFor(error);
    return errorCode === ErrorCode.INVALID_PRODUCER_EPOCH || errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  }
}
