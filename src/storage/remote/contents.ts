// What a store holds, read with no broker: for a restore, and for `klamm verify`.

import { KlammError } from '../../platform/errors.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import type { Log } from '../log/log.ts';
import type { AuxiliaryState } from '../manager/truncate.ts';
import {
  type Catalog,
  endOffsetOf,
  epochsAcrossTiers,
  type Gap,
  gapsIn,
  isDiverged,
  type Manifest,
  type UploadProgress,
} from './catalog.ts';
import {
  clusterIdOf,
  isBefore,
  progressKey,
  progressPrefix,
  type SegmentName,
  topicKey,
  topicsPrefix,
} from './keys.ts';
import { reconcile } from './reconcile.ts';
import type { RemoteStorage } from './remote-storage.ts';
import type { StoredNote } from './remote-topics.ts';

export interface RemoteContents extends Catalog {
  /** The offset after the last finished upload, whether that upload is readable or not. */
  readonly endOffset: number;
  /** Segments that the store or the catalog names, but that are missing, incomplete or without a sound manifest. */
  readonly lost: readonly SegmentName[];
  /** What the partition's leader last noted. */
  readonly progress?: UploadProgress | undefined;
}

const NO_CATALOG: Catalog = { deletedBefore: 0, segments: [] };

/** Gives the ids of the clusters that have topics in the store. */
export async function findClusters(remoteStorage: RemoteStorage): Promise<string[]> {
  const clusterIds: string[] = [];
  for (const clusterId of (await remoteStorage.list('')).dirs.map(clusterIdOf)) {
    if ((await remoteStorage.list(topicsPrefix(clusterId))).objects.length > 0) clusterIds.push(clusterId);
  }
  return clusterIds;
}

export async function readTopicNotes(
  remoteStorage: RemoteStorage,
  clusterId: string,
): Promise<{ notes: StoredNote[]; damaged: string[] }> {
  const prefix = topicsPrefix(clusterId);
  const [notes, damaged] = [[] as StoredNote[], [] as string[]];
  for (const { name } of (await remoteStorage.list(prefix)).objects) {
    if (!name.endsWith('.json')) continue;
    const note = await remoteStorage.read<StoredNote>(prefix + name);
    if (note) notes.push(note);
    else damaged.push(prefix + name);
  }
  return { notes, damaged };
}

/** The keys of the notes that are missing, though a partition of their topic has uploaded. */
export async function findUnnotedTopics(remoteStorage: RemoteStorage, clusterId: string): Promise<string[]> {
  const namesIn = async (prefix: string): Promise<string[]> =>
    (await remoteStorage.list(prefix)).objects.map(({ name }) => name);
  const topicIds = new Set((await namesIn(progressPrefix(clusterId))).map((name) => name.split('.')[0] as string));
  const noted = new Set(await namesIn(topicsPrefix(clusterId)));
  return [...topicIds].filter((id) => !noted.has(`${id}.json`)).map((id) => topicKey(clusterId, id));
}

/** One partition's segments. `catalog` adds those that the store should have, and the topic's generation. */
export async function readRemoteContents(
  remoteStorage: RemoteStorage,
  prefix: string,
  catalog: Catalog = NO_CATALOG,
): Promise<RemoteContents> {
  const { generation = 0 } = catalog;
  // The note is read first, so that what a live broker uploads meanwhile is not taken for lost.
  const noted = await remoteStorage.read<UploadProgress>(progressKey(prefix));
  const progress = noted && noted.generation < generation ? { ...noted, uploadedOffset: 0 } : noted;
  const inventory = await remoteStorage.takeInventory(prefix);
  const superseded = new Set(catalog.superseded);
  inventory.retire((name) => isBefore(generation, name) || superseded.has(name));
  const found = await remoteStorage.readNewManifests(prefix, inventory, catalog);
  const diverged = new Set(found.filter((each) => isDiverged(each, progress?.epochs)).map(({ name }) => name));
  const knownStart = Math.max(catalog.deletedBefore, progress?.deletedBefore ?? 0);
  const endOffset = [...inventory.finished, ...catalog.segments]
    .filter(({ name }) => !diverged.has(name))
    .reduce((max, each) => Math.max(max, each.endOffset), Math.max(inventory.deletedBefore, knownStart));
  // The contents are reconciled as for a log that has no local segment.
  const times = { maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs: 0 };
  const { deletedBefore, segments, lost } = reconcile({
    catalog: { ...catalog, deletedBefore: knownStart },
    inventory,
    found,
    local: [{ baseOffset: endOffset, endOffset, sizeBytes: 0, ...times }],
    isAbandoned: ({ name }) => diverged.has(name),
    graceMs: Infinity,
    nowMs: 0,
  });
  return { deletedBefore, segments, generation, endOffset, lost, progress };
}

