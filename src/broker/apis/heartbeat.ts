// Heartbeat, versions 0 to 4.
import { beat } from '../../groups/classic/requests.ts';
import { refusalOf } from '../../groups/refusal.ts';
import { Heartbeat } from '../../protocol/messages/heartbeat.ts';
import { serve } from '../api-handler.ts';

export const heartbeat = serve(Heartbeat, (request, _call, { groups }) =>
  groups.run(request.groupId, (shard) => ({ errorCode: beat(shard, request) })).catch(refusalOf),
);
