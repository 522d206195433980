import { KlammError } from '../platform/errors.ts';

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

/** What a value must satisfy beyond its type. */
export interface Rule {
  /** The generated documentation shows this text. */
  readonly allows: string;
  /** A rule that allows only certain words lists them here. */
  readonly choices?: readonly string[];
  /** Returns Kafka's message if the value breaks the rule. */
  rejection(name: string, value: Value): string | undefined;
}

/** Where a broker config may be changed while the broker runs. */
export type Scope = 'nowhere' | 'broker' | 'cluster' | 'both';

export interface Definition {
  readonly name: string;
  readonly type: ConfigType;
  readonly defaultText: string | null;
  readonly rule: Rule | null;
  readonly summary: string;
  /** DescribeConfigs shows an internal config only once it is set. */
  readonly internal?: boolean;
}

export interface TopicDefinition extends Definition {
  /** These broker configs supply the topic config's default, in order of precedence. */
  readonly synonyms: readonly string[];
}

export interface BrokerDefinition extends Definition {
  readonly scope: Scope;
}

/** Whether a config is one of Klamm's own, which Kafka does not know. */
export function isKlammConfig(name: string): boolean {
  return name.startsWith('klamm.');
}

export const INT_MAX = '2147483647';
export const LONG_MAX = '9223372036854775807';

export type ConfigRow = readonly [
  name: string,
  type: ConfigType,
  fallback: string | null,
  rule: Rule | null,
  scope: Scope,
  summary: string,
];

/** Returns Kafka's message if the config cannot have this value. */
export function rejectionOf({ name, type, rule }: Definition, text: string): string | undefined {
  const value = parseValue(type, text);
  if (value !== undefined && !Number.isNaN(value)) return rule?.rejection(name, value);
  const reason =
    type === 'boolean' ? 'Expected value to be either true or false' : `Not a number of type ${type.toUpperCase()}`;
  return invalidValue(name, text, reason);
}

export function invalidValue(name: string, shown: string, reason: string): string {
  return `Invalid value ${shown} for configuration ${name}: ${reason}`;
}

/** An invalid broker config. The error carries the config's name, so that the loader can say where it was set. */
export class ConfigError extends KlammError {
  readonly configName: string;

  constructor(configName: string, message: string) {
    super('KLAMM_BAD_SETTING', message);
    this.configName = configName;
  }
}

// The rules below use Kafka's messages, because Kafka's tools print them.

function ruleOf(allows: string, reasonAgainst: (value: number) => string | false): Rule {
  return {
    allows,
    rejection(name, value) {
      const reason = reasonAgainst(Number(value));
      return reason ? invalidValue(name, printValue(value), reason) : undefined;
    },
  };
}

export function between(min: number, max: number): Rule {
  return ruleOf(max === Infinity ? `${min} or more` : `${min} to ${max}`, (value) =>
    value < min ? `Value must be at least ${min}` : value > max && `Value must be no more than ${max}`,
  );
}

export function atLeast(min: number): Rule {
  return between(min, Infinity);
}

export function unlimitedOrAtLeast(min: number): Rule {
  const reason = `Value must be at least ${min}, or -1 for no limit`;
  return ruleOf(`${min} or more, or -1`, (value) => value !== -1 && value < min && reason);
}

export function aboveZero(max = Infinity): Rule {
  const allows = max === Infinity ? 'above 0' : `above 0, and at most ${max}`;
  return ruleOf(allows, (value) => (value <= 0 || value > max) && `Value must be ${allows}`);
}

export function betweenOr(min: number, max: number, other: number): Rule {
  const reason = `Value must be between ${min} and ${max} or equal to ${other}`;
  return ruleOf(`${min} to ${max}, or ${other}`, (value) => value !== other && (value < min || value > max) && reason);
}

/** Kafka checks a few broker configs apart from the rest, and words those rejections differently. */
export function requirement(allows: string, must: string, holds: (value: number) => boolean): Rule {
  return {
    allows,
    rejection: (name, value) => (holds(Number(value)) ? undefined : `requirement failed: ${name} must be ${must}`),
  };
}

function emptyItemRejection(name: string, value: Value): string | undefined {
  return toList(value).includes('') ? `Configuration '${name}' values must not be empty.` : undefined;
}

/** The rule applies to a string, or to each item of a list. */
export function oneOf(...choices: string[]): Rule {
  return {
    allows: choices.join(', '),
    choices,
    rejection(name, value) {
      const stranger = (typeof value === 'string' ? [value] : toList(value)).find((item) => !choices.includes(item));
      if (stranger === undefined) return undefined;
      const reason = `String must be one of: ${choices.join(', ')}`;
      return (stranger === '' && emptyItemRejection(name, value)) || invalidValue(name, stranger, reason);
    },
  };
}

export function inAnyCase(...choices: string[]): Rule {
  const rule = oneOf(...choices);
  const canonical = (text: string): string => choices.find((each) => each.toLowerCase() === text.toLowerCase()) ?? text;
  return { ...rule, rejection: (name, value) => rule.rejection(name, canonical(String(value))) };
}

export const ANY_ITEMS: Rule = { allows: '', rejection: emptyItemRejection };

export const SOME_ITEMS: Rule = {
  allows: 'not empty',
  rejection: (name, value) =>
    String(value) === '' ? `Configuration '${name}' must not be empty.` : emptyItemRejection(name, value),
};

export const REPLICAS: Rule = {
  allows: 'partition:broker pairs, or *',
  rejection(name, value) {
    const items = toList(value);
    if (String(value) === '*' || items.every((item) => /^(\d+:\d+)?$/.test(item))) return undefined;
    const format = '[partitionId]:[brokerId],[partitionId]:[brokerId],...';
    const reason = `${name} must be the literal '*' or a list of replicas in the following format: ${format}`;
    return invalidValue(name, `[${items.join(', ')}]`, reason);
  },
};
