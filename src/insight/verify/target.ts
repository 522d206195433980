import { basename, dirname, resolve } from 'node:path';
import { parseFileName } from '../../log/file-names.ts';
import type { Disk } from '../../platform/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { unreadable } from '../../platform/user-file.ts';
import { parseFolderName } from '../../storage/folder-names.ts';

export interface Target {
  path: string;
  /** Undefined for a partition's folder that lies outside any log directory. */
  directory: string | undefined;
  folders: string[];
}

function isLogDirectory(disk: Disk, path: string): boolean {
  return ['meta.properties', 'recovery-point-offset-checkpoint', '.lock'].some((name) => disk.stat(`${path}/${name}`));
}

function listEntries(disk: Disk, path: string): ReturnType<Disk['list']> {
  if (disk.stat(path)?.isDirectory === false) {
    throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', `${path} is a file. Give the folder that holds it.`);
  }
  try {
    return disk.list(path);
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** What a path on the command line stands for. */
export function findTarget(disk: Disk, given: string): Target {
  const path = resolve(given);
  const entries = listEntries(disk, path);
  if (entries.some(({ name }) => parseFileName(name) || name === 'partition.metadata')) {
    // Through a link, the parent that the system finds is another than the one in the path.
    const directory = [dirname(path), `${path}/..`].find((parent) => isLogDirectory(disk, parent));
    return { path, directory, folders: [path] };
  }
  const isPartition = (name: string): boolean => parseFolderName(name) !== undefined && !parseFolderName(name)?.fate;
  const folders = entries
    .filter(({ name, isDirectory }) => isDirectory && isPartition(name))
    .map(({ name }) => `${path}/${name}`);
  if (folders.length > 0 || isLogDirectory(disk, path)) {
    const { compare } = new Intl.Collator('en', { numeric: true });
    return { path, directory: path, folders: folders.sort((a, b) => compare(basename(a), basename(b))) };
  }
  const message = `${path} holds no partitions and no segments. Give one of log.dirs, or a partition's folder in it.`;
  throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', message);
}
