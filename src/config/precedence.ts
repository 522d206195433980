import { assert, KlammError } from '../platform/errors.ts';
import {
  type BrokerDefinition,
  type Configs,
  type Definition,
  parseValue,
  rejectionOf,
  toList,
  toNumber,
  toText,
  unlimitedIfNegative,
  type Value,
} from './definition.ts';
import { type BrokerConfigName, brokerDefinitionOf } from './definitions/broker.ts';
import { NOT_FOR_INTERNAL_TOPICS, TOPIC_CONFIGS } from './definitions/topic.ts';
import { hasPlaceholder, PROVIDERS } from './providers.ts';

/** The broker's configs as text, from the highest precedence down. */
export interface ConfigLayers {
  /** This broker's dynamic configs. */
  readonly broker: Configs;
  /** The cluster's dynamic defaults. */
  readonly cluster: Configs;
  /** The static configs, from `loadConfigs`. */
  readonly file: Configs;
  /** These are the other brokers' layers, by node id. Their files hold only the configs that delete data. */
  readonly peers?: ReadonlyMap<number, ConfigLayers>;
  /** These brokers of the cluster have published no file, as those of an earlier release do not. */
  readonly earlierBrokerIds?: readonly number[];
}

/** The layers of a broker whose metadata has not been read, or has no dynamic configs. */
export function staticLayers(file: Configs): ConfigLayers {
  return { broker: new Map(), cluster: new Map(), file };
}

/** The layers without the defaults that internal topics are exempt from. */
export function internalTopicLayers(layers: ConfigLayers): ConfigLayers {
  const exempt = NOT_FOR_INTERNAL_TOPICS.flatMap((name) => TOPIC_CONFIGS.get(name)?.synonyms ?? []);
  const without = (layer: Configs): Configs => new Map([...layer].filter(([name]) => !exempt.includes(name)));
  return { ...layers, broker: without(layers.broker), cluster: without(layers.cluster), file: without(layers.file) };
}

const MINUTE_MS = 60_000n;
const HOUR_MS = 3_600_000n;

/** Returns the milliseconds in a synonym's unit, if that unit is hours or minutes. */
export function unitMsOf(synonym: string): bigint | undefined {
  if (synonym.endsWith('.hours')) return HOUR_MS;
  return synonym.endsWith('.minutes') ? MINUTE_MS : undefined;
}

/** Bounds are not checked, because a value that an older Kafka stored outside today's bounds still applies. */
function parseStored({ name, type }: Definition, text: string | null): Value | null {
  if (text === null) return null;
  const value = parseValue(type, text);
  if (value !== undefined) return value;
  throw new KlammError('KLAMM_BAD_SETTING', `The stored value of ${name}, "${text}", is not of type ${type}.`);
}

/** Like Kafka, this passes over a stored dynamic value that could not have been set. */
function dynamicText(definition: BrokerDefinition, layer: Configs, file: Configs): string | undefined {
  const text = layer.get(definition.name);
  if (text === undefined || definition.scope === 'nowhere') return undefined;
  // Kafka would fill in a stored placeholder, which lets a client choose what the broker reads.
  if ((layer.has(PROVIDERS) || file.has(PROVIDERS)) && hasPlaceholder(text)) return undefined;
  return rejectionOf(definition, text) === undefined ? text : undefined;
}

/** With these defaults, acks=all survives the loss of any one broker, and writes go on without that broker. */
const CLUSTER_DEFAULTS: Configs = new Map([
  ['default.replication.factor', '3'],
  ['min.insync.replicas', '2'],
]);

export function defaultTextOf({ name, defaultText }: Definition, layers: ConfigLayers): string | null {
  return (layers.file.get('klamm.etcd.endpoints') ? CLUSTER_DEFAULTS.get(name) : undefined) ?? defaultText;
}

/** Returns this broker's dynamic value, or else the cluster's, the static value or the default. */
export function brokerValue(name: string, layers: ConfigLayers): Value | null {
  const definition = brokerDefinitionOf(name);
  assert(definition, `${name} is a broker config`);
  const text =
    dynamicText(definition, layers.broker, layers.file) ??
    (definition.scope === 'broker' ? undefined : dynamicText(definition, layers.cluster, layers.file)) ??
    layers.file.get(name);
  return parseStored(definition, text ?? defaultTextOf(definition, layers));
}

/** Reads the broker's configs by their types. Empty text counts as not set. */
export function brokerReader(layers: ConfigLayers) {
  const value = (name: BrokerConfigName): Value | null => brokerValue(name, layers);
  return {
    value,
    number: (name: BrokerConfigName): number => toNumber(value(name)),
    text: (name: BrokerConfigName): string | undefined => toText(value(name)),
    isOn: (name: BrokerConfigName): boolean => value(name) === true,
  };
}

