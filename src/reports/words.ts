// Reports carry their own sentences, so that the command line and any other reader say the same.
import { formatDuration, formatTime } from '../config/units.ts';

/** `toLocaleString` would load the locale's data, and is slow over thousands of rows. */
export const formatCount = (count: number): string => String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');

export const counted = (count: number, one: string, many = `${one}s`): string =>
  `${formatCount(count)} ${Math.round(count) === 1 ? one : many}`;

export const formatShare = (share: number): string => `${Number((share * 100).toFixed(1))}%`;

/** Gives text such as `2026-01-31T09:30:00Z (in 6d 23h)`. */
export function formatMoment(atMs: number, nowMs: number): string {
  const distance = atMs >= nowMs ? `in ${formatDuration(atMs - nowMs)}` : `${formatDuration(nowMs - atMs)} ago`;
  return `${formatTime(atMs)} (${distance})`;
}

/** Lists the first few names, and says how many more there are. */
export function listed(names: readonly string[], limit = 3): string {
  if (names.length > limit) return `${names.slice(0, limit).join(', ')} and ${formatCount(names.length - limit)} more`;
  return names.length > 1 ? `${names.slice(0, -1).join(', ')} and ${names.at(-1)}` : names.join('');
}

/** The brokers of a cluster may all use the same path. */
export const placeOf = ({ path, brokerId }: { path: string; brokerId?: number | undefined }): string =>
  brokerId === undefined ? path : `${path} on broker ${brokerId}`;
