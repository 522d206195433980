import { KlammError } from '../platform/errors.ts';
import { printable } from '../platform/logger.ts';
import { backupConflicts } from './backup-config.ts';
import { storageConflicts } from './broker-config.ts';
import { clusterConflicts } from './cluster-config.ts';
import { ConfigError, type Definition, INT_MAX, invalidValue, LONG_MAX, rejectionOf, splitList } from './definition.ts';
import { brokerDefinitionOf } from './definitions/broker.ts';
import { CLUSTER_CONFIGS, REPLICATION_CONFIGS } from './definitions/cluster.ts';
import { OLD_AUTHORIZERS, OLD_TLS_VERSIONS } from './definitions/security.ts';
import { isLoopback } from './hosts.ts';
import { translateSources } from './images/translate.ts';
import type { Environment } from './jaas.ts';
import { configsFromJaasFile } from './jaas-listeners.ts';
import { clientEndpoints } from './listeners.ts';
import { type ConfigLayers, staticLayers } from './precedence.ts';
import { hideProvided, withoutProvided } from './provided-configs.ts';
import { remoteConflicts } from './remote-config.ts';
import {
  misplacedConfigs,
  openedByVariable,
  unenforceableConfigs,
  unenforceableJvmOptions,
} from './security-checks.ts';
import { type Assignment, type ConfigSources, spelling } from './sources.ts';
import { plainValue } from './typed-values.ts';
import { explainUnknown, isKafkaOnly } from './unknown-keys.ts';

const ADVERTISED = 'advertised.listeners';
const PLACEHOLDER = /\$\{[^}]*\}/;
/** A line that runs on by mistake takes the next config into its value, and that may be a secret. */
const SECRET = /(password|secret|passphrase|jaas\.config|keystore\.key)\s*[=:]/i;

function correctedLine({ key, source }: Assignment, value: string): string {
  return `${source === 'override' ? '--override ' : ''}${spelling(source, key)}=${value}`;
}

/** A value whose unit does not fit stays as it is, and so fails the check of its type. */
function withoutUnit(name: string, text: string): { value: string; unitFault?: string } {
  try {
    return { value: plainValue(name, text) };
  } catch (error) {
    if (error instanceof ConfigError) return { value: text, unitFault: error.message };
    throw error;
  }
}

function badValue(definition: Definition, assignment: Assignment): string | undefined {
  const { key } = assignment;
  const { value, unitFault } = withoutUnit(key, assignment.value.trim());
  if (definition.type === 'password') return undefined;
  if (assignment.provided) {
    // A placeholder with the wrong key may have brought a secret here.
    const wanted = definition.rule?.allows || `of type ${definition.type}`;
    return (
      rejectionOf(definition, value) && `The value that a provider gives for ${key} is invalid. It must be ${wanted}.`
    );
  }
  if (SECRET.test(value)) return `The value of ${key} runs on into another config. Give each its own line.`;
  const rejection = PLACEHOLDER.test(value)
    ? invalidValue(key, value, 'Placeholders are not filled in unless they name one of config.providers')
    : (unitFault ??
      rejectionOf(definition, value) ??
      (hasDecoration(value) ? invalidValue(key, value, 'Quotes and comments count as part of a value') : undefined));
  if (rejection === undefined) return undefined;
  const correction = PLACEHOLDER.test(value) ? undefined : correctionOf(definition, value);
  if (correction === undefined) return rejection;
  return `${rejection.replace(/\.$/, '')}. Write: ${correctedLine(assignment, correction)}`;
}

/** As in Kafka, node.id and broker.id each set the other. */
function unifyNodeId(configs: Map<string, string>): ConfigError[] {
  const brokerId = Number(configs.get('broker.id') ?? -1);
  const nodeId = Number(configs.get('node.id') ?? brokerId);
  if (brokerId >= 0 && brokerId !== nodeId) {
    return [new ConfigError('broker.id', `broker.id is ${brokerId}, but node.id is ${nodeId}. Set only node.id.`)];
  }
  if (nodeId >= 0) for (const key of ['node.id', 'broker.id']) configs.set(key, String(nodeId));
  return [];
}

/** An image's advertised.listeners suit the image's own listeners, and may not suit those that the user chose. */
function isAdvertisable({ file }: ConfigLayers): boolean {
  const endpointsOf = (key: string): string[] =>
    splitList(file.get(key) ?? '').map((each) => each.toUpperCase().replace(/\/\/.*:/, ''));
  return endpointsOf(ADVERTISED).every((each) => endpointsOf('listeners').includes(each));
}

