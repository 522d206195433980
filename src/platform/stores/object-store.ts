/** For one page of a listing, or an error. */
const MAX_RESPONSE_BYTES = 64 * 1024 * 1024;

/** How to reach the remote store. Plain data. */
export interface StoreConfig {
  /** It holds no secret, so it may be printed. */
  readonly url: string;
  readonly scheme: 's3' | 'gs' | 'webhdfs' | 'swebhdfs' | 'file';
  readonly endpoint: string | undefined;
  readonly region: string | undefined;
  readonly accessKeyId: string | undefined;
  readonly secretAccessKey: string | undefined;
  readonly delegationToken: string | undefined;
  readonly delegationTokenPath: string | undefined;
  readonly timeoutMs: number;
}

export interface Range {
  readonly position: number;
  readonly sizeBytes: number;
}

export interface Body {
  readonly sizeBytes: number;
  /** In base64. A store that can check it rejects other bytes. */
  readonly md5: string;
  readonly pieces: AsyncIterable<Uint8Array>;
}

export interface StoredObject {
  readonly name: string;
  readonly sizeBytes: number;
  /** By the store's clock. */
  readonly modifiedMs: number;
}

/** What lies directly in a directory. */
export interface Listing {
  readonly objects: StoredObject[];
  readonly dirs: string[];
}

/** What a bucket with versioning keeps of an object. */
export interface Version {
  readonly key: string;
  readonly id: string;
  readonly sizeBytes: number;
  readonly modifiedMs: number;
  /** It has no bytes, and hides the versions before it. */
  readonly isDeleteMarker: boolean;
  /** It is what a read of the key gives. */
  readonly isCurrent: boolean;
}

export interface VersionPage {
  readonly versions: Version[];
  /** Where the next page begins, if there is one. */
  readonly next: { readonly key: string; readonly id: string | undefined } | undefined;
}

export interface Versions {
  /** `unknown` is for a store whose responses do not tell, and `no` holds until one has shown a version. */
  readonly areKept: 'yes' | 'unknown' | 'no';
  /** Of all keys that begin with `start`, at any depth, in their order. */
  list(start: string, from: VersionPage['next'], signal: AbortSignal): Promise<VersionPage>;
  remove(version: Pick<Version, 'key' | 'id'>, signal: AbortSignal): Promise<void>;
}

/**
 * One attempt at each operation, with no timeout: `StoreClient` adds those. Keys are relative to the store's URL, joined
 * with `/`, and hold only letters, digits and `_-.=`.
 */
export interface ObjectStore {
  /** The object appears whole or not at all, and lasts. A failure may leave a `KEY.*.tmp` behind. */
  put(key: string, body: Body, signal: AbortSignal): Promise<void>;
  /** Undefined if there is no such object. A range that passes its end gives fewer bytes. Each piece is borrowed. */
  get(key: string, range: Range | undefined, signal: AbortSignal): Promise<AsyncIterable<Uint8Array> | undefined>;
  /** In pages. A directory that does not exist is empty. `dir` ends in `/`, or is empty for the top. */
  list(dir: string, signal: AbortSignal): AsyncIterable<Listing>;
  /** A missing object is no error. */
  remove(key: string, signal: AbortSignal): Promise<void>;
  /** For a directory whose objects are gone. */
  removeDir(dir: string, signal: AbortSignal): Promise<void>;
  /** Only in a store that can keep what is deleted or overwritten. */
  readonly versions?: Versions;
  close(): void;
}

/** The store answered, and said no. Any other error is the network's, and worth another try. */
export class StoreRejection extends Error {
  readonly isTransient: boolean;
  /** How long the store wants to be left alone. */
  readonly retryAfterMs: number;

  constructor(message: string, isTransient: boolean, retryAfterMs = 0) {
    super(message);
    this.isTransient = isTransient;
    this.retryAfterMs = retryAfterMs;
  }
}

function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}

type RetryHeaders = { readonly 'retry-after'?: string | undefined; readonly date?: string | undefined };

/** `isTransient` is for what the status alone does not tell. */
export function statusRejection(
  message: string,
  status: number,
  headers: RetryHeaders,
  isTransient = false,
): StoreRejection {
  const { 'retry-after': after = '', date = '' } = headers;
  // It is seconds, or a date by the server's clock.
  const waitMs = /^\d+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - (Date.parse(date) || Date.now());
  return new StoreRejection(message, isTransient || isTransientStatus(status), Math.max(0, waitMs || 0));
}

/** For a body that is not an object's bytes. */
export async function readResponse(body: AsyncIterable<Uint8Array>): Promise<string> {
  const pieces: Uint8Array[] = [];
  let sizeBytes = 0;
  for await (const piece of body) {
    sizeBytes += piece.length;
    if (sizeBytes > MAX_RESPONSE_BYTES) throw new StoreRejection('it sent too much', false);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}
