import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { storageConflicts } from './broker-config.ts';
import { type Configs, invalidValue, rejectionOf, type Scope, toList } from './definition.ts';
import { brokerDefinitionOf } from './definitions/broker.ts';
import { NOT_FOR_INTERNAL_TOPICS, TOPIC_CONFIGS } from './definitions/topic.ts';
import { inJavaOrder } from './java-order.ts';
import { brokerValue, type ConfigLayers, topicValue } from './precedence.ts';
import { hasPlaceholder } from './providers.ts';
import { hasRemoteStorage } from './remote-config.ts';
import { upgradeRejection } from './retention-groups.ts';
import { explainUnknown, isKafkaOnly } from './unknown-keys.ts';

export interface ConfigEntry {
  readonly name: string;
  readonly value: string | null;
}

/** A metadata record holds a value as a string with a 16-bit length. */
const MAX_VALUE_BYTES = 32_767;

export function invalidConfig(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_CONFIG, message);
}

export function invalidRequest(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REQUEST, message);
}

export function requireStorable(value: string): void {
  if (Buffer.byteLength(value) <= MAX_VALUE_BYTES) return;
  throw invalidConfig(
    `The configuration value cannot be added because it exceeds the maximum value size of ${MAX_VALUE_BYTES} bytes.`,
  );
}

function checkTopicConflicts(before: Configs, topic: Configs, layers: ConfigLayers): void {
  const minLagMs = topicValue('min.compaction.lag.ms', topic, layers) ?? 0n;
  const maxLagMs = topicValue('max.compaction.lag.ms', topic, layers) ?? 0n;
  if (minLagMs > maxLagMs) {
    throw invalidConfig(
      `conflict topic config setting min.compaction.lag.ms (${minLagMs}) > max.compaction.lag.ms (${maxLagMs})`,
    );
  }
  const rejection = tieringRejection(before, topic, layers) ?? upgradeRejection(before, topic, layers.earlierBrokerIds);
  if (rejection !== undefined) throw invalidConfig(rejection);
}

/** Checks all of a topic's own configs, and returns them as they are to be stored. A name's last value wins. */
export function validateTopicConfigs(
  entries: readonly ConfigEntry[],
  layers: ConfigLayers,
  before: Configs = new Map(),
): Map<string, string> {
  const topic = new Map<string, string>();
  const nulls: string[] = [];
  for (const { name, value } of entries) {
    if (value === null) nulls.push(name);
    else topic.set(name, value);
  }
  if (nulls.length > 0) throw invalidConfig(`Null value not supported for topic configs: ${nulls.sort().join(',')}`);
  for (const [name, value] of topic) {
    requireStorable(value);
    if (!TOPIC_CONFIGS.has(name)) throw invalidConfig(`Unknown topic config name: ${name}`);
  }
  for (const [name, definition] of TOPIC_CONFIGS) {
    const value = topic.get(name);
    const rejection = value === undefined ? undefined : rejectionOf(definition, value);
    if (rejection !== undefined) throw invalidConfig(rejection);
  }
  checkTopicConflicts(before, topic, layers);
  return topic;
}

/** `entries` are about to be set on the internal topic `topic`. */
export function checkInternalTopicConfigs(topic: string, entries: readonly ConfigEntry[]): void {
  const barred = entries.find(({ name, value }) => value !== null && NOT_FOR_INTERNAL_TOPICS.includes(name));
  if (!barred) return;
  throw invalidConfig(
    `${barred.name} cannot be set on ${topic}. Internal topics are exempt, since the broker's own state is in them.`,
  );
}

// The checks for tiering use Kafka's order and messages, because Kafka's tools print them.

const LIMITS = ['retention.bytes', 'retention.ms'];

function limitsOf(name: string, topic: Configs, layers: ConfigLayers): { local: bigint; total: bigint } {
  return {
    local: BigInt(String(topicValue(`local.${name}`, topic, layers))),
    total: BigInt(String(topicValue(name, topic, layers))),
  };
}

/** Returns a message if the local retention limit exceeds the total one. `prefix` is `log.` for a broker's configs. */
function localLimitRejection(name: string, topic: Configs, layers: ConfigLayers, prefix = ''): string | undefined {
  const { local, total } = limitsOf(name, topic, layers);
  if (total < 0n || (local !== -1n && local <= total)) return undefined;
  const reason =
    local === -1n
      ? `Value must not be -1 as ${prefix}${name} value is set as ${total}.`
      : `Value must not be more than ${prefix}${name} property value: ${total}`;
  return invalidValue(`${prefix}local.${name}`, String(local), reason);
}

