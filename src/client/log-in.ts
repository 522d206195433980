import { KlammError } from '../platform/errors.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { type Login, prove } from '../security/sasl/client.ts';
import type { Client } from './client.ts';

/** A login is renewed once this share of its time is over. */
export const RENEWAL_SHARE = 0.8;

function refused(message: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', message);
}

/**
 * Logs in on a connection, which must send nothing else meanwhile. Resolves to how long the login lasts: before that
 * time is up, call this again or connect anew.
 */
export async function logIn(client: Pick<Client, 'send'>, login: Login): Promise<{ lifetimeMs: number }> {
  const { mechanism } = login;
  const { errorCode, mechanisms } = await client.send(SaslHandshake, 1, { mechanism });
  if (errorCode === ErrorCode.UNSUPPORTED_SASL_MECHANISM) {
    throw refused(`The broker does not take ${mechanism}. Set sasl.mechanism to one of ${mechanisms.join(', ')}.`);
  }
  if (errorCode !== ErrorCode.NONE) throw refused('The listener expects no login now. Check security.protocol.');
  let lifetimeMs = Infinity;
  await prove(login, async (message) => {
    const answer = await client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(message) });
    if (answer.errorCode !== ErrorCode.NONE) throw refused(`${answer.errorMessage}. Check the user and the password.`);
    if (answer.sessionLifetimeMs > 0) lifetimeMs = answer.sessionLifetimeMs;
    return answer.authBytes.toString();
  });
  return { lifetimeMs };
}
