// OffsetDelete, version 0.
import { deleteOffsets } from '../../coordinator/group/delete.ts';
import { expectGroupId, rejectionOf } from '../../coordinator/group/rejection.ts';
import { OffsetDelete } from '../../protocol/messages/offset-delete.ts';
import { serve } from '../api-handler.ts';

export const offsetDelete = serve(OffsetDelete, (request, _call, { groups }) =>
  groups
    .run(request.groupId, (shard) => {
      expectGroupId(request.groupId);
      return { topics: deleteOffsets(shard, request) };
    })
    .catch(rejectionOf),
);
