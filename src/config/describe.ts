import { lazy } from '../platform/lazy.ts';
import {
  type BrokerDefinition,
  type Configs,
  type ConfigType,
  type Definition,
  isKlammConfig,
  printValue,
  splitList,
  type TopicDefinition,
  type Value,
} from './definition.ts';
import { BROKER_CONFIGS, brokerDefinitionOf } from './definitions/broker.ts';
import { GROUP_CONFIGS } from './definitions/group.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { groupValue } from './group-configs.ts';
import { inJavaOrder } from './java-order.ts';
import { brokerValue, type ConfigLayers, defaultTextOf, topicValue, unitMsOf } from './precedence.ts';

interface Synonym {
  name: string;
  value: string | null;
  source: number;
}

export type DescribedConfig = ReturnType<typeof entry>;

const Source = { topic: 1, broker: 2, cluster: 3, file: 4, default: 5, group: 8 } as const;
const TYPE_CODES: Record<ConfigType, number> = {
  boolean: 1,
  string: 2,
  int: 3,
  long: 5,
  double: 6,
  list: 7,
  password: 9,
};
const UNKNOWN_TYPE = 0;

/** Kafka lists the internal configs first. */
function inKafkaOrder<T extends Definition>(all: readonly T[]): T[] {
  const definitions = new Map(all.map((definition) => [definition.name, definition]));
  const names = inJavaOrder(all.filter(({ internal }) => !internal).map(({ name }) => name));
  return [...all.filter(({ internal }) => internal), ...names.flatMap((name) => definitions.get(name) ?? [])];
}

/** Klamm's own configs come last, since the number of names decides the order of Kafka's. */
const topicOrder = lazy(() => {
  const all = [...TOPIC_CONFIGS.values()];
  const own = all.filter(({ name }) => isKlammConfig(name));
  return [...inKafkaOrder(all.filter((definition) => !own.includes(definition))), ...own];
});
const brokerOrder = lazy(() => inKafkaOrder([...BROKER_CONFIGS.values()]));

/** Returns a broker config together with its synonyms, in order of precedence. */
function familyOf(name: string): readonly string[] {
  return topicOrder().find(({ synonyms }) => synonyms.includes(name))?.synonyms ?? [name];
}

/**
 * Lists every value that the family has, as it was written, from the highest precedence down. Kafka's list begins at
 * the first value of `name` itself, so it is empty for `log.retention.ms` when only the hours are set.
 */
function synonymsOf(name: string, family: readonly string[], layers: ConfigLayers): Synonym[] {
  const all = (['broker', 'cluster', 'file', 'default'] as const).flatMap((layer) =>
    family.flatMap((member) => {
      const definition = BROKER_CONFIGS.get(member);
      const value = layer === 'default' ? definition && defaultTextOf(definition, layers) : layers[layer].get(member);
      return typeof value === 'string' ? [{ name: member, value, source: Source[layer] }] : [];
    }),
  );
  const first = all.findIndex((synonym) => synonym.name === name);
  return first < 0 ? [] : all.slice(first);
}

function entry(definition: Definition, value: string | null, synonyms: Synonym[], readOnly: boolean, isHidden = false) {
  const isSensitive = isHidden || definition.type === 'password';
  return {
    name: definition.name,
    value: isSensitive ? null : value,
    readOnly,
    configSource: synonyms[0]?.source ?? Source.default,
    isSensitive,
    synonyms: isSensitive ? synonyms.map((synonym) => ({ ...synonym, value: null })) : synonyms,
    configType: TYPE_CODES[definition.type],
    documentation: definition.summary,
  };
}

/** A config that only Kafka knows is listed so that it can be deleted. Its value may be a secret. */
function foreignEntry(name: string, source: number): DescribedConfig {
  return {
    name,
    value: null,
    readOnly: false,
    configSource: source,
    isSensitive: true,
    synonyms: [{ name, value: null, source }],
    configType: UNKNOWN_TYPE,
    documentation: 'Has no effect in Klamm.',
  };
}

function printed(value: Value | null): string | null {
  return value === null ? null : printValue(value);
}

