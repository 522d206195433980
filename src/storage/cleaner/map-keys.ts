import type { Steps } from '../../platform/threads/jobs.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import type { KeyMap } from './key-map.ts';
import { offsetAt, type SegmentReader } from './segment-reader.ts';
import type { Transactions } from './transactions.ts';

/** Maps the keys from `firstDirtyOffset` on. Returns the first offset that did not fit, if the map fills. */
export function* mapKeys(
  reader: SegmentReader,
  segments: readonly SegmentSummary[],
  firstDirtyOffset: number,
  transactions: Transactions,
  map: KeyMap,
): Steps<number | undefined> {
  let fullAtOffset: number | undefined;
  const visit = (batch: Buffer, header: BatchHeader): boolean => {
    if (header.attributes & Attribute.control) transactions.meetControl(batch, header);
    else if (!transactions.meetData(header) && header.lastOffset >= firstDirtyOffset) {
      fullAtOffset = mapBatch(batch, header, firstDirtyOffset, map);
    }
    return fullAtOffset === undefined;
  };
  for (const segment of segments) {
    if (segment.endOffset > firstDirtyOffset && !(yield* reader.read(segment, visit))) break;
  }
  return fullAtOffset;
}

function mapBatch(batch: Buffer, header: BatchHeader, firstDirtyOffset: number, map: KeyMap): number | undefined {
  let offset = header.baseOffset;
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    offset = offsetAt(cursor, header, offset);
    if (cursor.keyBytes < 0 || offset < firstDirtyOffset) continue;
    if (!map.put(cursor.bytes, cursor.keyAt, cursor.keyBytes, offset)) return offset;
  }
  return undefined;
}
