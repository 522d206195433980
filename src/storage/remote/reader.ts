import { asBuffer, discard } from '../../platform/bytes.ts';
import { assert, codeOf, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { RateLimiter } from '../../platform/time/rate-limiter.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import type { AbortedTransaction } from '../format/index-format.ts';
import type { ReadRange } from '../log/read.ts';
import type { Manifest, Part } from './catalog.ts';
import type { Located } from './io/transfer.ts';
import { parseSegmentName, type SegmentName } from './keys.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';
import { CHUNK_BYTES, type Chunk, decodeMap, type SegmentMap } from './segment-map.ts';

/** What a reader has not finished is safe from eviction for this long after its last look. */
const HOLD_MS = 5000;
/** A failure is remembered this long, so that eager consumers do not hammer a store that is in trouble. */
const FAILURE_MS = 1000;
const IDLE_MS = 60_000;
const AHEAD_SHARE = 0.75;
/** Bounds the number of entries, and so of downloads that wait. */
const MIN_CHARGE_BYTES = 64 * 1024;

interface Download<Value> {
  /** Neither `value` nor `error` is set while the download is under way. */
  value?: Value;
  error?: unknown;
  /** The reader is done with this download, so it may be evicted. */
  isSpent: boolean;
}

interface CacheEvents<Value> {
  onOutcome(): void;
  onEvicted?(value: Value): void;
}

interface Entry<Value> extends Download<Value> {
  readonly chargeBytes: number;
  usedAtMs: number;
}

/**
 * Holds at most its budget, downloads under way included. When more readers come than fit they take turns, since
 * evicting what has yet to be read would have each download everything many times over.
 */
export class DownloadCache<Value> {
  readonly #clock: Clock;
  readonly #budgetBytes: number;
  readonly #events: CacheEvents<Value>;
  /** The least recently used entry comes first. */
  readonly #entries = new Map<string, Entry<Value>>();
  #heldBytes = 0;

  constructor(clock: Clock, budgetBytes: number, events: CacheEvents<Value>) {
    this.#clock = clock;
    this.#events = events;
    this.#budgetBytes = budgetBytes;
  }

  /** Gives undefined if there is no room now. Read-ahead leaves part of the budget to the fetches that wait. */
  want(key: string, sizeBytes: number, isAhead: boolean, load: () => Promise<Value>): Download<Value> | undefined {
    const nowMs = this.#clock.monotonicMs();
    const known = this.#entries.get(key);
    if (known?.error && nowMs - known.usedAtMs < FAILURE_MS) return known;
    if (known) this.#drop(key, known);
    const entry = known && !known.error ? known : this.#admit(sizeBytes, isAhead, load);
    if (!entry) return undefined;
    entry.usedAtMs = nowMs;
    this.#entries.set(key, entry);
    this.#heldBytes += entry.chargeBytes;
    return entry;
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  hasRoomAhead(sizeBytes: number): boolean {
    return this.#survey().neededBytes + sizeBytes <= this.#budgetBytes * AHEAD_SHARE;
  }

  /** Gives back the memory of readers who have left. */
  sweep(): void {
    const idleSinceMs = this.#clock.monotonicMs() - IDLE_MS;
    for (const [key, entry] of this.#entries) {
      if (entry.usedAtMs < idleSinceMs && (entry.value || entry.error)) this.#evict(key, entry);
    }
  }

  #survey(): { spare: [string, Entry<Value>][]; neededBytes: number } {
    const heldSinceMs = this.#clock.monotonicMs() - HOLD_MS;
    const spare = [...this.#entries].filter(([, { value, error, isSpent, usedAtMs }]) => {
      return error || (value && (isSpent || usedAtMs < heldSinceMs));
    });
    return { spare, neededBytes: spare.reduce((rest, [, entry]) => rest - entry.chargeBytes, this.#heldBytes) };
  }

  #admit(sizeBytes: number, isAhead: boolean, load: () => Promise<Value>): Entry<Value> | undefined {
    const chargeBytes = Math.max(sizeBytes, MIN_CHARGE_BYTES);
    const { spare, neededBytes } = this.#survey();
    // One batch can be larger than the whole budget, and must still be read.
    const mayExceed = neededBytes === 0 && !isAhead;
    if (!mayExceed && neededBytes + chargeBytes > this.#budgetBytes * (isAhead ? AHEAD_SHARE : 1)) return undefined;
    for (const [key, entry] of spare) if (this.#heldBytes + chargeBytes > this.#budgetBytes) this.#evict(key, entry);
    const entry: Entry<Value> = { chargeBytes, isSpent: false, usedAtMs: 0 };
    const settle = (outcome: Partial<Download<Value>>): void => {
      Object.assign(entry, outcome, { usedAtMs: this.#clock.monotonicMs() });
      this.#events.onOutcome();
    };
    load().then(
      (value) => settle({ value }),
      (error: unknown) => settle({ error }),
    );
    return entry;
  }

  #evict(key: string, entry: Entry<Value>): void {
    this.#drop(key, entry);
    if (entry.value) this.#events.onEvicted?.(entry.value);
  }

  #drop(key: string, entry: Entry<Value>): void {
    this.#entries.delete(key);
    this.#heldBytes -= entry.chargeBytes;
  }
}

const CHUNKS_AHEAD = 8;
/** A request costs the store as much as a chunk's bytes do, so read-ahead asks for several at a time. */
const CHUNKS_PER_REQUEST = 4;
const MAP_CACHE_BYTES = 16 * 1024 * 1024;
const MAX_DOWNLOADS = 16;

interface RemoteRead {
  /** The bytes are valid until the next `await`. */
  readonly records: Buffer;
  readonly aborted: AbortedTransaction[];
}

interface ChunkBytes extends Downloaded {
  /** Where the latest read ended, so that the next need not walk there. */
  mark: { offset: number; position: number };
}

interface Downloaded {
  readonly bytes: Buffer;
  free(): void;
}

/** A chunk far smaller than a slot, or one huge batch, is better off in a buffer of its own. */
function suitsSlot({ sizeBytes }: Part): boolean {
  return sizeBytes > CHUNK_BYTES / 2 && sizeBytes <= CHUNK_BYTES;
}

/** Brings the reader's bytes from the store, within the limits, and keeps each log's account of that. */
class Downloader {
  readonly #remoteStorage: RemoteStorage;
  readonly #limiter: RateLimiter;
  readonly #slots = new Semaphore(MAX_DOWNLOADS);
  /**
   * Memory that the store's thread fills again and again. Were a buffer handed over for each chunk, V8 would take them
   * for growth, and stop the event loop for a full collection ten times a second. The cache's budget bounds their
   * number.
   */
  readonly #freeSlots: ArrayBufferLike[] = [];

  constructor(remoteStorage: RemoteStorage, limiter: RateLimiter) {
    this.#remoteStorage = remoteStorage;
    this.#limiter = limiter;
  }

  async part(remote: RemoteLog, part: Located): Promise<Downloaded> {
    const { io, signal } = this.#remoteStorage;
    const bytes = asBuffer(await this.#run(remote, part.key, part.sizeBytes, () => io.call('getPart', part, signal)));
    return { bytes, free: () => discard(bytes) };
  }

  /** Chunks that follow one another and suit a slot, in one request. One that is damaged fails alone. */
  intoSlots(remote: RemoteLog, key: string, chunks: readonly Part[]): Promise<Downloaded>[] {
    const { io, signal } = this.#remoteStorage;
    const parts = chunks.map((chunk) => {
      const slot = this.#freeSlots.pop() ?? new SharedArrayBuffer(CHUNK_BYTES);
      return { ...chunk, into: Buffer.from(slot, 0, chunk.sizeBytes) };
    });
    const sizeBytes = chunks.reduce((sum, chunk) => sum + chunk.sizeBytes, 0);
    const filling = this.#run(remote, key, sizeBytes, () => io.call('fillParts', { key, parts }, signal));
    return parts.map(async ({ into: bytes, ...chunk }) => {
      const free = (): void => void this.#freeSlots.push(bytes.buffer);
      try {
        await filling;
        return { bytes, free };
      } catch (error) {
        // Freeing is safe even if the download was only cancelled, since the thread hears of that before the next
        // download.
        free();
        if (chunks.length === 1 || codeOf(error) !== 'KLAMM_REMOTE_DAMAGED') throw error;
        return this.part(remote, { ...chunk, key });
      }
    });
  }

  async #run<T>(remote: RemoteLog, key: string, sizeBytes: number, download: () => Promise<T>): Promise<T> {
    try {
      await this.#limiter.take(sizeBytes, this.#remoteStorage.signal);
      const outcome = await this.#slots.run(download);
      remote.traffic.fetchedBytes += sizeBytes;
      if (remote.readProblem?.key === key) remote.readProblem = undefined;
      return outcome;
    } catch (error) {
      if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') await remote.recheck();
      // A segment that has been replaced is not asked for again, so no reader meets this error.
      if (!remote.has(parseSegmentName(key.slice(remote.prefix.length)) as SegmentName)) throw error;
      remote.traffic.fetchErrors++;
      remote.readProblem = { key, cause: messageOf(error) };
      throw error;
    }
  }
}

/** Serves fetches from memory. A chunk that is not cached is downloaded, and the fetch goes on without it. */
export class RemoteReader {
  readonly limiter: RateLimiter;
  /** Each waiter is called once, when a download ends or makes room. */
  readonly waiters = new Set<() => void>();
  readonly #clock: Clock;
  readonly #maps: DownloadCache<SegmentMap>;
  readonly #chunks: DownloadCache<ChunkBytes>;
  readonly #downloader: Downloader;
  /** From this offset on a chunk has only empty batches, which a fetch skips as it does on the disk. */
  readonly #emptyFrom = new WeakMap<Chunk, number>();

  constructor(clock: Clock, remoteStorage: RemoteStorage, cacheBytes: number) {
    this.#clock = clock;
    this.limiter = new RateLimiter(clock, 0);
    this.#downloader = new Downloader(remoteStorage, this.limiter);
    const onOutcome = (): void => this.#wakeSoon();
    // A response that is being built may still use the bytes, so they are freed later.
    const onEvicted = ({ free }: ChunkBytes): void => void clock.after(1, free);
    this.#maps = new DownloadCache(clock, MAP_CACHE_BYTES, { onOutcome });
    this.#chunks = new DownloadCache(clock, cacheBytes, { onOutcome, onEvicted });
  }

  /**
   * Gives whole batches of one chunk, from the first that reaches `offset`, or `local` if the next record is on the
   * disk.
   */
  read(remote: RemoteLog, range: ReadRange): RemoteRead | 'waiting' | 'no-room' | 'local' {
    const { offset, maxBytes, mayExceed } = range;
    const localOffset = remote.log.localLogStartOffset;
    for (let [index, reached] = [remote.indexOf(offset), offset]; ; index++) {
      const segment = remote.segments[index];
      if (reached >= localOffset) return 'local';
      if (!segment || segment.baseOffset > reached)
        remote.rejectGap({ baseOffset: reached, endOffset: Math.min(segment?.baseOffset ?? Infinity, localOffset) });
      reached = segment.endOffset;
      if (segment.sizeBytes === 0) continue;
      const map = outcomeOf(this.#wantMap(remote, segment, false));
      if (!map) return 'waiting';
      const slot = map.chunks.findIndex((chunk) => chunk.endOffset > offset && !this.#skips(remote, chunk, offset));
      if (slot < 0) continue;
      const [download] = this.#wantChunks(remote, segment, [map.chunks[slot] as Chunk], false);
      const chunk = outcomeOf(download);
      this.#readAhead(remote, index, slot + 1);
      if (!download || !chunk) return 'waiting';

      const { bytes, mark } = chunk;
      const cursor = BatchCursor.over(bytes, mark.offset <= offset ? mark.position : 0);
      const reaching = cursor.nextReaching(offset);
      assert(reaching !== undefined, "a chunk's batches reach its end offset");
      // Some clients never get past a response without a record, so only the last of a run of empty batches is sent.
      const read = map.chunks[slot] as Chunk;
      const limitOffset = Math.min(read.endOffset, range.endOffset);
      let first = reaching;
      while (first.recordCount === 0 && first.lastOffset + 1 < limitOffset) first = cursor.next() as BatchHeader;
      if (first.recordCount === 0 && first.lastOffset + 1 === read.endOffset) {
        download.isSpent = true;
        this.#emptyFrom.set(read, Math.min(offset, reaching.baseOffset));
        if (this.#skips(remote, read, offset)) return this.read(remote, range);
      }
      // A new leader's high watermark may be below what the last one has uploaded.
      if (first.baseOffset >= range.endOffset) return 'local';
      if (first.sizeBytes > maxBytes && !mayExceed) return 'no-room';
      const start = cursor.position;
      let endOffset = first.lastOffset + 1;
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (header.baseOffset >= range.endOffset || cursor.position + header.sizeBytes - start > maxBytes) break;
        endOffset = header.lastOffset + 1;
      }
      const end = cursor.position;
      download.isSpent = end === bytes.length;
      if (download.isSpent) this.#wakeSoon();
      else chunk.mark = { offset: endOffset, position: end };
      const aborted = map.aborted.filter((each) => each.markerOffset >= offset && each.firstOffset < endOffset);
      return { records: bytes.subarray(start, end), aborted };
    }
  }

  /** Empty batches at the log's end are sent, since they move a consumer's position there. */
  #skips({ log }: RemoteLog, chunk: Chunk, offset: number): boolean {
    return offset >= (this.#emptyFrom.get(chunk) ?? Infinity) && chunk.endOffset < log.lastStableOffset;
  }

  sweep(): void {
    this.#maps.sweep();
    this.#chunks.sweep();
  }

  #readAhead(remote: RemoteLog, fromIndex: number, fromSlot: number): void {
    // Under a rate limit, read-ahead must not queue before the chunks that consumers wait for.
    let left = this.limiter.waitMs > 0 ? 0 : CHUNKS_AHEAD;
    for (let [index, slot] = [fromIndex, fromSlot]; left > 0; [index, slot] = [index + 1, 0]) {
      const segment = remote.segments[index];
      if (!segment || segment.baseOffset >= remote.log.localLogStartOffset) return;
      const chunks = this.#wantMap(remote, segment, true)?.value?.chunks;
      if (!chunks) left--;
      while (chunks && slot < chunks.length && left > 0) {
        const run = this.#runAt(remote, segment, chunks, slot);
        // While the reader still has a chunk ahead, read-ahead can wait until the whole run has room.
        const mayWait = left < CHUNKS_AHEAD && run.length > 1;
        if (mayWait && (run.length > left || !this.#chunks.hasRoomAhead(run.length * CHUNK_BYTES))) return;
        if (this.#wantChunks(remote, segment, run, true).length < run.length) return;
        [slot, left] = [slot + run.length, left - run.length];
      }
    }
  }

  /** The chunk at `slot`, with those after it that can share its request. */
  #runAt(remote: RemoteLog, segment: Manifest, chunks: readonly Chunk[], slot: number): Chunk[] {
    const most = chunks.slice(slot, slot + (this.limiter.bytesPerSecond < Infinity ? 1 : CHUNKS_PER_REQUEST));
    const end = most.findIndex((chunk) => !suitsSlot(chunk) || this.#chunks.has(cacheKeyOf(remote, segment, chunk)));
    return end < 0 ? most : most.slice(0, Math.max(end, 1));
  }

  #wantMap(remote: RemoteLog, segment: Manifest, isAhead: boolean): Download<SegmentMap> | undefined {
    const part = remote.partOf(segment, 'map');
    const load = async (): Promise<SegmentMap> => decodeMap((await this.#downloader.part(remote, part)).bytes);
    const download = this.#maps.want(part.key, part.sizeBytes, isAhead, load);
    if (download?.value) download.isSpent = true;
    return download;
  }

  /** Gives a download for as many chunks of the run as the cache has room for. */
  #wantChunks(remote: RemoteLog, segment: Manifest, run: readonly Chunk[], isAhead: boolean): Download<ChunkBytes>[] {
    const key = keyOf(remote, segment);
    const admitted: Chunk[] = [];
    let shared: Promise<Promise<Downloaded>[]> | undefined;
    const load = (chunk: Chunk): Promise<Downloaded> => {
      if (!suitsSlot(chunk)) return this.#downloader.part(remote, { ...chunk, key });
      const at = admitted.push(chunk) - 1;
      // By the next microtask the cache has admitted all the chunks that it will.
      shared ??= Promise.resolve().then(() => this.#downloader.intoSlots(remote, key, admitted));
      return shared.then((each) => each[at] as Promise<Downloaded>);
    };
    const downloads: Download<ChunkBytes>[] = [];
    for (const chunk of run) {
      const chargeBytes = suitsSlot(chunk) ? CHUNK_BYTES : chunk.sizeBytes;
      const download = this.#chunks.want(cacheKeyOf(remote, segment, chunk), chargeBytes, isAhead, async () => {
        return { ...(await load(chunk)), mark: { offset: 0, position: 0 } };
      });
      if (!download) break;
      downloads.push(download);
    }
    return downloads;
  }

  /** Waiters wake in a later turn, when the response that was being built has been sent. */
  #wakeSoon(): void {
    if (this.waiters.size === 0) return;
    void this.#clock.nextTurn().then(() => {
      const waiters = [...this.waiters];
      this.waiters.clear();
      for (const wake of waiters) wake();
    });
  }
}

function keyOf({ prefix }: RemoteLog, { name }: Manifest): string {
  return `${prefix}${name}.log`;
}

/** What was cached under an earlier leader epoch may be of a segment that another leader has rewritten since. */
function cacheKeyOf({ prefix, log }: RemoteLog, { name }: Manifest, { position }: Chunk): string {
  return `${prefix}${name}@${position}@${log.epochs.latestEpoch}`;
}

function outcomeOf<Value>(download: Download<Value> | undefined): Value | undefined {
  if (download?.error) throw download.error;
  return download?.value;
}
