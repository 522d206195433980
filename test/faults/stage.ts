// Three brokers under the load of Load.java, and the checks of what became of it. The fault run and the upgrade test
// each do their own things in between.
import { appendFileSync, cpSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Finding } from '../../src/tools/verify/report.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { type KlammCluster, QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import type { SeededRandom } from '../support/random.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { checkHistory, type Violation } from './checker.ts';
import { Disk } from './disk.ts';
import type { History } from './history.ts';
import { Load } from './load.ts';
import { addressOf, type Network } from './network.ts';
import { compareReplicas, offsetOf, partitionsIn } from './replicas.ts';
import { SESSION_MS } from './schedule.ts';

export const PATIENT = { timeoutMs: 120_000, everyMs: 50 };

const CONFIGS = {
  ...QUICK_CLUSTER,
  'broker.session.timeout.ms': SESSION_MS,
  'replica.lag.time.max.ms': SESSION_MS,
  'min.insync.replicas': 2,
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': 1000,
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 500,
  'log.segment.delete.delay.ms': 1000,
  'log.cleaner.backoff.ms': 1000,
  'remote.log.storage.system.enable': true,
  'remote.log.manager.task.interval.ms': 500,
  'remote.log.manager.task.retry.backoff.max.ms': 2000,
};

const TIERING_ON = { 'remote.storage.enable': true, 'local.retention.ms': 2000, 'remote.log.delete.on.disable': false };
const TIERING_OFF = { 'remote.storage.enable': false, 'remote.log.delete.on.disable': true };

/** Each has three partitions. */
const TOPICS: Record<string, Settings> = {
  plain: {},
  atomic: {},
  copies: {},
  trimmed: {},
  keyed: { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0.01, 'delete.retention.ms': 1000 },
  tiered: TIERING_ON,
  toggled: {},
};

/** Turns the tiering of the topic `toggled` on and off. */
class TieringSwitch {
  readonly #cluster: KlammCluster;
  readonly #history: History;
  #isOn = false;

  constructor(cluster: KlammCluster, history: History) {
    this.#cluster = cluster;
    this.#history = history;
  }

  toggle() {
    this.#isOn = !this.#isOn;
    return this.apply();
  }

