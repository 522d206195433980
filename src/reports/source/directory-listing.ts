// Finds what a path on the command line means, and which partitions lie there. Nothing is locked or written.
import { basename, dirname, join, resolve } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { type PartitionName, parseDirName } from '../../storage/format/file-names.ts';
import { METADATA_DIR } from '../../storage/manager/claim.ts';
import { readSavedOffsets } from '../../storage/manager/saved-offsets.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';

export interface PartitionDir extends PartitionName {
  readonly directory: string;
  readonly dir: string;
  /** This comes from the checkpoint, or is 0. Records below it are deleted, though their segment may remain. */
  readonly logStartOffset: number;
  /** This comes from the cleaner's checkpoint. */
  readonly firstDirtyOffset: number | undefined;
}

export interface Listing {
  /** The path is absolute. If a partition's directory was given, this is its parent. */
  readonly directory: string;
  /** This is set if the path was that of a partition's directory. */
  readonly only: PartitionName | undefined;
  /** These are all the partitions in the log directory, sorted by topic and number. */
  readonly partitions: readonly PartitionDir[];
  /** These directories are being deleted, are stray, or are future replicas that Kafka did not finish. */
  readonly leftovers: readonly string[];
}

function rejection(path: string, cause: string): KlammError {
  return new KlammError(
    'KLAMM_NOT_A_LOG_DIRECTORY',
    `${path} ${cause}. Give one of log.dirs, or a partition's directory in it.`,
  );
}

function isLogDirectory(disk: Disk, path: string): boolean {
  try {
    return disk.stat(`${path}/meta.properties`) !== undefined;
  } catch {
    // The directory may be closed to this user, as `lost+found` is.
    return false;
  }
}

/** `path` is a log directory of Klamm's or Kafka's, or a partition's directory. */
export function listDirectory(disk: Disk, path: string): Listing {
  const given = resolve(path);
  const status = disk.stat(given);
  if (!status?.isDirectory) throw rejection(path, status ? 'is a file' : 'does not exist');
  const files = listPartition(disk, given);
  const isDir = files['.log'].length + files.swaps.length > 0;
  const only = isDir ? parseDirName(basename(given)) : undefined;
  if (isDir && basename(given) === METADATA_DIR) throw rejection(path, 'is the metadata log, which no topic owns');
  if (isDir && (!only || only.fate)) throw rejection(path, 'holds segments, but is not named like orders-0');

  const directory = isDir ? dirname(given) : given;
  const savedOffsetsOf = readSavedOffsets(disk, directory);
  const [partitions, leftovers]: [PartitionDir[], string[]] = [[], []];
  for (const { name, isDirectory } of disk.list(directory)) {
    const parsed = isDirectory && name !== METADATA_DIR ? parseDirName(name) : undefined;
    if (parsed?.fate) leftovers.push(name);
    if (!parsed || parsed.fate) continue;
    partitions.push({
      topic: parsed.topic,
      partition: parsed.partition,
      directory,
      dir: `${directory}/${name}`,
      ...savedOffsetsOf(name),
    });
  }
  if (partitions.length === 0 && !disk.stat(`${directory}/meta.properties`)) {
    const inner = disk
      .list(given)
      .find(({ name, isDirectory }) => isDirectory && isLogDirectory(disk, join(given, name)));
    throw rejection(
      path,
      inner ? `is no log directory, but ${join(path, inner.name)} is` : 'holds no partitions and no meta.properties',
    );
  }
  partitions.sort((a, b) => Number(a.topic > b.topic) - Number(a.topic < b.topic) || a.partition - b.partition);
  return { directory, only, partitions, leftovers };
}
