// Reads the source directories. Nothing here locks or writes.

import type { MetadataImage } from '../../metadata/image.ts';
import type { LoadedLog } from '../../metadata/local/load.ts';
import { readMetadataLog } from '../../metadata/read-image.ts';
import { topicNameFault } from '../../metadata/topic-names.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { codeOf } from '../../platform/errors.ts';
import { inNameOrder } from '../../platform/lists.ts';
import { EPOCH_FILE } from '../../storage/format/epochs.ts';
import { parseDirName, parseFileName } from '../../storage/format/file-names.ts';
import { IDENTITY_FILE, METADATA_DIR, readIdentityFile, readTopicId } from '../../storage/format/meta-properties.ts';
import { parseOffsets } from '../../storage/manager/checkpoint.ts';
import { readSavedOffsets, wasUsedByAnotherProgram } from '../../storage/manager/saved-offsets.ts';
import { cannotImport, listed, type SourceDir, type SourceFile } from './types.ts';

export interface Sources {
  dirs: SourceDir[];
  image: MetadataImage | undefined;
}

export function readSources(disk: Disk, paths: readonly string[], notes: string[]): Sources {
  const clusters = new Map<string, string>();
  let newest: LoadedLog | undefined;
  const dirs = paths.flatMap((path) => {
    if (!disk.stat(path)?.isDirectory) throw notASource(path, 'is not a directory');
    const clusterId = readIdentityFile(disk, path)?.get('cluster.id');
    if (clusterId !== undefined) clusters.set(clusterId, path);
    const log = readMetadata(disk, path, notes);
    if (log && log.end.offset >= (newest?.end.offset ?? 0)) newest = log;
    const found = readDirs(disk, path, notes);
    if (found.length > 0 || disk.stat(`${path}/${IDENTITY_FILE}`)) return found;
    throw notASource(path, 'holds no partition directories, such as orders-0');
  });
  if (clusters.size > 1) {
    throw cannotImport(`${listed([...clusters.values()])} belong to different clusters. Import each on its own.`);
  }
  return { dirs, image: newest?.replay.image };
}

function notASource(path: string, cause: string): Error {
  return cannotImport(`${path} ${cause}. Each source is one of a broker's log.dirs, and --to names the new directory.`);
}

function readMetadata(disk: Disk, path: string, notes: string[]): LoadedLog | undefined {
  try {
    return disk.stat(`${path}/${METADATA_DIR}`) && readMetadataLog(disk, path);
  } catch (error) {
    if (codeOf(error) !== 'KLAMM_METADATA_DAMAGED') throw error;
    notes.push(`The metadata log in ${path} is damaged, and is not used.`);
    return undefined;
  }
}

function readDirs(disk: Disk, directory: string, notes: string[]): SourceDir[] {
  const [recoveryPoints] = ['recovery-point', 'log-start', 'cleaner'].map((kind) => {
    const path = `${directory}/${kind}-offset-checkpoint`;
    const rows = parseOffsets(readFile(disk, path) ?? Buffer.alloc(0))?.rows;
    if (!rows) notes.push(`${path} is damaged, and is taken to be empty.`);
    return new Map(rows?.map(([topic, partition, offset]) => [`${topic}-${partition}`, offset]));
  });
  const savedOffsetsOf = readSavedOffsets(disk, directory);
  const isListed = !wasUsedByAnotherProgram(disk, directory);
  const skipped: string[] = [];
  const dirs = disk.list(directory).flatMap(({ name, isDirectory }) => {
    if (!isDirectory || name === METADATA_DIR) return [];
    const parsed = parseDirName(name);
    const path = `${directory}/${name}`;
    const files = parsed && !parsed.fate && !topicNameFault(parsed.topic) ? filesToCopy(disk, path) : [];
    if (!parsed || !files.some((file) => parseFileName(file.name)?.kind === '.log')) {
      skipped.push(name);
      return [];
    }
    return {
      topic: parsed.topic,
      partition: parsed.partition,
      path,
      topicId: readTopicId(disk, path),
      files,
      isListed,
      recoveryPoint: Math.max(0, recoveryPoints?.get(name) ?? 0),
      ...savedOffsetsOf(name),
    };
  });
  if (skipped.length > 0) notes.push(`Left out of ${directory}, as no live partition's directory: ${listed(skipped)}.`);
  return dirs;
}

/**
 * Indexes are built anew, since an old Kafka's differ and a killed one's are padded. The files of an unfinished
 * cleaning all go along, since only together do they say whether it counts.
 */
export function filesToCopy(disk: Disk, dir: string): SourceFile[] {
  const files = disk.list(dir).flatMap(({ name }) => {
    const file = parseFileName(name);
    const isIndex = file?.stage === '' && (file.kind === '.index' || file.kind === '.timeindex');
    const isWanted = name === EPOCH_FILE || (file !== undefined && file.stage !== '.deleted' && !isIndex);
    if (!isWanted) return [];
    const status = disk.stat(`${dir}/${name}`);
    if (status && !status.isDirectory) return { name, sizeBytes: status.sizeBytes, modifiedMs: status.modifiedMs };
    throw cannotImport(`${dir}/${name} is not a file that can be read. Restore it, or move it away.`);
  });
  return files.sort(inNameOrder);
}
