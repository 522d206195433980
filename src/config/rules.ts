// The messages are Kafka's, because its tools print them.
import type { Rule, Value } from './definition.ts';
import { invalidValue, printValue, toList } from './values.ts';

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

/** For a string, or for each item of a list. */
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
