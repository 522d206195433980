import type { StoreConfig } from '../platform/stores/object-store.ts';
import { ConfigError, type Configs, parseValue } from './definition.ts';
import { brokerReader, brokerValue, type ConfigLayers } from './precedence.ts';

const SCHEMES = ['s3', 'gs', 'webhdfs', 'swebhdfs', 'file'] as const;
type Scheme = StoreConfig['scheme'];

export type RemoteConfig = NonNullable<ReturnType<typeof resolveRemoteConfig>>;

/** The configs that only some stores take. */
const TAKERS = [
  ['endpoint', ['s3', 'gs']],
  ['region', ['s3', 'gs']],
  ['access.key.id', ['s3', 'gs']],
  ['secret.access.key', ['s3', 'gs']],
  ['delegation.token', ['webhdfs', 'swebhdfs']],
  ['delegation.token.location', ['webhdfs', 'swebhdfs']],
] as const;

/** The remote tier and backups name their stores with the same configs, after these prefixes. */
type StorePrefix = 'klamm.remote' | 'klamm.backup';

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

/** Returns undefined unless the configs name a store. */
export function resolveStore(layers: ConfigLayers, prefix: StorePrefix): StoreConfig | undefined {
  const { number, text } = brokerReader(layers);
  const url = text(`${prefix}.url`) ?? '';
  const scheme = schemeOf(url);
  if (!scheme) return undefined;
  // Backups in the remote tier's kind of store are reached as that is, unless they have a way of their own.
  const borrows =
    schemeOf(text('klamm.remote.url') ?? '') === scheme && !TAKERS.some(([name]) => text(`${prefix}.${name}`));
  const access = borrows ? 'klamm.remote' : prefix;
  return {
    url: url.replace(/(?<=[^/])\/+$/, ''),
    scheme,
    endpoint: text(`${access}.endpoint`),
    region: text(`${access}.region`),
    accessKeyId: text(`${access}.access.key.id`),
    secretAccessKey: text(`${access}.secret.access.key`),
    delegationToken: text(`${access}.delegation.token`),
    delegationTokenPath: text(`${access}.delegation.token.location`),
    timeoutMs: number('klamm.remote.timeout.ms'),
  };
}

/** Returns undefined if remote storage is off. */
export function resolveRemoteConfig(layers: ConfigLayers) {
  const { number } = brokerReader(layers);
  const store = resolveStore(layers, 'klamm.remote');
  if (!store || !hasRemoteStorage(layers)) return undefined;
  return {
    store,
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

export function remoteConflicts(layers: ConfigLayers): ConfigError[] {
  if (brokerReader(layers).text('klamm.remote.url') !== undefined || !hasRemoteStorage(layers))
    return storeConflicts(layers, 'klamm.remote');
  const name = 'remote.log.storage.system.enable';
  const reason = 'needs a store. Set klamm.remote.url, such as s3://bucket/prefix or file:///mnt/archive.';
  return [new ConfigError(name, `${name} ${reason}`)];
}

/** No message repeats an address, since a wrong one may hold a secret. */
export function storeConflicts(layers: ConfigLayers, prefix: StorePrefix): ConfigError[] {
  type Name = 'url' | (typeof TAKERS)[number][0];
  const text = (name: Name): string | undefined => brokerReader(layers).text(`${prefix}.${name}`);
  const rejection = (name: Name, reason: string): ConfigError[] => [
    new ConfigError(`${prefix}.${name}`, `${prefix}.${name} ${reason}`),
  ];
  const [url, endpoint] = [text('url'), text('endpoint')];
  if (url === undefined) return [];
  const [scheme, parsed] = [schemeOf(url), parseStoreUrl(url)?.[0]];
  const isHdfs = scheme?.endsWith('webhdfs');
  if (!scheme || !parsed || (parsed.host === '') !== (scheme === 'file') || /%(?![\da-f]{2})/i.test(url)) {
    const forms = 's3://bucket/prefix, gs://bucket/prefix, webhdfs://user@host:port/path or file:///path';
    return rejection('url', `must be like ${forms}.`);
  }
  if (parsed.password || parsed.search || parsed.hash || (!isHdfs && (parsed.username || parsed.port))) {
    const instead = `A server's address goes in ${prefix}.endpoint, and secrets have configs of their own.`;
    return rejection('url', `may only name a place in the store. ${instead}`);
  }
  const misplaced = TAKERS.find(
    ([name, schemes]) => text(name) !== undefined && !schemes.some((each) => each === scheme),
  );
  if (misplaced) return rejection(misplaced[0], `does not apply to a ${scheme}:// store. Remove it.`);
  if (endpoint !== undefined && !(/^https?:\/\/[^@?#]+$/.test(endpoint) && URL.canParse(endpoint))) {
    return rejection('endpoint', 'must be like https://host:port, with no user or password.');
  }
  if (text('delegation.token') && text('delegation.token.location')) {
    return rejection('delegation.token', `and ${prefix}.delegation.token.location are both set. Remove one.`);
  }
  if (!text('access.key.id') !== !text('secret.access.key')) {
    return rejection('access.key.id', `and ${prefix}.secret.access.key go together. Set both or neither.`);
  }
  return [];
}
