// DeleteAcls, versions 1 to 3.
import { decideDeleteAcls, NO_AUTHORIZER } from '../../metadata/decisions/acls.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { DeleteAcls } from '../../protocol/messages/delete-acls.ts';
import { serve } from '../api-handler.ts';

export const deleteAcls = serve(DeleteAcls, async ({ filters }, _call, { controller, security }) => {
  if (!security.authorizer) return { filterResults: filters.map(() => NO_AUTHORIZER) };
  return {
    filterResults: await controller
      .change((image) => decideDeleteAcls(image, filters))
      .catch((error) => filters.map(() => rejectionOf(error))),
  };
});