/** Warns of each static config that a stored dynamic config overrides with another value. */
export function overriddenWarnings(layers: ConfigLayers): string[] {
  const alone = staticLayers(layers.file);
  return [...layers.file].flatMap(([name, text]) => {
    const value = String(brokerValue(name, layers));
    if (value === String(brokerValue(name, alone))) return [];
    const isHidden = toList(brokerValue('klamm.hidden.configs', layers)).includes(name);
    if (isHidden || brokerDefinitionOf(name)?.type === 'password') {
      return [`${name} has no effect: it is set dynamically to another value. Change that with kafka-configs.`];
    }
    return [`${name}=${text} has no effect: it is set dynamically to ${value}. Change that with kafka-configs.`];
  });
}

/** Returns the topic's own value, or else the default that the brokers agree on. */
export function topicValue(name: string, topic: Configs, layers: ConfigLayers): Value | null {
  const definition = TOPIC_CONFIGS.get(name);
  assert(definition, `${name} is a topic config`);
  const own = topic.get(name);
  return own === undefined ? agreedValue(name, layers) : parseStored(definition, own);
}

/** A broker config or topic default that deletes data gets the value that keeps most among all brokers. */
export function agreedValue(name: string, layers: ConfigLayers): Value | null {
  const keepsMore = KEEPS_MORE.get(name);
  const own = valueOnBroker(name, layers);
  if (!keepsMore || !layers.peers || own === null) return own;
  return [...layers.peers.values()].reduce((value, peer) => keepsMore(value, valueOnBroker(name, peer) ?? value), own);
}

/** Warns of each config that deletes data and on which the brokers differ. */
export function disagreementWarnings(layers: ConfigLayers): string[] {
  return [...KEEPS_MORE.keys()].flatMap((name) => {
    const textOn = (each: ConfigLayers): string => [valueOnBroker(name, each)].flat().toSorted().join();
    const others = [...(layers.peers ?? [])].filter(([, peer]) => textOn(peer) !== textOn(layers));
    if (others.length === 0) return [];
    const theirs = others.map(([id, peer]) => `${textOn(peer)} on broker ${id}`).join(', ');
    const agreed = String(agreedValue(name, layers)) || 'empty';
    return [`${name} is ${textOn(layers)} on this broker, but ${theirs}. Until they agree it is ${agreed} on all.`];
  });
}

/** A topic config takes the value of its first synonym that has one, or else its default. */
function valueOnBroker(name: string, layers: ConfigLayers): Value | null {
  const definition = TOPIC_CONFIGS.get(name);
  if (!definition) return brokerValue(name, layers);
  for (const synonym of definition.synonyms) {
    const value = brokerValue(synonym, layers);
    if (value === null) continue;
    if (typeof value !== 'bigint') return value;
    return name === 'retention.ms' && value < 0n ? -1n : value * (unitMsOf(synonym) ?? 1n);
  }
  return parseStored(definition, definition.defaultText);
}

/** A restore sets this for the whole cluster, since the restored configs may keep less data than the lost ones. */
export const DELETION_HOLD = 'klamm.deletion.hold';

export function isDeletionHeld(layers: ConfigLayers): boolean {
  return brokerValue(DELETION_HOLD, layers) === true;
}

// Some broker configs delete data. Replicas copy each other's deletions, so in a cluster each of these configs has the
// value that keeps most among all registered brokers, up or down. A shorter retention thus begins when the last broker
// has it.

type Choice = (a: Value, b: Value) => Value;

const larger: Choice = (a, b) => (unlimitedIfNegative(toNumber(b)) > unlimitedIfNegative(toNumber(a)) ? b : a);
const both: Choice = (a, b) => a === true && b === true;
const common: Choice = (a, b) => toList(a).filter((item) => toList(b).includes(item));

/** Topic config names are used where they exist. `local.retention.*` is left out, since it deletes only copies. */
const KEEPS_MORE: ReadonlyMap<string, Choice> = new Map([
  ['cleanup.policy', common],
  ['delete.retention.ms', larger],
  ['delete.topic.enable', both],
  ['klamm.log.dir.max.bytes', larger],
  ['klamm.retention.max.ms', larger],
  ['min.compaction.lag.ms', larger],
  ['offsets.retention.minutes', larger],
  ['retention.bytes', larger],
  ['retention.ms', larger],
  ['transactional.id.expiration.ms', larger],
  ['unclean.leader.election.enable', both],
]);

/** Returns the configs in a broker's file that delete data, which the other brokers must know. */
export function deletingPartOf(file: Configs): [string, string][] {
  return [...KEEPS_MORE.keys()]
    .flatMap((name) => TOPIC_CONFIGS.get(name)?.synonyms ?? [name])
    .flatMap((name) => (file.has(name) ? [[name, file.get(name)] as [string, string]] : []));
}
