import { codeOf } from '../errors.ts';

/** How to reach etcd. Plain data. */
export interface EtcdConfig {
  /** The URLs hold no secret, so they may be printed. */
  readonly endpoints: readonly string[];
  /** The prefix ends in a slash. */
  readonly prefix: string;
  readonly user: { readonly name: string; readonly password: string } | undefined;
  readonly files: Readonly<Record<'ca' | 'certificate' | 'key', string | undefined>>;
}

export interface Entry {
  readonly key: string;
  readonly value: Buffer;
  readonly createRevision: number;
}

/** A condition holds if the key has this value or, where the value is undefined, if the key does not exist. */
export type Condition = readonly [key: string, value: string | undefined];

/** With an `end`, an operation covers the keys from its own key up to, but not including, `end`. */
export type Operation =
  | { readonly get: string; readonly end?: string; readonly limit?: number }
  | { readonly put: string; readonly value: string | Buffer; readonly lease?: string }
  | { readonly delete: string; readonly end?: string };

export interface TxnResponse {
  /** Whether the conditions held. If not, nothing was done. */
  readonly succeeded: boolean;
  readonly revision: number;
  /** For each operation, what it read. */
  readonly entries: readonly (readonly Entry[])[];
}

export interface Usage {
  readonly usedBytes: number;
  readonly quotaBytes: number;
}

export const MAKE_ROOM =
  'Its history may not be compacted: in recent versions only root may do that. As root, run `etcdctl compaction` and `etcdctl defrag`, and start etcd with --auto-compaction-retention=1h.';

/**
 * The part of etcd that Klamm uses, with keys relative to the cluster's prefix. A call rejects with
 * KLAMM_ETCD_REFUSED if etcd will not do it, and with KLAMM_ETCD_UNAVAILABLE if it may have been done, or may yet be.
 */
export interface MetadataStore {
  /** Names the store in messages. */
  readonly name: string;
  transact(conditions: readonly Condition[], operations: readonly Operation[]): Promise<TxnResponse>;
  grant(ttlSeconds: number): Promise<string>;
  /** Resolves to false if the lease has run out. */
  renew(lease: string, timeoutMs: number): Promise<boolean>;
  revoke(lease: string): Promise<void>;
  /** Until `close`, calls back whenever a key in the range may have changed. */
  watch(key: string, end: string, onChange: () => void): void;
  /** Drops etcd's history before the revision. */
  compact(revision: number): Promise<void>;
  /** Resolves to undefined where etcd does not report its quota, as before 3.6. */
  usage?(): Promise<Usage | undefined>;
  /** Returns warnings about whatever in etcd's setup will do harm later. It changes nothing. */
  review?(compactsHistory: boolean): Promise<string[]>;
  close(): void;
}

export function isUnavailable(error: unknown): boolean {
  return codeOf(error) === 'KLAMM_ETCD_UNAVAILABLE';
}

/** Returns the first key after all the keys that begin with `dir`, which ends in a slash. */
export function endOf(dir: string): string {
  return `${dir.slice(0, -1)}0`;
}
