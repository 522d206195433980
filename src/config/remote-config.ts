import type { StoreConfig } from '../platform/stores/object-store.ts';
import { ConfigError, type Configs, parseValue } from './definition.ts';
import type { RemoteConfigName } from './definitions/broker.ts';
import { brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';

const SCHEMES = ['s3', 'gs', 'webhdfs', 'swebhdfs', 'file'] as const;
type Scheme = StoreConfig['scheme'];

export type RemoteConfig = NonNullable<ReturnType<typeof resolveRemoteConfig>>;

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

/** Only the topic's own config counts, since Kafka has no broker-wide default for it. */
export function isTiered(topic: Configs): boolean {
  return parseValue('boolean', topic.get('remote.storage.enable') ?? 'false') === true;
}

function schemeOf(url: string): Scheme | undefined {
  return SCHEMES.find((scheme) => url.startsWith(`${scheme}://`));
}

/** Returns a URL for each host, since WebHDFS may list several name nodes, or undefined if any is malformed. */
export function parseStoreUrl(url: string): [URL, ...URL[]] | undefined {
  const [, start = '', hosts = url, rest = ''] = /^(s?webhdfs:\/\/(?:[^/?#]*@)?)([^/?#]*)(.*)$/s.exec(url) ?? [];
  const listed = start ? hosts.split(',') : [url];
  const [first, ...others] = listed.flatMap((host) => (host && URL.parse(start + host.trim() + rest)) || []);
  return first && others.length === listed.length - 1 ? [first, ...others] : undefined;
}

/** Returns undefined if remote storage is off. */
export function resolveRemoteConfig(layers: ConfigLayers) {
  const { number, text } = brokerReader(layers);
  const url = text('klamm.remote.url') ?? '';
  const scheme = schemeOf(url);
  if (!scheme || !hasRemoteStorage(layers)) return undefined;
  return {
    store: {
      url: url.replace(/(?<=[^/])\/+$/, ''),
      scheme,
      endpoint: text('klamm.remote.endpoint'),
      region: text('klamm.remote.region'),
      accessKeyId: text('klamm.remote.access.key.id'),
      secretAccessKey: text('klamm.remote.secret.access.key'),
      delegationToken: text('klamm.remote.delegation.token'),
      delegationTokenPath: text('klamm.remote.delegation.token.location'),
      timeoutMs: number('klamm.remote.timeout.ms'),
    } satisfies StoreConfig,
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
  } as const;
}

/** No message repeats an address, since a wrong one may hold a secret. */
export function remoteConflicts(layers: ConfigLayers): ConfigError[] {
  const { text } = brokerReader(layers);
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
