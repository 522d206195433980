import { messageOf } from '../../platform/errors.ts';
import type { Timer } from '../../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Shared } from './host.ts';

const MAX_MEMBERS = 100_000;
/** After an action has failed, as on a full disk. */
const RETRY_MS = 5000;

/** An action that falls due on the monotonic clock. Putting it off, as each heartbeat does, sets no new timer. */
export class Deadline {
  protected readonly shared: Shared;
  readonly #action: () => void;
  #dueMs = Infinity;
  #timer: Timer | undefined;

  constructor(shared: Shared, action: () => void) {
    this.shared = shared;
    this.#action = action;
  }

  get isSet(): boolean {
    return this.#dueMs !== Infinity;
  }

  set(delayMs: number): void {
    const { clock } = this.shared.machine;
    const dueMs = clock.monotonicMs() + delayMs;
    if (dueMs < this.#dueMs) this.clear();
    this.#dueMs = dueMs;
    if (this.#timer) return;
    // After a stall the heartbeat that puts this off may be waiting in a socket, so sockets go first.
    const timer = clock.after(Math.max(0, delayMs), () => void clock.nextTurn().then(() => this.#check(timer)));
    this.#timer = timer;
  }

  clear(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#dueMs = Infinity;
  }

  #check(timer: Timer): void {
    if (timer !== this.#timer) return;
    const { clock, logger } = this.shared.machine;
    const leftMs = this.#dueMs - clock.monotonicMs();
    this.clear();
    try {
      if (leftMs > 0) this.set(leftMs);
      else this.#action();
    } catch (error) {
      logger.error(`A group's timeout could not be carried out, and will be tried again. ${messageOf(error)}`);
      this.set(RETRY_MS);
    }
  }
}

/** A member's deadline. Every member has exactly one, so they are counted here. */
export class Session extends Deadline {
  constructor(shared: Shared, onExpiry: () => void) {
    super(shared, onExpiry);
    shared.memberCount++;
  }

  end(): void {
    this.clear();
    this.shared.memberCount--;
  }
}

export function expectRoomForMember({ memberCount }: Shared): void {
  if (memberCount < MAX_MEMBERS) return;
  throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, `The broker's groups have ${MAX_MEMBERS} members, the most.`);
}
