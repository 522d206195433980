import { atLeast, between, type ConfigRow, INT_MAX, oneOf } from '../definition.ts';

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

// biome-ignore format: a table
export const TRANSACTION_CONFIGS = [
  ['transaction.max.timeout.ms', 'int', '900000', atLeast(1), 'nowhere',
    'The longest transaction.timeout.ms that a producer may ask for.'],
  ['transaction.abort.timed.out.transaction.cleanup.interval.ms', 'int', '10000', atLeast(1), 'nowhere',
    'How often transactions that have timed out are aborted, and markers that failed are tried again.'],
  ['transactional.id.expiration.ms', 'int', '604800000', atLeast(1), 'nowhere',
    'How long an unused transactional id is remembered.'],
  ['transaction.remove.expired.transaction.cleanup.interval.ms', 'int', '3600000', atLeast(1), 'nowhere',
    'How often unused transactional ids are looked for.'],
  ['transaction.state.log.num.partitions', 'int', '50', atLeast(1), 'nowhere',
    'The partitions that __transaction_state is made with.'],
  ['transaction.state.log.segment.bytes', 'int', '104857600', atLeast(1), 'nowhere',
    'The segment.bytes that __transaction_state is made with.'],
] as const satisfies readonly ConfigRow[];
