import { addCount } from '../../../platform/lists.ts';
import type { ResponseOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { JoinGroup } from '../../../protocol/messages/join-group.ts';
import type { SyncGroup } from '../../../protocol/messages/sync-group.ts';
import { Reader } from '../../../protocol/reader.ts';
import { type Caller, mostVoted, type Session, unknownMember } from '../membership.ts';
import type { ValueOf } from '../records.ts';

export type JoinResult = ResponseOf<typeof JoinGroup>;
export type SyncResult = ResponseOf<typeof SyncGroup>;

export const NO_BYTES: Buffer = Buffer.alloc(0);

/** What a member says of itself each time that it joins. */
export interface JoinParameters extends Caller {
  sessionTimeoutMs: number;
  rebalanceTimeoutMs: number;
  /** Metadata by protocol name, the most wanted first. */
  protocols: ReadonlyMap<string, Buffer>;
}

export interface Join {
  groupId: string;
  memberId: string;
  groupInstanceId: string | null;
  protocolType: string;
  parameters: JoinParameters;
  version: number;
  /** The client's own words for why it joins. */
  reason?: string | null;
}

/** From this version of JoinGroup, a new member is told its id and must join again with it. */
export const ID_REQUIRED_FROM = 4;

/** A request that waits for the rest of the group. */
export class DelayedRequest<Response extends { errorCode?: number | undefined }> {
  #resolve: ((response: Response | { errorCode: number }) => void) | undefined;

  get isWaiting(): boolean {
    return this.#resolve !== undefined;
  }

  /** An earlier request of the same member is rejected, so that its connection does not hang. */
  wait(): Promise<Response | { errorCode: number }> {
    this.complete({ errorCode: ErrorCode.REBALANCE_IN_PROGRESS });
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  /** The request no longer counts as waiting, though the response may leave only in a later `turn`. */
  complete(response: Response | { errorCode: number }, turn?: Promise<void>): void {
    const resolve = this.#resolve;
    if (turn) void turn.then(() => resolve?.(response));
    else resolve?.(response);
    this.#resolve = undefined;
  }
}

export interface ClassicMember {
  id: string;
  readonly instanceId: string | null;
  /** Only `Members.update` changes these. */
  parameters: JoinParameters;
  assignment: Buffer;
  /** The member has not been in a generation yet. */
  isNew: boolean;
  /** The member is in the current generation, and has not asked for its assignment. */
  owesSync: boolean;
  readonly session: Session;
  readonly join: DelayedRequest<JoinResult>;
  readonly sync: DelayedRequest<SyncResult>;
}

export function hasSameProtocols(a: JoinParameters, b: JoinParameters): boolean {
  const isSame = ([name, metadata]: [string, Buffer]): boolean => b.protocols.get(name)?.equals(metadata) ?? false;
  return a.protocols.size === b.protocols.size && [...a.protocols].every(isSame);
}

/** Every version of a consumer's metadata opens with that version and the topics. Returns undefined for other bytes. */
export function topicsIn(metadata: Buffer): string[] | undefined {
  try {
    const reader = new Reader(metadata, 2);
    const topics: string[] = [];
    for (let left = reader.int32(); left > 0; left--) topics.push(reader.text(reader.int16()) ?? '');
    return topics;
  } catch {
    return undefined;
  }
}

type StoredMember = ValueOf<'classic'>['members'][number];

export function storedMember(
  { id, instanceId, parameters, assignment }: Pick<ClassicMember, 'id' | 'instanceId' | 'parameters' | 'assignment'>,
  subscription: Buffer,
): StoredMember {
  const { clientId, clientHost, rebalanceTimeoutMs: rebalanceTimeout, sessionTimeoutMs: sessionTimeout } = parameters;
  const identity = { memberId: id, groupInstanceId: instanceId, clientId, clientHost };
  return { ...identity, rebalanceTimeout, sessionTimeout, subscription, assignment };
}

/** Only the protocol that the group chose is stored. */
export function joinParametersOf(stored: StoredMember, protocolName: string): JoinParameters {
  const { clientId, clientHost, sessionTimeout: sessionTimeoutMs, rebalanceTimeout } = stored;
  const rebalanceTimeoutMs = rebalanceTimeout === -1 ? sessionTimeoutMs : rebalanceTimeout;
  const protocols = new Map([[protocolName, stored.subscription]]);
  return { clientId, clientHost, sessionTimeoutMs, rebalanceTimeoutMs, protocols };
}

/** The members of a classic group. */
export class Members {
  /** These members have been told their id, and have yet to join with it. */
  readonly pending = new Map<string, Session>();
  readonly #groupId: string;
  readonly #byId = new Map<string, ClassicMember>();
  readonly #byInstanceId = new Map<string, ClassicMember>();
  /** How many members support each protocol, so that a join need not visit them all. */
  readonly #supporterCounts = new Map<string, number>();

  constructor(groupId: string) {
    this.#groupId = groupId;
  }

  get size(): number {
    return this.#byId.size;
  }

  get all(): ClassicMember[] {
    return [...this.#byId.values()];
  }

  /** The group waits as long as its most patient member. */
  get rebalanceTimeoutMs(): number {
    return this.all.reduce((longest, { parameters }) => Math.max(longest, parameters.rebalanceTimeoutMs), 0);
  }

  get hasEveryoneJoined(): boolean {
    return this.pending.size === 0 && this.all.every(({ join }) => join.isWaiting);
  }

  get(memberId: string): ClassicMember | undefined {
    return this.#byId.get(memberId);
  }

  withInstanceId(instanceId: string | null): ClassicMember | undefined {
    return instanceId === null ? undefined : this.#byInstanceId.get(instanceId);
  }

  /** Returns the member that a request comes from, or throws an ApiError. */
  expect(memberId: string, instanceId: string | null): ClassicMember {
    const member = instanceId === null ? this.get(memberId) : this.withInstanceId(instanceId);
    if (!member) throw unknownMember(this.#groupId, memberId);
    if (member.id === memberId) return member;
    throw new ApiError(ErrorCode.FENCED_INSTANCE_ID, `The instance ${instanceId} has joined again as ${member.id}.`);
  }

  allSupport(protocolName: string): boolean {
    return (this.#supporterCounts.get(protocolName) ?? 0) === this.size;
  }

  update(member: ClassicMember, parameters: JoinParameters): void {
    this.#countSupport(member, -1);
    member.parameters = parameters;
    this.#countSupport(member, 1);
  }

  #countSupport({ parameters }: ClassicMember, change: number): void {
    for (const name of parameters.protocols.keys()) addCount(this.#supporterCounts, name, change);
  }

  add(member: ClassicMember): void {
    const former = this.#byId.get(member.id);
    if (former) this.#countSupport(former, -1);
    this.#countSupport(member, 1);
    this.#byId.set(member.id, member);
    if (member.instanceId !== null) this.#byInstanceId.set(member.instanceId, member);
  }

  /** Gives a static member a new id when its process restarts, and fences the old process. */
  rename(member: ClassicMember, id: string): void {
    rejectWaiting(member, ErrorCode.FENCED_INSTANCE_ID);
    this.#byId.delete(member.id);
    member.id = id;
    this.#byId.set(id, member);
  }

  remove(member: ClassicMember, errorCode: number = ErrorCode.UNKNOWN_MEMBER_ID): void {
    rejectWaiting(member, errorCode);
    member.session.end();
    if (this.#byId.delete(member.id)) this.#countSupport(member, -1);
    if (member.instanceId !== null) this.#byInstanceId.delete(member.instanceId);
  }

  /** Returns whether the member was pending. */
  removePending(memberId: string): boolean {
    this.pending.get(memberId)?.end();
    return this.pending.delete(memberId);
  }
}

type Joined = readonly Pick<ClassicMember, 'parameters'>[];

/** Each member votes for the first protocol on its list that all members support. */
export function chooseProtocol(members: Joined): string | null {
  const lists = members.map(({ parameters }) => [...parameters.protocols.keys()]);
  const common = (lists[0] ?? []).filter((name) => members.every(({ parameters }) => parameters.protocols.has(name)));
  return mostVoted(lists.map((names) => names.find((name) => common.includes(name)))) ?? null;
}

function rejectWaiting(member: ClassicMember, errorCode: number): void {
  member.join.complete({ errorCode, memberId: errorCode === ErrorCode.UNKNOWN_MEMBER_ID ? '' : member.id });
  member.sync.complete({ errorCode });
}
