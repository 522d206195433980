import { TrimLogs } from '../../protocol/own-messages.ts';
import { serve } from '../context.ts';

/** A follower that is over its budget sends this. The code is INVALID_CONFIG if the leader knows a higher budget. */
export const trimLogs = serve(TrimLogs, (request, _call, { budget }) => budget.respond(request));
