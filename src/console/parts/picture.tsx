// A partition's segments to scale, its marks above them, and a lane below for each group.
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { formatBytes } from '../../config/units.ts';
import type { Mark, Picture, Span } from '../../reports/console/topic.ts';
import { lagOf } from '../../reports/sentences.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { BYTE_STEPS, rangeOf, tickOf } from '../format.ts';
import { linkTo } from '../location.ts';
import { describeLook, lookOf, marksOf } from './legend.tsx';
import { lossText, urgencyOf } from './loss.tsx';

/** Gives the bytes that the full width stands for. The scale leaves room to grow, so that it seldom changes. */
export function useScale(sizeBytes: number): number {
  const scale = useRef(0);
  if (sizeBytes > scale.current || sizeBytes < 0.7 * scale.current || scale.current === 0) {
    scale.current = Math.max(1, 1.08 * sizeBytes);
  }
  return scale.current;
}

export function Ruler({ scaleBytes }: { scaleBytes: number }) {
  const mostTicks = innerWidth < 720 ? 5 : 10;
  const stepBytes = BYTE_STEPS.find((step) => mostTicks * step >= scaleBytes) ?? scaleBytes;
  const ticks = Array.from(
    { length: Math.ceil(((1 - 0.8 / mostTicks) * scaleBytes) / stepBytes) },
    (_, index) => index * stepBytes,
  );
  return (
    <div class="ruler" aria-hidden="true">
      {ticks.map((atBytes) => (
        <span key={atBytes} style={{ left: `${(100 * atBytes) / scaleBytes}%` }}>
          {tickOf(atBytes)}
        </span>
      ))}
    </div>
  );
}

/** The picture is one stop for Tab, and the arrows move within it. */
function moveFocus(event: KeyboardEvent): void {
  const span = event.currentTarget as HTMLElement;
  const steps: Record<string, Element | null | undefined> = {
    ArrowLeft: span.previousElementSibling,
    ArrowRight: span.nextElementSibling,
    Home: span.parentElement?.firstElementChild,
    End: span.parentElement?.lastElementChild,
  };
  if (!(event.key in steps) || event.altKey || event.metaKey) return;
  event.preventDefault();
  (steps[event.key] as HTMLElement | null)?.focus();
}

/** When the segment with the focus is deleted or merged, the one that now stands for its offset takes the focus. */
function useKeptFocus(spans: readonly Span[]) {
  const track = useRef<HTMLDivElement>(null);
  const drawn = useRef(spans);
  const focused = drawn.current[[...(track.current?.children ?? [])].indexOf(document.activeElement as Element)];
  useLayoutEffect(() => {
    drawn.current = spans;
    if (!focused || track.current?.contains(document.activeElement)) return;
    const index = spans.findLastIndex(({ baseOffset }) => baseOffset <= focused.baseOffset);
    (track.current?.children[Math.max(0, index)] as HTMLElement | undefined)?.focus({ preventScroll: true });
  });
  return track;
}

const nameOf = ({ count, baseOffset }: Span): string =>
  count > 1 ? `${counted(count, 'segment')} from ${baseOffset}` : `Segment ${baseOffset}`;

interface Props {
  picture: Picture;
  scaleBytes: number;
  nowMs: number;
  /** The groups beyond these get a pin and no lane. */
  maxLanes: number;
  selectedOffset?: number | undefined;
  linkOf(span: Span): string;
}

