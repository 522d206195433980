// A bucket with versioning keeps what is deleted or overwritten. `StoreClient` deletes an object's versions with it,
// and this sweep finds what that has missed: for lack of a right, under a lock, in a crash, or before Klamm knew of
// versions. An old version can be the only copy, so it goes only if its records are known to be deleted.
import { codeOf, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Version, VersionPage } from '../../platform/stores/object-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import {
  clusterPrefix,
  isBefore,
  parseSegmentName,
  parseStartName,
  type SegmentName,
  topicKey,
  topicPrefix,
} from './keys.ts';
import { isCoveredBy } from './overlaps.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';

const HOUR_MS = 3_600_000;
/** A bucket that shows no versions may have had versioning once. */
const UNVERSIONED_INTERVAL_MS = 24 * HOUR_MS;
/** A deletion that leaves a version brings the next sweep forward, but no nearer than this many rounds. */
const MIN_ROUNDS_BETWEEN_SWEEPS = 10;
/**
 * A sweep gives up on one directory of one page after this many rejections. It tries the oldest versions first, so the
 * rest are locked as well.
 */
const MAX_REJECTIONS = 3;
const MAX_MARKERS_PER_KEY = 1000;
const MAX_GROUPS = 100_000;

/** Why versions are still there. */
export type VersionsReason = 'not-known-deleted' | 'deletion-held' | 'left-to-leader' | 'refused' | 'not-listed';

/** The old versions in one directory of the store that stay for one reason. */
export interface VersionGroup {
  readonly directory: string;
  readonly topicId: Uuid | undefined;
  readonly partition: number | undefined;
  readonly reason: VersionsReason;
  /** What the store said. */
  readonly cause: string | undefined;
  count: number;
  sizeBytes: number;
  offsets: { baseOffset: number; endOffset: number } | undefined;
}

export interface PartitionFacts {
  readonly deletedBefore: number;
  readonly leads: boolean;
  hasReplaced(segment: SegmentName): boolean;
}

export interface OldVersionsParts {
  machine: Pick<Machine, 'clock' | 'logger'>;
  clusterId: string;
  roundMs: number;
  /** Resolves if this node may write to the store. */
  mayWrite(): Promise<void>;
  isDeletionHeld(): boolean;
  /** Whether the metadata lacks the topic. */
  isDeleted(topicId: Uuid): boolean;
  modeOf(topicId: Uuid): { readonly isDiscarded: boolean; readonly generation: number } | undefined;
  /** Gives undefined unless this broker has a replica of the partition. */
  partitionOf(topicId: Uuid, partition: number): PartitionFacts | undefined;
}

type Location = Pick<VersionGroup, 'directory' | 'topicId' | 'partition'>;

/** What is known of a key, whose versions may lie on several pages. */
interface KeyState {
  readonly key: string;
  readonly markers: Version[];
  hasCurrent: boolean;
  hasKept: boolean;
}

async function* pagesOf({ io, signal }: RemoteStorage, start: string): AsyncGenerator<VersionPage> {
  let page: VersionPage | undefined = await io.call('listVersions', { start, from: undefined }, signal);
  while (page) {
    // The next page is found by a version of this one, so it is read before that is deleted.
    const following: VersionPage | undefined =
      page.next && (await io.call('listVersions', { start, from: page.next }, signal));
    yield page;
    page = following;
  }
}

/** One pass over the cluster's part of the bucket. */
class Sweep {
  readonly groups = new Map<string, VersionGroup>();
  removedCount = 0;
  readonly #parts: OldVersionsParts;
  readonly #remoteStorage: RemoteStorage;
  readonly #emptyTopics = new Map<Uuid, boolean>();
  readonly #rejections = new Map<string, { count: number; cause: string }>();
  #unfinished: KeyState | undefined;

  constructor(parts: OldVersionsParts, remoteStorage: RemoteStorage) {
    this.#parts = parts;
    this.#remoteStorage = remoteStorage;
  }

