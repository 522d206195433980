// What groups have in common: classic groups, those of the consumer protocol, and share groups.

import type { GroupSettings } from '../../config/group-configs.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { ShareCoordinator } from '../share/coordinator.ts';
import type { GroupConfig } from './config.ts';
import type { GroupOffsets } from './offsets.ts';
import type { RebalanceLog } from './rebalance-log.ts';
import type { Change } from './records.ts';

export interface Committer {
  memberId: string;
  groupInstanceId: string | null;
  /** Under the consumer protocol this is the member's epoch. It is below 0 for a client that is no member. */
  generationId: number;
  /** The version of the OffsetCommit request, or undefined for a commit in a transaction. */
  version: number | undefined;
  /** The request's version has GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH, for which older ones get ILLEGAL_GENERATION. */
  isToldWhy: boolean;
}

/** What offsets and listings need to know of a group's members, whatever its type. */
export interface Membership {
  readonly type: 'classic' | 'consumer' | 'share';
  readonly state: string;
  readonly protocolType: string;
  readonly isEmpty: boolean;
  /** When an unused offset starts to age: at a time, at its own commit, or not at all in this state. */
  readonly offsetsAgeFrom: number | 'commit' | 'never';
  /** Makes a test of whether any member may be reading a topic. */
  subscriptionTest(): (topic: string) => boolean;
  /** Throws an ApiError to reject. */
  validateOffsetCommit(committer: Committer, partitions: readonly { topicId: Uuid; partition: number }[]): void;
  /** Returns the records that delete the group once it is empty. */
  tombstones(): Change[];
  /** Starts the timeouts of the members that were found in the log. */
  resume(): void;
  /** Requests that are waiting get `errorCode`, or NOT_COORDINATOR. */
  stop(errorCode?: number): void;
}

export interface Group<M extends Membership = Membership> {
  readonly id: string;
  readonly offsets: GroupOffsets;
  /** A group that only stores offsets is an empty classic group. */
  membership: M;
  /** Whether Kafka left the group as a kind that Klamm does not serve, such as a streams group. */
  isForeign(): boolean;
}

/** What all groups of a broker share. */
export interface GroupContext {
  readonly machine: Machine;
  readonly image: MetadataImage;
  readonly config: GroupConfig;
  readonly rebalances: RebalanceLog;
  settingsOf(groupId: string): GroupSettings;
  /** Loads the share coordinator, if nothing has needed it yet. */
  shareStates(): Promise<ShareCoordinator>;
  /** Returns undefined while offsets must not expire. */
  retentionMs(): number | undefined;
  /** A group may now be further back in the topic than it was. */
  noteRewind(topic: string): void;
  /** This goes up whenever a topic changes. */
  topicsVersion: number;
  groupCount: number;
  /** The count includes members that have been given an id and have not joined yet. */
  memberCount: number;
}

/** What a group needs of the partition that stores it. */
export interface OwningShard {
  readonly context: GroupContext;
  /** Writes one batch, which has been applied when this returns. If it throws an ApiError, nothing has changed. */
  write(changes: readonly Change[]): void;
  /** Writes changes that may be too many for one batch. Any first part of them must make sense alone. */
  writeInParts(changes: readonly Change[]): void;
}

export interface Caller {
  clientId: string;
  clientHost: string;
}

/** Kafka shows a client's address as Java prints it, behind a slash. */
export function callerOf(call: { clientId: string | null; clientAddress: string }): Caller {
  return { clientId: call.clientId ?? '', clientHost: `/${call.clientAddress}` };
}

const MAX_MEMBERS = 100_000;
/** An action that has failed, as on a full disk, is tried again after this long. */
const RETRY_MS = 5000;

/** A deadline whose action is tried again if it fails. */
export class GroupDeadline extends Deadline {
  protected readonly context: GroupContext;

  constructor(context: GroupContext, action: () => void) {
    const { clock, logger } = context.machine;
    super(clock, () => {
      try {
        action();
      } catch (error) {
        logger.error(`A group's timeout could not be carried out, and will be tried again. ${messageOf(error)}`);
        this.set(RETRY_MS);
      }
    });
    this.context = context;
  }
}

/** A member's session timeout. Every member has exactly one session, so the members are counted here. */
export class Session extends GroupDeadline {
  constructor(context: GroupContext, onExpiry: () => void) {
    super(context, onExpiry);
    context.memberCount++;
  }

  end(): void {
    this.clear();
    this.context.memberCount--;
  }
}

export function expectRoomForMember({ memberCount }: GroupContext): void {
  if (memberCount < MAX_MEMBERS) return;
  throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, `The broker's groups have ${MAX_MEMBERS} members, the most.`);
}

/** Returns what a client is told of an error. Anything but an ApiError is a bug, and is rethrown. */
export function rejectionOf(error: unknown): { errorCode: number; errorMessage: string } {
  if (!(error instanceof ApiError)) throw error;
  // No client expects this code from a coordinator.
  const errorCode = error.errorCode === ErrorCode.MESSAGE_TOO_LARGE ? ErrorCode.UNKNOWN_SERVER_ERROR : error.errorCode;
  return { errorCode, errorMessage: error.message };
}

export function unknownMember(groupId: string, memberId: string): ApiError {
  return new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `Member ${memberId} is not a member of group ${groupId}.`);
}

export function expectGroupId(groupId: string): void {
  if (groupId === '') throw new ApiError(ErrorCode.INVALID_GROUP_ID, 'The group id is empty.');
}

/** The choice with the most votes, or of several the one that was voted for first. */
export function mostVoted(votes: Iterable<string | null | undefined>): string | undefined {
  const counts = new Map<string, number>();
  for (const vote of votes) if (typeof vote === 'string') counts.set(vote, (counts.get(vote) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1])[0]?.[0];
}
