// What takes room in a log directory and is no segment of any log.

import type { Disk } from '../platform/disk/disk.ts';
import { codeOf } from '../platform/errors.ts';
import { parseDirName } from '../storage/format/dir-names.ts';
import { parseFileName } from '../storage/format/file-names.ts';
import { setAsideDir } from '../storage/recovery/set-aside.ts';

/** Listing a directory takes about as long as looking at this many segments. */
const SEGMENTS_PER_DIR = 10;

export interface Leftovers {
  /** Of segments and topics that are deleted, and wait for `file.delete.delay.ms`. */
  readonly deletedBytes: number;
  /** Directories that no log reads: stray partitions, and what a recovery or a repair has set aside. */
  readonly unused: readonly { readonly path: string; readonly sizeBytes: number }[];
}

export async function findLeftovers(
  disk: Disk,
  directory: string,
  pause: (segmentCount: number) => Promise<void>,
): Promise<Leftovers> {
  const namesIn = (dir: string): string[] => {
    try {
      return disk.list(dir).map(({ name }) => name);
    } catch (error) {
      // A broker may remove it at any moment.
      if (codeOf(error)) return [];
      throw error;
    }
  };
  const bytesIn = (dir: string, names: readonly string[]): number =>
    names.reduce((sum, name) => sum + (disk.stat(`${dir}/${name}`)?.sizeBytes ?? 0), 0);

  let deletedBytes = 0;
  const unused: { path: string; sizeBytes: number }[] = [];
  for (const name of namesIn(directory)) {
    const parsed = parseDirName(name);
    if (!parsed) continue;
    const dir = `${directory}/${name}`;
    const names = namesIn(dir);
    // An index may be a sparse file, whose size says nothing.
    const logs = names.filter((each) => parseFileName(each)?.kind === '.log');
    const aside = setAsideDir(dir);
    if (parsed.fate === 'delete') deletedBytes += bytesIn(dir, logs);
    else if (parsed.fate === 'stray') unused.push({ path: dir, sizeBytes: bytesIn(dir, logs) });
    else {
      const deleted = logs.filter((each) => parseFileName(each)?.stage === '.deleted');
      deletedBytes += bytesIn(dir, deleted);
      if (names.some((each) => `${dir}/${each}` === aside))
        unused.push({ path: aside, sizeBytes: bytesIn(aside, namesIn(aside)) });
    }
    await pause(SEGMENTS_PER_DIR + logs.length);
  }
  return { deletedBytes, unused: unused.sort((a, b) => b.sizeBytes - a.sizeBytes) };
}
