import { asBuffer } from '../../platform/bytes.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import type { Catalog, Manifest, PartName } from './catalog.ts';
import type { RemoteIo } from './io/remote-io.ts';
import {
  decodeDocument,
  encodeDocument,
  isTemporary,
  keySummaryKind,
  OBJECT_KINDS,
  progressPrefix,
  type SegmentName,
  topicPrefix,
} from './keys.ts';
import { Inventory } from './reconcile.ts';
import { type Chunk, decodeMap, type SegmentMap } from './segment-map.ts';

/** Small requests cost time and not bandwidth, so this many of one piece of work overlap. */
const MAX_SMALL_REQUESTS = 8;
const CHUNKS_AT_ONCE = 4;

/** Ends only once no task is under way, and begins no more tasks after one has failed. */
async function inParallel<T>(items: readonly T[], task: (item: T) => Promise<unknown>): Promise<void> {
  const slots = new Semaphore(MAX_SMALL_REQUESTS);
  const errors: unknown[] = [];
  const attempt = async (item: T): Promise<unknown> =>
    errors.length > 0 || task(item).catch((error) => errors.push(error));
  await Promise.all(items.map((item) => slots.run(() => attempt(item))));
  if (errors.length > 0) throw errors[0];
}

export type Removed = Pick<Manifest, 'name' | 'keys'>;

/** The manifest comes first. */
function objectNamesOf({ name, keys }: Removed, inventory: Inventory | undefined): string[] {
  const { objects = [] } = inventory?.segments.get(name) ?? inventory?.retired.get(name) ?? {};
  const kinds = [...OBJECT_KINDS, ...(keys?.parts ?? []).map((_, index) => keySummaryKind(index))];
  return [...new Set([...kinds.map((kind) => name + kind), ...objects.map((each) => each.name)])];
}

/** The store in terms of Klamm's layout, for one piece of work that `signal` ends. */
export class RemoteStorage {
  readonly io: RemoteIo;
  readonly signal: AbortSignal;

  constructor(io: RemoteIo, signal: AbortSignal) {
    this.io = io;
    this.signal = signal;
  }

  list(prefix: string) {
    return this.io.call('list', prefix, this.signal);
  }

  async read<Content>(key: string): Promise<Content | undefined> {
    return decodeDocument(await this.io.call('get', key, this.signal), key);
  }

  write(key: string, content: unknown): Promise<void> {
    return this.io.call('put', { key, bytes: encodeDocument(content) }, this.signal);
  }

  remove(key: string): Promise<void> {
    return this.io.call('remove', key, this.signal);
  }

  async downloadPart(prefix: string, { name, parts }: Manifest, part: PartName): Promise<Buffer> {
    return asBuffer(await this.io.call('getPart', { ...parts[part], key: `${prefix}${name}.indexes` }, this.signal));
  }

  async downloadMap(prefix: string, segment: Manifest): Promise<SegmentMap> {
    return decodeMap(await this.downloadPart(prefix, segment, 'map'));
  }

  async downloadChunk(prefix: string, { name }: Manifest, chunk: Chunk): Promise<Buffer> {
    return asBuffer(await this.io.call('getPart', { ...chunk, key: `${prefix}${name}.log` }, this.signal));
  }

  /** Yields a segment's `.log` in order. Each piece has passed its checksum. */
  async *downloadRecords(prefix: string, segment: Manifest): AsyncGenerator<Uint8Array> {
    const { chunks } = await this.downloadMap(prefix, segment);
    for (let at = 0; at < chunks.length; at += CHUNKS_AT_ONCE) {
      const some = chunks.slice(at, at + CHUNKS_AT_ONCE);
      yield* await Promise.all(some.map((chunk) => this.downloadChunk(prefix, segment, chunk)));
    }
  }

  /** Gives the rest of one chunk, from the first batch that reaches `offset`, or undefined if no batch does. */
  async downloadFrom(prefix: string, segment: Manifest, offset: number): Promise<Buffer | undefined> {
    const chunk = (await this.downloadMap(prefix, segment)).chunks.find(({ endOffset }) => endOffset > offset);
    if (!chunk) return undefined;
    const bytes = await this.downloadChunk(prefix, segment, chunk);
    const cursor = BatchCursor.over(bytes);
    return cursor.nextReaching(offset) && bytes.subarray(cursor.position);
  }

