// OffsetFetch, versions 1 to 10. From version 8 it asks of several groups, and version 10 names topics by id.
import { fetchOffsets, noOffset, type OffsetQuery, withoutRepeats } from '../../coordinator/group/fetch-offsets.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { OffsetFetch } from '../../protocol/messages/offset-fetch.ts';
import { serve } from '../api-handler.ts';

export const offsetFetch = serve(OffsetFetch, async (request, { version }, { groups }) => {
  const response = async (query: OffsetQuery) => {
    const { groupId } = query;
    try {
      return {
        groupId,
        topics: await groups.run(groupId, (shard) => fetchOffsets(shard, query, request.requireStable)),
      };
    } catch (error) {
      const { errorCode } = rejectionOf(error);
      // Version 1 has no place for an error but the partitions.
      const topics = (version === 1 ? query.topics : [])?.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((index) => noOffset(index, errorCode)),
      }));
      return { groupId, topics, errorCode };
    }
  };
  if (version < 8)
    return response({ groupId: request.groupId, topics: request.topics, memberId: null, memberEpoch: -1 });
  const responses = [];
  for (const query of withoutRepeats(request.groups)) {
    const byName = query.topics?.map(({ name, partitionIndexes }) => ({ name, partitionIndexes })) ?? null;
    responses.push(await response(version >= 10 ? query : { ...query, topics: byName }));
  }
  return { groups: responses };
});
