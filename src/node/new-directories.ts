// A restore begins by marking each directory, and ends by writing `meta.properties`, last in the one with the metadata.
// Until then no broker opens them, and another run may clear them.

import { resolve } from 'node:path';
import type { BrokerConfig } from '../config/broker-config.ts';
import { readMetadataImage } from '../metadata/read-image.ts';
import type { Disk, Lock } from '../platform/disk/disk.ts';
import { replaceFile } from '../platform/disk/files.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { randomUuid } from '../platform/uuid.ts';
import { parseDirName } from '../storage/format/file-names.ts';
import {
  CLEAN_MARKER,
  formatIdentity,
  IDENTITY_FILE,
  METADATA_DIR,
  RESTORING_FILE,
} from '../storage/format/meta-properties.ts';
import { lockDirectory, syncParents } from '../storage/manager/claim.ts';
import type { ClaimedDirectory } from '../storage/manager/log-directory.ts';
import { isMember } from '../storage/manager/membership.ts';

/** The node that a restore makes. */
export interface Target {
  readonly machine: Machine;
  readonly nodeId: number;
  /** The paths are absolute and distinct. The first holds the metadata. */
  readonly paths: readonly string[];
  /** Those of `paths` that take partitions. */
  readonly logDirs: readonly string[];
}

export function targetOf(machine: Machine, { nodeId, metadataLogDir, storage }: BrokerConfig): Target {
  const logDirs = [...new Set(storage.logDirs.map((path) => resolve(path)))];
  return { machine, nodeId, logDirs, paths: [...new Set([resolve(metadataLogDir), ...logDirs])] };
}

export function cannotRestore(message: string): KlammError {
  return new KlammError('KLAMM_CANNOT_RESTORE', message);
}

const ownDirs = (disk: Disk, path: string): string[] =>
  disk.stat(path) ? disk.list(path).flatMap(({ name }) => (parseDirName(name) ? name : [])) : [];

/** Why the directories are not those of an empty broker. One that has started and been given nothing is empty too. */
export function findContent({ machine: { disk }, paths }: Target): string | undefined {
  const [first] = paths as [string];
  const isUnfinished = disk.stat(`${first}/${RESTORING_FILE}`) && !disk.stat(`${first}/${IDENTITY_FILE}`);
  for (const path of paths) {
    // The other directories are marked too, in case this run's configs name one that the last run's did not.
    if (isUnfinished && disk.stat(`${path}/${RESTORING_FILE}`)) continue;
    const partition = ownDirs(disk, path).find((name) => name !== METADATA_DIR);
    if (partition) return `${path} holds ${partition}`;
    if (isMember(disk, path)) return `${path} belongs to a broker of a cluster`;
    for (const record of (disk.stat(path) && readMetadataImage(disk, path)?.records()) ?? []) {
      const isDefault = record.type === 'Config' && record.name === 'min.insync.replicas';
      if (!isDefault && record.type !== 'FeatureLevel' && record.type !== 'ProducerIds')
        return `${path} holds topics, users or configs`;
    }
  }
  return undefined;
}

/** Locks and clears the directories, has `fill` write them, and then makes them the cluster's. */
export async function fillDirectories(
  { machine: { disk, random }, paths, nodeId }: Target,
  clusterId: string,
  expectEmpty: () => void,
  fill: (directories: ClaimedDirectory[]) => Promise<void>,
): Promise<void> {
  const locks: Lock[] = [];
  try {
    for (const path of paths) locks.push(await lockDirectory(disk, path));
    expectEmpty();
    await Promise.all(paths.map((path) => syncParents(disk, path)));
    const directories = paths.map((path) => ({ path, id: randomUuid(random) }));
    for (const { path, id } of directories) {
      await replaceFile(disk, `${path}/${RESTORING_FILE}`, formatIdentity(clusterId, nodeId, id));
      for (const name of [IDENTITY_FILE, CLEAN_MARKER, ...ownDirs(disk, path)])
        await disk.removeAsync(`${path}/${name}`);
      await disk.syncAsync(path);
    }
    await fill(directories);
    for (const { path, id } of directories.toReversed()) {
      await disk.syncAsync(path);
      await replaceFile(disk, `${path}/${IDENTITY_FILE}`, formatIdentity(clusterId, nodeId, id));
    }
    for (const { path } of directories) disk.remove(`${path}/${RESTORING_FILE}`);
  } finally {
    await Promise.allSettled(locks.map((lock) => lock.release()));
  }
}

/** Makes a stopped node's directories those of an unfinished restore, which the next one clears. */
export function discardNode({ machine: { disk }, paths }: Target): void {
  for (const path of paths) disk.rename(`${path}/${IDENTITY_FILE}`, `${path}/${RESTORING_FILE}`);
}
