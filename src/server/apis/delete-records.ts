import { ErrorCode } from '../../protocol/error-codes.ts';
import { DeleteRecords } from '../../protocol/messages/delete-records.ts';
import { deleteRecordsBefore } from '../../replication/delete-records.ts';
import type { Partition } from '../../replication/partition.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import { serve } from '../api-handler.ts';

async function deleteFrom(
  partition: Partition | undefined,
  offset: number,
  options: { tiers: RemoteLogManager | undefined; timeoutMs: number },
): Promise<{ lowWatermark: number; errorCode: number }> {
  if (!partition) return { lowWatermark: -1, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
  try {
    return { lowWatermark: await deleteRecordsBefore(partition, offset, options), errorCode: ErrorCode.NONE };
  } catch (error) {
    return { lowWatermark: -1, errorCode: partition.errorCodeFor(error) };
  }
}

export const deleteRecords = serve(DeleteRecords, async (request, _call, { replicas, tiers }) => {
  const topics = request.topics.map(async ({ name, partitions }) => {
    const responses = partitions.map(async ({ partitionIndex, offset }) => ({
      partitionIndex,
      ...(await deleteFrom(replicas.byName.get(name)?.partitions[partitionIndex], offset, {
        tiers,
        timeoutMs: request.timeoutMs,
      })),
    }));
    return { name, partitions: await Promise.all(responses) };
  });
  return { topics: await Promise.all(topics) };
});
