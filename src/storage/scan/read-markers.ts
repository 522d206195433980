import type { Job } from '../../platform/threads/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute } from '../../record/header.ts';
import type { Boundary, SegmentBounds } from './bounds.ts';
import { CheckingCursor } from './checking-cursor.ts';

/** One job reads this much if it may, and beyond it only as far as the markers that it still lacks. */
const BYTES_PER_JOB = 16 << 20;

export interface FoundMarker {
  producerId: number;
  /** Where the transaction begins among the batches that were read. Undefined if they held none of its records. */
  firstOffset: number | undefined;
  markerOffset: number;
  /** Undefined if the cleaner has emptied the marker. */
  commits: boolean | undefined;
}

interface MarkersInput {
  dir: string;
  /** The segments up to the log's end. */
  segments: SegmentBounds[];
  /** Where to begin in the first segment. */
  from: Boundary;
  /** Transactions that begin here or later are of no interest. */
  limitOffset: number;
}

export interface FoundMarkers {
  /** The markers are in the order of their offsets. */
  markers: FoundMarker[];
  /** Every marker below this offset has been found, as has that of each ended transaction that began below it. */
  endOffset: number;
  /** Where the next job should begin. After damage this lies further on, and the transactions there stay unchecked. */
  nextOffset: number;
}

/** Reads how transactions ended from their markers, and not from an index. */
export const readMarkersJob: Job<MarkersInput, FoundMarkers> = {
  name: 'read-markers',
  *run({ dir, segments, from, limitOffset }, { disk }) {
    const markers: FoundMarker[] = [];
    const open = new Map<number, number>();
    let [endOffset, readBytes] = [from.nextOffset, 0];
    for (const [index, bounds] of segments.entries()) {
      const cursor = CheckingCursor.open(disk, dir, bounds, { from: index === 0 ? from : undefined });
      try {
        for (let header = cursor.next(); header; header = cursor.next()) {
          const { producerId, attributes, recordCount, baseOffset } = header;
          const isOfInterest = endOffset < limitOffset && readBytes < BYTES_PER_JOB;
          if (isOfInterest) endOffset = cursor.nextOffset;
          else if (open.size === 0) return { markers, endOffset, nextOffset: endOffset };
          if (attributes & Attribute.control && (isOfInterest || open.has(producerId))) {
            const commits = recordCount > 0 ? readMarker(cursor.bytes())?.commits : undefined;
            markers.push({ producerId, firstOffset: open.get(producerId), markerOffset: baseOffset, commits });
            open.delete(producerId);
          } else if (attributes & Attribute.transactional && isOfInterest && recordCount > 0 && !open.has(producerId)) {
            open.set(producerId, baseOffset);
          }
          readBytes += header.sizeBytes;
          if (cursor.endsStep()) yield;
        }
        if (cursor.damage) return { markers, endOffset, nextOffset: Math.max(endOffset, from.nextOffset + 1) };
      } finally {
        cursor.close();
      }
    }
    const hasSeenAll = readBytes < BYTES_PER_JOB;
    return { markers, endOffset, nextOffset: hasSeenAll ? Math.max(endOffset, limitOffset) : endOffset };
  },
};
