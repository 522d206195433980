import type { LimitsConfig } from './limits.ts';
import type { ListenerSecurity, SecurityConfig } from './security-config.ts';

export interface Listener extends ListenerSecurity {
  readonly name: string;
  /** To bind to; empty for every interface. */
  readonly host: string;
  /** 0 picks a free one. */
  readonly port: number;
  /** Empty for this machine's name. */
  readonly advertisedHost: string;
  /** 0 for the port that was bound. */
  readonly advertisedPort: number;
}

export interface CleanerConfig {
  readonly enabled: boolean;
  readonly threads: number;
  readonly backoffMs: number;
  readonly dedupeBufferBytes: number;
  readonly ioBufferBytes: number;
  readonly loadFactor: number;
  readonly maxBytesPerSecond: number;
}

export interface StorageConfig {
  readonly logDirs: readonly string[];
  /** Those that take no new partitions. */
  readonly cordonedLogDirs: readonly string[];
  readonly cleaner: CleanerConfig;
  readonly initialTaskDelayMs: number;
  readonly retentionCheckIntervalMs: number;
  readonly recoveryPointCheckpointIntervalMs: number;
  readonly startOffsetCheckpointIntervalMs: number;
  readonly highWatermarkCheckpointIntervalMs: number;
  readonly recoveryThreadsPerDirectory: number;
  readonly reserveBytes: number;
  readonly scrubIntervalMs: number;
  readonly producerIdExpirationMs: number;
  readonly producerIdExpirationCheckIntervalMs: number;
}

/** The broker's configs, resolved. Plain data. `Infinity` is "no limit". */
export interface BrokerConfig {
  readonly nodeId: number;
  readonly rack: string | null;
  /** Those that serve clients: a controller listener is left out. */
  readonly listeners: readonly Listener[];
  readonly security: SecurityConfig;
  readonly limits: LimitsConfig;
  /** `metadata.log.dir`, or the first log directory. */
  readonly metadataLogDir: string;
  readonly storage: StorageConfig;
  readonly autoCreateTopics: boolean;
  readonly deleteTopics: boolean;
  readonly numPartitions: number;
  readonly defaultReplicationFactor: number;
  readonly fetchMaxBytes: number;
  readonly fetchSessionSlots: number;
  readonly requestMaxBytes: number;
  readonly connectionsMaxIdleMs: number;
  /** -1 leaves it to the system. */
  readonly socketSendBufferBytes: number;
  readonly socketReceiveBufferBytes: number;
  readonly maxRequestPartitionSizeLimit: number;
  readonly metadataSnapshotBytes: number;
}
