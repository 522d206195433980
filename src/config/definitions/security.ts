import { ANY_ITEMS, atLeast, type ConfigRow, inAnyCase, oneOf, type Rule, splitList, toList } from '../definition.ts';
import { OAUTH_CONFIGS } from './oauth.ts';

export const PASSWORD_MECHANISMS = ['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512'] as const;
export const MECHANISMS = [...PASSWORD_MECHANISMS, 'OAUTHBEARER'] as const;
export type Mechanism = (typeof MECHANISMS)[number];
export type PasswordMechanism = Exclude<Mechanism, 'OAUTHBEARER'>;

const STANDARD_AUTHORIZER = 'org.apache.kafka.metadata.authorizer.StandardAuthorizer';
/** Kafka's authorizers for ZooKeeper. They judged by the same rules, so their names turn ACLs on too. */
export const OLD_AUTHORIZERS = ['kafka.security.authorizer.AclAuthorizer', 'kafka.security.auth.SimpleAclAuthorizer'];

const STORE_TYPE = inAnyCase('PEM', 'PKCS12', 'JKS', 'JCEKS');

const TLS_VERSIONS = ['TLSv1.2', 'TLSv1.3'];
/** Many files still list these, as Kafka's manual long did. Java lets them be named, and never speaks them. */
export const OLD_TLS_VERSIONS = ['TLSv1', 'TLSv1.1'];

const TLS_PROTOCOLS: Rule = {
  ...oneOf(...TLS_VERSIONS),
  rejection(name, value) {
    const named = toList(value);
    const current = named.filter((version) => !OLD_TLS_VERSIONS.includes(version));
    // With only old versions, no client could connect.
    return oneOf(...TLS_VERSIONS).rejection(name, current.length > 0 ? current : named);
  },
};

const AUTHORIZER: Rule = {
  allows: "Kafka's StandardAuthorizer, or empty",
  rejection: (name, value) =>
    ['', STANDARD_AUTHORIZER, ...OLD_AUTHORIZERS].includes(String(value))
      ? undefined
      : `${name} names an authorizer that Klamm cannot run. For ACLs, set it to ${STANDARD_AUTHORIZER}`,
};

const PRINCIPALS: Rule = {
  allows: 'User:name, with semicolons between',
  rejection(name, value) {
    const principals = String(value).split(';');
    // With commas, the whole list would be one principal that nobody has.
    const hasSlip = principals.some((each) => each.trim() !== '' && !each.includes(':'));
    if (!hasSlip && !splitList(String(value)).some((part, at) => at > 0 && part.startsWith('User:'))) return undefined;
    return `${name} takes principals with semicolons between them, such as User:alice;User:bob`;
  },
};

