// Decoders write JSON as text, since JavaScript's own values would round a 64-bit number and reorder a map.

/** A few damaged bytes can declare any number of values. */
const MAX_VALUES = 4_000_000;
export const MAX_DEPTH = 100;

/** Turns the bytes after a schema's id into JSON. It throws a plain error if they do not fit the schema. */
export type PayloadDecoder = (payload: Buffer) => string;

export function checkSize(values: number, depth: number): void {
  if (values > MAX_VALUES) throw new Error(`it has more than ${MAX_VALUES} values`);
  if (depth > MAX_DEPTH) throw new Error(`it is nested more than ${MAX_DEPTH} deep`);
}

export function doubleJson(value: number): string {
  if (!Number.isFinite(value)) return `"${value}"`;
  return Object.is(value, -0) ? '-0.0' : `${value}`;
}

const MAX_FLOAT_DIGITS = 9;

/** Gives the number with the fewest digits that is still the same float. */
export function shortestFloat(value: number): number {
  if (value === 0) return value;
  let digits = 1;
  while (digits < MAX_FLOAT_DIGITS && Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return Number(value.toPrecision(digits));
}

export const bytesJson = (bytes: Buffer): string => `"${bytes.toString('base64')}"`;

const MAX_DECIMAL_DIGITS = 4096;

/** `unscaled` is big-endian two's complement. The result is a string, which no reader rounds. */
export function decimalJson(unscaled: Buffer, scale: number): string {
  if (unscaled.length > MAX_DECIMAL_DIGITS / 2 || Math.abs(scale) > MAX_DECIMAL_DIGITS)
    throw new Error(`it has a decimal of more than ${MAX_DECIMAL_DIGITS} digits`);
  const value = BigInt.asIntN(8 * unscaled.length, BigInt(`0x0${unscaled.toString('hex')}`));
  if (scale <= 0) return `"${value * 10n ** BigInt(-scale)}"`;
  const digits = `${value < 0n ? -value : value}`.padStart(scale + 1, '0');
  return `"${value < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}"`;
}

const MAX_DATE_SECONDS = 8_640_000_000_000n;

/** `ticks` count from 1970, and a second has 10^`digits` of them. The text has no zone, and is undefined beyond a `Date`. */
export function dateTimeText(ticks: bigint, digits: number): string | undefined {
  const perSecond = 10n ** BigInt(digits);
  const fraction = ((ticks % perSecond) + perSecond) % perSecond;
  const seconds = (ticks - fraction) / perSecond;
  if (seconds > MAX_DATE_SECONDS || seconds < -MAX_DATE_SECONDS) return undefined;
  const whole = new Date(Number(seconds) * 1000).toISOString().slice(0, -'.000Z'.length);
  return digits === 0 ? whole : `${whole}.${`${fraction}`.padStart(digits, '0')}`;
}

/** Drops the blanks between tokens, and leaves every digit as it is. */
export function compactJson(text: string): string {
  return /[ \t\r\n]/.test(text) ? text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|[ \t\r\n]+/g, '$1') : text;
}
