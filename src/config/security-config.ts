import { ConfigError, toList, toNumber, toText, type Value } from './definition.ts';
import { prefixedName } from './definitions/broker.ts';
import type { Mechanism } from './definitions/security.ts';
import { FIRST_USERS, forEachMechanism, parseFirstUsers } from './first-users.ts';
import { jaasOptions } from './jaas.ts';
import { JWKS_URL, resolveTokenRules } from './oauth-config.ts';
import { brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';

/** The sources of a key, its chain and the trusted certificates. Brokers and clients use the same config names. */
export type KeyStoreConfig = ReturnType<typeof storesFrom>;

export type TlsConfig = ReturnType<typeof resolveTls>;

export type SaslConfig = ReturnType<typeof resolveSasl>;

export type ListenerSecurity = ReturnType<typeof resolveListenerSecurity>;

export type AuthorizerConfig = NonNullable<ReturnType<typeof resolveSecurity>['authorizer']>;

const USER_OPTION = 'user_';

export function storesFrom(value: (name: string) => Value | null | undefined) {
  const text = (name: string): string | undefined => toText(value(name));
  return {
    keyStorePath: text('ssl.keystore.location'),
    keyStorePassword: text('ssl.keystore.password'),
    keyPassword: text('ssl.key.password'),
    keyPem: text('ssl.keystore.key'),
    chainPem: text('ssl.keystore.certificate.chain'),
    trustStorePath: text('ssl.truststore.location'),
    trustStorePassword: text('ssl.truststore.password'),
    trustedPem: text('ssl.truststore.certificates'),
  } as const;
}

/** Takes `ssl.endpoint.identification.algorithm`, which Java turns off with nothing and librdkafka with `none`. */
export function checksHost(algorithm: string): boolean {
  return !/^(none)?$/i.test(algorithm);
}

export function listenerValue(listener: string, name: string, layers: ConfigLayers): Value | null {
  return brokerValue(prefixedName(listener, name), layers) ?? brokerValue(name, layers);
}

/** As in Kafka, a listener with other authentication asks for a certificate only if its prefixed config says so. */
export function resolveTls(listener: string, hasOtherAuthentication: boolean, layers: ConfigLayers) {
  const value = (name: string): Value | null => listenerValue(listener, name, layers);
  const asked = hasOtherAuthentication
    ? brokerValue(prefixedName(listener, 'ssl.client.auth'), layers)
    : value('ssl.client.auth');
  const clientAuth = String(asked ?? 'none').toLowerCase() as 'required' | 'requested' | 'none';
  return {
    stores: storesFrom(value),
    clientAuth,
    protocols: toList(value('ssl.enabled.protocols')),
    cipherSuites: toList(value('ssl.cipher.suites')),
    principalRules: String(value('ssl.principal.mapping.rules')),
  } as const;
}

function resolveSasl(listener: string, layers: ConfigLayers) {
  const named = toList(listenerValue(listener, 'sasl.enabled.mechanisms', layers)) as Mechanism[];
  const tokenRules = named.includes('OAUTHBEARER') ? resolveTokenRules(listener, layers) : undefined;
  const enabled = named.filter((mechanism) => mechanism !== 'OAUTHBEARER' || tokenRules);
  if (enabled.length === 0) {
    const message =
      named.length === 0
        ? `The listener ${listener} uses SASL, but sasl.enabled.mechanisms is empty. Name a mechanism.`
        : `The listener ${listener} has no keys to check the tokens of OAUTHBEARER with. Set ${JWKS_URL}.`;
    throw new ConfigError('sasl.enabled.mechanisms', message);
  }
  const lifetimeMsOf = (mechanism: Mechanism): number => {
    const name = 'connections.max.reauth.ms';
    const own = brokerValue(prefixedName(listener, mechanism, name), layers);
    const lifetimeMs = toNumber(own ?? listenerValue(listener, name, layers));
    return Number.isFinite(lifetimeMs) ? lifetimeMs : 0;
  };
  const jaasName = prefixedName(listener, 'plain', 'sasl.jaas.config');
  const jaas = enabled.includes('PLAIN') ? toText(brokerValue(jaasName, layers)) : undefined;
  const options = jaas === undefined ? [] : [...jaasOptions(jaasName, jaas)];
  const users = options.filter(([key]) => key.startsWith(USER_OPTION));
  return {
    /** Each mechanism maps to the lifetime of its sessions in milliseconds, or to 0 for no limit. */
    mechanisms: new Map(enabled.map((mechanism) => [mechanism, lifetimeMsOf(mechanism)])),
    /** This maps user names to passwords. If it is empty, PLAIN checks against the stored SCRAM users. */
    plainUsers: new Map(users.map(([key, password]) => [key.slice(USER_OPTION.length), password])),
    tokenRules,
    /** OAUTHBEARER is named, but is not offered, since nothing says how to check its tokens. */
    lacksTokenRules: enabled.length < named.length,
    requestMaxBytes: toNumber(listenerValue(listener, 'sasl.server.max.receive.size', layers)),
  };
}

export function resolveListenerSecurity(listener: string, protocol: string, layers: ConfigLayers) {
  const sasl = protocol.startsWith('SASL') ? resolveSasl(listener, layers) : undefined;
  return { sasl, tls: protocol.endsWith('SSL') ? resolveTls(listener, sasl !== undefined, layers) : undefined };
}

export function resolveSecurity(layers: ConfigLayers) {
  const { number, text, isOn } = brokerReader(layers);
  const [name, password] = [text('klamm.first.user.name'), text('klamm.first.user.password')];
  if ((name === undefined) !== (password === undefined)) {
    const message = 'klamm.first.user.name and klamm.first.user.password go together. Set both, or neither.';
    throw new ConfigError(name === undefined ? 'klamm.first.user.password' : 'klamm.first.user.name', message);
  }
  const superUsers = new Set(
    text('super.users')
      ?.split(';')
      .map((principal) => principal.trim()),
  );
  const allowsIfNoAcl = isOn('allow.everyone.if.no.acl.found');
  return {
    authorizer: text('authorizer.class.name') ? { superUsers, allowsIfNoAcl } : undefined,
    firstCredentials: [
      ...parseFirstUsers(text(FIRST_USERS) ?? '{}').filter((each) => each.name !== name),
      ...(name !== undefined && password !== undefined ? forEachMechanism(name, password) : []),
    ],
    failureDelayMs: number('connection.failed.authentication.delay.ms'),
    authenticationTimeoutMs: number('klamm.authentication.timeout.ms'),
  } as const;
}
