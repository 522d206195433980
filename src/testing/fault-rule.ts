import { badArgument, mustBe } from '../library/arguments.ts';
import { loadPackage } from '../platform/lazy.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { API_TABLE } from '../server/api-table.ts';
import { byTopicFor, REJECTIONS, rejectionFor } from './rejections.ts';
import { choiceOf, durationOf, optional, textOf, wholeOf } from './values.ts';

export interface FaultRule {
  readonly request: string;
  readonly topic: string | undefined;
  readonly times: number;
  readonly delayMs: number;
  readonly errorCode: number | undefined;
  readonly drop: 'before' | 'after' | undefined;
}

function nameAmong(what: string, value: unknown, names: string[]): string {
  const name = textOf(what, value);
  if (names.includes(name)) return name;
  const { closest } = loadPackage<typeof import('fastest-levenshtein')>('fastest-levenshtein');
  const lower = names.map((each) => each.toLowerCase());
  const nearest = names[lower.indexOf(closest(name.slice(0, 100).toLowerCase(), lower))];
  throw mustBe(what, `Kafka's name for one, such as "${nearest}"`, name);
}

export function readFaultRule(input: Record<string, unknown>): FaultRule {
  const served = [...API_TABLE.values()].flatMap(({ api }) => (api.isOwn ? [] : api.name));
  const errors = Object.keys(ErrorCode).filter((name) => name !== 'NONE');
  const request = nameAmong('request', input.request, served);
  const error = optional(input.error, (value) => nameAmong('error', value, errors));
  const drop = optional(input.drop, (value) => choiceOf('drop', value, ['before', 'after']));
  const delayMs = optional(input.delay, (value) => durationOf('delay', value));
  const topic = optional(input.topic, (value) => textOf('topic', value));
  const times = input.times === 'Infinity' ? Infinity : wholeOf('times', input.times ?? 1, 1);
  if (error && drop) throw badArgument('A fault cannot have both error and drop: a dropped request gets no response.');
  if (!error && !drop && delayMs === undefined) throw badArgument('A fault needs an error, a delay or a drop.');
  if (error && !rejectionFor(request)) {
    throw badArgument(`${request} can be delayed or dropped. Errors are for ${Object.keys(REJECTIONS).join(', ')}.`);
  }
  if (topic && !byTopicFor(request)) throw badArgument(`A fault of ${request} cannot be limited to a topic. Omit it.`);
  const errorCode = error === undefined ? undefined : ErrorCode[error as keyof typeof ErrorCode];
  return { request, topic, times, delayMs: delayMs ?? 0, errorCode, drop };
}
