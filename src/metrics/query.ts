// Picks metrics by their JMX or Prometheus names, for `klamm metrics`.

import { KlammError } from '../platform/errors.ts';
import type { BrokerContext } from '../server/context.ts';
import { FAMILIES } from './families.ts';
import { type Family, type Labels, type Sample, Scrape } from './family.ts';

const MAX_NAMES = 32;

export interface MetricValue {
  readonly name: string;
  readonly labels: Labels;
  /** Null stands for infinity, which JSON lacks. */
  readonly value: number | null;
  /** The bean and the attribute are null unless Kafka has the metric in JMX. */
  readonly bean: string | null;
  readonly attribute: string | null;
}

function describe({ name, jmx }: Family, [labels, value]: Sample): MetricValue {
  const { quantile, ...keys } = labels;
  return {
    name,
    labels,
    value: Number.isFinite(value) ? value : null,
    bean: jmx ? spellObjectName(jmx.bean, keys) : null,
    attribute: jmx ? (quantile ? `${quantile.slice(2)}thPercentile` : jmx.attribute) : null,
  };
}

async function byMetricName(scrape: Scrape, pattern: string): Promise<MetricValue[] | undefined> {
  const families = FAMILIES.filter(({ name }) => matchesGlob(pattern, name));
  const values: MetricValue[][] = [];
  for (const family of families) {
    values.push(await scrape.map([...(await family.collect(scrape))], (sample) => describe(family, sample)));
  }
  return families.length > 0 ? values.flat() : undefined;
}

/** A name that leaves out keys such as `partition` matches no bean exactly, and stands for the beans that have them. */
async function byObjectName(scrape: Scrape, wanted: ObjectName): Promise<MetricValue[] | undefined> {
  const patterns = Object.entries(wanted.keys);
  const found: { value: MetricValue; isExact: boolean }[][] = [];
  for (const family of FAMILIES) {
    const own = family.jmx && parseObjectName(family.jmx.bean);
    if (!own || !matchesGlob(wanted.domain, own.domain)) continue;
    const ownKeys = new Map(Object.entries(own.keys));
    if (patterns.some(([key, pattern]) => ownKeys.has(key) && !matchesGlob(pattern, ownKeys.get(key) ?? ''))) continue;
    const rest = patterns.filter(([key]) => !ownKeys.has(key));
    const matches = await scrape.map([...(await family.collect(scrape))], (sample) => {
      const { quantile: _, ...keys } = sample[0];
      if (!rest.every(([key, pattern]) => Object.hasOwn(keys, key) && matchesGlob(pattern, keys[key] ?? ''))) return;
      return { value: describe(family, sample), isExact: ownKeys.size + Object.keys(keys).length === patterns.length };
    });
    found.push(matches);
  }
  const all = found.flat();
  const exact = wanted.allowsOtherKeys ? [] : all.filter(({ isExact }) => isExact);
  return all.length > 0 ? (exact.length > 0 ? exact : all).map(({ value }) => value) : undefined;
}

/** No names stand for all metrics. A name that matches nothing is an error. */
export async function queryMetrics(broker: BrokerContext, names: readonly string[]): Promise<MetricValue[]> {
  if (names.length > MAX_NAMES) {
    throw new KlammError('KLAMM_BAD_VALUE', `At most ${MAX_NAMES} names can be given. Use a * to match more.`);
  }
  const scrape = new Scrape(broker);
  const values: MetricValue[][] = [];
  for (const name of names.length > 0 ? names : ['*']) {
    const found = await (name.includes(':') ? byObjectName(scrape, parseObjectName(name)) : byMetricName(scrape, name));
    if (!found)
      throw new KlammError(
        'KLAMM_UNKNOWN_METRIC',
        `No metric matches ${name}. \`klamm metrics '*:*'\` lists the JMX names, and \`klamm metrics\` all.`,
      );
    values.push(found);
  }
  return values.flat();
}

// JMX names: `domain:key=value,...`. Keys come in any order, a value may be quoted, `*` and `?` are wildcards, and a
// lone `*` among the keys allows others.

const PROPERTY = /\s*(?:\*|([^,=:*?"]+)=(?:"((?:[^"\\]|\\.)*)"|([^,=:"]*)))(?:,(?!$)|$)/y;

export interface ObjectName {
  readonly domain: string;
  readonly keys: Labels;
  readonly allowsOtherKeys: boolean;
}

function parseObjectName(text: string): ObjectName {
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

function spellObjectName(bean: string, keys: Labels): string {
  const quote = (key: string, value: string): string =>
    key === 'logDirectory' || /[,=:"*?]/.test(value) ? `"${value.replace(/["*?\\]/g, '\\$&')}"` : value;
  return [bean, ...Object.entries(keys).map(([key, value]) => `${key}=${quote(key, value)}`)].join(',');
}

/** Backs up only to the latest star, so no pattern takes more than the product of the lengths. */
function matchesGlob(pattern: string, text: string): boolean {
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
