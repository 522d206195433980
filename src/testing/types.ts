import type { TopicSettings } from '../config/config-types.ts';
import type { Broker, BrokerOptions } from '../library/broker.ts';
import type { ErrorCode } from '../protocol/error-codes.ts';

/** Milliseconds, or text such as `'8d'`, `'1h30m'` or `'250ms'`. */
export type Duration = number | string;

type Payload = string | Uint8Array | null;

export interface NewRecord {
  key?: Payload | undefined;
  /** Null is a tombstone. */
  value: Payload;
  headers?: Readonly<Record<string, Payload>> | undefined;
  /** Without it, a key goes where Java's producer and KafkaJS put it, and records with no key take turns. */
  partition?: number | undefined;
  /** A date, or milliseconds since 1970. The default is now. */
  timestamp?: number | Date | undefined;
}

export interface StoredRecord<Data = string> {
  partition: number;
  offset: number;
  timestamp: number;
  key: Data | null;
  value: Data | null;
  /** If several headers have one name, this has the last. */
  headers: Record<string, Data | null>;
}

export interface TopicOptions {
  partitions?: number | undefined;
  /** The default is 1 on a test broker, and `default.replication.factor` in a cluster. */
  replicationFactor?: number | undefined;
  config?: TopicSettings | undefined;
  /** What the topic begins with. */
  records?: readonly NewRecord[] | undefined;
}

export interface ReadOptions {
  partition?: number | undefined;
  /** Waits until the topic has at least this many records. */
  atLeast?: number | undefined;
  /** For `atLeast`. The default is 10 s. */
  timeout?: Duration | undefined;
  /** The default, `read_committed`, leaves out aborted transactions and stops at an open one. */
  isolation?: 'read_committed' | 'read_uncommitted' | undefined;
}

export interface WaitForGroupOptions {
  /** The default is those that its members subscribe to or, if it has none, that it has offsets for. */
  topics?: readonly string[] | undefined;
  /** The default is 10 s. */
  timeout?: Duration | undefined;
}

export interface GroupOffset {
  topic: string;
  partition: number;
  /** The offset of the next record that the group is to read. */
  offset: number;
}

/** The requests that can be answered with an error. */
export type FailableRequest =
  | 'Produce'
  | 'Fetch'
  | 'ListOffsets'
  | 'Metadata'
  | 'OffsetCommit'
  | 'OffsetFetch'
  | 'FindCoordinator'
  | 'JoinGroup'
  | 'SyncGroup'
  | 'Heartbeat'
  | 'LeaveGroup'
  | 'ConsumerGroupHeartbeat'
  | 'ShareGroupHeartbeat'
  | 'ShareFetch'
  | 'ShareAcknowledge'
  | 'InitProducerId'
  | 'AddPartitionsToTxn'
  | 'AddOffsetsToTxn'
  | 'TxnOffsetCommit'
  | 'EndTxn'
  | 'CreateTopics'
  | 'CreatePartitions'
  | 'DeleteRecords'
  | 'DeleteTopics';

/** Kafka's name for an error, such as `NOT_LEADER_OR_FOLLOWER`. */
export type KafkaErrorName = Exclude<keyof typeof ErrorCode, 'NONE'>;

export type FaultOptions = {
  /** Only requests that name this topic. An error leaves their other topics alone. */
  topic?: string | undefined;
  /** Only requests that name this partition of `topic`. An error leaves their other partitions alone. */
  partition?: number | undefined;
  /** Only the requests of the client that has this `client.id`. */
  client?: string | undefined;
  /** Only the requests that this broker of a cluster gets. */
  broker?: number | undefined;
  /** How many requests it hits. The default is 1, and `Infinity` is all until it is removed. */
  times?: number | undefined;
  /** Holds the request this long, before the error or the drop if there is one. */
  delay?: Duration | undefined;
} & (
  | {
      request: FailableRequest;
      /** The request has no effect, and is answered with this. */
      error: KafkaErrorName;
      drop?: undefined;
    }
  | {
      /** Kafka's name for any request that the broker serves. */
      request: FailableRequest | (string & {});
      /** Closes the connection with no response, `before` the request takes effect or `after`. */
      drop?: 'before' | 'after' | undefined;
      error?: undefined;
    }
);

