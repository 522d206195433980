import { join, resolve } from 'node:path';
import { loadConfigs } from '../../../config/load.ts';
import { connect } from '../../../network/outbound-connection.ts';
import { createMachine } from '../../../node/machine.ts';
import { writeFile } from '../../../platform/disk/files.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import type { Machine } from '../../../platform/machine.ts';
import type { Binding } from '../../../platform/net/network.ts';
import { bind } from '../../../platform/net/node-network.ts';
import { sleep } from '../../../platform/time/clock.ts';
import { Metadata } from '../../../protocol/messages/metadata.ts';
import { printLines, remark } from '../output.ts';
import { type Column, formatTable } from '../table.ts';
import { type DevBroker, etcdCommand, HOST, planBrokers, propertiesOf, sharedConfigs } from './dev-plan.ts';
import { Processes } from './processes.ts';

export interface DevFlags {
  brokers: number;
  port: number;
  dir: string;
  etcd?: string;
  override?: string[];
}

const POLL_MS = 50;
const PATIENCE_MS = 15_000;

const COLUMNS: Column<DevBroker & { pid: number }>[] = [
  { title: 'BROKER', cell: ({ nodeId }) => nodeId },
  { title: 'ADDRESS', cell: ({ port }) => `${HOST}:${port}` },
  { title: 'CONSOLE', cell: ({ httpPort }) => `http://${HOST}:${httpPort}` },
  { title: 'PID', cell: ({ pid }) => pid, align: 'right' },
  { title: 'LOG', cell: ({ path }) => `${path}.log` },
];

async function knowsOf({ port }: DevBroker, count: number): Promise<boolean> {
  const client = await connect({ host: HOST, port }).catch(() => undefined);
  const response = await client?.send(Metadata, 12, { topics: [] }).catch(() => undefined);
  client?.close();
  return (response?.brokers.length ?? 0) >= count;
}

/** A broker waits for etcd as long as it takes, so this does too. */
async function untilFormed({ clock }: Machine, brokers: readonly DevBroker[], processes: Processes): Promise<void> {
  for (const broker of brokers) {
    let remarkAtMs = clock.monotonicMs() + PATIENCE_MS;
    while (!processes.isStopping && !(await knowsOf(broker, brokers.length))) {
      await sleep(clock, POLL_MS);
      if (clock.monotonicMs() < remarkAtMs) continue;
      remark(`The brokers have not all met yet. ${broker.path}.log may say why.`);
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
  const machine = createMachine({ info() {}, warn: remark, error: remark });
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
