// AlterUserScramCredentials, version 0.
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { decideUserChanges } from '../../metadata/decisions/users.ts';
import { AlterUserScramCredentials } from '../../protocol/messages/alter-user-scram-credentials.ts';
import { serve } from '../api-handler.ts';

export const alterUserScramCredentials = serve(AlterUserScramCredentials, async (request, _call, { controller }) => {
  const { deletions } = request;
  const upsertions = request.upsertions.map((upsertion) => ({
    ...upsertion,
    salt: Buffer.from(upsertion.salt),
    saltedPassword: Buffer.from(upsertion.saltedPassword),
  }));
  return {
    results: await controller
      .change((image) => decideUserChanges(image, { deletions, upsertions }))
      .catch((error) => [...deletions, ...upsertions].map(({ name }) => ({ user: name, ...rejectionOf(error) }))),
  };
});
