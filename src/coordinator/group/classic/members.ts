import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { Session } from '../deadline.ts';
import { unknownMember } from '../rejection.ts';
import { mostVoted } from '../vote.ts';
import type { ClassicMember } from './member.ts';

/** Who is in a classic group. */
export class Members {
  /** Those that have been told their id, and have yet to join with it. */
  readonly pending = new Map<string, Session>();
  readonly #groupId: string;
  readonly #byId = new Map<string, ClassicMember>();
  readonly #byInstanceId = new Map<string, ClassicMember>();

  constructor(groupId: string) {
    this.#groupId = groupId;
  }

  get size(): number {
    return this.#byId.size;
  }

  get members(): ClassicMember[] {
    return [...this.#byId.values()];
  }

  /** The group waits as long as its most patient member. */
  get rebalanceTimeoutMs(): number {
    return this.members.reduce((longest, { terms }) => Math.max(longest, terms.rebalanceTimeoutMs), 0);
  }

  get hasEveryoneJoined(): boolean {
    return this.pending.size === 0 && this.members.every(({ join }) => join.isWaiting);
  }

  get(memberId: string): ClassicMember | undefined {
    return this.#byId.get(memberId);
  }

  withInstanceId(instanceId: string | null): ClassicMember | undefined {
    return instanceId === null ? undefined : this.#byInstanceId.get(instanceId);
  }

  /** The member that a request comes from, or an ApiError. */
  expect(memberId: string, instanceId: string | null): ClassicMember {
    const member = instanceId === null ? this.get(memberId) : this.withInstanceId(instanceId);
    if (!member) throw unknownMember(this.#groupId, memberId);
    if (member.id === memberId) return member;
    throw new ApiError(ErrorCode.FENCED_INSTANCE_ID, `The instance ${instanceId} has joined again as ${member.id}.`);
  }

  add(member: ClassicMember): void {
    this.#byId.set(member.id, member);
    if (member.instanceId !== null) this.#byInstanceId.set(member.instanceId, member);
  }

  /** Gives a static member's place to a new process, and fences the old one. */
  rename(member: ClassicMember, id: string): void {
    sendAway(member, ErrorCode.FENCED_INSTANCE_ID);
    this.#byId.delete(member.id);
    member.id = id;
    this.#byId.set(id, member);
  }

  remove(member: ClassicMember, errorCode: number = ErrorCode.UNKNOWN_MEMBER_ID): void {
    sendAway(member, errorCode);
    member.session.end();
    this.#byId.delete(member.id);
    if (member.instanceId !== null) this.#byInstanceId.delete(member.instanceId);
  }

  /** Tells whether there was one. */
  removePending(memberId: string): boolean {
    this.pending.get(memberId)?.end();
    return this.pending.delete(memberId);
  }

  /** Those of `names` that every member supports. */
  common(names: Iterable<string>): string[] {
    const { members } = this;
    return [...names].filter((name) => members.every(({ terms }) => terms.protocols.has(name)));
  }

  /** Each member votes for the first on its list that all support. */
  chooseProtocol(): string | null {
    const lists = this.members.map(({ terms }) => [...terms.protocols.keys()]);
    const common = this.common(lists[0] ?? []);
    return mostVoted(lists.map((names) => names.find((name) => common.includes(name)))) ?? null;
  }
}

function sendAway(member: ClassicMember, errorCode: number): void {
  member.join.response({ errorCode, memberId: errorCode === ErrorCode.UNKNOWN_MEMBER_ID ? '' : member.id });
  member.sync.response({ errorCode });
}
