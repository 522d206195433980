/**
 * The file system, as narrowly as Klamm needs it. Failures are errors with a system `code`.
 * Plain methods block: the event loop uses them only for what the page cache absorbs. Each `...Async`
 * method does its waiting on another thread. Paths are joined with `/`. What is created is closed to other users.
 */
export interface Disk {
  /** `write` makes the file if it is missing, and `replace` also empties it. Both allow reading. */
  open(path: string, mode: OpenMode): File;
  stat(path: string): FileStatus | undefined;
  list(directory: string): DirectoryEntry[];
  /** Makes missing parents too. */
  makeDirectory(path: string): void;
  rename(from: string, to: string): void;
  /** Removes a file or a whole directory. A missing one is no error. */
  remove(path: string): void;
  removeAsync(path: string): Promise<void>;
  setModified(path: string, timeMs: number): void;
  /** Makes a file's bytes, or a directory's entries, survive a loss of power. */
  sync(path: string): void;
  syncAsync(path: string): Promise<void>;
  /** Syncs many files with one call, and resolves to whether it could. If not, the caller syncs each. */
  syncTogether(files: readonly File[]): Promise<boolean>;
  /** The same for files and directories that are not open. */
  syncPaths?(paths: readonly string[]): Promise<boolean>;
  /** The size of the file system that holds `path`. */
  space(path: string): { totalBytes: number; usableBytes: number };
  /** Takes the lock that Kafka takes on this file, or returns undefined if someone holds it. */
  lock(path: string): Promise<Lock | undefined>;
  /** Whether someone is seen to hold that lock, where the system shows it. Changes nothing. */
  isLocked?(path: string): Promise<boolean>;
  /** What the file system knows a file by. A snapshot of the disk keeps it, and a copy of the file has another. */
  identityOf?(path: string): string;
  /** Closes these entries to the machine's other users, unless `parent` is closed or this user may not change them. */
  makePrivate?(parent: string, names: readonly string[]): void;
}

export type OpenMode = 'read' | 'write' | 'replace';

export interface File {
  /** The system's descriptor, for `sendfile`; -1 if there is none. */
  readonly descriptor: number;
  size(): number;
  /** Fills `target`, and returns less than its length only at the end of the file. */
  read(target: Uint8Array, position: number): number;
  readAsync(target: Uint8Array, position: number): Promise<number>;
  /** For a read that went through the descriptor. It has the consequences that a failed `read` has. */
  noteFailedRead?(error: unknown): void;
  /** Writes all the chunks, one after the other, or throws having written any part of them. */
  write(chunks: readonly Uint8Array[], position: number): void;
  writeAsync(chunks: readonly Uint8Array[], position: number): Promise<void>;
  truncate(sizeBytes: number): void;
  truncateAsync(sizeBytes: number): Promise<void>;
  /** Whether a write below `endPosition` is deferred. `read` has its bytes, and the descriptor lacks them. */
  isDeferredBelow?(endPosition: number): boolean;
  /** Whether reading this range is known not to wait for the disk. */
  isCached(position: number, lengthBytes: number): boolean;
  /** Brings a range into the page cache with no copy. Resolves to whether it could. If not, a read tells why. */
  load?: ((position: number, lengthBytes: number) => Promise<boolean>) | undefined;
  sync(): void;
  syncAsync(): Promise<void>;
  close(): void;
  closeAsync(): Promise<void>;
}

export interface FileStatus {
  sizeBytes: number;
  modifiedMs: number;
  isDirectory: boolean;
}

export interface DirectoryEntry {
  name: string;
  isDirectory: boolean;
}

export interface Lock {
  /** Where it can, this makes a link that leads to the locked file only while this process lives, until `release`. */
  showAt?(path: string): void;
  /** Removes the file and gives up the lock. */
  release(): Promise<void>;
}

/** All that it takes to read files whose names are known. */
export type ReadableDisk = Pick<Disk, 'open' | 'stat'>;
