import { messageOf } from '../errors.ts';
import type { Machine } from '../machine.ts';
import { coalesce } from '../semaphore.ts';
import { backoffMs, type Timer } from './clock.ts';

type Tools = Pick<Machine, 'clock' | 'logger' | 'random'>;

export interface Schedule {
  /** By default, the interval. */
  firstDelayMs?: number;
  /** Counts from the end of a run. A function is asked each time, and gives Infinity for no further run. */
  intervalMs: number | (() => number);
  /** With this, a failed run is retried after a back-off, and the task itself reports the failure. */
  retry?: { readonly backoffMs: number; readonly maxBackoffMs: number };
}

/** Background work that comes round again. A task never overlaps itself. */
export class ScheduledTask {
  readonly #abort = new AbortController();
  #timer: Timer | undefined;
  /** Runs the task now, or as soon as the run under way has ended. */
  readonly run: () => Promise<void>;

  constructor({ clock, logger, random }: Tools, schedule: Schedule, task: (signal: AbortSignal) => unknown) {
    const { signal } = this.#abort;
    const { intervalMs, retry } = schedule;
    const nextDelayMs = typeof intervalMs === 'number' ? () => intervalMs : intervalMs;
    let failures = 0;
    const runAfter = (delayMs: number): void => {
      if (signal.aborted || delayMs === Infinity) return;
      this.#timer = clock.after(delayMs, () => void this.run().catch(() => {}));
    };
    this.run = coalesce(async () => {
      this.#timer?.cancel();
      if (signal.aborted) return;
      try {
        await task(signal);
        failures = 0;
      } catch (error) {
        if (retry) {
          const waitMs = backoffMs(retry.backoffMs, failures++, retry.maxBackoffMs);
          // The jitter keeps tasks that failed together from retrying together.
          runAfter(waitMs - random.below(Math.ceil(waitMs / 5)));
          throw error;
        }
        logger.error(`Background work failed, and will be tried again: ${messageOf(error)}`);
      }
      runAfter(nextDelayMs());
    });
    runAfter(schedule.firstDelayMs ?? nextDelayMs());
  }

  /** Resolves once no run is under way. */
  stop(): Promise<void> {
    this.#abort.abort();
    this.#timer?.cancel();
    return this.run();
  }
}

/** A set of scheduled tasks that stop together. */
export class Scheduler {
  readonly #tools: Tools;
  readonly #tasks: ScheduledTask[] = [];
  #isStopped = false;

  constructor(tools: Tools) {
    this.#tools = tools;
  }

  repeat(firstDelayMs: number, intervalMs: number, task: () => unknown): void {
    if (!this.#isStopped) this.#tasks.push(new ScheduledTask(this.#tools, { firstDelayMs, intervalMs }, task));
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await Promise.all(this.#tasks.map((task) => task.stop()));
  }
}
