/** Runs at most `limit` tasks at a time, in the order that they were given. */
export class Semaphore {
  /** The line is two stacks, since `shift` moves all of a long array. The next in turn is the last of `#front`. */
  #front: (() => void)[] = [];
  #back: (() => void)[] = [];
  #free: number;

  constructor(limit: number) {
    this.#free = limit;
  }

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#back.push(resolve));
    try {
      return await task();
    } finally {
      if (this.#front.length === 0 && this.#back.length > 0) [this.#front, this.#back] = [this.#back.reverse(), []];
      const next = this.#front.pop();
      if (next) next();
      else this.#free++;
    }
  }
}

/**
 * Makes callers share runs of `task`. Each caller waits for a run that began after its call, and no runs overlap. A run
 * first waits for `ready`, and serves the callers that come meanwhile too.
 */
export function coalesce(task: () => Promise<void>, ready?: () => Promise<void>): () => Promise<void> {
  let previous: Promise<unknown> = Promise.resolve();
  let queued: Promise<void> | undefined;
  return () => {
    if (!queued) {
      queued = (ready ? previous.then(ready) : previous).then(() => {
        queued = undefined;
        return task();
      });
      previous = queued.catch(() => {});
    }
    return queued;
  };
}

/** Makes callers share the run of `task` that is under way, if there is one. */
export function sharedRun(task: () => Promise<void>): () => Promise<void> {
  let running: Promise<void> | undefined;
  return () => {
    running ??= task().finally(() => {
      running = undefined;
    });
    return running;
  };
}

/** A promise that many may wait for, and the function that resolves it. */
export interface Latch {
  readonly opened: Promise<void>;
  open(): void;
}

export function createLatch(): Latch {
  let open = (): void => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { opened, open };
}
