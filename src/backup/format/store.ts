// The objects of `manifest.ts` in a store. The store's calls run on a thread, and chunks lie in memory that it shares.

import { setMaxListeners } from 'node:events';
import { decodeOrder, type ErasureOrder, encodeOrder } from '../../metadata/erasure-orders.ts';
import { asBuffer } from '../../platform/bytes.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { StoreConfig, StoredObject } from '../../platform/stores/object-store.ts';
import { type RemoteIo, startRemoteIo } from '../../storage/remote/io/remote-io.ts';
import {
  Checksum,
  type Chunk,
  damaged,
  decodeDocument,
  encodeDocument,
  type Manifest,
  type MaxAges,
  numberOf,
  type Progress,
} from './manifest.ts';

const CLUSTER_DIR = 'backup.';
const MANIFEST_NAME = /^\d{1,15}-[\da-f]+$/;
const CHUNK_NAME = /^\d{1,15}-[\da-f]+\.log$/;
const ORDER_NAME = /^[\w-]{22}$/;
/** A chunk ends before the batch that would take it beyond this, unless that is its first. */
export const CHUNK_BYTES = 8 << 20;
/** The engine's strings end at twice this. */
const MAX_DOCUMENT_BYTES = 256 << 20;
const MAX_CONCURRENT_REMOVALS = 8;

export function sharedBuffer(sizeBytes: number): Buffer {
  return Buffer.from(new SharedArrayBuffer(sizeBytes));
}

export function damagedOrder({ message }: Error, id: string): KlammError {
  const advice = `If the cluster still has that order to erase, klamm backup --full writes it again. To restore without it, add --skip-erasure ${id}.`;
  return new KlammError('KLAMM_BACKUP_DAMAGED', `${message} ${advice}`);
}

/** All backups at one URL. */
export class BackupStore {
  readonly config: StoreConfig;
  readonly io: RemoteIo;
  readonly signal: AbortSignal;

  constructor(machine: Machine, config: StoreConfig, signal?: AbortSignal) {
    this.config = config;
    this.io = startRemoteIo(machine, config);
    this.signal = AbortSignal.any(signal ? [signal] : []);
    setMaxListeners(0, this.signal);
  }

  async clusters(): Promise<ClusterBackups[]> {
    const { dirs } = await this.io.call('list', '', this.signal);
    const own = dirs.filter((name) => name.startsWith(CLUSTER_DIR)).sort();
    return own.map((name) => new ClusterBackups(this, name.slice(CLUSTER_DIR.length)));
  }

  /** An empty directory may be a share that is not mounted, or another machine's own disk. */
  async expectCluster(clusterId: string): Promise<ClusterBackups> {
    const found = (await this.clusters()).find((each) => each.clusterId === clusterId);
    if (found) return found;
    throw new KlammError('KLAMM_NO_BACKUP', `${this.config.url} has no backups of cluster ${clusterId}.`);
  }

  close(): Promise<void> {
    return this.io.close();
  }
}

export async function withBackupStore<T>(
  machine: Machine,
  config: StoreConfig,
  work: (store: BackupStore) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  const store = new BackupStore(machine, config, signal);
  return work(store).finally(() => store.close());
}

/** One cluster's backups at one URL. */
export class ClusterBackups {
  readonly clusterId: string;
  readonly #store: BackupStore;
  readonly #prefix: string;

  constructor(store: BackupStore, clusterId: string) {
    if (!/^[\w-]+$/.test(clusterId))
      throw new KlammError(
        'KLAMM_BAD_VALUE',
        `The cluster id "${clusterId}" has characters that a store does not take.`,
      );
    this.clusterId = clusterId;
    this.#store = store;
    this.#prefix = `${CLUSTER_DIR}${clusterId}/`;
  }

  whereIs(key: string): string {
    return `${this.#store.config.url}/${this.#prefix}${key}`;
  }

