import { formatBytes, formatDuration } from '../config/units.ts';

/** A span shows as at least a second, since milliseconds would only flicker. */
export const spanOf = (durationMs: number): string => formatDuration(Math.max(1000, durationMs));

export const inTime = (atMs: number, nowMs: number): string => (atMs <= nowMs ? 'now' : `in ${spanOf(atMs - nowMs)}`);

export const ageOf = (atMs: number | null, nowMs: number): string => {
  if (atMs === null) return '–';
  return atMs > nowMs + 1000 ? `${spanOf(atMs - nowMs)} ahead` : spanOf(nowMs - atMs);
};

/** Times are in UTC, as the command line prints them. */
export function stampOf(timeMs: number): string {
  const date = new Date(timeMs);
  return timeMs < 0 || Number.isNaN(date.getTime()) ? '–' : date.toISOString().replace('T', ' ').slice(0, -1);
}

export const rangeOf = (first: number, end: number): string => (end - first > 1 ? `${first}–${end - 1}` : `${first}`);

export const sentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/** The distances that an axis of bytes may have between its ticks. Their multiples read well in the next unit too. */
export const BYTE_STEPS = Array.from({ length: 6 }, (_, power) =>
  [1, 2, 5, 10, 20, 50, 128, 256, 512].map((step) => step * 1024 ** power),
).flat();

export const tickOf = (sizeBytes: number, unit = ''): string =>
  sizeBytes ? formatBytes(sizeBytes).replace(/(\.\d*[1-9])0+ |\.0+ /, '$1 ') + unit : '0';
