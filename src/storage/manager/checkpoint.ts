import { crc32c } from '../../platform/crc32c.ts';
import { readFile, replaceFile, writeFile } from '../../platform/disk/files.ts';
import type { Machine } from '../../platform/machine.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { formatCheckpoint, parseCheckpoint } from '../format/checkpoint-format.ts';
import type { PartitionName } from '../format/file-names.ts';

const OFFSET_ROW = /^(\S+)\s+(\d+)\s+(-?\d{1,16})$/;

export type CheckpointRow = readonly [topic: string, partition: number, offset: number];

/**
 * A last row under this name holds the checksum of the others. No topic has this name, so Kafka ignores and drops it.
 */
const SEAL = 'klamm:crc32c';

function checksumOf(rows: readonly CheckpointRow[]): number {
  const bytes = Buffer.from(formatCheckpoint(rows));
  return crc32c(bytes, 0, bytes.length) >>> 0;
}

export function formatOffsets(rows: readonly CheckpointRow[], isSealed: boolean): string {
  return formatCheckpoint(isSealed && rows.length > 0 ? [...rows, [SEAL, 0, checksumOf(rows)]] : rows);
}

/** Returns undefined if the file is damaged. */
export function parseOffsets(bytes: Buffer): { rows: CheckpointRow[]; isSealed: boolean } | undefined {
  const rows = parseCheckpoint(bytes, OFFSET_ROW)?.map(
    ([topic = '', partition, offset]): CheckpointRow => [topic, Number(partition), Number(offset)],
  );
  if (rows?.at(-1)?.[0] !== SEAL) return rows && { rows, isSealed: false };
  const seal = rows.pop();
  return seal?.[2] === checksumOf(rows) ? { rows, isSealed: true } : undefined;
}

/** A log's row in a checkpoint. */
export interface SavedOffset {
  readonly offset: number | undefined;
  /** The file has Klamm's checksum. Kafka writes none. */
  readonly isSealed: boolean;
}

interface CheckpointOptions {
  /** The file gets a checksum. */
  readonly seals?: boolean;
  /** This saves whatever must be on the disk before the checkpoint. */
  readonly before?: () => Promise<void>;
}

/** One of a directory's files of offsets by partition. It is rewritten only when it would change. */
export class Checkpoint {
  /** Resolves once the file holds the rows as they stood at the call, or later ones. */
  readonly save = coalesce(() => this.#write());
  readonly #machine: Machine;
  readonly #path: string;
  readonly #rows: () => CheckpointRow[];
  /** The maps are by topic and then partition, so that an idle broker compares rows without making a name for each. */
  #saved = new Map<string, Map<number, number>>();
  #savedCount = 0;
  #isSealed = false;
  readonly #options: CheckpointOptions;
  /** The file may hold anything: it is damaged, or a write of it has begun and not ended well. */
  #isInDoubt = false;

  constructor(machine: Machine, path: string, rows: () => CheckpointRow[], options: CheckpointOptions = {}) {
    this.#options = options;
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
    const file = parseOffsets(bytes);
    this.#isInDoubt = !file;
    this.#isSealed = file?.isSealed ?? false;
    if (!file) logger.warn(`${this.#path} is damaged. It is taken to be empty, and written anew.`);
    this.#note(file?.rows ?? []);
  }

  savedOffsetOf({ topic, partition }: PartitionName): number | undefined {
    return this.#saved.get(topic)?.get(partition);
  }

  rowOf(name: PartitionName): SavedOffset {
    return { offset: this.savedOffsetOf(name), isSealed: this.#isSealed };
  }

  mayMention(name: PartitionName): boolean {
    return this.#isInDoubt || this.savedOffsetOf(name) !== undefined;
  }

  async #write(): Promise<void> {
    await this.#options.before?.();
    const rows = this.#rows();
    const seals = this.#options.seals === true && rows.length > 0;
    const isSame =
      rows.length === this.#savedCount && rows.every((row) => this.#saved.get(row[0])?.get(row[1]) === row[2]);
    if (isSame && !this.#isInDoubt && seals === this.#isSealed) return;
    this.#isInDoubt = true;
    await replaceFile(this.#machine.disk, this.#path, formatOffsets(rows, seals));
    this.#note(rows);
    this.#isSealed = seals;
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
