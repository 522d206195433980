import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { ownersPrefix } from './keys.ts';
import { storeMarkName } from './ownership.ts';
import type { RemoteLogManagerParts } from './parts.ts';
import type { RemoteStorage } from './remote-storage.ts';

/** A store that is slow to give its first response keeps no follower waiting for longer. */
const FIRST_LOOK_MS = 2000;

interface AccessParts extends RemoteLogManagerParts {
  readonly remoteStorage: RemoteStorage;
  /** Resolves if this node owns the store. */
  expectOwner(): Promise<void>;
  copyBytesPerSecond(): number;
  /** `isEmpty` means that this is another store than the one that has the uploads. */
  onProblem(problem: string, isEmpty: boolean): void;
}

/** Whether this broker has the right store, and may write to it. */
export class StoreAccess {
  /** Why the store cannot be written to. */
  problem: string | undefined;
  readonly #parts: AccessParts;
  readonly #startedMs: number;
  /** What the listings since the start have shown of the store. Once the store has been the right one, that stands. */
  #storeSeen: 'right' | 'wrong' | 'unreachable' | undefined;

  constructor(parts: AccessParts) {
    this.#parts = parts;
    this.#startedMs = parts.machine.clock.monotonicMs();
  }

  /**
   * Whether this broker may fetch a tiered log as a follower, and so join the ISR. A broker that has started on another
   * store than the cluster's could not serve the remote part. A store that fails later fails for the whole cluster, and
   * must not stop writes.
   */
  get mayFollow(): boolean {
    const { isOff, machine, storeId } = this.#parts;
    if (this.#storeSeen === 'right' || isOff || storeId() === undefined) return true;
    return this.#storeSeen
      ? this.#storeSeen !== 'wrong'
      : machine.clock.monotonicMs() - this.#startedMs > FIRST_LOOK_MS;
  }

  async mayWrite(): Promise<void> {
    const {
      machine: { logger },
      remoteStorage: { io, signal },
      config,
      expectOwner,
      copyBytesPerSecond,
      onProblem,
    } = this.#parts;
    try {
      await expectOwner();
      await io.call('limitUploads', copyBytesPerSecond(), signal);
    } catch (error) {
      const isEmpty = codeOf(error) === 'KLAMM_REMOTE_EMPTY';
      if (this.#storeSeen !== 'right') this.#storeSeen = isEmpty ? 'wrong' : (this.#storeSeen ?? 'unreachable');
      const isRejection = isEmpty || codeOf(error) === 'KLAMM_REMOTE_NOT_OWNER';
      const isNews = !this.problem || (isRejection && this.problem !== messageOf(error));
      this.problem = messageOf(error);
      onProblem(this.problem, isEmpty);
      if (isNews && !signal.aborted) logger.warn(`Uploads wait, and segments stay local. ${this.problem}`);
      throw error;
    }
    this.#storeSeen = 'right';
    if (this.problem) logger.info(`Uploads to ${config.store.url} go on.`);
    this.problem = undefined;
  }

  /**
   * The first broker of a cluster to upload marks its store. The others then find that mark in theirs, or upload
   * nothing.
   */
  async bind(isSuspect: boolean): Promise<void> {
    const { termOf, storeId, config } = this.#parts;
    if (!termOf || storeId() !== undefined) return;
    if (isSuspect) {
      const advice = 'Check klamm.remote.url, put the objects there, or pass over them with `klamm delete-records`.';
      throw new KlammError('KLAMM_REMOTE_EMPTY', `${config.store.url} holds none of its remote segments. ${advice}`);
    }
    await this.#markStore();
    await this.mayWrite();
  }

  readonly #markStore = coalesce(async () => {
    const { machine, remoteStorage, clusterId, storeId, nameStore } = this.#parts;
    if (storeId() !== undefined) return;
    const id = machine.random.bytes(8).toString('hex');
    await remoteStorage.write(ownersPrefix(clusterId) + storeMarkName(id), {});
    await nameStore(id);
  });
}
