import type { LogConfig } from '../../config/log-config.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import type { SegmentSummary } from '../policy/summary.ts';

export interface GroupMember extends SegmentSummary {
  readonly indexBytes: number;
  readonly timeIndexBytes: number;
}

/** The segments from `from` on that become one, going by their sizes before cleaning. */
export function groupFrom(segments: readonly GroupMember[], from: number, config: LogConfig): GroupMember[] {
  const group: GroupMember[] = [];
  let [sizeBytes, indexBytes, timeIndexBytes] = [0, 0, 0];
  for (let next = segments[from]; next; next = segments[from + group.length]) {
    sizeBytes += next.sizeBytes;
    indexBytes += next.indexBytes;
    timeIndexBytes += next.timeIndexBytes;
    const span = next.sizeBytes === 0 ? 0 : next.endOffset - 1 - (group[0] ?? next).baseOffset;
    const fits =
      sizeBytes <= config.segmentBytes &&
      Math.max(indexBytes, timeIndexBytes) <= config.segmentIndexBytes &&
      span <= MAX_RELATIVE_OFFSET;
    if (!fits && group.length > 0) break;
    group.push(next);
  }
  return group;
}
