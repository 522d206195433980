import type { Codec } from '../record/header.ts';

export interface TieringConfig {
  /** `remote.log.copy.disable` is not set. */
  readonly copies: boolean;
  readonly localRetentionBytes: number;
  readonly localRetentionMs: number;
}

/** A topic's configs, resolved. Plain data. `Infinity` is "no limit", be it spelt -1 or `Long.MAX_VALUE`. */
export interface LogConfig {
  /** `cleanup.policy` includes `delete`. */
  readonly deletes: boolean;
  /** `cleanup.policy` includes `compact`. */
  readonly compacts: boolean;
  readonly compressionType: Codec | 'producer';
  readonly compressionLevels: { readonly gzip: number; readonly lz4: number; readonly zstd: number };
  readonly deleteRetentionMs: number;
  readonly fileDeleteDelayMs: number;
  readonly flushMessages: number;
  readonly flushMs: number;
  readonly indexIntervalBytes: number;
  /** `klamm.deletion.hold` is set, so neither retention nor compaction removes a record, from either tier. */
  readonly isDeletionHeld: boolean;
  readonly maxCompactionLagMs: number;
  readonly maxDecompressedMessageBytes: number;
  readonly maxMessageBytes: number;
  readonly minCleanableDirtyRatio: number;
  readonly minCompactionLagMs: number;
  readonly minInsyncReplicas: number;
  readonly preallocate: boolean;
  readonly retentionBytes: number;
  readonly retentionMs: number;
  /** `internal.segment.bytes` if it is set, else `segment.bytes`. */
  readonly segmentBytes: number;
  readonly segmentIndexBytes: number;
  readonly segmentJitterMs: number;
  readonly segmentMs: number;
  /** Set if the topic and the broker both have remote storage on. `retention.*` then covers both tiers. */
  readonly tiering?: TieringConfig;
  readonly timestampAfterMaxMs: number;
  readonly timestampBeforeMaxMs: number;
  readonly timestampType: 'CreateTime' | 'LogAppendTime';
}