/** Layers never change, so all topics share the entries for what they do not set. */
const inheritedEntries = new WeakMap<ConfigLayers, Map<Definition, DescribedConfig>>();

/**
 * The entries are in the order of DescribeConfigs. CreateTopics sorts them by name.
 *
 * A `klamm.` config is listed only if the topic sets it or `named` asks for it. MirrorMaker 2 copies inherited values
 * too, and Kafka rejects a name that it does not know.
 */
export function describeTopicConfigs(
  topic: Configs,
  layers: ConfigLayers,
  named?: ReadonlySet<string>,
): DescribedConfig[] {
  const inherited = inheritedEntries.get(layers) ?? new Map<Definition, DescribedConfig>();
  inheritedEntries.set(layers, inherited);
  const describe = (definition: TopicDefinition): DescribedConfig => {
    const { name, synonyms: family } = definition;
    const value = printed(topicValue(name, topic, layers));
    const own = topic.has(name) ? [{ name, value, source: Source.topic }] : [];
    const synonyms = family[0] === undefined ? [] : synonymsOf(family[0], family, layers);
    return entry(definition, value, [...own, ...synonyms], false);
  };
  return topicOrder()
    .filter(({ name, internal }) => topic.has(name) || (isKlammConfig(name) ? named?.has(name) : !internal))
    .map((definition) => {
      if (topic.has(definition.name)) return describe(definition);
      const known = inherited.get(definition) ?? describe(definition);
      inherited.set(definition, known);
      return known;
    });
}

export function describeGroupConfigs(group: Configs, layers: ConfigLayers): DescribedConfig[] {
  const known = inKafkaOrder([...GROUP_CONFIGS.values()]).map((definition) => {
    const { name, broker, defaultText } = definition;
    const value = printValue(groupValue(definition, group, layers));
    const own = group.has(name) ? [{ name, value, source: Source.group }] : [];
    const inherited = broker
      ? synonymsOf(broker.usual, [broker.usual], layers)
      : [{ name, value: defaultText, source: Source.default }];
    return entry(definition, value, [...own, ...inherited], false);
  });
  const others = [...group.keys()].filter((name) => !GROUP_CONFIGS.has(name));
  return [...known, ...others.map((name) => foreignEntry(name, Source.group))];
}

function describeBrokerConfig(definition: BrokerDefinition, layers: ConfigLayers): DescribedConfig {
  const { name } = definition;
  const family = familyOf(name);
  // Once a time is set dynamically, Kafka shows the defaults of its hours and minutes.
  const superseded = unitMsOf(name) && family.some((member) => layers.broker.has(member) || layers.cluster.has(member));
  const value = superseded ? definition.defaultText : printed(brokerValue(name, layers));
  const isHidden = splitList(layers.file.get('klamm.hidden.configs') ?? '').includes(name);
  return entry(definition, value, synonymsOf(name, family, layers), definition.scope === 'nowhere', isHidden);
}

export function describeBrokerConfigs(layers: ConfigLayers): DescribedConfig[] {
  const { broker, cluster, file } = layers;
  const others = [...new Set([...broker.keys(), ...cluster.keys(), ...file.keys()])]
    .filter((name) => !BROKER_CONFIGS.has(name))
    .map((name) => {
      const prefixed = brokerDefinitionOf(name);
      if (prefixed) return describeBrokerConfig(prefixed, layers);
      return foreignEntry(name, broker.has(name) ? Source.broker : Source.cluster);
    });
  const known = brokerOrder()
    .filter(({ name, internal }) => !internal || file.has(name))
    .map((definition) => describeBrokerConfig(definition, layers));
  return [...others, ...known];
}

/** Describes only the cluster defaults that have been set, as they were written. */
export function describeClusterConfigs({ cluster }: ConfigLayers): DescribedConfig[] {
  return inJavaOrder([...cluster.keys()]).map((name) => {
    const definition = brokerDefinitionOf(name);
    if (!definition) return foreignEntry(name, Source.cluster);
    const value = cluster.get(name) ?? null;
    return entry(definition, value, [{ name, value, source: Source.cluster }], definition.scope === 'nowhere');
  });
}