  async #list(dir: string): Promise<StoredObject[]> {
    const { io, signal } = this.#store;
    return (await io.call('list', this.#prefix + dir, signal)).objects;
  }

  #put(key: string, bytes: Uint8Array): Promise<void> {
    const { io, signal } = this.#store;
    return io.call('put', { key: this.#prefix + key, bytes }, signal);
  }

  #write(key: string, value: unknown): Promise<void> {
    const bytes = encodeDocument(value);
    if (bytes.length <= MAX_DOCUMENT_BYTES) return this.#put(key, bytes);
    const message = `${this.whereIs(key)} would have more than ${MAX_DOCUMENT_BYTES} bytes, the most. The cluster is too large for one backup.`;
    return Promise.reject(new KlammError('KLAMM_BACKUP_FAILED', message));
  }

  async #read<T>(dir: string, { name, sizeBytes }: StoredObject): Promise<T> {
    const { io, signal } = this.#store;
    const where = this.whereIs(dir + name);
    if (sizeBytes === 0 || sizeBytes > MAX_DOCUMENT_BYTES) throw damaged(where, `has ${sizeBytes} bytes`);
    // A document that is replaced may have grown since the listing.
    const target = sharedBuffer(dir === '' ? 2 * sizeBytes + (1 << 20) : sizeBytes);
    const count = await io.call('fill', { key: this.#prefix + dir + name, target }, signal);
    if (count === undefined) throw damaged(where, 'is missing');
    return decodeDocument(target.subarray(0, count), where);
  }

  async #readIfThere<T>(name: string): Promise<T | undefined> {
    const object = (await this.#list('')).find((each) => each.name === name);
    return object && this.#read('', object);
  }

  async remove(keys: readonly string[]): Promise<void> {
    const { io, signal } = this.#store;
    const turns = new Semaphore(MAX_CONCURRENT_REMOVALS);
    await Promise.all(keys.map((key) => turns.run(() => io.call('remove', this.#prefix + key, signal))));
  }

  /** The oldest comes first. An object's name is its backup's id. */
  async listManifests(): Promise<StoredObject[]> {
    const all = (await this.#list('manifests/')).filter(({ name }) => MANIFEST_NAME.test(name));
    return all.sort((a, b) => numberOf(a.name) - numberOf(b.name) || (a.name < b.name ? -1 : 1));
  }

  async readManifest(object: StoredObject): Promise<Manifest> {
    const manifest = await this.#read<Manifest>('manifests/', object);
    if (manifest.id === object.name && manifest.clusterId === this.clusterId) return manifest;
    throw damaged(
      this.whereIs(`manifests/${object.name}`),
      `is that of backup ${manifest.id} of cluster ${manifest.clusterId}`,
    );
  }

  writeManifest(manifest: Manifest): Promise<void> {
    return this.#write(`manifests/${manifest.id}`, manifest);
  }

  readProgress(): Promise<Progress | undefined> {
    return this.#readIfThere('progress');
  }

  writeProgress(progress: Progress): Promise<void> {
    return this.#write('progress', progress);
  }

  /** Gives the size of each object among the chunks, by its name. */
  async listChunks(): Promise<Map<string, number>> {
    return new Map((await this.#list('data/')).map(({ name, sizeBytes }) => [name, sizeBytes]));
  }

  /** The keys of what writes that were cut short have left of documents. */
  async listLeftovers(): Promise<string[]> {
    const keys: string[] = [];
    for (const dir of ['', 'manifests/'])
      for (const { name } of await this.#list(dir)) if (/^(progress|\d).*\.tmp$/.test(name)) keys.push(dir + name);
    return keys;
  }

  /** `bytes` must not change until this has settled. */
  writeChunk({ name }: Chunk, bytes: Buffer): Promise<void> {
    return this.#put(`data/${name}`, bytes);
  }

  /** Gives the checked chunk, which lies in `buffer` if it fits. */
  async readChunk(chunk: Chunk, buffer: Buffer): Promise<Buffer> {
    const { io, signal } = this.#store;
    const key = `data/${chunk.name}`;
    if (!CHUNK_NAME.test(chunk.name)) throw damaged(this.whereIs(key), 'is no name of a chunk');
    const target =
      chunk.sizeBytes <= buffer.length ? buffer.subarray(0, chunk.sizeBytes) : sharedBuffer(chunk.sizeBytes);
    const fault = this.faultOf(chunk, await io.call('fill', { key: this.#prefix + key, target }, signal));
    if (fault) throw fault;
    if (new Checksum().add(target).text === chunk.checksum) return asBuffer(target);
    throw damaged(this.whereIs(key), 'does not match its checksum');
  }

  /** What a chunk's size in the store shows to be wrong with it. */
  faultOf({ name, sizeBytes }: Chunk, storedBytes: number | undefined): KlammError | undefined {
    if (storedBytes === sizeBytes) return undefined;
    const fault = storedBytes === undefined ? 'is missing' : `has ${storedBytes} bytes, not ${sizeBytes}`;
    return damaged(this.whereIs(`data/${name}`), fault);
  }

  /** An order stays for good, since any backup may be older than it. With `rewrites`, a damaged one is made whole too. */
  async addOrders(orders: Iterable<ErasureOrder>, { rewrites = false } = {}): Promise<void> {
    const stored = new Map((await this.#list('erasures/')).map(({ name, sizeBytes }) => [name, sizeBytes]));
    for (const order of orders) {
      const document = { order: encodeOrder(order) };
      if (rewrites || stored.get(order.id) !== encodeDocument(document).length)
        await this.#write(`erasures/${order.id}`, document);
    }
  }

  async hasSoundOrder(id: string): Promise<boolean> {
    const object = (await this.#list('erasures/')).find(({ name }) => name === id);
    if (!object) return false;
    return this.#read('erasures/', object).then(
      () => true,
      (error: unknown) => (codeOf(error) === 'KLAMM_BACKUP_DAMAGED' ? false : Promise.reject(error)),
    );
  }

  async listOrderIds(): Promise<string[]> {
    return (await this.#list('erasures/')).map(({ name }) => name);
  }

  async readOrders(skippedIds: readonly string[] = []): Promise<ErasureOrder[]> {
    const orders: ErasureOrder[] = [];
    for (const object of await this.#list('erasures/')) {
      if (!ORDER_NAME.test(object.name) || skippedIds.includes(object.name)) continue;
      const { order } = await this.#read<{ order: string }>('erasures/', object).catch((error: unknown) => {
        throw codeOf(error) === 'KLAMM_BACKUP_DAMAGED' ? damagedOrder(error as Error, object.name) : error;
      });
      orders.push(decodeOrder(object.name, order));
    }
    return orders.sort((a, b) => a.orderedAtMs - b.orderedAtMs);
  }

  /** A deleted topic keeps its entry, since earlier backups have its records. */
  async noteMaxAges(maxAges: MaxAges, topicIds: Iterable<string>): Promise<void> {
    const before = await this.readMaxAges().catch((error: unknown) => {
      if (error instanceof KlammError && error.code === 'KLAMM_BACKUP_DAMAGED') return undefined;
      throw error;
    });
    const live = new Set(topicIds);
    const all = { ...Object.fromEntries(Object.entries(before ?? {}).filter(([id]) => !live.has(id))), ...maxAges };
    if (JSON.stringify(all) !== JSON.stringify(before)) await this.#write('max-ages', all);
  }

  readMaxAges(): Promise<MaxAges | undefined> {
    return this.#readIfThere<MaxAges>('max-ages').catch((error: unknown) => {
      if (codeOf(error) !== 'KLAMM_BACKUP_DAMAGED') throw error;
      const advice = 'The next backup writes it again. If you remove it, each backup goes by its own maximum ages.';
      throw new KlammError('KLAMM_BACKUP_DAMAGED', `${(error as Error).message} ${advice}`);
    });
  }
}

/** Reads chunks in order, one ahead of its caller. Each is valid until the next is asked for. */
export class ChunkReader {
  readonly #backups: ClusterBackups;
  readonly #buffers = [sharedBuffer(CHUNK_BYTES), sharedBuffer(CHUNK_BYTES)];

  constructor(backups: ClusterBackups) {
    this.#backups = backups;
  }

  async *read(chunks: readonly Chunk[]): AsyncGenerator<[Chunk, Buffer]> {
    const begin = (index: number): Promise<Buffer> | undefined => {
      const reading = chunks[index] && this.#backups.readChunk(chunks[index], this.#buffers[index % 2] as Buffer);
      reading?.catch(() => {});
      return reading;
    };
    let next = begin(0);
    try {
      for (const [index, chunk] of chunks.entries()) {
        const bytes = (await next) as Buffer;
        next = begin(index + 1);
        yield [chunk, bytes];
      }
    } finally {
      await next?.catch(() => {});
    }
  }
}

/** Works through the items in several lanes. After a failure no more are begun, and it rejects once all have ended. */
export async function inLanes<T>(
  items: Iterable<T>,
  count: number,
  newLane: (lane: number) => (item: T) => Promise<void>,
): Promise<void> {
  const [queue, failures] = [[...items].reverse(), [] as unknown[]];
  const run = async (lane: number): Promise<void> => {
    const work = newLane(lane);
    while (queue.length > 0 && failures.length === 0)
      await work(queue.pop() as T).catch((error) => failures.push(error));
  };
  await Promise.all(Array.from({ length: Math.min(count, queue.length) }, (_, lane) => run(lane)));
  if (failures.length > 0) throw failures[0];
}
