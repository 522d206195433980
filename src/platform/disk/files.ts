import { dirname } from 'node:path';
import { codeOf } from '../errors.ts';
import type { Disk, File, OpenMode, ReadableDisk } from './disk.ts';

export function withFile<T>(disk: ReadableDisk, path: string, mode: OpenMode, use: (file: File) => T): T {
  const file = disk.open(path, mode);
  try {
    return use(file);
  } finally {
    file.close();
  }
}

/** A whole file, or undefined if there is none. */
export function readFile(disk: ReadableDisk, path: string): Buffer | undefined {
  try {
    return withFile(disk, path, 'read', (file) => {
      const bytes = Buffer.allocUnsafe(file.size());
      return bytes.subarray(0, file.read(bytes, 0));
    });
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** The file is not synced, and a crash can leave any part of it. */
export function writeFile(disk: Disk, path: string, content: Uint8Array | string): void {
  const bytes = typeof content === 'string' ? Buffer.from(content) : content;
  withFile(disk, path, 'replace', (file) => file.write([bytes], 0));
}

/** A crash leaves the old content or the new. Callers must not overlap on one path. */
export async function replaceFile(disk: Disk, path: string, content: Uint8Array | string): Promise<void> {
  const temporary = `${path}.tmp`;
  writeFile(disk, temporary, content);
  await disk.syncAsync(temporary);
  disk.rename(temporary, path);
  await disk.syncAsync(dirname(path));
}

export function isDiskFull(error: unknown): boolean {
  return codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT';
}

/**
 * Returns whether there was room. A full disk must not stop a roll, a flush or a recovery, since retention needs them
 * to free it. So what is derived from the batches may wait in memory, or go unwritten.
 */
export function ifThereIsRoom(write: () => void): boolean {
  try {
    write();
    return true;
  } catch (error) {
    if (isDiskFull(error)) return false;
    throw error;
  }
}
