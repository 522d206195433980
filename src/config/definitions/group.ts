import { type ConfigRow, INT_MAX } from '../definition.ts';
import { atLeast, between, oneOf } from '../rules.ts';

// biome-ignore format: a table
export const GROUP_CONFIGS = [
  ['group.initial.rebalance.delay.ms', 'int', '0', atLeast(0), 'nowhere',
    'How long an empty classic group waits for more members after each one that joins.'],
  ['group.min.session.timeout.ms', 'int', '6000', null, 'nowhere',
    'The shortest session that a member of a classic group may ask for.'],
  ['group.max.session.timeout.ms', 'int', '1800000', null, 'nowhere',
    'The longest session that a member of a classic group may ask for.'],
  ['group.max.size', 'int', INT_MAX, atLeast(1), 'nowhere',
    'The most members in a classic group.'],
  ['group.consumer.session.timeout.ms', 'int', '45000', atLeast(1), 'nowhere',
    'Under the consumer protocol, a member that is silent for this long is removed.'],
  ['group.consumer.heartbeat.interval.ms', 'int', '5000', atLeast(1), 'nowhere',
    'Under the consumer protocol, how often members are told to send a heartbeat.'],
  ['group.consumer.max.size', 'int', INT_MAX, atLeast(1), 'nowhere',
    'The most members in a group under the consumer protocol.'],
  ['group.consumer.assignors', 'list', 'uniform,range', oneOf('uniform', 'range'), 'nowhere',
    'The assignors that members may ask for. The first is the default.'],
  ['offset.metadata.max.bytes', 'int', '4096', null, 'nowhere',
    'The longest text that may be committed with an offset.'],
  ['offsets.retention.minutes', 'int', '10080', atLeast(1), 'nowhere',
    'How long a committed offset is kept once no member uses it.'],
  ['offsets.retention.check.interval.ms', 'long', '600000', atLeast(1), 'nowhere',
    'How often expired offsets and unused groups are looked for.'],
  ['offsets.topic.num.partitions', 'int', '50', atLeast(1), 'nowhere',
    'The partitions that __consumer_offsets is created with.'],
  ['offsets.topic.segment.bytes', 'int', '104857600', atLeast(1), 'nowhere',
    'The segment.bytes that __consumer_offsets is created with.'],
  ['offsets.topic.compression.codec', 'int', '0', between(0, 4), 'nowhere',
    'How __consumer_offsets is compressed: 0 for not at all, then gzip, snappy, lz4 and zstd.'],
] as const satisfies readonly ConfigRow[];