  async takeInventory(prefix: string): Promise<Inventory> {
    return new Inventory((await this.list(prefix)).objects);
  }

  /** Reads the manifests of the segments that the catalog lacks. */
  readNewManifests(prefix: string, inventory: Inventory, catalog: Catalog): Promise<Manifest[]> {
    const known = new Set(catalog.segments.map(({ name }) => name));
    const deletedBefore = Math.max(inventory.deletedBefore, catalog.deletedBefore);
    const segments = inventory.finished.filter(({ name, endOffset }) => !known.has(name) && endOffset > deletedBefore);
    return this.readManifests(prefix, segments);
  }

  /** Those that are damaged, or gone by now, are left out. */
  async readManifests(prefix: string, segments: readonly SegmentName[]): Promise<Manifest[]> {
    const manifests: Manifest[] = [];
    await inParallel(segments, async ({ name }) => {
      const manifest = await this.read<Manifest>(`${prefix}${name}.manifest`);
      if (manifest?.name === name) manifests.push(manifest);
    });
    return manifests.sort((a, b) => a.baseOffset - b.baseOffset);
  }

  writeManifests(prefix: string, manifests: readonly Manifest[]): Promise<void> {
    return inParallel(manifests, (manifest) => this.write(`${prefix}${manifest.name}.manifest`, manifest));
  }

  /**
   * Each manifest is deleted before its records. With an inventory, the leftovers of failed writes are deleted too.
   * `expectDue` is called before each segment, and throws to stop the rest.
   */
  removeSegments(
    prefix: string,
    segments: readonly Removed[],
    expectDue: () => void,
    inventory?: Inventory,
  ): Promise<void> {
    return inParallel(segments, async (segment) => {
      expectDue();
      for (const name of objectNamesOf(segment, inventory)) await this.remove(prefix + name);
    });
  }

  /** Here each manifest is deleted last, since it shows that whatever a kill leaves has been replaced. */
  removeReplaced(
    prefix: string,
    segments: readonly Removed[],
    expectDue: () => void,
    inventory?: Inventory,
  ): Promise<void> {
    return inParallel(segments, async (segment) => {
      expectDue();
      for (const name of objectNamesOf(segment, inventory).reverse()) await this.remove(prefix + name);
    });
  }

  /** Deletes what failed writes left in a directory before a time. Resolves to whether younger ones remain. */
  async removeTemporaries(prefix: string, beforeMs: number): Promise<boolean> {
    const left = (await this.list(prefix)).objects.filter(({ name }) => isTemporary(name));
    const old = left.filter(({ modifiedMs }) => modifiedMs <= beforeMs);
    await inParallel(old, ({ name }) => this.remove(prefix + name));
    return old.length < left.length;
  }

  /**
   * The topic must be deleted: its id is never used again, so nothing that is listed can be a later upload. Start
   * offsets are deleted last, so that what a crash leaves shows no deleted record.
   */
  async removeTopic(clusterId: string, topicId: Uuid, expectDue: () => void): Promise<void> {
    const [prefix, progress] = [topicPrefix(clusterId, topicId), progressPrefix(clusterId)];
    const notes = (await this.list(progress)).objects.filter(({ name }) => name.startsWith(`${topicId}.`));
    expectDue();
    await inParallel(notes, ({ name }) => this.remove(progress + name));
    for (const partition of (await this.list(prefix)).dirs) {
      const inner = `${prefix}${partition}/`;
      const { objects } = await this.list(inner);
      const inventory = new Inventory(objects);
      await this.removeSegments(inner, [...inventory.segments.values()], expectDue, inventory);
      for (const { name } of objects) if (/^\d{20}\.start/.test(name)) await this.remove(inner + name);
      await this.remove(inner);
    }
    await this.remove(prefix);
  }
}
