import { posix } from 'node:path';
import type { Disk, File, OpenMode } from '../../src/platform/disk/disk.ts';
import type { SeededRandom } from './random.ts';

const BLOCK_BYTES = 64;

class FileNode {
  bytes = Buffer.alloc(0);
  synced = Buffer.alloc(0);
  modifiedMs = 0;
  #syncsBegun = 0;
  #latestSync = 0;
  /** A sync has kept this buffer, so a write must not change it. */
  #lent: Buffer | undefined;

  /** A sync covers what was written before it began, and counts once the result has been called. */
  beginSync() {
    const [bytes, number] = [this.bytes, ++this.#syncsBegun];
    this.#lent = bytes;
    return () => {
      if (number > this.#latestSync) [this.synced, this.#latestSync] = [bytes, number];
    };
  }

  write(bytes: Buffer, position: number) {
    const sizeBytes = Math.max(this.bytes.length, position + bytes.length);
    if (sizeBytes > this.bytes.length || this.bytes === this.#lent) this.resize(sizeBytes);
    bytes.copy(this.bytes, position);
  }

  resize(sizeBytes: number) {
    this.bytes = Buffer.concat([this.bytes], sizeBytes);
  }

  /** The length lands anywhere between the synced and the latest, and a block may miss its unsynced bytes. */
  afterPowerLoss(random: SeededRandom): FileNode {
    const [low, high] = [this.synced.length, this.bytes.length].sort((a, b) => a - b);
    const survivor = Object.assign(new FileNode(), { modifiedMs: this.modifiedMs });
    survivor.bytes = Buffer.concat([this.synced], random.pick([low, high, low + random.below(high - low + 1)]));
    const lossRate = random.pick([0, 0, 0.05, 1]);
    for (let at = 0; at < this.bytes.length; at += BLOCK_BYTES) {
      if (!random.chance(lossRate)) this.bytes.subarray(at, at + BLOCK_BYTES).copy(survivor.bytes, at);
    }
    survivor.beginSync()();
    return survivor;
  }
}

class DirNode {
  entries = new Map<string, FileNode | DirNode>();
  synced = new Map<string, FileNode | DirNode>();
  unsynced: [string, FileNode | DirNode | undefined][][] = [];
  modifiedMs = 0;

  /** The changes of one call are atomic, as the two halves of a rename are. */
  change(...changes: [string, FileNode | DirNode | undefined][]) {
    for (const [name, node] of changes) {
      if (node) this.entries.set(name, node);
      else this.entries.delete(name);
    }
    this.unsynced.push(changes);
  }

  beginSync() {
    const [entries, last] = [new Map(this.entries), this.unsynced.at(-1)];
    return () => {
      const count = last ? this.unsynced.indexOf(last) + 1 : 0;
      if (this.unsynced.splice(0, count).length > 0) this.synced = entries;
    };
  }

  /** Unsynced changes survive up to some point, as in a journal, and each directory has its own point. */
  afterPowerLoss(random: SeededRandom): DirNode {
    const survivor = new DirNode();
    survivor.entries = new Map(this.synced);
    for (const changes of this.unsynced.slice(0, random.below(this.unsynced.length + 1))) survivor.change(...changes);
    for (const [name, node] of survivor.entries) survivor.entries.set(name, node.afterPowerLoss(random));
    survivor.synced = new Map(survivor.entries);
    survivor.unsynced = [];
    return survivor;
  }
}

export const systemError = (code: string, path: string) => Object.assign(new Error(`${code}: ${path}`), { code });

/** A disk that knows what was synced, and so what a crash may take. */
export class MemoryDisk implements Disk {
  /** Called before each operation. It may throw, to fail that operation, or crash the disk. */
  before: (operation: string, path: string) => void = () => {};
  /** What the `...Async` changes and syncs wait for, so that other work, or a crash, can come in between. */
  latency: ((path: string, operation: 'sync' | 'write' | 'remove') => Promise<void>) | undefined;
  /** A full disk rejects the writes that would make a file longer. */
  isFull = false;
  /** The same goes for writes beyond this room. Unlike a disk that `isFull`, it regains what is removed. */
  freeBytes = Infinity;
  /** By path. */
  readonly bytesRead = new Map<string, number>();
  /** Whether files claim to be in the page cache. */
  cached = true;
  openFiles = 0;
  #wallMs: () => number;
  #root: DirNode;
  #locks = new Set<string>();
  #isDead = false;
  #forgotten = new Set<FileNode | DirNode | undefined>();
  #tearWrite: ((random: SeededRandom) => void) | undefined;

  constructor(wallMs: () => number = Date.now, root = new DirNode()) {
    this.#wallMs = wallMs;
    this.#root = root;
  }

  get isDead() {
    return this.#isDead;
  }

  /**
   * The process dies: this disk rejects everything from now on, and the one returned has all that was written.
   * Given `random`, it also has the first part of a write that the kill interrupts.
   */
  kill(random?: SeededRandom): MemoryDisk {
    if (random) this.#tearWrite?.(random);
    this.#isDead = true;
    return this.view();
  }

  /** The same files, without this disk's hooks and faults. */
  view(): MemoryDisk {
    return Object.assign(new MemoryDisk(this.#wallMs, this.#root), { freeBytes: this.freeBytes });
  }

  /** As `kill`, but whatever was not synced may be lost or torn. */
  losePower(random: SeededRandom): MemoryDisk {
    this.#isDead = true;
    return new MemoryDisk(this.#wallMs, this.#root.afterPowerLoss(random));
  }

  /** Visits every file with its bytes, and every directory with none. This is no operation of the disk. */
  walk(visit: (path: string, bytes: Buffer | undefined) => unknown, path = '', directory = this.#root) {
    for (const [name, node] of directory.entries) {
      visit(`${path}/${name}`, node instanceof FileNode ? node.bytes : undefined);
      if (node instanceof DirNode) this.walk(visit, `${path}/${name}`, node);
    }
  }

  /** The file's own buffer, which is replaced whenever its size changes. */
  bytesOf(path: string): Buffer {
    return (this.#get(path) as FileNode).bytes;
  }

  /** As after a failed sync on Linux: further syncs of the file claim success, and save nothing. */
  forget(path: string) {
    this.#forgotten.add(this.#find(path));
  }

  #begin(operation: string, path: string) {
    if (!this.#isDead) this.before(operation, path);
    if (this.#isDead) throw systemError('EIO', path);
  }

  async #sync(node: FileNode | DirNode, path: string) {
    const finish = node.beginSync();
    if (this.latency) await this.#wait(path, 'sync');
    if (!this.#forgotten.has(node)) finish();
  }

  async #wait(path: string, operation: 'sync' | 'write' | 'remove') {
    await this.latency?.(path, operation);
    if (this.#isDead) throw systemError('EIO', path);
  }

  #find(path: string) {
    let node: FileNode | DirNode | undefined = this.#root;
    for (let at = 0, end = 0; at < path.length; at = end + 1) {
      end = path.indexOf('/', at);
      if (end < 0) end = path.length;
      const name = path.slice(at, end);
      if (name && name !== '.') node = node instanceof DirNode ? node.entries.get(name) : undefined;
    }
    return node;
  }

  #get(path: string) {
    const node = this.#find(path);
    if (!node) throw systemError('ENOENT', path);
    return node;
  }

  #dir(path: string) {
    const node = this.#get(path);
    if (!(node instanceof DirNode)) throw systemError('ENOTDIR', path);
    return node;
  }

  #set(path: string, node: FileNode | DirNode | undefined) {
    this.#dir(posix.dirname(path)).change([posix.basename(path), node]);
  }

  #free(node: FileNode | DirNode | undefined) {
    if (node instanceof FileNode) this.freeBytes += node.bytes.length;
    else for (const child of node?.entries.values() ?? []) this.#free(child);
  }

  #resize(node: FileNode, sizeBytes: number) {
    this.freeBytes += Math.max(0, node.bytes.length - sizeBytes);
    node.resize(sizeBytes);
  }

  open(path: string, mode: OpenMode): File {
    this.#begin('open', path);
    if (mode !== 'read' && !this.#find(path)) {
      this.#set(path, Object.assign(new FileNode(), { modifiedMs: this.#wallMs() }));
    }
    const node = this.#get(path);
    if (!(node instanceof FileNode)) throw systemError('EISDIR', path);
    if (mode === 'replace') this.#resize(node, 0);
    let isOpen = true;
    this.openFiles++;
    const use = (operation: string, writes = false) => {
      this.#begin(operation, path);
      if (!isOpen || (writes && mode === 'read')) throw systemError('EBADF', path);
      if (writes) node.modifiedMs = this.#wallMs();
      return node;
    };
    const read = (operation: string, target: Uint8Array, position: number) => {
      const count = use(operation).bytes.subarray(position).copy(target);
      this.bytesRead.set(path, (this.bytesRead.get(path) ?? 0) + count);
      return count;
    };
    const close = () => {
      if (!isOpen) throw systemError('EBADF', path);
      isOpen = false;
      this.openFiles--;
    };
    const file: File = {
      descriptor: -1,
      size: () => use('size').bytes.length,
      read: (target, position) => read('read', target, position),
      readAsync: async (target, position) => read('readAsync', target, position),
      write: (chunks, position) => {
        const bytes = Buffer.concat(chunks);
        this.#tearWrite = (random) => node.write(bytes.subarray(0, random.below(bytes.length + 1)), position);
        try {
          use('write', true);
        } finally {
          this.#tearWrite = undefined;
        }
        const growthBytes = Math.max(0, position + bytes.length - node.bytes.length);
        if (growthBytes > (this.isFull ? 0 : this.freeBytes)) throw systemError('ENOSPC', path);
        this.freeBytes -= growthBytes;
        node.write(bytes, position);
      },
      truncate: (sizeBytes) => this.#resize(use('truncate', true), sizeBytes),
      isCached: () => this.cached,
      sync: () => use('sync').beginSync()(),
      syncAsync: async () => this.#sync(use('sync'), path),
      close,
      closeAsync: async () => close(),
      writeAsync: async (chunks, position) => {
        await this.#wait(path, 'write');
        file.write(chunks, position);
      },
      truncateAsync: async (sizeBytes) => {
        await this.#wait(path, 'write');
        file.truncate(sizeBytes);
      },
    };
    return file;
  }

  stat(path: string) {
    this.#begin('stat', path);
    const node = this.#find(path);
    if (!node) return undefined;
    const isFile = node instanceof FileNode;
    return { sizeBytes: isFile ? node.bytes.length : 0, modifiedMs: node.modifiedMs, isDirectory: !isFile };
  }

  list(directory: string) {
    this.#begin('list', directory);
    return [...this.#dir(directory).entries].map(([name, node]) => ({
      name,
      isDirectory: node instanceof DirNode,
    }));
  }

