// People type `retention.ms=30d`, and Kafka reads only numbers. Each place that takes a config from a person converts
// it here, so that what is stored and sent is plain. Requests from clients do not pass through here.
import { codeOf } from '../platform/errors.ts';
import { ConfigError, INT_MAX } from './definition.ts';
import { brokerDefinitionOf } from './definitions/broker.ts';
import { GROUP_CONFIGS } from './definitions/group.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { exactDuration, exactSize, parseDuration, parseSize } from './units.ts';

const UNITS_MS = { ms: 1, seconds: 1000, minutes: 60_000, hours: 3_600_000 } as const;
const DURATION_NAME = /\.(ms|seconds|minutes|hours)$/;
const RATE_NAME = /\.bytes\.per\.second$|\.throttled\.rate$|_byte_rate$/;
/** Other names that end in `.size` count members or threads. */
const SIZE_NAME = /\.bytes(\.between\.snapshots)?$|(buffer|receive|batch|request)\.size$|^buffer\.memory$/;
/** Any other text, such as `2.1e+07`, is left for the check of the config's type. */
const HAS_UNIT = /^(?!.*\de[+-]?\d)\d[\d. ]*[a-z][a-z\d. ]*(\/s)?$/i;
const MAX_TYPED_LENGTH = 60;

function unitOf(name: string): keyof typeof UNITS_MS | undefined {
  return DURATION_NAME.exec(name)?.[1] as keyof typeof UNITS_MS | undefined;
}

const isSize = (name: string): boolean => SIZE_NAME.test(name) || RATE_NAME.test(name);

/**
 * Gives a duration or a size as the number that the config's name implies, so `log.retention.hours=2d` is 48. Any
 * other value comes back as it is.
 */
export function plainValue(name: string, typed: string): string {
  const [text, unit] = [typed.trim(), unitOf(name)];
  if ((!unit && !isSize(name)) || text.length > MAX_TYPED_LENGTH || !HAS_UNIT.test(text)) return typed;
  const invalid = (reason: string) =>
    new ConfigError(name, `Invalid value ${text} for configuration ${name}: ${reason}`);
  let amount: number;
  try {
    amount = unit
      ? parseDuration(text) / UNITS_MS[unit]
      : parseSize(RATE_NAME.test(name) ? text.replace(/\/s$/, '') : text);
  } catch (error) {
    if (!codeOf(error)) throw error;
    if (!unit) throw invalid('It takes a size, such as 256MiB or 10GB.');
    const isCalendar = /\dM$/.test(text) || /[\d ](mo|months?|y|yrs?|years?)$/i.test(text);
    if (isCalendar) throw invalid('Months and years vary in length. Give days, as in 180d, or minutes, as in 6m.');
    throw invalid('It takes a duration, such as 30d, 1h30m or 45s.');
  }
  if (!Number.isInteger(amount)) throw invalid(`It takes whole ${unit}.`);
  const definition = TOPIC_CONFIGS.get(name) ?? GROUP_CONFIGS.get(name) ?? brokerDefinitionOf(name);
  if (definition?.type === 'int' && amount > Number(INT_MAX))
    throw invalid(`It must be ${unit ? `at most ${INT_MAX} ${unit}` : 'less than 2GiB'}.`);
  return String(amount);
}

export function plainConfigs(typed: Iterable<readonly [name: string, value: string]>): Map<string, string> {
  return new Map([...typed].map(([name, value]) => [name, plainValue(name, value)]));
}

/** The reverse of `plainValue`. It loses nothing, so a number that no unit divides stays a number. */
export function typedValue(name: string, plain: string): string {
  const [amount, unit] = [Number(plain), unitOf(name)];
  if (!/^[1-9]\d*$/.test(plain) || !Number.isSafeInteger(amount * (unit ? UNITS_MS[unit] : 1))) return plain;
  return (unit ? exactDuration(amount * UNITS_MS[unit]) : isSize(name) ? exactSize(amount) : undefined) ?? plain;
}
