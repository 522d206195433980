import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Timer } from '../../platform/time/clock.ts';

/** Removes files and directories that have been renamed out of use. What it leaves behind, the next start finds. */
export class Trash {
  readonly #machine: Machine;
  readonly #timers = new Set<Timer>();
  readonly #removals = new Set<Promise<void>>();
  #isClosed = false;

  constructor(machine: Machine) {
    this.#machine = machine;
  }

  removeAfter(delayMs: number, paths: readonly string[]): void {
    if (this.#isClosed || paths.length === 0) return;
    const timer = this.#machine.clock.after(delayMs, () => {
      this.#timers.delete(timer);
      const removal = this.#remove(paths).then(() => void this.#removals.delete(removal));
      this.#removals.add(removal);
    });
    this.#timers.add(timer);
  }

  async #remove(paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      if (this.#isClosed) return;
      await this.#machine.disk.removeAsync(path).catch((error: unknown) => {
        this.#machine.logger.warn(`Could not remove ${path}, so the next start will try again: ${messageOf(error)}`);
      });
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const timer of this.#timers) timer.cancel();
    await Promise.all(this.#removals);
  }
}