  makeDirectory(path: string) {
    this.#begin('makeDirectory', path);
    if (this.#find(path)) return;
    this.makeDirectory(posix.dirname(path));
    this.#set(path, new DirNode());
  }

  rename(from: string, to: string) {
    this.#begin('rename', from);
    const node = this.#get(from);
    this.#free(this.#find(to));
    if (posix.dirname(from) === posix.dirname(to)) {
      this.#dir(posix.dirname(from)).change([posix.basename(from), undefined], [posix.basename(to), node]);
    } else {
      this.#set(to, node);
      this.#set(from, undefined);
    }
  }

  remove(path: string) {
    this.#begin('remove', path);
    const node = this.#find(path);
    this.#free(node);
    if (node) this.#set(path, undefined);
  }

  async removeAsync(path: string) {
    if (this.latency) await this.#wait(path, 'remove');
    this.remove(path);
  }

  setModified(path: string, timeMs: number) {
    this.#begin('setModified', path);
    this.#get(path).modifiedMs = timeMs;
  }

  sync(path: string) {
    this.#begin('sync', path);
    this.#get(path).beginSync()();
  }

  async syncAsync(path: string) {
    this.#begin('sync', path);
    await this.#sync(this.#get(path), path);
  }

  async syncTogether(files: readonly File[]) {
    const outcomes = await Promise.allSettled(files.map((file) => file.syncAsync()));
    return outcomes.every(({ status }) => status === 'fulfilled');
  }

  async syncPaths(paths: readonly string[]) {
    const outcomes = await Promise.allSettled(paths.map((path) => this.syncAsync(path)));
    return outcomes.every(({ status }) => status === 'fulfilled');
  }

  space() {
    return { totalBytes: 2 ** 40, usableBytes: Math.min(2 ** 39, this.freeBytes) };
  }

  async lock(path: string) {
    if (this.#locks.has(path)) return undefined;
    this.open(path, 'write').close();
    this.#locks.add(path);
    return {
      release: async () => {
        this.#locks.delete(path);
        this.remove(path);
      },
    };
  }
}