/** The furthest that the store knows the log to have gone. */
export function reachedOffsetOf({ endOffset, progress }: RemoteContents): number {
  return Math.max(endOffset, progress?.reachedOffset ?? 0);
}

/** What a follower has, whose leader moved more records to the store while the follower read that. */
export interface Overtaken {
  readonly catalog: Catalog;
  readonly highWatermark: number;
}

/**
 * A new follower whose leader has only the records from `localOffset` on begins at the end of the remote segment that
 * reaches there, since that segment comes with the producer state. A store without it is not the leader's, or has lost
 * it, and a follower that went on would pass for a shorter log.
 *
 * A follower that was overtaken would be again. It reads only the manifests that it lacks, and begins as late as it can.
 */
export async function findAuxiliaryState(
  remoteStorage: RemoteStorage,
  prefix: string,
  generation: number,
  localOffset: number,
  overtaken?: Overtaken,
): Promise<AuxiliaryState & { catalog: Catalog }> {
  const known = overtaken?.catalog.generation === generation ? overtaken.catalog : NO_CATALOG;
  const { deletedBefore, segments } = await readRemoteContents(remoteStorage, prefix, {
    deletedBefore: known.deletedBefore,
    segments: known.segments,
    generation,
  });
  const reaching = segments.findIndex((each) => each.baseOffset < localOffset && each.endOffset >= localOffset);
  // Of the pieces of a segment that has been split, only the last has the state.
  const hasState = ({ parts }: Manifest): boolean => parts['.snapshot'].sizeBytes > 0;
  let index = segments.findIndex((each, at) => reaching >= 0 && at >= reaching && hasState(each));
  for (let at = index + 1; overtaken && index >= 0 && at < segments.length; at++) {
    const [before, next] = [segments[at - 1] as Manifest, segments[at] as Manifest];
    if (next.baseOffset > before.endOffset || next.endOffset > overtaken.highWatermark) break;
    if (hasState(next)) index = at;
  }
  const last = segments[index];
  if (!last) {
    const advice = "Check that klamm.remote.url is the leader's, or put the objects back.";
    const message = `The remote store lacks offset ${localOffset - 1} in ${prefix}, which the leader has moved there. ${advice}`;
    throw new KlammError('KLAMM_REMOTE_DAMAGED', message);
  }
  return {
    offset: last.endOffset,
    producerSnapshot: await remoteStorage.downloadPart(prefix, last, '.snapshot'),
    catalog: { deletedBefore, segments: segments.slice(0, index + 1), generation },
  };
}

/** A log that has no local segment begins at the end of all that the store holds. */
export async function findAuxiliaryStateAtEnd(
  remoteStorage: RemoteStorage,
  prefix: string,
  generation: number,
): Promise<AuxiliaryState & { catalog: Catalog; lost: readonly Gap[]; reachedOffset: number }> {
  const contents = await readRemoteContents(remoteStorage, prefix, { deletedBefore: 0, segments: [], generation });
  const { deletedBefore, segments, endOffset, lost } = contents;
  const last = segments.findLast((each) => each.endOffset === endOffset && !lost.includes(each));
  return {
    offset: endOffset,
    producerSnapshot: last && (await remoteStorage.downloadPart(prefix, last, '.snapshot')),
    catalog: { deletedBefore, segments, generation },
    lost,
    reachedOffset: reachedOffsetOf(contents),
  };
}

/** Whether the store has all of this log's local records, and more. */
export function continues({ catalog, lost }: { catalog: Catalog; lost: readonly Gap[] }, log: Log): boolean {
  const [lastOffset, uploadedOffset] = [log.logEndOffset - 1, endOffsetOf(catalog)];
  const isSameBranch =
    lastOffset < Math.max(log.localLogStartOffset, catalog.deletedBefore) ||
    epochsAcrossTiers(catalog.segments, []).epochAt(lastOffset) === log.epochs.epochAt(lastOffset);
  const hasGap = [...gapsIn(catalog, uploadedOffset), ...lost].some(
    (gap) => gap.endOffset > log.localLogStartOffset && gap.baseOffset <= lastOffset,
  );
  return uploadedOffset > log.logEndOffset && isSameBranch && !hasGap;
}
