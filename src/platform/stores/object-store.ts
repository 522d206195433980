/** This limits one page of a listing, or the body of an error. */
const MAX_RESPONSE_BYTES = 64 * 1024 * 1024;

/** How to reach the remote store. Plain data. */
export interface StoreConfig {
  /** The URL holds no secret, so it may be printed. */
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
  /** The digest is in base64. A store that can check it rejects other bytes. */
  readonly md5: string;
  readonly pieces: AsyncIterable<Uint8Array>;
}

export interface StoredObject {
  readonly name: string;
  readonly sizeBytes: number;
  /** The time is by the store's clock. */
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
  /** A delete marker has no bytes, and hides the versions before it. */
  readonly isDeleteMarker: boolean;
  /** The current version is the one that a read of the key returns. */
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
  /** Lists the versions of all keys that begin with `start`, at any depth, in the order of the keys. */
  list(start: string, from: VersionPage['next'], signal: AbortSignal): Promise<VersionPage>;
  remove(version: Pick<Version, 'key' | 'id'>, signal: AbortSignal): Promise<void>;
}

/**
 * Makes one attempt at each operation, with no timeout: `StoreClient` adds retries and timeouts. Keys are relative to
 * the store's URL, joined with `/`, and hold only letters, digits and `_-.=`.
 */
export interface ObjectStore {
  /** The object appears whole or not at all, and lasts. A failure may leave a `KEY.*.tmp` behind. */
  put(key: string, body: Body, signal: AbortSignal): Promise<void>;
  /**
   * Resolves to undefined if there is no such object. A range past its end gives fewer bytes. Each piece is borrowed.
   */
  get(key: string, range: Range | undefined, signal: AbortSignal): Promise<AsyncIterable<Uint8Array> | undefined>;
  /** Lists in pages. A directory that does not exist is empty. `dir` ends in `/`, or is empty for the top. */
  list(dir: string, signal: AbortSignal): AsyncIterable<Listing>;
  /** A missing object is no error. */
  remove(key: string, signal: AbortSignal): Promise<void>;
  /** Removes a directory if its objects are gone. */
  removeDir(dir: string, signal: AbortSignal): Promise<void>;
  /** Only a store that can keep deleted or overwritten objects has this. */
  readonly versions?: Versions;
  close(): void;
}

/** The store responded with an error. Any other error is the network's, and is retriable. */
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

/** `isTransient` marks an error as retriable where its status alone does not show that. */
export function statusRejection(
  message: string,
  status: number,
  headers: RetryHeaders,
  isTransient = false,
): StoreRejection {
  const { 'retry-after': after = '', date = '' } = headers;
  // `Retry-After` holds seconds, or a date by the server's clock.
  const waitMs = /^\d+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - (Date.parse(date) || Date.now());
  return new StoreRejection(message, isTransient || isTransientStatus(status), Math.max(0, waitMs || 0));
}

/** Reads a body that is not an object's bytes, such as a listing or an error. */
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
