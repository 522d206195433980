import { dirname } from 'node:path';
import type { Disk, Lock } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { randomUuid, type Uuid } from '../../platform/uuid.ts';
import { parseDirName } from '../format/file-names.ts';
import {
  badDirectory,
  formatIdentity,
  IDENTITY_FILE,
  type Identity,
  METADATA_DIR,
  readIdentity,
} from '../format/meta-properties.ts';
import { isDiskFault } from '../health/directory-health.ts';
import type { ClaimedDirectory } from './log-directory.ts';
import { isMember } from './membership.ts';
import { expectUntorn } from './torn-copy.ts';

export { METADATA_DIR };

/** Kafka exits on this name before it has written anything, but passes over a link that leads nowhere. */
const IN_USE_LINK = 'in-use-by-klamm.cleaned';

export interface ClaimOptions {
  /** The paths are absolute and distinct. The first holds the metadata. */
  paths: readonly string[];
  nodeId: number;
  /** Only a broker of a cluster, which keeps no metadata here, gives this. The caller has checked it already. */
  clusterId?: string;
  /** A single node's new directories get this cluster id, or else a random one. */
  newClusterId?: string | undefined;
  /** Throws unless the metadata is that of this one node, in a known format. It must write nothing. */
  admitMetadata?(directory: string, nodeId: number): void;
  formatMetadata(directory: string, directoryId: Uuid): Promise<void>;
}

export interface Claim {
  readonly clusterId: string;
  /** These are in the order of `paths`, except that directories whose disk has failed come last. */
  readonly directories: readonly ClaimedDirectory[];
  release(): Promise<void>;
}

/** Locks the directories, checks that they belong to this node and to each other, and formats new ones. */
export async function claimDirectories(machine: Machine, options: ClaimOptions): Promise<Claim> {
  const { disk, random, logger } = machine;
  const { nodeId } = options;
  const locks: Lock[] = [];
  const release = async (): Promise<void> => void (await Promise.allSettled(locks.map((lock) => lock.release())));
  try {
    rejectUntouched(machine, options);
    const failed: ClaimedDirectory[] = [];
    const paths: string[] = [];
    for (const path of options.paths) {
      try {
        locks.push(await lockDirectory(disk, path));
        await probe(disk, path);
        paths.push(path);
      } catch (error) {
        const failure = error instanceof KlammError ? error.cause : error;
        // Without the metadata there is nothing to serve.
        if (paths.length === 0 || !isDiskFault(failure)) throw error;
        failed.push({ path, id: randomUuid(random), failure });
      }
    }
    const identities = readIdentities(disk, { ...options, paths });
    const isSingle = options.clusterId === undefined;
    if (isSingle) checkMetadataIsFirst(disk, paths);
    checkTogether(paths, identities, options.clusterId);
    const clusterId = options.clusterId ?? identities[0]?.clusterId ?? options.newClusterId ?? randomUuid(random);
    if (clusterId !== (options.newClusterId ?? clusterId)) {
      logger.warn(
        `${paths[0]} keeps its cluster id, ${clusterId}. ${options.newClusterId} is only for a new directory.`,
      );
    }
    const directories: ClaimedDirectory[] = [];
    for (const [index, path] of paths.entries()) {
      const identity = identities[index];
      const id = identity?.directoryId ?? randomUuid(random);
      if (!identity) await Promise.all([syncParents(disk, path), index === 0 && options.formatMetadata(path, id)]);
      if (!identity?.directoryId) {
        await replaceFile(disk, `${path}/${IDENTITY_FILE}`, formatIdentity(clusterId, nodeId, id));
      }
      if (!identity) logger.info(`Formatted ${path} for cluster ${clusterId}.`);
      closeDataDirs(disk, path);
      directories.push({ path, id });
    }
    if (isSingle) locks[0]?.showAt?.(`${paths[0]}/${METADATA_DIR}/${IN_USE_LINK}`);
    return { clusterId, directories: [...directories, ...failed], release };
  } catch (error) {
    await release();
    throw error;
  }
}

/** The directory's own mode is the operator's, but Kafka and earlier releases left the records in it open to all. */
function closeDataDirs(disk: Disk, path: string): void {
  disk.makePrivate?.(
    path,
    disk.list(path).flatMap(({ name }) => (parseDirName(name) ? name : [])),
  );
}

