import { ANY_ITEMS, atLeast, type ConfigRow, type Rule } from '../definition.ts';

/** The rejection leaves the value out, since an address can hold a password. */
export const ENDPOINT: Rule = {
  allows: 'an https:, http: or file: URL',
  rejection(name, value) {
    const url = URL.parse(String(value));
    if (url?.username || url?.password) return `${name} must hold no user and no password.`;
    const isValid = value === '' || (url?.protocol === 'file:' ? !url.host : /^https?:$/.test(url?.protocol ?? ''));
    return isValid ? undefined : `${name} must begin with https://, http:// or file:///`;
  },
};

const CLAIM: Rule = {
  allows: '',
  rejection: (name, value) => (value === '' ? `${name} must name a claim.` : undefined),
};

/** Each takes the prefix of a listener, with or without `oauthbearer.` after it. */
// biome-ignore format: a table
export const OAUTH_CONFIGS = [
  ['sasl.oauthbearer.jwks.endpoint.url', 'string', null, ENDPOINT, 'nowhere',
    'Where the public keys are that sign tokens.'],
  ['sasl.oauthbearer.jwks.endpoint.refresh.ms', 'long', '3600000', atLeast(0), 'nowhere',
    'Keys that are older than this are fetched again before a token is checked.'],
  ['sasl.oauthbearer.jwks.endpoint.retry.backoff.ms', 'long', '100', atLeast(0), 'nowhere',
    'The least time between two fetches of the keys. It doubles with each that fails or brings no change.'],
  ['sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms', 'long', '10000', atLeast(0), 'nowhere',
    'The most that this time grows to.'],
  ['sasl.oauthbearer.expected.audience', 'list', '', ANY_ITEMS, 'nowhere',
    "A token's aud must name one of these."],
  ['sasl.oauthbearer.expected.issuer', 'string', null, null, 'nowhere',
    "A token's iss must be exactly this."],
  ['sasl.oauthbearer.allow.unverified.audience', 'boolean', 'false', null, 'nowhere',
    'Whether the broker may start without an expected audience.'],
  ['sasl.oauthbearer.allow.unverified.issuer', 'boolean', 'false', null, 'nowhere',
    'Whether the broker may start without an expected issuer.'],
  ['sasl.oauthbearer.clock.skew.seconds', 'int', '30', atLeast(0), 'nowhere',
    "The leeway for a token's exp and nbf."],
  ['sasl.oauthbearer.sub.claim.name', 'string', 'sub', CLAIM, 'nowhere',
    'The claim that names the user.'],
  ['sasl.oauthbearer.scope.claim.name', 'string', 'scope', CLAIM, 'nowhere',
    'The claim that lists scopes. As in Kafka, it must be well-formed, and gives no rights.'],
  ['sasl.oauthbearer.token.endpoint.url', 'string', null, ENDPOINT, 'nowhere',
    'Where a broker gets its token for other brokers, or a file that holds it.'],
  ['sasl.oauthbearer.client.credentials.client.id', 'string', null, null, 'nowhere',
    "The broker's id at the token endpoint, in place of the JAAS option clientId."],
  ['sasl.oauthbearer.client.credentials.client.secret', 'password', null, null, 'nowhere',
    'Its secret, in place of the JAAS option clientSecret.'],
  ['sasl.oauthbearer.scope', 'string', null, null, 'nowhere',
    'The scope that it asks for, in place of the JAAS option scope.'],
  ['sasl.oauthbearer.header.urlencode', 'boolean', 'false', null, 'nowhere',
    'Whether the id and the secret are URL-encoded before they are sent.'],
] as const satisfies readonly ConfigRow[];
