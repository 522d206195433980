// A broker of a cluster has `klamm-cluster` in one of its log directories, in place of a metadata log. It is written
// before `meta.properties`, and says how far the broker has read, which shows if etcd is restored from a backup.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { dirNameOf, type PartitionName } from '../format/file-names.ts';
import { CLEAN_MARKER, readTopicId } from '../format/meta-properties.ts';

const MEMBER_FILE = 'klamm-cluster';

export function isMember(disk: Disk, directory: string): boolean {
  return disk.stat(`${directory}/${MEMBER_FILE}`) !== undefined;
}

export interface MetadataProgress {
  readonly restores: number;
  readonly offset: number;
  /** The id of the change before `offset`. An older release's file has none. */
  readonly lastId?: Uuid | undefined;
}

export function markMember(
  disk: Disk,
  directory: string,
  { restores, offset, lastId }: MetadataProgress = { restores: 0, offset: 0 },
): Promise<void> {
  const heading = '# This directory belongs to a broker of a Klamm cluster, whose metadata is in etcd.';
  const lines = [heading, `restores=${restores}`, `offset=${offset}`, ...(lastId ? [`change=${lastId}`] : [])];
  return replaceFile(disk, `${directory}/${MEMBER_FILE}`, `${lines.join('\n')}\n`);
}

export function readProgress(disk: Disk, directory: string): MetadataProgress {
  const text = readFile(disk, `${directory}/${MEMBER_FILE}`)?.toString() ?? '';
  const [, restores = 0, offset = 0] = /^restores=(\d{1,9})\noffset=(\d{1,15})$/m.exec(text) ?? [];
  return { restores: Number(restores), offset: Number(offset), lastId: /^change=([\w-]{22})$/m.exec(text)?.[1] };
}

export async function unmarkMember(disk: Disk, directory: string): Promise<void> {
  if (isMember(disk, directory)) disk.remove(`${directory}/${MEMBER_FILE}`);
  await disk.syncAsync(directory);
}

/** Adds the broker epoch to the marker of a clean stop. A marker with another epoch may come from a backup. */
export async function signCleanStop(disk: Disk, directory: string, brokerEpoch: number): Promise<void> {
  const path = `${directory}/${CLEAN_MARKER}`;
  if (disk.stat(path)) await replaceFile(disk, path, JSON.stringify({ version: 0, brokerEpoch }));
}

/** Looks at directories that are yet to be opened. With no `brokerEpoch`, any clean stop will do. */
export function logStateFinder(
  disk: Disk,
  directories: readonly string[],
  brokerEpoch: number | undefined,
): (name: PartitionName, topicId: Uuid) => 'whole' | 'unsure' {
  const clean = directories.filter((directory) => {
    const signed = /"brokerEpoch":(-?\d+)/.exec(readFile(disk, `${directory}/${CLEAN_MARKER}`)?.toString() ?? '');
    return signed && (brokerEpoch === undefined || Number(signed[1]) === brokerEpoch);
  });
  return (name, topicId) => {
    try {
      const home = directories.find((each) => readTopicId(disk, `${each}/${dirNameOf(name)}`) === topicId);
      // A missing directory may be lost or yet to be created, which only loading can tell.
      return home !== undefined && clean.includes(home) ? 'whole' : 'unsure';
    } catch {
      // Loading meets the same error, and reports it.
      return 'unsure';
    }
  };
}
