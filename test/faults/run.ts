// One run of the fault test: three brokers under load, the faults of a schedule, and the checks.
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../support/broker-process.ts';
import { type KlammCluster, QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { checkHistory, checkReplicas, type Violation } from './checker.ts';
import { FAULTS, segmentsOf } from './faults.ts';
import type { History } from './history.ts';
import { Load } from './load.ts';
import { addressOf, type Network } from './network.ts';
import { type Round, SESSION_MS } from './schedule.ts';

const SETTINGS = {
  ...QUICK_CLUSTER,
  'broker.session.timeout.ms': SESSION_MS,
  'replica.lag.time.max.ms': SESSION_MS,
  'min.insync.replicas': 2,
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': 1000,
};

export interface RunOptions {
  seed: number;
  rounds: Round[];
  network: Network | undefined;
  program: string | undefined;
  /** Gets the history and every process's output. */
  folder: string;
  report(line: string): void;
}

/** Followers may be a fetch behind, so a difference counts only if it stays. */
async function compareReplicas(cluster: KlammCluster): Promise<Violation[]> {
  const names = (await cluster.partitions()).map(({ topic, partitionIndex }) => `${topic}-${partitionIndex}`);
  const logOf = (broker: BrokerProcess, name: string) =>
    Buffer.concat(segmentsOf(broker, name).map((path) => readFileSync(path)));
  const compare = () =>
    names.flatMap((name) =>
      checkReplicas(
        name,
        cluster.brokers.map((broker) => logOf(broker, name)),
      ),
    );
  await until('equal replicas', () => compare().length === 0, { timeoutMs: 10_000, everyMs: 200 }).catch(() => {});
  return compare();
}

async function verifyDirectories(cluster: KlammCluster) {
  await Promise.all(cluster.brokers.map((broker) => broker.stop()));
  for (const { directory } of cluster.brokers) {
    const { exitCode, stdout, stderr } = await runKlamm('verify', directory);
    if (exitCode !== 0) throw new Error(`klamm verify finds fault with a broker's directory:\n${stdout}${stderr}`);
  }
}

export async function runFaults(options: RunOptions): Promise<{ history: History; violations: Violation[] }> {
  const { seed, rounds, network, program, folder, report } = options;
  const cluster = await startCluster({
    settings: SETTINGS,
    ...(network && { etcd: { host: addressOf('etcd') } }),
    perBroker: (nodeId) => ({
      ...(program && { program }),
      ...(network && { host: addressOf(nodeId), wrapper: network.wrapperOf(nodeId) }),
    }),
  });
  const keepOutput = (broker: BrokerProcess) =>
    appendFileSync(join(folder, `broker-${cluster.brokers.indexOf(broker) + 1}.log`), broker.output());
  const revive = async (broker: BrokerProcess) => {
    keepOutput(broker);
    await broker.start();
  };
  const expectRunning = () => {
    const at = cluster.brokers.findIndex(({ isRunning }) => !isRunning);
    if (at >= 0) throw new Error(`Broker ${at + 1} exited by itself:\n${cluster.brokers[at].output().slice(-3000)}`);
  };

  let load: Load | undefined;
  try {
    for (const topic of ['plain', 'atomic', 'copies']) {
      await cluster.createTopic(topic, { partitions: 3, settings: { 'segment.ms': 10_000 } });
    }
    load = new Load(cluster.bootstrapServers, folder, seed);
    await load.untilWorking();
    for (const { partition, faults, startsInSync } of rounds) {
      if (startsInSync) await cluster.untilInSync();
      const leaderId = cluster.brokers.indexOf(await cluster.leaderOf('plain', partition)) + 1;
      const inflictions = faults.map(async ({ kind, afterMs, lastsMs }, at) => {
        const nodeId = ((leaderId - 1 + at) % cluster.brokers.length) + 1;
        await sleep(afterMs);
        report(`${kind} (broker ${nodeId}, ${lastsMs} ms)`);
        await FAULTS[kind]({ cluster, network, nodeId, lastsMs, revive });
      });
      await Promise.all(inflictions);
      report('  undone');
      report(`  the clients get on, last with ${await load.untilWorking().finally(expectRunning)}`);
    }
    await cluster.untilInSync();
    const history = await load.finish();
    const violations = [...checkHistory(history), ...(await compareReplicas(cluster))];
    expectRunning();
    if (violations.length === 0) await verifyDirectories(cluster);
    return { history, violations };
  } finally {
    load?.close();
    for (const broker of cluster.brokers) keepOutput(broker);
    await cluster.close();
  }
}
