//   Empty, Stable or CompletingRebalance  -- a member comes, goes or changes -->  PreparingRebalance
//   PreparingRebalance   -- all have joined, or time is up -->  CompletingRebalance, or Empty if none is left
//   CompletingRebalance  -- the leader sends the assignment -->  Stable
//
// Only Stable and Empty are stored. After a restart in between, the members' requests start the rebalance again.
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { GroupDeadline, Session } from '../deadline.ts';
import type { Host } from '../host.ts';
import type { Committer, Membership } from '../membership.ts';
import type { Change, ValueOf } from '../records.ts';
import { rejectionOf } from '../rejection.ts';
import {
  type ClassicMember,
  type JoinResult,
  NO_BYTES,
  storedMember,
  type Terms,
  termsOf,
  topicsIn,
  Waiting,
} from './member.ts';
import { Members } from './members.ts';

type State = 'Empty' | 'PreparingRebalance' | 'CompletingRebalance' | 'Stable';

export class ClassicGroup implements Membership {
  readonly type = 'classic';
  readonly id: string;
  readonly host: Host;
  readonly roster: Members;
  generationId = 0;
  /** Empty if the group has only ever stored offsets. */
  protocolType = '';
  protocolName: string | null = null;
  leader: ClassicMember | undefined;
  #state: State = 'Empty';
  #stateSinceMs = -1;
  /** For the members to join, and then for them to sync. */
  readonly #deadline: GroupDeadline;
  /** While the first rebalance waits for more members: the latest that it may end. */
  #gatherUntilMs: number | undefined;

  constructor(id: string, host: Host, stored?: ValueOf<'classic'>) {
    this.id = id;
    this.host = host;
    this.roster = new Members(id);
    this.#deadline = new GroupDeadline(host.shared, () => this.#timeIsUp());
    if (stored) this.#restore(stored);
  }

  get state(): State {
    return this.#state;
  }

  get isEmpty(): boolean {
    return this.#state === 'Empty';
  }

  get offsetsAgeFrom(): Membership['offsetsAgeFrom'] {
    if (this.isEmpty) return this.roster.pending.size > 0 ? 'never' : this.#stateSinceMs;
    return this.#state === 'Stable' && this.protocolType === 'consumer' ? 'commit' : 'never';
  }

  subscriptionTest(): (topic: string) => boolean {
    const lists = this.roster.members.map((member) => topicsIn(this.metadataOf(member)));
    if (lists.includes(undefined)) return () => true;
    const topics = new Set(lists.flat());
    return (topic) => topics.has(topic);
  }

  admitCommit({ memberId, groupInstanceId, generationId, version }: Committer): void {
    const isTransactional = version === undefined;
    const isAnonymous = generationId < 0 && memberId === '' && groupInstanceId === null;
    if ((generationId < 0 && this.isEmpty) || (isAnonymous && isTransactional)) return;
    const member = this.expectCurrent({ memberId, groupInstanceId, generationId });
    if (isTransactional) return;
    if (this.#state === 'CompletingRebalance') {
      throw new ApiError(ErrorCode.REBALANCE_IN_PROGRESS, `Group ${this.id} is waiting for its assignment.`);
    }
    this.renew(member);
  }

  tombstones(): Change[] {
    return [{ kind: 'classic', key: { group: this.id }, value: null }];
  }

  resume(): void {
    for (const member of this.roster.members) this.renew(member);
    if (this.roster.size > this.host.shared.settings.maxClassicMembers) this.rebalance();
  }

  stop(): void {
    this.#deadline.clear();
    for (const member of this.roster.members) this.roster.remove(member, ErrorCode.NOT_COORDINATOR);
    for (const memberId of this.roster.pending.keys()) this.roster.removePending(memberId);
  }

  /** The member that a request comes from, if that is of this generation. Otherwise an ApiError. */
  expectCurrent({ memberId, groupInstanceId, generationId }: Omit<Committer, 'version'>): ClassicMember {
    const member = this.roster.expect(memberId, groupInstanceId);
    if (generationId === this.generationId) return member;
    throw new ApiError(ErrorCode.ILLEGAL_GENERATION, `Group ${this.id} is in generation ${this.generationId}.`);
  }

  metadataOf({ terms }: ClassicMember): Buffer {
    return terms.protocols.get(this.protocolName ?? '') ?? NO_BYTES;
  }

  renew(member: ClassicMember): void {
    member.session.set(member.terms.sessionTimeoutMs);
  }

  add(id: string, instanceId: string | null, terms: Terms): ClassicMember {
    const member: ClassicMember = {
      id,
      instanceId,
      terms,
      assignment: NO_BYTES,
      isNew: false,
      owesSync: false,
      session: new Session(this.host.shared, () => this.#expire(member)),
      join: new Waiting(),
      sync: new Waiting(),
    };
    this.roster.add(member);
    return member;
  }

  #expire(member: ClassicMember): void {
    // A member cannot send heartbeats while its request waits. The response renews its session.
    if (!member.isNew && (member.join.isWaiting || member.sync.isWaiting)) return;
    this.#evict(member, 'its session has timed out');
    this.rebalance();
  }

