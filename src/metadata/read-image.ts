import type { Disk } from '../platform/disk/disk.ts';
import { codeOf } from '../platform/errors.ts';
import type { MetadataImage } from './image.ts';
import { checkLevel } from './local/admission.ts';
import { type LoadedLog, loadDirectory } from './local/load.ts';
import { listDir, metadataDir } from './local/metadata-dir.ts';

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
