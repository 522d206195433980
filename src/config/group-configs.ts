// The values of one group's configs, and the checks of a change to them.

import { type Configs, parseValue, rejectionOf, type Value } from './definition.ts';
import { GROUP_CONFIGS, type GroupConfigName, type GroupDefinition } from './definitions/group.ts';
import { brokerValue, type ConfigLayers } from './precedence.ts';

export const DEAD_LETTER_TOPIC = 'errors.deadletterqueue.topic.name';
export const TAKES_DEAD_LETTERS = 'errors.deadletterqueue.group.enable';
const DEAD_LETTER_PREFIX = `${DEAD_LETTER_TOPIC}.prefix`;

function boundsOf({ min, max }: NonNullable<GroupDefinition['broker']>, layers: ConfigLayers): [number, number] {
  return [Number(brokerValue(min, layers)), Number(brokerValue(max, layers))];
}

/** Returns the group's own value, or else the broker's. As in Kafka, bounds that have changed since still bind it. */
export function groupValue(
  { name, type, defaultText, broker }: GroupDefinition,
  own: Configs,
  layers: ConfigLayers,
): Value {
  const text = own.get(name);
  const value = text === undefined ? undefined : parseValue(type, text);
  if (!broker) return value ?? (parseValue(type, defaultText ?? '') as Value);
  if (value === undefined) return brokerValue(broker.usual, layers) as Value;
  const [min, max] = boundsOf(broker, layers);
  return BigInt(Math.max(min, Math.min(max, Number(value))));
}

function readSettings(own: Configs, layers: ConfigLayers) {
  const value = (name: GroupConfigName): Value => groupValue(GROUP_CONFIGS.get(name) as GroupDefinition, own, layers);
  const timesOf = (type: 'consumer' | 'share') => ({
    sessionMs: Number(value(`${type}.session.timeout.ms`)),
    heartbeatIntervalMs: Number(value(`${type}.heartbeat.interval.ms`)),
    assignmentIntervalMs: Number(value(`${type}.assignment.interval.ms`)),
  });
  return {
    consumer: timesOf('consumer'),
    share: timesOf('share'),
    lockMs: Number(value('share.record.lock.duration.ms')),
    deliveryLimit: Number(value('share.delivery.count.limit')),
    maxLocks: Number(value('share.partition.max.record.locks')),
    reset: String(value('share.auto.offset.reset')),
    readsCommitted: value('share.isolation.level') === 'read_committed',
    mayRenew: value('share.renew.acknowledge.enable') === true,
    deadLetterTopic: String(value(DEAD_LETTER_TOPIC)),
    copiesDeadLetters: value('errors.deadletterqueue.copy.record.enable') === true,
  };
}

export type GroupSettings = Readonly<ReturnType<typeof readSettings>>;

/** Makes a reader that parses each map of configs once. The broker's part cannot change while it runs. */
export function groupSettingsReader(layers: ConfigLayers): (own: Configs) => GroupSettings {
  const known = new WeakMap<Configs, GroupSettings>();
  return (own) => {
    if (!known.has(own)) known.set(own, readSettings(own, layers));
    return known.get(own) as GroupSettings;
  };
}

/** Returns why a topic of this name cannot take dead letters, if it cannot. */
export function deadLetterNameFault(topic: string, layers: ConfigLayers): string | undefined {
  if (topic.startsWith('__')) return "DLQ topic name must not start with '__'";
  const prefix = String(brokerValue(DEAD_LETTER_PREFIX, layers));
  return topic.startsWith(prefix)
    ? undefined
    : `DLQ topic name must start with '${prefix}', which is ${DEAD_LETTER_PREFIX}`;
}

/** Returns a message if a group may not be given this config. */
export function groupConfigRejection(name: string, text: string, layers: ConfigLayers): string | undefined {
  const definition = GROUP_CONFIGS.get(name);
  if (name.startsWith('streams.')) return `${name} is for groups of the streams protocol, which Klamm does not serve.`;
  if (/^(consumer|share)\.assignor\.offload\.enable$/.test(name))
    return `${name} cannot be set: Klamm computes each assignment in the heartbeat that needs it.`;
  if (!definition) return `Unknown group config name: ${name}`;
  const rejection = rejectionOf(definition, text);
  if (rejection !== undefined) return rejection;
  const nameFault = name === DEAD_LETTER_TOPIC && text.trim() ? deadLetterNameFault(text.trim(), layers) : undefined;
  if (nameFault) return `${name}: ${nameFault}`;
  if (!definition.broker) return undefined;
  const [min, max] = boundsOf(definition.broker, layers);
  return Number(text) < min || Number(text) > max
    ? `${name} must be in the range ${min} to ${max} inclusive.`
    : undefined;
}
