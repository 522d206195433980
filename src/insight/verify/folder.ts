import { type FileKind, parseFileName, pathOf } from '../../log/file-names.ts';
import { FileWindow } from '../../log/file-window.ts';
import { endOfSwap } from '../../log/recovery/tidy.ts';
import type { Disk } from '../../platform/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { withFile } from '../../platform/files.ts';
import { runToEnd } from '../../platform/jobs.ts';

/** The offsets that name a folder's files, in rising order. `swaps` are the cleaned segments that are yet to go in. */
export type FolderFiles = Record<FileKind | 'swaps', number[]>;

export function listFolder(disk: Disk, folder: string): FolderFiles {
  const listing: FolderFiles = {
    '.log': [],
    '.index': [],
    '.timeindex': [],
    '.txnindex': [],
    '.snapshot': [],
    swaps: [],
  };
  const files = disk.list(folder).flatMap(({ name, isDirectory }) => (!isDirectory && parseFileName(name)) || []);
  files.sort((a, b) => a.offset - b.offset);
  const firstUnfinished = files.find(({ stage }) => stage === '.cleaned')?.offset ?? Infinity;
  for (const { offset, kind, stage } of files) {
    if (!Number.isSafeInteger(offset))
      throw new KlammError('KLAMM_OFFSET_TOO_LARGE', 'Klamm handles offsets up to 2^53 - 1');
    if (stage === '') listing[kind].push(offset);
    else if (stage === '.swap' && kind === '.log' && offset < firstUnfinished) listing.swaps.push(offset);
  }
  return listing;
}

export function withWindow<T>(disk: Disk, path: string, use: (file: FileWindow) => T): T {
  return withFile(disk, path, 'read', (file) => use(new FileWindow(file, path)));
}

export interface SegmentFile {
  baseOffset: number;
  path: string;
  sizeBytes: number;
  isSwap: boolean;
  /** Only the folder's list knows of it. */
  isGone?: boolean;
}

/** The segments as the next start will find them, once it has finished the cleaner's swaps. */
export function segmentsOf(disk: Disk, folder: string, files: FolderFiles): SegmentFile[] {
  let plain = files['.log'];
  for (const baseOffset of files.swaps) {
    const endOffset = runToEnd(endOfSwap(disk, folder, baseOffset));
    plain = plain.filter((offset) => offset < baseOffset || offset >= endOffset);
  }
  const describe = (baseOffset: number): SegmentFile => {
    const isSwap = files.swaps.includes(baseOffset);
    const path = pathOf(folder, baseOffset, '.log', isSwap ? '.swap' : '');
    return { baseOffset, path, sizeBytes: disk.stat(path)?.sizeBytes ?? 0, isSwap };
  };
  return [...plain, ...files.swaps].sort((a, b) => a - b).map(describe);
}
