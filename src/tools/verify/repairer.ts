// Every change is one rename of a file that is whole and synced, and comes after a synced copy of what it replaces.
// So a crash leaves each file as it was or as it should be, and the repair can be run again.
//
// Kafka ignores directories inside a partition's directory, and files in a log directory, but stops at a strange
// directory there. So a partition's originals go to its `set-aside`, and those of checkpoints lie beside them.
import { basename, dirname } from 'node:path';
import type { Disk, File } from '../../platform/disk/disk.ts';
import { withFile } from '../../platform/disk/files.ts';
import { setAsideDir } from '../../storage/recovery/set-aside.ts';
import { isAllZero, withWindow } from '../../storage/scan/file-window.ts';
import { MAX_LISTED, type Repair, type RepairStep, type VerifyReport } from './report.ts';

export class Repairer {
  readonly done: NonNullable<VerifyReport['repair']> = { count: 0, lostOffsetCount: 0, actions: [] };
  readonly #disk: Disk;
  #listedWithoutLoss = 0;

  constructor(disk: Disk) {
    this.#disk = disk;
  }

  note(repair: Repair): void {
    const { lostOffsets } = repair;
    this.done.count++;
    if (lostOffsets) this.done.lostOffsetCount += lostOffsets.last - lostOffsets.first + 1;
    const hasRoom = lostOffsets ? this.done.actions.length < 2 * MAX_LISTED : this.#listedWithoutLoss++ < MAX_LISTED;
    if (hasRoom) this.done.actions.push(repair);
  }

  readonly repair: RepairStep = (path, content, cause) => {
    const original = this.keep(path);
    if (content === undefined) {
      this.#disk.remove(path);
      this.#disk.sync(dirname(path));
    } else this.replace(path, (file) => file.write([Buffer.from(content)], 0));
    this.note({
      path,
      message: `${content === undefined ? 'removed' : 'written anew'}: ${cause}`,
      ...(original && { original }),
    });
  };

  /** Copies a file, unless it is missing or empty, and returns where to. */
  keep(path: string): string | undefined {
    const disk = this.#disk;
    if (!disk.stat(path)?.sizeBytes) return undefined;
    const stem = this.#besides(path);
    let kept = `${stem}.original`;
    for (let copy = 2; disk.stat(kept); copy++) kept = `${stem}.${copy}.original`;
    this.#install(`${stem}.partial`, kept, (copy) =>
      withWindow(disk, path, (file) => {
        let position = 0;
        for (const chunk of file.chunks(0, file.sizeBytes)) {
          if (!isAllZero(chunk)) copy.write([chunk], position);
          position += chunk.length;
        }
        copy.truncate(position);
      }),
    );
    return kept;
  }

  /** `modifiedMs` matters for a segment without timestamps, which retention ages by its file. */
  replace(path: string, fill: (file: File) => void, modifiedMs?: number): void {
    this.#install(`${this.#besides(path)}.partial`, path, fill, modifiedMs);
  }

  #besides(path: string): string {
    if (path.endsWith('-offset-checkpoint')) return path;
    const dir = setAsideDir(dirname(path));
    this.#disk.makeDirectory(dir);
    this.#disk.sync(dirname(path));
    return `${dir}/${basename(path)}`;
  }

  #install(temporary: string, path: string, fill: (file: File) => void, modifiedMs?: number): void {
    const disk = this.#disk;
    try {
      withFile(disk, temporary, 'replace', fill);
      if (modifiedMs !== undefined) disk.setModified(temporary, modifiedMs);
      disk.sync(temporary);
      disk.rename(temporary, path);
    } catch (error) {
      disk.remove(temporary);
      throw error;
    }
    for (const dir of new Set([dirname(path), dirname(temporary)])) disk.sync(dir);
  }
}
