import { Reader } from '../../protocol/reader.ts';
import { type Marker, readMarker } from '../../record/control.ts';
import { openRecords, type RecordCursor } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';

/** A record that is borrowed until the fold returns: copies would take a third of a replay's time. */
export class FoldedRecord {
  readonly offset: number;
  readonly #bytes: Buffer;
  readonly #keyAt: number;
  readonly #keyBytes: number;
  readonly #valueAt: number;
  readonly #valueBytes: number;

  constructor(offset: number, cursor: RecordCursor) {
    this.offset = offset;
    this.#bytes = cursor.bytes;
    this.#keyAt = cursor.keyAt;
    this.#keyBytes = cursor.keyBytes;
    this.#valueAt = cursor.valueAt;
    this.#valueBytes = cursor.valueBytes;
  }

  get key(): Buffer | null {
    return this.keyReader()?.rest() ?? null;
  }

  get value(): Buffer | null {
    return this.valueReader()?.rest() ?? null;
  }

  /** A reader costs far less than a view. */
  keyReader(): Reader | null {
    return this.#keyBytes < 0 ? null : new Reader(this.#bytes, this.#keyAt, this.#keyAt + this.#keyBytes);
  }

  valueReader(): Reader | null {
    return this.#valueBytes < 0 ? null : new Reader(this.#bytes, this.#valueAt, this.#valueAt + this.#valueBytes);
  }
}

/** Replay and live appends both reach a coordinator's state through these methods. */
export interface Fold {
  applyRecords(records: FoldedRecord[], header: BatchHeader): void;
  applyMarker?(marker: Marker, header: BatchHeader): void;
}

export function applyBatch(fold: Fold, batch: Buffer, header: BatchHeader): void {
  if (header.recordCount === 0) return;
  if (header.attributes & Attribute.control) {
    const marker = readMarker(batch);
    if (marker) fold.applyMarker?.(marker, header);
    return;
  }
  const records: FoldedRecord[] = [];
  for (const cursor = openRecords(batch, header); cursor.next(); )
    records.push(new FoldedRecord(header.baseOffset + cursor.offsetDelta, cursor));
  fold.applyRecords(records, header);
}
