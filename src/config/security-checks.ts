// These checks find security configs that would leave a broker more open than its owner believes. Each finding stops
// the start.

import { ConfigError, parseValue, toList } from './definition.ts';
import { brokerDefinitionOf, listenerOf, prefixedName } from './definitions/broker.ts';
import { parseHttpAddress } from './definitions/network.ts';
import { isLoopback } from './hosts.ts';
import { clientEndpoints, controllerNames, protocolsByName, resolveListeners } from './listeners.ts';
import { JWKS_URL } from './oauth-config.ts';
import { brokerValue, type ConfigLayers } from './precedence.ts';
import { hasPlaceholder } from './providers.ts';
import { resolveSecurity } from './security-config.ts';
import { type Assignment, spelling } from './sources.ts';
import { explainUnknown, isKafkaOnly, nearestBrokerConfig } from './unknown-keys.ts';

const WORDS = `acls? auth authentication authori[sz]er certificates? credentials encryption jaas kerberos keystore
  passwords? policy\\.class principal sasl security ssl tls token truststore user(name|s)?`;
const SECURITY_NAME = new RegExp(`(^|[._-])(${WORDS.split(/\s+/).join('|')})([._-]|$)|^listeners$`, 'i');
/** These configs say how Kafka authenticates to services that Klamm does not call. */
const OUTBOUND = /^(zookeeper\.|rlmm\.config\.|rsm\.config\.(?!.*encryption)|sasl\.mechanism\.controller\.protocol$)/;
/** These configs only time the fetching of a broker's own token. */
const LOGIN_TIMING = /^sasl\.login\.(connect|read|refresh|retry)\./;
const LISTENER_PREFIX = /^listener\.name\.([^.]+)\.(?:(?:plain|scram-sha-\d+|oauthbearer)\.)?/;
/** With these values Kafka does what Klamm always does, so they are safe to accept. */
const AS_KLAMM: Readonly<Record<string, RegExp>> = {
  'principal.builder.class': /^org\.apache\.kafka\.common\.security\.authenticator\.DefaultKafkaPrincipalBuilder$/,
  'sasl.login.callback.handler.class':
    /^org\.apache\.kafka\.common\.security\.oauthbearer\.[\w.]*LoginCallbackHandler$/,
  'sasl.oauthbearer.jwt.retriever.class': /^org\.apache\.kafka\.[\w.]+\.(Default|ClientCredentials|File)JwtRetriever$/,
  'sasl.oauthbearer.jwt.validator.class': /^org\.apache\.kafka\.[\w.]+\.(Default|Broker)JwtValidator$/,
  'sasl.server.callback.handler.class':
    /^org\.apache\.kafka\.common\.security\.(\w+\.internals\.|oauthbearer\.(secured\.)?OAuthBearerValidatorCallbackHandler$)/,
  'ssl.engine.factory.class': /^org\.apache\.kafka\.common\.security\.ssl\.DefaultSslEngineFactory$/,
  'ssl.keymanager.algorithm': /^(SunX509|PKIX)$/,
  'ssl.protocol': /^TLS(v1\.[23])?$/,
  'ssl.trustmanager.algorithm': /^PKIX$/,
};
const JVM_SECURITY = /javax\.net\.ssl\.|jdk\.tls\./;
const IGNORED_DYNAMIC = 'klamm.ignored.dynamic.configs';

/** Klamm opens no controller listener, so the configs of such a listener have nothing to guard. */
function needsNoEnforcing(key: string, value: string, layers: ConfigLayers): boolean {
  const listener = LISTENER_PREFIX.exec(key)?.[1]?.toUpperCase();
  if (value === '' || OUTBOUND.test(key) || (listener && controllerNames(layers).includes(listener))) return true;
  const bare = key.replace(LISTENER_PREFIX, '');
  return LOGIN_TIMING.test(bare) || (Object.hasOwn(AS_KLAMM, bare) && AS_KLAMM[bare]?.test(value) === true);
}

