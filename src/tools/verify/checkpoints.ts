import type { Disk } from '../../platform/disk/disk.ts';
import { formatCheckpoint } from '../../storage/format/checkpoint-format.ts';
import { type CheckpointRow, formatOffsets, parseOffsets } from '../../storage/manager/checkpoint.ts';
import { readSavedOffsets } from '../../storage/manager/saved-offsets.ts';
import { type Check, readSmallFile, wrongFile } from './context.ts';
import type { PartitionReport } from './report.ts';

const KINDS = ['recovery-point', 'replication', 'log-start', 'cleaner'] as const;
type Kind = (typeof KINDS)[number];

/** A log directory's four files of offsets by partition. */
export class Checkpoints {
  /** As the broker will believe them. */
  readonly savedOffsetsOf: ReturnType<typeof readSavedOffsets>;
  readonly #directory: string;
  /** By the name of each partition's directory. Undefined for a damaged file. */
  readonly #offsets = new Map<Kind, Map<string, number> | undefined>();
  /** A repair keeps a file's checksum, or the directory would pass for one that another program wrote last. */
  readonly #sealed = new Set<Kind>();

  constructor(disk: Disk, directory: string) {
    this.#directory = directory;
    this.savedOffsetsOf = readSavedOffsets(disk, directory, readSmallFile);
    for (const kind of KINDS) {
      const file = parseOffsets(readSmallFile(disk, this.#pathOf(kind)) ?? Buffer.alloc(0));
      if (file?.isSealed) this.#sealed.add(kind);
      const offsets = file?.rows.map(([topic, partition, offset]) => [`${topic}-${partition}`, offset] as const);
      this.#offsets.set(kind, offsets && new Map(offsets));
    }
  }

  offsetOf(kind: Kind, name: string): number | undefined {
    return this.#offsets.get(kind)?.get(name);
  }

  /** The partitions that have synced records. */
  names(): string[] {
    return [...(this.#offsets.get('recovery-point') ?? [])].flatMap(([name, offset]) => (offset > 0 ? name : []));
  }

  check(check: Check, partitions: readonly PartitionReport[], stoppedCleanly: boolean): void {
    for (const [kind, offsets] of this.#offsets) {
      const path = this.#pathOf(kind);
      if (!offsets) {
        wrongFile(check, { severity: 'problem', kind: 'checkpoint', path, message: 'the file is damaged' }, () => {
          this.#offsets.set(kind, new Map());
          return formatCheckpoint([]);
        });
        continue;
      }
      const beyond = partitions.filter(({ name, endOffset }) => (offsets.get(name) ?? 0) > endOffset);
      const [first] = beyond;
      // After a loss of power, a start beyond the end rightly says that all the records were deleted.
      if (!first || (kind === 'log-start' && !stoppedCleanly)) continue;
      const more = beyond.length > 1 ? `, and likewise for ${beyond.length - 1} more` : '';
      const message = `it has offset ${offsets.get(first.name)} for ${first.name}, whose log ends at ${first.endOffset}${more}`;
      wrongFile(check, { severity: stoppedCleanly ? 'problem' : 'notice', kind: 'checkpoint', path, message }, () => {
        for (const { name, endOffset } of beyond)
          offsets.set(name, kind === 'log-start' || kind === 'cleaner' ? 0 : endOffset);
        const rows = [...offsets].map(([name, offset]): CheckpointRow => {
          const dash = name.lastIndexOf('-');
          return [name.slice(0, dash), Number(name.slice(dash + 1)), offset];
        });
        return formatOffsets(rows, this.#sealed.has(kind));
      });
    }
  }

  #pathOf(kind: Kind): string {
    return `${this.#directory}/${kind}-offset-checkpoint`;
  }
}
