// Bitnami's image takes configs as KAFKA_CFG_*, and makes users and TLS from variables of its own. Where no password is
// set, it has one that everybody knows. Klamm asks for one.
import { posix } from 'node:path';
import { splitList } from '../definition.ts';
import { prefixedName } from '../definitions/broker.ts';
import { forEachMechanism } from '../first-users.ts';
import { controllerNames, protocolsByName } from '../listeners.ts';
import type { Translation } from './translation.ts';

export const BITNAMI_PREFIX = 'KAFKA_CFG_';
const CONFIG = '/opt/bitnami/kafka/config';
const DEFAULT_MECHANISMS = 'PLAIN,SCRAM-SHA-256,SCRAM-SHA-512';
const DEFAULT_USER = 'user';

/** Older names of configs, which that image still reads. */
export const BITNAMI_ALIASES: ReadonlyMap<string, string> = new Map([
  ['KAFKA_LOGS_DIRS', 'log.dirs'],
  ['KAFKA_SEGMENT_BYTES', 'log.segment.bytes'],
  ['KAFKA_MAX_MESSAGE_BYTES', 'message.max.bytes'],
]);

const SASL_VARIABLE = /^KAFKA_(CLIENT_(USERS|PASSWORDS)|(INTER_)?BROKER_(USER|PASSWORD))$/;
const TLS_VARIABLE = /^KAFKA_(CERTIFICATE_PASSWORD|TLS_(TYPE|TRUSTSTORE_FILE|(\w+_)?CLIENT_AUTH|INTER_BROKER_AUTH))$/;
const ID_VARIABLE = /^KAFKA_(KRAFT_)?CLUSTER_ID$/;
/** These steer the image's scripts, its own clients, and its way to a controller or to ZooKeeper. */
const IDLE_VARIABLE =
  /^KAFKA_(ENABLE_KRAFT|KRAFT_(ENABLED|VERSION)|INITIAL_CONTROLLERS|SKIP_KRAFT_STORAGE_INIT|MOUNTED_CONF_DIR|CLIENT_(LISTENER(_NAME)?|SASL_MECHANISMS?)|CONTROLLER_(USER|PASSWORD)|TLS_CONTROLLER_AUTH|CFG_MAX_(REQUEST_SIZE|PARTITION_FETCH_BYTES))$/;

export function isBitnamiScriptVariable(name: string): boolean {
  const kinds = [SASL_VARIABLE, TLS_VARIABLE, ID_VARIABLE, IDLE_VARIABLE];
  return name === 'KAFKA_EXTRA_FLAGS' || kinds.some((kind) => kind.test(name));
}

/** NAME_FILE gives NAME the text of a file, which is how Docker's secrets are passed. */
export function readFileVariables(translation: Translation): void {
  const { env } = translation;
  for (const [name, path] of Object.entries(env)) {
    const target = /^(KAFKA_\w+)_FILE$/.exec(name)?.[1] ?? '';
    const takesFile =
      isBitnamiScriptVariable(target) || /^KAFKA_(OPTS|CFG_\w*(LISTENERS|MAP|MECHANISMS))$/.test(target);
    if (!takesFile) continue;
    if (path) env[target] = translation.read(path, name);
    delete env[name];
  }
}

export function mountedConfigDirectory({ env }: Translation): string {
  return env.KAFKA_MOUNTED_CONF_DIR || '/bitnami/kafka/config';
}

/** The image copies its mounted directories over its own. */
function findConfigFile(translation: Translation, name: string): string | undefined {
  const directories = [mountedConfigDirectory(translation), '/opt/bitnami/kafka/conf', CONFIG];
  return translation.container.findFile(...directories.map((directory) => `${directory}/${name}`));
}

