// LeaveGroup, versions 0 to 5. From version 3 it names several members.
import { leave } from '../../coordinator/group/classic/requests.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { LeaveGroup } from '../../protocol/messages/leave-group.ts';
import { serve } from '../api-handler.ts';

export const leaveGroup = serve(LeaveGroup, ({ groupId, memberId, members }, { version }, { groups }) =>
  groups
    .run(groupId, (shard) => {
      if (version >= 3) return { members: leave(shard, groupId, members) };
      return { errorCode: leave(shard, groupId, [{ memberId, groupInstanceId: null }])[0]?.errorCode };
    })
    .catch(rejectionOf),
);
