// One log has many right indexes: Kafka's versions, restarts and `index.interval.bytes` all choose other entries. So
// each entry is compared with the batches, and an index is wrong only if a lookup in it could be.

import { readInt64 } from '../../platform/bytes.ts';
import { type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { MemoryIndexer } from '../../storage/format/indexer.ts';
import { FileWindow, isAllZero } from '../../storage/scan/file-window.ts';
import { type Check, type PartitionContext, wrongFile } from './report.ts';

interface Entry {
  offset: number;
  /** A position, or a timestamp. */
  value: number;
}

/** Checks one index against a segment's batches, which it must be given in order. */
class IndexCheck {
  /** An entry tells of a batch after the segment's last. */
  pointsBeyondEnd = false;
  readonly #file: FileWindow;
  readonly #format: IndexFormat;
  readonly #baseOffset: number;
  #fault: string | undefined;
  #at = 0;
  #entry: Entry | undefined;
  #previous: Entry | undefined;
  #maxTimestamp = NO_TIMESTAMP;

  constructor(file: FileWindow, format: IndexFormat, baseOffset: number) {
    this.#file = file;
    this.#format = format;
    this.#baseOffset = baseOffset;
    this.#read();
  }

  add(header: BatchHeader, position: number, firstOffset: number): void {
    for (let entry = this.#entry; entry && !this.#fault; entry = this.#entry) {
      if (this.#format === OFFSET_INDEX) {
        if (entry.value > position) break;
        // Older Kafkas name the last offset of all the batches that they appended at once.
        if (entry.value < position || entry.offset < firstOffset || (this.#previous?.offset ?? -1) >= firstOffset) {
          this.#fault = `offset ${entry.offset} is not at byte ${entry.value}`;
        }
      } else {
        if (entry.offset > header.lastOffset) break;
        if (entry.value !== header.maxTimestamp || entry.value < this.#maxTimestamp || entry.offset < firstOffset) {
          this.#fault = `time ${entry.value} is not first reached at offset ${entry.offset}`;
        } else if (entry.value <= (this.#previous?.value ?? -Infinity)) this.#fault = 'its times do not rise';
      }
      this.#previous = entry;
      this.#at += this.#format.entryBytes;
      this.#read();
    }
    this.#maxTimestamp = Math.max(this.#maxTimestamp, header.maxTimestamp);
  }

  /** What is wrong, if anything. An index that is not sealed may be padded, and may lack its closing entry. */
  finish(endOffset: number, isSealed: boolean): string | undefined {
    if (this.#fault) return this.#fault;
    const stray = this.#entry ?? (this.#previous && this.#previous.offset >= endOffset ? this.#previous : undefined);
    // An entry with the time of a batch that is there has only a wrong offset.
    const reached = this.#format === OFFSET_INDEX ? -1 : this.#maxTimestamp;
    this.pointsBeyondEnd = this.#entry !== undefined && this.#entry.offset >= endOffset && this.#entry.value > reached;
    if (stray) return `it has an entry for offset ${stray.offset}, which matches no batch`;
    const { sizeBytes } = this.#file;
    if (!this.#file.isZero(this.#at, sizeBytes)) return `its bytes from ${this.#at} on are no entries`;
    if (!isSealed) return undefined;
    // A first record stamped 0 has an entry of nothing but zeros.
    const isZeroEntry = this.#at === 0 && this.#maxTimestamp === 0 && sizeBytes === this.#format.entryBytes;
    if (isZeroEntry && this.#format !== OFFSET_INDEX) return undefined;
    if (this.#at < sizeBytes) return 'it is padded with zeros, which Kafka would take for entries';
    const lacksEnd = this.#format !== OFFSET_INDEX && this.#maxTimestamp > (this.#previous?.value ?? NO_TIMESTAMP);
    return lacksEnd ? `it lacks the segment's largest time, ${this.#maxTimestamp}, which retention goes by` : undefined;
  }

  #read(): void {
    const { entryBytes } = this.#format;
    const bytes = this.#file.view(this.#at, entryBytes);
    this.#entry = undefined;
    if (bytes.length < entryBytes) return;
    if (isAllZero(bytes)) {
      if (this.#at > 0 || isAllZero(this.#file.view(entryBytes, entryBytes))) return;
    }
    this.#entry =
      this.#format === OFFSET_INDEX
        ? { offset: this.#baseOffset + bytes.readInt32BE(0), value: bytes.readInt32BE(4) }
        : { offset: this.#baseOffset + bytes.readInt32BE(8), value: readInt64(bytes, 0) };
  }
}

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

  constructor(check: Check, { dir, indexIntervalBytes }: PartitionContext, baseOffset: number) {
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

  /** Returns whether an index has entries for batches after the segment's last. */
  finish(isSealed: boolean): boolean {
    for (const index of this.#indexes) index.fault = index.check?.finish(this.#nextOffset, isSealed);
    return this.#indexes.some(({ check }) => check?.pointsBeyondEnd);
  }

  report(isFlushed: boolean): void {
    const rebuilt = this.#rebuilt?.finish();
    const [offsets] = this.#indexes;
    // A salvage leaves an empty index, which makes lookups slow though not wrong.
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
