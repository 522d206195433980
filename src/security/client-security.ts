import { ConfigError } from '../config/definition.ts';
import { MECHANISMS, type PasswordMechanism } from '../config/definitions/security.ts';
import { jaasOptions } from '../config/jaas.ts';
import { PROTOCOLS } from '../config/listeners.ts';
import { resolveTokenLogin, type TokenLogin } from '../config/oauth-config.ts';
import { KlammError } from '../platform/errors.ts';
import type { DialTls } from '../platform/net/network.ts';
import { forgetToken, optionsUnder, tokenFor } from './oauth/login.ts';
import { hmac, keysOf, MAX_ITERATIONS, MIN_ITERATIONS, newNonce, SCRAM, saltPassword, xor } from './sasl/scram.ts';
import { clientTlsOf, type Properties } from './tls/client.ts';

/** A client's security for its connections: `tls` goes to `dial`, and `sasl` to `authenticate`. */
export interface ClientSecurity {
  readonly tls?: DialTls | undefined;
  readonly sasl?: SaslCredentials | undefined;
}

/** Reads Java's `sasl.jaas.config`, or librdkafka's `sasl.username` and `sasl.password`. */
export function credentialsOf(properties: Properties): { user: string; password: string } | undefined {
  const jaas = properties.get('sasl.jaas.config');
  const options = jaas === undefined ? undefined : jaasOptions('sasl.jaas.config', jaas);
  const user = options?.get('username') ?? properties.get('sasl.username');
  const password = options?.get('password') ?? properties.get('sasl.password');
  return user === undefined || password === undefined ? undefined : { user, password };
}

/** Reads Java's properties, or librdkafka's names for the client's id and secret. */
function tokenLoginOf(properties: Properties): TokenLogin {
  // The endpoint's address shows how a token is got, so these are read only to mark them as used.
  for (const name of ['sasl.login.callback.handler.class', 'sasl.oauthbearer.method']) properties.get(name);
  const jaas = properties.get('sasl.jaas.config');
  return resolveTokenLogin(
    (name) => (properties.get(name) ?? properties.get(name.replace('.client.credentials', '')))?.trim(),
    jaas === undefined ? new Map() : jaasOptions('sasl.jaas.config', jaas),
  );
}

function saslOf(properties: Properties): SaslCredentials {
  const asked = (properties.get('sasl.mechanism') ?? properties.get('sasl.mechanisms'))?.trim().toUpperCase();
  const mechanism = MECHANISMS.find((each) => each === asked);
  if (!mechanism) throw new ConfigError('sasl.mechanism', `Set sasl.mechanism to one of ${MECHANISMS.join(', ')}.`);
  if (mechanism === 'OAUTHBEARER') return tokenLoginOf(properties);
  const credentials = credentialsOf(properties);
  if (credentials) return { mechanism, ...credentials };
  const message =
    'SASL needs a user. Set username and password in sasl.jaas.config, or sasl.username and sasl.password.';
  throw new ConfigError('sasl.jaas.config', message);
}

/** Takes a client's properties, as in a `--command-config` file, and opens the stores that they name. */
export function clientSecurityOf(properties: Properties): ClientSecurity {
  const protocol = properties.get('security.protocol')?.trim().toUpperCase() ?? 'PLAINTEXT';
  if (!PROTOCOLS.includes(protocol)) {
    throw new ConfigError('security.protocol', `security.protocol must be one of ${PROTOCOLS.join(', ')}.`);
  }
  return {
    tls: protocol.endsWith('SSL') ? clientTlsOf(properties) : undefined,
    sasl: protocol.startsWith('SASL') ? saslOf(properties) : undefined,
  };
}

// This is the client's side of each SASL mechanism.

export type SaslCredentials =
  { readonly mechanism: PasswordMechanism; readonly user: string; readonly password: string } | TokenLogin;

const CHALLENGE = /^r=([^,]+),s=([^,]*),i=(\d+)(?:,|$)/;

function impostor(fault: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', `The broker ${fault}. Check that it is the one that you mean.`);
}

/** A broker that accepts the token responds with nothing (RFC 7628). */
async function showToken(login: TokenLogin, say: (message: string) => Promise<string>): Promise<void> {
  const extensions = optionsUnder('extension_', login).map(([key, value]) => `${key}=${value}\x01`);
  if ((await say(`n,,\x01auth=Bearer ${await tokenFor(login)}\x01${extensions.join('')}\x01`)) === '') return;
  forgetToken(login);
  const advice = "Check its audience, issuer and expiry. The broker's log has the cause.";
  throw new KlammError('KLAMM_AUTHENTICATION_FAILED', `The broker rejected the token. ${advice}`);
}

/** `say` sends one SASL message, and resolves with the broker's response or rejects. */
export async function prove(credentials: SaslCredentials, say: (message: string) => Promise<string>): Promise<void> {
  if (credentials.mechanism === 'OAUTHBEARER') return showToken(credentials, say);
  const { mechanism, user, password } = credentials;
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
