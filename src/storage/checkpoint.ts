import { formatCheckpoint, parseCheckpoint } from '../log/checkpoint-format.ts';
import { readFile, replaceFile, writeFile } from '../platform/files.ts';
import type { Machine } from '../platform/machine.ts';
import { coalesce } from '../platform/semaphore.ts';
import type { PartitionName } from './folder-names.ts';

export const OFFSET_ROW = /^(\S+)\s+(\d+)\s+(-?\d{1,16})$/;

export type CheckpointRow = readonly [topic: string, partition: number, offset: number];

/** One of a directory's files of offsets by partition. It is rewritten only when it would change. */
export class Checkpoint {
  /** Resolves once the file holds the rows as they stood at the call, or later ones. */
  readonly save = coalesce(() => this.#write());
  readonly #machine: Machine;
  readonly #path: string;
  readonly #rows: () => CheckpointRow[];
  /** By topic and then partition, so that an idle broker compares its rows without making a name for each. */
  #saved = new Map<string, Map<number, number>>();
  #savedCount = 0;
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
    this.#note((rows ?? []).map(([topic = '', partition, offset]) => [topic, Number(partition), Number(offset)]));
  }

  savedOffsetOf({ topic, partition }: PartitionName): number | undefined {
    return this.#saved.get(topic)?.get(partition);
  }

  mayMention(name: PartitionName): boolean {
    return this.#isInDoubt || this.savedOffsetOf(name) !== undefined;
  }

  async #write(): Promise<void> {
    const rows = this.#rows();
    const isSame =
      rows.length === this.#savedCount && rows.every((row) => this.#saved.get(row[0])?.get(row[1]) === row[2]);
    if (isSame && !this.#isInDoubt) return;
    this.#isInDoubt = true;
    await replaceFile(this.#machine.disk, this.#path, formatCheckpoint(rows));
    this.#note(rows);
    this.#isInDoubt = false;
  }

  #note(rows: readonly CheckpointRow[]): void {
    this.#saved = new Map();
    this.#savedCount = rows.length;
    for (const [topic, partition, offset] of rows) {
      this.#saved.set(topic, (this.#saved.get(topic) ?? new Map<number, number>()).set(partition, offset));
    }
  }
}
