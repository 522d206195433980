// Durations, sizes and times as people write them.
import { KlammError } from '../platform/errors.ts';

const DURATION_UNITS = { w: 604_800_000, d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 } as const;
const SIZE_PREFIXES = ['', 'K', 'M', 'G', 'T', 'P'] as const;
const NUMBER = String.raw`\d+(?:\.\d+)?`;
/** A capital M is not among these, since it may mean months. */
const UNIT_WORDS =
  /^(?:ms|millis(?:econds?)?|s(?:ec(?:ond)?s?)?|min(?:ute)?s?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)$/i;

function shortUnit(word: string): string {
  if (!UNIT_WORDS.test(word)) return word;
  return /^(ms|mil)/i.test(word) ? 'ms' : word.charAt(0).toLowerCase();
}

function badValue(text: string, kind: string, examples: string): KlammError {
  return new KlammError('KLAMM_BAD_VALUE', `"${text}" is not ${kind}. Write it like ${examples}.`);
}

/** Parses `7d`, `1h30m`, `1.5s`, `30 days` or a bare number into milliseconds. */
export function parseDuration(text: string): number {
  const compact = text.replace(/[a-z]+/gi, shortUnit).replaceAll(' ', '');
  const spelled = /^\d+$/.test(compact) ? `${compact}ms` : compact;
  const parts = [...spelled.matchAll(new RegExp(`(${NUMBER})(ms|[wdhms])`, 'gy'))];
  const sumMs = parts.reduce((sum, [, count, unit]) => sum + Number(count) * DURATION_UNITS[unit as 'ms'], 0);
  const isWhole = parts.length > 0 && parts.map(([part]) => part).join('') === spelled;
  if (isWhole && Number.isSafeInteger(Math.round(sumMs))) return Math.round(sumMs);
  throw badValue(text, 'a duration', '7d, 1h30m, 45s or 250ms');
}

/** Parses `256MiB`, `1GB` or a bare number. `MB` counts in thousands; `MiB`, `Mi` and `M` count in 1,024s. */
export function parseSize(text: string): number {
  const [, count, prefix = '', suffix = ''] =
    new RegExp(`^(${NUMBER}) ?(?:([KMGTP])(IB?|B)?|B|BYTES)?$`).exec(text.trim().toUpperCase()) ?? [];
  const sizeBytes = Math.round(Number(count) * (suffix === 'B' ? 1000 : 1024) ** SIZE_PREFIXES.indexOf(prefix as ''));
  if (Number.isSafeInteger(sizeBytes)) return sizeBytes;
  throw badValue(text, 'a size', '256MiB, 10GB or 4096');
}

/** Parses an ISO 8601 date or time (UTC by default), `now`, `2h ago` or a bare number into milliseconds since 1970. */
export function parseTime(text: string, nowMs: number): number {
  // The console prints times with this ending.
  const trimmed = text.trim().replace(/(?<=:\d\d|\.\d+) UTC$/i, '');
  if (trimmed === 'now') return nowMs;
  if (trimmed.endsWith(' ago')) return nowMs - parseDuration(trimmed.slice(0, -4));
  const [, day, time = '00:00', zone = 'Z'] =
    /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-]\d\d:?\d\d)?)?$/.exec(trimmed) ?? [];
  // The engine would read 30 February as a day in March.
  const isDay = day !== undefined && new Date(day).getUTCDate() === Number(day.slice(-2));
  const timeMs = isDay ? Date.parse(`${day}T${time}${zone}`) : Number(/^\d+$/.exec(trimmed)?.[0]);
  if (Number.isSafeInteger(timeMs)) return timeMs;
  throw badValue(text, 'a time', '2026-01-31, 2026-01-31T09:30:00Z, "2h ago" or milliseconds since 1970');
}

/** Uses the largest unit up to days that divides the duration, and gives undefined if not even seconds do. */
export function exactDuration(durationMs: number): string | undefined {
  const unit = (['d', 'h', 'm', 's'] as const).find((each) => durationMs % DURATION_UNITS[each] === 0);
  return unit && `${durationMs / DURATION_UNITS[unit]}${unit}`;
}

/** Uses the unit that divides the size into the smallest count, and gives undefined if none divides it. */
export function exactSize(sizeBytes: number): string | undefined {
  const units = SIZE_PREFIXES.slice(1).flatMap((prefix, index) => [
    { name: `${prefix}B`, bytes: 1000 ** (index + 1) },
    { name: `${prefix}iB`, bytes: 1024 ** (index + 1) },
  ]);
  const unit = units.findLast(({ bytes }) => sizeBytes % bytes === 0);
  return unit && `${sizeBytes / unit.bytes}${unit.name}`;
}

/** Rounds to three digits, as in `1.50 GiB`. */
export function formatBytes(sizeBytes: number): string {
  if (!Number.isFinite(sizeBytes)) return 'unlimited';
  let [count, power] = [sizeBytes, 0];
  for (; Math.abs(count) >= 999.5 && power < SIZE_PREFIXES.length - 1; power++) count /= 1024;
  return power === 0
    ? `${Math.round(count)} B`
    : `${count.toFixed(count < 9.995 ? 2 : count < 99.95 ? 1 : 0)} ${SIZE_PREFIXES[power]}iB`;
}

/** Shows the two largest units, as in `6d 23h`. */
export function formatDuration(durationMs: number): string {
  if (!Number.isFinite(durationMs)) return 'for ever';
  if (durationMs < 0) return `-${formatDuration(-durationMs)}`;
  const units = ['d', 'h', 'm', 's'] as const;
  const index = units.findIndex((unit) => durationMs >= DURATION_UNITS[unit]);
  const [large, small] = [units[index], units[index + 1]];
  if (!large) return `${Math.round(durationMs)}ms`;
  const rest = small ? Math.floor((durationMs % DURATION_UNITS[large]) / DURATION_UNITS[small]) : 0;
  return `${Math.floor(durationMs / DURATION_UNITS[large])}${large}${rest > 0 ? ` ${rest}${small}` : ''}`;
}

/** Shows whole seconds in UTC, as in `2026-01-31T09:30:00Z`. A time beyond the calendar is `never`. */
export function formatTime(timeMs: number): string {
  const date = new Date(timeMs);
  return Number.isNaN(date.getTime()) ? 'never' : date.toISOString().replace(/\.\d+Z$/, 'Z');
}
