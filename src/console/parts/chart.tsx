import { useEffect, useRef, useState } from 'preact/hooks';
import UPlot from 'uplot';
import { formatBytes } from '../../config/units.ts';
import { BYTE_STEPS, stampOf, tickOf } from '../format.ts';

const HEIGHT = 150;
const MIN_SPAN_MS = 60_000;
const DAY_MS = 86_400_000;

export type Sample = readonly [atMs: number, ...values: (number | null)[]];

interface Props {
  title: string;
  /** Each line has a name, and one of the style sheet's colours. */
  lines: readonly (readonly [name: string, colour: string])[];
  samples: readonly Sample[];
  unit?: string;
  /** The newest sample is at the right edge. */
  isLive: boolean;
}

function create(
  host: HTMLElement,
  { lines, unit = '', isLive }: Props,
  onPoint: (index: number | null) => void,
): UPlot {
  // A canvas cannot read the style sheet, and the theme may change.
  const colour =
    (name: string, alpha = 1) =>
    () => {
      host.style.color = `var(--${name})`;
      return getComputedStyle(host).color.replace(/^rgb\((.*)\)$/, `rgba($1, ${alpha})`);
    };
  const axis = { stroke: colour('muted'), font: `11px ${getComputedStyle(host).fontFamily}`, ticks: { show: false } };
  const timeLabels = (_: UPlot, times: number[], _axis: number, _space: number, stepMs: number): string[] =>
    times.map((time) =>
      stampOf(time).slice(
        ...(stepMs >= DAY_MS ? [2, 10] : stepMs >= 3_600_000 ? [5, 16] : [11, stepMs >= 60_000 ? 16 : 19]),
      ),
    );
  const options: UPlot.Options = {
    width: host.clientWidth,
    height: HEIGHT,
    ms: 1,
    tzDate: (time) => UPlot.tzDate(new Date(time), 'Etc/UTC'),
    padding: [10, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
    scales: {
      x: {
        range: ({ data: [times] }, min, max) =>
          isLive
            ? [Math.min(min, (times[times.length - 1] ?? max) - MIN_SPAN_MS), times[times.length - 1] ?? max]
            : [min, max],
      },
      y: { range: (_, _min, max) => [0, Math.max(1024, 1.15 * max)] },
    },
    axes: [
      { ...axis, grid: { show: false }, size: 26, space: 90, values: timeLabels },
      {
        ...axis,
        grid: { stroke: colour('line'), width: 1 },
        size: 72,
        space: 26,
        incrs: BYTE_STEPS,
        values: (_, sizes) => sizes.map((size) => tickOf(size, unit)),
      },
    ],
    series: [
      {},
      ...lines.map(([, name], index) => ({
        stroke: colour(name),
        fill: colour(name, index === 0 ? 0.1 : 0),
        width: 1.75,
        points: { size: 4, space: 60 },
      })),
    ],
  };
  return new UPlot(options, [[], ...lines.map(() => [])], host);
}

export function Chart(props: Props) {
  const { title, lines, samples, unit = '', isLive } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<UPlot | undefined>(undefined);
  const [pointed, setPointed] = useState<number | null>(null);
  useEffect(() => {
    const element = host.current as HTMLElement;
    const made = create(element, props, setPointed);
    plot.current = made;
    const redraw = (): void => made.setSize({ width: element.clientWidth, height: HEIGHT });
    const observer = new ResizeObserver(redraw);
    const abort = new AbortController();
    observer.observe(element);
    addEventListener('themechange', redraw, abort);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw, abort);
    return () => {
      observer.disconnect();
      abort.abort();
      made.destroy();
    };
  }, [lines.length]);
  useEffect(() => {
    const columns = lines.map((_, index) => samples.map((sample) => sample[index + 1] ?? null));
    plot.current?.setData([samples.map(([atMs]) => atMs), ...columns]);
  }, [samples, lines.length]);

  const shown = pointed === null ? (isLive ? samples.at(-1) : undefined) : samples[pointed];
  return (
    <section class="card chart">
      <header>
        <h2>{title}</h2>
        {lines.map(([name, colour], index) => {
          const value = shown?.[index + 1];
          return (
            <span key={name} class="reading" style={{ '--colour': `var(--${colour})` }}>
              {name} {typeof value === 'number' && <b>{formatBytes(value) + unit}</b>}
            </span>
          );
        })}
      </header>
      <div class="plot" ref={host} role="img" aria-label={`${title}, over time in UTC`} />
    </section>
  );
}
