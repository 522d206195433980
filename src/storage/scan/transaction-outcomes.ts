import type { Job } from '../../platform/threads/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import { type Boundary, CheckingCursor, type SegmentBounds } from './checking-cursor.ts';
import { Witnesses } from './witnesses.ts';

const WINDOW_BYTES = 512 << 10;
/** One job reads this much if it may, and beyond it only as far as the markers that it still lacks. */
const BYTES_PER_JOB = 16 << 20;

export interface Outcome {
  producerId: number;
  /** Of its first records among those that were read; undefined if there were none. */
  firstOffset: number | undefined;
  markerOffset: number;
  /** Undefined if the cleaner has emptied the marker. */
  commits: boolean | undefined;
}

interface OutcomesInput {
  dir: string;
  /** To the log's end. */
  segments: SegmentBounds[];
  /** In the first of them. */
  from: Boundary;
  /** Transactions that begin here or later are of no interest. */
  limitOffset: number;
}

export interface Outcomes {
  /** In order of their markers. */
  outcomes: Outcome[];
  /** Below this, every marker is among them, and every transaction that has ended. */
  endOffset: number;
  /** Where the next job should begin. It is further if damage was met, whose transactions stay unchecked. */
  nextOffset: number;
}

/** Reads how transactions ended from their markers, and not from an index. */
export const outcomesJob: Job<OutcomesInput, Outcomes> = {
  name: 'outcomes',
  *run({ dir, segments, from, limitOffset }, { disk }) {
    const outcomes: Outcome[] = [];
    const open = new Map<number, number>();
    let [endOffset, readBytes] = [from.nextOffset, 0];
    for (const [index, bounds] of segments.entries()) {
      const data = disk.open(pathOf(dir, bounds.baseOffset, '.log'), 'read');
      try {
        const start = index === 0 ? from : { position: 0, nextOffset: bounds.baseOffset };
        const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, bounds.sizeBytes));
        const cursor = new CheckingCursor(data, bounds, start, window, new Witnesses(disk, dir, bounds));
        for (let header = cursor.next(); header; header = cursor.next()) {
          const { producerId, attributes, recordCount, baseOffset } = header;
          const isOfInterest = endOffset < limitOffset && readBytes < BYTES_PER_JOB;
          if (isOfInterest) endOffset = cursor.nextOffset;
          else if (open.size === 0) return { outcomes, endOffset, nextOffset: endOffset };
          if (attributes & Attribute.control && (isOfInterest || open.has(producerId))) {
            const commits = recordCount > 0 ? readMarker(cursor.bytes())?.commits : undefined;
            outcomes.push({ producerId, firstOffset: open.get(producerId), markerOffset: baseOffset, commits });
            open.delete(producerId);
          } else if (attributes & Attribute.transactional && isOfInterest && recordCount > 0 && !open.has(producerId)) {
            open.set(producerId, baseOffset);
          }
          readBytes += header.sizeBytes;
          if (readBytes % WINDOW_BYTES < header.sizeBytes) yield;
        }
        if (cursor.damage) return { outcomes, endOffset, nextOffset: Math.max(endOffset, from.nextOffset + 1) };
      } finally {
        data.close();
      }
    }
    const hasSeenAll = readBytes < BYTES_PER_JOB;
    return { outcomes, endOffset, nextOffset: hasSeenAll ? Math.max(endOffset, limitOffset) : endOffset };
  },
};
