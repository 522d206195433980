import type { ApiHandler } from './api-handler.ts';
import { alterClientQuotas } from './apis/alter-client-quotas.ts';
import { alterUserScramCredentials } from './apis/alter-user-scram-credentials.ts';
import { createAcls } from './apis/create-acls.ts';
import { deleteAcls } from './apis/delete-acls.ts';
import { describeAcls } from './apis/describe-acls.ts';
import { describeClientQuotas } from './apis/describe-client-quotas.ts';
import { describeUserScramCredentials } from './apis/describe-user-scram-credentials.ts';
import { saslAuthenticate } from './apis/sasl-authenticate.ts';
import { saslHandshake } from './apis/sasl-handshake.ts';

export const SECURITY_HANDLERS: readonly ApiHandler[] = [
  alterClientQuotas,
  alterUserScramCredentials,
  createAcls,
  deleteAcls,
  describeAcls,
  describeClientQuotas,
  describeUserScramCredentials,
  saslAuthenticate,
  saslHandshake,
];
