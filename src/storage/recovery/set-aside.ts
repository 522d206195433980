// Bytes that recovery takes out of a log are kept in a subdirectory of the partition, which Kafka ignores.
import { dirname } from 'node:path';
import type { Disk, File } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, withFile } from '../../platform/disk/files.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { isAllZero } from '../scan/file-window.ts';

const CHUNK_BYTES = 1 << 20;

export function setAsideDir(dir: string): string {
  return `${dir}/set-aside`;
}

function freePath(disk: Disk, dir: string, baseOffset: number, position: number): string {
  // A new directory takes a block, which a full disk may not have.
  const hasDir = ifThereIsRoom(() => disk.makeDirectory(setAsideDir(dir)));
  disk.sync(dir);
  const stem = `${pathOf(hasDir ? setAsideDir(dir) : dir, baseOffset, '.log')}.${position}`;
  let path = `${stem}.damaged`;
  for (let copy = 2; disk.stat(path); copy++) path = `${stem}.${copy}.damaged`;
  return path;
}

/** Takes whole segments out, newest first, so that a crash leaves a log with no gap. Returns where they went. */
export function setAsideSegments(disk: Disk, dir: string, baseOffsets: readonly number[]): string | undefined {
  let keptDir: string | undefined;
  for (const baseOffset of baseOffsets.toReversed()) {
    const path = pathOf(dir, baseOffset, '.log');
    if (disk.stat(path)?.sizeBytes) {
      const keptPath = freePath(disk, dir, baseOffset, 0);
      keptDir = dirname(keptPath);
      disk.rename(path, keptPath);
      disk.sync(keptDir);
    }
    for (const kind of SEGMENT_KINDS) disk.remove(pathOf(dir, baseOffset, kind));
    disk.sync(dir);
  }
  return keptDir;
}

/**
 * Truncates a segment at `position`. Returns where the rest went, or undefined if it was only zeros. If the disk has no
 * room for the rest, this throws, and has removed only zeros.
 */
export function* truncateSegment(
  disk: Disk,
  dir: string,
  baseOffset: number,
  position: number,
): Steps<string | undefined> {
  const data = disk.open(pathOf(dir, baseOffset, '.log'), 'write');
  try {
    const chunk = Buffer.allocUnsafeSlow(Math.min(CHUNK_BYTES, data.size() - position));
    let keptPath: string | undefined;
    let endPosition = position;
    for (let at = position, count = data.read(chunk, at); count > 0; at += count, count = data.read(chunk, at)) {
      if (!isAllZero(chunk.subarray(0, count))) endPosition = at + count;
      yield;
    }
    if (endPosition > position) {
      if (endPosition < data.size()) data.truncate(endPosition);
      keptPath = freePath(disk, dir, baseOffset, position);
      yield* copyOut(disk, data, position, keptPath, chunk);
    }
    data.truncate(position);
    // Without this sync, a loss of power could bring the old bytes back behind new ones.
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
