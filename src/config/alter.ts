import { type Configs, type Definition, isKlammConfig, splitList } from './definition.ts';
import { BROKER_CONFIGS } from './definitions/broker.ts';
import { GROUP_CONFIGS } from './definitions/group.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { groupConfigRejection, groupSettingsReader } from './group-configs.ts';
import { type ConfigLayers, DELETION_HOLD } from './precedence.ts';
import { STORE_ID } from './remote-marks.ts';
import {
  type ConfigEntry,
  type DynamicLayer,
  invalidConfig,
  invalidRequest,
  requireStorable,
  validateBrokerChange,
  validateTopicConfigs,
} from './validate.ts';

export interface Edit extends ConfigEntry {
  /** The operation is SET if this is absent. */
  readonly configOperation?: number;
}

export interface Alteration {
  readonly edits: readonly Edit[];
  /** As in the older AlterConfigs request, every config that is not named is deleted. */
  readonly replacesAll: boolean;
}

const SET = 0;
const DELETE = 1;
const APPEND = 2;
const SUBTRACT = 3;

/** Makes the checks that apply to every type of resource. */
export function checkEdits(edits: readonly Edit[]): void {
  if (new Set(edits.map(({ name }) => name)).size < edits.length) {
    throw invalidRequest('Error due to duplicate config keys');
  }
  const nulls = edits.filter(({ value, configOperation }) => value === null && configOperation !== DELETE);
  if (nulls.length > 0)
    throw invalidRequest(`Null value not supported for : ${nulls.map(({ name }) => name).join(', ')}`);
  for (const { configOperation = SET } of edits) {
    if (configOperation < SET || configOperation > SUBTRACT) {
      throw invalidRequest(`Unknown operations type ${configOperation}`);
    }
  }
}

function applyEdits(
  current: Configs,
  { edits, replacesAll }: Alteration,
  definitions: ReadonlyMap<string, Definition>,
  describeNonList: (name: string, operation: 'APPEND' | 'SUBTRACT') => string,
): Map<string, string> {
  // A tool that does not know Klamm's own configs must not delete them by leaving them out.
  const next = new Map([...current].filter(([name]) => !replacesAll || name === DELETION_HOLD || name === STORE_ID));
  for (const { name, value, configOperation = SET } of edits) {
    if (configOperation === DELETE || value === null) next.delete(name);
    else if (configOperation === SET) next.set(name, value);
    else {
      const appends = configOperation === APPEND;
      const definition = definitions.get(name);
      if (definition?.type !== 'list') throw invalidConfig(describeNonList(name, appends ? 'APPEND' : 'SUBTRACT'));
      // As in Kafka, a list that is not set starts from the built-in default, and not from the value it inherits.
      const items = new Set(splitList(next.get(name) ?? definition.defaultText ?? ''));
      for (const item of splitList(value)) {
        if (appends) items.add(item);
        else items.delete(item);
      }
      next.set(name, [...items].join(','));
    }
  }
  return next;
}

/** Returns the entries that turn `current` into `next`. A null value deletes a config. */
export function differences(current: Configs, next: Configs): ConfigEntry[] {
  return [...new Set([...current.keys(), ...next.keys()])]
    .filter((name) => current.get(name) !== next.get(name))
    .map((name) => ({ name, value: next.get(name) ?? null }));
}

const notAList = (name: string, operation: string): string =>
  `Can't ${operation} to key ${name} because its type is not LIST.`;

/** Returns the changes to store for a topic. Throws an ApiError if any part of the alteration is invalid. */
export function alterTopic(current: Configs, alteration: Alteration, layers: ConfigLayers): ConfigEntry[] {
  // An older Kafka may have stored names that are now unknown. They are deleted, or they would block every change.
  const known = new Map([...current].filter(([name]) => TOPIC_CONFIGS.has(name)));
  const next = applyEdits(known, alteration, TOPIC_CONFIGS, notAList);
  const entries = [...next].map(([name, value]) => ({ name, value }));
  // An unknown config of Klamm's own is hidden or comes from a later release, so only its name deletes it.
  const isSpared = (name: string): boolean =>
    isKlammConfig(name) && !TOPIC_CONFIGS.has(name) && !alteration.edits.some((edit) => edit.name === name);
  return differences(current, validateTopicConfigs(entries, layers, known)).filter(({ name }) => !isSpared(name));
}

/** Returns the changes to store for a group. Only what is named is checked, so what Kafka has stored blocks nothing. */
export function alterGroup(current: Configs, alteration: Alteration, layers: ConfigLayers): ConfigEntry[] {
  const next = applyEdits(current, alteration, GROUP_CONFIGS, notAList);
  for (const { name } of alteration.edits) {
    const value = next.get(name);
    if (value === undefined) continue;
    requireStorable(value);
    const rejection = groupConfigRejection(name, value, layers);
    if (rejection !== undefined) throw invalidConfig(rejection);
  }
  const settings = groupSettingsReader(layers)(next);
  for (const type of ['consumer', 'share'] as const) {
    const names = [`${type}.session.timeout.ms`, `${type}.heartbeat.interval.ms`];
    const isNamed = alteration.edits.some(({ name }) => names.includes(name));
    if (isNamed && settings[type].sessionMs <= settings[type].heartbeatIntervalMs) {
      throw invalidConfig(names.join(' must be greater than '));
    }
  }
  return differences(current, next);
}

/** Returns the changes to store for this broker's dynamic configs, or for the cluster's defaults. */
export function alterBroker(layer: DynamicLayer, alteration: Alteration, layers: ConfigLayers): ConfigEntry[] {
  const next = applyEdits(layers[layer], alteration, BROKER_CONFIGS, (name, operation) =>
    BROKER_CONFIGS.has(name)
      ? `Config value ${operation.toLowerCase()} is not allowed for config key: ${name}`
      : `Unknown config name: ${name}`,
  );
  const changes = differences(layers[layer], next);
  const named = alteration.edits.map(({ name }) => name);
  validateBrokerChange({ layer, named, before: layers, after: { ...layers, [layer]: next } });
  return changes;
}
