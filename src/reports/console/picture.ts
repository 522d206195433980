// A partition as it is drawn: `explain`'s segments side by side, with each mark's place among their bytes.
import { acrossTiers } from '../../storage/policy/summary.ts';
import type { CleaningReport } from '../explain/cleaning.ts';
import type { SegmentReport } from '../explain/segments.ts';
import type { GroupLag } from '../lag.ts';
import { bytesOf, type PartitionView } from '../view.ts';

/** One segment, or where there are too many to draw, a run of like ones. */
export interface Span extends Pick<SegmentReport, 'baseOffset' | 'endOffset' | 'sizeBytes' | 'state' | 'tier'> {
  readonly count: number;
  readonly atBytes: number;
  /** Retention takes it, or its local copy, at the next check. */
  readonly isDue: boolean;
}

export interface Mark {
  readonly offset: number;
  /** Offsets are taken to be spread evenly over a segment. Below 0, or above the size, it lies outside the picture. */
  readonly atBytes: number;
}

export interface Picture {
  readonly sizeBytes: number;
  readonly spans: readonly Span[];
  readonly logStart: Mark;
  readonly highWatermark: Mark;
  /** Only while a transaction is open. */
  readonly lastStable: Mark | null;
  readonly cleanerPoint: Mark | null;
  /** The furthest behind first. */
  readonly groups: readonly (GroupLag & Mark)[];
  readonly groupCount: number;
}

const MAX_GROUPS = 100;

function spansOf(segments: readonly SegmentReport[], maxSpans: number, nowMs: number): Span[] {
  // Any two neighbours that stay apart hold more than this, which bounds their number.
  const mergedBytes = segments.length > maxSpans ? (2 * bytesOf(segments)) / maxSpans : -1;
  const spans: Span[] = [];
  for (const { baseOffset, endOffset, sizeBytes, state, tier, goesAtMs } of segments) {
    const isDue = goesAtMs !== null && goesAtMs <= nowMs;
    const last = spans.at(-1);
    const isAlike = last?.state === state && last.tier === tier && last.isDue === isDue;
    if (isAlike && last.sizeBytes + sizeBytes <= mergedBytes) {
      spans[spans.length - 1] = { ...last, endOffset, sizeBytes: last.sizeBytes + sizeBytes, count: last.count + 1 };
    } else {
      const atBytes = last ? last.atBytes + last.sizeBytes : 0;
      spans.push({ baseOffset, endOffset, sizeBytes, state, tier, isDue, count: 1, atBytes });
    }
  }
  return spans;
}

/** `segments` are consecutive, and may be a part of the log. */
export function drawPicture(
  view: PartitionView,
  parts: { segments: readonly SegmentReport[]; cleaning: CleaningReport | null; lags: readonly GroupLag[] },
  { maxSpans, nowMs }: { maxSpans: number; nowMs: number },
): Picture {
  const { logStartOffset, highWatermark, lastStableOffset } = acrossTiers(view.log);
  const spans = spansOf(parts.segments, maxSpans, nowMs);
  const sizeBytes = bytesOf(spans);
  const markAt = (offset: number): Mark => {
    const span = spans.findLast(({ baseOffset }) => baseOffset <= offset);
    if (!span) return { offset, atBytes: -1 };
    if (offset > span.endOffset) return { offset, atBytes: sizeBytes + 1 };
    const share = (offset - span.baseOffset) / Math.max(1, span.endOffset - span.baseOffset);
    return { offset, atBytes: Math.round(span.atBytes + share * span.sizeBytes) };
  };
  const furthest = parts.lags.toSorted((a, b) => a.committedOffset - b.committedOffset).slice(0, MAX_GROUPS);
  return {
    sizeBytes,
    spans,
    logStart: markAt(logStartOffset),
    highWatermark: markAt(highWatermark),
    lastStable: lastStableOffset < highWatermark ? markAt(lastStableOffset) : null,
    cleanerPoint: parts.cleaning && markAt(parts.cleaning.firstDirtyOffset),
    groups: furthest.map((lag) => ({ ...lag, ...markAt(lag.committedOffset) })),
    groupCount: parts.lags.length,
  };
}