function settleListeners(
  configs: Map<string, string>,
  layers: ConfigLayers,
  env: Environment,
  warnings: string[],
): ConfigError[] {
  try {
    const { listeners, warning } = implyListeners(layers);
    if (listeners !== undefined) configs.set('listeners', listeners);
    if (warning !== undefined) warnings.push(warning);
    for (const [key, value] of configsFromJaasFile(env, layers, warnings)) configs.set(key, value);
    return misplacedConfigs(layers);
  } catch (error) {
    if (error instanceof ConfigError) return [error];
    throw error;
  }
}

function repeatWarnings(assignments: readonly Assignment[]): string[] {
  const inFile = assignments.filter(({ key, source }) => source === 'file' && brokerDefinitionOf(key));
  const last = new Map(inFile.map((assignment) => [assignment.key, assignment]));
  return inFile.flatMap(({ key, value, where }) => {
    const winner = last.get(key);
    return winner && winner.value !== value ? [`${where}: ${key} is set again at ${winner.where}, which wins.`] : [];
  });
}

function noEffectWarnings(winners: readonly Assignment[], special: ReadonlyMap<string, string>): string[] {
  const warnings: string[] = [];
  const kafkaOnly: string[] = [];
  for (const { key, source, where } of winners) {
    if (special.has(key)) warnings.push(`${where}: ${special.get(key)}`);
    else if (brokerDefinitionOf(key)) continue;
    else if (isKafkaOnly(key)) kafkaOnly.push(key);
    else warnings.push(`${where}: ${explainUnknown(key, (name) => spelling(source, name))}`);
  }
  if (kafkaOnly.length > 0) warnings.push(`These Kafka configs have no effect in Klamm: ${kafkaOnly.join(', ')}.`);
  return warnings;
}

function oldTlsWarnings(winners: readonly Assignment[]): string[] {
  return winners.flatMap(({ key, value, where }) => {
    if (!key.endsWith('ssl.enabled.protocols')) return [];
    const old = splitList(value).filter((version) => OLD_TLS_VERSIONS.includes(version));
    return old.length > 0 ? `${where}: Versions before TLSv1.2 stay off, as in Java. Remove ${old.join(' and ')}.` : [];
  });
}

/**
 * Reads and checks the static configs. The result holds only those that Klamm acts on, secrets among them.
 * Throws one error that names every bad value.
 */
export function loadConfigs(sources: ConfigSources): { settings: ReadonlyMap<string, string>; warnings: string[] } {
  const translation = translateSources(sources);
  const { assignments, env, errors } = translation;
  const winners = new Map(assignments.map((assignment) => [assignment.key, assignment]));
  const given = (key: string): string => winners.get(key)?.value.trim() ?? '';
  const warnings = [
    ...translation.warnings,
    ...repeatWarnings(assignments),
    ...noEffectWarnings([...winners.values()], deploymentWarnings(given)),
    ...clusterOnlyWarnings(given, [...winners.keys()]),
    ...oldTlsWarnings([...winners.values()]),
  ];

  const configs = new Map<string, string>();
  for (const [key, assignment] of winners) {
    const definition = brokerDefinitionOf(key);
    if (!definition) continue;
    const rejection = badValue(definition, assignment);
    if (rejection === undefined) configs.set(key, plainValue(key, given(key)));
    else errors.push(new ConfigError(key, rejection));
  }

  hideProvided(configs, winners.values());

  // A check across configs would misjudge one whose bad value was just left out.
  const allValid = (names: RegExp): boolean => !errors.some(({ configName }) => names.test(configName));
  const layers = staticLayers(configs);
  if (allValid(/listener|^sasl\.|^klamm\.(first|http\.tls)|^authorizer/)) {
    if (winners.get(ADVERTISED)?.source === 'image' && !isAdvertisable(layers)) configs.delete(ADVERTISED);
    errors.push(...settleListeners(configs, layers, env, warnings), ...openedByVariable(assignments, layers));
  }
  if (allValid(/^(klamm\.)?log\.(dir|cleaner)/)) errors.push(...storageConflicts(layers));
  if (allValid(/remote\./)) errors.push(...remoteConflicts(layers));
  if (allValid(/^klamm\.backup\./)) errors.push(...backupConflicts(layers));
  if (allValid(/^klamm\.etcd\./)) errors.push(...clusterConflicts(layers));
  errors.push(...unifyNodeId(configs), ...unsupportedDeployment(given));
  errors.push(...unenforceableConfigs(winners.values(), layers), ...unenforceableJvmOptions(env));

  if (errors.length === 0) return { settings: configs, warnings };
  const located = errors.map(({ configName, message }) => {
    const { where, provided } = winners.get(configName) ?? {};
    return printable(where === undefined ? message : `${where}: ${withoutProvided(message, provided)}`);
  });
  // Malformed listeners stop both the translation and the checks.
  const lines = [...new Set(located)];
  const heading = lines.length > 1 ? [`${lines.length} configs cannot be used.`] : [];
  throw new KlammError('KLAMM_BAD_SETTING', [...heading, ...lines].join('\n  '));
}

