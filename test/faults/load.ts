import { closeSync, existsSync, fstatSync, openSync, readFileSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { spawnChild } from '../support/leftovers.ts';
import { until } from '../support/until.ts';
import { History } from './history.ts';

const SOURCE = fileURLToPath(new URL('Load.java', import.meta.url));
const PATIENT = { timeoutMs: 120_000, everyMs: 50 };
const SIGNS_OF_LIFE = [
  ...['plain', 'trimmed', 'keyed', 'tiered', 'toggled'].flatMap((topic) => [0, 1, 2].map((at) => `ack ${topic}-${at}`)),
  'committed',
  'copied',
];

/** The JVM of Load.java, which keeps `history` and `clients.log` in a directory. */
export class Load {
  readonly history = new History();
  readonly #dir: string;
  readonly #child;
  #readBytes = 0;

  constructor(bootstrapServers: string, dir: string, seed: number) {
    this.#dir = dir;
    const output = openSync(join(dir, 'clients.log'), 'w');
    const command = javaCommand(QUICK_JVM, SOURCE, bootstrapServers, join(dir, 'history'), String(seed));
    this.#child = spawnChild(command, { stdio: ['pipe', output, output] }).child;
    closeSync(output);
  }

  catchUp() {
    if (this.#child.exitCode) {
      throw new Error(`The clients failed:\n${readFileSync(join(this.#dir, 'clients.log'), 'utf8').slice(-3000)}`);
    }
    const path = join(this.#dir, 'history');
    if (!existsSync(path)) return this.history;
    const file = openSync(path, 'r');
    const fresh = Buffer.alloc(fstatSync(file).size - this.#readBytes);
    readSync(file, fresh, 0, fresh.length, this.#readBytes);
    closeSync(file);
    const wholeBytes = fresh.lastIndexOf('\n') + 1;
    for (const line of fresh.toString('utf8', 0, wholeBytes).split('\n').slice(0, -1)) this.history.add(line);
    this.#readBytes += wholeBytes;
    return this.history;
  }

  /** Resolves once each kind of work has succeeded anew, so that no fault meets an idle cluster. Gives the slowest. */
  async untilWorking(): Promise<string> {
    this.catchUp();
    const before = new Map(this.history.counts);
    const stalled = () => SIGNS_OF_LIFE.filter((sign) => this.history.count(sign) <= (before.get(sign) ?? 0));
    let slowest: string[] = [];
    const probe = () => {
      slowest = stalled();
      this.catchUp();
      return stalled().length === 0;
    };
    await until('the clients to get on', probe, PATIENT).catch((error) => {
      throw new Error(`${error.message}. There is no new ${stalled().join(', ')}`);
    });
    return slowest.join(', ');
  }

  async finish(): Promise<History> {
    this.#child.stdin?.end('\n');
    const probe = () => {
      this.catchUp();
      return this.history.count('done');
    };
    await until('the clients to finish', probe, PATIENT);
    return this.history;
  }

  close() {
    this.#child.kill('SIGKILL');
  }
}
