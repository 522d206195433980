// Thousands of members may join at one moment. Each request is short, but together they would hold up other clients.

import { NotReady } from '../../platform/disk/not-ready.ts';
import type { Clock } from '../../platform/time/clock.ts';

/** Decoding the requests and sending their responses takes about as long again. */
const MAX_MS_PER_TURN = 4;
const RESPONSES_PER_TURN = 200;

/** Has requests wait, in order, for the event loop's next turn once they have had their share of the thread. */
export class TurnBudget {
  readonly #clock: Clock;
  #spentMs = 0;
  #pause: NotReady | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** May throw NotReady, before `action` has begun. */
  spend<T>(action: () => T): T {
    if (this.#spentMs >= MAX_MS_PER_TURN) {
      this.#pause ??= new NotReady(
        this.#clock.nextTurn().then(() => {
          [this.#spentMs, this.#pause] = [0, undefined];
        }),
      );
      throw this.#pause;
    }
    const startMs = this.#clock.monotonicMs();
    try {
      return action();
    } finally {
      this.#spentMs += this.#clock.monotonicMs() - startMs;
    }
  }
}

/** Each call of the result gives the turn in which one more response is to be sent, or undefined for this turn. */
export function spreadOverTurns(clock: Clock): () => Promise<void> | undefined {
  let count = 0;
  let turn: Promise<void> | undefined;
  return () => {
    if (count > 0 && count % RESPONSES_PER_TURN === 0) turn = Promise.resolve(turn).then(() => clock.nextTurn());
    count++;
    return turn;
  };
}
