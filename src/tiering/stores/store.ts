export interface Range {
  readonly position: number;
  readonly sizeBytes: number;
}

export interface Body {
  readonly sizeBytes: number;
  /** In base64. A store that can check it refuses other bytes. */
  readonly md5: string;
  readonly pieces: AsyncIterable<Uint8Array>;
}

export interface StoredObject {
  readonly name: string;
  readonly sizeBytes: number;
  /** By the store's clock. */
  readonly modifiedMs: number;
}

/** What lies directly in a folder. */
export interface Listing {
  readonly objects: StoredObject[];
  readonly folders: string[];
}

/**
 * One attempt at each operation, with no timeout: `Link` adds those. Keys are relative to the store's URL, joined
 * with `/`, and hold only letters, digits and `_-.=`.
 */
export interface ObjectStore {
  /** The object appears whole or not at all, and lasts. A failure may leave a `KEY.*.tmp` behind. */
  put(key: string, body: Body, signal: AbortSignal): Promise<void>;
  /** Undefined if there is no such object. A range that passes its end gives fewer bytes. Each piece is borrowed. */
  get(key: string, range: Range | undefined, signal: AbortSignal): Promise<AsyncIterable<Uint8Array> | undefined>;
  /** In pages. A folder that does not exist is empty. `folder` ends in `/`, or is empty for the top. */
  list(folder: string, signal: AbortSignal): AsyncIterable<Listing>;
  /** A missing object is no error. */
  remove(key: string, signal: AbortSignal): Promise<void>;
  /** For a folder whose objects are gone. */
  removeFolder(folder: string, signal: AbortSignal): Promise<void>;
  close(): void;
}

/** The store answered, and said no. Any other error is the network's, and worth another try. */
export class StoreRefusal extends Error {
  readonly isTransient: boolean;

  constructor(message: string, isTransient: boolean) {
    super(message);
    this.isTransient = isTransient;
  }
}

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}
