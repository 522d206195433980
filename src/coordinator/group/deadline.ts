import { messageOf } from '../../platform/errors.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Shared } from './host.ts';

const MAX_MEMBERS = 100_000;
/** After an action has failed, as on a full disk. */
const RETRY_MS = 5000;

/** A deadline whose action is tried again if it fails. */
export class GroupDeadline extends Deadline {
  protected readonly shared: Shared;

  constructor(shared: Shared, action: () => void) {
    const { clock, logger } = shared.machine;
    super(clock, () => {
      try {
        action();
      } catch (error) {
        logger.error(`A group's timeout could not be carried out, and will be tried again. ${messageOf(error)}`);
        this.set(RETRY_MS);
      }
    });
    this.shared = shared;
  }
}

/** A member's deadline. Every member has exactly one, so they are counted here. */
export class Session extends GroupDeadline {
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
