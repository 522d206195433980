import { readPositions } from '../../coordinator/group/positions.ts';
import { ReadPositions } from '../../protocol/read-positions.ts';
import { serve } from '../context.ts';

/** Other brokers send this, for retention that waits for groups. */
export const positions = serve(ReadPositions, (request, _call, { groups, machine }) =>
  readPositions(groups.runtime, machine.clock, request),
);
