import { asBuffer, discard } from '../../platform/bytes.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { RateLimiter } from '../../platform/time/rate-limiter.ts';
import type { Located } from './io/remote-io.ts';
import type { Part } from './manifest.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';
import { CHUNK_BYTES } from './segment-map.ts';

const MAX_DOWNLOADS = 16;

export interface Downloaded {
  readonly bytes: Buffer;
  free(): void;
}

/** A chunk far smaller than a slot, or one huge batch, is better off in a buffer of its own. */
export function suitsSlot({ sizeBytes }: Part): boolean {
  return sizeBytes > CHUNK_BYTES / 2 && sizeBytes <= CHUNK_BYTES;
}

/** Brings the reader's bytes from the store, within the limits, and keeps each log's account of that. */
export class Downloader {
  readonly #remoteStorage: RemoteStorage;
  readonly #limiter: RateLimiter;
  readonly #lanes = new Semaphore(MAX_DOWNLOADS);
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
        // Safe even if the download was only given up: the thread hears of that before it hears of the next.
        free();
        if (chunks.length === 1 || codeOf(error) !== 'KLAMM_REMOTE_DAMAGED') throw error;
        return this.part(remote, { ...chunk, key });
      }
    });
  }

  async #run<T>(remote: RemoteLog, key: string, sizeBytes: number, download: () => Promise<T>): Promise<T> {
    try {
      await this.#limiter.take(sizeBytes, this.#remoteStorage.signal);
      const outcome = await this.#lanes.run(download);
      remote.traffic.fetchedBytes += sizeBytes;
      if (remote.readProblem?.key === key) remote.readProblem = undefined;
      return outcome;
    } catch (error) {
      remote.traffic.fetchErrors++;
      remote.readProblem = { key, cause: messageOf(error) };
      throw error;
    }
  }
}
