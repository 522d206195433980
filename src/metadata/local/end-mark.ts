// A metadata log that has lost its end reads as a whole but older one, with old retention, revoked ACLs and without the
// newest topics. So an empty file `klamm-metadata.OFFSET` says how far it has gone. It lies beside the directory, which
// may itself be put back from a backup.
//
// It is renamed once a change is synced, so it may say too little, but never too much. Kafka and earlier releases
// ignore it, and only make the log longer.
import type { Disk } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { metadataDir } from './metadata-dir.ts';

const MARK = /^klamm-metadata\.(\d{1,16})$/;

export interface EndMark {
  readonly path: string;
  readonly offset: number;
}

/** Highest first. There are several where an old copy has been laid over the directory. */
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

/** For a directory whose metadata log begins again, or leaves. The caller syncs the directory. */
export function removeEndMarks(disk: Disk, directory: string): void {
  for (const { path } of listEndMarks(disk, directory)) disk.remove(path);
}

export function lostEnd(directory: string, endOffset: number, mark: EndMark): KlammError {
  return new KlammError(
    'KLAMM_METADATA_DAMAGED',
    `${metadataDir(directory)} ends at offset ${endOffset}, but had reached ${mark.offset}, so it lacks the latest changes to topics, configs, users or ACLs. Nothing was changed. Put the whole directory back. To go on without those changes, delete ${mark.path}, start with klamm.deletion.hold=true, and make them again.`,
  );
}
