import type { Settings } from '../../test/support/broker-requests.ts';
import { type BrokerCluster, KlammCluster } from '../../test/support/cluster.ts';
import type { Kind } from '../brokers.ts';
import type { Figure } from '../line.ts';
import type { Process } from '../usage.ts';

/** As a `Line`, but on three brokers. */
export interface ClusterLine {
  name: string;
  /** Lines with the same object here share a cluster, in their order. */
  settings: Settings;
  measure(cluster: BrokerCluster, scale: number): Promise<Figure[]>;
  /** It also runs beforehand, uncounted, and then three times. Other lines run once. */
  warms?: boolean;
  only?: Kind;
}

export const DEFAULTS = {};
export const TWO_IN_SYNC = { 'min.insync.replicas': 2 };

/** Kafka's controllers run inside its brokers. Klamm's cost includes etcd. */
export const processesOf = (cluster: BrokerCluster): Process[] =>
  cluster instanceof KlammCluster ? [...cluster.brokers, cluster.etcd] : cluster.brokers;
