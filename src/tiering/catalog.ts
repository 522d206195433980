// `remote-segments.json`, in a partition's folder, is a copy of its manifests. With it a start needs no store, and
// reports need none at all. The store is the truth: if the file is lost or stale, it is made again from there.
import type { RemoteSummary } from '../log/summary.ts';
import type { Disk } from '../platform/disk.ts';
import { readFile, replaceFile } from '../platform/files.ts';
import { decodeDocument, encodeDocument } from './document.ts';
import type { Manifest } from './manifest.ts';

export const CATALOG_FILE = 'remote-segments.json';

export interface Catalog {
  /** Retention or DeleteRecords has deleted the records below this. */
  readonly deletedBefore: number;
  /** In order, and each ends above `deletedBefore`. */
  readonly segments: readonly Manifest[];
}

export function readCatalog(disk: Disk, folder: string): Catalog | undefined {
  const path = `${folder}/${CATALOG_FILE}`;
  return decodeDocument(readFile(disk, path), path);
}

export function writeCatalog(disk: Disk, folder: string, catalog: Catalog): Promise<void> {
  return replaceFile(disk, `${folder}/${CATALOG_FILE}`, encodeDocument(catalog));
}

export function endOffsetOf({ deletedBefore, segments }: Catalog): number {
  return segments.at(-1)?.endOffset ?? deletedBefore;
}

export function startOffsetOf({ deletedBefore, segments }: Catalog, localStartOffset: number): number {
  return Math.max(deletedBefore, Math.min(segments[0]?.baseOffset ?? Infinity, localStartOffset));
}

/** For a broker, or for a report on a directory that no broker has open. */
export function summariseCatalog(catalog: Catalog, localStartOffset: number): RemoteSummary {
  const startOffset = startOffsetOf(catalog, localStartOffset);
  return { startOffset, uploadedOffset: endOffsetOf(catalog), segments: catalog.segments, problem: undefined };
}
