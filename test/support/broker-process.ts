// A broker in a process of its own, on a free loopback port and a temporary directory.
import type { ChildProcess } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { BrokerRequests, type Settings } from './broker-requests.ts';
import { removeDir, spawnChild, temporaryDir } from './leftovers.ts';
import { until } from './until.ts';

export const HOST = '127.0.0.1';
const KLAMM = fileURLToPath(new URL('../../bin/klamm.js', import.meta.url));
const START_TIMEOUT_MS = 240_000;
const STOP_TIMEOUT_MS = 120_000;

export interface BrokerOptions {
  /** Given after `log.dirs` and `listeners`, so they can replace those. */
  settings?: Settings;
  /** A log directory that the caller owns. By default there is a new one, which `close` removes. */
  directory?: string;
  /** The address of the plaintext listener, if not loopback's usual one. */
  host?: string;
  /** After the plaintext one, each as `NAME://host:port`. */
  moreListeners?: readonly string[];
  env?: Record<string, string>;
  /** Goes before the broker's command, and has to `exec` it: see `withFileLimit`. */
  wrapper?: readonly string[];
}

export const withFileLimit = (count: number) => ['sh', '-c', `ulimit -n ${count} && exec "$@"`, 'sh'];

export abstract class BrokerProcess extends BrokerRequests {
  /** For whatever a test wants to keep beside the broker. `close` removes it. */
  readonly scratch = temporaryDir();
  readonly directory: string;
  readonly host: string;
  /** Klamm's changes at each start. */
  port = 0;
  /** The connection that the everyday requests use. Each start opens a new one. */
  client!: OutboundConnection;
  #options: BrokerOptions;
  #settings: Settings;
  #run: { child: ChildProcess; exited: Promise<number | null> } | undefined;
  #connections: OutboundConnection[] = [];

  constructor(options: BrokerOptions) {
    super();
    this.#options = options;
    this.#settings = options.settings ?? {};
    this.host = options.host ?? HOST;
    this.directory = options.directory ?? join(this.scratch, 'data');
  }

  get moreListeners() {
    return this.#options.moreListeners ?? [];
  }

  protected listenersAfter(first: string) {
    return [first, ...this.moreListeners].join(',');
  }

  protected abstract command(settings: Settings): Promise<string[]>;
  /** Undefined while that is not yet known. */
  protected abstract findPort(): number | undefined;

  get address() {
    return `${this.host}:${this.port}`;
  }

  get pid() {
    return this.#run?.child.pid;
  }

  get isRunning() {
    return this.#run?.child.exitCode === null && this.#run.child.signalCode === null;
  }

  /** Standard output and error since the latest start. */
  output() {
    return readFileSync(join(this.scratch, 'output'), 'utf8');
  }

  /**
   * Resolves once the broker serves, and rejects with its output if it exits first. `settings` stay for later starts,
   * and `variables` do not.
   */
  async start(settings: Settings = {}, variables: Record<string, string> = {}) {
    if (this.isRunning) throw new Error(`${this.kind} is running already`);
    this.#settings = { ...this.#settings, ...settings };
    const command = [...(this.#options.wrapper ?? []), ...(await this.command(this.#settings))];
    const output = openSync(join(this.scratch, 'output'), 'w');
    const env = { ...process.env, ...this.#options.env, ...variables };
    this.#run = spawnChild(command, { stdio: ['ignore', output, output], env });
    closeSync(output);
    const died = this.#run.exited.then((code) => {
      throw new Error(`${this.kind} exited with code ${code}:\n${this.output().slice(-4000)}`);
    });
    const polling = { timeoutMs: START_TIMEOUT_MS, everyMs: 4 };
    const serving = until(`${this.kind} to start`, () => (this.isRunning ? this.#tryServing() : died), polling);
    this.client = await Promise.race([serving, died]);
    return this;
  }

  async #tryServing() {
    this.port = this.findPort() ?? 0;
    if (this.port === 0) return undefined;
    const client = await this.connect().catch(() => undefined);
    const metadata = await client?.send(Metadata, 12, { topics: [] }).catch(() => undefined);
    if (metadata?.brokers.length) return client;
    client?.close();
    return undefined;
  }

  /** One more connection, which is closed when the broker stops. */
  async connect() {
    const client = await connect({ host: this.host, port: this.port });
    this.#connections.push(client);
    return client;
  }

  /** A clean stop. Gives the exit code. */
  async stop(signal: NodeJS.Signals = 'SIGTERM') {
    for (const client of this.#connections.splice(0)) client.close();
    this.#run?.child.kill(signal);
    await until(`${this.kind} to stop`, () => !this.isRunning, { timeoutMs: STOP_TIMEOUT_MS, everyMs: 5 });
    return this.#run?.child.exitCode;
  }

  /** Its connections stay open and go unanswered. */
  pause() {
    this.#run?.child.kill('SIGSTOP');
  }

  resume() {
    this.#run?.child.kill('SIGCONT');
  }

  async kill() {
    await this.stop('SIGKILL');
  }

  /** A clean stop, and a start on the same directory. */
  async restart(settings: Settings = {}) {
    await this.stop();
    await this.start(settings);
  }

  /** Kills the broker and removes its files. */
  async close() {
    await this.kill();
    removeDir(this.scratch);
  }

  /** As `start`, but leaves nothing behind if it fails. */
  async startOrClose() {
    try {
      return await this.start();
    } catch (error) {
      await this.close();
      throw error;
    }
  }
}

export interface KlammOptions extends BrokerOptions {
  /** Turns the tuned path off. */
  portable?: boolean;
  /** A properties file. */
  file?: string;
  /** In place of the built `bin/klamm.js`. */
  program?: string;
}

export class KlammProcess extends BrokerProcess {
  readonly kind = 'klamm';
  /** What the next start runs. */
  program: string;
  #file: string[];

  constructor({ portable, file, program = KLAMM, ...options }: KlammOptions) {
    super({ ...options, env: { ...(portable ? { KLAMM_PORTABLE: '1' } : {}), ...options.env } });
    this.#file = file ? [file] : [];
    this.program = program;
  }

  protected async command(settings: Settings) {
    const ports = { listeners: this.listenersAfter(`PLAINTEXT://${this.host}:0`), 'klamm.http.listener': `${HOST}:0` };
    const all = { 'log.dirs': this.directory, ...ports, ...settings };
    const overrides = Object.entries(all).flatMap(([key, value]) => ['--override', `${key}=${value}`]);
    return [process.execPath, this.program, 'start', ...this.#file, ...overrides];
  }

  protected findPort() {
    const line = /^.*"message":"Listening on .*\n/m.exec(this.output());
    return line ? JSON.parse(line[0]).port : undefined;
  }
}

/** Starts the built `bin/klamm.js`. Call `close` when done. */
export function startKlamm(options: KlammOptions = {}): Promise<BrokerProcess> {
  return new KlammProcess(options).startOrClose();
}
