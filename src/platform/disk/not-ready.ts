import { assert } from '../errors.ts';

/**
 * Thrown by synchronous work that would have to wait, as for the disk or a coordinator. The caller waits for `ready`
 * and starts again from the top, so that no check is carried across an `await`.
 */
export class NotReady {
  readonly ready: Promise<void>;

  constructor(ready: Promise<void>) {
    this.ready = ready;
  }
}

/** Each wait brings in one more piece, so only a bug comes near this. */
const MAX_ATTEMPTS = 100_000;

export async function whenReady<T>(attempt: () => T): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return attempt();
    } catch (error) {
      if (!(error instanceof NotReady)) throw error;
      await error.ready;
      assert(attempts < MAX_ATTEMPTS, 'waiting makes a read ready');
    }
  }
}
