import type { ConfigType, Definition, Value } from './definition.ts';

const WHOLE = /^[+-]?0*\d{1,19}$/;
const DOUBLE = /^[+-]?(?:NaN|Infinity|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[dDfF]?)$/;

export function splitList(text: string): string[] {
  return text.trim() === '' ? [] : text.split(',').map((item) => item.trim());
}

/** Undefined if the text is not of that type. */
export function parseValue(type: ConfigType, untrimmed: string): Value | undefined {
  const text = untrimmed.trim();
  switch (type) {
    case 'string':
    case 'password':
      return text;
    case 'list':
      return [...new Set(splitList(text))];
    case 'boolean':
      return /^(true|false)$/i.test(text) ? text.toLowerCase() === 'true' : undefined;
    case 'double':
      return DOUBLE.test(text) ? Number.parseFloat(text) : undefined;
    default: {
      if (!WHOLE.test(text)) return undefined;
      const value = BigInt(text);
      return BigInt.asIntN(type === 'int' ? 32 : 64, value) === value ? value : undefined;
    }
  }
}

/** As Java's `Double.toString`. */
function printDouble(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  if (value === 0) return Object.is(value, -0) ? '-0.0' : '0.0';
  const size = Math.abs(value);
  if (size >= 1e-3 && size < 1e7) return Number.isInteger(value) ? `${value}.0` : String(value);
  const [digits = '', exponent] = value.toExponential().split('e');
  return `${digits.includes('.') ? digits : `${digits}.0`}E${Number(exponent)}`;
}

/** As Kafka describes it. */
export function printValue(value: Value): string {
  return typeof value === 'number' ? printDouble(value) : String(value);
}

export function invalidValue(name: string, shown: string, reason: string): string {
  return `Invalid value ${shown} for configuration ${name}: ${reason}`;
}

/** Why the config cannot have this value, in Kafka's words, or undefined if it can. */
export function rejectionOf({ name, type, rule }: Definition, text: string): string | undefined {
  const value = parseValue(type, text);
  if (value !== undefined && !Number.isNaN(value)) return rule?.rejection(name, value);
  const reason =
    type === 'boolean' ? 'Expected value to be either true or false' : `Not a number of type ${type.toUpperCase()}`;
  return invalidValue(name, text, reason);
}

/** A number too large to hold exactly, such as `Long.MAX_VALUE`, means no limit. */
export function toNumber(value: Value | null): number {
  const number = Number(value);
  return Math.abs(number) > Number.MAX_SAFE_INTEGER ? number * Infinity : number;
}

export function toList(value: Value | null): readonly string[] {
  return typeof value === 'object' && value !== null ? value : [];
}
