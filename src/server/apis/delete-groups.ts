// DeleteGroups, versions 0 to 2.
import { deleteGroup } from '../../coordinator/group/delete.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { DeleteGroups } from '../../protocol/messages/delete-groups.ts';
import { serve } from '../api-handler.ts';

export const deleteGroups = serve(DeleteGroups, async ({ groupsNames }, _call, { groups }) => {
  const results = [];
  for (const groupId of new Set(groupsNames)) {
    const rejection = await groups.run(groupId, (shard) => deleteGroup(shard, groupId)).then(() => ({}), rejectionOf);
    results.push({ groupId, ...rejection });
  }
  return { results };
});
