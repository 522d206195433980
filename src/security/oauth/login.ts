// Gets the token with which a broker or a command logs in.

import { TOKEN_URL, type TokenLogin } from '../../config/oauth-config.ts';
import { KlammError } from '../../platform/errors.ts';
import { systemClock } from '../../platform/time/clock.ts';
import { endpointFault, fieldOf, jose, readEndpoint } from './endpoint.ts';

/** This is below the share of a session after which a connection authenticates again, so that it brings a new token. */
const REUSE_SHARE = 0.5;
const UNSIGNED_LIFETIME_SECONDS = 3600;
/** RFC 6750 allows these characters in a bearer token. */
export const TOKEN = String.raw`[\w~+/.-]+=*`;

interface Held {
  token?: { readonly text: string; readonly renewAtMs: number; readonly expiresAtMs: number } | undefined;
  fetching?: Promise<string> | undefined;
}

/** All connections with one login share its token. */
const heldByLogin = new WeakMap<TokenLogin, Held>();

/** Returns the options that begin with a prefix, without it. */
export function optionsUnder(prefix: string, { options }: TokenLogin): [string, string][] {
  return [...options].flatMap(([key, value]) => (key.startsWith(prefix) ? [[key.slice(prefix.length), value]] : []));
}

/** These are the options of Kafka's login for development. A list's first character is its separator. */
function unsignedToken(login: TokenLogin): string {
  const iat = Math.floor(systemClock.wallMs() / 1000);
  const claims = [
    ...optionsUnder('unsecuredLoginStringClaim_', login),
    ...optionsUnder('unsecuredLoginNumberClaim_', login).map(([name, text]) => [name, Number(text)]),
    ...optionsUnder('unsecuredLoginListClaim_', login).map(([name, text]) => [
      name,
      text.slice(1).split(text.charAt(0)),
    ]),
  ];
  const exp = iat + Number(login.options.get('unsecuredLoginLifetimeSeconds') ?? UNSIGNED_LIFETIME_SECONDS);
  return new (jose().UnsecuredJWT)({ ...Object.fromEntries(claims), iat, exp }).encode();
}

async function fetchToken(login: TokenLogin): Promise<string> {
  if (login.source === 'unsigned') return unsignedToken(login);
  const form = login.source === 'endpoint' && {
    authorization: `Basic ${login.basic}`,
    fields: { grant_type: 'client_credentials', ...(login.scope && { scope: login.scope }) },
  };
  const text = await readEndpoint(login.url, login.options, form || undefined);
  const token = form ? (fieldOf(text, 'access_token') ?? fieldOf(text, 'id_token')) : text;
  if (typeof token === 'string' && new RegExp(`^${TOKEN}$`).test(token)) return token;
  throw endpointFault(login.url, `gave no token. Check ${TOKEN_URL}`);
}

function expiryMsOf(token: string): number {
  try {
    return Number(jose().decodeJwt(token).exp ?? 0) * 1000;
  } catch {
    // Only the broker need understand a token. One of unknown life is not reused.
    return 0;
  }
}

async function renew(login: TokenLogin, held: Held): Promise<string> {
  try {
    const text = await fetchToken(login);
    const [nowMs, expiresAtMs] = [systemClock.wallMs(), expiryMsOf(text)];
    held.token = { text, expiresAtMs, renewAtMs: nowMs + (expiresAtMs - nowMs) * REUSE_SHARE };
    return text;
  } catch (error) {
    // An outage of the provider does no harm while the old token lasts.
    if (error instanceof KlammError && held.token && systemClock.wallMs() < held.token.expiresAtMs) {
      return held.token.text;
    }
    throw error;
  } finally {
    held.fetching = undefined;
  }
}

export async function tokenFor(login: TokenLogin): Promise<string> {
  const held = heldByLogin.get(login) ?? {};
  heldByLogin.set(login, held);
  if (held.token && systemClock.wallMs() < held.token.renewAtMs) return held.token.text;
  held.fetching ??= renew(login, held);
  return held.fetching;
}

/** A broker has rejected the token, perhaps because its key was withdrawn. */
export function forgetToken(login: TokenLogin): void {
  heldByLogin.delete(login);
}
