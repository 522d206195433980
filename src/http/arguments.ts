import { KlammError } from '../platform/errors.ts';

export function badArgument(name: string, need: string): KlammError {
  return new KlammError('KLAMM_BAD_USAGE', `The argument ${name} must be ${need}.`);
}

export function whole(query: URLSearchParams, name: string, min = 0): number | undefined {
  const text = query.get(name);
  if (text === null) return undefined;
  if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text);
  throw badArgument(name, `a whole number from ${min} on`);
}

export function positive(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (text === null) return undefined;
  if (Number(text) > 0 && Number(text) <= Number.MAX_SAFE_INTEGER) return Number(text);
  throw badArgument(name, 'a number above 0');
}

export function topicIn(topic: unknown): string {
  if (typeof topic === 'string' && topic !== '') return topic;
  throw badArgument('topic', "a topic's name");
}