export interface Fault extends AsyncDisposable {
  /** How many requests, or writes to the full disk, it has hit. */
  hits(): Promise<number>;
  /** Ends it, and lets the requests that it is delaying go on. */
  remove(): Promise<void>;
}

export interface TestBrokerOptions extends BrokerOptions {
  /** Made at the start, and again by each `reset`: a list of names, or options by name. */
  topics?: readonly string[] | Readonly<Record<string, TopicOptions>> | undefined;
  /** The directory or URL that `klamm backup --to` was given. The broker begins as the latest backup there has it. */
  from?: string | URL | undefined;
}

/** What a test broker and a test cluster can both do. */
export interface TestControls extends Broker {
  createTopic(topic: string, options?: TopicOptions): Promise<void>;
  /** Appends records with no client library, and says where each went. */
  produce(topic: string, records: readonly NewRecord[]): Promise<{ partition: number; offset: number }[]>;
  /** Every record of a topic, by partition and then by offset. */
  read(topic: string, options: ReadOptions & { encoding: 'buffer' }): Promise<StoredRecord<Buffer>[]>;
  read(topic: string, options?: ReadOptions & { encoding?: 'utf8' | undefined }): Promise<StoredRecord[]>;
  /** Resolves once the group is not rebalancing, and has committed every record of its topics. */
  waitForGroup(group: string, options?: WaitForGroupOptions): Promise<void>;
  /** Commits offsets for a group that has no members. `partition` defaults to 0. */
  setOffsets(
    group: string,
    offsets: readonly { topic: string; partition?: number | undefined; offset: number }[],
  ): Promise<void>;
  /** What the group has committed, by topic and then by partition. */
  readOffsets(group: string): Promise<GroupOffset[]>;
  /** Makes every record that much older, and resolves once retention and compaction have done all that is due. */
  advanceTime(duration: Duration): Promise<void>;
  /** Rolls and cleans a compacted topic now. Tombstones stay until `delete.retention.ms` has passed. */
  compact(topic: string): Promise<void>;
  /** Fails, delays or drops the next requests of a type. */
  injectFault(fault: FaultOptions): Promise<Fault>;
  /** Makes writes fail as they do on a full disk, until the fault is removed. `broker` limits it to one of a cluster. */
  fillDisk(options?: { broker?: number | undefined }): Promise<Fault>;
  /** Stops cleanly, or with `crash` as if killed, and starts again on the same port with the same data. */
  restart(options?: { downFor?: Duration | undefined; crash?: boolean | undefined }): Promise<void>;
  /** Removes every topic, group, transaction and fault, and makes `topics` again. Connections stay open. */
  reset(): Promise<void>;
}

export interface TestBroker extends TestControls {
  /** Its log directory. Unless `config` chose it, it is temporary and `close` removes it. */
  readonly directory: string;
}

export interface TestClusterOptions extends Omit<TestBrokerOptions, 'from'> {
  /** From 1 to 9. The default is 3. */
  brokers?: number | undefined;
}

/** Each method resolves once the other brokers know of the change, and have elected the leaders that they can. */
export interface ClusterBroker extends Pick<Broker, 'bootstrapServers' | 'httpUrl'> {
  readonly id: number;
  readonly directory: string;
  /** Ends it at once, as SIGKILL would. */
  kill(): Promise<void>;
  /** Hands its partitions over, and stops cleanly. */
  stop(): Promise<void>;
  /** Starts it again on the same port with the same data, and resolves once its replicas are in sync. */
  start(): Promise<void>;
  /** Cuts it off from the other brokers and the metadata. Clients still reach it, and it believes that it still leads. */
  isolate(): Promise<void>;
  /** Ends its isolation, and resolves once its replicas are in sync. */
  heal(): Promise<void>;
}

export interface PartitionState {
  partition: number;
  leader: number | null;
  replicas: number[];
  isr: number[];
}

export interface TestCluster extends TestControls {
  /** The `host:port` of each broker, with commas between them. */
  readonly bootstrapServers: string;
  readonly brokers: readonly ClusterBroker[];
  /** Brokers are numbered from 1. */
  broker(id: number): ClusterBroker;
  /** The id of the broker that leads a partition, by default the first. */
  leaderOf(topic: string, partition?: number): Promise<number>;
  /** The id of the broker that coordinates a group. */
  coordinatorOf(group: string): Promise<number>;
  partitions(topic: string): Promise<PartitionState[]>;
}
