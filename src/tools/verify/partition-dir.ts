import type { Disk } from '../../platform/disk/disk.ts';
import { withFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { type FileKind, parseFileName, pathOf } from '../../storage/format/file-names.ts';
import { endOfSwap } from '../../storage/recovery/tidy.ts';
import { FileWindow } from '../../storage/scan/file-window.ts';

/**
 * The offsets that name a directory's files, in rising order. `swaps` are the cleaned segments that are yet to go in.
 */
export type DirFiles = Record<FileKind | 'swaps', number[]>;

export function listDir(disk: Disk, dir: string): DirFiles {
  const listing: DirFiles = {
    '.log': [],
    '.index': [],
    '.timeindex': [],
    '.txnindex': [],
    '.snapshot': [],
    swaps: [],
  };
  const files = disk.list(dir).flatMap(({ name, isDirectory }) => (!isDirectory && parseFileName(name)) || []);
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
  /** Only the directory's list knows of it. */
  isGone?: boolean;
}

/** The segments as the next start will find them, once it has finished the cleaner's swaps. */
export function segmentsOf(disk: Disk, dir: string, files: DirFiles): SegmentFile[] {
  let plain = files['.log'];
  for (const baseOffset of files.swaps) {
    const endOffset = runToEnd(endOfSwap(disk, dir, baseOffset));
    plain = plain.filter((offset) => offset < baseOffset || offset >= endOffset);
  }
  const describe = (baseOffset: number): SegmentFile => {
    const isSwap = files.swaps.includes(baseOffset);
    const path = pathOf(dir, baseOffset, '.log', isSwap ? '.swap' : '');
    return { baseOffset, path, sizeBytes: disk.stat(path)?.sizeBytes ?? 0, isSwap };
  };
  return [...plain, ...files.swaps].sort((a, b) => a - b).map(describe);
}
