/** A `password` is a string that is never printed or described. It takes no rule, since a rejection shows the value. */
export type ConfigType = 'boolean' | 'string' | 'int' | 'long' | 'double' | 'list' | 'password';

/** Whole numbers are bigints, so that every one prints back exactly. A `number` is a double. */
export type Value = boolean | string | bigint | number | readonly string[];

/** Configs as text, by name. */
export type Configs = ReadonlyMap<string, string>;

const WHOLE = /^[+-]?0*\d{1,19}$/;
const DOUBLE = /^[+-]?(?:NaN|Infinity|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[dDfF]?)$/;

export function splitList(text: string): string[] {
  return text.trim() === '' ? [] : text.split(',').map((item) => item.trim());
}

/** Returns undefined if the text is not of that type. */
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

/** Prints a number as Java's `Double.toString` does. */
function printDouble(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  if (value === 0) return Object.is(value, -0) ? '-0.0' : '0.0';
  const size = Math.abs(value);
  if (size >= 1e-3 && size < 1e7) return Number.isInteger(value) ? `${value}.0` : String(value);
  const [digits = '', exponent] = value.toExponential().split('e');
  return `${digits.includes('.') ? digits : `${digits}.0`}E${Number(exponent)}`;
}

/** Prints a value as Kafka's DescribeConfigs does. */
export function printValue(value: Value): string {
  return typeof value === 'number' ? printDouble(value) : String(value);
}

/** A number too large to hold exactly, such as `Long.MAX_VALUE`, means no limit. */
export function toNumber(value: Value | null): number {
  const number = Number(value);
  return Math.abs(number) > Number.MAX_SAFE_INTEGER ? number * Infinity : number;
}

export function toList(value: Value | null): readonly string[] {
  return typeof value === 'object' && value !== null ? value : [];
}

export function unlimitedIfNegative(limit: number): number {
  return limit < 0 ? Infinity : limit;
}

export function toText(value: Value | null | undefined): string | undefined {
  return String(value ?? '') || undefined;
}
