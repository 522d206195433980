// Heartbeat, versions 0 to 4.
import { beat } from '../../coordinator/group/classic/requests.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { Heartbeat } from '../../protocol/messages/heartbeat.ts';
import { serve } from '../api-handler.ts';

export const heartbeat = serve(Heartbeat, (request, _call, { groups }) =>
  groups.run(request.groupId, (shard) => ({ errorCode: beat(shard, request) })).catch(rejectionOf),
);
