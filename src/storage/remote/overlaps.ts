// Several segments in the store can have the same offsets: two leaders' uploads, or a segment and what it has been
// rewritten to. These rules choose among them from their manifests alone, so that every replica and tool chooses alike,
// wherever a kill has stopped a replacement.
//
// A segment is replaced once whole segments of later revisions cover all its offsets. So the last manifest of a
// replacement is its commit point, and since revisions are in one order, two leaders never delete each other's cover.

import type { Gap, Manifest } from './catalog.ts';

/** Any rewrite outranks any upload, and a later leader's outranks all that an earlier one may still be writing. */
export function outranks({ revision: own }: Manifest, { revision: other }: Manifest): boolean {
  if (!own || !other) return own !== undefined;
  return own.leaderEpoch === other.leaderEpoch ? own.count > other.count : own.leaderEpoch > other.leaderEpoch;
}

export const overlaps = (a: Gap, b: Gap): boolean => a.baseOffset < b.endOffset && b.baseOffset < a.endOffset;

/** Whether `others`, in the order of their bases, have all the offsets of `span` from `fromOffset` on. */
export function isCoveredBy(span: Gap, others: readonly Gap[], fromOffset: number): boolean {
  let offset = Math.max(span.baseOffset, fromOffset);
  for (const each of others) if (each.baseOffset <= offset) offset = Math.max(offset, each.endOffset);
  return offset >= span.endOffset;
}

interface Circumstances {
  readonly deletedBefore: number;
  /** The log has the records from here on itself. */
  readonly localOffset: number;
  /** Other brokers upload this log too, or once did. */
  readonly isShared: boolean;
  /** If this is false, only a single segment replaces another. See `RemoteLogManagerParts.maySplit`. */
  readonly maySplit: boolean;
  isHeld(manifest: Manifest): boolean;
  /** Whether the segment is new to the catalog, and may have records that have been erased. */
  isSuspect(manifest: Manifest): boolean;
}

export interface Choice {
  /** The rest, in the order that they were given. */
  readonly chosen: Manifest[];
  readonly replaced: Manifest[];
  /** Suspect segments that the log can do without, such as a deposed leader's late upload. */
  readonly withheld: Manifest[];
}

/** The manifests are of one branch, in the order of their bases. */
export function chooseAmong(manifests: readonly Manifest[], circumstances: Circumstances): Choice {
  const { deletedBefore, localOffset, isShared, maySplit, isHeld, isSuspect } = circumstances;
  const choice: Choice = { chosen: [], replaced: [], withheld: [] };
  for (const cluster of clustersOf(manifests)) {
    const held = cluster.filter(isHeld);
    const trusted = held.filter((each) => !isSuspect(each));
    const isNeedless = (each: Manifest): boolean =>
      isCoveredBy({ ...each, endOffset: Math.min(each.endOffset, localOffset) }, trusted, deletedBefore);
    const withheld = new Set(held.filter((each) => isSuspect(each) && isNeedless(each)));
    const admitted = held.filter((each) => !withheld.has(each));
    for (const manifest of cluster) {
      const later = admitted.filter((each) => outranks(each, manifest));
      const covers = maySplit || !isHeld(manifest) ? [later] : later.map((each) => [each]);
      if (covers.some((cover) => isCoveredBy(manifest, cover, deletedBefore))) choice.replaced.push(manifest);
      else if (withheld.has(manifest)) choice.withheld.push(manifest);
      // Another leader may have deleted a copy that it did not need, and a manifest may arrive after its objects went.
      else if (isHeld(manifest) || !(isShared || manifest.revision) || !isCoveredBy(manifest, admitted, deletedBefore))
        choice.chosen.push(manifest);
    }
  }
  return choice;
}

/** Yields the runs of segments that overlap. Nearly all have one member. */
function* clustersOf(manifests: readonly Manifest[]): Generator<Manifest[]> {
  let [cluster, endOffset] = [[] as Manifest[], 0];
  for (const manifest of manifests) {
    if (cluster.length > 0 && manifest.baseOffset >= endOffset) {
      yield cluster;
      cluster = [];
    }
    cluster.push(manifest);
    endOffset = Math.max(endOffset, manifest.endOffset);
  }
  if (cluster.length > 0) yield cluster;
}
