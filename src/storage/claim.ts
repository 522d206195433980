// `meta.properties` marks a directory as formatted, and names its cluster, its node and itself. It is written
// last, so a crash during formatting leaves a directory that is formatted again.
import { dirname } from 'node:path';
import { parseProperties } from '../config/properties.ts';
import type { Disk, Lock } from '../platform/disk.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import { readFile, replaceFile } from '../platform/files.ts';
import type { Machine } from '../platform/machine.ts';
import { randomUuid, type Uuid } from '../platform/uuid.ts';
import type { ClaimedDirectory } from './directory.ts';
import { parseFolderName } from './folder-names.ts';

export const METADATA_FOLDER = '__cluster_metadata-0';

export interface ClaimOptions {
  /** Absolute and distinct. The first holds the metadata. */
  paths: readonly string[];
  nodeId: number;
  formatMetadata(directory: string, directoryId: Uuid): Promise<void>;
}

export interface Claim {
  readonly clusterId: string;
  /** In the order of `paths`. */
  readonly directories: readonly ClaimedDirectory[];
  release(): Promise<void>;
}

interface Identity {
  clusterId: string;
  directoryId: Uuid | undefined;
}

/** Locks the directories, checks that they belong to this node and to each other, and formats new ones. */
export async function claimDirectories(machine: Machine, options: ClaimOptions): Promise<Claim> {
  const { disk, random, logger } = machine;
  const { paths, nodeId } = options;
  const locks: Lock[] = [];
  const release = async (): Promise<void> => void (await Promise.allSettled(locks.map((lock) => lock.release())));
  try {
    for (const path of paths) locks.push(await lockDirectory(disk, path));
    const identities = paths.map((path) => readIdentity(disk, path, nodeId));
    checkMetadataIsFirst(disk, paths);
    checkTogether(paths, identities);
    const clusterId = identities[0]?.clusterId ?? randomUuid(random);
    const directories: ClaimedDirectory[] = [];
    for (const [index, path] of paths.entries()) {
      const identity = identities[index];
      const id = identity?.directoryId ?? randomUuid(random);
      if (!identity) await Promise.all([syncParents(disk, path), index === 0 && options.formatMetadata(path, id)]);
      if (!identity?.directoryId) {
        const text = `cluster.id=${clusterId}\ndirectory.id=${id}\nnode.id=${nodeId}\nversion=1\n`;
        await replaceFile(disk, `${path}/meta.properties`, text);
      } else {
        // A kill may have come between a change in the directory and its sync, and this run builds on what it finds.
        await disk.syncAsync(path);
      }
      if (!identity) logger.info(`Formatted ${path} for cluster ${clusterId}.`);
      directories.push({ path, id });
    }
    return { clusterId, directories, release };
  } catch (error) {
    await release();
    throw error;
  }
}

async function lockDirectory(disk: Disk, path: string): Promise<Lock> {
  let lock: Lock | undefined;
  try {
    disk.makeDirectory(path);
    lock = await disk.lock(`${path}/.lock`);
  } catch (error) {
    const message = `${path} cannot be used as a log directory (${messageOf(error)}). Set log.dirs to a writable folder.`;
    throw new KlammError('KLAMM_BAD_DIRECTORY', message, { cause: error });
  }
  if (lock) return lock;
  const message = `${path} is in use by another Klamm or Kafka, or is listed twice. Stop that one, or change log.dirs.`;
  throw new KlammError('KLAMM_DIRECTORY_LOCKED', message);
}

/** Any of them may be new. One that this user may not read is not. */
async function syncParents(disk: Disk, path: string): Promise<void> {
  const parents: string[] = [];
  for (let child = path; dirname(child) !== child; child = dirname(child)) parents.push(dirname(child));
  await Promise.allSettled(parents.map((parent) => disk.syncAsync(parent)));
}

function badDirectory(message: string): KlammError {
  return new KlammError('KLAMM_BAD_DIRECTORY', message);
}

/** Undefined for a directory that is yet to be formatted. */
function readIdentity(disk: Disk, directory: string, nodeId: number): Identity | undefined {
  const path = `${directory}/meta.properties`;
  const bytes = readFile(disk, path);
  if (!bytes) {
    const holdsRecords = (name: string): boolean => disk.list(`${directory}/${name}`).some(isSegment);
    const partition = disk.list(directory).find(({ name, isDirectory }) => {
      return isDirectory && name !== METADATA_FOLDER && parseFolderName(name) && holdsRecords(name);
    });
    if (!partition) return undefined;
    throw badDirectory(
      `${directory} holds partitions, such as ${partition.name}, but no meta.properties. Restore that file, or choose an empty directory.`,
    );
  }
  const values = new Map(parseProperties(bytes, path).map(({ key, value }) => [key, value.trim()]));
  const [clusterId, storedNodeId] = [values.get('cluster.id'), values.get('node.id')];
  if (values.get('version') === '0') {
    throw badDirectory(`${path} is that of a broker under ZooKeeper. Migrate it to KRaft with Apache Kafka first.`);
  }
  if (values.get('version') !== '1' || !clusterId || !storedNodeId) {
    throw badDirectory(`${path} is damaged: it needs version=1, cluster.id and node.id. Restore it from a backup.`);
  }
  if (Number(storedNodeId) !== nodeId) {
    throw badDirectory(
      `${path} belongs to node ${storedNodeId}, and this is node ${nodeId}. Set node.id=${storedNodeId}.`,
    );
  }
  return { clusterId, directoryId: values.get('directory.id') };
}

function isSegment({ name }: { name: string }): boolean {
  return name.endsWith('.log');
}

function checkMetadataIsFirst(disk: Disk, paths: readonly string[]): void {
  const holder = paths.find((path) => disk.stat(`${path}/${METADATA_FOLDER}`));
  if (holder === undefined || holder === paths[0]) return;
  throw badDirectory(
    `The metadata is in ${holder}, not in ${paths[0]}. Put that directory first in log.dirs, or set metadata.log.dir=${holder}.`,
  );
}

function checkTogether(paths: readonly string[], identities: readonly (Identity | undefined)[]): void {
  const [first] = identities;
  for (const [index, identity] of identities.entries()) {
    if (!identity) continue;
    if (!first) {
      throw badDirectory(
        `${paths[index]} is formatted, but ${paths[0]}, which should hold the metadata, is not. Put the directory with ${METADATA_FOLDER} first in log.dirs, or set metadata.log.dir.`,
      );
    }
    if (identity.clusterId !== first.clusterId) {
      throw badDirectory(`${paths[index]} belongs to another cluster than ${paths[0]}. Take it out of log.dirs.`);
    }
    const twin = identities.findIndex((other) => other?.directoryId === identity.directoryId);
    if (identity.directoryId && twin < index) {
      throw badDirectory(`${paths[index]} is a copy of ${paths[twin]}: they have one id. Take it out of log.dirs.`);
    }
  }
}