function unknownRejection({ key, value, source }: Assignment): string | undefined {
  const spell = (name: string): string => spelling(source, name);
  if (isKafkaOnly(key)) {
    if (!SECURITY_NAME.test(key.replace(LISTENER_PREFIX, ''))) return undefined;
    if (/\.class(\.name)?$/.test(key))
      return `${key} names Java code, which Klamm cannot run. Remove it to run without.`;
    return `${key} is a security config that Klamm does not enforce. Remove it to run without.`;
  }
  const isAboutSecurity =
    SECURITY_NAME.test(key) || /SASL_|SSL:\/\//i.test(value) || SECURITY_NAME.test(nearestBrokerConfig(key) ?? '');
  return isAboutSecurity
    ? `${explainUnknown(key, spell)} It may be meant for security, so correct it or remove it.`
    : undefined;
}

/** Finds the security configs among those that Klamm does not act on. */
export function unenforceableConfigs(given: Iterable<Assignment>, layers: ConfigLayers): ConfigError[] {
  return [...given].flatMap((assignment) => {
    const { key, value } = assignment;
    if (brokerDefinitionOf(key) || needsNoEnforcing(key, value.trim(), layers)) return [];
    const rejection = unknownRejection(assignment);
    return rejection === undefined ? [] : new ConfigError(key, rejection);
  });
}

export function unenforceableJvmOptions(env: Readonly<Record<string, string | undefined>>): ConfigError[] {
  return Object.entries(env).flatMap(([name, value = '']) => {
    if (!/^KAFKA_(?!JMX_)(\w+_)?OPTS$/.test(name) || !JVM_SECURITY.test(value)) return [];
    const advice = 'Give stores and protocols in the ssl configs, and take them out.';
    return new ConfigError(name, `${name} has TLS options for Java, which Klamm does not read. ${advice}`);
  });
}

/** A variable outranks the file, but it may come from an image or a shell, unknown to the file's author. */
export function openedByVariable(assignments: readonly Assignment[], layers: ConfigLayers): ConfigError[] {
  const keys = ['listeners', 'listener.security.protocol.map'];
  const lastOf = (key: string, source?: string): Assignment | undefined =>
    assignments.findLast((each) => each.key === key && each.source === (source ?? each.source));
  const replaced = keys.flatMap((key) => (lastOf(key)?.source === 'variable' && lastOf(key, 'file')) || []);
  const [first] = replaced;
  if (!first) return [];
  const file = new Map([...layers.file, ...replaced.map(({ key, value }) => [key, value.trim()] as const)]);
  const protocolsIn = (each: ConfigLayers): string[] =>
    clientEndpoints('listeners', each).map(({ name }) => protocolsByName(each).get(name) ?? 'PLAINTEXT');
  try {
    const meant = protocolsIn({ ...layers, file });
    const guards = ['SASL', 'SSL'].filter((guard) => meant.every((protocol) => protocol.includes(guard)));
    const lost = guards.find((guard) => protocolsIn(layers).some((protocol) => !protocol.includes(guard)));
    if (!lost) return [];
    const message = `This opens a listener without ${lost}, which ${first.where} asks for. Set ${first.key} in only one of them.`;
    return [new ConfigError(first.key, message)];
  } catch (error) {
    // The file's value is malformed, and not in force.
    if (error instanceof ConfigError) return [];
    throw error;
  }
}

