import { loadPackage } from '../platform/lazy.ts';
import { BROKER_CONFIGS } from './definitions/broker.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { kafkaOnlyNames } from './kafka-names.ts';
import { brokerDefinitionOf } from './prefixed.ts';

/** Kafka hands configs under these prefixes to a listener or a plugin. */
const KAFKA_PREFIX = /^(listener\.name|config\.providers|rsm\.config|rlmm\.config|zookeeper)\./;
const REPLACED_BY_LISTENERS = /^(advertised\.)?(port|host\.name)$/;
const MAX_NAME_LENGTH = 100;
/** A name with more than this share of its characters changed is another name, not a slip. */
const MAX_SLIP_RATIO = 0.35;

/** Listeners are named in capitals everywhere but in a config's name. */
function hasListenerInCapitals(key: string): boolean {
  return /^listener\.name\..*[A-Z]/.test(key) && brokerDefinitionOf(key.toLowerCase()) !== undefined;
}

/** A config of Kafka's broker that has no meaning in Klamm. */
export function isKafkaOnly(key: string): boolean {
  if (BROKER_CONFIGS.has(key) || hasListenerInCapitals(key)) return false;
  return kafkaOnlyNames().has(key) || KAFKA_PREFIX.test(key);
}

/** The broker config that this one is most likely a slip for. */
export function nearestBrokerConfig(key: string): string | undefined {
  if (key.length > MAX_NAME_LENGTH) return undefined;
  const { closest, distance } = loadPackage<typeof import('fastest-levenshtein')>('fastest-levenshtein');
  // Other images and frameworks put these prefixes before Kafka's names.
  const plain = key
    .toLowerCase()
    .replace(/[_-]/g, '.')
    .replace(/^(kafka\.)?(cfg\.)?/, '');
  const nearest = closest(plain, [...BROKER_CONFIGS.keys(), ...kafkaOnlyNames(), ...TOPIC_CONFIGS.keys()]);
  if (distance(plain, nearest) > plain.length * MAX_SLIP_RATIO) return undefined;
  const topicConfig = TOPIC_CONFIGS.get(nearest);
  return topicConfig ? topicConfig.synonyms[0] : nearest;
}

/** For a key that is no broker's config: a sentence on what it is, and one on what to use. `spell` writes a name. */
export function explainUnknown(key: string, spell: (name: string) => string = String): string {
  if (hasListenerInCapitals(key)) return `${key} has no effect. Write it in lower case: ${spell(key.toLowerCase())}.`;
  const topicConfig = TOPIC_CONFIGS.get(key);
  if (topicConfig) {
    const [synonym] = topicConfig.synonyms;
    const advice = synonym === undefined ? 'Set it on the topic.' : `For every topic, set ${spell(synonym)}.`;
    return `${key} is a topic config, and has no effect on a broker. ${advice}`;
  }
  if (REPLACED_BY_LISTENERS.test(key))
    return `${key} is no longer a config, and has no effect. Use ${spell(key.startsWith('advertised') ? 'advertised.listeners' : 'listeners')}.`;
  const nearest = key.startsWith('klamm.') ? undefined : nearestBrokerConfig(key);
  if (nearest !== undefined) return `${key} is not a config, and has no effect. Did you mean ${spell(nearest)}?`;
  // A stray line may be part of a key or a password, so only what is shaped like a name is repeated.
  const shown = key.length <= MAX_NAME_LENGTH && /^[a-z][a-z\d_-]*(\.[a-z\d_-]+)+$/.test(key) ? key : 'This';
  return `${shown} is not a config, and has no effect.`;
}
