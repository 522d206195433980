// The images of Apache, Confluent and Bitnami have start scripts that turn variables and mounted files into configs.
// This gives the same configs, so that a Compose file needs only another image. Which image a file was written for
// cannot always be told, so the rules of all three apply together wherever they do not conflict.
import { ConfigError, splitList } from '../definition.ts';
import { brokerDefinitionOf, CLUSTER_ID, listenerOf } from '../definitions/broker.ts';
import { FIRST_USERS, firstUsersText } from '../first-users.ts';
import { clientEndpoints, controllerNames } from '../listeners.ts';
import { unescaped } from '../properties.ts';
import { withProvidedValues } from '../provided-configs.ts';
import { type Assignment, type ConfigSources, readAssignments } from '../sources.ts';
import { isKafkaOnly } from '../unknown-keys.ts';
import { deriveListeners, dropConfluentParts, isApacheScriptVariable, readSecrets } from './apache.ts';
import {
  BITNAMI_ALIASES,
  BITNAMI_PREFIX,
  checkSwitches,
  configureSasl,
  configureTls,
  followCopies,
  isBitnamiScriptVariable,
  mountedConfigDirectory,
  readFileVariables,
} from './bitnami.ts';
import { Container, isWithin, readMounted } from './container.ts';
import { readFormatting } from './format-file.ts';
import { Translation } from './translation.ts';
import { placeData } from './volumes.ts';

/** The scripts take these as not set if they are empty. */
const UNSET_IF_EMPTY = /^((advertised\.)?listeners|log\.dirs|listener\.security\.protocol\.map|(node|broker)\.id)$/;
/** These configs say where the data is and when it goes, so none may take effect that had none in the other image. */
const DECIDES_ON_DATA = /^log\.(dirs$|retention\.(ms|minutes|hours|bytes)$|cleanup\.policy$)/;
/** Of those, Bitnami's image reads these without its prefix too. */
const READ_BY_ALL = /^KAFKA_LOGS?_(DIRS|RETENTION_(BYTES|HOURS))$/;
/** The images write over these files, or never read them. */
const UNREAD_FILES = [
  '/etc/kafka/server.properties',
  '/etc/kafka/kraft/server.properties',
  '/opt/kafka/config/server.properties',
];
/** Kafka cannot work with fewer brokers than these ask for. */
const REPLICA_COUNTS = ['offsets.topic.replication.factor', 'default.replication.factor'];

const isPrefixed = ({ source, where }: Assignment): boolean =>
  source === 'variable' && where.startsWith(BITNAMI_PREFIX);

/** Kafka's images do not start from variables without one of these, and Klamm's has no use for any. */
function isForKafka({ env, container }: Translation): boolean {
  const tells = /^KAFKA_(CFG_\w+|PROCESS_ROLES|ZOOKEEPER_CONNECT)$/;
  return container.isImage && Object.keys(env).some((name) => tells.test(name) && env[name]);
}

function variableConfigs(translation: Translation, variables: readonly Assignment[]): Assignment[] {
  const configs = variables.flatMap((each): Assignment[] => {
    const { where } = each;
    if (isApacheScriptVariable(where) || isBitnamiScriptVariable(where)) return [];
    const key = BITNAMI_ALIASES.get(where) ?? each.key.replace(/^cfg\./, '');
    if (each.value.trim() === '' && UNSET_IF_EMPTY.test(key)) return [];
    // The images write the values to a properties file, where a backslash is an escape.
    const isEscaped = isForKafka(translation) && !key.startsWith('klamm.');
    return [{ ...each, key, value: isEscaped ? unescaped(each.value.replace(/\\\r?\n\s*/g, ''), where) : each.value }];
  });
  // A name without Bitnami's prefix wins in every image that reads both.
  const plain = configs.filter((each) => !isPrefixed(each));
  for (const { key, value, where } of configs.filter(isPrefixed)) {
    const winner = plain.find((each) => each.key === key && each.value !== value);
    if (winner) translation.warnings.push(`${where}: ${key} is also set by ${winner.where}, which wins.`);
  }
  return [...configs.filter(isPrefixed), ...plain];
}

/** Every image needs one of these two configs, so their spelling tells the image. */
function isForBitnami({ env, container }: Translation): boolean {
  const hasVolume = container.volumes.some((volume) => isWithin(volume, container.path('/bitnami')));
  if (hasVolume || env.KAFKA_CFG_PROCESS_ROLES || env.KAFKA_CFG_ZOOKEEPER_CONNECT) return true;
  const hasPrefixed = Object.keys(env).some((name) => name.startsWith(BITNAMI_PREFIX));
  if (env.KAFKA_CFG_LISTENERS || env.ALLOW_PLAINTEXT_LISTENER) return hasPrefixed && !env.CLUSTER_ID;
  return hasPrefixed && !env.KAFKA_PROCESS_ROLES && !env.KAFKA_ZOOKEEPER_CONNECT;
}

