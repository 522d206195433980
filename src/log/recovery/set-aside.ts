// Bytes that recovery takes out of a log are kept in a subfolder of the partition, which Kafka ignores.
import { basename } from 'node:path';
import type { Disk } from '../../platform/disk.ts';
import { withFile } from '../../platform/files.ts';
import type { Steps } from '../../platform/jobs.ts';
import { pathOf, SEGMENT_KINDS } from '../file-names.ts';

const CHUNK_BYTES = 1 << 20;

export function setAsideFolder(folder: string): string {
  return `${folder}/set-aside`;
}

function freePath(disk: Disk, folder: string, baseOffset: number, position: number): string {
  disk.makeDirectory(setAsideFolder(folder));
  disk.sync(folder);
  const stem = `${setAsideFolder(folder)}/${basename(pathOf(folder, baseOffset, '.log'))}.${position}`;
  let path = `${stem}.damaged`;
  for (let copy = 2; disk.stat(path); copy++) path = `${stem}.${copy}.damaged`;
  return path;
}

/** Takes whole segments out, newest first, so that a crash leaves a log with no hole. */
export function setAsideSegments(disk: Disk, folder: string, baseOffsets: readonly number[]): void {
  for (const baseOffset of baseOffsets.toReversed()) {
    const path = pathOf(folder, baseOffset, '.log');
    if (disk.stat(path)?.sizeBytes) {
      disk.rename(path, freePath(disk, folder, baseOffset, 0));
      disk.sync(setAsideFolder(folder));
    }
    for (const kind of SEGMENT_KINDS) disk.remove(pathOf(folder, baseOffset, kind));
    disk.sync(folder);
  }
}

/** Cuts a segment at `position`. Returns where the rest went, or undefined if it was only zeros. */
export function* cutSegment(
  disk: Disk,
  folder: string,
  baseOffset: number,
  position: number,
): Steps<string | undefined> {
  const data = disk.open(pathOf(folder, baseOffset, '.log'), 'write');
  try {
    const chunk = Buffer.allocUnsafeSlow(Math.min(CHUNK_BYTES, data.size() - position));
    const zeros = Buffer.alloc(chunk.length);
    let keptPath: string | undefined;
    for (let at = position, count = data.read(chunk, at); count > 0; at += count, count = data.read(chunk, at)) {
      const bytes = chunk.subarray(0, count);
      if (!bytes.equals(zeros.subarray(0, count))) {
        keptPath ??= freePath(disk, folder, baseOffset, position);
        withFile(disk, keptPath, 'write', (kept) => kept.write([bytes], at - position));
      }
      yield;
    }
    if (keptPath) for (const path of [keptPath, setAsideFolder(folder)]) disk.sync(path);
    data.truncate(position);
    // Otherwise a loss of power could bring the old bytes back, behind new ones.
    data.sync();
    return keptPath;
  } finally {
    data.close();
  }
}
