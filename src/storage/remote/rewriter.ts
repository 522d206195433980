// Replaces remote segments by rewritten ones, in this order:
//
//   1. The new segments' objects go up under new names. A kill leaves orphans.
//   2. Their manifests are written. With the last, the old segments count as replaced (see overlaps.ts).
//   3. The catalog takes the new segments, and reads go to them.
//   4. The old objects are deleted, the manifest last, so that a listing knows what a kill has left for replaced.

import { KlammError } from '../../platform/errors.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import type { PurgeTally } from '../cleaner/purge-filter.ts';
import { epochsAcrossTiers, epochsWithin, lacks, type Manifest } from './catalog.ts';
import type { RewriteOrder } from './io/rewrite-calls.ts';
import { leaderEpochIn } from './keys.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteLogTask } from './remote-log-task.ts';
import type { RemoteStorage } from './remote-storage.ts';

export interface Replacement extends Pick<RewriteOrder, 'segments' | 'filter' | 'isForced'> {
  /** Gives what the manifests say besides, from what the filter has removed. It may throw to call off the commit. */
  describe(tally: PurgeTally | undefined): Pick<Manifest, 'erased' | 'cleanedOffset'>;
}

export interface Replaced {
  /** There are none if the filter has changed nothing. */
  readonly manifests: readonly Manifest[];
  readonly tally: PurgeTally | undefined;
}

interface RewriterParts {
  /** All partitions share the slots, which bound the scratch files and the chunks in memory. */
  readonly slots: Semaphore;
  readonly closing: AbortSignal;
  /** Work for the maximum age gives way to no other. */
  readonly hasDeadline: boolean;
}

/** One piece of work on a partition's remote segments. It ends with an error if the leader or the configs change. */
export class Rewriter {
  readonly remote: RemoteLog;
  readonly remoteStorage: RemoteStorage;
  readonly #task: RemoteLogTask;
  readonly #parts: RewriterParts;
  readonly #expectCurrent: () => void;

  constructor(remote: RemoteLog, task: RemoteLogTask, remoteStorage: RemoteStorage, parts: RewriterParts) {
    this.remote = remote;
    this.remoteStorage = remoteStorage;
    this.#task = task;
    this.#parts = parts;
    this.#expectCurrent = task.tenure();
  }

