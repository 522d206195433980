import type * as Threads from 'node:worker_threads';
import { KlammError, messageOf } from '../errors.ts';
import { loadPackage } from '../lazy.ts';
import { backoffMs } from '../time/clock.ts';
import type { Job, JobOptions, JobRunner } from './jobs.ts';
import { errorOf, Flag, type Notice, type Order } from './worker-messages.ts';

export interface WorkerPoolOptions {
  /** A module that calls `serveJobs`. */
  readonly entry: URL;
  /** How many jobs of this name may run at a time. Each name has its own queue, so no kind waits for another. */
  threadsFor(name: string): number;
  /** A thread holds about 13 MB, and takes about 65 ms to start. */
  readonly idleMs: number;
}

const MAX_WAITING_JOBS = 100_000;
/**
 * A thread that has loaded `koffi` leaves about 50 kB behind for good. So where threads keep coming and going, as for
 * a cleaner that wakes every few seconds, they are kept ever longer.
 */
const EXITS_TO_DOUBLE_IDLE = 16;
const MAX_IDLE_MS = 3_600_000;

interface Line {
  running: number;
  /** The callbacks are in order of arrival, and each starts its job. */
  readonly waiting: Set<() => void>;
}

/** One worker thread, which runs one job at a time. */
class Thread {
  hasExited = false;
  readonly #worker: Threads.Worker;
  readonly #flag = new Int32Array(new SharedArrayBuffer(4));
  #onNotice: ((notice: Notice) => void) | undefined;

  constructor(entry: URL) {
    const { Worker } = loadPackage<typeof Threads>('node:worker_threads');
    // The host's own flags, such as --input-type, may not suit a worker.
    this.#worker = new Worker(entry, { workerData: this.#flag, execArgv: [] });
    let cause = 'it exited';
    this.#worker.on('message', (notice: Notice) => this.#onNotice?.(notice));
    this.#worker.on('error', (error) => {
      cause = messageOf(error);
    });
    this.#worker.on('exit', () => {
      this.hasExited = true;
      const message = `A worker thread stopped in the middle of a job: ${cause}. The next job gets a new one.`;
      this.#onNotice?.({ kind: 'failed', message, code: 'KLAMM_WORKER_DIED', stack: undefined });
    });
  }

  /** Settles only once the job has stopped. */
  async run(order: Order, { signal, onReport, movedIn }: JobOptions<unknown>): Promise<unknown> {
    let reportFailure: { error: unknown } | undefined;
    const cancel = (): void => {
      Atomics.store(this.#flag, 0, Flag.cancel);
      Atomics.notify(this.#flag, 0);
    };
    Atomics.store(this.#flag, 0, Flag.go);
    signal?.addEventListener('abort', cancel);
    this.#worker.ref();
    try {
      const last = await new Promise<Exclude<Notice, { kind: 'report' }>>((resolve) => {
        this.#onNotice = (notice) => {
          if (notice.kind !== 'report') return resolve(notice);
          try {
            if (!reportFailure) onReport?.(notice.report);
          } catch (error) {
            reportFailure = { error };
            cancel();
          }
        };
        this.#worker.postMessage(order, movedIn);
      });
      if (reportFailure) throw reportFailure.error;
      signal?.throwIfAborted();
      if (last.kind === 'failed') throw errorOf(last);
      return last.output;
    } finally {
      this.#onNotice = undefined;
      signal?.removeEventListener('abort', cancel);
      this.#worker.unref();
    }
  }

  retire(): void {
    this.#worker.postMessage(null satisfies Order);
  }

  /** Resolves once the thread's memory is free. */
  async end(): Promise<void> {
    await this.#worker.terminate();
  }
}

/** Runs jobs on threads that start when they are needed and exit when they are not. Idle, it keeps no process alive. */
export class WorkerPool implements JobRunner {
  readonly #options: WorkerPoolOptions;
  readonly #lines = new Map<string, Line>();
  /** The thread that was used last is taken first, so that the others can expire. */
  readonly #idle: { thread: Thread; timer: NodeJS.Timeout }[] = [];
  #exitCount = 0;

  constructor(options: WorkerPoolOptions) {
    this.#options = options;
  }

  async run<Input, Output, Report>(
    { name }: Job<Input, Output, Report>,
    input: Input,
    options: JobOptions<Report> = {},
  ): Promise<Output> {
    options.signal?.throwIfAborted();
    const line = this.#lines.get(name) ?? { running: 0, waiting: new Set() };
    this.#lines.set(name, line);
    if (line.running < this.#options.threadsFor(name)) line.running++;
    else await waitIn(line, name, options.signal);
    let thread: Thread | undefined;
    try {
      options.signal?.throwIfAborted();
      thread = this.#take();
      return (await thread.run({ name, input }, options)) as Output;
    } finally {
      if (options.isHuge) await thread?.end();
      else if (thread) this.#rest(thread);
      const [next] = line.waiting;
      if (next) next();
      else line.running--;
    }
  }

  #take(): Thread {
    for (let idle = this.#idle.pop(); idle; idle = this.#idle.pop()) {
      clearTimeout(idle.timer);
      if (!idle.thread.hasExited) return idle.thread;
    }
    return new Thread(this.#options.entry);
  }

  #rest(thread: Thread): void {
    const expire = (): void => {
      this.#idle.splice(this.#idle.indexOf(idle), 1);
      this.#exitCount++;
      thread.retire();
    };
    const idleMs = backoffMs(this.#options.idleMs, Math.floor(this.#exitCount / EXITS_TO_DOUBLE_IDLE), MAX_IDLE_MS);
    const idle = { thread, timer: setTimeout(expire, idleMs).unref() };
    this.#idle.push(idle);
  }
}

/** Resolves when a running job hands over its turn. */
function waitIn({ waiting }: Line, name: string, signal: AbortSignal | undefined): Promise<void> {
  if (waiting.size >= MAX_WAITING_JOBS) {
    throw new KlammError('KLAMM_BUSY', `${waiting.size} ${name} jobs are waiting for a thread. Try again later.`);
  }
  return new Promise((resolve, reject) => {
    const leave = (): void => {
      waiting.delete(leave);
      signal?.removeEventListener('abort', leave);
      if (signal?.aborted) reject(signal.reason);
      else resolve();
    };
    waiting.add(leave);
    signal?.addEventListener('abort', leave);
  });
}
