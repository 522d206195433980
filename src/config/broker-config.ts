import { ConfigError, toList, unlimitedIfNegative } from './definition.ts';
import { parseOverrides } from './definitions/network.ts';
import { resolveListeners } from './listeners.ts';
import { agreedValue, brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';
import { resolveSecurity } from './security-config.ts';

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
    reserveBytes: number('klamm.log.dir.reserve.bytes'),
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
    requestMaxBytes: number('socket.request.max.bytes'),
    connectionsMaxIdleMs: unlimitedIfNegative(number('connections.max.idle.ms')),
    /** With -1, the operating system chooses the size. */
    socketSendBufferBytes: number('socket.send.buffer.bytes'),
    socketReceiveBufferBytes: number('socket.receive.buffer.bytes'),
    maxRequestPartitionSizeLimit: number('max.request.partition.size.limit'),
    metadataSnapshotBytes: number('metadata.log.max.record.bytes.between.snapshots'),
  } as const;
}

const MIN_DEDUPE_BYTES_PER_THREAD = 1024 * 1024;

/** Finds storage configs that are each valid but conflict. The messages are Kafka's. */
export function storageConflicts(layers: ConfigLayers): ConfigError[] {
  const { logDirs, cleaner } = resolveStorageConfig(layers);
  const conflicts: ConfigError[] = [];
  const reject = (configName: string, requirement: string): void => {
    conflicts.push(new ConfigError(configName, `requirement failed: ${requirement}`));
  };

  if (Math.floor(cleaner.dedupeBufferBytes / cleaner.threads) <= MIN_DEDUPE_BYTES_PER_THREAD) {
    reject('log.cleaner.dedupe.buffer.size', 'log.cleaner.dedupe.buffer.size must be at least 1MB per cleaner thread.');
  }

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