function rejectDormant(translation: Translation, isBitnami: boolean): void {
  const variables = translation.assignments.filter(({ source }) => source === 'variable');
  if (!variables.some(isPrefixed)) return;
  for (const each of variables) {
    const { key, value, where } = each;
    if (!DECIDES_ON_DATA.test(key) || isPrefixed(each) === isBitnami || READ_BY_ALL.test(where)) continue;
    if (variables.some((twin) => twin !== each && twin.key === key && twin.value === value)) continue;
    const name = isBitnami ? where.replace('KAFKA_', BITNAMI_PREFIX) : where.replace(BITNAMI_PREFIX, 'KAFKA_');
    const image = isBitnami ? "Bitnami's image" : "Apache's or Confluent's image";
    const fault = `The other variables are for ${image}, which ignores this one, and here it could move or delete data`;
    translation.reject(where, `${fault}. Name it ${name}, or remove it.`);
  }
}

/** A variable cannot tell an underscore in a listener's name, or a dash in a mechanism's, from a dot. */
function restoreListenerNames(translation: Translation): void {
  const { layers } = translation;
  const names = [...clientEndpoints('listeners', layers).map(({ name }) => name), ...controllerNames(layers)];
  const longestFirst = names.map((name) => name.toLowerCase()).sort((a, b) => b.length - a.length);
  translation.assignments = translation.assignments.map((each) => {
    if (each.source !== 'variable' || !each.key.startsWith('listener.name.')) return each;
    const key = each.key.replace(/\.scram[._]sha[._](256|512)\./, '.scram-sha-$1.');
    if (brokerDefinitionOf(key) && names.includes(listenerOf(key) ?? '')) return { ...each, key };
    const dotted = (name: string): string => `listener.name.${name.replace(/[_-]/g, '.')}.`;
    const name = longestFirst.find((listener) => key.startsWith(dotted(listener)));
    return { ...each, key: name ? `listener.name.${name}.${key.slice(dotted(name).length)}` : key };
  });
}

function settleListeners(translation: Translation, isBitnami: boolean, isFileFound: boolean): void {
  const isKafkas = isForKafka(translation) || isFileFound;
  // Kafka advertises the container's name, by which the other containers reach it.
  if (isKafkas) {
    translation.assignments = translation.assignments.filter(
      ({ key, source }) => source !== 'image' || key !== 'advertised.listeners',
    );
  }
  const advertised = clientEndpoints('advertised.listeners', translation.layers);
  const needsOthers = advertised.some(({ name }) => name !== 'PLAINTEXT');
  if (needsOthers || (isKafkas && !isBitnami)) deriveListeners(translation);
  // Files for confluent-local count on this default of its own.
  if (advertised.some(({ name }) => name === 'PLAINTEXT_HOST')) {
    translation.imply('listener.security.protocol.map', 'PLAINTEXT_HOST:PLAINTEXT', 'KAFKA_ADVERTISED_LISTENERS');
  }
}

function nameCluster(translation: Translation): void {
  const { env, container } = translation;
  const names = [...(container.isImage ? ['CLUSTER_ID'] : []), 'KAFKA_CLUSTER_ID', 'KAFKA_KRAFT_CLUSTER_ID'];
  const name = names.find((each) => env[each]);
  const id = name && env[name]?.trim();
  if (!name || !id) return;
  if (CLUSTER_ID.test(id)) translation.imply('klamm.cluster.id', id, name);
  else translation.warnings.push(`${name} has no effect: an id takes up to 64 letters, digits and _-=+/.`);
}

/** With this file mounted, Bitnami's image reads no config from a variable. */
function preferFile(translation: Translation, path: string): void {
  const inFile = new Map(translation.assignments.flatMap((each) => (each.source === 'file' ? [[each.key, each]] : [])));
  const overruled = translation.assignments.filter(({ key, value, source }) => {
    const isConfig = brokerDefinitionOf(key) !== undefined || isKafkaOnly(key);
    return source === 'variable' && isConfig && !key.startsWith('klamm.') && inFile.get(key)?.value !== value;
  });
  for (const { key, value, where } of overruled) {
    if (!/ssl\.|sasl\.|authorizer|acl/.test(key) && !/SASL|SSL/.test(value)) continue;
    translation.reject(where, `This would not be enforced, since ${path} replaces the variables. Set ${key} there.`);
  }
  translation.assignments = translation.assignments.filter((each) => !overruled.includes(each));
  const names = overruled.map(({ where }) => where).join(', ');
  if (names) translation.warnings.push(`${path} replaces the variables, so these have no effect: ${names}.`);
}

