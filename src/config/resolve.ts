import { CODECS } from '../record/header.ts';
import type { BrokerConfig, StorageConfig } from './broker-config.ts';
import { INT_MAX, type Value } from './definition.ts';
import type { BrokerConfigName } from './definitions/broker.ts';
import type { TopicConfigName } from './definitions/topic.ts';
import { isDeletionHeld } from './deletion-hold.ts';
import { resolveLimits } from './limits.ts';
import { resolveListeners } from './listeners.ts';
import type { LogConfig } from './log-config.ts';
import { agreedValue, brokerValue, topicValue } from './precedence.ts';
import { hasRemoteStorage } from './remote-config.ts';
import { resolveSecurity } from './security.ts';
import { toList, toNumber } from './values.ts';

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

function unlimitedIfNegative(limit: number): number {
  return limit < 0 ? Infinity : limit;
}

function isOnlyCompactedAnywhere(topic: ReadonlyMap<string, string>, { peers, ...own }: ConfigLayers): boolean {
  return [own, ...(peers?.values() ?? [])].some(
    (each) => String(topicValue('cleanup.policy', topic, each)) === 'compact',
  );
}

export function resolveLogConfig(topic: ReadonlyMap<string, string>, layers: ConfigLayers): LogConfig {
  const value = (name: TopicConfigName): Value | null => topicValue(name, topic, layers);
  const number = (name: TopicConfigName): number => toNumber(value(name));
  const policy = toList(value('cleanup.policy'));
  const compression = value('compression.type');
  const isTiered = value('remote.storage.enable') === true && hasRemoteStorage(layers);
  const localLimit = (name: 'retention.bytes' | 'retention.ms'): number =>
    unlimitedIfNegative(number(number(`local.${name}`) === -2 ? name : `local.${name}`));
  return {
    // A broker's default can bring any policy to a tiered topic. As in Kafka, even an empty one expires.
    deletes: policy.includes('delete') || (isTiered && !isOnlyCompactedAnywhere(topic, layers)),
    compacts: policy.includes('compact') && !isTiered,
    ...(isTiered && {
      tiering: {
        copies: value('remote.log.copy.disable') !== true,
        localRetentionBytes: localLimit('retention.bytes'),
        localRetentionMs: localLimit('retention.ms'),
      },
    }),
    compressionType:
      compression === 'uncompressed' ? 'none' : (CODECS.find((codec) => codec === compression) ?? 'producer'),
    compressionLevels: {
      gzip: number('compression.gzip.level'),
      lz4: number('compression.lz4.level'),
      zstd: number('compression.zstd.level'),
    },
    deleteRetentionMs: number('delete.retention.ms'),
    fileDeleteDelayMs: number('file.delete.delay.ms'),
    flushMessages: number('flush.messages'),
    flushMs: number('flush.ms'),
    indexIntervalBytes: number('index.interval.bytes'),
    isDeletionHeld: isDeletionHeld(layers),
    maxCompactionLagMs: number('max.compaction.lag.ms'),
    maxDecompressedMessageBytes: number('max.decompressed.message.bytes'),
    maxMessageBytes: number('max.message.bytes'),
    minCleanableDirtyRatio: number('min.cleanable.dirty.ratio'),
    minCompactionLagMs: number('min.compaction.lag.ms'),
    minInsyncReplicas: number('min.insync.replicas'),
    preallocate: value('preallocate') === true,
    retentionBytes: unlimitedIfNegative(number('retention.bytes')),
    retentionMs: unlimitedIfNegative(number('retention.ms')),
    segmentBytes: toNumber(value('internal.segment.bytes') ?? value('segment.bytes')),
    segmentIndexBytes: number('segment.index.bytes'),
    // Kafka draws the jitter from an int, so it is never larger.
    segmentJitterMs: Math.min(number('segment.jitter.ms'), Number(INT_MAX)),
    segmentMs: number('segment.ms'),
    timestampAfterMaxMs: number('message.timestamp.after.max.ms'),
    timestampBeforeMaxMs: number('message.timestamp.before.max.ms'),
    timestampType: value('message.timestamp.type') === 'LogAppendTime' ? 'LogAppendTime' : 'CreateTime',
  };
}

export function resolveStorageConfig(layers: ConfigLayers): StorageConfig {
  const value = (name: BrokerConfigName): Value | null => brokerValue(name, layers);
  const number = (name: BrokerConfigName): number => toNumber(value(name));
  const logDirs = toList(value('log.dirs') ?? value('log.dir'));
  const cordoned = toList(value('cordoned.log.dirs'));
  return {
    logDirs,
    cordonedLogDirs: logDirs.filter((directory) => cordoned.includes('*') || cordoned.includes(directory)),
    cleaner: {
      enabled: value('log.cleaner.enable') === true,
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
  };
}

export function resolveBrokerConfig(layers: ConfigLayers): BrokerConfig {
  const value = (name: BrokerConfigName): Value | null => brokerValue(name, layers);
  const number = (name: BrokerConfigName): number => toNumber(value(name));
  const storage = resolveStorageConfig(layers);
  const rack = value('broker.rack');
  return {
    nodeId: number('node.id'),
    rack: rack === null ? null : String(rack),
    listeners: resolveListeners(layers),
    security: resolveSecurity(layers),
    limits: resolveLimits(layers),
    metadataLogDir: String(value('metadata.log.dir') ?? storage.logDirs[0]),
    storage,
    autoCreateTopics: value('auto.create.topics.enable') === true,
    deleteTopics: agreedValue('delete.topic.enable', layers) === true,
    numPartitions: number('num.partitions'),
    defaultReplicationFactor: number('default.replication.factor'),
    fetchMaxBytes: number('fetch.max.bytes'),
    fetchSessionSlots: number('max.incremental.fetch.session.cache.slots'),
    requestMaxBytes: number('socket.request.max.bytes'),
    connectionsMaxIdleMs: unlimitedIfNegative(number('connections.max.idle.ms')),
    socketSendBufferBytes: number('socket.send.buffer.bytes'),
    socketReceiveBufferBytes: number('socket.receive.buffer.bytes'),
    maxRequestPartitionSizeLimit: number('max.request.partition.size.limit'),
    metadataSnapshotBytes: number('metadata.log.max.record.bytes.between.snapshots'),
  };
}
