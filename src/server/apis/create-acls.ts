// CreateAcls, versions 1 to 3.
import { decideCreateAcls, NO_AUTHORIZER } from '../../metadata/decisions/acls.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { CreateAcls } from '../../protocol/messages/create-acls.ts';
import { serve } from '../api-handler.ts';

export const createAcls = serve(CreateAcls, async ({ creations }, _call, { controller, machine, security }) => {
  if (!security.authorizer) return { results: creations.map(() => NO_AUTHORIZER) };
  const wanted = creations.map(({ resourcePatternType: patternType, ...rest }) => ({ ...rest, patternType }));
  return {
    results: await controller
      .change((image) => decideCreateAcls(image, wanted, () => randomUuid(machine.random)))
      .catch((error) => wanted.map(() => rejectionOf(error))),
  };
});
