// Command lines, in the order that they run. Each begins with the exit code that Kafka's tool gives against Kafka.
// `@name` stands for a file from OFFSET_FILES.

export const TOPICS = `
0 --list
0 --create --topic orders --partitions 3 --replication-factor 1
0 --create --topic defaults
0 --create --topic state --config cleanup.policy=compact --config segment.bytes=536870912 --config min.cleanable.dirty.ratio=0.10
0 --create --topic both --config cleanup.policy=delete,compact --config retention.ms=9223372036854775807
0 --create --topic assigned --replica-assignment 1,1
0 --create --topic with.dot
1 --create --topic with_dot
1 --create --topic orders
0 --create --topic orders --if-not-exists
1 --create --topic bad/name
1 --create --topic ..
1 --create --topic ${'x'.repeat(250)}
1 --create --topic __cluster_metadata
1 --create --topic wide --replication-factor 3
1 --create --topic elsewhere --replica-assignment 2
1 --create --topic small --config segment.bytes=1000
1 --create --topic mistyped --config retention.ms=soon
1 --create --topic unknown --config retention.hours=1
1 --create --topic policy --config cleanup.policy=shred
1 --create --topic lags --config min.compaction.lag.ms=10 --config max.compaction.lag.ms=5
0 --list
0 --list --topic or.*
0 --describe --topic orders
0 --describe --topic state
0 --describe
0 --describe --partition-size-limit-per-response 2
0 --describe --topics-with-overrides
0 --describe --under-replicated-partitions
0 --describe --unavailable-partitions
0 --describe --at-min-isr-partitions --topic orders
1 --describe --topic missing
0 --alter --topic orders --partitions 5
1 --alter --topic orders --partitions 5
1 --alter --topic orders --partitions 2
1 --alter --topic assigned --partitions 3 --replica-assignment 1,1,7
1 --alter --topic missing --partitions 2
0 --describe --topic orders
0 --delete --topic with.dot
1 --delete --topic with.dot
0 --delete --topic with.dot --if-exists
0 --create --topic with_dot
0 --list`;

export const TOPIC_CONFIGS = `
0 --describe --topic orders
0 --describe --topic orders --all
0 --alter --topic orders --add-config retention.ms=3600000,cleanup.policy=[compact,delete],compression.type=zstd
0 --describe --topic orders
0 --alter --topic orders --delete-config compression.type,cleanup.policy --add-config internal.segment.bytes=4096
0 --describe --topic orders --all
0 --describe --entity-type topics
1 --alter --topic orders --add-config retention.ms=1h
1 --alter --topic orders --add-config retention.ms=-2
1 --alter --topic orders --add-config retention.ms=1,segment.bytes=14
1 --alter --topic orders --add-config compression.type=none
1 --alter --topic orders --add-config compression.gzip.level=0
1 --alter --topic orders --add-config min.cleanable.dirty.ratio=1.5
1 --alter --topic orders --add-config preallocate=yes
1 --alter --topic orders --add-config message.timestamp.type=createtime
1 --alter --topic orders --add-config message.format.version=2.8
1 --alter --topic orders --add-config log.retention.ms=5
1 --alter --topic orders --add-config remote.storage.enable=true
0 --alter --topic orders --delete-config no.such.setting
1 --alter --topic missing --add-config retention.ms=1
0 --describe --topic missing
0 --describe --topic orders`;

export const BROKER_CONFIGS = `
0 --describe --broker 1
0 --describe --broker-defaults
0 --alter --broker-defaults --add-config log.retention.ms=86400000,log.cleaner.backoff.ms=5000
0 --alter --broker 1 --add-config log.retention.ms=7200000,log.cleaner.threads=2,log.segment.bytes=2097152
0 --describe --broker-defaults
0 --describe --broker 1
0 --describe --entity-type brokers
0 --describe --broker 1 --all
0 --describe --topic defaults --all
0 --describe --topic orders
1 --alter --broker 1 --add-config log.retention.hours=1
1 --alter --broker 1 --add-config log.dirs=/elsewhere
1 --alter --broker 1 --add-config log.cleaner.threads=9
1 --alter --broker 1 --add-config log.segment.bytes=10
1 --alter --broker 1 --add-config min.insync.replicas=2
1 --alter --broker-defaults --add-config log.retention.ms=never
1 --alter --broker-defaults --add-config log.cleanup.policy=shred
0 --describe --broker 7
0 --alter --broker 1 --delete-config log.retention.ms
0 --describe --topic defaults --all
0 --alter --broker-defaults --delete-config log.retention.ms,log.cleaner.backoff.ms
0 --describe --broker-defaults
0 --describe --broker 1`;

export const LOG_DIRS = `
0 --describe --topic-list filled
0 --describe --topic-list filled,state,missing
0 --describe --topic-list filled --broker-list 1
1 --describe --topic-list filled --broker-list 7`;

export const DELETE_RECORDS = `
0 --offset-json-file @middle
0 --offset-json-file @belowStart
0 --offset-json-file @pastEnd
0 --offset-json-file @compacted
0 --offset-json-file @everything`;

export const OFFSET_FILES: Record<string, [topic: string, partition: number, offset: number][]> = {
  middle: [
    ['filled', 0, 2],
    ['filled', 1, 1],
  ],
  belowStart: [['filled', 0, 1]],
  pastEnd: [['filled', 0, 99]],
  compacted: [['state', 0, 0]],
  everything: [['filled', 0, -1]],
};
