// A file that a command writes for its user. It grows under another name, so a crash leaves only `NAME.PID.partial`.
import fs from 'node:fs';
import { dirname } from 'node:path';
import { assert, codeOf, KlammError, messageOf } from '../errors.ts';
import type { File } from './disk.ts';
import { nodeDisk } from './node-disk.ts';

const CAUSES: Readonly<Record<string, string>> = {
  ENOENT: 'its directory does not exist',
  EACCES: 'this user may not write there',
  ENOSPC: 'the disk is full',
};

export class NewFile {
  sizeBytes = 0;
  readonly #path: string;
  readonly #partialPath: string;
  readonly #mayReplace: boolean;
  #file: File | undefined;

  constructor(path: string, mayReplace: boolean) {
    this.#path = path;
    this.#partialPath = `${path}.${process.pid}.partial`;
    this.#mayReplace = mayReplace;
    this.#explaining(() => {
      this.#checkPlace();
      this.#file = nodeDisk.open(this.#partialPath, 'replace');
    });
  }

  append(bytes: Uint8Array): void {
    const file = this.#file;
    assert(file, 'a file is written only while it is open');
    if (bytes.length > 0) this.#explaining(() => file.write([bytes], this.sizeBytes));
    this.sizeBytes += bytes.length;
  }

  /** Gives the whole file its name, durably. */
  publish(): void {
    this.#explaining(() => {
      this.#file?.sync();
      this.#close();
      this.#checkPlace();
      nodeDisk.rename(this.#partialPath, this.#path);
      nodeDisk.sync(dirname(this.#path));
    });
  }

  /** After `publish`, this does nothing. */
  discard(): void {
    this.#close();
    nodeDisk.remove(this.#partialPath);
  }

  #close(): void {
    const file = this.#file;
    this.#file = undefined;
    file?.close();
  }

  /** A rename would replace a link or a device, such as /dev/stdout, and not write to it. */
  #checkPlace(): void {
    const found = fs.lstatSync(this.#path, { throwIfNoEntry: false });
    if (found && !found.isFile()) throw new Error('it exists, and is not a plain file');
    if (found && !this.#mayReplace) throw new Error('it exists. Add --overwrite to replace it');
  }

  #explaining(work: () => void): void {
    try {
      work();
    } catch (error) {
      const cause = CAUSES[codeOf(error) ?? ''] ?? messageOf(error);
      throw new KlammError('KLAMM_UNWRITABLE_FILE', `Cannot write ${this.#path}: ${cause}.`);
    }
  }
}
