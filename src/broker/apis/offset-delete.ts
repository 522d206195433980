// OffsetDelete, version 0.
import { deleteOffsets } from '../../groups/delete.ts';
import { expectGroupId, refusalOf } from '../../groups/refusal.ts';
import { OffsetDelete } from '../../protocol/messages/offset-delete.ts';
import { serve } from '../api-handler.ts';

export const offsetDelete = serve(OffsetDelete, (request, _call, { groups }) =>
  groups
    .run(request.groupId, (shard) => {
      expectGroupId(request.groupId);
      return { topics: deleteOffsets(shard, request) };
    })
    .catch(refusalOf),
);
