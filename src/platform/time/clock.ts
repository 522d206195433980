export interface Clock {
  /** Calendar time, for what is stored. It can jump. */
  wallMs(): number;
  /** Steady time from an arbitrary start, for timeouts. */
  monotonicMs(): number;
  /** Calls back once. An infinite delay never does. */
  after(delayMs: number, callback: () => void): Timer;
  /** Resolves once waiting sockets have had their turn. */
  nextTurn(): Promise<void>;
}

export interface Timer {
  cancel(): void;
}

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

function createClock(keepsAlive: boolean): Clock {
  return {
    wallMs: Date.now,
    monotonicMs: () => performance.now(),
    after(delayMs, callback) {
      let handle: NodeJS.Timeout;
      const arm = (leftMs: number): void => {
        const later = leftMs > MAX_TIMER_MS;
        handle = later ? setTimeout(arm, MAX_TIMER_MS, leftMs - MAX_TIMER_MS) : setTimeout(callback, leftMs);
        if (!keepsAlive) handle.unref();
      };
      arm(delayMs);
      return { cancel: () => clearTimeout(handle) };
    },
    nextTurn: () => new Promise((resolve) => setImmediate(resolve)),
  };
}

export const systemClock = createClock(true);
/** For work inside somebody's program, which its timers must not keep running. */
export const backgroundClock = createClock(false);

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}

/** The outcome of `work`, or `late` once the time is up. The work itself goes on. */
export function inTimeOr<T, Late>(clock: Clock, limitMs: number, work: Promise<T>, late: Late): Promise<T | Late> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => resolve(late));
    work.finally(() => timer.cancel()).then(resolve, reject);
  });
}