/** Finds security configs that reach no listener. Throws a ConfigError if the listeners are invalid. */
export function misplacedConfigs(layers: ConfigLayers): ConfigError[] {
  const listeners = resolveListeners(layers);
  const { authorizer } = resolveSecurity(layers);
  const hasHttps = brokerValue('klamm.http.tls.enable', layers) === true;
  const controllerProtocols = controllerNames(layers).map((name) => protocolsByName(layers).get(name));

  function faultOf(name: string, value: string): string | undefined {
    if (name === 'super.users' || (name === 'allow.everyone.if.no.acl.found' && !/^true$/i.test(value))) {
      return authorizer ? undefined : 'every client may do everything, since authorizer.class.name is not set';
    }
    if (name.endsWith('.handler.class')) {
      return `it names Java code, which Klamm cannot run. For tokens, set ${JWKS_URL}`;
    }
    if (name === 'klamm.first.user.name' || name === 'klamm.first.users') {
      const http = parseHttpAddress(String(brokerValue('klamm.http.listener', layers)));
      const asksForCertificates = listeners.some(({ tls }) => tls && tls.clientAuth !== 'none');
      const isAskedFor =
        listeners.some(({ sasl }) => sasl) || (http && (asksForCertificates || !isLoopback(http.host)));
      return isAskedFor
        ? undefined
        : 'clients get in without authentication, since no listener uses SASL. Check listeners';
    }
    if (name.endsWith('sasl.jaas.config') && !/\.(plain|scram-sha-\d+|oauthbearer)\.sasl/.test(name)) {
      // Without users it is a client's login, which images share between the broker and the tools.
      return /\buser_/.test(value) ? 'users of PLAIN go in listener.name.NAME.plain.sasl.jaas.config' : undefined;
    }
    const guard = /^(ssl|sasl)\./.exec(name.replace(LISTENER_PREFIX, ''))?.[1]?.toUpperCase();
    const own = listenerOf(name);
    if (own === 'HTTP') return guard === 'SSL' && !hasHttps ? 'klamm.http.tls.enable is not true' : undefined;
    const reached = listeners.filter((each) => each.name === (own ?? each.name));
    if (reached.length === 0) return `no listener for clients is named ${own}`;
    if (name.endsWith(JWKS_URL) && !reached.some(({ sasl }) => sasl?.tokenRules)) {
      return `OAUTHBEARER is not among the sasl.enabled.mechanisms of ${own ?? 'any SASL listener'}`;
    }
    // The other configs only tune TLS or SASL, and do not promise that either is on.
    if (!guard || !/\.(client\.auth|keystore\.(location|key)|jaas\.config|enabled\.mechanisms)$/.test(name))
      return undefined;
    if (name.endsWith('.client.auth') && /^none$/i.test(value)) return undefined;
    const passedOver = reached.find((each) => each.sasl && each.tls && !layers.file.has(prefixedName(each.name, name)));
    if (name === 'ssl.client.auth' && passedOver) {
      return `it does not apply to ${passedOver.name}, which has SASL. Set ${prefixedName(passedOver.name, name)} to required or none`;
    }
    if (reached.some(({ tls, sasl }) => (guard === 'SSL' ? tls : sasl))) return undefined;
    const servesOthers =
      (hasHttps && name.startsWith('ssl.keystore')) || controllerProtocols.some((each) => each?.includes(guard));
    if (own) return `the listener ${own} does not use ${guard}`;
    return servesOthers ? undefined : `no listener uses ${guard}. Check listeners and listener.security.protocol.map`;
  }

  return [...layers.file].flatMap(([name, value]) => {
    const fault = needsNoEnforcing(name, value, layers) ? undefined : faultOf(name, value);
    return fault === undefined ? [] : new ConfigError(name, `${name} would not be enforced: ${fault}. Or remove it.`);
  });
}

/** Throws if the metadata asks for security that is not in force. Kafka can store more of it than Klamm acts on. */
export function checkStoredSecurity(layers: ConfigLayers, aclCount: number): void {
  const ignored = toList(brokerValue(IGNORED_DYNAMIC, layers));
  const names = [...new Map([...layers.cluster, ...layers.broker])].flatMap(([name, text]) => {
    const isSecurity = SECURITY_NAME.test(name.replace(LISTENER_PREFIX, ''));
    if (!isSecurity || ignored.includes(name) || needsNoEnforcing(name, text.trim(), layers)) return [];
    const definition = brokerDefinitionOf(name);
    return definition && String(brokerValue(name, layers)) === String(parseValue(definition.type, text)) ? [] : name;
  });
  if (names[0] !== undefined) {
    const isProvided = names.some((name) => hasPlaceholder(layers.broker.get(name) ?? layers.cluster.get(name) ?? ''));
    const remedy = isProvided
      ? 'Stored placeholders are not filled in, so move them to the file and'
      : 'Give each the same value in the file. Or to run without,';
    const advice = `${remedy} set ${IGNORED_DYNAMIC}=${[...ignored, ...names].join(',')}`;
    throw new ConfigError(
      names[0],
      `The metadata holds security configs that Klamm would not enforce: ${names.join(', ')}. ${advice}`,
    );
  }
  if (aclCount === 0 || layers.file.has('authorizer.class.name')) return;
  const advice =
    'Set it to org.apache.kafka.metadata.authorizer.StandardAuthorizer, or to nothing to let every client do everything.';
  throw new ConfigError(
    'authorizer.class.name',
    `The metadata holds ACLs, but authorizer.class.name is not set. ${advice}`,
  );
}