  #evict(member: ClassicMember, reason: string): void {
    this.host.shared.machine.logger.info(`Removing ${member.id} from the group ${this.id}: ${reason}.`);
    this.roster.remove(member);
  }

  #enter(state: State): void {
    this.#state = state;
    this.#stateSinceMs = this.host.shared.machine.clock.wallMs();
  }

  /** Starts a rebalance unless one is collecting joins, and ends that phase if nobody is missing. */
  rebalance(): void {
    const { machine, settings } = this.host.shared;
    const nowMs = machine.clock.monotonicMs();
    if (this.#state !== 'PreparingRebalance') {
      if (this.isEmpty) this.#gatherUntilMs = nowMs + this.roster.rebalanceTimeoutMs;
      this.respondToSyncs(ErrorCode.REBALANCE_IN_PROGRESS);
      this.#enter('PreparingRebalance');
      this.#deadline.set(this.roster.rebalanceTimeoutMs);
    }
    if (this.#gatherUntilMs !== undefined) {
      const delayMs = Math.min(settings.initialDelayMs, this.#gatherUntilMs - nowMs);
      if (delayMs > 0) this.#deadline.set(delayMs);
      else this.#startGeneration();
    } else if (this.roster.hasEveryoneJoined) {
      this.#startGeneration();
    }
  }

  /** A member that never joined is no reason for a rebalance, but one may be waiting for it. */
  dropPending(memberId: string): boolean {
    const wasPending = this.roster.removePending(memberId);
    if (wasPending && this.#state === 'PreparingRebalance' && this.#gatherUntilMs === undefined) this.rebalance();
    return wasPending;
  }

  #timeIsUp(): void {
    if (this.#state === 'PreparingRebalance') {
      this.#startGeneration();
      return;
    }
    const late = this.roster.members.filter(({ owesSync }) => owesSync);
    for (const member of late) this.#evict(member, 'it has not asked for its assignment in time');
    if (late.length > 0) this.rebalance();
  }

  #startGeneration(): void {
    const { roster } = this;
    this.#gatherUntilMs = undefined;
    // A static member keeps its place until its session ends.
    const late = roster.members.filter(({ join, instanceId }) => !join.isWaiting && instanceId === null);
    for (const member of late) this.#evict(member, 'it has not joined again in time');
    if (!this.leader?.join.isWaiting) this.leader = roster.members.find(({ join }) => join.isWaiting);
    if (roster.size === 0) this.#deadline.clear();
    else this.#deadline.set(Math.max(1, roster.rebalanceTimeoutMs));
    if (roster.size > 0 && !this.leader) return;

    this.generationId++;
    this.protocolName = roster.chooseProtocol();
    this.#enter(this.leader ? 'CompletingRebalance' : 'Empty');
    // If this fails, a restart finds the old members, whose sessions then end.
    if (this.isEmpty) this.store();
    for (const member of roster.members) {
      member.isNew = false;
      member.owesSync = true;
      member.join.response(this.joinResult(member));
      this.renew(member);
    }
  }

  joinResult(member: ClassicMember): JoinResult {
    const { generationId, protocolType, protocolName, leader } = this;
    const members = (member === leader ? this.roster.members : []).map((each) => ({
      memberId: each.id,
      groupInstanceId: each.instanceId,
      metadata: this.metadataOf(each),
    }));
    return { generationId, protocolType, protocolName, leader: leader?.id, memberId: member.id, members };
  }

  /** Takes the leader's assignment, and gives each waiting member its share. */
  assign(shares: ReadonlyMap<string, Buffer>): void {
    for (const member of this.roster.members) member.assignment = shares.get(member.id) ?? NO_BYTES;
    this.#enter('Stable');
    const errorCode = this.store();
    this.respondToSyncs(errorCode);
    if (errorCode !== ErrorCode.NONE) this.rebalance();
  }

  respondToSyncs(errorCode: number): void {
    const { protocolType, protocolName } = this;
    for (const member of this.roster.members) {
      if (!member.sync.isWaiting) continue;
      member.sync.response(errorCode ? { errorCode } : { protocolType, protocolName, assignment: member.assignment });
      this.renew(member);
    }
  }

  /** Returns an error code. */
  store(): number {
    const { protocolType, generationId: generation, protocolName: protocol } = this;
    const members = this.roster.members.map((member) => storedMember(member, this.metadataOf(member)));
    const leader = this.leader?.id ?? null;
    const value = { protocolType, generation, protocol, leader, currentStateTimestamp: this.#stateSinceMs, members };
    try {
      this.host.write([{ kind: 'classic', key: { group: this.id }, value }]);
      return ErrorCode.NONE;
    } catch (error) {
      const { errorCode, errorMessage } = rejectionOf(error);
      this.host.shared.machine.logger.warn(`The group ${this.id} was not stored. ${errorMessage}`);
      return errorCode;
    }
  }

  #restore({ protocolType, generation, protocol, leader, currentStateTimestamp, members }: ValueOf<'classic'>): void {
    this.protocolType = protocolType;
    this.generationId = generation;
    this.protocolName = protocol;
    this.#state = members.length > 0 ? 'Stable' : 'Empty';
    this.#stateSinceMs = currentStateTimestamp;
    for (const stored of members) {
      this.add(stored.memberId, stored.groupInstanceId, termsOf(stored, protocol ?? '')).assignment = stored.assignment;
    }
    this.leader = this.roster.get(leader ?? '');
  }
}
