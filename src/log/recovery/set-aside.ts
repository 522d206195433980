// Bytes that recovery takes out of a log are kept in a subfolder of the partition, which Kafka ignores.
import { dirname } from 'node:path';
import type { Disk, File } from '../../platform/disk.ts';
import { withFile } from '../../platform/files.ts';
import type { Steps } from '../../platform/jobs.ts';
import { pathOf, SEGMENT_KINDS } from '../file-names.ts';
import { ifThereIsRoom } from '../full-disk.ts';

const CHUNK_BYTES = 1 << 20;

export function setAsideFolder(folder: string): string {
  return `${folder}/set-aside`;
}

function freePath(disk: Disk, folder: string, baseOffset: number, position: number): string {
  // A new folder takes a block, which a full disk may not have.
  const hasFolder = ifThereIsRoom(() => disk.makeDirectory(setAsideFolder(folder)));
  disk.sync(folder);
  const stem = `${pathOf(hasFolder ? setAsideFolder(folder) : folder, baseOffset, '.log')}.${position}`;
  let path = `${stem}.damaged`;
  for (let copy = 2; disk.stat(path); copy++) path = `${stem}.${copy}.damaged`;
  return path;
}

/** Takes whole segments out, newest first, so that a crash leaves a log with no hole. Returns where they went. */
export function setAsideSegments(disk: Disk, folder: string, baseOffsets: readonly number[]): string | undefined {
  let keptFolder: string | undefined;
  for (const baseOffset of baseOffsets.toReversed()) {
    const path = pathOf(folder, baseOffset, '.log');
    if (disk.stat(path)?.sizeBytes) {
      const keptPath = freePath(disk, folder, baseOffset, 0);
      keptFolder = dirname(keptPath);
      disk.rename(path, keptPath);
      disk.sync(keptFolder);
    }
    for (const kind of SEGMENT_KINDS) disk.remove(pathOf(folder, baseOffset, kind));
    disk.sync(folder);
  }
  return keptFolder;
}

/**
 * Cuts a segment at `position`. Returns where the rest went, or undefined if it was only zeros. If there is no room
 * for it this throws, and only zeros have been cut.
 */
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
    let endPosition = position;
    for (let at = position, count = data.read(chunk, at); count > 0; at += count, count = data.read(chunk, at)) {
      if (!chunk.subarray(0, count).equals(zeros.subarray(0, count))) endPosition = at + count;
      yield;
    }
    if (endPosition > position) {
      if (endPosition < data.size()) data.truncate(endPosition);
      keptPath = freePath(disk, folder, baseOffset, position);
      yield* copyOut(disk, data, position, keptPath, chunk);
    }
    data.truncate(position);
    // Otherwise a loss of power could bring the old bytes back, behind new ones.
    data.sync();
    return keptPath;
  } finally {
    data.close();
  }
}

function* copyOut(disk: Disk, data: File, position: number, path: string, chunk: Buffer): Steps<void> {
  try {
    for (let at = position, count = data.read(chunk, at); count > 0; at += count, count = data.read(chunk, at)) {
      withFile(disk, path, 'write', (kept) => kept.write([chunk.subarray(0, count)], at - position));
      yield;
    }
    for (const each of [path, dirname(path)]) disk.sync(each);
  } catch (error) {
    disk.remove(path);
    throw error;
  }
}