/** Brokers that share ZooKeeper or a controller do not name each other, and would each run alone. */
function rejectSeveralBrokers(translation: Translation): void {
  const isJoining = translation.given('zookeeper.connect') !== '' || translation.given('process.roles') === 'broker';
  if (!isForKafka(translation) || !isJoining || translation.given('klamm.etcd.endpoints')) return;
  const count = REPLICA_COUNTS.map((key) => translation.winner(key)).find((each) => Number(each?.value) > 1);
  if (!count) return;
  const advice = 'Set it to 1 for a single node, or set KAFKA_KLAMM_ETCD_ENDPOINTS for a cluster of Klamm brokers.';
  translation.reject(count.where, `This asks for several brokers, but Klamm joins no cluster of Kafka's. ${advice}`);
}

/**
 * Many set-ups have these names, though no broker of Kafka's reads them. They pass where they only restate what the
 * listeners do. Anywhere else they promise security that is not there, and stop the start.
 */
function dropRestatements(translation: Translation): void {
  const uses = (pattern: RegExp): boolean => translation.listeners().some(({ protocol }) => pattern.test(protocol));
  const restates = ({ key, value }: Assignment): boolean => {
    if (key === 'security.protocol') return translation.listeners().some(({ protocol }) => protocol === value.trim());
    if (key === 'ssl.enabled.mechanisms') return uses(/^SSL$/) && !uses(/SASL/);
    if (key !== 'sasl.mechanism') return false;
    return uses(/SASL/) && splitList(translation.given('sasl.enabled.mechanisms')).includes(value.trim());
  };
  const idle = translation.assignments.filter((each) => translation.winner(each.key) === each && restates(each));
  translation.assignments = translation.assignments.filter(({ key }) => !idle.some((each) => each.key === key));
  for (const { key, where } of idle) {
    translation.warnings.push(`${where}: ${key} has no effect, as in Kafka. Each listener has its own protocol.`);
  }
}

function addFirstUsers(translation: Translation): void {
  if (translation.credentials.length === 0) return;
  const own = translation.winner(FIRST_USERS);
  if (own) translation.reject(own.where, 'KAFKA_CLIENT_USERS or a tool gives SCRAM users too. Give them in one place.');
  const where = translation.env.KAFKA_CLIENT_USERS ? 'KAFKA_CLIENT_USERS' : 'The SCRAM users';
  translation.imply(FIRST_USERS, firstUsersText(translation.credentials), where);
}

export function translateSources(sources: ConfigSources): Translation {
  const container = new Container(sources.env.KLAMM_IMAGE_ROOT);
  const translation = new Translation(container, sources.env);
  const { env } = translation;
  readFileVariables(translation);

  const alone = [
    `${mountedConfigDirectory(translation)}/server.properties`,
    '/opt/bitnami/kafka/conf/server.properties',
  ];
  const beneath = ['/mnt/shared/config/server.properties', '/opt/bitnami/kafka/config/server.properties'];
  const path = sources.file ? undefined : container.findFile(...alone, ...beneath);
  const file = path === undefined ? sources.file : { path, bytes: readMounted(path) };
  const all = readAssignments({ ...sources, env, file });
  const from = (...kinds: Assignment['source'][]): Assignment[] => all.filter(({ source }) => kinds.includes(source));
  const variables = variableConfigs(translation, from('variable'));
  translation.assignments = [...from('image', 'file'), ...variables, ...from('override', 'config')];
  const unread = file ? undefined : container.findFile(...UNREAD_FILES);
  if (unread) translation.warnings.push(`${unread} is not read, as in Kafka's images. To use it, run: start ${unread}`);

  const isFileAlone = path !== undefined && path === container.findFile(...alone);
  const isBitnami = isForBitnami(translation);
  if (isFileAlone) preferFile(translation, path);
  const provided = withProvidedValues(translation.assignments, env);
  translation.assignments = provided.assignments;
  translation.errors.push(...provided.errors);
  rejectDormant(translation, isBitnami);
  dropConfluentParts(translation);
  const { clusterId, credentials } = readFormatting(container);
  translation.credentials.push(...credentials);
  translation.imply('klamm.cluster.id', clusterId || undefined, 'kafka-storage format');
  nameCluster(translation);
  if (container.isImage) {
    followCopies(translation);
    placeData(translation);
    rejectSeveralBrokers(translation);
  }
  try {
    if (container.isImage) settleListeners(translation, isBitnami, path !== undefined);
    if (variables.some(({ key }) => key.startsWith('listener.name.'))) restoreListenerNames(translation);
    configureSasl(translation, isBitnami && !isFileAlone);
    configureTls(translation, isBitnami && !isFileAlone);
    checkSwitches(translation);
    dropRestatements(translation);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    translation.errors.push(error);
  }
  readSecrets(translation);
  addFirstUsers(translation);
  return translation;
}
