import { assert, KlammError } from '../errors.ts';
import type { Clock } from '../time/clock.ts';
import type { Disk, File } from './disk.ts';
import { NotReady } from './not-ready.ts';

const MAX_OPEN_FILES = 8192;
/** This many evicted files may be waiting for their sync. Any more are closed at once, and synced when they reopen. */
const MAX_CLOSING_FILES = 16;

const BLOCK_BYTES = 256 * 1024;
/** How long bytes that were written or read are taken to stay in the page cache. */
const WARM_MS = 30_000;
const MAX_WARM_BLOCKS_PER_FILE = 4096;
/** A read that waited for these blocks must find them warm, even if the wait for its next file has closed this file. */
const MAX_WARM_BLOCKS_PER_CLOSED_FILE = 32;
/** A reader that goes through a file in large pieces has up to this many blocks read ahead of it. */
const AHEAD_BLOCKS = 32;
/** This bounds what reading ahead takes from other readers, of the disk and of the page cache. */
const MAX_READS_AHEAD = 4;

/** Bounds the descriptors that logs hold. A file opens when it is used, and the longest unused one closes. */
export class FileCache {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly #capacity: number;
  /**
   * The files are in order of opening. A file that was used since eviction last passed over it gets a second chance.
   */
  readonly #open = new Set<CachedFile>();
  readonly #closing = new Set<Promise<void>>();
  pinnedFiles = 0;
  readsAhead = 0;
  /** The kernel has reported cached pages. Old kernels and some file systems never do. */
  seesPageCache = false;
  #discard: Buffer | undefined;

  /** Takes half of `descriptorLimit`, and leaves the rest to sockets and workers. */
  constructor(disk: Disk, clock: Clock, descriptorLimit: number) {
    this.disk = disk;
    this.clock = clock;
    this.#capacity = Math.max(2, Math.min(MAX_OPEN_FILES, Math.floor(descriptorLimit / 2) - MAX_CLOSING_FILES));
  }

  /** Where reads go whose only purpose is to fill the page cache. */
  get discard(): Buffer {
    this.#discard ??= Buffer.allocUnsafeSlow(BLOCK_BYTES);
    return this.#discard;
  }

