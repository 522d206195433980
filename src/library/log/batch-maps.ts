// A batch's checksum covers all of it, so finding one record among a thousand would mean reading a thousand. A batch's
// map divides it into parts, once it has passed its check, and keeps the value that the checksum had at the end of each.
// Later lookups read and check only the parts that they need. Maps are in memory, and hold no records.

import { crcOnward } from '../../platform/crc32c.ts';
import type { CachedFile } from '../../platform/disk/file-cache.ts';
import { KlammError } from '../../platform/errors.ts';
import { RecordCursor, timestampAt } from '../../record/cursor.ts';
import { At, Attribute, type BatchHeader, HEADER_BYTES, isLegacy, PREFIX_BYTES } from '../../record/header.ts';

const PART_BYTES = 4096;
const MIN_BATCH_BYTES = 2 * PART_BYTES;
/** For each log. This much describes about 1 GB of large batches. */
const MAX_HELD_BYTES = 16 << 20;
/** What a map takes besides its marks. */
const MAP_BYTES = 256;
/** A map costs about one more lookup, and in a log that is too large most are dropped before they are used. */
const MISSES_PER_REPLACEMENT = 16;
/** A compressed batch cannot be read in parts, and a transaction's may have to be hidden. */
const UNSUITED = Attribute.codec | Attribute.transactional | Attribute.control;

/** A mark describes its batch up to the end of a part. The first is at the end of the header. */
const Mark = { position: 0, checksum: 1, recordCount: 2, lastOffset: 3, maxTimestamp: 4 } as const;
const MARK_FIELDS = 5;

interface BatchMap {
  /** The header's bytes, as text, which is the smallest form for them. */
  readonly header: string;
  readonly marks: readonly number[];
  readonly home: Map<number, BatchMap>;
  readonly position: number;
}

/** One buffer serves all excerpts, since each is decoded at once. */
const window = Buffer.allocUnsafeSlow(64 * PART_BYTES);

const sizeOf = ({ marks }: BatchMap): number => MAP_BYTES + marks.length * Float64Array.BYTES_PER_ELEMENT;

/** Undefined if the batch is damaged. That is for its reader to report. */
function marksOf(batch: Buffer, header: BatchHeader): number[] | undefined {
  const marks: number[] = [];
  let [position, checksum, maxTimestamp]: [number, number, number] = [At.attributes, 0, -Infinity];
  const mark = (end: number, recordCount: number, lastOffset: number): void => {
    checksum = crcOnward('crc32c', checksum, batch.subarray(position, end));
    position = end;
    marks.push(position, checksum, recordCount, lastOffset, maxTimestamp);
  };
  mark(HEADER_BYTES, 0, header.baseOffset - 1);
  try {
    for (const cursor = new RecordCursor(batch, HEADER_BYTES, header.recordCount); cursor.next(); ) {
      maxTimestamp = Math.max(maxTimestamp, timestampAt(cursor, header));
      if (cursor.end - position >= PART_BYTES && cursor.end < batch.length)
        mark(cursor.end, cursor.index + 1, header.baseOffset + cursor.offsetDelta);
    }
  } catch (error) {
    if (error instanceof KlammError) return undefined;
    throw error;
  }
  mark(batch.length, header.recordCount, header.lastOffset);
  // The copy has no spare room.
  return checksum === batch.readUInt32BE(At.crc) ? marks.slice() : undefined;
}

/** The maps of one log. The oldest is dropped first. */
export class BatchMaps {
  readonly #byFile = new WeakMap<CachedFile, Map<number, BatchMap>>();
  readonly #held = new Set<BatchMap>();
  readonly #maxBytes: number;
  #heldBytes = 0;
  #missCount = 0;

  constructor(maxBytes = MAX_HELD_BYTES) {
    this.#maxBytes = maxBytes;
  }

  /** Takes a batch that a lookup has had to read whole. */
  note(file: CachedFile, position: number, batch: Buffer, header: BatchHeader): void {
    if (batch.length < MIN_BATCH_BYTES || header.recordCount < 2) return;
    if (header.attributes & UNSUITED || isLegacy(header.magic)) return;
    if (this.#heldBytes >= this.#maxBytes && ++this.#missCount % MISSES_PER_REPLACEMENT !== 0) return;
    const home = this.#byFile.get(file) ?? new Map<number, BatchMap>();
    const marks = home.has(position) ? undefined : marksOf(batch, header);
    if (!marks) return;
    for (const oldest of this.#held) {
      if (this.#heldBytes < this.#maxBytes) break;
      this.#drop(oldest);
    }
    const map = { header: batch.toString('latin1', 0, HEADER_BYTES), marks, home, position };
    this.#byFile.set(file, home.set(position, map));
    this.#held.add(map);
    this.#heldBytes += sizeOf(map);
  }

  #drop(map: BatchMap): void {
    map.home.delete(map.position);
    this.#held.delete(map);
    this.#heldBytes -= sizeOf(map);
  }

  /**
   * The parts of the batch at `position` from the first that reaches `from` to the first that reaches `to`, as a batch
   * of their own. It has been checked, though its header's checksum is not its own, and is valid until the next call.
   * Without a result the batch must be read whole. May throw NotReady.
   */
  excerpt(file: CachedFile, position: number, by: 'lastOffset' | 'maxTimestamp', from: number, to = from) {
    const map = this.#byFile.get(file)?.get(position);
    if (!map) return undefined;
    const at = (mark: number, field: number): number => map.marks[mark + field] as number;
    const [field, finalMark] = [Mark[by], map.marks.length - MARK_FIELDS];
    let last = MARK_FIELDS;
    while (last < finalMark && at(last, field) < from) last += MARK_FIELDS;
    const before = last - MARK_FIELDS;
    while (last < finalMark && at(last, field) < to) last += MARK_FIELDS;
    const sizeBytes = HEADER_BYTES + at(last, Mark.position) - at(before, Mark.position);
    if (sizeBytes > window.length) return undefined;
    const parts = window.subarray(HEADER_BYTES, sizeBytes);
    const isWhole = file.read(parts, position + at(before, Mark.position)) === parts.length;
    if (!isWhole || crcOnward('crc32c', at(before, Mark.checksum), parts) !== at(last, Mark.checksum)) {
      this.#drop(map);
      return undefined;
    }
    window.write(map.header, 'latin1');
    window.writeInt32BE(sizeBytes - PREFIX_BYTES, At.length);
    window.writeInt32BE(at(last, Mark.lastOffset) - at(0, Mark.lastOffset) - 1, At.lastOffsetDelta);
    window.writeInt32BE(at(last, Mark.recordCount) - at(before, Mark.recordCount), At.recordCount);
    return window.subarray(0, sizeBytes);
  }
}
