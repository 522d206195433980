// `remote-segments.json`, in a partition's directory, is a copy of its manifests. With it a start needs no store, and
// reports need none at all. The store is the truth: if the file is lost or stale, it is made again from there.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import type { RemoteSummary } from '../policy/summary.ts';
import { decodeDocument, encodeDocument } from './document.ts';
import type { SegmentName } from './keys.ts';
import type { Manifest } from './manifest.ts';

export const CATALOG_FILE = 'remote-segments.json';

export interface Catalog {
  /** Retention or DeleteRecords has deleted the records below this. */
  readonly deletedBefore: number;
  /** The segments are in offset order, and each ends above `deletedBefore`. */
  readonly segments: readonly Manifest[];
  /** The highest generation that the topic is known to have had. */
  readonly generation?: number;
  /**
   * The local log start offset from when the log had no remote part. The records below it count as deleted once the
   * leader has found no upload there.
   */
  readonly assumedStart?: number | undefined;
  /** Segments that are to be deleted, though their names do not show it. */
  readonly superseded?: readonly string[];
  /** Uploads of a branch that an unclean election discarded. They stay until the log start offset has passed them. */
  readonly abandoned?: readonly (SegmentName & { readonly sizeBytes: number })[];
  /** `klamm restore --local` has downloaded `segments`, so they are no part of the log any more. */
  readonly isCopy?: boolean;
}

export interface Gap {
  readonly baseOffset: number;
  readonly endOffset: number;
}

export function readCatalog(disk: Disk, dir: string): Catalog | undefined {
  const path = `${dir}/${CATALOG_FILE}`;
  return decodeDocument(readFile(disk, path), path);
}

export function writeCatalog(disk: Disk, dir: string, catalog: Catalog): Promise<void> {
  return replaceFile(disk, `${dir}/${CATALOG_FILE}`, encodeDocument(catalog));
}

/** An untiered log has a remote part only if a restore of etcd has forgotten that its topic was tiered. */
export function isPartOfLog({ segments, isCopy }: Catalog): boolean {
  return segments.length > 0 && !isCopy;
}

export function endOffsetOf({ deletedBefore, segments }: Catalog): number {
  return segments.at(-1)?.endOffset ?? deletedBefore;
}

/** Only a deletion moves the log start offset. Segments that are merely missing from the front are a gap. */
export function startOffsetOf(catalog: Catalog, localStartOffset: number): number {
  const { deletedBefore, assumedStart = 0, segments } = catalog;
  const [first] = segments;
  const noted = first ? Math.min(first.logStartOffset ?? Infinity, first.baseOffset, localStartOffset) : 0;
  return Math.max(deletedBefore, assumedStart, noted);
}

/** The offsets between the log's start and its local part that no segment covers. */
export function gapsIn(catalog: Catalog, localStartOffset: number): Gap[] {
  const gaps: Gap[] = [];
  let offset = startOffsetOf(catalog, localStartOffset);
  for (const { baseOffset, endOffset } of [...catalog.segments, { baseOffset: Infinity, endOffset: Infinity }]) {
    const next = Math.min(baseOffset, localStartOffset);
    if (next > offset) gaps.push({ baseOffset: offset, endOffset: next });
    offset = Math.max(offset, endOffset);
  }
  return gaps;
}

export function summariseCatalog(catalog: Catalog, localStartOffset: number): RemoteSummary {
  const startOffset = startOffsetOf(catalog, localStartOffset);
  return { startOffset, uploadedOffset: endOffsetOf(catalog), segments: catalog.segments, problem: undefined };
}
