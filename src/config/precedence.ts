import { assert, KlammError } from '../platform/errors.ts';
import { type BrokerDefinition, type Definition, rejectionOf } from './definition.ts';
import { brokerDefinitionOf } from './definitions/broker.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { parseValue, toList, toNumber, unlimitedIfNegative, type Value } from './values.ts';

/** The broker's configs as text, from the highest precedence down. */
export interface ConfigLayers {
  /** This broker's dynamic configs. */
  readonly broker: ReadonlyMap<string, string>;
  /** The cluster's dynamic defaults. */
  readonly cluster: ReadonlyMap<string, string>;
  /** The static configs, from `loadConfigs`. */
  readonly file: ReadonlyMap<string, string>;
  /** In a cluster, those of the other brokers by node id. Of their files it has only the configs that delete. */
  readonly peers?: ReadonlyMap<number, ConfigLayers>;
}

const MINUTE_MS = 60_000n;
const HOUR_MS = 3_600_000n;

/** What a synonym's value is multiplied by to give milliseconds, if it is in another unit. */
export function unitMsOf(synonym: string): bigint | undefined {
  if (synonym.endsWith('.hours')) return HOUR_MS;
  return synonym.endsWith('.minutes') ? MINUTE_MS : undefined;
}

/** Bounds are not checked: an older Kafka may have stored a value outside today's, and it still means what it says. */
function parseStored({ name, type }: Definition, text: string | null): Value | null {
  if (text === null) return null;
  const value = parseValue(type, text);
  if (value !== undefined) return value;
  throw new KlammError('KLAMM_BAD_SETTING', `The stored value of ${name}, "${text}", is not of type ${type}.`);
}

/** Like Kafka, this passes over a stored dynamic value that could not have been set. */
function dynamicText(definition: BrokerDefinition, layer: ReadonlyMap<string, string>): string | undefined {
  const text = layer.get(definition.name);
  if (text === undefined || definition.scope === 'nowhere') return undefined;
  return rejectionOf(definition, text) === undefined ? text : undefined;
}

/** A write with acks=all then survives the loss of any one broker, and writes go on without that broker. */
const CLUSTER_DEFAULTS: ReadonlyMap<string, string> = new Map([
  ['default.replication.factor', '3'],
  ['min.insync.replicas', '2'],
]);

export function defaultTextOf({ name, defaultText }: Definition, layers: ConfigLayers): string | null {
  return (layers.file.get('klamm.etcd.endpoints') ? CLUSTER_DEFAULTS.get(name) : undefined) ?? defaultText;
}

/** This broker's dynamic value, or the cluster's, or the static one, or the default. */
export function brokerValue(name: string, layers: ConfigLayers): Value | null {
  const definition = brokerDefinitionOf(name);
  assert(definition, `${name} is a broker config`);
  const text =
    dynamicText(definition, layers.broker) ??
    (definition.scope === 'broker' ? undefined : dynamicText(definition, layers.cluster)) ??
    layers.file.get(name);
  return parseStored(definition, text ?? defaultTextOf(definition, layers));
}

/** A warning for each static config that a stored dynamic one overrides with another value. */
export function overriddenWarnings(layers: ConfigLayers): string[] {
  const alone: ConfigLayers = { broker: new Map(), cluster: new Map(), file: layers.file };
  return [...layers.file].flatMap(([name, text]) => {
    const value = String(brokerValue(name, layers));
    if (value === String(brokerValue(name, alone))) return [];
    if (brokerDefinitionOf(name)?.type === 'password') {
      return [`${name} has no effect: it is set dynamically to another value. Change that with kafka-configs.`];
    }
    return [`${name}=${text} has no effect: it is set dynamically to ${value}. Change that with kafka-configs.`];
  });
}

/** The topic's own value, or else the one that the brokers give it. */
export function topicValue(name: string, topic: ReadonlyMap<string, string>, layers: ConfigLayers): Value | null {
  const definition = TOPIC_CONFIGS.get(name);
  assert(definition, `${name} is a topic config`);
  const own = topic.get(name);
  return own === undefined ? agreedValue(name, layers) : parseStored(definition, own);
}

/**
 * For a broker config, or a topic config's default. One that deletes has the value that keeps most among the brokers.
 */
export function agreedValue(name: string, layers: ConfigLayers): Value | null {
  const keepsMore = KEEPS_MORE.get(name);
  const own = valueOnBroker(name, layers);
  if (!keepsMore || !layers.peers || own === null) return own;
  return [...layers.peers.values()].reduce((value, peer) => keepsMore(value, valueOnBroker(name, peer) ?? value), own);
}

/** A warning for each config that deletes, and on which the brokers differ. */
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

/** For a topic config, that is the value of its first synonym that has one, or the default. */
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

/** A restore sets it for the whole cluster, since the configs that it brings back may keep less than those it lost. */
export const DELETION_HOLD = 'klamm.deletion.hold';

export function isDeletionHeld(layers: ConfigLayers): boolean {
  return brokerValue(DELETION_HOLD, layers) === true;
}

// The broker configs that delete. Replicas copy each other's deletions, so in a cluster each of these has the value
// that keeps most among all registered brokers, be they up or down. A shorter retention thus begins when the last has
// it.

type Choice = (a: Value, b: Value) => Value;

const larger: Choice = (a, b) => (unlimitedIfNegative(toNumber(b)) > unlimitedIfNegative(toNumber(a)) ? b : a);
const both: Choice = (a, b) => a === true && b === true;
const common: Choice = (a, b) => toList(a).filter((item) => toList(b).includes(item));

/** By the topic config's name where there is one. `local.retention.*` is left out, since it deletes only copies. */
const KEEPS_MORE: ReadonlyMap<string, Choice> = new Map([
  ['cleanup.policy', common],
  ['delete.retention.ms', larger],
  ['delete.topic.enable', both],
  ['min.compaction.lag.ms', larger],
  ['offsets.retention.minutes', larger],
  ['retention.bytes', larger],
  ['retention.ms', larger],
  ['transactional.id.expiration.ms', larger],
  ['unclean.leader.election.enable', both],
]);

/** The part of a broker's file that the others must know. */
export function deletingPartOf(file: ReadonlyMap<string, string>): [string, string][] {
  return [...KEEPS_MORE.keys()]
    .flatMap((name) => TOPIC_CONFIGS.get(name)?.synonyms ?? [name])
    .flatMap((name) => (file.has(name) ? [[name, file.get(name)] as [string, string]] : []));
}
