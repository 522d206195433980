// This is the client's side of each SASL mechanism.
import type { Mechanism } from '../../config/definitions/security.ts';
import { KlammError } from '../../platform/errors.ts';
import { hmac, keysOf, MAX_ITERATIONS, MIN_ITERATIONS, newNonce, SCRAM, saltPassword, xor } from './scram.ts';

export interface SaslCredentials {
  readonly mechanism: Mechanism;
  readonly user: string;
  readonly password: string;
}

const CHALLENGE = /^r=([^,]+),s=([^,]*),i=(\d+)(?:,|$)/;

function impostor(fault: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', `The broker ${fault}. Check that it is the one that you mean.`);
}

/** `say` sends one SASL message, and resolves with the broker's response or rejects. */
export async function prove(
  { mechanism, user, password }: SaslCredentials,
  say: (message: string) => Promise<string>,
): Promise<void> {
  if (mechanism === 'PLAIN') {
    await say(`\0${user}\0${password}`);
    return;
  }
  const scram = SCRAM[mechanism];
  const ownNonce = newNonce();
  const bare = `n=${user.replaceAll('=', '=3D').replaceAll(',', '=2C')},r=${ownNonce}`;
  const challenge = await say(`n,,${bare}`);
  const [, nonce = '', salt = '', count] = CHALLENGE.exec(challenge) ?? [];
  const iterations = Number(count);
  if (!nonce.startsWith(ownNonce) || !(iterations >= MIN_ITERATIONS && iterations <= MAX_ITERATIONS)) {
    throw impostor('gave a challenge that SCRAM does not allow');
  }
  const keys = keysOf(scram, await saltPassword(scram, password, Buffer.from(salt, 'base64'), iterations));
  const unproven = `c=biws,r=${nonce}`;
  const signed = `${bare},${challenge},${unproven}`;
  const proof = xor(keys.clientKey, hmac(scram, keys.storedKey, signed)).toString('base64');
  const [verifier] = (await say(`${unproven},p=${proof}`)).split(',');
  if (verifier !== `v=${hmac(scram, keys.serverKey, signed).toString('base64')}`) {
    throw impostor("could not prove that it knows this user's password");
  }
}
