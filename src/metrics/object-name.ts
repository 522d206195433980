// JMX names: `domain:key=value,...`. Keys come in any order, a value may be quoted, `*` and `?` are wildcards, and a
// lone `*` among the keys allows others.
import { KlammError } from '../platform/errors.ts';
import type { Labels } from './family.ts';

const PROPERTY = /\s*(?:\*|([^,=:*?"]+)=(?:"((?:[^"\\]|\\.)*)"|([^,=:"]*)))(?:,(?!$)|$)/y;

export interface ObjectName {
  readonly domain: string;
  readonly keys: Labels;
  readonly allowsOtherKeys: boolean;
}

export function parseObjectName(text: string): ObjectName {
  const colon = text.indexOf(':');
  const keys = new Map<string, string>();
  let allowsOtherKeys = false;
  PROPERTY.lastIndex = colon + 1;
  do {
    const [whole, key, quoted, bare = ''] = PROPERTY.exec(text) ?? [];
    if (!whole || (key !== undefined && keys.has(key))) {
      const message = `"${text}" is not a JMX name. Write it like kafka.log:type=Log,name=Size,topic=orders,partition=0.`;
      throw new KlammError('KLAMM_BAD_VALUE', message);
    }
    if (key === undefined) allowsOtherKeys = true;
    else keys.set(key, quoted?.replace(/\\(.)/g, '$1') ?? bare);
  } while (PROPERTY.lastIndex < text.length);
  return { domain: text.slice(0, colon) || '*', keys: Object.fromEntries(keys), allowsOtherKeys };
}

export function spellObjectName(bean: string, keys: Labels): string {
  const quote = (key: string, value: string): string =>
    key === 'logDirectory' || /[,=:"*?]/.test(value) ? `"${value.replace(/["*?\\]/g, '\\$&')}"` : value;
  return [bean, ...Object.entries(keys).map(([key, value]) => `${key}=${quote(key, value)}`)].join(',');
}

/** Backs up only to the latest star, so no pattern takes more than the product of the lengths. */
export function matchesGlob(pattern: string, text: string): boolean {
  let [at, textAt, starAt, starTextAt] = [0, 0, -1, 0];
  while (textAt < text.length) {
    if (pattern[at] === '*') [starAt, starTextAt] = [at++, textAt];
    else if (pattern[at] === '?' || pattern[at] === text[textAt]) [at, textAt] = [at + 1, textAt + 1];
    else if (starAt < 0) return false;
    else [at, textAt] = [starAt + 1, ++starTextAt];
  }
  while (pattern[at] === '*') at++;
  return at === pattern.length;
}