async function probe(disk: Disk, path: string): Promise<void> {
  // A kill may have come between a change in the directory and its sync, and this run builds on what it finds.
  if (readFile(disk, `${path}/${IDENTITY_FILE}`)) await disk.syncAsync(path);
}

export async function lockDirectory(disk: Disk, path: string): Promise<Lock> {
  let lock: Lock | undefined;
  try {
    disk.makeDirectory(path);
    lock = await disk.lock(`${path}/.lock`);
  } catch (error) {
    const message = `${path} cannot be used as a log directory (${messageOf(error)}). Set log.dirs to a writable directory.`;
    throw new KlammError('KLAMM_BAD_DIRECTORY', message, { cause: error });
  }
  if (lock) return lock;
  const message = `${path} is in use by another Klamm or Kafka, or is listed twice. Stop that one, or change log.dirs.`;
  throw new KlammError('KLAMM_DIRECTORY_LOCKED', message);
}

/** Syncs the ancestors, since any may be new. An ancestor that this user may not read cannot be new. */
export async function syncParents(disk: Disk, path: string): Promise<void> {
  const parents: string[] = [];
  for (let child = path; dirname(child) !== child; child = dirname(child)) parents.push(dirname(child));
  await Promise.allSettled(parents.map((parent) => disk.syncAsync(parent)));
}

/** Runs the checks that need no lock, so that even a read-only directory is rejected for the true reason. */
function rejectUntouched(machine: Machine, options: ClaimOptions): void {
  try {
    for (const path of options.paths) expectUntorn(machine, path);
    readIdentities(machine.disk, options);
  } catch (error) {
    // A system error is left to the attempt to take the lock, which explains it better.
    if (error instanceof KlammError) throw error;
  }
}

function readIdentities(disk: Disk, options: ClaimOptions): (Identity | undefined)[] {
  const { paths, nodeId, admitMetadata } = options;
  const member = options.clusterId === undefined && paths.find((path) => isMember(disk, path));
  if (member) {
    throw badDirectory(
      `${member} belongs to a broker of a cluster, whose metadata is in etcd. Nothing was changed. Set klamm.etcd.endpoints, or to make it a single node, run klamm cluster leave.`,
    );
  }
  const identities = paths.map((path) => readIdentity(disk, path));
  const holder = Math.max(
    0,
    paths.findIndex((path) => disk.stat(`${path}/${METADATA_DIR}`)),
  );
  // This comes first, since another node.id would not help one node of a cluster.
  if (identities[holder]) admitMetadata?.(paths[holder] as string, identities[holder].nodeId);
  for (const [index, identity] of identities.entries()) {
    if (!identity || identity.nodeId === nodeId) continue;
    throw badDirectory(
      `${paths[index]}/${IDENTITY_FILE} belongs to node ${identity.nodeId}, and this is node ${nodeId}. Set node.id=${identity.nodeId}.`,
    );
  }
  return identities;
}

function checkMetadataIsFirst(disk: Disk, paths: readonly string[]): void {
  const holder = paths.find((path) => disk.stat(`${path}/${METADATA_DIR}`));
  if (holder === undefined || holder === paths[0]) return;
  throw badDirectory(
    `The metadata is in ${holder}, not in ${paths[0]}. Put that directory first in log.dirs, or set metadata.log.dir=${holder}.`,
  );
}

function checkTogether(
  paths: readonly string[],
  identities: readonly (Identity | undefined)[],
  clusterId?: string,
): void {
  const expectedId = clusterId ?? identities[0]?.clusterId;
  for (const [index, identity] of identities.entries()) {
    if (!identity) continue;
    if (expectedId === undefined) {
      throw badDirectory(
        `${paths[index]} is formatted, but ${paths[0]}, which should hold the metadata, is not. Put the directory with ${METADATA_DIR} first in log.dirs, or set metadata.log.dir.`,
      );
    }
    if (identity.clusterId !== expectedId) {
      throw badDirectory(`${paths[index]} belongs to another cluster than ${paths[0]}. Take it out of log.dirs.`);
    }
    const twin = identities.findIndex((other) => other?.directoryId === identity.directoryId);
    if (identity.directoryId && twin < index) {
      throw badDirectory(`${paths[index]} is a copy of ${paths[twin]}: they have one id. Take it out of log.dirs.`);
    }
  }
}
