// A `.txnindex` lists the aborted transactions whose markers lie in its segment, and exists only if there
// are any. An entry is 34 bytes: version 0 (2), then the four fields below (8 each).
import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import type { Disk, ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile, writeFile } from '../../platform/disk/files.ts';
import { pathOf } from './file-names.ts';

const ENTRY_BYTES = 34;

export interface AbortedTransaction {
  producerId: number;
  firstOffset: number;
  markerOffset: number;
  /** The first offset of the oldest other transaction that was open at the marker, else the offset after it. */
  lastStableOffset: number;
}

/** A torn last entry is left out. */
export function decodeAborted(bytes: Buffer | undefined): AbortedTransaction[] {
  const entries: AbortedTransaction[] = [];
  for (let at = 0; bytes && at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
    entries.push({
      producerId: readInt64(bytes, at + 2),
      firstOffset: readInt64(bytes, at + 10),
      markerOffset: readInt64(bytes, at + 18),
      lastStableOffset: readInt64(bytes, at + 26),
    });
  }
  return entries;
}

export function readTxnIndex(disk: ReadableDisk, dir: string, baseOffset: number): AbortedTransaction[] {
  return decodeAborted(readFile(disk, pathOf(dir, baseOffset, '.txnindex')));
}

/** The aborted transactions that overlap the offsets, from the indexes of the given segments in rising order. */
export function findAborted(
  disk: ReadableDisk,
  dir: string,
  baseOffsets: readonly number[],
  { fromOffset, endOffset }: { fromOffset: number; endOffset: number },
): AbortedTransaction[] {
  const found: AbortedTransaction[] = [];
  for (const baseOffset of baseOffsets) {
    for (const entry of readTxnIndex(disk, dir, baseOffset)) {
      if (entry.markerOffset >= fromOffset && entry.firstOffset < endOffset) found.push(entry);
      // Every transaction that began before `endOffset` had ended by this marker.
      if (entry.lastStableOffset >= endOffset) return found;
    }
  }
  return found;
}

export function encodeAborted(entries: readonly AbortedTransaction[]): Buffer {
  const bytes = Buffer.alloc(entries.length * ENTRY_BYTES);
  entries.forEach((entry, index) => {
    const at = index * ENTRY_BYTES;
    writeInt64(bytes, at + 2, entry.producerId);
    writeInt64(bytes, at + 10, entry.firstOffset);
    writeInt64(bytes, at + 18, entry.markerOffset);
    writeInt64(bytes, at + 26, entry.lastStableOffset);
  });
  return bytes;
}

/** A crash leaves the old entries or the new. */
export function replaceAborted(disk: Disk, path: string, bytes: Buffer): void {
  writeFile(disk, `${path}.tmp`, bytes);
  disk.sync(`${path}.tmp`);
  disk.rename(`${path}.tmp`, path);
}

/** Where the next entry belongs in a file of this size. */
export function wholeEntryBytes(sizeBytes: number): number {
  return sizeBytes - (sizeBytes % ENTRY_BYTES);
}
