import type { TopicSettings } from '../../config/config-types.ts';
import type { BrokerLogEntry } from '../broker.ts';

/** A topic's configs, but for those of replication, remote storage and groups. `retention.ms` is -1 unless it is given. */
export type LogSettings = Omit<
  TopicSettings,
  | `${'remote' | 'local' | 'unclean' | 'leader' | 'follower'}.${string}`
  | 'min.insync.replicas'
  | 'klamm.retention.groups'
> & {
  /** A budget for all that is in the log's directory. */
  readonly 'klamm.log.dir.max.bytes'?: TopicSettings['retention.bytes'];
};

export interface OpenLogOptions {
  /** Hears of recovery, rolls, deletions, cleanings and their failures. Without it, the log prints nothing. */
  onLog?: ((entry: BrokerLogEntry) => void) | undefined;
  readOnly?: false | undefined;
}

/** Text is stored as UTF-8. */
type Data = string | Uint8Array | null;

export interface NewLogRecord {
  key?: Data | undefined;
  /** Null is a tombstone. */
  value: Data;
  headers?: Readonly<Record<string, Data>> | readonly { name: string; value: Data }[] | undefined;
  /** A date, or milliseconds since 1970. The default is now. */
  timestamp?: number | Date | undefined;
}

/** The record's buffers are the caller's to keep. */
export interface LogRecord {
  offset: number;
  timestamp: number;
  key: Buffer | null;
  value: Buffer | null;
  /** The headers are in order. A name may come twice. */
  headers: { name: string; value: Buffer | null }[];
}

export interface ReadOptions {
  /** Ends after this many records. */
  limit?: number | undefined;
  /** The iterator throws once this aborts. */
  signal?: AbortSignal | undefined;
}

/** What `openLog` gives with `readOnly`. Each call and each property looks at the files anew. */
export interface ReadOnlyLog extends AsyncDisposable {
  /** The first offset that can be read. Retention and `deleteBefore` raise it. */
  readonly startOffset: number;
  /** The offset after the last record. */
  readonly endOffset: number;
  /** The records from an offset, or from the start, up to where the log ends at the time of the call. */
  read(from?: number, options?: ReadOptions): AsyncIterableIterator<LogRecord>;
  /** Like `read`, and then waits for more. It ends when the log closes. */
  follow(from?: number, options?: ReadOptions): AsyncIterableIterator<LogRecord>;
  /** The offset of the first record that is at least this new, or `endOffset` if none is. */
  offsetForTime(time: number | Date): Promise<number>;
  close(): Promise<void>;
}

export interface Log extends ReadOnlyLog {
  /** The offset that the next record gets. It moves during the call to `append`. */
  readonly endOffset: number;
  /** Stores all of the records or none, in the order of the calls. Resolves to the offset of the first. */
  append(records: NewLogRecord | readonly NewLogRecord[]): Promise<number>;
  /** Deletes the records below an offset, for good once it resolves. Resolves to the new `startOffset`. */
  deleteBefore(offset: number): Promise<number>;
  /** Resolves once all that has been appended would survive a loss of power. */
  flush(): Promise<void>;
  /** Flushes, and lets go of the directory. It may be called again. */
  close(): Promise<void>;
}

export interface SegmentRecord extends LogRecord {
  /** This is -1 if the record's producer was not idempotent. */
  producerId: number;
  /** Whether it is part of a transaction, whose outcome may lie in a later segment. */
  transactional: boolean;
  /** Null for data. Control records are given only on request. */
  control: 'commit' | 'abort' | 'other' | null;
}

export interface ReadSegmentOptions {
  /** Gives transaction markers and other control records too. */
  control?: boolean | undefined;
}
