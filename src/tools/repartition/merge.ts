import type { FetchedBatch } from '../../client/fetch.ts';
import type { Stretch, StretchReader } from '../../client/stretches.ts';
import { openRecords, RecordCursor, timestampAt } from '../../record/cursor.ts';
import { type BatchHeader, isLegacy, readHeader } from '../../record/header.ts';
import { upgradeBatch } from '../../record/upgrade.ts';

/** The next record of one partition. */
export interface Head {
  readonly stretch: Stretch;
  header: BatchHeader;
  cursor: RecordCursor;
  offset: number;
  timestamp: number;
}

/** The cursor gets bytes of its own, since many cursors are open at once. */
function open(batch: FetchedBatch): Pick<Head, 'header' | 'cursor'> {
  const bytes = isLegacy(batch.header.magic) ? upgradeBatch(batch.bytes, batch.header) : batch.bytes;
  const header = readHeader(bytes, 0);
  const cursor = openRecords(bytes, header);
  return {
    header,
    cursor: cursor.bytes === bytes ? cursor : new RecordCursor(Buffer.from(cursor.bytes), 0, header.recordCount),
  };
}

function isBefore(a: Head, b: Head): boolean {
  return a.timestamp === b.timestamp ? a.stretch.partition < b.stretch.partition : a.timestamp < b.timestamp;
}

/**
 * Gives a topic's records with each partition in its order, and the oldest first between partitions. So a key that
 * moved when the topic grew keeps its order too, and retention finds the copy's old records together.
 */
export class Merge {
  /** For each partition, the offset below which every record has been taken. */
  readonly positions: number[];
  /** The heads form a binary heap. */
  readonly #heads: Head[] = [];
  readonly #stretches: Stretch[];
  readonly #reader: StretchReader;

  private constructor(reader: StretchReader, topic: string, from: readonly number[], to: readonly number[]) {
    this.#reader = reader;
    this.positions = [...from];
    this.#stretches = from.map((offset, partition) => ({
      topic,
      partition,
      startOffset: offset,
      offset,
      endOffset: Math.max(offset, to[partition] ?? 0),
      batches: [],
    }));
  }

  static async open(
    reader: StretchReader,
    topic: string,
    from: readonly number[],
    to: readonly number[],
  ): Promise<Merge> {
    const merge = new Merge(reader, topic, from, to);
    for (const stretch of merge.#stretches) {
      const head = await merge.#load(stretch);
      if (head) merge.#heads.push(head);
    }
    merge.#heads.sort((a, b) => (isBefore(a, b) ? -1 : 1));
    return merge;
  }

  /** The next record, or undefined at the end. */
  get next(): Head | undefined {
    return this.#heads[0];
  }

  /** Takes `next`. It returns a promise only where a batch ends. */
  take(head: Head): Promise<void> | undefined {
    this.positions[head.stretch.partition] = head.offset + 1;
    if (!this.#step(head)) return this.#replaceTop(head.stretch);
    this.#sink(head);
    return undefined;
  }

  #step(head: Head): boolean {
    const { stretch, header, cursor } = head;
    while (cursor.next()) {
      head.offset = header.baseOffset + cursor.offsetDelta;
      if (head.offset >= stretch.endOffset) return false;
      if (head.offset < stretch.startOffset) continue;
      head.timestamp = timestampAt(cursor, header);
      return true;
    }
    return false;
  }

  async #load(stretch: Stretch): Promise<Head | undefined> {
    for (;;) {
      if (stretch.batches.length === 0) await this.#reader.fill(stretch, this.#stretches);
      const batch = stretch.batches.pop();
      if (!batch) break;
      const head = { stretch, ...open(batch), offset: -1, timestamp: -1 };
      if (this.#step(head)) return head;
    }
    this.positions[stretch.partition] = stretch.endOffset;
    return undefined;
  }

  async #replaceTop(stretch: Stretch): Promise<void> {
    const head = (await this.#load(stretch)) ?? this.#heads.pop();
    if (head && this.#heads.length > 0) this.#sink(head);
  }

  #sink(head: Head): void {
    const heads = this.#heads;
    let at = 0;
    for (let child = 1; child < heads.length; child = 2 * at + 1) {
      if (child + 1 < heads.length && isBefore(heads[child + 1] as Head, heads[child] as Head)) child++;
      if (!isBefore(heads[child] as Head, head)) break;
      heads[at] = heads[child] as Head;
      at = child;
    }
    heads[at] = head;
  }
}
