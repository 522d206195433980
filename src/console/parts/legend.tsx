// What the picture's colours and marks mean.

import type { Placement } from '../../reports/console/page.ts';
import type { Mark, Picture, Span } from '../../reports/console/topic.ts';

const LOOKS = {
  remote: 'remote only',
  both: 'local and remote',
  closed: 'closed',
  clean: 'clean',
  dirty: 'dirty',
  active: 'active',
  due: 'due for deletion',
  expiring: 'partly past the maximum age',
  waiting: 'kept only for a group',
};

type Looks = Pick<Span, 'state' | 'tier' | 'isDue'> & Partial<Pick<Span, 'fate'>>;

export const lookOf = ({ state, tier, isDue, fate }: Looks): keyof typeof LOOKS =>
  isDue ? 'due' : (fate ?? (tier === 'local' ? state : tier));

export const describeLook = (span: Looks): string => LOOKS[lookOf(span)];

export function Swatch({ of }: { of: Looks }) {
  return <span class={`swatch ${lookOf(of)}`}>{describeLook(of)}</span>;
}

/** The looks that a topic can have are listed even while no segment has them, so that the legend stands still. */
export function Legend({ pictures, isTiered }: { pictures: readonly Picture[]; isTiered: boolean }) {
  const isCompacted = pictures.some(({ cleanerPoint }) => cleanerPoint);
  const looks: (keyof typeof LOOKS)[] = [
    ...(isTiered ? (['remote', 'both'] as const) : []),
    ...(isCompacted ? (['clean', 'dirty'] as const) : (['closed'] as const)),
    'active',
  ];
  for (const look of ['waiting', 'expiring'] as const)
    if (pictures.some(({ spans }) => spans.some((span) => lookOf(span) === look))) looks.unshift(look);
  if (!isCompacted || pictures.some(({ spans }) => spans.some(({ isDue }) => isDue))) looks.unshift('due');
  return (
    <ul class="legend" aria-label="Legend">
      {looks.map((look) => (
        <li key={look} class={`swatch ${look}`}>
          {LOOKS[look]}
        </li>
      ))}
      {pictures.some(({ spans }) => spans.some(({ count }) => count > 1)) && (
        <li class="zoom">A block may hold many segments. Choose one to zoom in.</li>
      )}
    </ul>
  );
}

export function marksOf({
  logStart,
  cleanerPoint,
  heldFrom,
  lastStable,
  highWatermark,
}: Picture): [string, string, Mark][] {
  const marks: [string, string, Mark | null][] = [
    ['start', 'log start offset', logStart],
    ['cleaner', 'first dirty offset', cleanerPoint],
    ['held', 'kept for groups from', heldFrom],
    ['stable', 'last stable offset', lastStable],
    ['high', 'high watermark', highWatermark],
  ];
  return marks.filter((mark): mark is [string, string, Mark] => mark[2] !== null);
}

export function MarkList({ picture }: { picture: Picture }) {
  return (
    <ul class="mark-list">
      {marksOf(picture).map(([kind, name, { offset }]) => (
        <li key={kind} class={kind}>
          {name} <b>{offset}</b>
        </li>
      ))}
    </ul>
  );
}

const TONES = { offline: 'bad', 'under-replicated': 'warn', stopped: '' };

export function Replicas({ placement }: { placement: Placement | null }) {
  if (!placement) return null;
  const { leader, replicas, isr, health } = placement;
  return (
    <span class="replicas">
      <span>
        leader <b>{leader < 0 ? 'none' : leader}</b>
      </span>
      <span>
        replicas <b>{replicas.join(', ')}</b>
      </span>
      <span>
        ISR <b>{isr.join(', ') || 'none'}</b>
      </span>
      {health !== 'in-sync' && <span class={`chip ${TONES[health]}`}>{health}</span>}
    </span>
  );
}
