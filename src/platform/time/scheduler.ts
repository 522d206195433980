import { messageOf } from '../errors.ts';
import type { Machine } from '../machine.ts';
import type { Timer } from './clock.ts';

/** Tasks that come round again. A task never overlaps itself: its interval counts from its end. */
export class Scheduler {
  readonly #machine: Machine;
  readonly #timers = new Set<Timer>();
  readonly #running = new Set<Promise<void>>();
  #isStopped = false;

  constructor(machine: Machine) {
    this.#machine = machine;
  }

  repeat(firstDelayMs: number, intervalMs: number, task: () => unknown): void {
    if (this.#isStopped) return;
    const timer = this.#machine.clock.after(firstDelayMs, () => {
      this.#timers.delete(timer);
      const run = this.#run(task).then(() => {
        this.#running.delete(run);
        this.repeat(intervalMs, intervalMs, task);
      });
      this.#running.add(run);
    });
    this.#timers.add(timer);
  }

  async #run(task: () => unknown): Promise<void> {
    try {
      await task();
    } catch (error) {
      this.#machine.logger.error(`Background work failed, and will be tried again: ${messageOf(error)}`);
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    for (const timer of this.#timers) timer.cancel();
    await Promise.all(this.#running);
  }
}
