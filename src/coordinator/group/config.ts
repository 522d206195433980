import type { BrokerConfigName } from '../../config/definitions/broker.ts';
import { agreedValue, brokerValue, type ConfigLayers, isDeletionHeld } from '../../config/precedence.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { CODECS } from '../../record/header.ts';
import type { InternalTopicSpec } from '../runtime/internal-topic.ts';

/** None of these can change while the broker runs. */
export function readGroupConfig(layers: ConfigLayers) {
  const number = (name: BrokerConfigName): number => Number(brokerValue(name, layers));
  const topic: InternalTopicSpec = {
    name: '__consumer_offsets',
    partitionCount: number('offsets.topic.num.partitions'),
    replicationFactor: number('offsets.topic.replication.factor'),
    replicationFactorConfig: 'offsets.topic.replication.factor',
    codec: CODECS[number('offsets.topic.compression.codec')] ?? 'none',
    errorWithoutTopic: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    configs: {
      'compression.type': 'producer',
      'cleanup.policy': 'compact',
      'segment.bytes': String(number('offsets.topic.segment.bytes')),
    },
  };
  const policy = String(brokerValue('group.consumer.migration.policy', layers)).toLowerCase();
  return {
    topic,
    migration: {
      mayUpgrade: policy === 'bidirectional' || policy === 'upgrade',
      mayDowngrade: policy === 'bidirectional' || policy === 'downgrade',
    },
    initialDelayMs: number('group.initial.rebalance.delay.ms'),
    minSessionMs: number('group.min.session.timeout.ms'),
    maxSessionMs: number('group.max.session.timeout.ms'),
    maxClassicMembers: number('group.max.size'),
    maxConsumerMembers: number('group.consumer.max.size'),
    maxShareMembers: number('group.share.max.size'),
    assignors: brokerValue('group.consumer.assignors', layers) as readonly string[],
    maxMetadataLength: number('offset.metadata.max.bytes'),
    sweepIntervalMs: number('offsets.retention.check.interval.ms'),
  };
}

/** Returns undefined while offsets must not expire. The value changes as the other brokers' config files do. */
export function offsetsRetentionMs(layers: ConfigLayers): number | undefined {
  return isDeletionHeld(layers) ? undefined : Number(agreedValue('offsets.retention.minutes', layers)) * 60_000;
}

export type GroupConfig = ReturnType<typeof readGroupConfig>;
