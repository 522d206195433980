// The configs of OAUTHBEARER: how a listener checks tokens, and how a broker or a command gets its own.

import { ConfigError, toList, toNumber, toText, type Value } from './definition.ts';
import { prefixedName } from './definitions/broker.ts';
import { ENDPOINT } from './definitions/oauth.ts';
import { jaasOptions } from './jaas.ts';
import { brokerValue, type ConfigLayers } from './precedence.ts';

/** A login module's options. Those that begin with `ssl.` are for reaching the identity provider. */
type Options = ReadonlyMap<string, string>;

const OAUTH = 'sasl.oauthbearer';
export const JWKS_URL = `${OAUTH}.jwks.endpoint.url`;
export const TOKEN_URL = `${OAUTH}.token.endpoint.url`;

export interface JwksConfig {
  readonly url: URL;
  readonly options: Options;
  readonly refreshMs: number;
  readonly backoffMs: number;
  readonly backoffMaxMs: number;
}

export interface TokenRules {
  /** Without keys, tokens are unsigned. */
  readonly jwks: JwksConfig | undefined;
  readonly audiences: readonly string[];
  readonly issuer: string | undefined;
  readonly clockSkewSeconds: number;
  readonly userClaim: string;
  readonly scopeClaim: string;
  readonly requiredScopes: readonly string[];
}

export type TokenLogin = { readonly mechanism: 'OAUTHBEARER'; readonly options: Options } & (
  | { readonly source: 'unsigned' }
  | { readonly source: 'file'; readonly url: URL }
  | { readonly source: 'endpoint'; readonly url: URL; readonly basic: string; readonly scope: string | undefined }
);

/** Reads a listener's configs, where the longest prefix wins, and its login module. */
export function oauthConfigsOf(listener: string, layers: ConfigLayers) {
  const jaasName = prefixedName(listener, 'oauthbearer', 'sasl.jaas.config');
  const jaas = toText(brokerValue(jaasName, layers));
  return {
    options: jaas === undefined ? new Map<string, string>() : jaasOptions(jaasName, jaas),
    value: (name: string): Value | null =>
      brokerValue(prefixedName(listener, 'oauthbearer', name), layers) ??
      brokerValue(prefixedName(listener, name), layers) ??
      brokerValue(name, layers),
  };
}

/** Kafka's validator for development, which its options ask for by name. */
function unsignedRules(options: Options): TokenRules {
  const option = (name: string): string | undefined => options.get(`unsecuredValidator${name}`)?.trim() || undefined;
  const skewMs = option('AllowableClockSkewMs') ?? '0';
  if (!/^\d+$/.test(skewMs)) {
    throw new ConfigError('sasl.jaas.config', 'unsecuredValidatorAllowableClockSkewMs must be a whole number.');
  }
  return {
    jwks: undefined,
    audiences: [],
    issuer: undefined,
    clockSkewSeconds: Number(skewMs) / 1000,
    userClaim: option('PrincipalClaimName') ?? 'sub',
    scopeClaim: option('ScopeClaimName') ?? 'scope',
    requiredScopes: option('RequiredScope')?.split(/ +/) ?? [],
  };
}

/** Returns undefined if nothing says how tokens are checked, where Kafka would admit anybody under any name. */
export function resolveTokenRules(listener: string, layers: ConfigLayers): TokenRules | undefined {
  const { options, value } = oauthConfigsOf(listener, layers);
  const url = toText(value(JWKS_URL));
  const audiences = toList(value(`${OAUTH}.expected.audience`));
  const issuer = toText(value(`${OAUTH}.expected.issuer`));
  if (url === undefined) {
    const handler = brokerValue(prefixedName(listener, 'oauthbearer', 'sasl.server.callback.handler.class'), layers);
    if (String(handler).endsWith('.OAuthBearerValidatorCallbackHandler') || issuer || audiences.length > 0) {
      throw new ConfigError(JWKS_URL, `The listener ${listener} has no keys to check tokens with. Set ${JWKS_URL}.`);
    }
    return [...options.keys()].some((key) => key.startsWith('unsecured')) ? unsignedRules(options) : undefined;
  }
  for (const [claim, isGiven] of Object.entries({ audience: audiences.length > 0, issuer: issuer !== undefined })) {
    if (isGiven || value(`${OAUTH}.allow.unverified.${claim}`) === true) continue;
    const advice = `Set ${OAUTH}.expected.${claim}, or ${OAUTH}.allow.unverified.${claim}=true.`;
    throw new ConfigError(JWKS_URL, `The listener ${listener} would accept tokens of any ${claim}. ${advice}`);
  }
  const number = (name: string): number => toNumber(value(`${OAUTH}.${name}`));
  return {
    jwks: {
      url: new URL(url),
      options,
      refreshMs: number('jwks.endpoint.refresh.ms'),
      backoffMs: number('jwks.endpoint.retry.backoff.ms'),
      backoffMaxMs: number('jwks.endpoint.retry.backoff.max.ms'),
    },
    audiences,
    issuer,
    clockSkewSeconds: number('clock.skew.seconds'),
    userClaim: String(value(`${OAUTH}.sub.claim.name`)),
    scopeClaim: String(value(`${OAUTH}.scope.claim.name`)),
    requiredScopes: [],
  };
}

/** `text` reads a broker's or a client's configs, which have the same names. */
export function resolveTokenLogin(text: (name: string) => string | undefined, options: Options): TokenLogin {
  const login = { mechanism: 'OAUTHBEARER', options } as const;
  const address = text(TOKEN_URL);
  if (!address) {
    if ([...options.keys()].some((key) => key.startsWith('unsecuredLogin'))) return { ...login, source: 'unsigned' };
    throw new ConfigError(TOKEN_URL, `Logging in with OAUTHBEARER needs a token. Set ${TOKEN_URL}.`);
  }
  const rejection = ENDPOINT.rejection(TOKEN_URL, address);
  if (rejection) throw new ConfigError(TOKEN_URL, rejection);
  const url = new URL(address);
  if (url.protocol === 'file:') return { ...login, source: 'file', url };
  const id = text(`${OAUTH}.client.credentials.client.id`) ?? options.get('clientId');
  const secret = text(`${OAUTH}.client.credentials.client.secret`) ?? options.get('clientSecret');
  if (!id || !secret) {
    const advice = `Set ${OAUTH}.client.credentials.client.id and .secret. For another grant, put the token in a file: URL.`;
    throw new ConfigError(TOKEN_URL, `Klamm asks ${TOKEN_URL} for a token with a client's id and secret. ${advice}`);
  }
  const encode = /^true$/i.test(text(`${OAUTH}.header.urlencode`) ?? '') ? encodeURIComponent : String;
  const basic = Buffer.from(`${encode(id)}:${encode(secret)}`).toString('base64');
  return { ...login, source: 'endpoint', url, basic, scope: text(`${OAUTH}.scope`) ?? options.get('scope') };
}
