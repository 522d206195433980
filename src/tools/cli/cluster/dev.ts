// `klamm cluster dev`: a local cluster of broker processes and an etcd.
import { join, resolve } from 'node:path';
import { loadConfigs } from '../../../config/load.ts';
import { connect } from '../../../network/outbound-connection.ts';
import { createMachine } from '../../../node/machine.ts';
import { readFile, writeFile } from '../../../platform/disk/files.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import type { Machine } from '../../../platform/machine.ts';
import type { Binding } from '../../../platform/net/network.ts';
import { bind } from '../../../platform/net/node-network.ts';
import { type RunningProgram, runProgram } from '../../../platform/program.ts';
import { sleep } from '../../../platform/time/clock.ts';
import { Metadata } from '../../../protocol/messages/metadata.ts';
import { mistake, splitPair } from '../flags.ts';
import { type Column, formatTable, numeric, printLines, REMARKS, remark } from '../output.ts';

const STOP_TIMEOUT_MS = 60_000;
/** etcd's clean stop waits for the watches of brokers that were started by hand. It loses nothing by a kill. */
const ETCD_STOP_TIMEOUT_MS = 2000;
const MAX_QUOTED_CHARACTERS = 1000;
/** These variables would override a broker's file, or clash with etcd's flags. */
const FOREIGN_VARIABLE = /^(KAFKA|ETCD|KLAMM_DEFAULT)_(?!UNSUPPORTED_ARCH)/;

interface Launch {
  name: string;
  command: readonly string[];
  outputPath: string;
  /** The advice is printed if the process ends. */
  advice?: string;
}

/** The processes of a local cluster. */
class Processes {
  isStopping = false;
  readonly signalled: Promise<void>;
  /** This rejects if a process ends before `tolerateExits`. */
  readonly failure: Promise<never>;
  readonly #machine: Machine;
  readonly #running = new Map<string, RunningProgram>();
  #fail: ((error: Error) => void) | undefined;

  constructor(machine: Machine) {
    this.#machine = machine;
    this.failure = new Promise((_, reject) => {
      this.#fail = reject;
    });
    // The failure may come before anyone waits for it.
    this.failure.catch(() => {});
    this.signalled = new Promise((resolve) => {
      const onSignal = (): void => {
        this.isStopping = true;
        resolve();
      };
      for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, onSignal);
    });
    // The command can exit without a stop, as when the reader of its output has left.
    process.on('exit', () => {
      for (const program of this.#running.values()) program.signal('SIGKILL');
    });
  }

