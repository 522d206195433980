// A batch's base offset is outside its checksum. The indexes and the producers' snapshot were written from the batch
// when it was sound, so they can tell where it belongs. They are read only for a batch that has room to be elsewhere.
import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile, withFile } from '../../platform/disk/files.ts';
import { codeOf } from '../../platform/errors.ts';
import { type BatchHeader, MAGIC } from '../../record/header.ts';
import { EPOCH_FILE, EpochHistory, parseEpochs } from '../format/epochs.ts';
import { type FileStage, pathOf } from '../format/file-names.ts';
import { Entries, floorSlot, type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../format/index-format.ts';
import { decodeSnapshot, type Producer } from '../format/producer-snapshot.ts';
import { type LocatedBatch, type OffsetInterval, offsetCountOf, type SegmentBounds } from './bounds.ts';

const PAGE_ENTRIES = 512;
/** The offsets that a batch could have hold no index entries but its own and its neighbours', barring damage. */
const MAX_ENTRIES_IN_ROOM = 4;

/** Searches an index by offset, reading a page at a time. It holds no file open. */
class IndexPages {
  readonly #disk: ReadableDisk;
  readonly #path: string;
  readonly #format: IndexFormat;
  readonly #count: number;
  #page: { firstSlot: number; entries: Entries } | undefined;
  /** Where the latest search ended. Batches are asked about in order. */
  #slot = 0;

  constructor(disk: ReadableDisk, path: string, format: IndexFormat) {
    this.#disk = disk;
    this.#path = path;
    this.#format = format;
    this.#count = Math.floor((disk.stat(path)?.sizeBytes ?? 0) / format.entryBytes);
  }

  /** The relative offset, from `first` and below `limit`, of the entry that has this position or time. */
  find(value: number, first: number, limit: number): number | undefined {
    const offsetAt = (slot: number): number => (slot < 0 ? -Infinity : this.#entryAt(slot)[0]);
    if (offsetAt(this.#slot) < first) this.#slot++;
    if (offsetAt(this.#slot) < first || offsetAt(this.#slot - 1) >= first) {
      this.#slot = floorSlot({ count: this.#count, keyAt: offsetAt }, first - 1) + 1;
    }
    for (let slot = this.#slot; slot < this.#slot + MAX_ENTRIES_IN_ROOM; slot++) {
      const [offset, own] = this.#entryAt(slot);
      if (offset >= limit) break;
      if (offset >= first && own === value) return offset;
    }
    return undefined;
  }

  /** Padding, and what lies beyond the file, sort last. */
  #entryAt(slot: number): [offset: number, value: number] {
    if (slot >= this.#count) return [Infinity, 0];
    const firstSlot = slot - (slot % PAGE_ENTRIES);
    if (this.#page?.firstSlot !== firstSlot) this.#page = { firstSlot, entries: this.#read(firstSlot) };
    const { entries } = this.#page;
    const [key, value] = [entries.keyAt(slot - firstSlot), entries.valueAt(slot - firstSlot)];
    if (key === 0 && value === 0) return [Infinity, 0];
    return this.#format === OFFSET_INDEX ? [key, value] : [value, key];
  }

  #read(firstSlot: number): Entries {
    const { entryBytes } = this.#format;
    const bytes = Buffer.alloc(Math.min(PAGE_ENTRIES, this.#count - firstSlot) * entryBytes);
    try {
      withFile(this.#disk, this.#path, 'read', (file) => file.read(bytes, firstSlot * entryBytes));
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') throw error;
    }
    return new Entries(this.#format, bytes);
  }
}

/** What the files beside a segment say of its batches' last offsets. Any of them may be missing or damaged. */
export class DerivedFiles {
  readonly #disk: ReadableDisk;
  readonly #dir: string;
  readonly #bounds: SegmentBounds;
  readonly #stage: FileStage | undefined;
  #offsets: IndexPages | undefined;
  #times: IndexPages | undefined;
  #producers: Producer[] | undefined;
  #epochs: EpochHistory | undefined;

  constructor(disk: ReadableDisk, dir: string, bounds: SegmentBounds, stage?: FileStage) {
    this.#disk = disk;
    this.#dir = dir;
    this.#bounds = bounds;
    this.#stage = stage;
  }

  /** A batch's leader epoch is outside its checksum too. The file may lag behind the log. */
  get epochs(): EpochHistory {
    this.#epochs ??= new EpochHistory(parseEpochs(readFile(this.#disk, `${this.#dir}/${EPOCH_FILE}`)));
    return this.#epochs;
  }

  /** One index is as likely to be wrong as the batch is, so it takes two files to overrule a batch that is in order. */
  agreedLastOffset({ position, header }: LocatedBatch, room: OffsetInterval): number | undefined {
    const indexed = this.#inOffsetIndex(position, header, room);
    if (indexed === undefined || indexed === header.lastOffset) return indexed;
    return indexed === this.#inTimeIndex(header, room) || indexed === this.#inSnapshot(header) ? indexed : undefined;
  }

  /** Gives every last offset in `room` that a file names. A batch must be known to be wrong before one is believed. */
  lastOffsets({ position, header }: LocatedBatch, room: OffsetInterval): number[] {
    // Some releases of Kafka put the offset of a record within the batch in the time index.
    const timed = offsetCountOf(header) === 1 ? this.#inTimeIndex(header, room) : undefined;
    const said = [this.#inOffsetIndex(position, header, room), timed, this.#inSnapshot(header)];
    const fits = (offset: number): boolean => offset >= room.first + offsetCountOf(header) - 1 && offset < room.limit;
    return [...new Set(said.filter((offset) => offset !== undefined).filter(fits))];
  }

  #inOffsetIndex(position: number, header: BatchHeader, room: OffsetInterval): number | undefined {
    this.#offsets ??= this.#open(OFFSET_INDEX);
    return this.#find(this.#offsets, position, header, room);
  }

  #inTimeIndex(header: BatchHeader, room: OffsetInterval): number | undefined {
    this.#times ??= this.#open(TIME_INDEX);
    return this.#find(this.#times, header.maxTimestamp, header, room);
  }

  #find(index: IndexPages, value: number, header: BatchHeader, { first, limit }: OffsetInterval): number | undefined {
    // The releases that wrote formats v0 and v1 indexed the first offset of a compressed message.
    if (header.magic !== MAGIC) return undefined;
    const { baseOffset } = this.#bounds;
    const found = index.find(value, first + offsetCountOf(header) - 1 - baseOffset, limit - baseOffset);
    return found === undefined ? undefined : baseOffset + found;
  }

  #open(format: IndexFormat): IndexPages {
    return new IndexPages(this.#disk, pathOf(this.#dir, this.#bounds.baseOffset, format.kind, this.#stage), format);
  }

  /** The snapshot at the segment's end has each producer's latest batch, under a checksum. */
  #inSnapshot(header: BatchHeader): number | undefined {
    const { endOffset, flushedOffset } = this.#bounds;
    const offset = endOffset < Infinity ? endOffset : flushedOffset;
    if (header.producerId < 0 || header.baseSequence < 0 || offset === undefined) return undefined;
    this.#producers ??= decodeSnapshot(readFile(this.#disk, pathOf(this.#dir, offset, '.snapshot'))) ?? [];
    const producer = this.#producers.find(
      ({ id, epoch }) => id === header.producerId && epoch === header.producerEpoch,
    );
    return producer?.batches.find(
      ({ lastSequence }) => lastSequence === header.baseSequence + offsetCountOf(header) - 1,
    )?.lastOffset;
  }
}
