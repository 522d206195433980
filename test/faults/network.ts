// A network namespace for each broker, on a bridge in this process's own namespace, which has no way out. A namespace
// lasts only as long as a process in it, so nothing is left behind.
import { spawnSync } from 'node:child_process';
import { readlinkSync } from 'node:fs';
import { networkInterfaces, tmpdir } from 'node:os';
import { spawnChild } from '../support/leftovers.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';

/** A broker by its id. etcd and the clients share the bridge's namespace, under two addresses. */
export type Party = number | 'etcd' | 'clients';

export const addressOf = (party: Party) => `10.77.0.${{ etcd: 100, clients: 200 }[party] ?? party}`;

/** Goes before a command, to run it in a namespace where it may build this network, and mount disks. */
export const UNSHARE = ['unshare', ...(process.getuid?.() === 0 ? [] : ['--map-root-user']), '--net', '--mount'];

const shell = (script: string) => ['sh', '-ec', `PATH=$PATH:/usr/sbin:/sbin; ${script}`];

/** Undefined if it can be built here. */
export function whyNoNetwork(): string | undefined {
  const probe = 'ip link add name hub type bridge; ip link add name near type veth peer name far; nft add table ip cut';
  const [command, ...args] = [...UNSHARE, ...shell(`${probe}; command -v nsenter; mount -t tmpfs tmpfs ${tmpdir()}`)];
  const { status, stderr, error } = spawnSync(command, args, { encoding: 'utf8' });
  return status === 0 ? undefined : (error?.message ?? stderr.trim());
}

export class Network {
  readonly #holders: number[] = [];
  #cutCount = 0;

  /** This process has to run under `UNSHARE`. */
  static async build(brokerCount: number): Promise<Network> {
    // In a new one, even loopback is down.
    if (Object.keys(networkInterfaces()).length > 0) {
      throw new Error("The fault test's network is built only in a new namespace");
    }
    const network = new Network();
    const addresses = (['clients', 'etcd'] as const).map((party) => `ip address add ${addressOf(party)}/24 dev hub`);
    await network.#run(
      'clients',
      `ip link set lo up; ip link add name hub type bridge; ${addresses.join('; ')}; ip link set hub up`,
    );
    for (let nodeId = 1; nodeId <= brokerCount; nodeId++) await network.#add(nodeId);
    return network;
  }

  async #add(nodeId: number) {
    // It ends with its input, and so with this process.
    const { pid = 0 } = spawnChild(['unshare', '--net', 'cat'], { stdio: ['pipe', 'ignore', 'inherit'] }).child;
    await until('a namespace', () => readlinkSync(`/proc/${pid}/ns/net`) !== readlinkSync('/proc/self/ns/net'));
    this.#holders[nodeId] = pid;
    const link = `to${nodeId}`;
    await this.#run(
      'clients',
      `ip link add name ${link} type veth peer name wire netns ${pid}; ip link set ${link} master hub up`,
    );
    await this.#run(nodeId, `ip link set lo up; ip address add ${addressOf(nodeId)}/24 dev wire; ip link set wire up`);
  }

  /** Goes before a command, to run it in a party's namespace. */
  wrapperOf(party: Party): string[] {
    return typeof party === 'number' ? ['nsenter', `--net=/proc/${this.#holders[party]}/ns/net`] : [];
  }

  #run(party: Party, script: string) {
    return outputOf(runCommand([...this.wrapperOf(party), ...shell(script)]));
  }

  /** Drops every packet that goes one of these ways, and gives the function that repairs them. */
  async cut(ways: readonly (readonly [from: Party, to: Party])[]): Promise<() => Promise<void>> {
    const tables = ways.map(([from, to]) => ({ from, to, table: `ip cut${++this.#cutCount}` }));
    for (const { from, to, table } of tables) {
      const rule = `ip saddr ${addressOf(from)} ip daddr ${addressOf(to)} drop`;
      await this.#run(
        to,
        `nft 'add table ${table}; add chain ${table} inward { type filter hook input priority 0; }; add rule ${table} inward ${rule}'`,
      );
    }
    return async () => {
      for (const { to, table } of tables) await this.#run(to, `nft delete table ${table}`);
    };
  }
}
