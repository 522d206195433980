// DeleteGroups, versions 0 to 2.
import { deleteGroup } from '../../groups/delete.ts';
import { refusalOf } from '../../groups/refusal.ts';
import { DeleteGroups } from '../../protocol/messages/delete-groups.ts';
import { serve } from '../api-handler.ts';

export const deleteGroups = serve(DeleteGroups, async ({ groupsNames }, _call, { groups }) => {
  const results = [];
  for (const groupId of new Set(groupsNames)) {
    const refusal = await groups.run(groupId, (shard) => deleteGroup(shard, groupId)).then(() => ({}), refusalOf);
    results.push({ groupId, ...refusal });
  }
  return { results };
});
