import { copyShared } from '../../../platform/bytes.ts';
import { assert, KlammError, messageOf } from '../../../platform/errors.ts';
import { lazy } from '../../../platform/lazy.ts';
import type { Machine } from '../../../platform/machine.ts';
import {
  type Body,
  type Listing,
  type ObjectStore,
  type Range,
  type StoreConfig,
  StoreRejection,
  type Version,
  type VersionPage,
  type Versions,
} from '../../../platform/stores/object-store.ts';
import { backoffMs, sleep } from '../../../platform/time/clock.ts';
import { Deadline } from '../../../platform/time/deadline.ts';

const MAX_ATTEMPTS = 3;
const FIRST_RETRY_MS = 100;
/** A store that asks for a longer pause is tried again after this one. */
const MAX_RETRY_AFTER_MS = 60_000;
/** One write or deletion removes at most this many old versions. The sweep of the bucket finds the rest. */
const MAX_DROPPED_VERSIONS = 16;
const MAX_LISTED_OBJECTS = 3_000_000;
/** This bounds an object that is read whole, such as a manifest. */
const MAX_DOCUMENT_BYTES = 16 * 1024 * 1024;
const FIRST_DOCUMENT_BYTES = 4096;

export type StoreMachine = Pick<Machine, 'disk' | 'clock' | 'random' | 'openObjectStore'>;

export interface Versioning {
  readonly areKept: Versions['areKept'];
  readonly incompleteDeletions: number;
}

/** A call of `progress` postpones the timeout. */
type Attempt<T> = (store: ObjectStore, signal: AbortSignal, progress: () => void) => Promise<T>;

/** Adds to any object store a timeout, quick retries, bounds, and errors that hold no secret. */
export class StoreClient {
  /** How many deletions have left versions behind. */
  #incompleteDeletions = 0;
  /** A store's `Retry-After` pauses every request until this time. */
  #pausedUntilMs = -Infinity;
  readonly #config: StoreConfig;
  readonly #machine: StoreMachine;
  readonly #store: () => Promise<ObjectStore>;

  constructor(config: StoreConfig, machine: StoreMachine) {
    this.#config = config;
    this.#machine = machine;
    this.#store = lazy(() => machine.openObjectStore(config));
  }

