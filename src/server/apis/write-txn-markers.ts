// WriteTxnMarkers, versions 1 and 2, with which another broker, or `kafka-transactions abort`, ends a transaction.

import { type MarkerOrder, writeMarker } from '../../coordinator/transaction/markers.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { WriteTxnMarkers } from '../../protocol/messages/write-txn-markers.ts';
import type { Partition } from '../../replication/partition.ts';
import { serve } from '../api-handler.ts';

async function codeOf(partition: Partition | undefined, order: MarkerOrder): Promise<number> {
  if (!partition) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  if (!Number.isSafeInteger(order.producerId) || order.producerId < 0 || order.producerEpoch < 0) {
    return ErrorCode.INVALID_REQUEST;
  }
  return writeMarker(partition, order).then(
    () => ErrorCode.NONE,
    (error: unknown) => partition.errorCodeFor(error),
  );
}

export const writeTxnMarkers = serve(WriteTxnMarkers, async (request, _call, { replicas }) => {
  const markers = [];
  for (const {
    topics: wanted,
    transactionResult: commits,
    transactionVersion: protocol,
    ...marker
  } of request.markers) {
    // The partitions wait for their replicas together.
    const topics = wanted.map(async ({ name, partitionIndexes }) => {
      const partitions = [...new Set(partitionIndexes)].map(async (partitionIndex) => {
        const partition = replicas.byName.get(name)?.partitions[partitionIndex];
        return { partitionIndex, errorCode: await codeOf(partition, { ...marker, commits, protocol }) };
      });
      return { name, partitions: await Promise.all(partitions) };
    });
    markers.push({ producerId: marker.producerId, topics: await Promise.all(topics) });
  }
  return { markers };
});
