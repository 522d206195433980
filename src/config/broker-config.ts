import { ConfigError, toList, toNumber, unlimitedIfNegative } from './definition.ts';
import { parseOverrides } from './definitions/network.ts';
import { resolveListeners } from './listeners.ts';
import { agreedValue, brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';
import { resolveSecurity } from './security-config.ts';
import { formatBytes } from './units.ts';

export const BUDGET = 'klamm.log.dir.max.bytes';

export type StorageConfig = ReturnType<typeof resolveStorageConfig>;
export type CleanerConfig = StorageConfig['cleaner'];

/** The broker's resolved configs, as plain data. `Infinity` means that there is no limit. */
export type BrokerConfig = ReturnType<typeof resolveBrokerConfig>;

function resolveLimits(layers: ConfigLayers) {
  const { value, number } = brokerReader(layers);
  return {
    maxConnections: number('max.connections'),
    maxConnectionsPerAddress: number('max.connections.per.ip'),
    maxConnectionsOf: parseOverrides(String(value('max.connections.per.ip.overrides'))) ?? new Map<string, number>(),
    maxBufferedBytes: unlimitedIfNegative(number('queued.max.request.bytes')),
    partialRequestTimeoutMs: number('klamm.partial.request.timeout.ms'),
    maxPartitions: number('klamm.max.partitions'),
    quotaWindowCount: number('quota.window.num'),
    quotaWindowMs: number('quota.window.size.seconds') * 1000,
    mutationBurstSeconds: number('controller.quota.window.num') * number('controller.quota.window.size.seconds'),
  } as const;
}

export function resolveStorageConfig(layers: ConfigLayers) {
  const { value, number, isOn } = brokerReader(layers);
  const logDirs = toList(value('log.dirs') ?? value('log.dir'));
  const cordoned = toList(value('cordoned.log.dirs'));
  return {
    logDirs,
    /** These directories take no new partitions. */
    cordonedLogDirs: logDirs.filter((directory) => cordoned.includes('*') || cordoned.includes(directory)),
    cleaner: {
      enabled: isOn('log.cleaner.enable'),
      threads: number('log.cleaner.threads'),
      backoffMs: number('log.cleaner.backoff.ms'),
      dedupeBufferBytes: number('log.cleaner.dedupe.buffer.size'),
      ioBufferBytes: number('log.cleaner.io.buffer.size'),
      loadFactor: number('log.cleaner.io.buffer.load.factor'),
      maxBytesPerSecond: number('log.cleaner.io.max.bytes.per.second'),
    },
    initialTaskDelayMs: number('log.initial.task.delay.ms'),
    retentionCheckIntervalMs: number('log.retention.check.interval.ms'),
    recoveryPointCheckpointIntervalMs: number('log.flush.offset.checkpoint.interval.ms'),
    startOffsetCheckpointIntervalMs: number('log.flush.start.offset.checkpoint.interval.ms'),
    highWatermarkCheckpointIntervalMs: number('replica.high.watermark.checkpoint.interval.ms'),
    recoveryThreadsPerDirectory: number('num.recovery.threads.per.data.dir'),
    /** This is the budget of each log directory. */
    maxDirectoryBytes: budgetUpgradeWarning(layers)
      ? Infinity
      : unlimitedIfNegative(toNumber(agreedValue(BUDGET, layers))),
    reserveBytes: number('klamm.log.dir.reserve.bytes'),
    moveBytesPerSecond: number('replica.alter.log.dirs.io.max.bytes.per.second'),
    scrubIntervalMs: number('klamm.log.scrub.interval.ms'),
    producerIdExpirationMs: number('producer.id.expiration.ms'),
    producerIdExpirationCheckIntervalMs: number('producer.id.expiration.check.interval.ms'),
  } as const;
}

export function resolveBrokerConfig(layers: ConfigLayers) {
  const { value, number, isOn } = brokerReader(layers);
  const storage = resolveStorageConfig(layers);
  const rack = value('broker.rack');
  return {
    nodeId: number('node.id'),
    rack: rack === null ? null : String(rack),
    /** Controller listeners are left out, since they serve no clients. */
    listeners: resolveListeners(layers),
    security: resolveSecurity(layers),
    limits: resolveLimits(layers),
    metadataLogDir: String(value('metadata.log.dir') ?? storage.logDirs[0]),
    storage,
    autoCreateTopics: isOn('auto.create.topics.enable'),
    deleteTopics: agreedValue('delete.topic.enable', layers) === true,
    numPartitions: number('num.partitions'),
    defaultReplicationFactor: number('default.replication.factor'),
    fetchMaxBytes: number('fetch.max.bytes'),
    fetchSessionSlots: number('max.incremental.fetch.session.cache.slots'),
    /** With null there are none, unless a test asks for them. */
    networkThreads: value('num.network.threads') === null ? null : number('num.network.threads'),
    requestMaxBytes: number('socket.request.max.bytes'),
    connectionsMaxIdleMs: unlimitedIfNegative(number('connections.max.idle.ms')),
    /** With -1, the operating system chooses the size. */
    socketSendBufferBytes: number('socket.send.buffer.bytes'),
    socketReceiveBufferBytes: number('socket.receive.buffer.bytes'),
    maxRequestPartitionSizeLimit: number('max.request.partition.size.limit'),
    metadataSnapshotBytes: number('metadata.log.max.record.bytes.between.snapshots'),
  } as const;
}

/** A partition with one record has a directory, and up to seven files of a block each. */
const BYTES_PER_PARTITION = 32 << 10;
const MIN_RECORD_ROOM_BYTES = 1 << 20;

/** A leader of an earlier release trims for no follower, which would then fill up and have to reject all records. */
export function budgetUpgradeWarning(layers: ConfigLayers): string | undefined {
  const [brokerId] = layers.earlierBrokerIds ?? [];
  const maxBytes = brokerReader(layers).number(BUDGET);
  if (brokerId === undefined || unlimitedIfNegative(maxBytes) === Infinity) return undefined;
  return `${BUDGET}=${maxBytes} cannot apply while broker ${brokerId} runs an earlier release, or has yet to finish its first start. Upgrade that broker, or unregister it if it is gone.`;
}

/** Explains why the budget in these layers is too small for a log directory with this many partitions, if it is. */
export function budgetRejection(layers: ConfigLayers, partitionCount = 0): string | undefined {
  const { number } = brokerReader(layers);
  const [maxBytes, reserveBytes] = [unlimitedIfNegative(number(BUDGET)), number('klamm.log.dir.reserve.bytes')];
  const leastBytes = 2 * reserveBytes + partitionCount * BYTES_PER_PARTITION + MIN_RECORD_ROOM_BYTES;
  if (maxBytes >= leastBytes) return undefined;
  const partitions =
    partitionCount > 0 ? `, ${formatBytes(BYTES_PER_PARTITION)} for each of ${partitionCount} partitions` : '';
  return `${BUDGET}=${maxBytes} leaves no room for records. A log directory needs twice klamm.log.dir.reserve.bytes (${formatBytes(reserveBytes)})${partitions} and ${formatBytes(MIN_RECORD_ROOM_BYTES)} more. Set at least ${leastBytes}, or -1 for no budget.`;
}

const MIN_DEDUPE_BYTES_PER_THREAD = 1024 * 1024;

/** Finds storage configs that are each valid but conflict. For Kafka's configs, the messages are Kafka's. */
export function storageConflicts(layers: ConfigLayers): ConfigError[] {
  const { logDirs, cleaner } = resolveStorageConfig(layers);
  const conflicts: ConfigError[] = [];
  const reject = (configName: string, requirement: string): void => {
    conflicts.push(new ConfigError(configName, `requirement failed: ${requirement}`));
  };

  if (Math.floor(cleaner.dedupeBufferBytes / cleaner.threads) <= MIN_DEDUPE_BYTES_PER_THREAD) {
    reject('log.cleaner.dedupe.buffer.size', 'log.cleaner.dedupe.buffer.size must be at least 1MB per cleaner thread.');
  }

  const budgetFault = budgetRejection(layers) ?? budgetUpgradeWarning(layers);
  if (budgetFault) conflicts.push(new ConfigError(BUDGET, budgetFault));

  const cordoned = toList(brokerValue('cordoned.log.dirs', layers));
  const missing = cordoned.filter((directory) => !logDirs.includes(directory)).join(', ');
  if (cordoned.includes('*')) {
    if (cordoned.length > 1) {
      reject('cordoned.log.dirs', 'When cordoned.log.dirs is set to *, it must not contain other values');
    }
  } else if (missing !== '') {
    const requirement = 'All entries in cordoned.log.dirs must be present in log.dirs or log.dir.';
    reject('cordoned.log.dirs', `${requirement} Missing entries : ${missing}`);
  }
  return conflicts;
}
