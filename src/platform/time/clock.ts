export interface Clock {
  /** Calendar time, for what is stored. It can jump. */
  wallMs(): number;
  /** Steady time from an arbitrary start, for timeouts. */
  monotonicMs(): number;
  /** Calls back once. An infinite delay never does. */
  after(delayMs: number, callback: () => void, options?: TimerOptions): Timer;
  /** Resolves once waiting sockets have had their turn. */
  nextTurn(): Promise<void>;
}

interface TimerOptions {
  /** A caller waits for this timer, so even a background clock keeps the process running for it. */
  readonly isAwaited?: boolean;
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
    after(delayMs, callback, options) {
      let handle: NodeJS.Timeout;
      const arm = (leftMs: number): void => {
        const later = leftMs > MAX_TIMER_MS;
        handle = later ? setTimeout(arm, MAX_TIMER_MS, leftMs - MAX_TIMER_MS) : setTimeout(callback, leftMs);
        if (!keepsAlive && !options?.isAwaited) handle.unref();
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

/** Rejects with the signal's reason as soon as it aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const giveUp = (): void => {
      timer.cancel();
      reject(signal?.reason);
    };
    const timer = clock.after(delayMs, () => {
      signal?.removeEventListener('abort', giveUp);
      resolve();
    });
    signal?.addEventListener('abort', giveUp, { once: true });
  });
}

/** Settles as `work` does or, once the time is up, with what `onTimeout` returns or throws. The work itself goes on. */
export function withTimeout<T, Late>(
  clock: Clock,
  limitMs: number,
  work: Promise<T>,
  onTimeout: () => Late,
): Promise<T | Late> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => {
      try {
        resolve(onTimeout());
      } catch (error) {
        reject(error);
      }
    });
    work.finally(() => timer.cancel()).then(resolve, reject);
  });
}

/** A wait that doubles with each earlier failure, up to `maxMs`. */
export function backoffMs(firstMs: number, earlierFailures: number, maxMs: number): number {
  // The exponent is bounded, since 0 times Infinity is not a number.
  return Math.min(maxMs, firstMs * 2 ** Math.min(earlierFailures, 40));
}
