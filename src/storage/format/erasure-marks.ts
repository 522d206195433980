// A partition's directory says how far its log has been erased, in the file `klamm-erasures`: the CRC-32 of the rest in
// decimal, a space, and JSON. It is replaced whole. Without it, every stored order is applied again, which costs time
// and the counts of the receipts, and nothing else.

import { crc32 } from '../../platform/crc32c.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import type { OffsetSpan } from './segment-list.ts';

export const ERASURE_MARKS_FILE = 'klamm-erasures';

export interface ErasedCount {
  records: number;
  /** In a compacted log, a record that goes for its header takes its key's earlier records along. */
  earlierRecords: number;
}

export interface ErasureMark {
  /** The local segments have none of the order's records below this offset, except in the damaged spans. */
  offset: number;
  removed: ErasedCount;
  /** This replica has seen, as a leader, that the remote store has none either. The store keeps its own counts. */
  isStoreDone: boolean;
}

export interface ErasureMarks {
  /** The marks are keyed by the orders' ids. */
  orders: Record<string, ErasureMark>;
  /** These segments were passed over for their corrupt ranges. */
  damaged: OffsetSpan[];
  /** The sizes of the rewritten segments, by base offset. One that has grown may be an old copy. */
  rewrittenSizes: Record<number, number>;
  /** This segment is about to be replaced. If it has this size after a crash, the orders have removed these records too. */
  swapping?: { baseOffset: number; sizeBytes: number; removed: Record<string, ErasedCount> } | undefined;
}

const lineOf = (json: string): string => `${crc32(Buffer.from(json))} ${json}\n`;

export function readErasureMarks(disk: Disk, dir: string): ErasureMarks {
  const text = readFile(disk, `${dir}/${ERASURE_MARKS_FILE}`)?.toString() ?? '';
  const json = text.slice(text.indexOf(' ') + 1, -1);
  return text === lineOf(json) && json !== '' ? JSON.parse(json) : { orders: {}, damaged: [], rewrittenSizes: {} };
}

export function writeErasureMarks(disk: Disk, dir: string, marks: ErasureMarks): Promise<void> {
  return replaceFile(disk, `${dir}/${ERASURE_MARKS_FILE}`, lineOf(JSON.stringify(marks)));
}
