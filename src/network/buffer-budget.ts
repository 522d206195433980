import { KlammError } from '../platform/errors.ts';
import type { Channel } from '../platform/net/channel.ts';
import type { Clock } from '../platform/time/clock.ts';
import { IdleWatch } from './idle-watch.ts';

/** Every connection may hold this much uncounted, such as a request behind a fetch that waits. */
const FREE_BYTES = 4096;

/**
 * The memory that all connections hold: bytes received and not yet handled, and answers not yet taken. Waiting for
 * room would let a few stalled clients stop everyone, so the one that has stalled longest is closed instead.
 */
export class BufferBudget {
  readonly #maxBytes: number;
  /** The one that has gone longest without progress is first. */
  readonly #holders = new Map<Channel, number>();
  #totalBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  charge(channel: Channel, sizeBytes: number, hasProgressed: boolean): void {
    this.#totalBytes += sizeBytes - (this.#holders.get(channel) ?? 0);
    if (hasProgressed || sizeBytes === 0) this.#holders.delete(channel);
    if (sizeBytes > 0) this.#holders.set(channel, sizeBytes);
    if (this.#totalBytes <= this.#maxBytes) return;
    for (const [holder, heldBytes] of this.#holders) {
      // One alone is bounded by the largest request and the largest answer.
      if (this.#totalBytes <= this.#maxBytes || this.#holders.size === 1) return;
      this.#holders.delete(holder);
      this.#totalBytes -= heldBytes;
      const message = `It holds ${heldBytes} bytes and has stalled longest, while queued.max.request.bytes (${this.#maxBytes}) is used up.`;
      holder.close(new KlammError('KLAMM_OVER_BUDGET', `${message} Raise that if the client is sound.`));
    }
  }
}

/** Keeps one connection's share of the budget up to date, and closes it if a request takes too long to arrive. */
export class BufferWatch {
  readonly #channel: Channel;
  readonly #budget: BufferBudget;
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  #chargedBytes = 0;
  #seenSteps = 0;
  #wasPartial = false;
  #partialWatch: IdleWatch | undefined;

  constructor(channel: Channel, budget: BufferBudget, clock: Clock, timeoutMs: number) {
    this.#channel = channel;
    this.#budget = budget;
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
  }

  /** At the end of each turn. */
  update(): void {
    const { inbox, outbox, isClosed } = this.#channel;
    const heldBytes = isClosed ? 0 : inbox.heldBytes + outbox.heldBytes;
    if (heldBytes === 0 && this.#chargedBytes === 0 && !this.#wasPartial) return;
    const steps = inbox.frameCount + outbox.writeCount;
    const hasProgressed = steps !== this.#seenSteps;
    this.#seenSteps = steps;

    const isPartial = !isClosed && inbox.heldBytes > 0 && !inbox.hasFrame;
    if (isPartial && (hasProgressed || !this.#wasPartial)) {
      this.#partialWatch?.touch();
      this.#partialWatch ??= new IdleWatch(this.#clock, this.#timeoutMs, () => this.#timeOut());
    }
    this.#wasPartial = isPartial;

    const chargedBytes = heldBytes > FREE_BYTES ? heldBytes : 0;
    if (chargedBytes > 0 || this.#chargedBytes > 0) this.#budget.charge(this.#channel, chargedBytes, hasProgressed);
    this.#chargedBytes = chargedBytes;
  }

  /** Once the channel has closed. */
  end(): void {
    this.update();
    this.#partialWatch?.cancel();
  }

  #timeOut(): void {
    this.#partialWatch = undefined;
    if (!this.#wasPartial) return;
    const message = `A request has been arriving for more than klamm.partial.request.timeout.ms (${this.#timeoutMs}).`;
    this.#channel.close(new KlammError('KLAMM_TIMED_OUT', message));
  }
}
