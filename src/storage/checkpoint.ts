import { formatCheckpoint, parseCheckpoint } from '../log/checkpoint-format.ts';
import { readFile, replaceFile, writeFile } from '../platform/files.ts';
import type { Machine } from '../platform/machine.ts';
import { coalesce } from '../platform/semaphore.ts';
import { folderNameOf, type PartitionName } from './folder-names.ts';

export const OFFSET_ROW = /^(\S+)\s+(\d+)\s+(-?\d{1,16})$/;

export type CheckpointRow = readonly [topic: string, partition: number, offset: number];

/** One of a directory's files of offsets by partition. It is rewritten only when it would change. */
export class Checkpoint {
  /** Resolves once the file holds the rows as they stood at the call, or later ones. */
  readonly save = coalesce(() => this.#write());
  readonly #machine: Machine;
  readonly #path: string;
  readonly #rows: () => CheckpointRow[];
  #saved = new Map<string, number>();
  /** The file may hold anything: it is damaged, or a write of it has begun and not ended well. */
  #isInDoubt = false;

  constructor(machine: Machine, path: string, rows: () => CheckpointRow[]) {
    this.#machine = machine;
    this.#path = path;
    this.#rows = rows;
  }

  load(): void {
    const { disk, logger } = this.#machine;
    const bytes = readFile(disk, this.#path);
    if (!bytes) {
      writeFile(disk, this.#path, '');
      return;
    }
    const rows = parseCheckpoint(bytes, OFFSET_ROW);
    this.#isInDoubt = !rows;
    if (!rows) logger.warn(`${this.#path} is damaged. It is taken to be empty, and written anew.`);
    for (const [topic, partition, offset] of rows ?? []) this.#saved.set(`${topic}-${partition}`, Number(offset));
  }

  savedOffsetOf(name: PartitionName): number | undefined {
    return this.#saved.get(folderNameOf(name));
  }

  mayMention(name: PartitionName): boolean {
    return this.#isInDoubt || this.#saved.has(folderNameOf(name));
  }

  async #write(): Promise<void> {
    const rows = this.#rows();
    const offsets = new Map(rows.map(([topic, partition, offset]) => [`${topic}-${partition}`, offset]));
    const isSame =
      offsets.size === this.#saved.size && [...offsets].every(([name, offset]) => this.#saved.get(name) === offset);
    if (isSame && !this.#isInDoubt) return;
    this.#isInDoubt = true;
    await replaceFile(this.#machine.disk, this.#path, formatCheckpoint(rows));
    this.#saved = offsets;
    this.#isInDoubt = false;
  }
}
