import { inNameOrder } from '../../platform/lists.ts';
import type { StoredObject } from '../../platform/stores/object-store.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { type Catalog, indexesBytesOf, type Manifest } from './catalog.ts';
import { isTemporary, parseSegmentName, parseStartName, type SegmentName } from './keys.ts';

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
  const [segments, lost, unwanted] = [[] as Manifest[], [] as SegmentName[], [...inventory.retired.keys()]];
  const abandoned: Manifest[] = [];
  let conflictOffset = deletedBefore > localEnd ? localEnd : undefined;

  const known = new Set(catalog.segments);
  const rankOf = (manifest: Manifest): number => (inventory.holds(manifest) ? 0 : 2) + (known.has(manifest) ? 0 : 1);
  const candidates = [...known, ...found].sort((a, b) => a.baseOffset - b.baseOffset || rankOf(a) - rankOf(b));
  // Uploads go on from the catalog's end, so once a local segment must be uploaded again, all later ones must.
  let mustReupload = false;
  for (const manifest of candidates) {
    const previous = segments.at(-1);
    const isRepeat = previous?.baseOffset === manifest.baseOffset && previous.endOffset === manifest.endOffset;
    const follows = manifest.baseOffset <= Math.max(previous?.endOffset ?? 0, localBase, deletedBefore);
    if (manifest.endOffset > deletedBefore && isAbandoned(manifest)) {
      if (inventory.segments.has(manifest.name)) abandoned.push(manifest);
    } else if (manifest.endOffset <= deletedBefore || (isRepeat && !agrees)) {
      unwanted.push(manifest.name);
    } else if (previous && manifest.endOffset <= previous.endOffset) {
      // Two leaders have uploaded these records. Another replica's catalog may have this copy, so it stays.
    } else if (manifest.endOffset <= localBase) {
      segments.push(manifest);
      if (!inventory.holds(manifest)) lost.push(manifest);
    } else if (agrees) {
      const isHeld = inventory.holds(manifest);
      if (!agrees(manifest)) conflictOffset ??= isHeld ? manifest.baseOffset : undefined;
      else if (follows && (isHeld || manifest.baseOffset < localBase)) {
        segments.push(manifest);
        if (!isHeld) lost.push(manifest);
      }
    } else if (!isLocal(manifest)) {
      // A repair may have changed a local segment since its upload.
      if (known.has(manifest) && manifest.endOffset <= localEnd && !mustReupload && inventory.holds(manifest))
        segments.push(manifest);
      else if (inventory.holds(manifest)) conflictOffset ??= manifest.baseOffset;
      else mustReupload = true;
    } else {
      mustReupload ||= !follows || !inventory.holds(manifest) || !known.has(manifest);
      if (mustReupload) unwanted.push(manifest.name);
      else segments.push(manifest);
    }
  }

  let orphanDueAtMs = Infinity;
  const [judged, finished] = [candidates, inventory.finished].map((all) => new Set(all.map(({ name }) => name)));
  const isCovered = ({ baseOffset, endOffset }: SegmentName): boolean => {
    let offset = Math.max(baseOffset, deletedBefore);
    for (const each of segments) if (each.baseOffset <= offset) offset = Math.max(offset, each.endOffset);
    return offset >= Math.min(endOffset, localBase);
  };
  for (const segment of inventory.segments.values()) {
    const { name, endOffset, objects } = segment;
    if (judged?.has(name)) continue;
    const dueAtMs = Math.max(...objects.map(({ modifiedMs }) => modifiedMs)) + graceMs;
    const isLastCopy = endOffset > localEnd || !isCovered(segment);
    if (endOffset <= deletedBefore) unwanted.push(name);
    else if (isLastCopy && (finished?.has(name) || endOffset <= localBase)) lost.push(segment);
    else if (dueAtMs <= nowMs) unwanted.push(name);
    else orphanDueAtMs = Math.min(orphanDueAtMs, dueAtMs);
  }
  return { deletedBefore, segments, abandoned, unwanted, orphanDueAtMs, lost, conflictOffset };
}
