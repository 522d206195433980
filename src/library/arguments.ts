// Checks of what a program passes in. Types do not reach JavaScript callers, nor those that come over HTTP.

import { isDate } from 'node:util/types';
import { plainValue } from '../config/typed-values.ts';
import { parseDuration } from '../config/units.ts';
import { KlammError } from '../platform/errors.ts';

const MAX_SHOWN_CHARACTERS = 60;

export function badArgument(message: string): KlammError {
  return new KlammError('KLAMM_BAD_ARGUMENT', message);
}

/** JSON throws on a cycle or a bigint, and shows a URL or a Date as if it were text. */
function show(value: unknown): string {
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value !== 'object' && typeof value !== 'string') return String(value);
  const kind = Object.prototype.toString.call(value);
  if (!/Object|Array|String|Null/.test(kind)) return kind;
  try {
    return JSON.stringify(value) ?? kind;
  } catch {
    return kind;
  }
}

export function mustBe(what: string, expected: string, value: unknown): KlammError {
  const shown = show(value);
  return badArgument(`${what} must be ${expected}, not ${shown.slice(0, MAX_SHOWN_CHARACTERS)}.`);
}

/** With `names`, any other field is rejected, since a misspelt one would be ignored. */
export function fieldsOf(what: string, value: unknown, names?: readonly string[]): Record<string, unknown> {
  if (typeof value !== 'object' || value === null || Symbol.iterator in value) throw mustBe(what, 'an object', value);
  // This runs for each record, and so allocates nothing.
  for (const name in value) {
    if (!names || names.includes(name) || !Object.hasOwn(value, name)) continue;
    throw badArgument(`${what} has no field "${name}". It takes ${names.join(', ') || 'none'}.`);
  }
  return value as Record<string, unknown>;
}

/** Configs as Kafka writes them: each value is text, with no unit. Those that are undefined are left out. */
export function configTexts(what: string, configs: unknown = {}): Record<string, string> {
  const entries = Object.entries(fieldsOf(what, configs)).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (['string', 'number', 'bigint', 'boolean'].includes(typeof value) || Array.isArray(value)) continue;
    // The value may be a secret.
    throw badArgument(`${name} in ${what} must be text, a number, a boolean or a list.`);
  }
  return Object.fromEntries(entries.map(([name, value]) => [name, plainValue(name, String(value))]));
}

export function textOf(what: string, value: unknown): string {
  if (typeof value === 'string' && value !== '') return value;
  throw mustBe(what, 'a name', value);
}

export function wholeNumberOf(what: string, value: unknown, least = 0): number {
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

export function flagOf(what: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw mustBe(what, 'true or false', value);
}

/** A date, or milliseconds since 1970. */
export function timeOf(what: string, value: unknown): number {
  return wholeNumberOf(what, isDate(value) ? value.getTime() : value);
}

/** Only an object literal counts, since `map` and a test runner's hooks pass arguments of their own to a method. */
export function expectNoMore(method: string, [extra]: readonly unknown[]): void {
  if (typeof extra !== 'object' || extra?.constructor?.name !== 'Object') return;
  fieldsOf(`The extra argument of ${method}`, extra, []);
}

export function listOf(what: string, value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  throw mustBe(what, 'a list', value);
}

/** Null counts as not given, since that is how other languages say it. */
export function optional<T>(value: unknown, read: (value: unknown) => T): T | undefined {
  return value === undefined || value === null ? undefined : read(value);
}
