import {
  ANY_ITEMS,
  aboveZero,
  atLeast,
  type BrokerDefinition,
  between,
  type ConfigRow,
  INT_MAX,
  inAnyCase,
  LONG_MAX,
  oneOf,
  type Rule,
  requirement,
  SOME_ITEMS,
  unlimitedOrAtLeast,
} from '../definition.ts';
import { CLUSTER_CONFIGS, REPLICATION_CONFIGS } from './cluster.ts';
import { BOUNDED_BROKER_CONFIGS, SHARE_CONFIGS } from './group.ts';
import { HTTP_CONFIGS, LIMIT_CONFIGS } from './network.ts';
import { PER_LISTENER, PER_MECHANISM, SECURITY_CONFIGS, STORE_NAMES } from './security.ts';
import { TOPIC_CONFIGS } from './topic.ts';

// biome-ignore format: a table
const REMOTE_CONFIGS = [
  ['remote.log.storage.system.enable', 'boolean', 'false', null, 'nowhere',
    'Whether topics may use remote storage. It needs klamm.remote.url.'],
  ['klamm.remote.url', 'string', null, null, 'nowhere',
    'The store: s3://bucket/prefix, gs://bucket/prefix, webhdfs://user@host:port/path or file:///path. WebHDFS takes several name nodes, with commas between them.'],
  ['klamm.remote.endpoint', 'string', null, null, 'nowhere',
    "The address of an S3 server other than Amazon's or Google's, such as https://minio.example:9000."],
  ['klamm.remote.region', 'string', null, null, 'nowhere',
    "The S3 region. Without it the AWS configs of the environment decide, and then us-east-1."],
  ['klamm.remote.access.key.id', 'string', null, null, 'nowhere',
    "The key for S3, or the HMAC key for GCS. Without it AWS's standard credential chain is used."],
  ['klamm.remote.secret.access.key', 'password', null, null, 'nowhere',
    'The secret of klamm.remote.access.key.id.'],
  ['klamm.remote.delegation.token', 'password', null, null, 'nowhere',
    'The delegation token for a WebHDFS that has security on.'],
  ['klamm.remote.delegation.token.location', 'string', null, null, 'nowhere',
    'A file with that token, as it goes in a URL. It is read for each request, so a new token needs no restart.'],
  ['klamm.remote.timeout.ms', 'int', '30000', atLeast(1), 'nowhere',
    'How long a request to the store, or to that of backups, may go without progress.'],
  ['klamm.remote.cache.bytes', 'long', '67108864', atLeast(4194304), 'nowhere',
    'The memory for remote records that consumers are reading, or are about to.'],
  ['klamm.remote.orphan.grace.ms', 'long', '3600000', atLeast(0), 'nowhere',
    'How old the remains of an unfinished upload must be before they are deleted.'],
  ['klamm.remote.takeover.ms', 'int', '300000', atLeast(1), 'nowhere',
    'How long a restored broker waits for a sign of the one that it replaces, before it writes to the store.'],
  ['klamm.remote.store.id', 'string', null, null, 'cluster',
    'Set by the first broker of a cluster to upload. A broker whose store lacks this mark uploads nothing.'],
  ['remote.log.manager.task.interval.ms', 'long', '30000', atLeast(1), 'nowhere',
    'How often segments to upload, and remote segments to delete, are looked for.'],
  ['remote.log.manager.task.retry.backoff.ms', 'long', '500', atLeast(1), 'nowhere',
    'The wait after the store has failed. It doubles with each further failure.'],
  ['remote.log.manager.task.retry.backoff.max.ms', 'long', '30000', atLeast(1), 'nowhere',
    'The longest wait after the store has failed.'],
  ['remote.log.manager.copier.thread.pool.size', 'int', '10', between(1, 64), 'nowhere',
    'How many partitions upload or delete at one time.'],
  ['remote.log.manager.copy.max.bytes.per.second', 'long', LONG_MAX, atLeast(1), 'both',
    'The limit on all uploads together.'],
  ['remote.log.manager.fetch.max.bytes.per.second', 'long', LONG_MAX, atLeast(1), 'both',
    'The limit on all downloads for consumers together.'],
  ['remote.fetch.max.wait.ms', 'int', '500', atLeast(1), 'both',
    'How long a fetch that has nothing else to give waits for the store, if its own wait is shorter.'],
  ['remote.list.offsets.request.timeout.ms', 'long', '30000', atLeast(1), 'both',
    'How long a search by time waits for the store, if the request sets no timeout.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
const BACKUP_CONFIGS = [
  ['klamm.backup.url', 'string', null, null, 'nowhere',
    "Where the broker's own backups go, in any form that klamm.remote.url takes. The broker also writes orders to erase and maximum ages to the backups there."],
  ['klamm.backup.interval.ms', 'long', '-1', unlimitedOrAtLeast(100), 'nowhere',
    'How long after one backup the broker takes the next, or -1 for never.'],
  ['klamm.backup.keep', 'int', '-1', unlimitedOrAtLeast(1), 'nowhere',
    'How many backups stay once the broker has taken one, or -1 for all.'],
  ['klamm.backup.max.bytes.per.second', 'long', LONG_MAX, atLeast(1024), 'nowhere',
    "The limit on what the broker's own backups read."],
  ['klamm.backup.endpoint', 'string', null, null, 'nowhere',
    'As klamm.remote.endpoint. If this and the next five are unset and klamm.remote.url has the same scheme, those of klamm.remote apply.'],
  ['klamm.backup.region', 'string', null, null, 'nowhere',
    'As klamm.remote.region.'],
  ['klamm.backup.access.key.id', 'string', null, null, 'nowhere',
    'As klamm.remote.access.key.id.'],
  ['klamm.backup.secret.access.key', 'password', null, null, 'nowhere',
    'The secret of klamm.backup.access.key.id.'],
  ['klamm.backup.delegation.token', 'password', null, null, 'nowhere',
    'As klamm.remote.delegation.token.'],
  ['klamm.backup.delegation.token.location', 'string', null, null, 'nowhere',
    'As klamm.remote.delegation.token.location.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
const GROUP_CONFIGS = [
  ['group.initial.rebalance.delay.ms', 'int', '0', atLeast(0), 'nowhere',
    'How long an empty classic group waits for more members after each one that joins.'],
  ['group.min.session.timeout.ms', 'int', '6000', null, 'nowhere',
    'The shortest session that a member of a classic group may ask for.'],
  ['group.max.session.timeout.ms', 'int', '1800000', null, 'nowhere',
    'The longest session that a member of a classic group may ask for.'],
  ['group.max.size', 'int', INT_MAX, atLeast(1), 'nowhere',
    'The most members in a classic group.'],
  ['group.consumer.max.size', 'int', INT_MAX, atLeast(1), 'nowhere',
    'The most members in a group under the consumer protocol.'],
  ['group.consumer.migration.policy', 'string', 'bidirectional', inAnyCase('bidirectional', 'upgrade', 'downgrade', 'disabled'), 'nowhere',
    'In which directions a group may change between the classic and the consumer protocol while it has members.'],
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
const TRANSACTION_CONFIGS = [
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

const RETENTION = requirement('not 0', 'unlimited (-1) or, greater than or equal to 1', (value) => value !== 0);
const ROLL = requirement('1 or more', 'greater than or equal to 1', (value) => value >= 1);
const JITTER = requirement('0 or more', 'greater than or equal to 0', (value) => value >= 0);
const PROTOCOLS = 'SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT';

export const CLUSTER_ID = /^[\w=+/.-]{1,64}$/;
const CLUSTER_ID_RULE: Rule = {
  allows: 'up to 64 letters, digits and _-=+/.',
  rejection: (name, value) =>
    CLUSTER_ID.test(String(value)) ? undefined : `${name} takes up to 64 letters, digits and _-=+/.`,
};

// biome-ignore format: a table
const ROWS = [
  ['node.id', 'int', '1', atLeast(0), 'nowhere',
    "This node's id, which its log directories record."],
  ['broker.id', 'int', '-1', atLeast(-1), 'nowhere',
    'The older name of node.id.'],
  ['klamm.cluster.id', 'string', null, CLUSTER_ID_RULE, 'nowhere',
    "The cluster id that a single node's new directory gets, in place of a random one."],
  ['broker.rack', 'string', null, null, 'nowhere',
    "The rack that clients are told of. A cluster spreads each partition's replicas across racks."],
  ['listeners', 'list', 'PLAINTEXT://localhost:9092', SOME_ITEMS, 'nowhere',
    'Where to listen, as NAME://host:port. An empty host is every interface, and port 0 a free one.'],
  ['advertised.listeners', 'list', null, SOME_ITEMS, 'nowhere',
    'The addresses that clients are told to use, where they differ from those listened on.'],
  ['listener.security.protocol.map', 'string', PROTOCOLS, null, 'nowhere',
    'NAME:PROTOCOL for each listener. The protocols are PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL.'],
  ['controller.listener.names', 'list', null, ANY_ITEMS, 'nowhere',
    'Listeners that are left closed, like one named CONTROLLER: the controller needs no port.'],
  ['num.network.threads', 'int', null, between(0, 64), 'nowhere',
    'The most threads that take sockets, TLS and batch checks off the one that owns the logs. They start under load. Unset, there are none.'],
  ['socket.request.max.bytes', 'int', '104857600', atLeast(1), 'nowhere',
    'The largest request accepted.'],
  ['socket.send.buffer.bytes', 'int', '-1', atLeast(-1), 'nowhere',
    "Each connection's send buffer; -1 leaves it to the system."],
  ['socket.receive.buffer.bytes', 'int', '-1', atLeast(-1), 'nowhere',
    "Each connection's receive buffer; -1 leaves it to the system."],
  ['connections.max.idle.ms', 'long', '600000', null, 'nowhere',
    'A connection that is silent for this long is closed; -1 for never.'],
  ['fetch.max.bytes', 'int', '57671680', atLeast(1024), 'nowhere',
    'The most that one fetch returns, unless its first batch is larger.'],
  ['max.incremental.fetch.session.cache.slots', 'int', '1000', atLeast(0), 'nowhere',
    'How many fetch sessions are kept. A consumer without one names all its partitions in every fetch.'],
  ['max.request.partition.size.limit', 'int', '2000', atLeast(1), 'nowhere',
    'The most partitions in one page of DescribeTopicPartitions.'],
  ['auto.create.topics.enable', 'boolean', 'true', null, 'nowhere',
    'Whether a client creates a topic by asking for it.'],
  ['delete.topic.enable', 'boolean', 'true', null, 'nowhere',
    'Whether topics may be deleted.'],
  ['num.partitions', 'int', '1', atLeast(1), 'nowhere',
    'The partitions of a topic that is created without a count.'],
  ['default.replication.factor', 'int', '1', atLeast(1), 'nowhere',
    'The replicas of a topic that is created without a count. In a cluster the default is 3.'],
  ['log.dirs', 'list', null, SOME_ITEMS, 'nowhere',
    'The directories that hold the partitions.'],
  ['log.dir', 'list', './klamm-data', SOME_ITEMS, 'nowhere',
    'Used if log.dirs is not set.'],
  ['cordoned.log.dirs', 'list', '', ANY_ITEMS, 'broker',
    'The log directories that take no new partitions, or * for all.'],
  ['metadata.log.dir', 'string', null, SOME_ITEMS, 'nowhere',
    'The directory that holds the metadata log, if not the first log directory.'],
  ['metadata.log.max.record.bytes.between.snapshots', 'long', '20971520', atLeast(1), 'nowhere',
    'A metadata snapshot is written after this many bytes of changes.'],
  ['log.retention.ms', 'long', null, RETENTION, 'both',
    'The default of retention.ms; negative for no limit.'],
  ['log.retention.minutes', 'int', null, RETENTION, 'nowhere',
    'Used if log.retention.ms is not set.'],
  ['log.retention.hours', 'int', '168', RETENTION, 'nowhere',
    'Used if neither log.retention.ms nor log.retention.minutes is set.'],
  ['log.retention.check.interval.ms', 'long', '300000', atLeast(1), 'nowhere',
    'How often retention runs.'],
  ['klamm.deletion.hold', 'boolean', 'false', null, 'cluster',
    'Whether retention, compaction and the expiry of offsets wait. A restore sets it, and klamm release ends it.'],
  ['log.roll.ms', 'long', null, ROLL, 'both',
    'The default of segment.ms.'],
  ['log.roll.hours', 'int', '168', atLeast(1), 'nowhere',
    'Used if log.roll.ms is not set.'],
  ['log.roll.jitter.ms', 'long', null, JITTER, 'both',
    'The default of segment.jitter.ms.'],
  ['log.roll.jitter.hours', 'int', '0', atLeast(0), 'nowhere',
    'Used if log.roll.jitter.ms is not set.'],
  ['log.flush.interval.ms', 'long', null, atLeast(0), 'both',
    'The default of flush.ms.'],
  ['log.flush.scheduler.interval.ms', 'long', LONG_MAX, atLeast(1), 'nowhere',
    'The default of flush.ms if log.flush.interval.ms is not set. Each log has its own timer.'],
  ['log.flush.offset.checkpoint.interval.ms', 'int', '60000', atLeast(0), 'nowhere',
    'How often recovery points are written down.'],
  ['log.flush.start.offset.checkpoint.interval.ms', 'int', '60000', atLeast(0), 'nowhere',
    'How often log start offsets are written down.'],
  ['replica.high.watermark.checkpoint.interval.ms', 'long', '5000', atLeast(1), 'nowhere',
    'How often high watermarks are written down.'],
  ['log.initial.task.delay.ms', 'long', '30000', atLeast(0), 'nowhere',
    'The wait after the start before retention and checkpoints first run.'],
  ['num.recovery.threads.per.data.dir', 'int', '2', atLeast(1), 'both',
    'How many logs of one directory are recovered at a time.'],
  ['klamm.log.dir.max.bytes', 'long', '-1', unlimitedOrAtLeast(1), 'both',
    'The budget for all that is in each log directory; -1 for none. The oldest records of the largest topics make room.'],
  ['klamm.log.dir.reserve.bytes', 'long', '4194304', atLeast(0), 'nowhere',
    'Room held back in each log directory, so that a full disk can still be freed. At most a sixteenth of the disk.'],
  ['klamm.log.scrub.interval.ms', 'long', '604800000', atLeast(0), 'nowhere',
    'Every segment is read and checked once in this time, so that damage is healed before it is needed. 0 turns that off.'],
  ['log.cleaner.enable', 'boolean', 'true', null, 'nowhere',
    'Whether logs are compacted at all.'],
  ['log.cleaner.threads', 'int', '1', atLeast(1), 'both',
    'How many logs are compacted at a time.'],
  ['log.cleaner.backoff.ms', 'long', '15000', atLeast(0), 'both',
    "The cleaner's pause when it finds nothing to do."],
  ['log.cleaner.dedupe.buffer.size', 'long', '134217728', null, 'both',
    'The memory for key maps, shared by the threads. Each needs more than 1 MiB.'],
  ['log.cleaner.io.buffer.size', 'int', '524288', atLeast(0), 'both',
    "The memory for the cleaner's reads and writes."],
  ['log.cleaner.io.buffer.load.factor', 'double', '0.9', aboveZero(1), 'both',
    'How full a key map may get.'],
  ['log.cleaner.io.max.bytes.per.second', 'double', '1.7976931348623157E308', aboveZero(), 'both',
    "The limit on the cleaner's reads and writes together."],
  ['producer.id.expiration.ms', 'int', '86400000', atLeast(1), 'both',
    "How long a silent producer's sequence numbers are remembered."],
  ['producer.id.expiration.check.interval.ms', 'int', '600000', atLeast(1), 'nowhere',
    'How often silent producers are looked for.'],
  ...CLUSTER_CONFIGS,
  ...REMOTE_CONFIGS,
  ...BACKUP_CONFIGS,
  ...GROUP_CONFIGS,
  ...BOUNDED_BROKER_CONFIGS,
  ...SHARE_CONFIGS,
  ...TRANSACTION_CONFIGS,
  ...REPLICATION_CONFIGS,
  ...SECURITY_CONFIGS,
  ...LIMIT_CONFIGS,
  ...HTTP_CONFIGS,
] as const satisfies readonly ConfigRow[];

export type BrokerConfigRow = (typeof ROWS)[number];
export type BrokerConfigName = BrokerConfigRow[0];

const INTERNAL: readonly BrokerConfigName[] = ['log.initial.task.delay.ms', 'producer.id.expiration.check.interval.ms'];

/** A topic config's only synonym has the same type, default and bounds. */
const TWINS = [...TOPIC_CONFIGS.values()].flatMap(({ synonyms: [name, second], ...topic }): BrokerDefinition[] => {
  if (name === undefined || second !== undefined) return [];
  return [{ ...topic, name, scope: name === 'min.insync.replicas' ? 'cluster' : 'both' }];
});

const OTHERS = ROWS.map(([name, type, defaultText, rule, scope, summary]): BrokerDefinition => {
  return { name, type, defaultText, rule, scope, summary, internal: INTERNAL.includes(name) };
});

/** The broker configs that Klamm acts on. */
export const BROKER_CONFIGS: ReadonlyMap<string, BrokerDefinition> = new Map(
  [...OTHERS, ...TWINS].map((definition) => [definition.name, definition]),
);

// A config for one listener is named listener.name.NAME.CONFIG, or listener.name.NAME.MECHANISM.CONFIG.

const PREFIXED = /^listener\.name\.([a-z\d_-]+)\.(?:(plain|scram-sha-256|scram-sha-512|oauthbearer)\.)?(.+)$/;

export function prefixedName(listener: string, ...rest: string[]): string {
  return ['listener.name', listener, ...rest].join('.').toLowerCase();
}

/** Returns the name, in capitals, of the listener that a prefixed config is for. */
export function listenerOf(name: string): string | undefined {
  return PREFIXED.exec(name)?.[1]?.toUpperCase();
}

/** Finds the definition of a broker config that Klamm acts on, with or without a listener's prefix. */
export function brokerDefinitionOf(name: string): BrokerDefinition | undefined {
  const [, listener, mechanism, bare = ''] = PREFIXED.exec(name) ?? [];
  if (listener === undefined) return BROKER_CONFIGS.get(name);
  const definition = BROKER_CONFIGS.get(bare);
  if (!definition || !(mechanism ? PER_MECHANISM : PER_LISTENER).has(bare)) return undefined;
  return { ...definition, name, defaultText: null, scope: STORE_NAMES.has(bare) ? 'broker' : 'nowhere' };
}
