import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { BLOCK_BYTES } from '../policy/budget.ts';

/** A survey lets other work have a turn after this many files. */
const FILES_PER_TURN = 500;
/** A worker's directory is counted this often, or less often if it has very many files. */
const MIN_POLL_MS = 20;
const FILES_PER_POLL_MS = 10;

interface Entry {
  /** A directory's size includes all that is in it. */
  sizeBytes: number;
  readonly parent: Entry | undefined;
  /** Only a directory has these paths. */
  children: Set<string> | undefined;
}

export interface UsageParts {
  /** This disk includes deferred writes in a file's size. */
  readonly disk: Pick<Disk, 'stat' | 'list'>;
  readonly clock: Clock;
  /** Another log directory may lie inside this one, and has a budget of its own. */
  isOwn(path: string): boolean;
  onGrowth(): void;
}

const inBlocks = (sizeBytes: number): number => Math.ceil(sizeBytes / BLOCK_BYTES) * BLOCK_BYTES;

/**
 * What `du` finds in a log directory, kept up to date from the writes themselves. Workers write past it, so their
 * directories are polled, and a survey finds what other programs have done.
 */
export class DirectoryUsage {
  /** How much has been removed since the count began. */
  freedBytes = 0;
  readonly #path: string;
  readonly #parts: UsageParts;
  readonly #root: Entry = { sizeBytes: BLOCK_BYTES, parent: undefined, children: new Set() };
  readonly #entries = new Map<string, Entry>();
  readonly #leaving = new Set<string>();
  #countedFiles = 0;

  constructor(path: string, parts: UsageParts) {
    this.#path = path;
    this.#parts = parts;
    this.#entries.set(path, this.#root);
  }

  get usedBytes(): number {
    return this.#root.sizeBytes;
  }

  get fileCount(): number {
    return this.#entries.size;
  }

  /** The part of `usedBytes` that is being removed. */
  get leavingBytes(): number {
    return sumOf([...this.#leaving], (path) => this.bytesAt(path));
  }

  bytesAt(path: string): number {
    return this.#entries.get(path)?.sizeBytes ?? 0;
  }

  /** The file now reaches at least to `endPosition`. */
  noteWrite(path: string, endPosition: number): void {
    if (!this.#entries.has(path)) this.recount(path);
    const entry = this.#entries.get(path);
    if (entry && endPosition > entry.sizeBytes) this.#add(entry, inBlocks(endPosition) - entry.sizeBytes);
  }

  /** Counts the path until its removal has ended. */
  async countUntil(path: string, removal: Promise<void>): Promise<void> {
    this.#leaving.add(path);
    const sizeBytes = this.bytesAt(path);
    try {
      await removal;
      this.freedBytes += sizeBytes;
    } finally {
      this.#leaving.delete(path);
      this.recount(path);
    }
  }

  /** Looks at a file, or at all of a directory. It never throws, since the change that it follows has been made. */
  recount(path: string, isDirectory?: boolean): void {
    const parentPath = path.slice(0, path.lastIndexOf('/'));
    const parent = this.#entries.get(parentPath);
    if (path === this.#path || !this.#parts.isOwn(path)) return;
    if (!parent) {
      this.recount(parentPath);
      return;
    }
    if (!parent.children) return;
    try {
      const status = this.#parts.disk.stat(path);
      this.#countedFiles++;
      // A listing does not take a link for a directory, and neither does `du`.
      const hasChildren = status?.isDirectory === true && isDirectory !== false;
      if (!status || hasChildren !== (this.#entries.get(path)?.children !== undefined)) this.#forget(path);
      if (!status) return;
      const entry = this.#entries.get(path) ?? this.#enter(path, parent, hasChildren);
      if (hasChildren) for (const child of this.#listAnew(path, entry)) this.recount(...child);
      else this.#add(entry, (status.isDirectory ? 0 : inBlocks(status.sizeBytes)) - entry.sizeBytes);
    } catch (error) {
      // What cannot be read, such as `lost+found`, keeps its last size.
      if (!codeOf(error)) throw error;
    }
  }

  /** Counts everything anew. Writes may go on meanwhile. */
  async survey(signal: AbortSignal): Promise<void> {
    let pauseAt = this.#countedFiles + FILES_PER_TURN;
    for (const child of this.#listAnew(this.#path, this.#root)) {
      this.recount(...child);
      if (this.#countedFiles < pauseAt) continue;
      await this.#parts.clock.nextTurn();
      if (signal.aborted) return;
      pauseAt = this.#countedFiles + FILES_PER_TURN;
    }
  }

  /** Keeps counting a directory while a worker may be writing in it. */
  async pollDuring<T>(dir: string, job: Promise<T>): Promise<T> {
    const { clock } = this.#parts;
    let hasPolled = false;
    const poll = (): void => {
      hasPolled = true;
      this.recount(dir);
      const fileCount = this.#entries.get(dir)?.children?.size ?? 0;
      timer = clock.after(Math.max(MIN_POLL_MS, fileCount / FILES_PER_POLL_MS), poll);
    };
    let timer = clock.after(MIN_POLL_MS, poll);
    try {
      return await job;
    } finally {
      timer.cancel();
      if (hasPolled) this.recount(dir);
    }
  }

  /** Forgets what has left a directory, and gives what is in it. */
  #listAnew(path: string, { children = new Set() }: Entry): Map<string, boolean> {
    const found = new Map(this.#parts.disk.list(path).map(({ name, isDirectory }) => [`${path}/${name}`, isDirectory]));
    for (const child of children) if (!found.has(child)) this.#forget(child);
    return found;
  }

  #enter(path: string, parent: Entry, hasChildren: boolean): Entry {
    const entry = { sizeBytes: 0, parent, children: hasChildren ? new Set<string>() : undefined };
    this.#entries.set(path, entry);
    parent.children?.add(path);
    if (hasChildren) this.#add(entry, BLOCK_BYTES);
    return entry;
  }

  #forget(path: string): void {
    const entry = this.#entries.get(path);
    if (!entry) return;
    for (const child of entry.children ?? []) this.#forget(child);
    this.#add(entry, -entry.sizeBytes);
    entry.parent?.children?.delete(path);
    this.#entries.delete(path);
  }

  #add(entry: Entry, sizeBytes: number): void {
    for (let each: Entry | undefined = entry; each; each = each.parent) each.sizeBytes += sizeBytes;
    if (sizeBytes > 0) this.#parts.onGrowth();
  }
}
