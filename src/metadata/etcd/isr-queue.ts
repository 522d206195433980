import { type Clock, sleep } from '../../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { IsrProposal } from '../cluster.ts';

const RETRY_MS = 1000;

/** Sends one change at a time, with all of the proposals that have gathered meanwhile. */
export class IsrQueue {
  readonly #store: (proposals: readonly IsrProposal[]) => Promise<number[]>;
  readonly #clock: Clock;
  #waiting: { proposal: IsrProposal; resolve(errorCode: number): void }[] = [];
  #isSending = false;

  constructor(store: (proposals: readonly IsrProposal[]) => Promise<number[]>, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  add(proposal: IsrProposal): Promise<number> {
    return new Promise((resolve) => {
      this.#waiting.push({ proposal, resolve });
      if (!this.#isSending) void this.#send();
    });
  }

  async #send(): Promise<void> {
    this.#isSending = true;
    await this.#clock.nextTurn();
    while (this.#waiting.length > 0) {
      const batch = this.#waiting;
      this.#waiting = [];
      try {
        const errorCodes = await this.#store(batch.map(({ proposal }) => proposal));
        for (const [at, { resolve }] of batch.entries()) resolve(errorCodes[at] as number);
      } catch (error) {
        if (error instanceof ApiError && error.errorCode === ErrorCode.NOT_CONTROLLER) {
          for (const { resolve } of batch) resolve(ErrorCode.NOT_CONTROLLER);
          continue;
        }
        // etcd rejects, as when it is full. An earlier attempt may have been stored, so only a decision settles it.
        this.#waiting = [...batch, ...this.#waiting];
        await sleep(this.#clock, RETRY_MS);
      }
    }
    this.#isSending = false;
  }
}
