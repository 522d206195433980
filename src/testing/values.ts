import { parseDuration } from '../config/units.ts';
import { mustBe } from '../library/arguments.ts';

export function textOf(what: string, value: unknown): string {
  if (typeof value === 'string' && value !== '') return value;
  throw mustBe(what, 'a name', value);
}

export function wholeOf(what: string, value: unknown, least = 0): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= least) return value;
  throw mustBe(what, `a whole number, ${least} or more`, value);
}

export function durationOf(what: string, value: unknown): number {
  if (typeof value === 'string') return parseDuration(value);
  if (typeof value === 'number' && value >= 0 && value <= Number.MAX_SAFE_INTEGER) return Math.round(value);
  throw mustBe(what, 'milliseconds from 0 up, or a duration such as "8d"', value);
}

export function choiceOf<const Choice extends string>(
  what: string,
  value: unknown,
  choices: readonly Choice[],
): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  throw mustBe(what, choices.map((choice) => `"${choice}"`).join(' or '), value);
}

export function listOf(what: string, value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  throw mustBe(what, 'a list', value);
}

/** Null counts as not given, since that is how other languages say it. */
export function optional<T>(value: unknown, read: (value: unknown) => T): T | undefined {
  return value === undefined || value === null ? undefined : read(value);
}
