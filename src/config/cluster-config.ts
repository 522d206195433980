import type { EtcdConfig } from '../platform/stores/metadata-store.ts';
import { ConfigError, toList } from './definition.ts';
import { CLUSTER_CONFIGS, ENDPOINT } from './definitions/cluster.ts';
import { brokerReader, type ConfigLayers } from './precedence.ts';

export type ClusterConfig = NonNullable<ReturnType<typeof resolveClusterConfig>>;

/** Returns undefined for a single node. */
export function resolveClusterConfig(layers: ConfigLayers) {
  const { value, number, text, isOn } = brokerReader(layers);
  const endpoints = toList(value('klamm.etcd.endpoints')).map((item) => {
    const [, scheme = 'http', address] = ENDPOINT.exec(item) ?? [];
    return `${scheme.toLowerCase()}://${address}`;
  });
  if (endpoints.length === 0) return undefined;
  const name = text('klamm.etcd.username');
  const sessionTimeoutMs = number('broker.session.timeout.ms');
  return {
    etcd: {
      endpoints,
      prefix: String(text('klamm.etcd.prefix')).replace(/\/?$/, '/'),
      user: name === undefined ? undefined : { name, password: text('klamm.etcd.password') ?? '' },
      files: {
        ca: text('klamm.etcd.ssl.ca.location'),
        certificate: text('klamm.etcd.ssl.certificate.location'),
        key: text('klamm.etcd.ssl.key.location'),
      },
    } satisfies EtcdConfig,
    compactsHistory: isOn('klamm.etcd.compaction.enable'),
    sessionTimeoutMs,
    heartbeatMs: Math.min(number('broker.heartbeat.interval.ms'), sessionTimeoutMs / 4),
    startTimeoutMs: number('initial.broker.registration.timeout.ms'),
    isControlledShutdownEnabled: isOn('controlled.shutdown.enable'),
    rebalanceIntervalMs: isOn('auto.leader.rebalance.enable')
      ? 1000 * number('leader.imbalance.check.interval.seconds')
      : Infinity,
  } as const;
}

const PAIRS = [
  ['klamm.etcd.username', 'klamm.etcd.password'],
  ['klamm.etcd.ssl.certificate.location', 'klamm.etcd.ssl.key.location'],
] as const;

/** Finds etcd configs that are each valid but conflict. */
export function clusterConflicts(layers: ConfigLayers): ConfigError[] {
  const given = CLUSTER_CONFIGS.map(([name]) => name).filter((name) => layers.file.get(name));
  const reject = (pattern: RegExp, reason: string): ConfigError[] =>
    given.filter((name) => pattern.test(name)).map((name) => new ConfigError(name, `${name} ${reason}`));
  const etcd = resolveClusterConfig(layers)?.etcd;
  if (!etcd) return reject(/^klamm\./, 'is set, but klamm.etcd.endpoints is not. Set that too, or remove this.');
  const halves = PAIRS.flatMap(([a, b]) => {
    if (given.includes(a) === given.includes(b)) return [];
    const [there, missing] = given.includes(a) ? [a, b] : [b, a];
    return new ConfigError(there, `${there} needs ${missing} too.`);
  });
  if (etcd.endpoints[0]?.startsWith('https:')) return halves;
  return [...halves, ...reject(/\.ssl\./, 'is for TLS, but klamm.etcd.endpoints does not begin with https://.')];
}
