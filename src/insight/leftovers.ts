// What takes room in a log directory and is no segment of any log.
import { parseFileName } from '../log/file-names.ts';
import { setAsideFolder } from '../log/recovery/set-aside.ts';
import type { Disk } from '../platform/disk.ts';
import { codeOf } from '../platform/errors.ts';
import { parseFolderName } from '../storage/folder-names.ts';

/** Listing a folder takes about as long as looking at this many segments. */
const SEGMENTS_PER_FOLDER = 10;

export interface Leftovers {
  /** Of segments and topics that are deleted, and wait for `file.delete.delay.ms`. */
  readonly deletedBytes: number;
  /** Folders that no log reads: stray partitions, and what a recovery or a repair has set aside. */
  readonly unused: readonly { readonly path: string; readonly sizeBytes: number }[];
}

export async function findLeftovers(
  disk: Disk,
  directory: string,
  pause: (segmentCount: number) => Promise<void>,
): Promise<Leftovers> {
  const namesIn = (folder: string): string[] => {
    try {
      return disk.list(folder).map(({ name }) => name);
    } catch (error) {
      // A broker may remove it at any moment.
      if (codeOf(error)) return [];
      throw error;
    }
  };
  const bytesIn = (folder: string, names: readonly string[]): number =>
    names.reduce((sum, name) => sum + (disk.stat(`${folder}/${name}`)?.sizeBytes ?? 0), 0);

  let deletedBytes = 0;
  const unused: { path: string; sizeBytes: number }[] = [];
  for (const name of namesIn(directory)) {
    const parsed = parseFolderName(name);
    if (!parsed) continue;
    const folder = `${directory}/${name}`;
    const names = namesIn(folder);
    // An index may be a sparse file, whose size says nothing.
    const logs = names.filter((each) => parseFileName(each)?.kind === '.log');
    const aside = setAsideFolder(folder);
    if (parsed.fate === 'delete') deletedBytes += bytesIn(folder, logs);
    else if (parsed.fate === 'stray') unused.push({ path: folder, sizeBytes: bytesIn(folder, logs) });
    else {
      const deleted = logs.filter((each) => parseFileName(each)?.stage === '.deleted');
      deletedBytes += bytesIn(folder, deleted);
      if (names.some((each) => `${folder}/${each}` === aside))
        unused.push({ path: aside, sizeBytes: bytesIn(aside, namesIn(aside)) });
    }
    await pause(SEGMENTS_PER_FOLDER + logs.length);
  }
  return { deletedBytes, unused: unused.sort((a, b) => b.sizeBytes - a.sizeBytes) };
}
