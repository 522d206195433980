import { ConfigError, toText } from './definition.ts';
import { prefixedName } from './definitions/broker.ts';
import { jaasOptions } from './jaas.ts';
import { type Listener, resolveListeners } from './listeners.ts';
import { oauthConfigsOf, resolveTokenLogin, TOKEN_URL } from './oauth-config.ts';
import { brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';
import { checksHost } from './security-config.ts';

const LISTENER = 'inter.broker.listener.name';
const PROTOCOL = 'security.inter.broker.protocol';
const MECHANISM = 'sasl.mechanism.inter.broker.protocol';

/** The configs by which a broker fetches as a follower, and serves followers as a leader. */
export type ReplicationConfig = ReturnType<typeof resolveReplicationConfig>;

function interBrokerListenerOf(layers: ConfigLayers): Listener {
  const given = [LISTENER, PROTOCOL].filter((name) => layers.file.has(name));
  if (given.length > 1) throw new ConfigError(PROTOCOL, `Set only one of ${LISTENER} and ${PROTOCOL}.`);
  const listeners = resolveListeners(layers);
  const name = String(brokerValue(LISTENER, layers) ?? brokerValue(PROTOCOL, layers)).toUpperCase();
  const [only] = given.length === 0 && listeners.length === 1 ? listeners : [];
  const listener = listeners.find((each) => each.name === name) ?? only;
  if (listener) return listener;
  const names = listeners.map((each) => each.name).join(', ');
  const message = `Brokers would reach each other on the listener ${name}, and there is none. Set ${LISTENER} to one of ${names}.`;
  throw new ConfigError(given[0] ?? LISTENER, message);
}

function saslCredentialsOn({ name, sasl }: Listener, layers: ConfigLayers) {
  if (!sasl) return undefined;
  const enabled = [...sasl.mechanisms.keys()];
  const asked = brokerValue(MECHANISM, layers);
  const mechanism = enabled.find((each) => asked === null || each === String(asked).toUpperCase());
  if (!mechanism) {
    throw new ConfigError(
      MECHANISM,
      `The listener ${name} does not take ${asked}. Set ${MECHANISM} to one of ${enabled.join(', ')}.`,
    );
  }
  if (mechanism === 'OAUTHBEARER') {
    const { value, options } = oauthConfigsOf(name, layers);
    const login = resolveTokenLogin((key) => toText(value(key)), options);
    if (login.source !== 'unsigned' || !sasl.tokenRules?.jwks) return login;
    const message = `Brokers authenticate to each other on ${name}, which takes only signed tokens. Set ${TOKEN_URL}.`;
    throw new ConfigError(TOKEN_URL, message);
  }
  const jaasName = prefixedName(name, mechanism, 'sasl.jaas.config');
  const jaas = brokerValue(jaasName, layers);
  const options = jaas ? jaasOptions(jaasName, String(jaas)) : undefined;
  const [user, password] = [options?.get('username'), options?.get('password')];
  if (user !== undefined && password !== undefined) return { mechanism, user, password };
  throw new ConfigError(
    jaasName,
    `Brokers authenticate to each other on ${name}. Give a username and a password in ${jaasName}, or in the JAAS file.`,
  );
}

export function resolveReplicationConfig(layers: ConfigLayers) {
  const { number, text } = brokerReader(layers);
  const listener = interBrokerListenerOf(layers);
  const [maxLagMs, fetchWaitMs] = [number('replica.lag.time.max.ms'), number('replica.fetch.wait.max.ms')];
  if (fetchWaitMs > maxLagMs) {
    const message =
      'replica.fetch.wait.max.ms is above replica.lag.time.max.ms, so followers would keep falling out of sync. Lower it.';
    throw new ConfigError('replica.fetch.wait.max.ms', message);
  }
  return {
    /** Brokers reach each other on the listener of this name, with this listener's TLS configs. */
    listener,
    sasl: saslCredentialsOn(listener, layers),
    checksHost: checksHost(text('ssl.endpoint.identification.algorithm') ?? ''),
    readsFromFollowers: Boolean(text('replica.selector.class')),
    maxLagMs,
    fetchWaitMs,
    fetchMinBytes: number('replica.fetch.min.bytes'),
    partitionMaxBytes: number('replica.fetch.max.bytes'),
    responseMaxBytes: number('replica.fetch.response.max.bytes'),
    backoffMs: number('replica.fetch.backoff.ms'),
    timeoutMs: number('replica.socket.timeout.ms'),
    leaderBytesPerSecond: number('leader.replication.throttled.rate'),
    followerBytesPerSecond: number('follower.replication.throttled.rate'),
  } as const;
}
