import type { CachedFile } from '../../platform/disk/file-cache.ts';
import { Entries, type IndexFormat, type ReadableIndex } from '../format/index-format.ts';

const PAGE_SHIFT = 9;
const PAGE_ENTRIES = 1 << PAGE_SHIFT;
/** These pages take about 10 MB. */
const MAX_CACHED_PAGES = 2048;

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

  constructor(file: CachedFile, format: IndexFormat, budget: PageBudget) {
    this.file = file;
    this.#format = format;
    this.#budget = budget;
  }

  /** A caller that knows the count passes it in, which saves opening the file. */
  setCount(count: number): void {
    this.#writtenCount = count;
  }

  /** Takes the entries of an index whose file is empty. The next `write` stores them. */
  setUnwritten(entries: Uint8Array): void {
    this.#writtenCount = 0;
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
    this.#pages?.delete(written >> PAGE_SHIFT);
    this.#writtenCount = written + this.#unwritten.count;
    this.#unwritten = undefined;
  }
}
