// A write to the page cache takes microseconds, so the event loop makes it itself. On a disk that has turned slow it
// can take seconds, and would hold up the clients of every other disk. There the bytes are copied, and written on a
// file thread. A kill loses them as a loss of power loses the page cache, so nothing is acknowledged before `written`.

import type { File } from '../../platform/disk/disk.ts';
import type { Machine } from '../../platform/machine.ts';
import { createLatch, type Latch } from '../../platform/semaphore.ts';
import type { DiskQueue } from './disk-queue.ts';

/** With this many bytes waiting, producers are held back. */
const MAX_BACKLOG_BYTES = 32 << 20;
/** With this many, any further write is rejected. */
const MAX_DEFERRED_BYTES = 4 * MAX_BACKLOG_BYTES;
/** Each change counts as this many bytes more, which bounds their number. */
const CHANGE_BYTES = 512;
/** A closed file keeps its descriptor until its changes are made, and counts as this many bytes. */
const CLOSE_BYTES = 256 << 10;

/** A write of `bytes` at `position`, or else a truncation to `position`, or else the closing of the handle. */
interface Change {
  readonly file: File;
  readonly bytes?: Buffer;
  readonly position?: number;
}

const costOf = ({ bytes, position }: Change): number =>
  position === undefined ? CLOSE_BYTES : CHANGE_BYTES + (bytes?.length ?? 0);

/** The changes to one file that may not have been made yet, in order. Making one twice does no harm. */
export class DeferredFile {
  path: string | undefined;
  readonly changes: Change[] = [];
  /** Settles when the changes that have been queued so far are made. */
  written: Promise<void> = Promise.resolve();
  /** This many changes at the front are on a file thread. */
  runningCount = 0;

  constructor(path: string) {
    this.path = path;
  }

  /** The size that the file will have, given the size that it has. */
  sizeFrom(storedBytes: number): number {
    return this.changes.reduce((sizeBytes, { bytes, position }) => {
      if (position === undefined) return sizeBytes;
      return bytes ? Math.max(sizeBytes, position + bytes.length) : position;
    }, storedBytes);
  }

  /** Whether a change reaches below `endPosition`. */
  touchesBelow(endPosition: number): boolean {
    return this.changes.some(({ position = Infinity }) => position < endPosition);
  }

  /** Reads as the file will be once its changes are made. */
  read(file: File, target: Uint8Array, start: number): number {
    const sizeBytes = this.sizeFrom(file.size());
    target.fill(0, file.read(target, start));
    for (const { bytes, position } of this.changes) {
      if (position === undefined || position >= start + target.length) continue;
      if (!bytes) target.fill(0, Math.max(0, position - start));
      else if (position + bytes.length > start)
        bytes.copy(target, Math.max(0, position - start), Math.max(0, start - position));
    }
    return Math.max(0, Math.min(target.length, sizeBytes - start));
  }
}

/** The deferred writes of one log directory. */
export class WriteBehind {
  /** Once a deferred write has failed, so does every sync, since it could not tell which bytes are missing. */
  failure: unknown;
  readonly #machine: Pick<Machine, 'clock' | 'disk'>;
  readonly #directory: string;
  readonly #queue: DiskQueue;
  readonly #maxFiles: number;
  readonly #onFailure: (error: unknown) => unknown;
  readonly #files = new Set<DeferredFile>();
  readonly #byPath = new Map<string, DeferredFile>();
  #heldBytes = 0;
  #room: Latch | undefined;

  /**
   * A file keeps a descriptor while its changes wait, so only `maxFiles` may have any. `onFailure` gives the error with
   * which the callers that wait are rejected.
   */
  constructor(
    machine: Pick<Machine, 'clock' | 'disk'>,
    directory: string,
    queue: DiskQueue,
    maxFiles: number,
    onFailure: (error: unknown) => unknown,
  ) {
    this.#machine = machine;
    this.#directory = directory;
    this.#queue = queue;
    this.#maxFiles = maxFiles;
    this.#onFailure = onFailure;
  }

  of(path: string): DeferredFile | undefined {
    return this.#files.size === 0 ? undefined : this.#byPath.get(path);
  }

  /** While too many bytes or files wait, a promise that resolves once fewer do. */
  get backlog(): Promise<void> | undefined {
    return this.#room?.opened;
  }