  admit(newcomer: CachedFile): void {
    for (let looks = 2 * this.#open.size; looks > 0 && this.#open.size >= this.#capacity; looks--) {
      const oldest = this.#open.values().next().value as CachedFile;
      this.#open.delete(oldest);
      if (!oldest.evict(this.#closing.size < MAX_CLOSING_FILES)) this.#open.add(oldest);
    }
    this.#open.add(newcomer);
  }

  forget(file: CachedFile): void {
    this.#open.delete(file);
  }

  /** A slow reader may still hold one of these files as it was before its log last reopened. */
  markTruncated(files: readonly CachedFile[]): void {
    const paths = new Set(files.map(({ path }) => path));
    for (const file of [...files, ...this.#open]) if (paths.has(file.path) && !file.isRetired) file.isTruncated = true;
  }

  track(closing: Promise<void>): void {
    this.#closing.add(closing);
    void closing.then(() => this.#closing.delete(closing));
  }

  /** Resolves once the files that are on their way out have closed. */
  async settled(): Promise<void> {
    await Promise.all(this.#closing);
  }
}

/** A file that holds a descriptor only while the cache lets it. */
export class CachedFile {
  path: string;
  /** The file has been written since its last sync began. */
  isDirty = false;
  /** The log is being truncated, and will have other batches in place of those that slices name. */
  isTruncated = false;
  /** The file has left its log, so its bytes never change again. */
  isRetired = false;
  readonly #cache: FileCache;
  readonly #mode: 'read' | 'write';
  #file: File | undefined;
  #pins = 0;
  #ahead: { firstBlock: number; lastBlock: number; ended: Promise<void> } | undefined;
  /** The last block of the latest read that had to wait. */
  #awaitedBlock = -1;
  #wasUsed = false;
  #isClosed = false;
  /** The latest sync. Once a sync has failed, all later ones fail, since the kernel may have dropped the bytes. */
  #synced: Promise<void> | undefined;
  #warmUntilMs: Map<number, number> | undefined;
  #closeListeners: Set<() => void> | undefined;

  constructor(cache: FileCache, path: string, mode: 'read' | 'write') {
    this.#cache = cache;
    this.path = path;
    this.#mode = mode;
  }

  /** The file is valid until the next `await`, or the next use of another file. */
  open(): File {
    this.#wasUsed = true;
    if (!this.#file) {
      assert(!this.#isClosed, `${this.path} is not used after closing`);
      this.#file = this.#cache.disk.open(this.path, this.#mode);
      this.#cache.admit(this);
    }
    return this.#file;
  }

  /** Runs one read of a slice, which may have waited since it was made. */
  use<T>(task: (file: File) => T): T {
    if (!this.isTruncated) return task(this.open());
    throw new KlammError('KLAMM_TRUNCATED', `${this.path} was truncated while it was being sent. Fetch again.`);
  }

  /** Calls the listener inside `close`, or now if that is past. Returns a function that withdraws it. */
  whenClosed(listener: () => void): () => void {
    if (this.#isClosed) listener();
    else this.#closeListeners = (this.#closeListeners ?? new Set()).add(listener);
    return () => void this.#closeListeners?.delete(listener);
  }

  /** Keeps the file open until `unpin`, through eviction, renaming and deletion. */
  pin(): File {
    const file = this.open();
    if (this.#pins++ === 0) this.#cache.pinnedFiles++;
    return file;
  }

  unpin(): void {
    if (--this.#pins > 0) return;
    this.#cache.pinnedFiles--;
    if (this.#isClosed) this.close();
  }

  /** Writes `sizeBytes`, the total of the chunks. */
  write(chunks: readonly Uint8Array[], position: number, sizeBytes: number): void {
    const file = this.open();
    this.isDirty = true;
    file.write(chunks, position);
    const untilMs = this.#cache.clock.monotonicMs() + WARM_MS;
    for (let block = blockOf(position); block <= blockOf(position + sizeBytes - 1); block++)
      this.#markWarm(block, untilMs);
  }

  truncate(sizeBytes: number): void {
    const file = this.open();
    this.isDirty = true;
    file.truncate(sizeBytes);
  }

  /** Throws NotReady rather than wait for the disk. */
  read(target: Uint8Array, position: number): number {
    this.expectWarm(position, target.length);
    return this.open().read(target, position);
  }

  /** Throws NotReady, and starts to fetch the range, unless it is in the page cache. */
  expectWarm(position: number, lengthBytes: number): void {
    const nowMs = this.#cache.clock.monotonicMs();
    const firstBlock = blockOf(position);
    const lastBlock = blockOf(position + lengthBytes - 1);
    const isLarge = lengthBytes >= BLOCK_BYTES;
    if (isLarge && this.#hasLeftPageCache(position, lengthBytes)) {
      for (let block = firstBlock; block <= lastBlock; block++) this.#warmUntilMs?.delete(block);
    }
    const isStreaming = isLarge && this.#isMarked(firstBlock - 1, nowMs);
    for (let block = firstBlock; block <= lastBlock; block++) {
      if (this.#isWarm(block, nowMs)) continue;
      this.#awaitedBlock = lastBlock;
      throw new NotReady(this.#aheadOf(block) ?? this.#warm(block, lastBlock));
    }
    if (isStreaming) this.#readAhead(lastBlock, nowMs);
  }

  /**
   * Where memory is short, pages leave sooner than `WARM_MS`, and a large read can afford to ask. One that has just
   * waited does not wait again, so that it ends however short memory is.
   */
  #hasLeftPageCache(position: number, lengthBytes: number): boolean {
    const [file, endPosition] = [this.#file, position + lengthBytes];
    if (!file?.load || file.isDeferredBelow?.(endPosition)) return false;
    const isCached = file.isCached(position, lengthBytes);
    this.#cache.seesPageCache ||= isCached;
    return !isCached && this.#cache.seesPageCache && this.#awaitedBlock !== blockOf(endPosition - 1);
  }

  #isMarked(block: number, nowMs: number): boolean {
    return (this.#warmUntilMs?.get(block) ?? 0) > nowMs;
  }

  #isWarm(block: number, nowMs: number): boolean {
    if (this.#isMarked(block, nowMs)) return true;
    // The kernel counts a page as cached while it is still being read.
    if (this.#aheadOf(block)) return false;
    const file = this.open();
    const start = block * BLOCK_BYTES;
    const isCached =
      file.isCached(start, BLOCK_BYTES) || file.isCached(start, Math.min(BLOCK_BYTES, file.size() - start));
    if (isCached) this.#markWarm(block, nowMs + WARM_MS);
    return isCached;
  }

  /** The read ahead that is bringing in this block. */
  #aheadOf(block: number): Promise<void> | undefined {
    const ahead = this.#ahead;
    return ahead && ahead.firstBlock <= block && block <= ahead.lastBlock ? ahead.ended : undefined;
  }

  /** Has the disk work on the next span while the blocks up to `block` are being sent. */
  #readAhead(block: number, nowMs: number): void {
    const file = this.#file;
    if (!file?.load || this.#ahead || this.#cache.readsAhead >= MAX_READS_AHEAD) return;
    let firstBlock = block + 1;
    while (this.#isMarked(firstBlock, nowMs)) if (++firstBlock > block + AHEAD_BLOCKS / 2) return;
    const lastBlock = Math.min(block + AHEAD_BLOCKS, blockOf(file.size() - 1));
    if (firstBlock > lastBlock || this.#isWarm(lastBlock, nowMs)) return;
    this.#cache.readsAhead++;
    // A failure is dropped here, since the reader that gets this far meets it again.
    const ended = this.#warm(firstBlock, lastBlock)
      .catch(() => {})
      .then(() => {
        this.#ahead = undefined;
        this.#cache.readsAhead--;
      });
    this.#ahead = { firstBlock, lastBlock, ended };
  }

  async #warm(firstBlock: number, lastBlock: number): Promise<void> {
    const file = this.pin();
    try {
      const sizeBytes = (lastBlock + 1 - firstBlock) * BLOCK_BYTES;
      const isLoaded = file.load && (await file.load(firstBlock * BLOCK_BYTES, sizeBytes));
      for (let block = firstBlock; block <= lastBlock; block++) {
        if (!isLoaded) await file.readAsync(this.#cache.discard, block * BLOCK_BYTES);
        this.#markWarm(block, this.#cache.clock.monotonicMs() + WARM_MS);
      }
    } finally {
      this.unpin();
    }
  }

  #markWarm(block: number, untilMs: number): void {
    if (!this.#warmUntilMs || this.#warmUntilMs.size > MAX_WARM_BLOCKS_PER_FILE) this.#warmUntilMs = new Map();
    this.#warmUntilMs.set(block, untilMs);
  }

  /** Resolves once all that was written before the call is safe. */
  async sync(): Promise<void> {
    if (this.isDirty && !this.#isClosed) {
      const file = this.pin();
      this.#startSync(file)
        .finally(() => this.unpin())
        .catch(() => {});
    }
    await this.#synced;
  }

  #startSync(file: File): Promise<void> {
    this.isDirty = false;
    this.#synced = Promise.resolve(this.#synced).then(() => file.syncAsync());
    return this.#synced;
  }

  /**
   * The cache calls this. A dirty file is synced before it closes, if `maySync`, since Linux remembers a lost write
   * only while it has the inode in memory. Otherwise it stays dirty.
   */
  evict(maySync: boolean): boolean {
    const file = this.#file;
    const staysOpen = this.#wasUsed || this.#pins > 0;
    this.#wasUsed = false;
    if (!file || staysOpen) return !file;
    this.#file = undefined;
    this.#warmUntilMs &&= new Map(
      [...this.#warmUntilMs].sort((a, b) => b[1] - a[1]).slice(0, MAX_WARM_BLOCKS_PER_CLOSED_FILE),
    );
    if (this.isDirty && maySync) {
      const closed = this.#startSync(file).finally(() => file.closeAsync());
      this.#cache.track(closed.catch(() => {}));
    } else file.close();
    return true;
  }

  /** Closes the file for good, without a sync, once it is no longer pinned. */
  close(): void {
    this.#isClosed = true;
    for (const listener of this.#closeListeners ?? []) listener();
    this.#closeListeners = undefined;
    if (this.#pins > 0 || !this.#file) return;
    this.#cache.forget(this);
    // The last close of a deleted file frees its blocks, which is slow.
    this.#cache.track(this.#file.closeAsync().catch(() => {}));
    this.#file = undefined;
  }
}

function blockOf(position: number): number {
  return Math.floor(position / BLOCK_BYTES);
}
