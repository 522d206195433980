import { readFile } from '../../../platform/disk/files.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { Machine } from '../../../platform/machine.ts';
import { type RunningProgram, runProgram } from '../../../platform/program.ts';
import { remark } from '../output.ts';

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
export class Processes {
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
