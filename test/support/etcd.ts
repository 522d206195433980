// A real etcd of one member, from scripts/install-interop.sh. `npm test` imports none of this.
import type { ChildProcess } from 'node:child_process';
import { closeSync, existsSync, openSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { HOST } from './broker-process.ts';
import { issue } from './certificates.ts';
import { installed } from './kafka-install.ts';
import { claimPorts, type Ports } from './kafka-process.ts';
import { removeDir, spawnChild, temporaryDir } from './leftovers.ts';
import { outputOf, runCommand } from './run-command.ts';
import { until } from './until.ts';

export interface EtcdOptions {
  /** The address that clients reach it on. */
  host?: string;
  /** With `mutual`, it also demands a client's certificate. */
  tls?: 'server' | 'mutual';
  /** Turns logins on. The user may read and write every key, or those under `prefix`. */
  login?: { username: string; password: string; prefix?: string };
  /** Runs 3.6, and not the one that the system has. */
  isRecent?: boolean;
  /** Such as `--max-txn-ops=8`. */
  flags?: readonly string[];
}

export class Etcd {
  readonly scratch = temporaryDir();
  /** PEM files, which exist with `tls`: the authority, and a client's certificate and key. */
  readonly files = {
    authority: join(this.scratch, 'authority.pem'),
    certificate: join(this.scratch, 'client.pem'),
    key: join(this.scratch, 'client.key'),
  };
  /** A URL, which stays the same across restarts. */
  readonly endpoint: string;
  #options: EtcdOptions;
  #ports: Ports;
  #child: ChildProcess | undefined;
  #rootLogin: string[] = [];

  constructor(options: EtcdOptions, ports: Ports) {
    this.#options = options;
    this.#ports = ports;
    this.endpoint = `${options.tls ? 'https' : 'http'}://${options.host ?? HOST}:${ports.broker}`;
    if (options.tls) this.#writeCertificates();
  }

  #writeCertificates() {
    const issuer = issue({ CN: 'etcd authority' }, { isAuthority: true });
    const server = issue({ CN: 'etcd' }, { issuer, hosts: [this.#options.host ?? HOST, 'localhost'] });
    const client = issue({ CN: this.#options.login?.username ?? 'klamm' }, { issuer, key: server.key });
    writeFileSync(this.files.authority, issuer.certificate);
    writeFileSync(this.files.certificate, client.certificate);
    writeFileSync(this.files.key, server.key);
    writeFileSync(join(this.scratch, 'server.pem'), server.certificate);
  }

  #program(name: string) {
    return join(installed(this.#options.isRecent ? 'etcd-3.6' : 'etcd'), name);
  }

  #command() {
    const { tls, flags = [] } = this.#options;
    const peer = `http://${HOST}:${this.#ports.controller}`;
    return [
      this.#program('etcd'),
      `--data-dir=${join(this.scratch, 'data')}`,
      `--listen-client-urls=${this.endpoint}`,
      `--advertise-client-urls=${this.endpoint}`,
      `--listen-peer-urls=${peer}`,
      `--initial-advertise-peer-urls=${peer}`,
      `--initial-cluster=default=${peer}`,
      // A lease lasts at least one and a half election timeouts, rounded up to a second.
      '--heartbeat-interval=50',
      '--election-timeout=500',
      ...(tls ? [`--cert-file=${join(this.scratch, 'server.pem')}`, `--key-file=${this.files.key}`] : []),
      ...(tls === 'mutual' ? ['--client-cert-auth', `--trusted-ca-file=${this.files.authority}`] : []),
      ...flags,
    ];
  }

  get pid() {
    return this.#child?.pid;
  }

  get isRunning() {
    return this.#child?.exitCode === null && this.#child.signalCode === null;
  }

  output() {
    return readFileSync(join(this.scratch, 'output'), 'utf8');
  }

  /** Resolves once it serves. After a stop, it has its keys and its port again. */
  async start() {
    if (this.isRunning) throw new Error('etcd is running already');
    const output = openSync(join(this.scratch, 'output'), 'w');
    this.#child = spawnChild(this.#command(), { stdio: ['ignore', output, output] }).child;
    closeSync(output);
    await until('etcd to start', () => {
      if (!this.isRunning) throw new Error(`etcd exited:\n${this.output().slice(-4000)}`);
      return /serving (insecure )?client (requests|traffic)/.test(this.output());
    });
  }

  /** Kills it. A clean stop would wait for every watch to end. */
  async stop() {
    this.#child?.kill('SIGKILL');
    await until('etcd to stop', () => !this.isRunning, { everyMs: 5 });
  }

  /** Its connections stay open and go unanswered. */
  pause() {
    this.#child?.kill('SIGSTOP');
  }

  resume() {
    this.#child?.kill('SIGCONT');
  }

  /** Runs `etcdctl` with every right, and gives what it printed. */
  ctl(...args: string[]) {
    const { authority, certificate, key } = this.files;
    const tls = this.#options.tls ? [`--cacert=${authority}`, `--cert=${certificate}`, `--key=${key}`] : [];
    const flags = [`--endpoints=${this.endpoint}`, '--dial-timeout=30s', '--command-timeout=60s', ...tls];
    return outputOf(runCommand([this.#program('etcdctl'), ...flags, ...this.#rootLogin, ...args]));
  }

  /** Drops the history before the latest revision, so that a watch from earlier fails. */
  async compact() {
    const { header } = JSON.parse(await this.ctl('get', 'none', '--write-out=json'));
    await this.ctl('compaction', '--physical', String(header.revision));
  }

  /** Replaces all of its keys with those of a file from `etcdctl snapshot save`, and starts it again. */
  async restore(snapshot: string) {
    await this.stop();
    const data = join(this.scratch, 'data');
    rmSync(data, { recursive: true });
    const peer = `http://${HOST}:${this.#ports.controller}`;
    const flags = [`--data-dir=${data}`, `--initial-advertise-peer-urls=${peer}`, `--initial-cluster=default=${peer}`];
    // From 3.6 on, only etcdutl restores. It lies beside etcdctl.
    const dir = dirname(realpathSync(this.#program('etcdctl')));
    const program = join(dir, existsSync(join(dir, 'etcdutl')) ? 'etcdutl' : 'etcdctl');
    await outputOf(runCommand([program, 'snapshot', 'restore', snapshot, ...flags]));
    await this.start();
  }

  async demandAuthentication({ username, password, prefix = '' }: EtcdOptions['login']) {
    for (const user of ['root:root', `${username}:${password}`]) await this.ctl('user', 'add', user);
    if (this.#options.isRecent) await this.ctl('role', 'add', 'root');
    await this.ctl('user', 'grant-role', 'root', 'root');
    await this.ctl('role', 'add', 'broker');
    await this.ctl('role', 'grant-permission', 'broker', '--prefix=true', 'readwrite', prefix);
    await this.ctl('user', 'grant-role', username, 'broker');
    await this.ctl('auth', 'enable');
    this.#rootLogin = ['--user=root:root'];
  }

  /** Kills it and removes its files. */
  async close() {
    await this.stop();
    this.#ports.claim.close();
    removeDir(this.scratch);
  }
}

/** Call `close` when done. */
export async function startEtcd(options: EtcdOptions = {}): Promise<Etcd> {
  const etcd = new Etcd(options, await claimPorts());
  try {
    await etcd.start();
    if (options.login) await etcd.demandAuthentication(options.login);
    return etcd;
  } catch (error) {
    await etcd.close();
    throw error;
  }
}
