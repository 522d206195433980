import { type SeededRandom, seededRandom } from '../../support/random.ts';
import { EventLoop, VirtualClock } from './event-loop.ts';

const POLL_MS = 50;

/** What all parts of one run share: its time, its randomness, its trace and its verdict. */
export class World {
  readonly loop = new EventLoop();
  readonly clock = new VirtualClock(this.loop);
  readonly random: SeededRandom;
  readonly trace: string[] = [];
  /** How often each thing has happened. */
  readonly counts: Record<string, number> = {};
  /** What the run is waiting for, which is the cause if it never ends. */
  readonly awaited = new Set<{ what: string }>();
  /** The first promise that was broken. It ends the run. */
  failure: string | undefined;

  constructor(seed: number) {
    this.random = seededRandom(seed);
  }

  /** A source of its own, so that a change in one part's draws leaves the others' as they were. */
  fork(): SeededRandom {
    return seededRandom(this.random.below(2 ** 31));
  }

  note(who: string, what: string) {
    if (!this.failure) this.trace.push(`${Math.floor(this.loop.nowMs)} ${who} ${what}`);
  }

  count(what: string, times = 1) {
    this.counts[what] = (this.counts[what] ?? 0) + times;
  }

  fail(cause: unknown) {
    this.failure ??= cause instanceof Error ? cause.stack : String(cause);
  }

  async waitFor<T>(what: string, work: Promise<T>): Promise<T> {
    const entry = { what };
    this.awaited.add(entry);
    return work.finally(() => this.awaited.delete(entry));
  }

  until<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
    const poll = async () => {
      for (;;) {
        const found = await look();
        if (found) return found;
        await this.clock.sleep(POLL_MS);
      }
    };
    return this.waitFor(what, poll());
  }
}
