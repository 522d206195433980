// Codes and messages are Kafka's, odd ones included, because its tools print them.

import { storageConflicts } from './conflicts.ts';
import type { Scope } from './definition.ts';
import { inJavaOrder } from './java-order.ts';
import { brokerValue } from './precedence.ts';
import { brokerDefinitionOf } from './prefixed.ts';
import type { ConfigLayers } from './resolve.ts';
import { explainUnknown, isKafkaOnly } from './unknown-keys.ts';
import { invalidConfig, invalidRequest, requireStorable } from './validate.ts';
import { localLimitRejection } from './validate-tiering.ts';
import { rejectionOf } from './values.ts';

export type DynamicLayer = 'broker' | 'cluster';

interface BrokerChange {
  readonly layer: DynamicLayer;
  /** The configs that the request sets or deletes. Only they are checked: Kafka may have stored any other. */
  readonly named: readonly string[];
  readonly before: ConfigLayers;
  readonly after: ConfigLayers;
}

const MIN_ISR = 'min.insync.replicas';
const NO_TOPIC: ReadonlyMap<string, string> = new Map();

function rejectScope(names: readonly string[], scope: Scope, message: string): void {
  const rejected = names.filter((name) => brokerDefinitionOf(name)?.scope === scope);
  if (rejected.length > 0) throw invalidRequest(`${message}: [${inJavaOrder(rejected).join(', ')}]`);
}

function checkValues({ layer, named, after }: BrokerChange): void {
  const names = named.filter((name) => after[layer].has(name));
  rejectScope(names, 'nowhere', 'Cannot update these configs dynamically');
  for (const name of names) {
    const definition = brokerDefinitionOf(name);
    if (!definition) {
      const lacking = `${name} is a Kafka config that has no effect in Klamm, so it cannot be set.`;
      throw invalidConfig(isKafkaOnly(name) ? lacking : explainUnknown(name));
    }
    const value = after[layer].get(name) ?? '';
    requireStorable(value);
    const rejection = rejectionOf(definition, value);
    if (rejection !== undefined) throw invalidRequest(rejection);
  }
  if (layer === 'cluster') {
    rejectScope(names, 'broker', 'Cannot update these configs at default cluster level, broker id must be specified');
  }
}

function threadRejections({ before, after }: BrokerChange): string[] {
  const step = (name: string, tooMany: string, tooFew: string): string[] => {
    const from = Number(brokerValue(name, before));
    const to = Number(brokerValue(name, after));
    if (to <= from * 2 && to >= Math.floor(from / 2)) return [];
    return [`${to > from ? tooMany : tooFew} the current value ${from}`];
  };
  const recovery = 'num.recovery.threads.per.data.dir';
  const failed = `Dynamic thread count update validation failed for ${recovery}=${brokerValue(recovery, after)}, value`;
  return [
    ...step(
      'log.cleaner.threads',
      'Log cleaner threads cannot be increased to more than double',
      'Log cleaner threads cannot be reduced to less than half',
    ),
    ...step(recovery, `${failed} should not be greater than double`, `${failed} should be at least half`),
  ];
}

function localRetentionRejections(layers: ConfigLayers): string[] {
  return ['retention.ms', 'retention.bytes'].flatMap(
    (name) => localLimitRejection(name, NO_TOPIC, layers, 'log.') ?? [],
  );
}

function checkTogether(change: BrokerChange): void {
  // A conflict that was there before must not block a change to something else.
  const firstNew = (find: (layers: ConfigLayers) => string[]): string | undefined => {
    const old = find(change.before);
    return find(change.after).find((message) => !old.includes(message));
  };
  const conflict = firstNew((layers) => storageConflicts(layers).map(({ message }) => message));
  if (conflict !== undefined) throw invalidRequest(conflict);
  const cause = threadRejections(change)[0] ?? firstNew(localRetentionRejections);
  if (cause === undefined) return;
  throw invalidRequest(
    `Invalid value org.apache.kafka.common.config.ConfigException: ${cause} for configuration Invalid dynamic configuration`,
  );
}

/** Kafka keeps one value for the whole cluster, which its choice of eligible leaders depends on. */
function checkMinIsr({ layer, named, before, after }: BrokerChange): void {
  if (layer === 'broker' && named.includes(MIN_ISR) && (after.broker.has(MIN_ISR) || !before.broker.has(MIN_ISR))) {
    throw invalidConfig(`Broker-level ${MIN_ISR} cannot be altered while ELR is enabled.`);
  }
  if (before.cluster.has(MIN_ISR) && !after.cluster.has(MIN_ISR)) {
    throw invalidConfig(`Cluster-level ${MIN_ISR} cannot be removed while ELR is enabled.`);
  }
}

export function validateBrokerChange(change: BrokerChange): void {
  checkValues(change);
  checkTogether(change);
  checkMinIsr(change);
}