// Some of Kafka's configs describe a deployment that Klamm does not support. They stop the start or get their own
// warning.

type Given = (key: string) => string;

function isClustered(given: Given): boolean {
  return given('klamm.etcd.endpoints') !== '';
}

function unsupportedDeployment(given: Given): ConfigError[] {
  const errors: ConfigError[] = [];
  const stop = (key: string, reason: string): void => {
    errors.push(new ConfigError(key, `${key} ${reason}`));
  };
  if (given('process.roles') !== '' && !/\bbroker\b/.test(given('process.roles'))) {
    stop('process.roles', 'lacks "broker", and Klamm is always one. Remove it, or set it to broker,controller.');
  }
  for (const key of ['controller.quorum.voters', 'controller.quorum.bootstrap.servers']) {
    if (splitList(given(key)).filter(Boolean).length < 2 || isClustered(given)) continue;
    const advice = 'Remove it to run as a single node, or set klamm.etcd.endpoints for a cluster of Klamm brokers.';
    stop(key, `names several controllers, but Klamm joins no cluster of Kafka's. ${advice}`);
  }
  return errors;
}

/** A file from a cluster has many configs that a single node ignores, so they share one warning. */
function clusterOnlyWarnings(given: Given, keys: readonly string[]): string[] {
  const names: readonly string[] = [...CLUSTER_CONFIGS, ...REPLICATION_CONFIGS].map(([name]) => name);
  const idle = keys.filter((key) => names.includes(key) && !key.startsWith('klamm.'));
  if (isClustered(given) || idle.length === 0) return [];
  return [`These configs have no effect on a single node: ${idle.join(', ')}.`];
}

/** Returns the warnings by config name. */
function deploymentWarnings(given: Given): Map<string, string> {
  const warnings = new Map<string, string>();
  const alone = isClustered(given)
    ? 'The metadata is in etcd.'
    : 'Klamm keeps its own metadata and runs as a single node.';
  if (given('zookeeper.connect') !== '') warnings.set('zookeeper.connect', `zookeeper.connect has no effect. ${alone}`);
  if (OLD_AUTHORIZERS.includes(given('authorizer.class.name'))) {
    const effect = 'ACLs are on, but any that are in ZooKeeper do not apply. Add them again with klamm acls.';
    warnings.set('authorizer.class.name', `authorizer.class.name names an authorizer for ZooKeeper. ${effect}`);
  }
  if (given('process.roles') !== '' && given('log.dirs') + given('log.dir') === '') {
    const advice = "Without log.dirs Klamm uses ./klamm-data. For Kafka's data, set log.dirs=/tmp/kafka-logs.";
    warnings.set('process.roles', `process.roles has no effect. ${advice}`);
  }
  if (isClustered(given) && given('klamm.cluster.id') !== '') {
    warnings.set('klamm.cluster.id', 'This id has no effect. A cluster makes its own, and keeps it in etcd.');
  }
  if (given('process.roles') === 'broker') {
    warnings.set('process.roles', `process.roles=broker expects a separate controller, which is not used. ${alone}`);
  }
  if (Number(given('default.replication.factor')) > 1 && !isClustered(given)) {
    const effect = 'a single node cannot create topics with it, so clients that rely on it will fail. Set it to 1.';
    warnings.set('default.replication.factor', `default.replication.factor is above 1: ${effect}`);
  }
  if (isClustered(given) && given('metadata.log.dir') !== '') {
    warnings.set('metadata.log.dir', `metadata.log.dir has no effect. ${alone}`);
  }
  for (const key of ['log.dirs', 'log.dir', 'metadata.log.dir']) {
    if (!/(^|,)\s*~[/\\]/.test(given(key))) continue;
    warnings.set(key, `In ${key}, ~ is a directory of that name and not your home. Write the full path.`);
  }
  return warnings;
}

