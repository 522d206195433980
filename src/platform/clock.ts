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

export const systemClock: Clock = {
  wallMs: Date.now,
  monotonicMs: () => performance.now(),
  after(delayMs, callback) {
    let handle: NodeJS.Timeout;
    const arm = (leftMs: number): void => {
      const later = leftMs > MAX_TIMER_MS;
      handle = later ? setTimeout(arm, MAX_TIMER_MS, leftMs - MAX_TIMER_MS) : setTimeout(callback, leftMs);
    };
    arm(delayMs);
    return { cancel: () => clearTimeout(handle) };
  },
  nextTurn: () => new Promise((resolve) => setImmediate(resolve)),
};
