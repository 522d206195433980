//   Empty, Stable or CompletingRebalance  -- a member comes, goes or changes -->  PreparingRebalance
//   PreparingRebalance   -- all have joined, or time is up -->  CompletingRebalance, or Empty if none is left
//   CompletingRebalance  -- the leader sends the assignment -->  Stable
//
// Only Stable and Empty are stored. After a restart in between, the members' requests start the rebalance again.

import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import {
  type Committer,
  GroupDeadline,
  type Membership,
  type OwningShard,
  rejectionOf,
  Session,
} from '../membership.ts';
import { memberText } from '../rebalance-log.ts';
import type { Change, ValueOf } from '../records.ts';
import { spreadOverTurns } from '../turns.ts';
import {
  type ClassicMember,
  chooseProtocol,
  DelayedRequest,
  type JoinParameters,
  type JoinResult,
  joinParametersOf,
  Members,
  NO_BYTES,
  storedMember,
  topicsIn,
} from './members.ts';

type State = 'Empty' | 'PreparingRebalance' | 'CompletingRebalance' | 'Stable';

export class ClassicGroup implements Membership {
  readonly type = 'classic';
  readonly id: string;
  readonly shard: OwningShard;
  readonly members: Members;
  generationId = 0;
  /** Empty if the group has only ever stored offsets. */
  protocolType = '';
  protocolName: string | null = null;
  leader: ClassicMember | undefined;
  #state: State = 'Empty';
  #stateSinceMs = -1;
  /** This deadline first bounds the wait for the members to join, and then the wait for them to sync. */
  readonly #deadline: GroupDeadline;
  /** While the first rebalance waits for more members, this is the latest time at which the wait may end. */
  #gatherUntilMs: number | undefined;

  constructor(id: string, shard: OwningShard, stored?: ValueOf<'classic'>) {
    this.id = id;
    this.shard = shard;
    this.members = new Members(id);
    this.#deadline = new GroupDeadline(shard.context, () => this.#timeIsUp());
    if (stored) this.#restore(stored);
  }

  get state(): State {
    return this.#state;
  }

  get isEmpty(): boolean {
    return this.#state === 'Empty';
  }

  get offsetsAgeFrom(): Membership['offsetsAgeFrom'] {
    if (this.isEmpty) return this.members.pending.size > 0 ? 'never' : this.#stateSinceMs;
    return this.#state === 'Stable' && this.protocolType === 'consumer' ? 'commit' : 'never';
  }

  subscriptionTest(): (topic: string) => boolean {
    const lists = this.members.all.map((member) => topicsIn(this.metadataOf(member)));
    if (lists.includes(undefined)) return () => true;
    const topics = new Set(lists.flat());
    return (topic) => topics.has(topic);
  }

  validateOffsetCommit({ memberId, groupInstanceId, generationId, version }: Committer): void {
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
    for (const member of this.members.all) this.renew(member);
    // A consumer group that becomes classic with partitions to assign is stored without a leader.
    const isLeaderless = !this.isEmpty && !this.leader;
    if (isLeaderless) this.rebalance('its last member of the consumer protocol has gone');
    else if (this.members.size > this.shard.context.config.maxClassicMembers)
      this.rebalance('it has more members than group.max.size');
  }

  stop(errorCode: number = ErrorCode.NOT_COORDINATOR): void {
    this.#deadline.clear();
    for (const member of this.members.all) this.members.remove(member, errorCode);
    for (const memberId of this.members.pending.keys()) this.members.removePending(memberId);
  }

  /** Returns the member that a request comes from. Throws an ApiError if it is unknown or of another generation. */
  expectCurrent({ memberId, groupInstanceId, generationId }: Omit<Committer, 'version' | 'isToldWhy'>): ClassicMember {
    const member = this.members.expect(memberId, groupInstanceId);
    if (generationId === this.generationId) return member;
    throw new ApiError(ErrorCode.ILLEGAL_GENERATION, `Group ${this.id} is in generation ${this.generationId}.`);
  }

  metadataOf({ parameters }: ClassicMember): Buffer {
    return parameters.protocols.get(this.protocolName ?? '') ?? NO_BYTES;
  }

  renew(member: ClassicMember): void {
    member.session.set(member.parameters.sessionTimeoutMs);
  }

  add(id: string, instanceId: string | null, parameters: JoinParameters): ClassicMember {
    const member: ClassicMember = {
      id,
      instanceId,
      parameters,
      assignment: NO_BYTES,
      isNew: false,
      owesSync: false,
      session: new Session(this.shard.context, () => this.#expire(member)),
      join: new DelayedRequest(),
      sync: new DelayedRequest(),
    };
    this.members.add(member);
    return member;
  }

  #expire(member: ClassicMember): void {
    // A member cannot send heartbeats while its request waits. The response renews its session.
    if (!member.isNew && (member.join.isWaiting || member.sync.isWaiting)) return;
    this.#evict(member, 'its session has timed out');
    const { id, parameters } = member;
    this.rebalance(
      `${memberText(id, parameters)} has sent no heartbeat for its session timeout of ${parameters.sessionTimeoutMs} ms`,
    );
  }

