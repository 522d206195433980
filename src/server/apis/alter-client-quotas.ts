// AlterClientQuotas, versions 0 and 1.
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { decideQuotas } from '../../metadata/decisions/quotas.ts';
import { AlterClientQuotas } from '../../protocol/messages/alter-client-quotas.ts';
import { serve } from '../api-handler.ts';

export const alterClientQuotas = serve(AlterClientQuotas, async (request, _call, { controller }) => ({
  entries: await controller
    .change((image) => decideQuotas(image, request))
    .catch((error) => request.entries.map(({ entity }) => ({ entity, ...rejectionOf(error) }))),
}));