  /** While changes wait, to files in `dir` or to any, a promise for their being made. */
  written(dir?: string): Promise<unknown> | undefined {
    if (this.#files.size === 0) return undefined;
    const waits = [...this.#files].flatMap(({ path, written }) => (!dir || path?.startsWith(`${dir}/`) ? written : []));
    return waits.length > 0 ? Promise.all(waits) : undefined;
  }

  /** A deferred write cannot be rejected for lack of room, so a disk that is nearly full gets none. */
  shouldDefer(nowMs: number): boolean {
    if (!this.#queue.isSlowAt(nowMs) || this.#files.size >= this.#maxFiles) return false;
    return this.#machine.disk.space(this.#directory).usableBytes > 2 * MAX_DEFERRED_BYTES;
  }

  /** Queues a change behind the earlier ones of `known`, or of the file at `path`. */
  add(known: DeferredFile | undefined, path: string, change: Change): DeferredFile {
    if (change.bytes && this.#heldBytes > MAX_DEFERRED_BYTES) {
      const message = `${this.#directory} is slow, and more than ${MAX_DEFERRED_BYTES} bytes wait to be written there.`;
      throw Object.assign(new Error(message), { code: 'ENOSPC' });
    }
    const deferred = known ?? this.of(path) ?? new DeferredFile(path);
    this.#files.add(deferred);
    if (deferred.path !== undefined) this.#byPath.set(deferred.path, deferred);
    this.#charge(costOf(change));
    if (deferred.changes.push(change) === deferred.runningCount + 1) {
      deferred.written = deferred.written.then(() => this.#drain(deferred));
      deferred.written.catch(() => {});
    }
    return deferred;
  }

  /** Makes a file's changes on this thread, for a caller that must sync it there. */
  writeNow(deferred: DeferredFile | undefined): void {
    if (this.failure) throw this.failure;
    if (!deferred) return;
    for (const { file, bytes, position } of deferred.changes) {
      if (bytes) file.write([bytes], position as number);
      else if (position !== undefined) file.truncate(position);
    }
    // A write that is under way may land after these, and then they must be made again.
    if (deferred.runningCount === 0) this.#finish(deferred, deferred.changes.length);
  }

  /** Follows a rename or, without `to`, a removal. */
  move(from: string, to: string | undefined): void {
    for (const deferred of this.#files) {
      const { path } = deferred;
      if (path === undefined || (path !== to && path !== from && !path.startsWith(`${from}/`))) continue;
      if (this.#byPath.get(path) === deferred) this.#byPath.delete(path);
      deferred.path = to === undefined || path === to ? undefined : to + path.slice(from.length);
      if (deferred.path !== undefined) this.#byPath.set(deferred.path, deferred);
    }
  }

  async #drain(deferred: DeferredFile): Promise<void> {
    try {
      await this.#queue.run(() => this.#writeOut(deferred), true);
    } catch (error) {
      this.#finish(deferred, deferred.changes.length);
      this.failure ??= this.#onFailure(error);
      throw this.failure;
    }
  }

  async #writeOut(deferred: DeferredFile): Promise<void> {
    const changes = [...deferred.changes];
    deferred.runningCount = changes.length;
    for (let at = 0; at < changes.length; ) {
      const { file, bytes, position } = changes[at++] as Change;
      if (position === undefined) continue;
      if (!bytes) {
        await file.truncateAsync(position);
        continue;
      }
      // On a slow disk each call takes long whatever its size, so writes that follow one another share one.
      const chunks = [bytes];
      for (let end = position + bytes.length, next = changes[at]; next?.bytes && next.position === end; ) {
        end += (chunks[chunks.push(next.bytes) - 1] as Buffer).length;
        next = changes[++at];
      }
      await file.writeAsync(chunks, position);
    }
    this.#finish(deferred, changes.length);
  }

  #finish(deferred: DeferredFile, count: number): void {
    deferred.runningCount = 0;
    if (count === deferred.changes.length) this.#files.delete(deferred);
    for (const change of deferred.changes.splice(0, count)) {
      this.#charge(-costOf(change));
      if (change.position === undefined) change.file.closeAsync().catch(() => {});
    }
    if (deferred.changes.length > 0) return;
    if (deferred.path !== undefined && this.#byPath.get(deferred.path) === deferred) this.#byPath.delete(deferred.path);
  }

  #charge(sizeBytes: number): void {
    this.#heldBytes += sizeBytes;
    if (this.#heldBytes >= MAX_BACKLOG_BYTES || this.#files.size >= this.#maxFiles / 2) this.#room ??= createLatch();
    else {
      this.#room?.open();
      this.#room = undefined;
    }
  }
}
