import { ConfigError } from './config-error.ts';
import type { Value } from './definition.ts';
import type { Mechanism } from './definitions/security.ts';
import { jaasOptions } from './jaas.ts';
import { brokerValue } from './precedence.ts';
import { prefixedName } from './prefixed.ts';
import type { ConfigLayers } from './resolve.ts';
import type { ListenerSecurity, SaslConfig, SecurityConfig, StoreConfig, TlsConfig } from './security-config.ts';
import { toList, toNumber } from './values.ts';

const USER_OPTION = 'user_';

function textOf(value: Value | null | undefined): string | undefined {
  return value === null || value === undefined || value === '' ? undefined : String(value);
}

export function storesFrom(value: (name: string) => Value | null | undefined): StoreConfig {
  const text = (name: string): string | undefined => textOf(value(name));
  return {
    keyStorePath: text('ssl.keystore.location'),
    keyStorePassword: text('ssl.keystore.password'),
    keyPassword: text('ssl.key.password'),
    keyPem: text('ssl.keystore.key'),
    chainPem: text('ssl.keystore.certificate.chain'),
    trustStorePath: text('ssl.truststore.location'),
    trustStorePassword: text('ssl.truststore.password'),
    trustedPem: text('ssl.truststore.certificates'),
  };
}

function listenerValue(listener: string, name: string, layers: ConfigLayers): Value | null {
  return brokerValue(prefixedName(listener, name), layers) ?? brokerValue(name, layers);
}

/** Beside another way to log in, as in Kafka, a certificate is asked for only if this very listener says so. */
export function resolveTls(listener: string, hasLogin: boolean, layers: ConfigLayers): TlsConfig {
  const value = (name: string): Value | null => listenerValue(listener, name, layers);
  const asked = hasLogin ? brokerValue(prefixedName(listener, 'ssl.client.auth'), layers) : value('ssl.client.auth');
  const clientAuth = String(asked ?? 'none').toLowerCase() as TlsConfig['clientAuth'];
  return {
    stores: storesFrom(value),
    clientAuth,
    protocols: toList(value('ssl.enabled.protocols')),
    cipherSuites: toList(value('ssl.cipher.suites')),
    principalRules: String(value('ssl.principal.mapping.rules')),
  };
}

function resolveSasl(listener: string, layers: ConfigLayers): SaslConfig {
  const enabled = toList(listenerValue(listener, 'sasl.enabled.mechanisms', layers)) as Mechanism[];
  if (enabled.length === 0) {
    const message = `The listener ${listener} uses SASL, but sasl.enabled.mechanisms is empty. Name a mechanism.`;
    throw new ConfigError('sasl.enabled.mechanisms', message);
  }
  const lifetimeMsOf = (mechanism: Mechanism): number => {
    const name = 'connections.max.reauth.ms';
    const own = brokerValue(prefixedName(listener, mechanism, name), layers);
    const lifetimeMs = toNumber(own ?? listenerValue(listener, name, layers));
    return Number.isFinite(lifetimeMs) ? lifetimeMs : 0;
  };
  const jaasName = prefixedName(listener, 'plain', 'sasl.jaas.config');
  const jaas = enabled.includes('PLAIN') ? textOf(brokerValue(jaasName, layers)) : undefined;
  const options = jaas === undefined ? [] : [...jaasOptions(jaasName, jaas)];
  const users = options.filter(([key]) => key.startsWith(USER_OPTION));
  return {
    mechanisms: new Map(enabled.map((mechanism) => [mechanism, lifetimeMsOf(mechanism)])),
    plainUsers: new Map(users.map(([key, password]) => [key.slice(USER_OPTION.length), password])),
    requestMaxBytes: toNumber(listenerValue(listener, 'sasl.server.max.receive.size', layers)),
  };
}

export function resolveListenerSecurity(listener: string, protocol: string, layers: ConfigLayers): ListenerSecurity {
  const sasl = protocol.startsWith('SASL') ? resolveSasl(listener, layers) : undefined;
  return { sasl, tls: protocol.endsWith('SSL') ? resolveTls(listener, sasl !== undefined, layers) : undefined };
}

export function resolveSecurity(layers: ConfigLayers): SecurityConfig {
  const text = (name: string): string | undefined => textOf(brokerValue(name, layers));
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
  const allowsIfNoAcl = brokerValue('allow.everyone.if.no.acl.found', layers) === true;
  return {
    authorizer: text('authorizer.class.name') ? { superUsers, allowsIfNoAcl } : undefined,
    firstUser: name !== undefined && password !== undefined ? { name, password } : undefined,
    failureDelayMs: toNumber(brokerValue('connection.failed.authentication.delay.ms', layers)),
    authenticationTimeoutMs: toNumber(brokerValue('klamm.authentication.timeout.ms', layers)),
  };
}
