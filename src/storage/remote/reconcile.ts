import { inNameOrder } from '../../platform/lists.ts';
import type { StoredObject } from '../../platform/stores/object-store.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { type Catalog, indexesBytesOf, type Manifest } from './catalog.ts';
import { isTemporary, parseSegmentName, parseStartName, type SegmentName } from './keys.ts';
import { chooseAmong, isCoveredBy, overlaps } from './overlaps.ts';

/** A segment's time in the catalog and its file's can differ by this much. */
const SAME_TIME_MS = 1000;

/** A listing of one partition's directory, sorted out. Objects with other names are not Klamm's, and are left alone. */
export class Inventory {
  /** The offsets of the `.start` objects, in rising order. */
  readonly startOffsets: number[] = [];
  readonly segments = new Map<string, SegmentName & { objects: StoredObject[] }>();
  /** Segments that an operator has ordered deleted. */
  readonly retired = new Map<string, SegmentName & { objects: StoredObject[] }>();
  /** A start offset above this is another branch's, and says nothing of the records beyond it. */
  startLimit = Infinity;
  readonly #unfinishedStarts: string[] = [];

  constructor(objects: readonly StoredObject[]) {
    for (const object of objects.toSorted(inNameOrder)) {
      const [startOffset, segment] = [parseStartName(object.name), parseSegmentName(object.name)];
      if (startOffset !== undefined) this.startOffsets.push(startOffset);
      else if (/^\d{20}\.start\./.test(object.name)) this.#unfinishedStarts.push(object.name);
      if (!segment) continue;
      if (!this.segments.has(segment.name)) this.segments.set(segment.name, { ...segment, objects: [] });
      this.segments.get(segment.name)?.objects.push(object);
    }
  }

  get deletedBefore(): number {
    return Math.min(this.startOffsets.at(-1) ?? 0, this.startLimit);
  }

  retire(isRetired: (name: string) => boolean): void {
    for (const [name, segment] of this.segments) {
      if (!isRetired(name)) continue;
      this.retired.set(name, segment);
      this.segments.delete(name);
    }
  }

