// DescribeUserScramCredentials, version 0. It tells mechanisms and iterations, and never a salt or a key.
import { repeated } from '../../metadata/decisions/outcome.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeUserScramCredentials } from '../../protocol/messages/describe-user-scram-credentials.ts';
import { serve } from '../api-handler.ts';

export const describeUserScramCredentials = serve(DescribeUserScramCredentials, (request, _call, { controller }) => {
  const { users } = controller.image.access;
  const names = request.users?.length ? request.users.map(({ name }) => name) : [...users.keys()];
  const twice = repeated(names);
  const results = [...new Set(names)].map((user) => {
    const credentials = users.get(user);
    if (twice.has(user)) {
      const errorMessage = `Cannot describe SCRAM credentials for the same user twice in a single request: ${user}`;
      return { user, errorCode: ErrorCode.DUPLICATE_RESOURCE, errorMessage };
    }
    if (!credentials) {
      const errorMessage = `Attempt to describe a user credential that does not exist: ${user}`;
      return { user, errorCode: ErrorCode.RESOURCE_NOT_FOUND, errorMessage };
    }
    const credentialInfos = Array.from(credentials.values(), ({ mechanism, iterations }) => ({
      mechanism,
      iterations,
    }));
    return { user, credentialInfos: credentialInfos.sort((a, b) => a.mechanism - b.mechanism) };
  });
  return { results };
});
