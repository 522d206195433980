// The configs of a test's brokers.

import { parseHttpAddress } from '../config/definitions/network.ts';
import { addressText } from '../config/hosts.ts';
import { clientEndpoints } from '../config/listeners.ts';
import { brokerValue, staticLayers } from '../config/precedence.ts';
import { HTTP_LISTENER } from '../http/listener.ts';
import { mustBe } from '../library/arguments.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';

type Settings = ReadonlyMap<string, string>;

/** They share one thread. */
const MAX_BROKERS = 9;

/** What makes a broker, its groups and its transactions begin and settle at once. Any of them can be set otherwise. */
const TEST_DEFAULTS = {
  'offsets.topic.num.partitions': '1',
  'transaction.state.log.num.partitions': '1',
  'share.coordinator.state.topic.num.partitions': '1',
  // Members that start together share the first rebalance, and none must wait for another's heartbeat.
  'group.initial.rebalance.delay.ms': '20',
  'group.min.session.timeout.ms': '1',
  'group.consumer.heartbeat.interval.ms': '50',
  'group.share.heartbeat.interval.ms': '50',
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': '100',
  'klamm.log.dir.reserve.bytes': '0',
  'klamm.write.caching': 'true',
};

const CLUSTER_DEFAULTS = { 'broker.heartbeat.interval.ms': '100', 'replica.fetch.backoff.ms': '50' };
/** These default to 3. */
const REPLICATION_FACTORS = [
  'default.replication.factor',
  'offsets.topic.replication.factor',
  'transaction.state.log.replication.factor',
  'share.coordinator.state.topic.replication.factor',
];
const CHOSEN_BY_THE_CLUSTER = /^(log\.dirs?|metadata\.log\.dir|(node|broker)\.id|klamm\.etcd\..*)$/;

export function namesDirectory(settings: Settings): boolean {
  return settings.has('log.dirs') || settings.has('log.dir');
}

export function brokerCountOf(value: unknown): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= 1 && value <= MAX_BROKERS) return value;
  throw mustBe('brokers', `a whole number from 1 to ${MAX_BROKERS}`, value);
}

export function singleSettings(given: Settings, temporaryPath: string, isRestored: boolean): Map<string, string> {
  const settings = new Map([...Object.entries(TEST_DEFAULTS), ...given]);
  // A backup's ACLs are for users that a test's plain listener does not know.
  if (isRestored && !given.has('authorizer.class.name')) settings.set('authorizer.class.name', '');
  return namesDirectory(given) ? settings : settings.set('log.dirs', temporaryPath);
}

/** The first broker has the ports that are given, and each further one the next. */
export function clusterSettings(given: Settings, temporaryPath: string, count: number): Map<string, string>[] {
  const taken = [...given.keys()].find((name) => CHOSEN_BY_THE_CLUSTER.test(name));
  if (taken !== undefined) {
    const message = `A test cluster numbers its brokers, and has temporary directories and its metadata in memory. Remove ${taken}.`;
    throw new KlammError('KLAMM_BAD_SETTING', message);
  }
  const layers = staticLayers(given);
  const factors = count < 3 ? REPLICATION_FACTORS.map((name): [string, string] => [name, String(count)]) : [];
  const http = parseHttpAddress(String(brokerValue(HTTP_LISTENER, layers)));
  return Array.from({ length: count }, (_, at) => {
    const shifted = ({ host, port }: Address): string => addressText({ host, port: port && port + at });
    const settings = new Map([...Object.entries({ ...TEST_DEFAULTS, ...CLUSTER_DEFAULTS }), ...factors, ...given]);
    for (const name of ['listeners', 'advertised.listeners'] as const) {
      const endpoints = clientEndpoints(name, layers).map((each) => `${each.name}://${shifted(each)}`);
      if (endpoints.length > 0) settings.set(name, endpoints.join(','));
    }
    // Without the config, a broker that finds the usual port taken uses a free one.
    if (http && given.has(HTTP_LISTENER)) settings.set(HTTP_LISTENER, shifted(http));
    // An endpoint makes a broker part of a cluster. Nothing dials this one.
    settings.set('klamm.etcd.endpoints', 'http://memory.invalid:0');
    return settings.set('node.id', String(at + 1)).set('log.dirs', `${temporaryPath}/broker-${at + 1}`);
  });
}