export function PartitionPicture({ picture, scaleBytes, nowMs, maxLanes, selectedOffset = -1, linkOf }: Props) {
  const { spans, sizeBytes, groups, groupCount, highWatermark } = picture;
  const [pointedOffset, point] = useState<number | undefined>(undefined);
  const track = useKeptFocus(spans);
  const shareOf = (atBytes: number): number => (100 * Math.max(0, Math.min(sizeBytes, atBytes))) / scaleBytes;
  const at = (atBytes: number): string => `${shareOf(atBytes)}%`;
  const isInside = ({ atBytes }: Mark): boolean => atBytes >= 0 && atBytes <= sizeBytes;
  const pointed = spans.find(({ baseOffset }) => baseOffset === pointedOffset);
  const selected = spans.findLast(({ baseOffset }) => baseOffset <= selectedOffset);
  const entry = pointed ?? selected ?? spans.at(-1);
  const labelShare = innerWidth < 1100 ? 50 : 33;
  const lanes = groups.slice(0, maxLanes).reverse();
  return (
    <div class="picture">
      <div class="track" ref={track}>
        {spans.map((span) => (
          <a
            key={span.baseOffset}
            class={`span ${lookOf(span)}`}
            href={linkOf(span)}
            style={{ left: at(span.atBytes), width: at(span.sizeBytes) }}
            tabIndex={span === entry ? 0 : -1}
            aria-label={`${nameOf(span)}, ${formatBytes(span.sizeBytes)}, ${describeLook(span)}`}
            aria-current={span === selected ? 'true' : undefined}
            onKeyDown={moveFocus}
            onPointerEnter={() => point(span.baseOffset)}
            onPointerLeave={() => point(undefined)}
            onFocus={({ currentTarget }) => currentTarget.matches(':focus-visible') && point(span.baseOffset)}
            onBlur={() => point(undefined)}
          >
            <span>{span.baseOffset}</span>
          </a>
        ))}
      </div>
      {marksOf(picture).map(
        ([kind, , mark]) =>
          isInside(mark) && <i key={kind} class={`mark ${kind}`} style={{ left: at(mark.atBytes) }} />,
      )}
      {groups.slice(maxLanes).map((lag) => (
        <i key={lag.group} class="pin" title={lag.group} style={{ left: at(lag.atBytes) }} />
      ))}
      {lanes.map((lag, index) => {
        const share = shareOf(lag.atBytes);
        // The label keeps clear of the lag's line where it can: before it, or else after it.
        const isBefore = share >= labelShare;
        const left = shareOf(highWatermark.atBytes) <= 100 - labelShare ? shareOf(highWatermark.atBytes) : share;
        const place = isBefore
          ? { right: `${100 - share}%`, maxWidth: `${share}%` }
          : { left: `${left}%`, maxWidth: `${99 - left}%` };
        const atEnd = lag.aheadRecords ? 'beyond the end' : 'caught up';
        return (
          <div key={lag.group} class={`lane ${urgencyOf(lag)}`} style={{ '--depth': index }}>
            <i
              class={isInside(lag) ? 'inside' : ''}
              style={{ left: `${share}%`, width: at(highWatermark.atBytes - lag.atBytes) }}
            />
            <a href={linkTo(['groups'], { id: lag.group })} class={isBefore ? 'before' : 'after'} style={place}>
              <bdi>{lag.group}</bdi>
              <span>{lagOf(lag) > 0 ? `${formatCount(lagOf(lag))} behind` : atEnd}</span>
              {lag.isWaitedFor && lag.lagRecords > 0 && <span class="loss">retention waits</span>}
              {lag.lossAtMs !== null && <span class="loss">{lossText(lag, nowMs, 'loses records ')}</span>}
            </a>
          </div>
        );
      })}
      {groupCount > lanes.length && <p class="more">and {counted(groupCount - lanes.length, 'more group')}</p>}
      {pointed && (
        <div class="tip" aria-hidden="true" style={{ '--at': at(pointed.atBytes + pointed.sizeBytes / 2) }}>
          <b>
            {pointed.count > 1
              ? counted(pointed.count, 'segment')
              : `Offsets ${rangeOf(pointed.baseOffset, pointed.endOffset)}`}
          </b>
          {formatBytes(pointed.sizeBytes)} · {describeLook(pointed)}
        </div>
      )}
    </div>
  );
}
