import { writeFile } from '../../platform/disk/files.ts';
import { pathOf } from '../format/file-names.ts';
import { encodeSnapshot } from '../format/producer-snapshot.ts';
import type { Log } from './log.ts';

/** The `.snapshot` files of a log: one for each segment's base, and one from the latest clean stop. */
export class Snapshots {
  readonly #log: Log;
  /** In rising order. */
  #offsets: number[];

  constructor(log: Log, offsets: number[]) {
    this.#log = log;
    this.#offsets = offsets;
  }

  /** Of the producers as they stand, at the log's end. The next flush syncs it. */
  take(endOffset: number): void {
    const { context, dir, producers, flusher } = this.#log;
    if (endOffset <= (this.#offsets.at(-1) ?? 0)) return;
    const path = pathOf(dir, endOffset, '.snapshot');
    try {
      writeFile(context.disk, path, encodeSnapshot(producers.all()));
    } catch (error) {
      context.disk.remove(path);
      throw error;
    }
    this.#offsets.push(endOffset);
    flusher.addPath(path);
  }

  /** Gives up those that are at no segment's base, but for the latest. Returns their offsets. */
  takeOrphans(): number[] {
    const { all } = this.#log.segments;
    const kept = new Set([...all.map((segment) => segment.baseOffset), this.#offsets.at(-1)]);
    const orphans = this.#offsets.filter((offset) => !kept.has(offset));
    this.#offsets = this.#offsets.filter((offset) => kept.has(offset));
    return orphans;
  }
}