  /** Nothing else changes the partition's objects during a step. Between steps, uploads and deletions go on. */
  async step<T>(step: () => Promise<T>): Promise<T> {
    if (!this.#parts.hasDeadline) await this.#task.precedence.giveWay();
    return this.#parts.slots.run(() =>
      this.#task.inTurn(this.remoteStorage, () => {
        this.#expectCurrent();
        return step();
      }),
    );
  }

  /** Lists the store, and reads again the manifests that seem to need work, since another leader may have done it. */
  async survey(needsWork: (segment: Manifest) => boolean = () => false): Promise<void> {
    const reread = async (): Promise<void> => {
      const { prefix, segments } = this.remote;
      this.remote.amend(await this.remoteStorage.readManifests(prefix, segments.filter(needsWork)));
    };
    if (!this.#parts.hasDeadline) await this.#task.precedence.giveWay();
    await this.#task.inTurn(this.remoteStorage, reread, { mustList: true });
    this.#expectCurrent();
  }

  /** Gives the id of a map of keys on the store's thread, for as long as `use` takes. */
  async withMap<T>(size: { bufferBytes: number; loadFactor: number }, use: (mapId: string) => Promise<T>): Promise<T> {
    const { io, signal } = this.remoteStorage;
    const mapId = this.remote.log.context.random.bytes(8).toString('hex');
    try {
      await io.call('openMap', { mapId, hashKey: this.remote.hashKey, ...size }, signal);
      return await use(mapId);
    } finally {
      // A thread that has died has freed the map.
      io.call('closeMap', mapId, this.#parts.closing).catch(() => {});
    }
  }

  /** Call this within a step. It notes in a manifest what has been learnt of a segment that stays as it is. */
  async amend(segment: Manifest, change: Partial<Manifest>): Promise<void> {
    const amended = { ...segment, ...change };
    if (JSON.stringify(amended) === JSON.stringify(segment)) return;
    this.#expectMayChange();
    await this.remoteStorage.write(`${this.remote.prefix}${segment.name}.manifest`, amended);
    this.remote.amend([amended]);
  }

  /** Call this within a step. The segments may also be one that is not in the catalog. */
  async replace({ segments, filter, isForced, describe }: Replacement): Promise<Replaced> {
    const { remote, remoteStorage } = this;
    const { log, prefix, catalog } = remote;
    const [first, last] = [segments[0] as Manifest, segments.at(-1) as Manifest];
    this.#expectMayChange();
    const revision = this.#task.nextRevision(segments);
    // An earlier leader's name is what shows that a segment may be of a discarded branch.
    const leaderEpoch = remote.has(first) ? revision.leaderEpoch : leaderEpochIn(first.name);
    const naming = { leaderEpoch, generation: catalog.generation ?? 0 };
    const layout = { dir: log.dir, indexIntervalBytes: log.config.indexIntervalBytes, survey: remote.surveyOrder };
    remote.scratchBytes = bytesOf(segments);
    const { pieces, tally } = await remoteStorage.io
      .call('rewrite', { prefix, segments, filter, isForced, ...naming, ...layout }, remoteStorage.signal)
      .finally(() => {
        remote.scratchBytes = 0;
      });
    remote.traffic.fetchedBytes += bytesOf(segments);
    if (pieces.length === 0) return { manifests: [], tally };
    remote.traffic.copiedBytes += bytesOf(pieces);

    await this.#task.prepareCommit(remoteStorage);
    this.#expectMayChange();
    const { erased = inheritedMarksOf(segments, remote.erasures), ...rest } = describe(tally);
    const epochs = epochsAcrossTiers(segments, []).entries;
    const cleanedOffset = rest.cleanedOffset ?? first.cleanedOffset;
    const manifests = pieces.map(
      (piece): Manifest => ({
        ...piece,
        revision,
        modifiedMs: last.modifiedMs,
        epochs: epochsWithin(epochs, piece),
        ...(first.logStartOffset !== undefined && { logStartOffset: first.logStartOffset }),
        ...(cleanedOffset !== undefined && { cleanedOffset: Math.min(cleanedOffset, piece.endOffset) }),
        // The last piece has the counts, so that they add up as before.
        erased: piece === pieces.at(-1) ? erased : Object.fromEntries(Object.keys(erased).map((id) => [id, 0])),
      }),
    );
    await remoteStorage.writeManifests(prefix, manifests);
    this.#expectMayChange();
    remote.swap(segments, manifests);
    this.#task.changes++;
    await remote.saveIfThereIsRoom();
    await remoteStorage.removeReplaced(prefix, segments, this.#expectCurrent);
    return { manifests, tally };
  }

  #expectMayChange(): void {
    const { log } = this.remote;
    this.#expectCurrent();
    log.expectUsable();
    if (!log.config.isDeletionHeld) return;
    const message = `Nothing of ${log.dir} leaves the store while klamm.deletion.hold is set. Run klamm release first.`;
    throw new KlammError('KLAMM_DELETION_HELD', message);
  }
}

/** The marks of the erasures that none of the segments is waiting for. */
function inheritedMarksOf(segments: readonly Manifest[], erasures: readonly Erasure[]): Record<string, number> {
  const isDone = (id: string): boolean => {
    const erasure = erasures.find((each) => each.id === id);
    return segments.every((each) => (erasure ? !lacks(each, erasure) : each.erased?.[id] !== undefined));
  };
  const ids = new Set(segments.flatMap(({ erased = {} }) => Object.keys(erased)));
  return Object.fromEntries(
    [...ids].filter(isDone).map((id) => [id, sumOf(segments, (each) => each.erased?.[id] ?? 0)]),
  );
}
