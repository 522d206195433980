import { KlammError } from '../platform/errors.ts';
import { printable } from '../platform/logger.ts';
import { clusterConflicts } from './cluster-config.ts';
import { ConfigError } from './config-error.ts';
import { storageConflicts } from './conflicts.ts';
import { correctionOf, hasDecoration } from './corrections.ts';
import type { Definition } from './definition.ts';
import { clusterOnlyWarnings, deploymentWarnings, implyListeners, unsupportedDeployment } from './deployment.ts';
import { brokerDefinitionOf } from './prefixed.ts';
import { remoteConflicts } from './remote-config.ts';
import type { ConfigLayers } from './resolve.ts';
import {
  misplacedConfigs,
  openedByVariable,
  unenforceableConfigs,
  unenforceableJvmOptions,
} from './security-checks.ts';
import { type Assignment, type ConfigSources, readAssignments, spelling } from './sources.ts';
import { explainUnknown, isKafkaOnly } from './unknown-keys.ts';
import { invalidValue, rejectionOf, splitList } from './values.ts';

const ADVERTISED = 'advertised.listeners';
const PLACEHOLDER = /\$\{[^}]*\}/;
/** A secret may hold any characters, so only the form of Kafka's config providers counts as a placeholder there. */
const PROVIDED = /\$\{\w+:[^}]+\}/;
/** A line that runs on by mistake takes the next config into its value, and that may be a secret. */
const SECRET = /(password|secret|passphrase|jaas\.config|keystore\.key)\s*[=:]/i;

function correctedLine({ key, source }: Assignment, value: string): string {
  return `${source === 'override' ? '--override ' : ''}${spelling(source, key)}=${value}`;
}

function badValue(definition: Definition, assignment: Assignment): string | undefined {
  const { key } = assignment;
  const value = assignment.value.trim();
  if (definition.type === 'password') {
    return PROVIDED.test(value) ? `${key} is a placeholder, and those are not filled in. Give the value.` : undefined;
  }
  if (SECRET.test(value)) return `The value of ${key} runs on into another config. Give each its own line.`;
  const rejection = PLACEHOLDER.test(value)
    ? invalidValue(key, value, 'Placeholders are not filled in')
    : (rejectionOf(definition, value) ??
      (hasDecoration(value) ? invalidValue(key, value, 'Quotes and comments count as part of a value') : undefined));
  if (rejection === undefined) return undefined;
  const correction = PLACEHOLDER.test(value) ? undefined : correctionOf(definition, value);
  if (correction === undefined) return rejection;
  return `${rejection.replace(/\.$/, '')}. Write: ${correctedLine(assignment, correction)}`;
}

/** Either name sets both, as in Kafka. */
function unifyNodeId(settings: Map<string, string>): ConfigError[] {
  const brokerId = Number(settings.get('broker.id') ?? -1);
  const nodeId = Number(settings.get('node.id') ?? brokerId);
  if (brokerId >= 0 && brokerId !== nodeId) {
    return [new ConfigError('broker.id', `broker.id is ${brokerId}, but node.id is ${nodeId}. Set only node.id.`)];
  }
  if (nodeId >= 0) for (const key of ['node.id', 'broker.id']) settings.set(key, String(nodeId));
  return [];
}

/** An image's address for clients goes with the image's listener, and not with others that the user has chosen. */
function isAdvertisable({ file }: ConfigLayers): boolean {
  const endpointsOf = (key: string): string[] =>
    splitList(file.get(key) ?? '').map((each) => each.toUpperCase().replace(/\/\/.*:/, ''));
  return endpointsOf(ADVERTISED).every((each) => endpointsOf('listeners').includes(each));
}

function settleListeners(settings: Map<string, string>, layers: ConfigLayers, warnings: string[]): ConfigError[] {
  try {
    const { listeners, warning } = implyListeners(layers);
    if (listeners !== undefined) settings.set('listeners', listeners);
    if (warning !== undefined) warnings.push(warning);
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

/**
 * Reads and checks the static configs. The result holds only those that Klamm acts on, secrets among them.
 * Throws one error that names every bad value.
 */
export function loadConfigs(sources: ConfigSources): { settings: ReadonlyMap<string, string>; warnings: string[] } {
  const assignments = readAssignments(sources);
  const winners = new Map(assignments.map((assignment) => [assignment.key, assignment]));
  const given = (key: string): string => winners.get(key)?.value.trim() ?? '';
  const warnings = [
    ...repeatWarnings(assignments),
    ...noEffectWarnings([...winners.values()], deploymentWarnings(given)),
    ...clusterOnlyWarnings(given, [...winners.keys()]),
  ];

  const settings = new Map<string, string>();
  const errors: ConfigError[] = [];
  for (const [key, assignment] of winners) {
    const definition = brokerDefinitionOf(key);
    if (!definition) continue;
    const rejection = badValue(definition, assignment);
    if (rejection === undefined) settings.set(key, given(key));
    else errors.push(new ConfigError(key, rejection));
  }

  // A check across configs would misjudge one whose bad value was just left out.
  const allValid = (names: RegExp): boolean => !errors.some(({ setting }) => names.test(setting));
  const layers: ConfigLayers = { broker: new Map(), cluster: new Map(), file: settings };
  if (allValid(/listener|^sasl\.|^klamm\.(first|http\.tls)|^authorizer/)) {
    if (winners.get(ADVERTISED)?.source === 'image' && !isAdvertisable(layers)) settings.delete(ADVERTISED);
    errors.push(...settleListeners(settings, layers, warnings), ...openedByVariable(assignments, layers));
  }
  if (allValid(/^log\.(dir|cleaner)/)) errors.push(...storageConflicts(layers));
  if (allValid(/remote\./)) errors.push(...remoteConflicts(layers));
  if (allValid(/^klamm\.etcd\./)) errors.push(...clusterConflicts(layers));
  errors.push(...unifyNodeId(settings), ...unsupportedDeployment(given));
  errors.push(...unenforceableConfigs(winners.values(), layers), ...unenforceableJvmOptions(sources.env));

  if (errors.length === 0) return { settings, warnings };
  const lines = errors.map(({ setting, message }) => {
    const where = winners.get(setting)?.where;
    return printable(where === undefined ? message : `${where}: ${message}`);
  });
  const heading = lines.length > 1 ? [`${lines.length} configs cannot be used.`] : [];
  throw new KlammError('KLAMM_BAD_SETTING', [...heading, ...lines].join('\n  '));
}
