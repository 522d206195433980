import { CODECS, type Codec } from '../record/header.ts';
import { type Configs, INT_MAX, toList, toNumber, unlimitedIfNegative, type Value } from './definition.ts';
import type { TopicConfigName } from './definitions/topic.ts';
import { MIRROR_NAME, type MirrorEnd, mirrorEndOf } from './mirror-marks.ts';
import { type ConfigLayers, isDeletionHeld, topicValue } from './precedence.ts';
import { hasRemoteStorage } from './remote-config.ts';
import { retentionGroupsOf } from './retention-groups.ts';

export interface TieringConfig {
  /** `remote.log.copy.disable` is not set. */
  readonly copies: boolean;
  /** A closed segment goes up once either lag is reached. Neither is beyond local retention. */
  readonly copyLagBytes: number;
  readonly copyLagMs: number;
  readonly localRetentionBytes: number;
  readonly localRetentionMs: number;
}

/** A topic's resolved configs, as plain data. No limit is `Infinity`, whether written as -1 or `Long.MAX_VALUE`. */
export interface LogConfig {
  /** `cleanup.policy` includes `delete`. */
  readonly deletes: boolean;
  /** `cleanup.policy` includes `compact`. */
  readonly compacts: boolean;
  readonly compressionType: Codec | 'producer';
  readonly compressionLevels: { readonly gzip: number; readonly lz4: number; readonly zstd: number };
  readonly deleteRetentionMs: number;
  /** This is at most a thousandth of the maximum age. */
  readonly fileDeleteDelayMs: number;
  readonly flushMessages: number;
  readonly flushMs: number;
  readonly indexIntervalBytes: number;
  /** `klamm.deletion.hold` is set, so neither retention nor compaction removes a record, from either tier. */
  readonly isDeletionHeld: boolean;
  /** `klamm.retention.max.ms`. */
  readonly maxAgeMs: number;
  readonly maxCompactionLagMs: number;
  readonly maxDecompressedMessageBytes: number;
  readonly maxMessageBytes: number;
  readonly minCleanableDirtyRatio: number;
  readonly minCompactionLagMs: number;
  readonly minInsyncReplicas: number;
  /** Only this mirror writes the topic. The log's start follows the source's, so `retention.*` is unlimited. */
  readonly mirror?: string;
  readonly mirrorEnd?: MirrorEnd;
  readonly preallocate: boolean;
  readonly retentionBytes: number;
  /** `klamm.retention.groups`: names, or `*` alone. It is never empty. */
  readonly retentionGroups?: readonly string[];
  readonly retentionMs: number;
  /** This is `internal.segment.bytes` if that is set, and otherwise `segment.bytes`. */
  readonly segmentBytes: number;
  readonly segmentIndexBytes: number;
  readonly segmentJitterMs: number;
  readonly segmentMs: number;
  /** This is set if the topic and the broker both have remote storage on. `retention.*` then covers both tiers. */
  readonly tiering?: TieringConfig;
  readonly timestampAfterMaxMs: number;
  readonly timestampBeforeMaxMs: number;
  readonly timestampType: 'CreateTime' | 'LogAppendTime';
  /** `klamm.write.caching` is set, so a replica counts a record as stored before it has synced it. */
  readonly writeCaching: boolean;
}

function isOnlyCompactedAnywhere(topic: Configs, { peers, ...own }: ConfigLayers): boolean {
  return [own, ...(peers?.values() ?? [])].some(
    (each) => String(topicValue('cleanup.policy', topic, each)) === 'compact',
  );
}

export function resolveLogConfig(topic: Configs, layers: ConfigLayers): LogConfig {
  const value = (name: TopicConfigName): Value | null => topicValue(name, topic, layers);
  const number = (name: TopicConfigName): number => toNumber(value(name));
  const policy = toList(value('cleanup.policy'));
  const compression = value('compression.type');
  const isTiered = value('remote.storage.enable') === true && hasRemoteStorage(layers);
  const localLimit = (name: 'retention.bytes' | 'retention.ms'): number =>
    unlimitedIfNegative(number(number(`local.${name}`) === -2 ? name : `local.${name}`));
  const maxAgeMs = unlimitedIfNegative(number('klamm.retention.max.ms'));
  const retentionGroups = retentionGroupsOf(topic);
  const [mirror, mirrorEnd] = [topic.get(MIRROR_NAME), mirrorEndOf(topic)];
  return {
    // A broker's default can give a tiered topic any cleanup policy. As in Kafka, its segments expire even if the
    // policy is empty.
    deletes: policy.includes('delete') || (isTiered && !isOnlyCompactedAnywhere(topic, layers)),
    // Only its own config compacts a tiered topic, since a broker's default never has.
    compacts: policy.includes('compact') && (!isTiered || topic.has('cleanup.policy')),
    ...(isTiered && {
      tiering: {
        copies: value('remote.log.copy.disable') !== true,
        copyLagBytes: Math.min(unlimitedIfNegative(number('remote.copy.lag.bytes')), localLimit('retention.bytes')),
        copyLagMs: Math.min(unlimitedIfNegative(number('remote.copy.lag.ms')), localLimit('retention.ms')),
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
    fileDeleteDelayMs: Math.min(number('file.delete.delay.ms'), Math.floor(maxAgeMs / 1000)),
    flushMessages: number('flush.messages'),
    flushMs: number('flush.ms'),
    writeCaching: value('klamm.write.caching') === true,
    indexIntervalBytes: number('index.interval.bytes'),
    isDeletionHeld: isDeletionHeld(layers),
    maxAgeMs,
    maxCompactionLagMs: number('max.compaction.lag.ms'),
    maxDecompressedMessageBytes: number('max.decompressed.message.bytes'),
    maxMessageBytes: number('max.message.bytes'),
    minCleanableDirtyRatio: number('min.cleanable.dirty.ratio'),
    minCompactionLagMs: number('min.compaction.lag.ms'),
    minInsyncReplicas: number('min.insync.replicas'),
    preallocate: value('preallocate') === true,
    retentionBytes: unlimitedIfNegative(number('retention.bytes')),
    ...(retentionGroups && { retentionGroups }),
    retentionMs: unlimitedIfNegative(number('retention.ms')),
    segmentBytes: toNumber(value('internal.segment.bytes') ?? value('segment.bytes')),
    segmentIndexBytes: number('segment.index.bytes'),
    // Kafka draws the jitter as an int, so the jitter is never larger than that.
    segmentJitterMs: Math.min(number('segment.jitter.ms'), Number(INT_MAX)),
    segmentMs: number('segment.ms'),
    timestampAfterMaxMs: number('message.timestamp.after.max.ms'),
    timestampBeforeMaxMs: number('message.timestamp.before.max.ms'),
    timestampType: value('message.timestamp.type') === 'LogAppendTime' ? 'LogAppendTime' : 'CreateTime',
    ...(mirror !== undefined && { mirror, retentionBytes: Infinity, retentionMs: Infinity }),
    ...(mirrorEnd && { mirrorEnd }),
  };
}
