import { type Marker, readMarker } from '../../record/control.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';

/** The key and the value are borrowed until the fold returns: copies would take a third of a replay's time. */
export interface FoldedRecord {
  offset: number;
  key: Buffer | null;
  value: Buffer | null;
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
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    const { bytes, keyAt, keyBytes, valueAt, valueBytes } = cursor;
    records.push({
      offset: header.baseOffset + cursor.offsetDelta,
      key: keyBytes < 0 ? null : bytes.subarray(keyAt, keyAt + keyBytes),
      value: valueBytes < 0 ? null : bytes.subarray(valueAt, valueAt + valueBytes),
    });
  }
  fold.applyRecords(records, header);
}
