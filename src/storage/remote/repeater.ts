import type { RemoteConfig } from '../../config/remote-config.ts';
import type { Machine } from '../../platform/machine.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { Timer } from '../../platform/time/clock.ts';

export type Timing = Pick<RemoteConfig, 'taskIntervalMs' | 'backoffMs' | 'maxBackoffMs'>;

/** Runs a task at once, and then again after its interval or, if it failed, after a wait that doubles. */
export class Repeater {
  readonly #abort = new AbortController();
  #timer: Timer | undefined;
  /** Runs the task now, or as soon as the run under way has ended. */
  readonly run: () => Promise<void>;

  constructor({ clock, random }: Machine, timing: Timing, task: (signal: AbortSignal) => Promise<void>) {
    const { signal } = this.#abort;
    let failures = 0;
    const runAfter = (delayMs: number): void => {
      if (!signal.aborted) this.#timer = clock.after(delayMs, () => void this.run().catch(() => {}));
    };
    this.run = coalesce(async () => {
      this.#timer?.cancel();
      if (signal.aborted) return;
      try {
        await task(signal);
        failures = 0;
        runAfter(timing.taskIntervalMs);
      } catch (error) {
        const waitMs = Math.min(timing.backoffMs * 2 ** failures++, timing.maxBackoffMs);
        runAfter(waitMs - random.below(Math.ceil(waitMs / 5)));
        throw error;
      }
    });
    runAfter(0);
  }

  /** Resolves once the task has stopped. */
  async stop(): Promise<void> {
    this.#abort.abort();
    this.#timer?.cancel();
    await this.run();
  }
}
