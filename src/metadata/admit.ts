import type { Disk } from '../platform/disk/disk.ts';
import { pathOf } from '../storage/format/file-names.ts';
import { checkAdmission } from './local/admission.ts';
import type { LoadedLog } from './local/load.ts';
import { listDir, metadataDir } from './local/metadata-dir.ts';
import { readMetadataLog } from './read-image.ts';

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

  /** The caller may change the result. */
  take(directory: string, nodeId: number): LoadedLog {
    const log = this.admit(directory, nodeId);
    this.#last = undefined;
    return log;
  }
}