  /** The segments whose upload was finished, in offset order. */
  get finished(): SegmentName[] {
    return [...this.segments.values()].filter(({ name }) => this.#sizeOf(name, '.manifest') !== undefined);
  }

  /** What failed writes have left of a start offset, or beside a segment that a later try finished. */
  get leftovers(): string[] {
    const besideFinished = this.finished.flatMap(({ name }) => this.segments.get(name)?.objects ?? []);
    return [...this.#unfinishedStarts, ...besideFinished.map(({ name }) => name).filter(isTemporary)];
  }

  holds(manifest: Manifest): boolean {
    const { name, sizeBytes } = manifest;
    const hasRecords =
      this.#sizeOf(name, '.log') === sizeBytes && this.#sizeOf(name, '.indexes') === indexesBytesOf(manifest);
    return hasRecords && this.#sizeOf(name, '.manifest') !== undefined;
  }

  #sizeOf(name: string, kind: string): number | undefined {
    return this.segments.get(name)?.objects.find((object) => object.name === name + kind)?.sizeBytes;
  }
}

export interface Reconciliation extends Pick<Catalog, 'deletedBefore' | 'segments'> {
  /** Segments of a discarded branch, which are neither served nor deleted. */
  readonly abandoned: Manifest[];
  /** Segments to delete from the store, since they are deleted, unfinished, or a second copy. */
  readonly unwanted: string[];
  /** Segments to delete, since rewritten ones have taken their place. */
  readonly replaced: Manifest[];
  /** Whole segments that the log does without. They stay, since another replica's catalog may have them. */
  readonly spares: Manifest[];
  /** Unfinished uploads that are within their grace period. */
  readonly orphans: SegmentName[];
  /** When the next unfinished upload passes its grace period. */
  readonly orphanDueAtMs: number;
  /**
   * Segments that the log needs and the store has lost. They stay in the catalog, so that a read fails and skips
   * nothing.
   */
  readonly lost: SegmentName[];
  /** The store has records that this log does not, in place of its own or beyond its end. Then nothing may change. */
  readonly conflictOffset: number | undefined;
}

export interface ReconcileInput {
  readonly catalog: Catalog;
  readonly inventory: Inventory;
  /** The readable manifests that the inventory has and the catalog lacks. */
  readonly found: readonly Manifest[];
  /** The local segments, with the timestamps that are on the disk. */
  readonly local: readonly SegmentSummary[];
  /**
   * Whether a segment that ends above the local base offset has this log's records. It is set only if other replicas
   * have uploaded, since their segments begin and end at other offsets.
   */
  readonly agrees?: ((manifest: Manifest) => boolean) | undefined;
  readonly isAbandoned: (manifest: Manifest) => boolean;
  /** Whether a segment may have records that this log has erased. */
  readonly lacksErasure?: (manifest: Manifest) => boolean;
  /** Records may have been taken out of local segments since their upload. */
  readonly isThinned?: boolean;
  /** This is false while a broker of an earlier release may read the store. */
  readonly maySplit?: boolean;
  readonly graceMs: number;
  readonly nowMs: number;
}

/** What the catalog should be, now that the store has been listed. No last copy of a record is ever unwanted. */
export function reconcile(facts: ReconcileInput): Reconciliation {
  const { catalog, inventory, found, local, agrees, isAbandoned, graceMs, nowMs } = facts;
  const deletedBefore = Math.max(catalog.deletedBefore, inventory.deletedBefore);
  const [localBase, localEnd] = [local[0]?.baseOffset ?? 0, local.at(-1)?.endOffset ?? 0];
  const localByBase = new Map(local.map((segment) => [segment.baseOffset, segment]));
  const isLocal = ({ baseOffset, endOffset, sizeBytes, maxTimestamp }: Manifest): boolean => {
    const twin = localByBase.get(baseOffset);
    return twin?.endOffset === endOffset && twin.sizeBytes === sizeBytes && twin.maxTimestamp === maxTimestamp;
  };
  // Once either copy has lost records, what they have in common is a time.
  const wasLocal = ({ endOffset, modifiedMs, maxTimestamp, revision }: Manifest): boolean => {
    const twin = revision || facts.isThinned ? local.find((each) => each.endOffset >= endOffset) : undefined;
    if (!twin) return false;
    return Math.abs(twin.modifiedMs - modifiedMs) <= SAME_TIME_MS || twin.maxTimestamp === maxTimestamp;
  };
  const [segments, lost, unwanted] = [[] as Manifest[], [] as SegmentName[], [...inventory.retired.keys()]];
  const abandoned: Manifest[] = [];
  let conflictOffset = deletedBefore > localEnd ? localEnd : undefined;

  const known = new Set(catalog.segments);
  const rankOf = (manifest: Manifest): number => (inventory.holds(manifest) ? 0 : 2) + (known.has(manifest) ? 0 : 1);
  // Of two that begin together the longer comes first, so that the pieces of an unfinished split are spares.
  const candidates = [...known, ...found].sort(
    (a, b) => a.baseOffset - b.baseOffset || rankOf(a) - rankOf(b) || b.endOffset - a.endOffset,
  );
  const ofThisBranch: Manifest[] = [];
  for (const manifest of candidates) {
    if (manifest.endOffset <= deletedBefore) unwanted.push(manifest.name);
    else if (!isAbandoned(manifest)) ofThisBranch.push(manifest);
    else if (inventory.segments.has(manifest.name)) abandoned.push(manifest);
  }
  const { chosen, replaced, withheld } = chooseAmong(ofThisBranch, {
    deletedBefore,
    localOffset: localBase,
    isShared: agrees !== undefined,
    maySplit: facts.maySplit ?? true,
    isHeld: (manifest) => inventory.holds(manifest),
    isSuspect: (manifest) => agrees !== undefined && !known.has(manifest) && facts.lacksErasure?.(manifest) === true,
  });
  const spares = [...withheld];
  const isOwn = (manifest: Manifest): boolean =>
    known.has(manifest) ||
    (manifest.revision !== undefined && replaced.some((each) => known.has(each) && overlaps(each, manifest))) ||
    wasLocal(manifest);
  // Uploads go on from the catalog's end, so once a local segment must be uploaded again, all later ones must.
  let mustReupload = false;
  for (const manifest of chosen) {
    const previous = segments.at(-1);
    const isRepeat = previous?.baseOffset === manifest.baseOffset && previous.endOffset === manifest.endOffset;
    const follows = manifest.baseOffset <= Math.max(previous?.endOffset ?? 0, localBase, deletedBefore);
    if (isRepeat && !agrees) {
      unwanted.push(manifest.name);
    } else if (previous && manifest.endOffset <= previous.endOffset) {
      if (inventory.holds(manifest)) spares.push(manifest);
    } else if (manifest.endOffset <= localBase) {
      segments.push(manifest);
      if (!inventory.holds(manifest)) lost.push(manifest);
    } else if (agrees) {
      const isHeld = inventory.holds(manifest);
      const isNeeded = Math.max(manifest.baseOffset, previous?.endOffset ?? 0, deletedBefore) < localBase;
      if (!agrees(manifest)) conflictOffset ??= isHeld ? manifest.baseOffset : undefined;
      else if (follows && (isHeld || isNeeded)) {
        segments.push(manifest);
        if (!isHeld) lost.push(manifest);
      } else if (isHeld) spares.push(manifest);
    } else if (!isLocal(manifest) || (manifest.revision && isOwn(manifest))) {
      // A repair, a purge or compaction may have changed either copy since the upload.
      if (!inventory.holds(manifest)) mustReupload = true;
      else if (manifest.endOffset > localEnd || !isOwn(manifest)) conflictOffset ??= manifest.baseOffset;
      else if (mustReupload || (!follows && !known.has(manifest))) unwanted.push(manifest.name);
      else segments.push(manifest);
    } else {
      mustReupload ||= !follows || !inventory.holds(manifest) || !known.has(manifest);
      if (mustReupload) unwanted.push(manifest.name);
      else segments.push(manifest);
    }
  }

  let orphanDueAtMs = Infinity;
  // What is left of a segment that the log does without is an orphan, even with its manifest.
  const [placed, unwantedNames] = [new Set([...segments, ...abandoned, ...replaced]), new Set(unwanted)];
  const isJudged = (each: Manifest): boolean =>
    placed.has(each) || inventory.holds(each) || each.endOffset > localEnd || unwantedNames.has(each.name);
  const [judged, finished] = [candidates.filter(isJudged), inventory.finished].map(
    (all) => new Set(all.map(({ name }) => name)),
  );
  const isCovered = ({ baseOffset, endOffset }: SegmentName): boolean =>
    isCoveredBy({ baseOffset, endOffset: Math.min(endOffset, localBase) }, segments, deletedBefore);
  const orphans: SegmentName[] = [];
  for (const segment of inventory.segments.values()) {
    const { name, endOffset, objects } = segment;
    if (judged?.has(name)) continue;
    const dueAtMs = Math.max(...objects.map(({ modifiedMs }) => modifiedMs)) + graceMs;
    const isLastCopy = endOffset > localEnd || !isCovered(segment);
    if (endOffset <= deletedBefore) unwanted.push(name);
    else if (isLastCopy && (finished?.has(name) || endOffset <= localBase)) lost.push(segment);
    else if (dueAtMs <= nowMs) unwanted.push(name);
    else {
      orphans.push(segment);
      orphanDueAtMs = Math.min(orphanDueAtMs, dueAtMs);
    }
  }
  const leftovers = {
    abandoned,
    unwanted,
    spares,
    orphans,
    replaced: replaced.filter(({ name }) => inventory.segments.has(name)),
  };
  return { deletedBefore, segments, ...leftovers, orphanDueAtMs, lost, conflictOffset };
}
