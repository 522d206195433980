import type { BatchHeader } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { MemoryIndexer } from '../../storage/format/indexer.ts';
import { FileWindow } from '../../storage/scan/file-window.ts';
import { type Check, type Surroundings, wrongFile } from './context.ts';
import { IndexCheck } from './index-check.ts';

const INDEX_WINDOW_BYTES = 64 * 1024;

/** Both indexes of a segment. Open them before the log, so that a running broker cannot put them ahead of it. */
export class SegmentIndexes {
  readonly #check: Check;
  readonly #indexes: {
    format: IndexFormat;
    path: string;
    file?: FileWindow;
    check?: IndexCheck;
    fault?: string | undefined;
  }[];
  readonly #baseOffset: number;
  readonly #rebuilt: MemoryIndexer | undefined;
  #nextOffset: number;

  constructor(check: Check, { dir, indexIntervalBytes }: Surroundings, baseOffset: number) {
    this.#check = check;
    this.#baseOffset = this.#nextOffset = baseOffset;
    this.#indexes = [OFFSET_INDEX, TIME_INDEX].map((format) => ({
      format,
      path: pathOf(dir, baseOffset, format.kind),
    }));
    this.#rebuilt = check.repair && new MemoryIndexer(baseOffset, indexIntervalBytes);
  }

  open(): void {
    const { disk } = this.#check;
    for (const index of this.#indexes.filter(({ path }) => disk.stat(path))) {
      index.file = new FileWindow(disk.open(index.path, 'read'), index.path, INDEX_WINDOW_BYTES);
      index.check = new IndexCheck(index.file, index.format, this.#baseOffset);
    }
  }

  add(header: BatchHeader, position: number): void {
    for (const { check } of this.#indexes) check?.add(header, position, this.#nextOffset);
    this.#rebuilt?.add(header, position);
    this.#nextOffset = header.lastOffset + 1;
  }

  /** Returns whether they tell of batches after the segment's last. */
  finish(isSealed: boolean): boolean {
    for (const index of this.#indexes) index.fault = index.check?.finish(this.#nextOffset, isSealed);
    return this.#indexes.some(({ check }) => check?.pointsBeyondEnd);
  }

  report(isFlushed: boolean): void {
    const rebuilt = this.#rebuilt?.finish();
    const [offsets] = this.#indexes;
    // An empty one, as a salvage leaves, gives right answers, but slowly.
    if (offsets?.file?.sizeBytes === 0 && rebuilt?.offsetIndex.length) offsets.fault = 'it is empty';
    this.close();
    for (const { format, path, check, fault } of this.#indexes) {
      // Kafka makes an index on first use.
      const message = check ? fault : this.#nextOffset > this.#baseOffset && 'it is missing';
      if (!message) continue;
      const finding = { severity: check && isFlushed ? 'problem' : 'notice', kind: 'index', path, message } as const;
      wrongFile(this.#check, finding, () => (format === OFFSET_INDEX ? rebuilt?.offsetIndex : rebuilt?.timeIndex));
    }
  }

  close(): void {
    for (const index of this.#indexes) {
      index.file?.close();
      delete index.file;
    }
  }
}