// biome-ignore format: a table
const STORE_CONFIGS = [
  ['ssl.keystore.location', 'string', null, null, 'nowhere',
    "A PEM, PKCS#12 or JKS file with the broker's key and certificate chain. It is read again when it changes."],
  ['ssl.keystore.type', 'string', 'JKS', STORE_TYPE, 'nowhere',
    "The file's content decides how it is read."],
  ['ssl.keystore.password', 'password', null, null, 'nowhere',
    'The password of a PKCS#12 or JKS key store.'],
  ['ssl.key.password', 'password', null, null, 'nowhere',
    'The password of the key, if it has one of its own.'],
  ['ssl.keystore.key', 'password', null, null, 'nowhere',
    'The key itself in PEM, in place of a file.'],
  ['ssl.keystore.certificate.chain', 'password', null, null, 'nowhere',
    'The certificates in PEM that go with ssl.keystore.key.'],
  ['ssl.truststore.location', 'string', null, null, 'nowhere',
    "A PEM, PKCS#12 or JKS file with those who may sign clients' certificates. It is read again when it changes."],
  ['ssl.truststore.type', 'string', 'JKS', STORE_TYPE, 'nowhere',
    'As ssl.keystore.type.'],
  ['ssl.truststore.password', 'password', null, null, 'nowhere',
    'The password of a PKCS#12 or JKS trust store.'],
  ['ssl.truststore.certificates', 'password', null, null, 'nowhere',
    'The trusted certificates themselves in PEM, in place of a file.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
const LISTENER_CONFIGS = [
  ['ssl.client.auth', 'string', 'none', inAnyCase('required', 'requested', 'none'), 'nowhere',
    "Whether clients show a certificate. On SASL_SSL it counts only with the listener's prefix."],
  ['ssl.enabled.protocols', 'list', 'TLSv1.2,TLSv1.3', TLS_PROTOCOLS, 'nowhere',
    'The versions of TLS that are accepted. TLSv1 and TLSv1.1 may be listed beside these, and stay off.'],
  ['ssl.cipher.suites', 'list', '', null, 'nowhere',
    "The only cipher suites accepted, under Java's names or OpenSSL's; empty for Node's choice."],
  ['ssl.principal.mapping.rules', 'string', 'DEFAULT', null, 'nowhere',
    "How a certificate's subject becomes a user name: RULE:pattern/replacement/[L or U], or DEFAULT for all of it."],
  ['sasl.enabled.mechanisms', 'list', 'SCRAM-SHA-256,SCRAM-SHA-512', oneOf(...MECHANISMS), 'nowhere',
    'The mechanisms that a SASL listener offers.'],
  ['sasl.server.max.receive.size', 'int', '16384', atLeast(1), 'nowhere',
    'The largest request accepted on a SASL listener before the client has authenticated.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
const MECHANISM_CONFIGS = [
  ['sasl.jaas.config', 'password', null, null, 'nowhere',
    "As listener.name.NAME.plain.sasl.jaas.config, its user_alice=\"secret\" options are that listener's PLAIN users. Its username and password are for logging in to other brokers."],
  ['sasl.server.callback.handler.class', 'string', null, null, 'nowhere',
    "Only Kafka's own handlers are accepted, and Klamm does their work without this. With OAuthBearerValidatorCallbackHandler, a JWKS is demanded."],
  ...OAUTH_CONFIGS,
  ['connections.max.reauth.ms', 'long', '0', atLeast(0), 'nowhere',
    'How long a session lasts before the client must authenticate again; 0 for as long as the connection, or its token.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
export const SECURITY_CONFIGS = [
  ...STORE_CONFIGS,
  ...LISTENER_CONFIGS,
  ...MECHANISM_CONFIGS,
  ['connection.failed.authentication.delay.ms', 'int', '100', atLeast(0), 'nowhere',
    'The wait before the response to a wrong password.'],
  ['klamm.authentication.timeout.ms', 'int', '30000', atLeast(1), 'nowhere',
    'A connection that has not finished its TLS handshake, or its authentication, after this long is closed.'],
  ['klamm.first.user.name', 'string', null, null, 'nowhere',
    'A SCRAM user that is created at the start if there is no user at all.'],
  ['klamm.first.user.password', 'password', null, null, 'nowhere',
    'The password of klamm.first.user.name.'],
  ['klamm.first.users', 'password', null, null, 'nowhere',
    'More users that are created with it, as JSON: {"alice":"secret"}, or {"bob":{"SCRAM-SHA-512":"secret"}}.'],
  ['klamm.ignored.dynamic.configs', 'list', '', ANY_ITEMS, 'nowhere',
    'Security configs that Kafka stored in the metadata, and without which Klamm may start.'],
  ['config.providers', 'list', '', null, 'nowhere',
    'The names of the providers that fill in placeholders, each with its class in config.providers.NAME.class.'],
  ['klamm.hidden.configs', 'list', '', null, 'nowhere',
    'Broker configs that are described as if they were passwords. Text that a provider fills in is hidden without this.'],
  ['authorizer.class.name', 'string', '', AUTHORIZER, 'nowhere',
    `${STANDARD_AUTHORIZER} turns ACLs on, and so do the names of Kafka's older authorizers.`],
  ['super.users', 'string', '', PRINCIPALS, 'nowhere',
    'Those who may do everything, whatever the ACLs say.'],
  ['allow.everyone.if.no.acl.found', 'boolean', 'false', null, 'nowhere',
    'Whether a resource that no ACL names is open to all.'],
] as const satisfies readonly ConfigRow[];

const namesOf = (rows: readonly ConfigRow[]): ReadonlySet<string> => new Set(rows.map(([name]) => name));

/** These configs take the prefix `listener.name.NAME.`. A prefixed store can change while the broker runs. */
export const STORE_NAMES = namesOf(STORE_CONFIGS);
export const PER_LISTENER = namesOf([...STORE_CONFIGS, ...LISTENER_CONFIGS, ...MECHANISM_CONFIGS]);
/** These configs also take a SASL mechanism after the listener's prefix. */
export const PER_MECHANISM = namesOf(MECHANISM_CONFIGS);
