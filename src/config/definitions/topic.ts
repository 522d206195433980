import {
  atLeast,
  between,
  betweenOr,
  type ConfigType,
  LONG_MAX,
  oneOf,
  REPLICAS,
  type Rule,
  type TopicDefinition,
  unlimitedOrAtLeast,
} from '../definition.ts';
import { GROUP_NAMES } from '../retention-groups.ts';

/** In `synonyms`, which are separated by spaces, `~` stands for the config's own name. */
type Row = [
  name: string,
  type: ConfigType,
  fallback: string | null,
  rule: Rule | null,
  synonyms: string,
  summary: string,
];

/** A smaller age is more likely to be meant as days, or as no limit, and would delete every record at once. */
const MAX_AGE = unlimitedOrAtLeast(1000);

// Of several bad values Kafka reports the first in this order.
// biome-ignore format: a table
const ROWS = [
  ['segment.bytes', 'int', '1073741824', atLeast(1048576), 'log.~',
    'The size at which a segment is closed and a new one begun.'],
  ['segment.ms', 'long', '604800000', atLeast(1), 'log.roll.ms log.roll.hours',
    'The age at which a segment is closed, full or not.'],
  ['segment.jitter.ms', 'long', '0', atLeast(0), 'log.roll.jitter.ms log.roll.jitter.hours',
    'The most that is taken off segment.ms at random, so that partitions do not all roll at once.'],
  ['segment.index.bytes', 'int', '10485760', atLeast(4), 'log.index.size.max.bytes',
    'The size at which an index is full, which closes its segment.'],
  ['flush.messages', 'long', LONG_MAX, atLeast(1), 'log.flush.interval.messages',
    'Producers wait for a sync after this many records, even with acks=1 or write caching.'],
  ['flush.ms', 'long', LONG_MAX, atLeast(0), 'log.flush.interval.ms log.flush.scheduler.interval.ms',
    'A record is synced to disk within this long of its arrival.'],
  ['retention.bytes', 'long', '-1', null, 'log.~',
    'Old segments are deleted as long as a partition keeps this many bytes; -1 for no limit.'],
  ['retention.ms', 'long', '604800000', atLeast(-1), 'log.~ log.retention.minutes log.retention.hours',
    'A segment is deleted once its newest record is this old; -1 for no limit.'],
  ['max.message.bytes', 'int', '1048588', atLeast(0), 'message.max.bytes',
    'The largest batch accepted, after compression.'],
  ['max.decompressed.message.bytes', 'int', '2147483639', between(1, 2147483639), '~',
    'The limit on what compressed records may expand to.'],
  ['index.interval.bytes', 'int', '4096', atLeast(0), 'log.~',
    'The bytes of log between one index entry and the next.'],
  ['delete.retention.ms', 'long', '86400000', atLeast(0), 'log.cleaner.~',
    'How long a tombstone stays after it was first cleaned.'],
  ['min.compaction.lag.ms', 'long', '0', atLeast(0), 'log.cleaner.~',
    'Records younger than this are not compacted.'],
  ['max.compaction.lag.ms', 'long', LONG_MAX, atLeast(1), 'log.cleaner.~',
    'Records older than this are compacted, whatever the dirty ratio.'],
  ['file.delete.delay.ms', 'long', '60000', atLeast(0), 'log.segment.delete.delay.ms',
    "How long a deleted segment's files stay on disk."],
  ['min.cleanable.dirty.ratio', 'double', '0.5', between(0, 1), 'log.cleaner.min.cleanable.ratio',
    'The share of a log that must be uncleaned before it is compacted.'],
  ['cleanup.policy', 'list', 'delete', oneOf('compact', 'delete'), 'log.~',
    'Whether old segments are deleted, compacted, both or, if empty, kept for ever.'],
  ['unclean.leader.election.enable', 'boolean', 'false', null, '~',
    'Whether a replica that is behind may become leader. A single node has no such replica.'],
  ['min.insync.replicas', 'int', '1', atLeast(1), '~',
    'The replicas that must be in sync for a write with acks=all. In a cluster the default is 2.'],
  ['compression.type', 'string', 'producer', oneOf('uncompressed', 'zstd', 'lz4', 'snappy', 'gzip', 'producer'), '~',
    'The codec that batches are stored in; producer keeps the one they came in.'],
  ['compression.gzip.level', 'int', '-1', betweenOr(1, 9, -1), '~',
    'The level when the broker compresses with gzip.'],
  ['compression.lz4.level', 'int', '9', between(1, 17), '~',
    'The level when the broker compresses with lz4.'],
  ['compression.zstd.level', 'int', '3', between(-131072, 22), '~',
    'The level when the broker compresses with zstd.'],
  ['preallocate', 'boolean', 'false', null, 'log.~',
    "Whether a new segment's file is given its full size at once."],
  ['message.timestamp.type', 'string', 'CreateTime', oneOf('CreateTime', 'LogAppendTime'), 'log.~',
    "Whether records keep the producer's time or get the broker's."],
  ['message.timestamp.before.max.ms', 'long', LONG_MAX, atLeast(0), 'log.~',
    "How far behind the broker's clock a record's CreateTime may be."],
  ['message.timestamp.after.max.ms', 'long', '3600000', atLeast(0), 'log.~',
    "How far ahead of the broker's clock a record's CreateTime may be."],
  ['leader.replication.throttled.replicas', 'list', '', REPLICAS, '',
    'The replicas, as PARTITION:BROKER or *, that leader.replication.throttled.rate holds back.'],
  ['follower.replication.throttled.replicas', 'list', '', REPLICAS, '',
    'The replicas, as PARTITION:BROKER or *, that follower.replication.throttled.rate holds back.'],
  ['remote.storage.enable', 'boolean', 'false', null, '',
    'Whether closed segments are copied to remote storage.'],
  ['local.retention.ms', 'long', '-2', atLeast(-2), 'log.~',
    'With remote storage, how long segments also stay local; -2 for the same as retention.'],
  ['local.retention.bytes', 'long', '-2', atLeast(-2), 'log.~',
    'With remote storage, how many bytes also stay local; -2 for the same as retention.'],
  ['remote.log.copy.disable', 'boolean', 'false', null, '',
    'With remote storage, stops further uploads.'],
  ['remote.copy.lag.ms', 'long', '0', atLeast(-1), 'log.~',
    'A closed segment is uploaded once its newest record is this old; -1 for local retention. Either lag suffices.'],
  ['remote.copy.lag.bytes', 'long', '-1', atLeast(-1), 'log.~',
    'A closed segment is uploaded once this many local bytes follow it; -1 for local retention.'],
  ['remote.log.delete.on.disable', 'boolean', 'false', null, '',
    'Whether turning remote storage off deletes what it holds.'],
  ['errors.deadletterqueue.group.enable', 'boolean', 'false', null, '',
    "Whether share groups may write their dead letters to this topic."],
  ['klamm.write.caching', 'boolean', 'false', null, '~',
    'Whether records are acknowledged and read before they are synced to disk, as in Kafka.'],
  ['klamm.retention.max.ms', 'long', '-1', MAX_AGE, 'klamm.log.retention.max.ms',
    'No record is kept beyond this age, under any cleanup policy; -1 for no limit. Internal topics are exempt.'],
  ['klamm.retention.groups', 'list', '', GROUP_NAMES, '',
    'Retention and the removal of tombstones wait for these groups; * for every group with offsets in the topic.'],
  ['internal.segment.bytes', 'int', null, null, '',
    'Overrides segment.bytes, and has no lower bound. For tests.'],
] as const satisfies readonly Readonly<Row>[];

export type TopicConfigRow = (typeof ROWS)[number];
export type TopicConfigName = TopicConfigRow[0];

export const TOPIC_CONFIGS: ReadonlyMap<string, TopicDefinition> = new Map(
  ROWS.map(([name, type, defaultText, rule, spaced, summary]) => {
    const synonyms = spaced === '' ? [] : spaced.replace('~', name).split(' ');
    return [name, { name, type, defaultText, rule, synonyms, summary, internal: name.startsWith('internal.') }];
  }),
);

/** These cannot be set on an internal topic, and the broker's defaults for them do not reach one. */
export const NOT_FOR_INTERNAL_TOPICS: readonly string[] = [
  'klamm.retention.max.ms',
  'klamm.retention.groups',
] satisfies TopicConfigName[];
