// Three Klamm brokers and etcd, beside three Kafka nodes. An idle cluster is not free, so only one runs at a time.
import type { Settings } from '../../test/support/broker-requests.ts';
import { type BrokerCluster, startCluster, startKafkaCluster } from '../../test/support/cluster.ts';
import { KAFKA_JVM, type Kind, WRITE_CACHING, withNodeFlags } from '../brokers.ts';
import { type Plan, record } from '../run.ts';
import type { Table } from '../table.ts';
import { PROMPT_DELETES } from '../topics.ts';
import { FAILOVER_LINES } from './failover.ts';
import type { ClusterLine } from './line.ts';
import { idleLine, LOAD_LINES } from './load.ts';
import { scaleLine } from './scale.ts';

const WARM_UP_SECONDS = 30;
const WARM_RUNS = 3;

export const CLUSTER_LINES = [idleLine, ...LOAD_LINES, ...FAILOVER_LINES, scaleLine];

function start(kind: Kind, own: Settings, { overrides, nodeFlags }: Plan): Promise<BrokerCluster> {
  const settings = { ...PROMPT_DELETES, ...own, ...overrides };
  if (kind === 'kafka') return startKafkaCluster({ settings, jvmFlags: KAFKA_JVM });
  return startCluster({ settings: { ...WRITE_CACHING, ...settings }, perBroker: () => withNodeFlags(nodeFlags) });
}

async function runOn(cluster: BrokerCluster, lines: readonly ClusterLine[], plan: Plan, table: Table) {
  const { kind } = cluster.firstRunning;
  const warming = lines.filter(({ warms }) => warms);
  for (const line of lines) {
    if (line === warming[0]) {
      console.error(`cluster: warming up ${kind}`);
      const deadlineMs = performance.now() + 1000 * WARM_UP_SECONDS * plan.scale;
      while (performance.now() < deadlineMs) for (const each of warming) await each.measure(cluster, plan.scale / 2);
    }
    // What is measured at a cluster's start, or of its growth, cannot be measured on it twice.
    const runs = line === idleLine || line === scaleLine ? 1 : (plan.runs ?? (line.warms ? WARM_RUNS : 1));
    for (let run = 0; run < runs; run++) {
      await record(table, `cluster:${line.name}`, kind, line.measure(cluster, plan.scale)).catch((error) => {
        console.error(cluster.output(1000));
        throw error;
      });
    }
  }
}

export async function runClusterGroup(chosen: readonly ClusterLine[], plan: Plan, table: Table): Promise<void> {
  for (const settings of new Set(chosen.map((line) => line.settings))) {
    for (const kind of plan.kinds) {
      const lines = chosen.filter((line) => line.settings === settings && kind === (line.only ?? kind));
      if (lines.length === 0) continue;
      const cluster = await start(kind, settings, plan);
      try {
        await runOn(cluster, lines, plan, table);
        // Node writes a profile only if it exits by itself.
        if (plan.nodeFlags && kind === 'klamm') await Promise.all(cluster.brokers.map((broker) => broker.stop()));
      } finally {
        await cluster.close();
      }
    }
  }
}
