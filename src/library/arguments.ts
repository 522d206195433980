// Checks of what a program passes in. Types do not reach JavaScript callers, nor those that come over HTTP.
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
  const unknown = names && Object.keys(value).find((name) => !names.includes(name));
  if (unknown === undefined) return value as Record<string, unknown>;
  throw badArgument(`${what} has no field "${unknown}". It takes ${names?.join(', ') || 'none'}.`);
}

/** Configs as Kafka writes them: each value is text. Those that are undefined are left out. */
export function configTexts(what: string, settings: unknown = {}): Record<string, string> {
  const entries = Object.entries(fieldsOf(what, settings)).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (['string', 'number', 'bigint', 'boolean'].includes(typeof value) || Array.isArray(value)) continue;
    // The value may be a secret.
    throw badArgument(`${name} in ${what} must be text, a number, a boolean or a list.`);
  }
  return Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
}
