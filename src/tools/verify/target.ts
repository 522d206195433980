import { basename, dirname, resolve } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { parseDirName } from '../../storage/format/dir-names.ts';
import { parseFileName } from '../../storage/format/file-names.ts';

export interface Target {
  path: string;
  /** Undefined for a partition's directory that lies outside any log directory. */
  directory: string | undefined;
  dirs: string[];
}

function isLogDirectory(disk: Disk, path: string): boolean {
  return ['meta.properties', 'recovery-point-offset-checkpoint', '.lock'].some((name) => disk.stat(`${path}/${name}`));
}

function listEntries(disk: Disk, path: string): ReturnType<Disk['list']> {
  if (disk.stat(path)?.isDirectory === false) {
    throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', `${path} is a file. Give the directory that holds it.`);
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
    return { path, directory, dirs: [path] };
  }
  const isPartition = (name: string): boolean => parseDirName(name) !== undefined && !parseDirName(name)?.fate;
  const dirs = entries
    .filter(({ name, isDirectory }) => isDirectory && isPartition(name))
    .map(({ name }) => `${path}/${name}`);
  if (dirs.length > 0 || isLogDirectory(disk, path)) {
    const { compare } = new Intl.Collator('en', { numeric: true });
    return { path, directory: path, dirs: dirs.sort((a, b) => compare(basename(a), basename(b))) };
  }
  const message = `${path} holds no partitions and no segments. Give one of log.dirs, or a partition's directory in it.`;
  throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', message);
}
