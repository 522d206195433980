import { formatDuration } from '../config/units.ts';

/** Under a second, milliseconds would only flicker. */
export const spanOf = (durationMs: number): string => formatDuration(Math.max(1000, durationMs));

export const inTime = (atMs: number, nowMs: number): string => (atMs <= nowMs ? 'now' : `in ${spanOf(atMs - nowMs)}`);

export const ageOf = (atMs: number | null, nowMs: number): string => {
  if (atMs === null) return '–';
  return atMs > nowMs + 1000 ? `${spanOf(atMs - nowMs)} ahead` : spanOf(nowMs - atMs);
};

/** In UTC, as the command line prints times. */
export function stampOf(timeMs: number): string {
  const date = new Date(timeMs);
  return timeMs < 0 || Number.isNaN(date.getTime()) ? '–' : date.toISOString().replace('T', ' ').slice(0, -1);
}

export const rangeOf = (first: number, end: number): string => (end - first > 1 ? `${first}–${end - 1}` : `${first}`);

export const sentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