  async run(): Promise<void> {
    for await (const page of pagesOf(this.#remoteStorage, clusterPrefix(this.#parts.clusterId)))
      await this.#sweepPage(page);
  }

  async #sweepPage({ versions, next }: VersionPage): Promise<void> {
    const states = new Map(this.#unfinished && [[this.#unfinished.key, this.#unfinished]]);
    const old: [Version, KeyState][] = [];
    for (const version of versions) {
      const { key } = version;
      const state = states.get(key) ?? { key, markers: [], hasCurrent: false, hasKept: false };
      states.set(key, state);
      if (version.isCurrent) state.hasCurrent = true;
      else if (!version.isDeleteMarker) old.push([version, state]);
      else if (state.markers.length < MAX_MARKERS_PER_KEY) state.markers.push(version);
    }
    this.#unfinished = next && states.get(next.key);
    this.#rejections.clear();
    if (old.length > 0 || versions.some(({ isDeleteMarker }) => isDeleteMarker)) await this.#parts.mayWrite();
    for (const [version, state] of old.sort(([a], [b]) => a.modifiedMs - b.modifiedMs)) {
      if (!(await this.#settle(version, state))) state.hasKept = true;
    }
    // A marker may go only once it hides nothing, or the object would come back.
    for (const state of states.values()) {
      if (state !== this.#unfinished && !state.hasKept)
        for (const marker of state.markers) await this.#settle(marker, state);
    }
  }

  /** Deletes the version or counts it, and resolves to whether it is gone. */
  async #settle(version: Version, { hasCurrent }: KeyState): Promise<boolean> {
    const parts = this.#parts;
    const [, first = '', second = '', third] = version.key.split('/');
    const directory = version.key.slice(0, version.key.lastIndexOf('/') + 1);
    let place: Location = { directory, topicId: undefined, partition: undefined };
    let [isDeleted, leads] = [hasCurrent, true];
    if (third === undefined) {
      if (!['owners', 'topics', 'progress'].includes(first)) return false;
      // A note is of no use once it has been overwritten, or its topic's remote part is deleted.
      isDeleted ||= first !== 'owners' && (await this.#isTopicDeleted(second.split('.')[0] ?? ''));
    } else {
      const [segment, startOffset] = [parseSegmentName(third), parseStartName(third)];
      const facts = parts.partitionOf(first, Number(second));
      if ((!segment && startOffset === undefined) || (!facts && !parts.isDeleted(first))) return false;
      const [deletedBefore, generation] = [facts?.deletedBefore ?? 0, parts.modeOf(first)?.generation ?? 0];
      place = { directory, topicId: first, partition: Number(second) };
      leads = facts?.leads ?? true;
      if (segment)
        isDeleted =
          segment.endOffset <= deletedBefore ||
          isBefore(generation, segment.name) ||
          facts?.hasReplaced(segment) === true;
      else isDeleted ||= (startOffset ?? 0) < deletedBefore;
      isDeleted ||= !hasCurrent && (await this.#isTopicDeleted(first));
    }
    if (!isDeleted) return this.#count(version, place, 'not-known-deleted');
    if (parts.isDeletionHeld()) return this.#count(version, place, 'deletion-held');
    return leads ? this.#remove(version, place) : this.#count(version, place, 'left-to-leader');
  }

  /** A restore of etcd also takes a topic out of the metadata, so the store must have nothing current of it either. */
  async #isTopicDeleted(topicId: Uuid): Promise<boolean> {
    const { clusterId, isDeleted, modeOf } = this.#parts;
    if (!isDeleted(topicId)) return modeOf(topicId)?.isDiscarded === true;
    const isEmpty = async (): Promise<boolean> => {
      const remoteStorage = this.#remoteStorage;
      if (await remoteStorage.io.call('get', topicKey(clusterId, topicId), remoteStorage.signal)) return false;
      const directory = topicPrefix(clusterId, topicId);
      // Some servers still list a directory that has only old versions.
      for (const partition of (await remoteStorage.list(directory)).dirs)
        if ((await remoteStorage.list(`${directory}${partition}/`)).objects.length > 0) return false;
      return true;
    };
    if (!this.#emptyTopics.has(topicId)) this.#emptyTopics.set(topicId, await isEmpty());
    return this.#emptyTopics.get(topicId) === true;
  }

  async #remove(version: Version, place: Location): Promise<boolean> {
    const rejections = this.#rejections.get(place.directory) ?? { count: 0, cause: '' };
    if (rejections.count < MAX_REJECTIONS) {
      try {
        await this.#remoteStorage.io.call('removeVersion', version, this.#remoteStorage.signal);
        if (!version.isDeleteMarker) this.removedCount++;
        return true;
      } catch (error) {
        if (codeOf(error) !== 'KLAMM_REMOTE_FAILED') throw error;
        this.#rejections.set(place.directory, { count: rejections.count + 1, cause: messageOf(error) });
      }
    }
    return this.#count(version, place, 'refused', this.#rejections.get(place.directory)?.cause);
  }

  #count({ key, sizeBytes, isDeleteMarker }: Version, place: Location, reason: VersionsReason, cause?: string): false {
    const id = `${place.directory} ${reason}`;
    if (isDeleteMarker || (!this.groups.has(id) && this.groups.size === MAX_GROUPS)) return false;
    const group = this.groups.get(id) ?? { ...place, reason, cause, count: 0, sizeBytes: 0, offsets: undefined };
    this.groups.set(id, group);
    group.count++;
    group.sizeBytes += sizeBytes;
    const segment = parseSegmentName(key.slice(place.directory.length));
    if (!segment) return false;
    const { baseOffset, endOffset } = group.offsets ?? segment;
    group.offsets = {
      baseOffset: Math.min(baseOffset, segment.baseOffset),
      endOffset: Math.max(endOffset, segment.endOffset),
    };
    return false;
  }
}

/**
 * An erasure cannot rewrite an old version, so it deletes those of a partition whose offsets the log has elsewhere.
 * Gives sentences about the rest.
 */
export async function eraseOldVersions(remoteStorage: RemoteStorage, remote: RemoteLog): Promise<string[]> {
  const { io, signal } = remoteStorage;
  const { areKept } = await io.call('versioning', undefined, signal);
  if (areKept === 'no') return [];
  const { prefix: start, log } = remote;
  const isExpendable = (segment: SegmentName): boolean => {
    const remotePart = { ...segment, endOffset: Math.min(segment.endOffset, log.localLogStartOffset) };
    const isLost =
      remote.loss !== undefined && segment.baseOffset < remote.loss.endOffset && !remote.hasReplaced(segment);
    return (
      !remote.isServed ||
      isBefore(remote.mode.generation, segment.name) ||
      (!isLost && isCoveredBy(remotePart, remote.within(segment), remote.catalog.deletedBefore))
    );
  };
  const keptCounts = new Map<string, number>();
  const keep = (cause: string): void => void keptCounts.set(cause, (keptCounts.get(cause) ?? 0) + 1);
  let rejection: { count: number; cause: string } | undefined;
  try {
    for await (const page of pagesOf(remoteStorage, start)) {
      for (const version of page.versions) {
        const segment = parseSegmentName(version.key.slice(start.length));
        if (!segment || version.isCurrent || version.isDeleteMarker || !/\.(log|keys\d+)$/.test(version.key)) continue;
        if (!isExpendable(segment)) keep('They may be the only copy of other records.');
        else if (rejection && rejection.count >= MAX_REJECTIONS) keep(rejection.cause);
        else
          await io.call('removeVersion', version, signal).catch((error: unknown) => {
            if (codeOf(error) !== 'KLAMM_REMOTE_FAILED') throw error;
            rejection = { count: (rejection?.count ?? 0) + 1, cause: rejection?.cause ?? messageOf(error) };
            keep(rejection.cause);
          });
      }
    }
  } catch (error) {
    if (codeOf(error) !== 'KLAMM_REMOTE_FAILED') throw error;
    return [`The bucket may keep old versions of the objects in ${start}. ${messageOf(error)}`];
  }
  return [...keptCounts].map(
    ([cause, count]) => `The bucket keeps ${count} old versions of segments in ${start}. ${cause}`,
  );
}

/** Sweeps a bucket when that is due, and knows what the last sweep left. */
export class OldVersions {
  groups: readonly VersionGroup[] = [];
  readonly #parts: OldVersionsParts;
  #sweptMs = -Infinity;
  /** The state at the start of the last sweep. A change brings the next sweep forward. */
  #circumstances = '';

  constructor(parts: OldVersionsParts) {
    this.#parts = parts;
  }

  async round(remoteStorage: RemoteStorage): Promise<void> {
    const { machine, clusterId, roundMs, isDeletionHeld } = this.#parts;
    const { areKept, incompleteDeletions } = await remoteStorage.io.call('versioning', undefined, remoteStorage.signal);
    const circumstances = `${areKept} ${incompleteDeletions} ${isDeletionHeld()}`;
    const usualMs = areKept === 'yes' || this.groups.length > 0 ? HOUR_MS : UNVERSIONED_INTERVAL_MS;
    const isNews = circumstances !== this.#circumstances || this.groups.some(({ reason }) => reason === 'not-listed');
    const intervalMs = isNews ? Math.min(usualMs, MIN_ROUNDS_BETWEEN_SWEEPS * roundMs) : usualMs;
    if (machine.clock.monotonicMs() < this.#sweptMs + intervalMs) return;

    const sweep = new Sweep(this.#parts, remoteStorage);
    let groups: VersionGroup[];
    try {
      await sweep.run();
      groups = [...sweep.groups.values()];
    } catch (error) {
      if (codeOf(error) !== 'KLAMM_REMOTE_FAILED') throw error;
      // A bucket without versioning needs no right to list versions.
      const place = { directory: clusterPrefix(clusterId), topicId: undefined, partition: undefined };
      const rest = {
        ...place,
        reason: 'not-listed',
        cause: messageOf(error),
        count: 0,
        sizeBytes: 0,
        offsets: undefined,
      } as const;
      groups = [...sweep.groups.values(), ...(areKept === 'no' ? [] : [rest])];
    }
    const causeOf = (all: readonly VersionGroup[]): string | undefined => all.find(({ cause }) => cause)?.cause;
    if (causeOf(groups) && !causeOf(this.groups)) {
      machine.logger.warn(
        `Deleted records may stay in the bucket as old versions, which \`klamm explain\` shows. ${causeOf(groups)}`,
      );
    }
    if (sweep.removedCount > 0)
      machine.logger.info(`Deleted ${sweep.removedCount} old versions from the remote store.`);
    [this.groups, this.#circumstances, this.#sweptMs] = [groups, circumstances, machine.clock.monotonicMs()];
  }
}
