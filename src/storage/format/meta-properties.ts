// `meta.properties` marks a directory as formatted, and names its cluster, its node and itself. It is written
// last, so a crash during formatting leaves a directory that is formatted again. Version 0 is from under ZooKeeper.
import { parseProperties } from '../../config/properties.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { parseDirName } from './file-names.ts';

export const METADATA_DIR = '__cluster_metadata-0';
export const IDENTITY_FILE = 'meta.properties';
/** `meta.properties` has this name while `klamm import` is at work. Renaming it ends the import. */
export const IMPORTING_FILE = 'meta.properties.importing';
/** Marks a directory that `klamm restore` is at work on. */
export const RESTORING_FILE = 'meta.properties.restoring';
/** This file says that no log in the directory needs recovery. */
export const CLEAN_MARKER = '.kafka_cleanshutdown';

export interface Identity {
  clusterId: string;
  nodeId: number;
  /** Kafka has written a directory id since 3.7. */
  directoryId: Uuid | undefined;
}

export function formatIdentity(clusterId: string, nodeId: number, directoryId: Uuid): string {
  return `cluster.id=${clusterId}\ndirectory.id=${directoryId}\nnode.id=${nodeId}\nversion=1\n`;
}

export function badDirectory(message: string): KlammError {
  return new KlammError('KLAMM_BAD_DIRECTORY', message);
}

export function importAdvice(directory: string): string {
  return `To make a single node from its partitions, without changing it, run: klamm import ${directory} --to NEW_DIRECTORY`;
}

/** Returns undefined if there is no such file. Throws if the file's version is newer than Klamm knows. */
export function readIdentityFile(disk: Disk, directory: string): ReadonlyMap<string, string> | undefined {
  const path = `${directory}/${IDENTITY_FILE}`;
  const bytes = readFile(disk, path);
  const values = bytes && new Map(parseProperties(bytes, path).map(({ key, value }) => [key, value.trim()]));
  const version = Number(values?.get('version'));
  if (!(version > 1)) return values;
  throw new KlammError(
    'KLAMM_NEWER_FORMAT',
    `${path} has version ${version}, which is newer than Kafka 4.4's. Nothing was changed. Open the directory with the program that wrote it.`,
  );
}

/** Returns undefined for an unformatted directory, and throws for a directory that Klamm cannot open. */
export function readIdentity(disk: Disk, directory: string): Identity | undefined {
  const values = readIdentityFile(disk, directory);
  if (!values) return void expectUnused(disk, directory);
  if (values.get('version') === '0') {
    throw new KlammError(
      'KLAMM_ZOOKEEPER_ERA',
      `${directory} is a ZooKeeper-era directory: its topics and configs were kept in ZooKeeper, so it cannot be opened as it is. Nothing was changed. ${importAdvice(directory)}`,
    );
  }
  const [clusterId, nodeId = ''] = [values.get('cluster.id'), values.get('node.id')];
  // Confluent's image formats with an empty id if its variable is empty, and Kafka serves that.
  if (values.get('version') !== '1' || clusterId === undefined || !/^\d+$/.test(nodeId)) {
    throw badDirectory(
      `${directory}/${IDENTITY_FILE} is damaged: it needs version=1, cluster.id and node.id. Put back a copy of it, or make a new node with klamm import.`,
    );
  }
  const directoryId = values.get('directory.id');
  // The id is never made anew, since Kafka does not start under another id than its voter's.
  if (directoryId !== undefined && !/^[\w-]{22}$/.test(directoryId)) {
    throw badDirectory(
      `${directory}/${IDENTITY_FILE} is damaged: its directory.id is no id. Put back a copy of it, or make a new node with klamm import.`,
    );
  }
  return { clusterId, nodeId: Number(nodeId), directoryId };
}

function expectUnused(disk: Disk, directory: string): void {
  if (!disk.stat(directory)?.isDirectory) return;
  if (disk.stat(`${directory}/${IMPORTING_FILE}`)) {
    throw new KlammError(
      'KLAMM_IMPORT_UNFINISHED',
      `${directory} holds an import that has not finished. Run the same klamm import again, and it carries on.`,
    );
  }
  if (disk.stat(`${directory}/${RESTORING_FILE}`)) {
    const message = `${directory} holds a restore that has not finished. Run klamm restore again.`;
    throw new KlammError('KLAMM_RESTORE_UNFINISHED', message);
  }
  if (disk.stat(`${directory}/${TOPIC_ID_FILE}`)) {
    throw badDirectory(`${directory} is one partition's directory. Set log.dirs to the directory that holds it.`);
  }
  const holdsRecords = (name: string): boolean =>
    disk.list(`${directory}/${name}`).some((file) => file.name.endsWith('.log'));
  const partition = disk.list(directory).find(({ name, isDirectory }) => {
    return isDirectory && name !== METADATA_DIR && parseDirName(name) && holdsRecords(name);
  });
  if (!partition) return;
  throw badDirectory(
    `${directory} holds partitions, such as ${partition.name}, but no ${IDENTITY_FILE}. Restore that file, or choose an empty directory. ${importAdvice(directory)}`,
  );
}

/**
 * This file ties a partition's directory to one topic, so that a later topic of the same name never serves its records.
 * It holds "version: 0", and then "topic_id: ID" with no final newline.
 */
export const TOPIC_ID_FILE = 'partition.metadata';

export function topicIdText(topicId: Uuid): string {
  return `version: 0\ntopic_id: ${topicId}`;
}

/** Undefined if the file is missing or damaged. */
export function readTopicId(disk: Disk, dir: string): Uuid | undefined {
  const text = readFile(disk, `${dir}/${TOPIC_ID_FILE}`)?.toString() ?? '';
  return /^\s*version:\s*0\s+topic_id:\s*([\w-]{22})\s*$/.exec(text)?.[1];
}
