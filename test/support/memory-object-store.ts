// A bucket in memory. test/tiering/store-contract.ts holds it to what the real stores do.

import type { Body, Listing, ObjectStore, Range } from '../../src/platform/stores/object-store.ts';
import { type Clock, sleep } from '../../src/platform/time/clock.ts';

type Operation = 'put' | 'get' | 'list' | 'remove';

/**
 * - `failed`: the operation is not done, and the caller gets an error.
 * - `lost`: it is done, but its response is lost.
 * - `hung`: nothing happens until the caller gives up.
 * - `late`: the caller gets an error, and the operation is done at `release`.
 */
export type ObjectFault = 'failed' | 'lost' | 'hung' | 'late';

export class MemoryObjectStore {
  readonly objects = new Map<string, { bytes: Buffer; modifiedMs: number }>();
  /** While this is set, every operation fails. */
  isAway = false;
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Gives one process's client. Its keys lie under `prefix`, which ends in a slash. */
  connect(prefix = '') {
    return new MemoryBucket(this, this.#clock, prefix);
  }
}

class MemoryBucket implements ObjectStore {
  /** How long a request takes to arrive, and then its response. */
  delayMs: (() => number) | undefined;
  fault: ((operation: Operation, key: string) => ObjectFault | undefined) | undefined;
  readonly #store: MemoryObjectStore;
  readonly #clock: Clock;
  readonly #prefix: string;
  readonly #late: (() => unknown)[] = [];
  #isKilled = false;

  constructor(store: MemoryObjectStore, clock: Clock, prefix: string) {
    this.#store = store;
    this.#clock = clock;
    this.#prefix = prefix;
  }

  async put(key: string, { pieces, sizeBytes }: Body, signal: AbortSignal) {
    const copies: Buffer[] = [];
    for await (const piece of pieces) copies.push(Buffer.from(piece));
    const bytes = copies.length === 1 ? copies[0] : Buffer.concat(copies);
    if (bytes.length !== sizeBytes) throw new Error(`the body has ${bytes.length} bytes, not ${sizeBytes}`);
    await this.#call('put', key, signal, () =>
      this.#store.objects.set(this.#prefix + key, { bytes, modifiedMs: this.#clock.wallMs() }),
    );
  }

  async get(key: string, range: Range | undefined, signal: AbortSignal) {
    const bytes = await this.#call('get', key, signal, () => this.#store.objects.get(this.#prefix + key)?.bytes);
    async function* pieces() {
      yield range ? bytes.subarray(range.position, range.position + range.sizeBytes) : bytes;
    }
    return bytes && pieces();
  }

  async *list(dir: string, signal: AbortSignal) {
    yield await this.#call('list', dir, signal, (): Listing => {
      const start = this.#prefix + dir;
      const [objects, dirs] = [[], new Set<string>()];
      for (const key of [...this.#store.objects.keys()].filter((key) => key.startsWith(start)).sort()) {
        const { bytes, modifiedMs } = this.#store.objects.get(key);
        const slash = key.indexOf('/', start.length);
        if (slash >= 0) dirs.add(key.slice(start.length, slash));
        else objects.push({ name: key.slice(start.length), sizeBytes: bytes.length, modifiedMs });
      }
      return { objects, dirs: [...dirs] };
    });
  }

  async remove(key: string, signal: AbortSignal) {
    await this.#call('remove', key, signal, () => this.#store.objects.delete(this.#prefix + key));
  }

  async removeDir() {}

  close() {}

  /** The process has died, so it begins no more operations. Those that are under way still arrive. */
  kill() {
    this.#isKilled = true;
  }

  /** Carries out the `late` operations. */
  release() {
    for (const work of this.#late.splice(0)) work();
  }

  #travel() {
    const delayMs = this.delayMs?.() ?? 0;
    return delayMs > 0 ? sleep(this.#clock, delayMs) : this.#clock.nextTurn();
  }

  async #call<T>(operation: Operation, key: string, signal: AbortSignal, work: () => T): Promise<T> {
    signal.throwIfAborted();
    if (this.#isKilled) throw new Error('the process is dead');
    await this.#travel();
    const fault = this.#store.isAway ? 'failed' : this.fault?.(operation, key);
    if (fault === 'hung' && !signal.aborted) await new Promise((end) => signal.addEventListener('abort', end));
    if (fault === 'late') this.#late.push(work);
    const result = fault === undefined || fault === 'lost' ? work() : undefined;
    if (this.delayMs) await this.#travel();
    if (fault) throw new Error('the store in memory does not answer');
    return result;
  }
}
