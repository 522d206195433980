import type { ReadRange } from '../log/read.ts';
import type { AbortedTransaction } from '../log/txn-index.ts';
import { asBuffer, discard } from '../platform/bytes.ts';
import type { Clock } from '../platform/clock.ts';
import { messageOf } from '../platform/errors.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { readHeader } from '../record/header.ts';
import { type Download, DownloadCache } from './download-cache.ts';
import type { Located } from './io/remote-io.ts';
import type { Manifest } from './manifest.ts';
import { Pacer } from './pacer.ts';
import type { RemoteLog } from './remote-log.ts';
import { type Chunk, decodeMap, type SegmentMap } from './segment-map.ts';
import type { Shelf } from './shelf.ts';

const MAX_DOWNLOADS = 16;
const CHUNKS_AHEAD = 4;
const MAP_CACHE_BYTES = 16 * 1024 * 1024;

export type RemoteRange = Omit<ReadRange, 'endOffset'>;

export interface RemoteRead {
  /** Good until the next `await`. */
  readonly records: Buffer;
  readonly aborted: AbortedTransaction[];
}

interface ChunkBytes {
  readonly bytes: Buffer;
  /** Where the latest read ended, so that the next need not walk there. */
  mark: { offset: number; position: number };
}

/** Serves fetches from memory. What is not there is sent for, and the fetch goes on without it. */
export class RemoteReader {
  readonly pacer: Pacer;
  /** Each is called once, when a download ends or makes room. */
  readonly waiters = new Set<() => void>();
  readonly #shelf: Shelf;
  readonly #clock: Clock;
  readonly #maps: DownloadCache<SegmentMap>;
  readonly #chunks: DownloadCache<ChunkBytes>;
  readonly #downloads = new Semaphore(MAX_DOWNLOADS);

  constructor(clock: Clock, shelf: Shelf, cacheBytes: number) {
    this.#shelf = shelf;
    this.#clock = clock;
    this.pacer = new Pacer(clock);
    const onOutcome = (): void => this.#wakeSoon();
    // Left to the collector, a replay would cost a full collection every few chunks. A response may still be in the making.
    const onEvicted = ({ bytes }: ChunkBytes): void => void clock.after(1, () => discard(bytes));
    this.#maps = new DownloadCache(clock, MAP_CACHE_BYTES, { onOutcome });
    this.#chunks = new DownloadCache(clock, cacheBytes, { onOutcome, onEvicted });
  }

  /** Whole batches of one chunk, from the first that reaches `offset`. `local` if the next record is there. */
  read(remote: RemoteLog, range: RemoteRange): RemoteRead | 'waiting' | 'no-room' | 'local' {
    const { offset, maxBytes, mayExceed } = range;
    for (let index = remote.indexOf(offset); ; index++) {
      const segment = remote.segments[index];
      if (!segment) remote.expectKnown();
      if (!segment || segment.baseOffset >= remote.log.startOffset) return 'local';
      const map = outcomeOf(this.#wantMap(remote, segment, false));
      if (!map) return 'waiting';
      const slot = map.chunks.findIndex(({ endOffset }) => endOffset > offset);
      if (slot < 0) continue;
      const download = this.#wantChunk(remote, segment, map.chunks[slot] as Chunk, false);
      const chunk = outcomeOf(download);
      this.#readAhead(remote, index, slot + 1);
      if (!download || !chunk) return 'waiting';

      const { bytes, mark } = chunk;
      let start = mark.offset <= offset ? mark.position : 0;
      let header = readHeader(bytes, start);
      while (header.lastOffset < offset) {
        start += header.sizeBytes;
        header = readHeader(bytes, start);
      }
      if (header.sizeBytes > maxBytes && !mayExceed) return 'no-room';
      let [end, endOffset] = [start + header.sizeBytes, header.lastOffset + 1];
      while (end < bytes.length) {
        header = readHeader(bytes, end);
        if (end + header.sizeBytes - start > maxBytes) break;
        [end, endOffset] = [end + header.sizeBytes, header.lastOffset + 1];
      }
      download.isSpent = end === bytes.length;
      if (download.isSpent) this.#wakeSoon();
      else chunk.mark = { offset: endOffset, position: end };
      const aborted = map.aborted.filter((each) => each.markerOffset >= offset && each.firstOffset < endOffset);
      return { records: bytes.subarray(start, end), aborted };
    }
  }

  sweep(): void {
    this.#maps.sweep();
    this.#chunks.sweep();
  }

  #readAhead(remote: RemoteLog, fromIndex: number, fromSlot: number): void {
    // Under a rate limit, guesses must not get in line before what consumers wait for.
    let left = this.pacer.waitMs > 0 ? 0 : CHUNKS_AHEAD;
    for (let [index, slot] = [fromIndex, fromSlot]; left > 0; [index, slot] = [index + 1, 0]) {
      const segment = remote.segments[index];
      if (!segment || segment.baseOffset >= remote.log.startOffset) return;
      const chunks = this.#wantMap(remote, segment, true)?.value?.chunks.slice(slot, slot + left);
      if (chunks?.some((chunk) => !this.#wantChunk(remote, segment, chunk, true))) return;
      left -= chunks?.length ?? 1;
    }
  }

  #wantMap(remote: RemoteLog, segment: Manifest, isAhead: boolean): Download<SegmentMap> | undefined {
    const part = remote.partOf(segment, 'map');
    const download = this.#maps.want(part.key, part.sizeBytes, isAhead, () => this.#download(remote, part, decodeMap));
    if (download?.value) download.isSpent = true;
    return download;
  }

  #wantChunk(remote: RemoteLog, { name }: Manifest, chunk: Chunk, isAhead: boolean): Download<ChunkBytes> | undefined {
    const part = { ...chunk, key: `${remote.folder}${name}.log` };
    return this.#chunks.want(`${part.key}@${part.position}`, part.sizeBytes, isAhead, () =>
      this.#download(remote, part, (bytes) => ({ bytes, mark: { offset: 0, position: 0 } })),
    );
  }

  async #download<Value>(remote: RemoteLog, part: Located, decode: (bytes: Buffer) => Value): Promise<Value> {
    const { io, signal } = this.#shelf;
    try {
      await this.pacer.take(part.sizeBytes, signal);
      const bytes = await this.#downloads.run(() => io.call('getPart', part, signal));
      remote.traffic.fetchedBytes += bytes.length;
      if (remote.readProblem?.key === part.key) remote.readProblem = undefined;
      return decode(asBuffer(bytes));
    } catch (error) {
      remote.traffic.fetchErrors++;
      remote.readProblem = { key: part.key, cause: messageOf(error) };
      throw error;
    }
  }

  /** In a later turn: by then the response that was being made is out. */
  #wakeSoon(): void {
    if (this.waiters.size === 0) return;
    void this.#clock.nextTurn().then(() => {
      const waiters = [...this.waiters];
      this.waiters.clear();
      for (const wake of waiters) wake();
    });
  }
}

function outcomeOf<Value>(download: Download<Value> | undefined): Value | undefined {
  if (download?.error) throw download.error;
  return download?.value;
}