  #evict(member: ClassicMember, reason: string): void {
    this.shard.context.rebalances.noteRemoval(this.id, member.id, reason);
    this.members.remove(member);
  }

  #enter(state: State): void {
    this.#state = state;
    this.#stateSinceMs = this.shard.context.machine.clock.wallMs();
  }

  /** Starts a rebalance unless one is collecting joins, and ends that phase if nobody is missing. */
  rebalance(cause: string): void {
    const { machine, config, rebalances } = this.shard.context;
    const nowMs = machine.clock.monotonicMs();
    if (this.#state !== 'PreparingRebalance') {
      rebalances.note(this.id, this.type, cause);
      if (this.isEmpty) this.#gatherUntilMs = nowMs + this.members.rebalanceTimeoutMs;
      this.respondToSyncs(ErrorCode.REBALANCE_IN_PROGRESS);
      this.#enter('PreparingRebalance');
      this.#deadline.set(this.members.rebalanceTimeoutMs);
    }
    if (this.#gatherUntilMs !== undefined) {
      const delayMs = Math.min(config.initialDelayMs, this.#gatherUntilMs - nowMs);
      if (delayMs > 0) this.#deadline.set(delayMs);
      else this.#startGeneration();
    } else if (this.members.hasEveryoneJoined) {
      this.#startGeneration();
    }
  }

  /** A member that never joined is no reason to start a rebalance, but a running rebalance may be waiting for it. */
  dropPending(memberId: string): boolean {
    const wasPending = this.members.removePending(memberId);
    if (wasPending && this.#state === 'PreparingRebalance' && this.#gatherUntilMs === undefined)
      this.rebalance('a new member has not come back');
    return wasPending;
  }

  #timeIsUp(): void {
    if (this.#state === 'PreparingRebalance') {
      this.#startGeneration();
      return;
    }
    const late = this.members.all.filter(({ owesSync }) => owesSync);
    for (const member of late) this.#evict(member, 'it has not asked for its assignment in time');
    if (late[0])
      this.rebalance(`${memberText(late[0].id, late[0].parameters)} has not asked for its assignment in time`);
  }

  #startGeneration(): void {
    const { members } = this;
    this.#gatherUntilMs = undefined;
    // A static member stays in the group until its session ends.
    const late = members.all.filter(({ join, instanceId }) => !join.isWaiting && instanceId === null);
    for (const member of late) this.#evict(member, 'it has not joined again in time');
    if (!this.leader?.join.isWaiting) this.leader = members.all.find(({ join }) => join.isWaiting);
    if (members.size === 0) this.#deadline.clear();
    else this.#deadline.set(Math.max(1, members.rebalanceTimeoutMs));
    if (members.size > 0 && !this.leader) return;

    this.generationId++;
    this.protocolName = chooseProtocol(members.all);
    this.#enter(this.leader ? 'CompletingRebalance' : 'Empty');
    // If this fails, a restart finds the old members, whose sessions then end.
    if (this.isEmpty) this.store();
    const nextTurn = spreadOverTurns(this.shard.context.machine.clock);
    for (const member of members.all) {
      member.isNew = false;
      member.owesSync = true;
      member.join.complete(this.joinResult(member), nextTurn());
      this.renew(member);
    }
  }

  joinResult(member: ClassicMember): JoinResult {
    const { generationId, protocolType, protocolName, leader } = this;
    const members = (member === leader ? this.members.all : []).map((each) => ({
      memberId: each.id,
      groupInstanceId: each.instanceId,
      metadata: this.metadataOf(each),
    }));
    return { generationId, protocolType, protocolName, leader: leader?.id, memberId: member.id, members };
  }

  /** Takes the leader's assignment, and gives each waiting member its share. */
  assign(shares: ReadonlyMap<string, Buffer>): void {
    for (const member of this.members.all) member.assignment = shares.get(member.id) ?? NO_BYTES;
    this.#enter('Stable');
    const errorCode = this.store();
    this.respondToSyncs(errorCode);
    if (errorCode !== ErrorCode.NONE) this.rebalance('its assignment could not be stored');
  }

  respondToSyncs(errorCode: number): void {
    const { protocolType, protocolName } = this;
    const nextTurn = spreadOverTurns(this.shard.context.machine.clock);
    for (const member of this.members.all) {
      if (!member.sync.isWaiting) continue;
      const { assignment } = member;
      member.sync.complete(errorCode ? { errorCode } : { protocolType, protocolName, assignment }, nextTurn());
      this.renew(member);
    }
  }

  /** Returns an error code. */
  store(): number {
    const { protocolType, generationId: generation, protocolName: protocol } = this;
    const members = this.members.all.map((member) => storedMember(member, this.metadataOf(member)));
    const leader = this.leader?.id ?? null;
    const value = { protocolType, generation, protocol, leader, currentStateTimestamp: this.#stateSinceMs, members };
    try {
      this.shard.write([{ kind: 'classic', key: { group: this.id }, value }]);
      return ErrorCode.NONE;
    } catch (error) {
      const { errorCode, errorMessage } = rejectionOf(error);
      this.shard.context.machine.logger.warn(`The group ${this.id} was not stored. ${errorMessage}`);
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
      this.add(stored.memberId, stored.groupInstanceId, joinParametersOf(stored, protocol ?? '')).assignment =
        stored.assignment;
    }
    this.leader = this.members.get(leader ?? '');
  }
}
