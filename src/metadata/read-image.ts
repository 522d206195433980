import { dirname } from 'node:path';
import type { Disk } from '../platform/disk/disk.ts';
import { codeOf, KlammError } from '../platform/errors.ts';
import { pathOf } from '../storage/format/file-names.ts';
import { importAdvice } from '../storage/format/meta-properties.ts';
import { HIGHEST_LEVELS } from './features.ts';
import type { MetadataImage } from './image.ts';
import { type LoadedLog, loadDirectory, type Replay } from './local/load.ts';
import { damaged, listDir, metadataDir, newerFormat } from './local/metadata-dir.ts';
import { Level } from './records.ts';

/** A running broker replaces the files only now and then, so a second reading nearly always settles it. */
const MAX_READINGS = 5;

/**
 * The metadata in a log directory of Klamm or Kafka, even one node of a cluster. It takes no lock and writes nothing,
 * so a broker may be running. Undefined if the directory has no metadata log, as under ZooKeeper or in a second of
 * `log.dirs`. Throws KLAMM_METADATA_DAMAGED or KLAMM_METADATA_UNSUPPORTED.
 */
export function readMetadataImage(disk: Disk, directory: string): MetadataImage | undefined {
  return disk.stat(metadataDir(directory)) && readMetadataLog(disk, directory).replay.image;
}

export function readMetadataLog(disk: Disk, directory: string): LoadedLog {
  const dir = metadataDir(directory);
  const listing = (): string => JSON.stringify(listDir(disk, dir));
  for (let reading = 1; ; reading++) {
    const before = listing();
    // A file that went away in mid-reading looks empty, which can pass for a whole but older log.
    const isSettled = (): boolean => reading === MAX_READINGS || listing() === before;
    try {
      const log = loadDirectory(disk, directory);
      checkLevel(log.replay.image, dir);
      if (isSettled()) return log;
    } catch (error) {
      // A batch that was being written can look like damage once.
      const mayPass = reading === 1 && codeOf(error) === 'KLAMM_METADATA_DAMAGED';
      if (!mayPass && isSettled()) throw error;
    }
  }
}

const MISSING = 'the metadata log has lost its beginning, or is in a directory that log.dirs and metadata.log.dir lack';

function checkLevel(image: MetadataImage, dir: string): void {
  if (image.level === 0) throw damaged(dir, MISSING);
  if (image.level < Level.oldest || image.level > Level.newest) {
    throw new KlammError(
      'KLAMM_METADATA_UNSUPPORTED',
      `${dir} is at metadata.version level ${image.level}, and Klamm reads ${Level.oldest} (Kafka 3.3) to ` +
        `${Level.newest} (Kafka 4.4). Nothing was changed. Open it with the Kafka that wrote it.`,
    );
  }
  for (const [name, level] of image.features) {
    if (level > (HIGHEST_LEVELS.get(name) ?? 0)) throw newerFormat(dir, `the feature ${name} at level ${level}`);
  }
}

/** Throws unless this node may take the directory over. */
function checkAdmission(replay: Replay, dir: string, nodeId: number): void {
  const { image } = replay;
  checkLevel(image, dir);
  // A controller's registration outlives its place in the quorum, so the voters count for more.
  const nodeIds = new Set([...(replay.voterIds ?? replay.controllerIds), ...replay.brokerIds]);
  for (const { partitions } of image.topics.values()) {
    for (const { replicas } of partitions) for (const replica of replicas) nodeIds.add(replica);
  }
  if ([...nodeIds].every((id) => id === nodeId)) return;
  const listed = [...nodeIds].sort((a, b) => a - b).join(', ');
  throw new KlammError(
    'KLAMM_NOT_SINGLE_NODE',
    `${dirname(dir)} is one node's share of a cluster with the node ids ${listed}, and this is node ${nodeId} alone. ` +
      `Nothing was changed. ${importAdvice(dirname(dir))}`,
  );
}

/** Checks a directory without a lock or a write. It keeps what it read, and reads again only if the files change. */
export class MetadataAdmission {
  readonly #disk: Disk;
  #last: { stamp: string; log: LoadedLog } | undefined;

  constructor(disk: Disk) {
    this.#disk = disk;
  }

  admit(directory: string, nodeId: number): LoadedLog {
    const dir = metadataDir(directory);
    const { segments, snapshots } = listDir(this.#disk, dir);
    const last = this.#disk.stat(pathOf(dir, segments.at(-1) ?? 0, '.log'));
    const stamp = JSON.stringify([dir, nodeId, segments, snapshots, last]);
    if (this.#last?.stamp !== stamp) {
      const log = readMetadataLog(this.#disk, directory);
      checkAdmission(log.replay, dir, nodeId);
      this.#last = { stamp, log };
    }
    return this.#last.log;
  }

  /** Hands the log over to a caller that may change it. */
  take(directory: string, nodeId: number): LoadedLog {
    const log = this.admit(directory, nodeId);
    this.#last = undefined;
    return log;
  }
}