/** Users name a mounted file by the path of that copy, which Klamm does not make. */
export function followCopies(translation: Translation): void {
  const follow = (text: string): string =>
    text.replace(
      /\/opt\/bitnami\/kafka\/config\/([^\s"']+)/g,
      (path, name) => findConfigFile(translation, name) ?? path,
    );
  translation.assignments = translation.assignments.map((each) =>
    each.key.endsWith('.location') ? { ...each, value: follow(each.value) } : each,
  );
  const jaas = findConfigFile(translation, 'kafka_jaas.conf');
  const options = follow(translation.env.KAFKA_OPTS ?? '');
  // The last of several options wins.
  translation.env.KAFKA_OPTS = jaas ? `${options} -Djava.security.auth.login.config=${jaas}` : options;
}

function setVariables({ env }: Translation, kind: RegExp): string[] {
  return Object.keys(env).filter((name) => kind.test(name) && env[name]);
}

function clientUsers(translation: Translation): [string, string][] {
  const { env } = translation;
  const items = (text = ''): string[] => text.split(/[,;\s]+/).filter(Boolean);
  const passwords = items(env.KAFKA_BROKER_PASSWORD || env.KAFKA_CLIENT_PASSWORDS);
  const given = items(env.KAFKA_BROKER_USER || env.KAFKA_CLIENT_USERS);
  const names = given.length === 0 && passwords.length > 0 ? [DEFAULT_USER] : given;
  if (names.length === passwords.length) return names.map((name, at) => [name, passwords[at] as string]);
  const counts = `There are ${names.length} users, but ${passwords.length} passwords in KAFKA_CLIENT_PASSWORDS`;
  translation.reject('KAFKA_CLIENT_USERS', `${counts}. Give each user one. Commas, semicolons and blanks part them.`);
  return [];
}

/** `own` is this broker's login to the others. */
function loginModule(mechanism: string, users: readonly [string, string][], own: readonly [string, string][]): string {
  const quoted = (text: string): string => `"${text.replace(/["\\]/g, '\\$&')}"`;
  const isPlain = mechanism === 'PLAIN';
  const words = [
    `org.apache.kafka.common.security.${isPlain ? 'plain.Plain' : 'scram.Scram'}LoginModule required`,
    ...own.map(([name, password]) => `username=${quoted(name)} password=${quoted(password)}`),
    ...(isPlain ? [...users, ...own] : []).map(([name, password]) => `${quoted(`user_${name}`)}=${quoted(password)}`),
  ];
  return `${words.join(' ')};`;
}

export function configureSasl(translation: Translation, isBitnami: boolean): void {
  const { env } = translation;
  const variables = setVariables(translation, SASL_VARIABLE);
  if (!isBitnami && variables.length === 0) return;
  const listeners = translation.listeners().filter(({ protocol }) => protocol.startsWith('SASL'));
  if (listeners.length === 0) {
    const fault = 'Clients would get in without authentication, since no listener uses SASL';
    for (const name of variables) translation.reject(name, `${fault}. Check the listeners, or remove it.`);
    return;
  }
  const where = variables[0] ?? 'KAFKA_CLIENT_USERS';
  translation.imply('sasl.enabled.mechanisms', DEFAULT_MECHANISMS, where);
  const users = clientUsers(translation);
  const password = env.KAFKA_INTER_BROKER_PASSWORD;
  const brokers: [string, string][] = password ? [[env.KAFKA_INTER_BROKER_USER || DEFAULT_USER, password]] : [];
  const interBroker = translation.given('inter.broker.listener.name').toUpperCase() || 'INTERNAL';
  const hasJaasFile = findConfigFile(translation, 'kafka_jaas.conf') !== undefined;
  const isScramBetweenBrokers = translation.given('sasl.mechanism.inter.broker.protocol').startsWith('SCRAM');
  const hasOtherUsers =
    /login\.config/.test(env.KAFKA_OPTS ?? '') ||
    translation.credentials.length > 0 ||
    translation.assignments.some(({ key }) => /jaas\.config$|^klamm\.first\./.test(key));
  for (const { name } of listeners) {
    const own = translation.given(prefixedName(name, 'sasl.enabled.mechanisms'));
    const mechanisms = splitList(own || translation.given('sasl.enabled.mechanisms'));
    const peers = name === interBroker ? brokers : [];
    for (const mechanism of mechanisms.filter((each) => /^(PLAIN|SCRAM-SHA-(256|512))$/.test(each))) {
      if (hasJaasFile || users.length + peers.length === 0) break;
      translation.imply(prefixedName(name, mechanism, 'sasl.jaas.config'), loginModule(mechanism, users, peers), where);
    }
    const scramUsers = [...users, ...(isScramBetweenBrokers ? brokers : [])];
    const credentials = scramUsers.flatMap((user) => forEachMechanism(...user));
    translation.credentials.push(...credentials.filter(({ mechanism }) => mechanisms.includes(mechanism)));
  }

  if (users.length > 0 || hasOtherUsers || translation.errors.length > 0) return;
  const fault = `The listener ${listeners[0]?.name} uses SASL, but has no user for clients`;
  const advice =
    "Set it and KAFKA_CLIENT_PASSWORDS. Klamm does not create Bitnami's user with the well-known password.";
  if (brokers.length > 0) translation.warnings.push(`KAFKA_CLIENT_USERS: ${fault}. ${advice}`);
  else translation.reject('KAFKA_CLIENT_USERS', `${fault}. ${advice}`);
}

function configureStores(translation: Translation, needsTrust: boolean): void {
  const { env, container } = translation;
  const type = (env.KAFKA_TLS_TYPE || 'JKS').toUpperCase();
  const where = 'KAFKA_TLS_TYPE';
  if (type !== 'JKS' && type !== 'PEM') {
    translation.reject(where, 'This must be JKS or PEM.');
    return;
  }
  const find = (name: string): string | undefined => {
    const path = findConfigFile(translation, `certs/${name}`);
    const directory = container.path(posix.join(mountedConfigDirectory(translation), 'certs'));
    if (!path) translation.reject(where, `TLS of type ${type} needs ${name}. Mount it in ${directory}.`);
    return path;
  };
  const has = (pattern: RegExp): boolean => translation.assignments.some(({ key }) => pattern.test(key));
  const password = (key: string): void =>
    translation.imply(key, env.KAFKA_CERTIFICATE_PASSWORD || undefined, 'KAFKA_CERTIFICATE_PASSWORD');

  password('ssl.key.password');
  if (type === 'JKS') for (const store of ['keystore', 'truststore']) password(`ssl.${store}.password`);
  // Stores that the user has named stand in for the mounted ones, if those are missing.
  const wants = (name: string, pattern: RegExp): boolean =>
    !has(new RegExp(`^${pattern.source}`)) && (!has(pattern) || !!findConfigFile(translation, `certs/${name}`));
  const extension = type.toLowerCase();
  if (wants(`kafka.keystore.${extension}`, /ssl\.keystore\.(location|key)$/)) {
    const text = (path: string | undefined): string | undefined => path && translation.read(path, where);
    if (type === 'JKS') translation.imply('ssl.keystore.location', find('kafka.keystore.jks'), where);
    else {
      translation.imply('ssl.keystore.key', text(find('kafka.keystore.key')), where);
      translation.imply('ssl.keystore.certificate.chain', text(find('kafka.keystore.pem')), where);
    }
  }
  if (needsTrust && wants(`kafka.truststore.${extension}`, /ssl\.truststore\.(location|certificates)$/)) {
    const path = env.KAFKA_TLS_TRUSTSTORE_FILE || find(`kafka.truststore.${extension}`);
    translation.imply('ssl.truststore.location', path, where);
  }
}

export function configureTls(translation: Translation, isBitnami: boolean): void {
  const { env } = translation;
  const variables = setVariables(translation, TLS_VARIABLE);
  if (!isBitnami && variables.length === 0) return;
  const listeners = translation.listeners().filter(({ protocol }) => protocol.endsWith('SSL'));
  if (listeners.length === 0) {
    const protocols = protocolsByName(translation.layers);
    if (controllerNames(translation.layers).some((name) => protocols.get(name)?.endsWith('SSL'))) return;
    for (const name of variables.filter((each) => each !== 'KAFKA_TLS_TYPE' && env[each] !== 'none')) {
      translation.reject(name, 'This would not be enforced, since no listener uses SSL. Check them, or remove it.');
    }
    return;
  }
  const interBroker = translation.given('inter.broker.listener.name') || 'INTERNAL';
  for (const name of variables) {
    const listener = name === 'KAFKA_TLS_INTER_BROKER_AUTH' ? interBroker : /TLS_(\w+)_CLIENT_AUTH/.exec(name)?.[1];
    if (listener) translation.imply(prefixedName(listener, 'ssl.client.auth'), env[name], name);
  }
  translation.imply('ssl.client.auth', env.KAFKA_TLS_CLIENT_AUTH || undefined, 'KAFKA_TLS_CLIENT_AUTH');
  // The image's default is to require certificates, which Kafka does not apply to a listener with SASL.
  for (const { name, protocol } of translation.winner('ssl.client.auth') ? [] : listeners) {
    if (protocol === 'SSL')
      translation.imply(prefixedName(name, 'ssl.client.auth'), 'required', 'KAFKA_TLS_CLIENT_AUTH');
  }
  configureStores(translation, translation.checksCertificates());
}

export function checkSwitches(translation: Translation): void {
  const { ALLOW_PLAINTEXT_LISTENER: allowed, KAFKA_EXTRA_FLAGS: flags } = translation.env;
  if (flags) translation.reject('KAFKA_EXTRA_FLAGS', 'Klamm does not read this. Give each config as a variable.');
  if (!allowed || /^(yes|true|1)$/i.test(allowed)) return;
  if (translation.listeners().some(({ protocol }) => protocol !== 'PLAINTEXT')) return;
  translation.reject('ALLOW_PLAINTEXT_LISTENER', 'No listener uses SASL or SSL. Give one that does, or set it to yes.');
}
