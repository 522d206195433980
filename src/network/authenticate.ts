import type { Client } from '../client/client.ts';
import { KlammError } from '../platform/errors.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { type Login, prove } from '../security/sasl/client.ts';

/** A login is renewed once this share of its time is over. */
export const RENEWAL_SHARE = 0.8;

function rejected(message: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', message);
}

/**
 * Logs in on a connection, which must send nothing else meanwhile. Resolves to how long the login lasts: before that
 * time is up, call this again or connect anew.
 */
export async function authenticate(client: Pick<Client, 'send'>, login: Login): Promise<{ lifetimeMs: number }> {
  const { mechanism } = login;
  const { errorCode, mechanisms } = await client.send(SaslHandshake, 1, { mechanism });
  if (errorCode === ErrorCode.UNSUPPORTED_SASL_MECHANISM) {
    throw rejected(`The broker does not take ${mechanism}. Set sasl.mechanism to one of ${mechanisms.join(', ')}.`);
  }
  if (errorCode !== ErrorCode.NONE) throw rejected('The listener expects no login now. Check security.protocol.');
  let lifetimeMs = Infinity;
  await prove(login, async (message) => {
    const response = await client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(message) });
    if (response.errorCode !== ErrorCode.NONE)
      throw rejected(`${response.errorMessage}. Check the user and the password.`);
    if (response.sessionLifetimeMs > 0) lifetimeMs = response.sessionLifetimeMs;
    return response.authBytes.toString();
  });
  return { lifetimeMs };
}