  /** `open` is called for each attempt. */
  async put(key: string, open: (signal: AbortSignal) => Body, signal: AbortSignal): Promise<void> {
    await this.#run(`write ${key}`, signal, (store, signal, progress) => {
      const body = open(signal);
      async function* watched(): AsyncGenerator<Uint8Array> {
        for await (const piece of body.pieces) {
          signal.throwIfAborted();
          progress();
          yield piece;
        }
      }
      return store.put(key, { ...body, pieces: watched() }, signal);
    });
    await this.#dropOldVersions(key, signal);
  }

  /** The result owns its memory, so it can move to another thread. */
  get(key: string, range: Range | undefined, signal: AbortSignal): Promise<Buffer | undefined> {
    return this.#run(`read ${key}`, signal, async (store, signal, progress) => {
      const stream = await store.get(key, range, signal);
      if (!stream) return undefined;
      // Pieces that are kept to the end would cost a full collection to free.
      let bytes = Buffer.allocUnsafeSlow(range?.sizeBytes ?? FIRST_DOCUMENT_BYTES);
      let sizeBytes = 0;
      for await (const piece of stream) {
        progress();
        const end = sizeBytes + piece.length;
        if (end > (range?.sizeBytes ?? MAX_DOCUMENT_BYTES)) throw new StoreRejection('it sent too much', false);
        if (end > bytes.length) bytes = resized(bytes, 2 * end);
        bytes.set(piece, sizeBytes);
        sizeBytes = end;
      }
      return sizeBytes === bytes.length ? bytes : resized(bytes, sizeBytes);
    });
  }

  /** Reads from `position` into one target after another. Gives the bytes read, or undefined if there is no object. */
  fill(key: string, position: number, targets: readonly Buffer[], signal: AbortSignal): Promise<number | undefined> {
    const sizeBytes = targets.reduce((sum, { length }) => sum + length, 0);
    return this.#run(`read ${key}`, signal, async (store, signal, progress) => {
      const stream = await store.get(key, { position, sizeBytes }, signal);
      if (!stream) return undefined;
      let [index, at, readBytes] = [0, 0, 0];
      for await (const piece of stream) {
        // By now the targets may be another download's.
        signal.throwIfAborted();
        progress();
        readBytes += piece.length;
        for (let from = 0; from < piece.length; ) {
          const target = targets[index];
          if (!target) throw new StoreRejection('it sent too much', false);
          const part = piece.subarray(from, from + target.length - at);
          copyShared(part, target, at);
          [from, at] = [from + part.length, at + part.length];
          if (at === target.length) [index, at] = [index + 1, 0];
        }
      }
      return readBytes;
    });
  }

  list(prefix: string, signal: AbortSignal): Promise<Listing> {
    return this.#run(`list ${prefix || 'its top'}`, signal, async (store, signal, progress) => {
      const all: Listing = { objects: [], dirs: [] };
      let pages = 0;
      for await (const { objects, dirs } of store.list(prefix, signal)) {
        progress();
        for (const object of objects) all.objects.push(object);
        for (const name of dirs) all.dirs.push(name);
        if (++pages + all.objects.length + all.dirs.length <= MAX_LISTED_OBJECTS) continue;
        throw new StoreRejection(`it holds more than ${MAX_LISTED_OBJECTS} objects`, false);
      }
      return all;
    });
  }

  /** A key that ends in `/` is a directory, which is removed if it is empty. */
  async remove(key: string, signal: AbortSignal): Promise<void> {
    const isDir = key.endsWith('/');
    await this.#run(`delete ${key}`, signal, (store, signal) =>
      isDir ? store.removeDir(key, signal) : store.remove(key, signal),
    );
    if (!isDir && !(await this.#dropOldVersions(key, signal))) this.#incompleteDeletions++;
  }

  /** This sends no request. */
  async versioning(): Promise<Versioning> {
    const { versions } = await this.#store();
    return { areKept: versions?.areKept ?? 'no', incompleteDeletions: this.#incompleteDeletions };
  }

  listVersions(start: string, from: VersionPage['next'], signal: AbortSignal): Promise<VersionPage> {
    return this.#run(`list the versions of ${start}`, signal, (store, signal) =>
      versionsOf(store).list(start, from, signal),
    );
  }

  removeVersion(version: Pick<Version, 'key' | 'id'>, signal: AbortSignal): Promise<void> {
    return this.#run(`delete a version of ${version.key}`, signal, (store, signal) =>
      versionsOf(store).remove(version, signal),
    );
  }

  /** Resolves to whether no old version is left. A lock or a missing right must not stop uploads and retention. */
  async #dropOldVersions(key: string, signal: AbortSignal): Promise<boolean> {
    if ((await this.versioning()).areKept === 'no') return true;
    try {
      const { versions, next } = await this.listVersions(key, undefined, signal);
      const old = versions.filter((version) => version.key === key && !version.isCurrent);
      const isWhole = next?.key !== key && old.length <= MAX_DROPPED_VERSIONS;
      // A marker may go only once it hides nothing, or the object would come back.
      const markers = isWhole ? old.filter(({ isDeleteMarker }) => isDeleteMarker) : [];
      const contents = old.filter(({ isDeleteMarker }) => !isDeleteMarker).slice(0, MAX_DROPPED_VERSIONS);
      for (const version of [...contents, ...markers]) await this.removeVersion(version, signal);
      return isWhole;
    } catch {
      signal.throwIfAborted();
      return false;
    }
  }

  async close(): Promise<void> {
    // A store that could not be opened has said so to every call.
    (await this.#store().catch(() => undefined))?.close();
  }

  async #run<T>(what: string, signal: AbortSignal, attempt: Attempt<T>): Promise<T> {
    const { clock, random } = this.#machine;
    for (let attempts = 1; ; attempts++) {
      while (this.#pausedUntilMs > clock.monotonicMs())
        await sleep(clock, this.#pausedUntilMs - clock.monotonicMs(), signal);
      try {
        return await this.#watch(await this.#store(), signal, attempt);
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof KlammError) throw error;
        if (error instanceof StoreRejection && error.retryAfterMs > 0) {
          const untilMs = clock.monotonicMs() + Math.min(error.retryAfterMs, MAX_RETRY_AFTER_MS);
          this.#pausedUntilMs = Math.max(this.#pausedUntilMs, untilMs);
        }
        if (attempts === MAX_ATTEMPTS || (error instanceof StoreRejection && !error.isTransient)) {
          const message = `${this.#config.url} failed to ${what}: ${this.#withoutSecrets(causeOf(error))}.`;
          throw new KlammError('KLAMM_REMOTE_FAILED', message);
        }
      }
      const waitMs = backoffMs(FIRST_RETRY_MS, attempts - 1, Infinity) + random.below(FIRST_RETRY_MS);
      await sleep(clock, waitMs, signal);
    }
  }

  /** The attempt ends on time even if the store ignores its signal. */
  #watch<T>(store: ObjectStore, signal: AbortSignal, attempt: Attempt<T>): Promise<T> {
    const { clock } = this.#machine;
    const { timeoutMs } = this.#config;
    const own = new AbortController();
    const giveUp = (): void => own.abort(signal.reason);
    const stall = new Deadline(clock, () =>
      own.abort(new StoreRejection(`nothing moved for ${timeoutMs} ms (klamm.remote.timeout.ms)`, false)),
    );
    signal.throwIfAborted();
    stall.set(timeoutMs);
    signal.addEventListener('abort', giveUp);
    return new Promise<T>((resolve, reject) => {
      own.signal.addEventListener('abort', () => reject(own.signal.reason));
      const progress = (): void => {
        if (stall.isSet) stall.set(timeoutMs);
      };
      attempt(store, own.signal, progress).then(resolve, (error: unknown) => own.abort(error));
    }).finally(() => {
      stall.clear();
      signal.removeEventListener('abort', giveUp);
    });
  }

  /** Servers quote requests in their rejections. */
  #withoutSecrets(text: string): string {
    const secrets = [this.#config.secretAccessKey, this.#config.delegationToken].flatMap((secret) => secret ?? []);
    return secrets.reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text);
  }
}

function versionsOf({ versions }: ObjectStore): Versions {
  assert(versions, 'only a store with versions is asked for them');
  return versions;
}

function resized(bytes: Buffer, sizeBytes: number): Buffer<ArrayBuffer> {
  const copy = Buffer.allocUnsafeSlow(sizeBytes);
  bytes.copy(copy);
  return copy;
}

/** A name with several addresses fails with one error for each, and no message of its own. */
function causeOf(error: unknown): string {
  return error instanceof AggregateError ? error.errors.map(messageOf).join(', ') : messageOf(error);
}
