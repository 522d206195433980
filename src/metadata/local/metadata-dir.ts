// `__cluster_metadata-0` holds segments, `OFFSET.log`, and snapshots, `OFFSET-EPOCH.checkpoint`. A snapshot is
// named for the first offset that it does not cover and the epoch of the last batch that it does.
//
// A metadata log that has lost its end reads as a whole but older one, with old retention, revoked ACLs and without the
// newest topics. So an empty file `klamm-metadata.OFFSET` says how far it has gone. It lies beside the directory, which
// may itself be put back from a backup.
//
// It is renamed once a change is synced, so it may say too little, but never too much. Kafka and earlier releases
// ignore it, and only make the log longer.

import type { Disk } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { parseFileName } from '../../storage/format/file-names.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';

export const METADATA_TOPIC = '__cluster_metadata';
/** Kafka's epochs begin here, and Kafka drops batches of a lower epoch than the snapshot before them. */
export const FIRST_EPOCH = 1;

export interface LogEnd {
  offset: number;
  epoch: number;
}

export function metadataDir(directory: string): string {
  return `${directory}/${METADATA_TOPIC}-0`;
}

export function snapshotPath(dir: string, { offset, epoch }: LogEnd): string {
  return `${dir}/${String(offset).padStart(20, '0')}-${String(epoch).padStart(10, '0')}.checkpoint`;
}

/** Both lists are oldest first. A missing directory is an empty one. */
export function listDir(disk: Disk, dir: string): { segments: number[]; snapshots: LogEnd[] } {
  if (!disk.stat(dir)) return { segments: [], snapshots: [] };
  const { '.log': segments, others } = listPartition(disk, dir);
  const snapshots: LogEnd[] = [];
  for (const name of others) {
    const match = /^(\d{20})-(\d{10})\.checkpoint$/.exec(name);
    if (match) snapshots.push({ offset: Number(match[1]), epoch: Number(match[2]) });
  }
  snapshots.sort((a, b) => a.offset - b.offset || a.epoch - b.epoch);
  return { segments, snapshots };
}

/** Removes the segments, indexes and snapshots that the snapshot at `offset` has replaced, oldest first. */
export async function removeBefore(disk: Disk, dir: string, offset: number): Promise<void> {
  const names = disk.list(dir).map(({ name }) => name);
  for (const name of names.sort()) {
    const match = /^(\d{20})(-\d{10}\.checkpoint(\.part|\.deleted)?)?/.exec(name);
    const isOurs = match?.[0] === name || parseFileName(name) !== undefined;
    if (isOurs && Number(match?.[1]) < offset) await disk.removeAsync(`${dir}/${name}`);
  }
}

export function damaged(where: string, cause: string): KlammError {
  return new KlammError(
    'KLAMM_METADATA_DAMAGED',
    `${where}: ${cause}. Going on could lose topics, so nothing was changed. Restore a backup into a new directory with klamm restore --from, or make a new node from the partitions with klamm import.`,
  );
}

export function newerFormat(where: string, what: string): KlammError {
  return new KlammError(
    'KLAMM_METADATA_UNSUPPORTED',
    `${where} has ${what}, which is newer than Kafka 4.4's format. Nothing was changed. Open the directory with the program that wrote it.`,
  );
}

const MARK = /^klamm-metadata\.(\d{1,16})$/;

export interface EndMark {
  readonly path: string;
  readonly offset: number;
}

/** Lists the highest mark first. There are several where an old copy has been laid over the directory. */
export function listEndMarks(disk: Disk, directory: string): EndMark[] {
  const marks = disk.list(directory).flatMap(({ name }) => {
    const match = MARK.exec(name);
    return match ? { path: `${directory}/${name}`, offset: Number(match[1]) } : [];
  });
  return marks.sort((a, b) => b.offset - a.offset);
}

/** Returns the mark's path, which is `last` for the next call. */
export function writeEndMark(disk: Disk, directory: string, offset: number, last?: string): string {
  const path = `${directory}/klamm-metadata.${offset}`;
  const [first, ...others] = last ? [last] : listEndMarks(disk, directory).map((mark) => mark.path);
  if (first === undefined) writeFile(disk, path, '');
  else disk.rename(first, path);
  for (const other of others) disk.remove(other);
  return path;
}

/** This is for a metadata log that begins again, or moves to etcd. The caller syncs the directory. */
export function removeEndMarks(disk: Disk, directory: string): void {
  for (const { path } of listEndMarks(disk, directory)) disk.remove(path);
}

export function lostEnd(directory: string, endOffset: number, mark: EndMark): KlammError {
  return new KlammError(
    'KLAMM_METADATA_DAMAGED',
    `${metadataDir(directory)} ends at offset ${endOffset}, but had reached ${mark.offset}, so it lacks the latest changes to topics, configs, users or ACLs. Nothing was changed. Put the whole directory back. To go on without those changes, delete ${mark.path}, start with klamm.deletion.hold=true, and make them again.`,
  );
}
