import type { Disk } from '../../platform/disk/disk.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { type LogFileName, pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { listPartition, type PartitionFiles, replacedBy } from '../scan/partition-files.ts';

/** Finishes or undoes the deletions, cleanings and swaps that a stop interrupted. A crash in here is safe too. */
export function* clearLeftovers(disk: Disk, dir: string): Steps<PartitionFiles> {
  let files = listPartition(disk, dir);
  for (const name of files.temporary) disk.remove(`${dir}/${name}`);
  if (files.swapFiles.length + files.abandoned.length + files.leftovers.length > 0) {
    yield* finishSwaps(disk, dir, files);
    disk.sync(dir);
    files = listPartition(disk, dir);
  }
  const segments = new Set(files['.log']);
  for (const kind of SEGMENT_KINDS) {
    for (const offset of files[kind]) if (!segments.has(offset)) disk.remove(pathOf(dir, offset, kind));
    files[kind] = files[kind].filter((offset) => segments.has(offset));
  }
  return files;
}

function* finishSwaps(disk: Disk, dir: string, files: PartitionFiles): Steps<void> {
  const pathTo = ({ offset, kind, stage }: LogFileName): string => pathOf(dir, offset, kind, stage);
  // Only the `.cleaned` files show that a swap is abandoned, so they must outlast it.
  for (const file of files.abandoned) disk.remove(pathTo(file));
  if (files.abandoned.length > 0) disk.sync(dir);
  for (const file of files.leftovers) disk.remove(pathTo(file));

  for (const baseOffset of files.swaps) {
    for (const offset of new Set([baseOffset, ...(yield* replacedBy(disk, dir, files, baseOffset))])) {
      for (const kind of SEGMENT_KINDS) disk.remove(pathOf(dir, offset, kind));
    }
  }
  // The `.log` is renamed first, since a later recovery would remove the plain indexes beside a `.log.swap`.
  for (const kind of SEGMENT_KINDS) {
    for (const file of files.swapFiles)
      if (file.kind === kind) disk.rename(pathTo(file), pathOf(dir, file.offset, kind));
  }
  for (const file of files.swapFiles) if (file.kind === '.snapshot') disk.remove(pathTo(file));
}
