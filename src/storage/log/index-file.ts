import { crcOnward } from '../../platform/crc32c.ts';
import type { CachedFile } from '../../platform/disk/file-cache.ts';
import { codeOf } from '../../platform/errors.ts';
import { Entries, type IndexFormat, type ReadableIndex } from '../format/index-format.ts';

const PAGE_SHIFT = 9;
const PAGE_ENTRIES = 1 << PAGE_SHIFT;
/** These pages take about 10 MB. */
const MAX_CACHED_PAGES = 2048;
/** A larger index takes the event loop too long to check. By default an index has at most 10 MiB. */
const MAX_CHECKED_BYTES = 16 << 20;
const CHECK_WINDOW_BYTES = 64 << 10;

type Pages = Map<number, Entries>;

/** Bounds the index pages in memory, over all logs. The oldest page is evicted first. */
export class PageBudget {
  readonly #held: { pages: Pages; page: number }[] = [];
  #next = 0;

  add(pages: Pages, page: number, entries: Entries): void {
    const oldest = this.#held[this.#next];
    oldest?.pages.delete(oldest.page);
    this.#held[this.#next] = { pages, page };
    this.#next = (this.#next + 1) % MAX_CACHED_PAGES;
    pages.set(page, entries);
  }
}

/** An index that is read a page at a time. New entries gather in memory, since a crash has them rebuilt anyway. */
export class IndexFile implements ReadableIndex {
  readonly file: CachedFile;
  readonly #format: IndexFormat;
  readonly #budget: PageBudget;
  #pages: Pages | undefined;
  #writtenCount: number | undefined;
  #unwritten: Entries | undefined;
  #staysInMemory = false;
  /** What the written entries' checksum must be. It is never taken from a file that nothing has checked. */
  #checksum: number | undefined;
  #hasMatched = false;

  constructor(file: CachedFile, format: IndexFormat, budget: PageBudget) {
    this.file = file;
    this.#format = format;
    this.#budget = budget;
  }

  /** A caller that knows the count passes it in, which saves opening the file. */
  setCount(count: number): void {
    this.#writtenCount = count;
  }

  /** The checksum that the file has if it is right. It is undefined if unknown, or while entries are unwritten. */
  get checksum(): number | undefined {
    return this.#unwritten ? undefined : this.#checksum;
  }

  /** Takes the checksum of entries that were right, and keeps it up to date as more are written. */
  expectChecksum(checksum: number): void {
    this.#checksum = checksum;
    this.#hasMatched = false;
  }

  /** Whether the file has the expected checksum. It is read only once. May throw NotReady. */
  matchesChecksum(): boolean {
    if (this.#checksum === undefined) return false;
    this.#hasMatched ||= this.#readChecksum() === this.#checksum;
    if (!this.#hasMatched) this.#checksum = undefined;
    return this.#hasMatched;
  }

  #readChecksum(): number | undefined {
    try {
      const sizeBytes = this.#written * this.#format.entryBytes;
      if (sizeBytes > MAX_CHECKED_BYTES) return undefined;
      this.file.expectWarm(0, sizeBytes);
      const window = Buffer.allocUnsafe(Math.min(CHECK_WINDOW_BYTES, sizeBytes));
      let checksum = 0;
      for (let position = 0; position < sizeBytes; position += window.length) {
        const part = window.subarray(0, sizeBytes - position);
        if (this.file.read(part, position) < part.length) return undefined;
        checksum = crcOnward('crc32c', checksum, part);
      }
      return checksum;
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined;
      throw error;
    }
  }

  /** Takes all the entries of an index whose file is empty or has only the first. The next `write` stores them. */
  setUnwritten(entries: Uint8Array): void {
    this.#writtenCount = 0;
    this.#checksum = undefined;
    this.#unwritten = new Entries(this.#format, Buffer.from(entries));
  }

  /** Takes the entries of a closed segment whose index file is bad and cannot be replaced. */
  keepInMemory(entries: Uint8Array): void {
    this.setUnwritten(entries);
    this.#staysInMemory = true;
  }

  get #written(): number {
    this.#writtenCount ??= Math.floor(this.file.open().size() / this.#format.entryBytes);
    return this.#writtenCount;
  }

  get count(): number {
    return this.#written + (this.#unwritten?.count ?? 0);
  }

  keyAt(slot: number): number {
    const written = this.#written;
    if (slot >= written && this.#unwritten) return this.#unwritten.keyAt(slot - written);
    return this.#pageOf(slot).keyAt(slot % PAGE_ENTRIES);
  }

  valueAt(slot: number): number {
    const written = this.#written;
    if (slot >= written && this.#unwritten) return this.#unwritten.valueAt(slot - written);
    return this.#pageOf(slot).valueAt(slot % PAGE_ENTRIES);
  }

  #pageOf(slot: number): Entries {
    const page = slot >> PAGE_SHIFT;
    this.#pages ??= new Map();
    let entries = this.#pages.get(page);
    if (!entries) {
      const { entryBytes } = this.#format;
      const first = page * PAGE_ENTRIES;
      const bytes = Buffer.alloc(Math.min(PAGE_ENTRIES, this.#written - first) * entryBytes);
      this.file.read(bytes, first * entryBytes);
      entries = new Entries(this.#format, bytes);
      this.#budget.add(this.#pages, page, entries);
    }
    return entries;
  }

  append(key: number, value: number): void {
    this.#unwritten ??= new Entries(this.#format);
    this.#unwritten.append(key, value);
  }

  /** Writing each full page bounds the entries in memory. */
  writeIfPageIsFull(): void {
    if (this.#unwritten && this.#unwritten.count >= PAGE_ENTRIES) this.write();
  }

  write(): void {
    if (!this.#unwritten || this.#staysInMemory) return;
    const bytes = this.#unwritten.bytes();
    const written = this.#written;
    this.file.write([bytes], written * this.#format.entryBytes, bytes.length);
    if (this.#checksum !== undefined) this.#checksum = crcOnward('crc32c', this.#checksum, bytes);
    this.#pages?.delete(written >> PAGE_SHIFT);
    this.#writtenCount = written + this.#unwritten.count;
    this.#unwritten = undefined;
  }
}