/**
 * Some container images derive `listeners` from `advertised.listeners`, and open every interface. Klamm derives
 * them too if the default will not do, but stays on loopback until it is told otherwise, and says so.
 */
function implyListeners(layers: ConfigLayers): { listeners?: string; warning?: string } {
  if (layers.file.has('listeners')) return {};
  const advertised = clientEndpoints('advertised.listeners', layers);
  const defaultServes = advertised.every(({ name }) => name === 'PLAINTEXT');
  if (defaultServes && advertised.every(({ host }) => isLoopback(host))) return {};
  const bound = defaultServes ? clientEndpoints('listeners', layers) : advertised;
  const on = (host: string): string => bound.map(({ name, port }) => `${name}://${host}:${port}`).join(',');
  const warning = `listeners is not set, so Klamm listens on localhost only. For every interface, set listeners=${on('')}`;
  return defaultServes ? { warning } : { listeners: on('localhost'), warning };
}

const COMMENT = /(?:^|\s)(?:#|\/\/\s).*$/s;
// Curly quotes and dashes are escaped: one such character would have V8 keep the whole bundle's text at twice the size.
const QUOTED = /^["'\u201c\u2018`](.*)["'\u201d\u2019`]$/s;

/** A trailing comment or quotes would silently become part of a path or a name. */
function hasDecoration(text: string): boolean {
  return COMMENT.test(text) || QUOTED.test(text);
}

function undecorated(text: string): string {
  const bare = text.replace(COMMENT, '').trim().replace(/[;,]$/, '');
  return bare.replace(QUOTED, '$1').replace(/^[\u2212\u2013\u2014]/, '-');
}

function wholeNumber({ name, type }: Definition, text: string): string {
  if (/^(java\.lang\.)?long\.max_?value$/i.test(text)) return type === 'long' ? LONG_MAX : INT_MAX;
  if (/^(java\.lang\.)?int(eger)?\.max_?value$/i.test(text)) return INT_MAX;
  // One dot and three digits may as well be a fraction, so that form gets no suggestion.
  if (/^\d{1,3}\.\d{3}$/.test(text)) return text;
  if (/^-?\d{1,3}(([,_'\s]\d{3})+|(\.\d{3}){2,})$/.test(text)) return text.replace(/[,_'\s.]/g, '');
  if (withoutUnit(name, text).value !== text) return text;
  let product = 1;
  for (const factor of text.toLowerCase().split('*'))
    product *= Number(/^(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)\s*l?$/.exec(factor.trim())?.[1]);
  // Exponents leave rounding noise in the last digits.
  const rounded = Math.round(product);
  return Number.isSafeInteger(rounded) && Math.abs(product - rounded) < 1e-6 && rounded !== 0 ? String(rounded) : text;
}

function word({ rule }: Definition, text: string): string {
  const meant = text.toLowerCase() === 'none' ? 'uncompressed' : text.toLowerCase();
  return rule?.choices?.find((choice) => choice.toLowerCase() === meant) ?? text;
}

function guess(definition: Definition, text: string): string {
  switch (definition.type) {
    case 'boolean':
      return text.replace(/^(yes|on|1|enabled)$/i, 'true').replace(/^(no|off|0|disabled)$/i, 'false');
    case 'double':
      if (/^double\.max_?value$/i.test(text)) return '1.7976931348623157E308';
      return /^\d+%$/.test(text) ? String(Number.parseInt(text, 10) / 100) : text.replace(/^0,(?=\d+$)/, '0.');
    case 'string':
      return word(definition, text);
    case 'list':
      return splitList(text.replace(/^\[(.*)\]$/, '$1'))
        .map((item) => word(definition, undecorated(item)))
        .join(',');
    default:
      return wholeNumber(definition, text);
  }
}

/** Guesses the valid value that was meant by a bad one. The guess is only suggested, and never applied. */
function correctionOf(definition: Definition, text: string): string | undefined {
  const numeric = definition.type !== 'string' && definition.type !== 'list';
  const corrected = guess(definition, undecorated(numeric ? text.replace(/(#|\/\/|\(|;).*$/s, '') : text));
  const { value } = withoutUnit(definition.name, corrected);
  return corrected !== '' && rejectionOf(definition, value) === undefined ? corrected : undefined;
}