/** Returns a message if an upload would wait beyond the local retention limit `name`. */
function copyLagRejection(name: string, topic: Configs, layers: ConfigLayers, prefix = ''): string | undefined {
  const { local, total } = limitsOf(name, topic, layers);
  const lagName = name.replace('retention', 'remote.copy.lag');
  const [lag, limit] = [BigInt(String(topicValue(lagName, topic, layers))), local === -2n ? total : local];
  if (limit < 0n || lag <= limit) return undefined;
  return invalidValue(
    prefix + lagName,
    String(lag),
    `Value must not exceed ${prefix}local.${name} (effective value: ${limit})`,
  );
}

/** Returns a message if a topic may not go from the configs `before` to `topic`. */
function tieringRejection(before: Configs, topic: Configs, layers: ConfigLayers): string | undefined {
  const isOn = (name: string, configs = topic): boolean => topicValue(name, configs, layers) === true;
  if (!isOn('remote.storage.enable')) {
    if (!isOn('remote.storage.enable', before) || isOn('remote.log.delete.on.disable')) return undefined;
    return 'It is invalid to disable remote storage without deleting remote data. If you want to keep the remote data and turn to read only, please set `remote.storage.enable=true,remote.log.copy.disable=true`. If you want to disable remote storage and delete all remote data, please set `remote.storage.enable=false,remote.log.delete.on.disable=true`.';
  }
  if (!hasRemoteStorage(layers)) {
    return 'Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log storage.';
  }
  if (!topic.has('cleanup.policy') && toList(topicValue('cleanup.policy', topic, layers)).includes('compact')) {
    return "The broker's log.cleanup.policy does not compact a tiered topic. Set cleanup.policy on the topic itself, to compact or to delete.";
  }
  const misfit = [localLimitRejection, copyLagRejection]
    .flatMap((check) => LIMITS.map((name) => check(name, topic, layers)))
    .find(Boolean);
  if (misfit || !isOn('remote.log.copy.disable')) return misfit;
  const differing = LIMITS.find((name) => {
    const { local, total } = limitsOf(name, topic, layers);
    return local !== -2n && local !== total;
  });
  return (
    differing &&
    `When \`remote.log.copy.disable\` is set to true, the \`local.${differing}\` and \`${differing}\` must be set to the identical value because there will be no more logs copied to the remote storage.`
  );
}

// The checks for dynamic broker configs use Kafka's codes and messages, odd ones included, because Kafka's tools print
// them.

export type DynamicLayer = 'broker' | 'cluster';

interface BrokerChange {
  readonly layer: DynamicLayer;
  /** Only the configs that the request names are checked, since Kafka may have stored anything in the others. */
  readonly named: readonly string[];
  readonly before: ConfigLayers;
  readonly after: ConfigLayers;
}

const MIN_ISR = 'min.insync.replicas';
/** Replicas copy each other's deletions, so in a cluster these have one value for all brokers. */
const CLUSTER_WIDE: readonly string[] = ['klamm.log.dir.max.bytes', 'klamm.log.retention.max.ms'];
const NO_TOPIC: Configs = new Map();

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
    if (hasPlaceholder(value)) {
      throw invalidRequest(
        `${name} has a placeholder. Those are filled in only in the configs that the broker starts with.`,
      );
    }
    const rejection = rejectionOf(definition, value);
    if (rejection !== undefined) throw invalidRequest(rejection);
  }
  if (layer === 'cluster') {
    rejectScope(names, 'broker', 'Cannot update these configs at default cluster level, broker id must be specified');
  } else if (after.file.get('klamm.etcd.endpoints')) {
    const shared = names.find((name) => CLUSTER_WIDE.includes(name));
    if (shared) throw invalidRequest(`${shared} has one value for a whole cluster. Set it with --broker-defaults.`);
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
  return [localLimitRejection, copyLagRejection].flatMap((check) =>
    LIMITS.toReversed().flatMap((name) => check(name, NO_TOPIC, layers, 'log.') ?? []),
  );
}

function checkBrokerConflicts(change: BrokerChange): void {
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

/** Kafka keeps one min.insync.replicas for the whole cluster, because its choice of eligible leaders depends on it. */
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
  checkBrokerConflicts(change);
  checkMinIsr(change);
}
