// Finds what a path on the command line means, and which partitions lie there. Nothing is locked or written.
import { basename, dirname, join, resolve } from 'node:path';
import { parseFileName } from '../../log/file-names.ts';
import type { Disk } from '../../platform/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { METADATA_FOLDER } from '../../storage/claim.ts';
import { type PartitionName, parseFolderName } from '../../storage/folder-names.ts';
import { readSavedOffsets } from '../../storage/saved-offsets.ts';

export interface PartitionFolder extends PartitionName {
  readonly directory: string;
  readonly folder: string;
  /** From the directory's checkpoint, or 0. Records below it are deleted, though their segment may remain. */
  readonly logStartOffset: number;
  /** From the cleaner's checkpoint. */
  readonly firstDirtyOffset: number | undefined;
}

export interface Listing {
  /** Absolute. For a partition's folder, its parent. */
  readonly directory: string;
  /** Set if the path was that of a partition's folder. */
  readonly only: PartitionName | undefined;
  /** All of the directory's, by topic and number. */
  readonly partitions: readonly PartitionFolder[];
  /** The names of folders that are being deleted, are stray, or are copies that Kafka did not finish. */
  readonly leftovers: readonly string[];
}

/** The base offsets of a folder's segments, in order. */
function listSegments(disk: Disk, folder: string): number[] {
  return listOffsets(disk.list(folder), '.log');
}

export function listOffsets(entries: readonly { name: string }[], kind: '.log' | '.snapshot'): number[] {
  return entries
    .flatMap(({ name }) => {
      const file = name.endsWith(kind) ? parseFileName(name) : undefined;
      return file ? [file.offset] : [];
    })
    .sort((a, b) => a - b);
}

function refusal(path: string, cause: string): KlammError {
  return new KlammError(
    'KLAMM_NOT_A_LOG_DIRECTORY',
    `${path} ${cause}. Give one of log.dirs, or a partition's folder in it.`,
  );
}

function isLogDirectory(disk: Disk, path: string): boolean {
  try {
    return disk.stat(`${path}/meta.properties`) !== undefined;
  } catch {
    // Such as `lost+found`, which only root may enter.
    return false;
  }
}

/** `path` is a log directory of Klamm's or Kafka's, or a partition's folder. */
export function listDirectory(disk: Disk, path: string): Listing {
  const given = resolve(path);
  const status = disk.stat(given);
  if (!status?.isDirectory) throw refusal(path, status ? 'is a file' : 'does not exist');
  const isFolder = listSegments(disk, given).length > 0;
  const only = isFolder ? parseFolderName(basename(given)) : undefined;
  if (isFolder && basename(given) === METADATA_FOLDER) throw refusal(path, 'is the metadata log, which no topic owns');
  if (isFolder && (!only || only.fate)) throw refusal(path, 'holds segments, but is not named like orders-0');

  const directory = isFolder ? dirname(given) : given;
  const savedOffsetsOf = readSavedOffsets(disk, directory);
  const [partitions, leftovers]: [PartitionFolder[], string[]] = [[], []];
  for (const { name, isDirectory } of disk.list(directory)) {
    const parsed = isDirectory && name !== METADATA_FOLDER ? parseFolderName(name) : undefined;
    if (parsed?.fate) leftovers.push(name);
    if (!parsed || parsed.fate) continue;
    partitions.push({
      topic: parsed.topic,
      partition: parsed.partition,
      directory,
      folder: `${directory}/${name}`,
      ...savedOffsetsOf(name),
    });
  }
  if (partitions.length === 0 && !disk.stat(`${directory}/meta.properties`)) {
    const inner = disk
      .list(given)
      .find(({ name, isDirectory }) => isDirectory && isLogDirectory(disk, join(given, name)));
    throw refusal(
      path,
      inner ? `is no log directory, but ${join(path, inner.name)} is` : 'holds no partitions and no meta.properties',
    );
  }
  partitions.sort((a, b) => Number(a.topic > b.topic) - Number(a.topic < b.topic) || a.partition - b.partition);
  return { directory, only, partitions, leftovers };
}
