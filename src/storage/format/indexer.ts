import { type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import { Entries, OFFSET_INDEX, TIME_INDEX } from './index-format.ts';

interface EntrySink {
  append(key: number, value: number): void;
}

/** Decides which batches get index entries, exactly as Kafka does. */
export class Indexer<Sink extends EntrySink = EntrySink> {
  readonly offsets: Sink;
  readonly times: Sink;
  maxTimestamp: number;
  readonly #baseOffset: number;
  readonly #intervalBytes: number;
  #offsetOfMaxTimestamp = 0;
  #lastIndexedTimestamp: number;
  #bytesSinceEntry = 0;

  /** `maxTimestamp` is the timestamp of the last entry that `times` already has. */
  constructor(baseOffset: number, intervalBytes: number, offsets: Sink, times: Sink, maxTimestamp: number) {
    this.#baseOffset = baseOffset;
    this.#intervalBytes = intervalBytes;
    this.offsets = offsets;
    this.times = times;
    this.maxTimestamp = maxTimestamp;
    this.#lastIndexedTimestamp = maxTimestamp;
  }

  add(header: BatchHeader, position: number): void {
    if (header.maxTimestamp > this.maxTimestamp) {
      this.maxTimestamp = header.maxTimestamp;
      this.#offsetOfMaxTimestamp = header.lastOffset;
    }
    if (this.#bytesSinceEntry > this.#intervalBytes) {
      this.offsets.append(header.lastOffset - this.#baseOffset, position);
      this.addTimeEntry();
      this.#bytesSinceEntry = 0;
    }
    this.#bytesSinceEntry += header.sizeBytes;
  }

  /** A segment must end with this call too, since readers take its largest timestamp from the last entry. */
  addTimeEntry(): void {
    if (this.maxTimestamp <= this.#lastIndexedTimestamp) return;
    this.times.append(this.maxTimestamp, this.#offsetOfMaxTimestamp - this.#baseOffset);
    this.#lastIndexedTimestamp = this.maxTimestamp;
  }
}

/** Builds a segment's two indexes in memory, from nothing or onward from one of their entries. */
export class MemoryIndexer extends Indexer<Entries> {
  constructor(
    baseOffset: number,
    intervalBytes: number,
    offsets: Entries = new Entries(OFFSET_INDEX),
    times: Entries = new Entries(TIME_INDEX),
  ) {
    super(baseOffset, intervalBytes, offsets, times, times.count > 0 ? times.keyAt(times.count - 1) : NO_TIMESTAMP);
  }

  finish(): { offsetIndex: Buffer; timeIndex: Buffer } {
    this.addTimeEntry();
    return { offsetIndex: this.offsets.bytes(), timeIndex: this.times.bytes() };
  }
}
