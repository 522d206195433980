// OffsetCommit, versions 2 to 10. Version 10 names topics by id.
import { commitOffsets, rejectCommit } from '../../coordinator/group/commit.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { OffsetCommit } from '../../protocol/messages/offset-commit.ts';
import { serve } from '../api-handler.ts';

export const offsetCommit = serve(OffsetCommit, async (request, { version }, { groups }) => {
  const topics = version >= 10 ? request.topics : request.topics.map(({ name, partitions }) => ({ name, partitions }));
  const commit = { ...request, generationId: request.generationIdOrMemberEpoch, topics, version };
  return {
    topics: await groups
      .run(request.groupId, (shard) => commitOffsets(shard, commit))
      .catch((error) => rejectCommit(commit, rejectionOf(error).errorCode)),
  };
});
