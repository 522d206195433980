import type { StoreConfig } from '../platform/stores/object-store.ts';
import { ConfigError } from './definition.ts';
import type { RemoteConfigName } from './definitions/remote.ts';
import type { ConfigLayers } from './precedence.ts';
import { brokerValue } from './precedence.ts';
import { parseValue, toNumber } from './values.ts';

const SCHEMES = ['s3', 'gs', 'webhdfs', 'swebhdfs', 'file'] as const;
type Scheme = StoreConfig['scheme'];

export interface RemoteConfig {
  readonly store: StoreConfig;
  readonly cacheBytes: number;
  readonly orphanGraceMs: number;
  readonly takeoverMs: number;
  readonly taskIntervalMs: number;
  readonly backoffMs: number;
  readonly maxBackoffMs: number;
  readonly concurrency: number;
  readonly copyBytesPerSecond: number;
  readonly fetchBytesPerSecond: number;
  readonly fetchMaxWaitMs: number;
  readonly listOffsetsTimeoutMs: number;
}

/** The configs that only some stores take. */
const TAKERS: readonly (readonly [RemoteConfigName, readonly Scheme[]])[] = [
  ['klamm.remote.endpoint', ['s3', 'gs']],
  ['klamm.remote.region', ['s3', 'gs']],
  ['klamm.remote.access.key.id', ['s3', 'gs']],
  ['klamm.remote.secret.access.key', ['s3', 'gs']],
  ['klamm.remote.delegation.token', ['webhdfs', 'swebhdfs']],
  ['klamm.remote.delegation.token.location', ['webhdfs', 'swebhdfs']],
];

export function hasRemoteStorage(layers: ConfigLayers): boolean {
  return brokerValue('remote.log.storage.system.enable', layers) === true;
}

/** By a topic's own configs: there is no default for the whole broker. */
export function isTiered(topic: ReadonlyMap<string, string>): boolean {
  return parseValue('boolean', topic.get('remote.storage.enable') ?? 'false') === true;
}

function textOf(name: RemoteConfigName, layers: ConfigLayers): string | undefined {
  return String(brokerValue(name, layers) ?? '') || undefined;
}

function schemeOf(url: string): Scheme | undefined {
  return SCHEMES.find((scheme) => url.startsWith(`${scheme}://`));
}

/** One URL for each host, since that of WebHDFS may list name nodes with commas. Undefined if any is malformed. */
export function parseStoreUrl(url: string): [URL, ...URL[]] | undefined {
  const [, start = '', hosts = url, rest = ''] = /^(s?webhdfs:\/\/(?:[^/?#]*@)?)([^/?#]*)(.*)$/s.exec(url) ?? [];
  const listed = start ? hosts.split(',') : [url];
  const [first, ...others] = listed.flatMap((host) => (host && URL.parse(start + host.trim() + rest)) || []);
  return first && others.length === listed.length - 1 ? [first, ...others] : undefined;
}

/** Undefined if remote storage is off. */
export function resolveRemoteConfig(layers: ConfigLayers): RemoteConfig | undefined {
  const number = (name: RemoteConfigName): number => toNumber(brokerValue(name, layers));
  const url = textOf('klamm.remote.url', layers) ?? '';
  const scheme = schemeOf(url);
  if (!scheme || !hasRemoteStorage(layers)) return undefined;
  return {
    store: {
      url: url.replace(/(?<=[^/])\/+$/, ''),
      scheme,
      endpoint: textOf('klamm.remote.endpoint', layers),
      region: textOf('klamm.remote.region', layers),
      accessKeyId: textOf('klamm.remote.access.key.id', layers),
      secretAccessKey: textOf('klamm.remote.secret.access.key', layers),
      delegationToken: textOf('klamm.remote.delegation.token', layers),
      delegationTokenPath: textOf('klamm.remote.delegation.token.location', layers),
      timeoutMs: number('klamm.remote.timeout.ms'),
    },
    cacheBytes: number('klamm.remote.cache.bytes'),
    orphanGraceMs: number('klamm.remote.orphan.grace.ms'),
    takeoverMs: number('klamm.remote.takeover.ms'),
    taskIntervalMs: number('remote.log.manager.task.interval.ms'),
    backoffMs: number('remote.log.manager.task.retry.backoff.ms'),
    maxBackoffMs: number('remote.log.manager.task.retry.backoff.max.ms'),
    concurrency: number('remote.log.manager.copier.thread.pool.size'),
    copyBytesPerSecond: number('remote.log.manager.copy.max.bytes.per.second'),
    fetchBytesPerSecond: number('remote.log.manager.fetch.max.bytes.per.second'),
    fetchMaxWaitMs: number('remote.fetch.max.wait.ms'),
    listOffsetsTimeoutMs: number('remote.list.offsets.request.timeout.ms'),
  };
}

/** No message repeats an address, since a wrong one may hold a secret. */
export function remoteConflicts(layers: ConfigLayers): ConfigError[] {
  const text = (name: RemoteConfigName): string | undefined => textOf(name, layers);
  const rejection = (name: RemoteConfigName, reason: string): ConfigError[] => [
    new ConfigError(name, `${name} ${reason}`),
  ];
  const [url, endpoint] = [text('klamm.remote.url'), text('klamm.remote.endpoint')];
  if (url === undefined) {
    const reason = 'needs a store. Set klamm.remote.url, such as s3://bucket/prefix or file:///mnt/archive.';
    return hasRemoteStorage(layers) ? rejection('remote.log.storage.system.enable', reason) : [];
  }
  const [scheme, parsed] = [schemeOf(url), parseStoreUrl(url)?.[0]];
  const isHdfs = scheme?.endsWith('webhdfs');
  if (!scheme || !parsed || (parsed.host === '') !== (scheme === 'file') || /%(?![\da-f]{2})/i.test(url)) {
    const forms = 's3://bucket/prefix, gs://bucket/prefix, webhdfs://user@host:port/path or file:///path';
    return rejection('klamm.remote.url', `must be like ${forms}.`);
  }
  if (parsed.password || parsed.search || parsed.hash || (!isHdfs && (parsed.username || parsed.port))) {
    const instead = "A server's address goes in klamm.remote.endpoint, and secrets have configs of their own.";
    return rejection('klamm.remote.url', `may only name a place in the store. ${instead}`);
  }
  const misplaced = TAKERS.find(([name, schemes]) => text(name) !== undefined && !schemes.includes(scheme));
  if (misplaced) return rejection(misplaced[0], `does not apply to a ${scheme}:// store. Remove it.`);
  if (endpoint !== undefined && !(/^https?:\/\/[^@?#]+$/.test(endpoint) && URL.canParse(endpoint))) {
    return rejection('klamm.remote.endpoint', 'must be like https://host:port, with no user or password.');
  }
  if (text('klamm.remote.delegation.token') && text('klamm.remote.delegation.token.location')) {
    return rejection(
      'klamm.remote.delegation.token',
      'and klamm.remote.delegation.token.location are both set. Remove one.',
    );
  }
  if (!text('klamm.remote.access.key.id') !== !text('klamm.remote.secret.access.key')) {
    return rejection(
      'klamm.remote.access.key.id',
      'and klamm.remote.secret.access.key go together. Set both or neither.',
    );
  }
  return [];
}
