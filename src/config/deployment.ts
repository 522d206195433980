// Kafka's configs that describe a deployment which Klamm is not: they stop the start, or deserve their own warning.

import { ConfigError } from './config-error.ts';
import { CLUSTER_CONFIGS } from './definitions/cluster.ts';
import { REPLICATION_CONFIGS } from './definitions/replication.ts';
import { isLoopback } from './hosts.ts';
import { clientEndpoints } from './listeners.ts';
import type { ConfigLayers } from './resolve.ts';
import { splitList } from './values.ts';

type Given = (key: string) => string;

function isClustered(given: Given): boolean {
  return given('klamm.etcd.endpoints') !== '';
}

export function unsupportedDeployment(given: Given): ConfigError[] {
  const errors: ConfigError[] = [];
  const stop = (key: string, reason: string): void => {
    errors.push(new ConfigError(key, `${key} ${reason}`));
  };
  if (given('process.roles') !== '' && !/\bbroker\b/.test(given('process.roles'))) {
    stop('process.roles', 'lacks "broker", and Klamm is always one. Remove it, or set it to broker,controller.');
  }
  for (const key of ['controller.quorum.voters', 'controller.quorum.bootstrap.servers']) {
    if (splitList(given(key)).filter(Boolean).length < 2 || isClustered(given)) continue;
    const advice = 'Remove it to run as a single node, or set klamm.etcd.endpoints for a cluster of Klamm brokers.';
    stop(key, `names several controllers, but Klamm joins no cluster of Kafka's. ${advice}`);
  }
  return errors;
}

/** A file from a cluster has many of these, so they share one warning. */
export function clusterOnlyWarnings(given: Given, keys: readonly string[]): string[] {
  const names: readonly string[] = [...CLUSTER_CONFIGS, ...REPLICATION_CONFIGS].map(([name]) => name);
  const idle = keys.filter((key) => names.includes(key) && !key.startsWith('klamm.'));
  if (isClustered(given) || idle.length === 0) return [];
  return [`These configs have no effect on a single node: ${idle.join(', ')}.`];
}

/** By the config that each is about. */
export function deploymentWarnings(given: Given): Map<string, string> {
  const warnings = new Map<string, string>();
  const alone = isClustered(given)
    ? 'The metadata is in etcd.'
    : 'Klamm keeps its own metadata and runs as a single node.';
  if (given('zookeeper.connect') !== '') warnings.set('zookeeper.connect', `zookeeper.connect has no effect. ${alone}`);
  if (given('process.roles') !== '' && given('log.dirs') + given('log.dir') === '') {
    const advice = "Without log.dirs Klamm uses ./klamm-data. For Kafka's data, set log.dirs=/tmp/kafka-logs.";
    warnings.set('process.roles', `process.roles has no effect. ${advice}`);
  }
  if (given('process.roles') === 'broker') {
    warnings.set('process.roles', `process.roles=broker expects a separate controller, which is not used. ${alone}`);
  }
  if (Number(given('default.replication.factor')) > 1 && !isClustered(given)) {
    const effect = 'a single node cannot create topics with it, so clients that rely on it will fail. Set it to 1.';
    warnings.set('default.replication.factor', `default.replication.factor is above 1: ${effect}`);
  }
  if (isClustered(given) && given('metadata.log.dir') !== '') {
    warnings.set('metadata.log.dir', `metadata.log.dir has no effect. ${alone}`);
  }
  for (const key of ['log.dirs', 'log.dir', 'metadata.log.dir']) {
    if (!/(^|,)\s*~[/\\]/.test(given(key))) continue;
    warnings.set(key, `In ${key}, ~ is a directory of that name and not your home. Write the full path.`);
  }
  return warnings;
}

/**
 * Some container images derive `listeners` from `advertised.listeners`, and open every interface. Klamm derives
 * them too if the default will not do, but stays on loopback until it is told otherwise, and says so.
 */
export function implyListeners(layers: ConfigLayers): { listeners?: string; warning?: string } {
  if (layers.file.has('listeners')) return {};
  const advertised = clientEndpoints('advertised.listeners', layers);
  const defaultServes = advertised.every(({ name }) => name === 'PLAINTEXT');
  if (defaultServes && advertised.every(({ host }) => isLoopback(host))) return {};
  const bound = defaultServes ? clientEndpoints('listeners', layers) : advertised;
  const on = (host: string): string => bound.map(({ name, port }) => `${name}://${host}:${port}`).join(',');
  const warning = `listeners is not set, so Klamm listens on localhost only. For every interface, set listeners=${on('')}`;
  return defaultServes ? { warning } : { listeners: on('localhost'), warning };
}