  /** Gives the process id. */
  async start({ name, command, outputPath, advice = '' }: Launch): Promise<number> {
    const env = Object.fromEntries(Object.entries(process.env).filter(([key]) => !FOREIGN_VARIABLE.test(key)));
    const program = await runProgram(command, { outputPath, env });
    this.#running.set(name, program);
    void program.ended.then((how) => {
      this.#running.delete(name);
      if (this.isStopping) return;
      if (!this.#fail) return remark(`${name} has ended (${how}). ${advice}`.trim());
      const lastLine = readFile(this.#machine.disk, outputPath)?.toString().trim().split('\n').at(-1) ?? '';
      const message = `${name} did not start (${how}). The end of ${outputPath} is:\n${lastLine.slice(0, MAX_QUOTED_CHARACTERS)}`;
      this.#fail(new KlammError('KLAMM_START_FAILED', message));
    });
    return program.pid;
  }

  tolerateExits(): void {
    this.#fail = undefined;
  }

  /** etcd goes last, since a broker's clean stop needs it. */
  async stop(): Promise<void> {
    this.isStopping = true;
    const end = async (program: RunningProgram | undefined, timeoutMs: number): Promise<void> => {
      program?.signal('SIGTERM');
      this.#machine.clock.after(timeoutMs, () => program?.signal('SIGKILL'));
      await program?.ended;
    };
    const brokers = [...this.#running].filter(([name]) => name !== 'etcd');
    await Promise.all(brokers.map(([, program]) => end(program, STOP_TIMEOUT_MS)));
    await end(this.#running.get('etcd'), ETCD_STOP_TIMEOUT_MS);
  }
}

const HOST = '127.0.0.1';
/** This offset gives the first broker the ports of a single node. */
const HTTP_PORT_OFFSET = 200;
const OWN_CONFIGS =
  /^((node|broker)\.id|(metadata\.)?log\.dirs?|(advertised\.)?listeners|klamm\.(etcd\.endpoints|http\.listener))$/;

export interface DevBroker {
  readonly nodeId: number;
  readonly port: number;
  readonly httpPort: number;
  /** This is the broker's log directory. Its `.properties` and `.log` files lie beside it. */
  readonly path: string;
}

function planBrokers(dir: string, count: number, firstPort: number): DevBroker[] {
  if (dir.includes(',')) throw mistake('log.dirs cannot hold a path with a comma. Choose another with --dir.');
  return Array.from({ length: count }, (_, index) => ({
    nodeId: index + 1,
    port: firstPort + index,
    httpPort: firstPort + index + HTTP_PORT_OFFSET,
    path: join(dir, `broker-${index + 1}`),
  }));
}

function sharedConfigs(count: number, overrides: readonly string[]): Map<string, string> {
  const given = overrides.map((pair) => splitPair(pair, '--override'));
  const [own] = given.find(([key]) => OWN_CONFIGS.test(key)) ?? [];
  if (own) throw mistake(`${own} is chosen for each broker. Use --port, --dir and --etcd.`);
  const replicas = String(Math.min(count, 3));
  const inSync = count < 3 ? '1' : '2';
  return new Map([
    ['default.replication.factor', replicas],
    ['offsets.topic.replication.factor', replicas],
    ['transaction.state.log.replication.factor', replicas],
    ['min.insync.replicas', inSync],
    ['transaction.state.log.min.isr', inSync],
    ...given,
  ]);
}

const escaped = (text: string): string =>
  text.replace(/[\\\p{Cc}]/gu, (each) =>
    each === '\\' ? '\\\\' : `\\u${each.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );

function propertiesOf(broker: DevBroker, endpoints: string, shared: ReadonlyMap<string, string>): string {
  const configs: [string, string][] = [
    ['node.id', String(broker.nodeId)],
    ['log.dirs', broker.path],
    ['listeners', `PLAINTEXT://${HOST}:${broker.port}`],
    ['klamm.http.listener', `${HOST}:${broker.httpPort}`],
    ['klamm.etcd.endpoints', endpoints],
    ...shared,
  ];
  const lines = configs.map(([key, value]) => `${escaped(key)}=${escaped(value)}\n`);
  return `# Written anew by each run of klamm cluster dev.\n${lines.join('')}`;
}

function etcdCommand(dir: string, clientPort: number, peerPort: number): string[] {
  const [client, peer] = [clientPort, peerPort].map((port) => `http://${HOST}:${port}`);
  return [
    'etcd',
    `--data-dir=${join(dir, 'etcd')}`,
    `--listen-client-urls=${client}`,
    `--advertise-client-urls=${client}`,
    `--listen-peer-urls=${peer}`,
    `--initial-advertise-peer-urls=${peer}`,
    `--initial-cluster=default=${peer}`,
    '--auto-compaction-retention=1h',
  ];
}

interface DevFlags {
  brokers: number;
  port: number;
  dir: string;
  etcd?: string;
  override?: string[];
}

const POLL_MS = 50;
const SLOW_START_MS = 15_000;

const COLUMNS: Column<DevBroker & { pid: number }>[] = [
  { title: 'BROKER', cell: ({ nodeId }) => nodeId },
  { title: 'ADDRESS', cell: ({ port }) => `${HOST}:${port}` },
  { title: 'CONSOLE', cell: ({ httpPort }) => `http://${HOST}:${httpPort}` },
  numeric('PID', ({ pid }) => pid),
  { title: 'LOG', cell: ({ path }) => `${path}.log` },
];

async function knowsOf({ port }: DevBroker, count: number): Promise<boolean> {
  const client = await connect({ host: HOST, port }).catch(() => undefined);
  const response = await client?.send(Metadata, 12, { topics: [] }).catch(() => undefined);
  client?.close();
  return (response?.brokers.length ?? 0) >= count;
}

/** A broker waits for etcd as long as it takes, so this wait has no timeout either. */
async function untilFormed({ clock }: Machine, brokers: readonly DevBroker[], processes: Processes): Promise<void> {
  for (const broker of brokers) {
    let remarkAtMs = clock.monotonicMs() + SLOW_START_MS;
    while (!processes.isStopping && !(await knowsOf(broker, brokers.length))) {
      await sleep(clock, POLL_MS);
      if (clock.monotonicMs() < remarkAtMs) continue;
      remark(`Not all brokers have registered yet. ${broker.path}.log may say why.`);
      remarkAtMs = Infinity;
    }
  }
}

const hold = (port: number): Promise<Binding> =>
  bind({ host: HOST, port }, { onAccept: (socket) => socket.destroy(), onError() {} });

async function startEtcd(dir: string, processes: Processes): Promise<string> {
  const [client, peer] = [await hold(0), await hold(0)];
  for (const binding of [client, peer]) binding.close();
  const command = etcdCommand(dir, client.port, peer.port);
  await processes.start({ name: 'etcd', command, outputPath: join(dir, 'etcd.log') }).catch((error) => {
    if (codeOf(error) !== 'ENOENT') throw error;
    const advice = 'Install it (apt install etcd-server, or brew install etcd), or name a running one with --etcd.';
    throw new KlammError('KLAMM_NO_ETCD', `There is no etcd on the PATH. ${advice}`);
  });
  return `http://${HOST}:${client.port}`;
}

async function checkPorts(brokers: readonly DevBroker[]): Promise<void> {
  for (const port of brokers.flatMap((broker) => [broker.port, broker.httpPort])) {
    const binding = await hold(port).catch((cause) => {
      const message = `Port ${port} cannot be used (${codeOf(cause)}). Stop what has it, or choose another --port.`;
      throw new KlammError('KLAMM_CANNOT_LISTEN', message, { cause });
    });
    binding.close();
  }
}

/** Runs until a signal stops it. */
export async function runDevCluster(flags: DevFlags): Promise<void> {
  const machine = createMachine(REMARKS);
  const { disk } = machine;
  const dir = resolve(flags.dir);
  const brokers = planBrokers(dir, flags.brokers, flags.port);
  const shared = sharedConfigs(brokers.length, flags.override ?? []);
  // A mistake is reported once, and before anything starts.
  const overrides = [...(flags.override ?? []), `klamm.etcd.endpoints=${flags.etcd ?? `http://${HOST}:2379`}`];
  for (const warning of loadConfigs({ file: undefined, overrides, env: {} }).warnings) remark(warning);

  disk.makeDirectory(dir);
  const lock = await disk.lock(join(dir, '.lock'));
  if (!lock)
    throw new KlammError(
      'KLAMM_DIRECTORY_LOCKED',
      `A cluster runs in ${dir} already. Stop it, or choose another --dir.`,
    );
  if (disk.stat(join(dir, `broker-${brokers.length + 1}`))) {
    remark(`${dir} holds more than ${brokers.length} brokers. Partitions that need the others will be offline.`);
  }
  const processes = new Processes(machine);
  try {
    await checkPorts(brokers);
    const endpoints = flags.etcd ?? (await startEtcd(dir, processes));
    const rows = [];
    for (const broker of brokers) {
      const file = `${broker.path}.properties`;
      writeFile(disk, file, propertiesOf(broker, endpoints, shared));
      const command = [process.execPath, process.argv[1] as string, 'start', file];
      const advice = `Start it again with: klamm start ${file}`;
      const pid = await processes.start({
        name: `Broker ${broker.nodeId}`,
        command,
        outputPath: `${broker.path}.log`,
        advice,
      });
      rows.push({ ...broker, pid });
    }
    await Promise.race([untilFormed(machine, brokers, processes), processes.failure, processes.signalled]);
    if (processes.isStopping) return;
    processes.tolerateExits();
    const servers = brokers.map(({ port }) => `${HOST}:${port}`).join(',');
    await printLines([
      ...formatTable(COLUMNS, rows),
      '',
      `The cluster is ready at ${servers}, on etcd at ${endpoints}. Ctrl-C stops it.`,
    ]);
    await processes.signalled;
  } finally {
    await processes.stop();
    await lock.release();
  }
}