  /** Brings the topic's configs to where the switch stands. */
  async apply() {
    const broker = this.#cluster.firstRunning;
    if ((await broker.configsOf('toggled'))['remote.storage.enable'] === `${this.#isOn}`) return;
    await broker.configure('toggled', this.#isOn ? TIERING_ON : TIERING_OFF);
    if (this.#isOn) return;
    // That deletes what only the store has, which lies some way before the end.
    for (const index of [0, 1, 2]) {
      this.#history.add(`deleting toggled ${index} ${await offsetOf(this.#cluster, `toggled-${index}`, 'endOffset')}`);
    }
  }
}

export interface StageOptions {
  seed: number;
  network?: Network | undefined;
  program?: string | undefined;
  /** Gets the history, the store, every process's output and at the end a copy of each broker's files. */
  dir: string;
}

export interface Stage extends StageOptions {
  cluster: KlammCluster;
  load: Load;
  /** Broker 1's comes first. They need namespaces, as the network does. */
  disks: Disk[] | undefined;
  /** The remote store's directory. */
  store: string;
  tiering: TieringSwitch;
  /** Starts a broker, and first keeps its output, which that would replace. */
  revive(broker: BrokerProcess, settings?: Settings): Promise<void>;
  expectRunning(): void;
  /** The indexes and snapshots that faults have spoiled. A broker checks those only when it comes to use them. */
  spoiled: Set<string>;
}

/** What one fault works with. */
export interface Scene extends Stage {
  nodeId: number;
  lastsMs: number;
  random: SeededRandom;
  /** A snapshot of etcd from earlier in the run. */
  backup: string;
  report(line: string): void;
}

export interface Verdict {
  history: History;
  violations: Violation[];
}

export async function stopCleanly(broker: BrokerProcess) {
  const exitCode = await broker.stop();
  if (exitCode !== 0) throw new Error(`A clean stop gave exit code ${exitCode}:\n${broker.output().slice(-3000)}`);
}

async function verifyDirectories({ cluster, spoiled }: Stage) {
  await Promise.all(cluster.brokers.map((broker) => broker.stop()));
  for (const { directory } of cluster.brokers) {
    const { exitCode, stdout, stderr } = await runKlamm('verify', directory, '--json');
    if (exitCode === 0) continue;
    if (stdout === '') throw new Error(`klamm verify failed:\n${stderr}`);
    const findings: Finding[] = JSON.parse(stdout).findings;
    const faults = findings.filter(({ severity, path }) => severity !== 'notice' && !spoiled.has(path));
    const lines = faults.map(({ path, message }) => `${path}: ${message}`);
    if (lines.length > 0) throw new Error(`klamm verify finds fault with a broker's directory:\n${lines.join('\n')}`);
  }
}

async function judge(stage: Stage): Promise<Verdict> {
  const { cluster, load, expectRunning } = stage;
  await cluster.untilInSync();
  const history = await load.finish();
  const whole = new Map(cluster.brokers.flatMap(partitionsIn).map((partition) => [partition, Infinity]));
  const violations = [...checkHistory(history), ...(await compareReplicas(cluster, whole, 10_000))];
  expectRunning();
  if (violations.length === 0) await verifyDirectories(stage);
  return { history, violations };
}

/** `act` begins once every client is at work, and has to leave every broker running. */
export async function underLoad(options: StageOptions, act: (stage: Stage) => Promise<void>): Promise<Verdict> {
  const { seed, network, program, dir } = options;
  const store = join(dir, 'store');
  mkdirSync(store);
  const disks = network && (await Promise.all([1, 2, 3].map((nodeId) => Disk.mount(join(dir, `disk-${nodeId}`)))));
  const cluster = await startCluster({
    settings: { ...CONFIGS, 'klamm.remote.url': `${pathToFileURL(store)}` },
    ...(network && { etcd: { host: addressOf('etcd') } }),
    perBroker: (nodeId) => ({
      ...(program && { program }),
      ...(network && { host: addressOf(nodeId), wrapper: network.wrapperOf(nodeId) }),
      ...(disks && { directory: join(disks[nodeId - 1].path, 'data') }),
    }),
  });
  const keptAs = (broker: BrokerProcess) => join(dir, `broker-${cluster.brokers.indexOf(broker) + 1}`);
  const keepOutput = (broker: BrokerProcess) => appendFileSync(`${keptAs(broker)}.log`, broker.output());
  const revive = async (broker: BrokerProcess, settings?: Settings) => {
    keepOutput(broker);
    await broker.start(settings);
  };
  const expectRunning = () => {
    const at = cluster.brokers.findIndex(({ isRunning }) => !isRunning);
    if (at >= 0) throw new Error(`Broker ${at + 1} exited by itself:\n${cluster.brokers[at].output().slice(-3000)}`);
  };

  let load: Load | undefined;
  try {
    for (const [topic, settings] of Object.entries(TOPICS)) {
      await cluster.createTopic(topic, { partitions: 3, settings: { 'segment.ms': 4000, ...settings } });
    }
    load = new Load(cluster.bootstrapServers, dir, seed);
    await load.untilWorking();
    const tiering = new TieringSwitch(cluster, load.history);
    const stage = {
      ...options,
      cluster,
      load,
      disks,
      store,
      tiering,
      revive,
      expectRunning,
      spoiled: new Set<string>(),
    };
    await act(stage);
    return await judge(stage);
  } finally {
    load?.close();
    await Promise.all(cluster.brokers.map((broker) => broker.kill()));
    for (const broker of cluster.brokers) {
      keepOutput(broker);
      if (existsSync(broker.directory)) cpSync(broker.directory, keptAs(broker), { recursive: true });
    }
    await cluster.close();
    for (const disk of disks ?? []) await disk.unmount();
  }
}
