import { messageOf } from '../errors.ts';
import type { Machine } from '../machine.ts';
import { coalesce } from '../semaphore.ts';
import { type Cadence, untilNextBeat } from './cadence.ts';
import { backoffMs, type Clock, type Timer } from './clock.ts';

type Tools = Pick<Machine, 'clock' | 'logger' | 'random'>;

export interface Schedule {
  /** By default, the interval. */
  firstDelayMs?: number;
  /** Counts from the end of a run. A function is asked each time, and gives Infinity for no further run. */
  intervalMs: number | (() => number);
  /** With this, the interval counts from the start of the first run, however long each takes. */
  keepsBeat?: boolean;
  /** With this, a failed run is retried after a back-off, and the task itself reports the failure. */
  retry?: { readonly backoffMs: number; readonly maxBackoffMs: number };
}

/** Turns times of the monotonic clock into a cadence. Without `nextMs`, the next run is on the beat. */
export function cadenceOf(clock: Clock, beatMs: number, intervalMs: number, nextMs?: number): Cadence {
  const [wallMs, nowMs] = [clock.wallMs(), clock.monotonicMs()];
  const untilBeatMs = untilNextBeat(nowMs - beatMs, intervalMs);
  return {
    nextAtMs: Math.round(wallMs + Math.max(0, nextMs === undefined ? untilBeatMs : nextMs - nowMs)),
    beatAtMs: Math.round(wallMs + untilBeatMs),
    intervalMs,
  };
}

/** Background work that comes round again. A task never overlaps itself. */
export class ScheduledTask {
  readonly #abort = new AbortController();
  #timer: Timer | undefined;
  /** Runs the task now, or as soon as the run under way has ended. */
  readonly run: () => Promise<void>;
  /** When the task will run, if it keeps its beat. A run that is under way does not count. */
  readonly cadence: () => Cadence;

  constructor({ clock, logger, random }: Tools, schedule: Schedule, task: (signal: AbortSignal) => unknown) {
    const { signal } = this.#abort;
    const { intervalMs, keepsBeat, retry } = schedule;
    const intervalOf = typeof intervalMs === 'number' ? () => intervalMs : intervalMs;
    const firstDelayMs = schedule.firstDelayMs ?? intervalOf();
    const beatMs = clock.monotonicMs() + firstDelayMs;
    const beatIntervalMs = (): number => Math.max(1, intervalOf());
    let failures = 0;
    let nextMs: number | undefined;
    this.cadence = () => cadenceOf(clock, beatMs, beatIntervalMs(), nextMs);
    const runAfter = (delayMs: number): void => {
      if (signal.aborted || delayMs === Infinity) return;
      nextMs = clock.monotonicMs() + delayMs;
      this.#timer = clock.after(delayMs, () => void this.run().catch(() => {}));
    };
    this.run = coalesce(async () => {
      this.#timer?.cancel();
      nextMs = undefined;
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
      runAfter(keepsBeat ? Math.ceil(untilNextBeat(clock.monotonicMs() - beatMs, beatIntervalMs())) : intervalOf());
    });
    runAfter(firstDelayMs);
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
    this.add({ firstDelayMs, intervalMs }, task);
  }

  /** Gives undefined once the scheduler has stopped. */
  add(schedule: Schedule, task: () => unknown): ScheduledTask | undefined {
    if (this.#isStopped) return undefined;
    this.#tasks.push(new ScheduledTask(this.#tools, schedule, task));
    return this.#tasks.at(-1);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await Promise.all(this.#tasks.map((task) => task.stop()));
  }
}
