import type { GroupLag } from '../../reports/lag.ts';
import { spanOf } from '../format.ts';

type Loss = Pick<GroupLag, 'lossAtMs' | 'isLossNext' | 'lossBy' | 'lostRecords'>;

/** Only a certain loss is red. Whether a time is short depends on the topic's retention, which the doctor judges. */
export function urgencyOf({ isLossNext, lostRecords }: Loss): string {
  // One offset may be a transaction's marker.
  return lostRecords > 1 || isLossNext ? 'bad' : '';
}

export function lossText({ lossAtMs, lossBy }: Loss, nowMs: number, lead = ''): string {
  if (lossAtMs === null) return '–';
  if (lossAtMs <= nowMs) return `${lead}${lossBy === 'klamm.retention.max.ms' ? 'now' : 'at the next check'}`;
  return `${lead}in ${lossBy === 'retention.ms' ? '' : 'about '}${spanOf(lossAtMs - nowMs)}`;
}

export function LossTime({ of, nowMs }: { of: Loss; nowMs: number }) {
  return (
    <span class={urgencyOf(of)} title={of.lossBy ? `By ${of.lossBy}, if it reads no further` : undefined}>
      {lossText(of, nowMs)}
    </span>
  );
}
