import { addCount } from '../../../platform/lists.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { AssignmentPace } from '../assignment-pace.ts';
import {
  type Committer,
  GroupDeadline,
  type Membership,
  type OwningShard,
  Session,
  unknownMember,
} from '../membership.ts';
import { downgrade } from '../migration/downgrade.ts';
import { memberText } from '../rebalance-log.ts';
import type { Change, ConsumerRecord, ValueOf } from '../records.ts';
import { type CurrentAssignment, currentAssignmentOf, MemberState, NO_ASSIGNMENT } from './current-assignment.ts';
import { keyOf, keysOf, type PartitionKey } from './partitions.ts';

/** A new group starts in this epoch, with an empty target assignment. */
export const FIRST_EPOCH = 1;
const MEMBER_EPOCH_FROM = 9;
const NO_PARTITIONS: ReadonlySet<PartitionKey> = new Set();

export type MemberMetadata = ValueOf<'member'>;

export const BLANK_METADATA: MemberMetadata = {
  instanceId: null,
  rackId: null,
  clientId: '',
  clientHost: '',
  subscribedTopicNames: [],
  subscribedTopicRegex: '',
  rebalanceTimeoutMs: -1,
  serverAssignor: null,
  classicMemberMetadata: null,
};

export interface ConsumerMember {
  readonly id: string;
  metadata: MemberMetadata;
  /** Members that name the same topics and pattern have the same text here. */
  subscription: string;
  current: CurrentAssignment;
  readonly session: Session;
  /** The member must give up its revoked partitions by this deadline. */
  readonly revocation: GroupDeadline;
  /** A classic member that has been told to join must do so by this deadline, and one that has joined must sync. */
  readonly nextRequest: GroupDeadline;
}

export function isClassic({ metadata }: Pick<ConsumerMember, 'metadata'>): boolean {
  return metadata.classicMemberMetadata !== null;
}

function staleEpoch(member: ConsumerMember, isToldWhy: boolean): ApiError {
  const errorCode = isToldWhy && !isClassic(member) ? ErrorCode.STALE_MEMBER_EPOCH : ErrorCode.ILLEGAL_GENERATION;
  return new ApiError(errorCode, `Member ${member.id} is in epoch ${member.current.epoch}.`);
}

/** A group under the consumer protocol, which may have classic members too. Only `apply` and timeouts change it. */
export class ConsumerGroup implements Membership {
  readonly type = 'consumer';
  readonly protocolType = 'consumer';
  readonly offsetsAgeFrom = 'commit';
  readonly id: string;
  readonly shard: OwningShard;
  readonly members = new Map<string, ConsumerMember>();
  /** The topics that each subscribed pattern matches. */
  readonly patterns = new Map<string, readonly string[]>();
  /** The group epoch goes up whenever the target assignment must be computed anew. */
  epoch = FIRST_EPOCH;
  targetEpoch = FIRST_EPOCH;
  assignedAtMs = 0;
  /** The `topicsVersion` for which the target is known to be right. */
  checkedTopicsVersion = -1;
  readonly pace = new AssignmentPace();
  /** How many members ask for each assignor. */
  readonly #votes = new Map<string, number>();
  readonly #targets = new Map<string, ReadonlySet<PartitionKey>>();
  /** This counts holders, because in the replay of a compacted log a partition can be taken before it is given up. */
  readonly #holderCounts = new Map<PartitionKey, number>();

  constructor(id: string, shard: OwningShard) {
    this.id = id;
    this.shard = shard;
  }

  get isEmpty(): boolean {
    return this.members.size === 0;
  }

  get state(): string {
    if (this.isEmpty) return 'Empty';
    if (this.epoch > this.targetEpoch) return 'Assigning';
    const isSettled = ({ current }: ConsumerMember) =>
      current.state === MemberState.stable && current.epoch === this.epoch;
    return [...this.members.values()].every(isSettled) ? 'Stable' : 'Reconciling';
  }

  get assignorName(): string {
    return this.assignorAfter(null, null);
  }

  /** The assignor that most members would ask for, if one of them changed its wish. */
  assignorAfter(oldWish: string | null, newWish: string | null): string {
    const { assignors } = this.shard.context.config;
    const votesFor = (name: string): number =>
      (this.#votes.get(name) ?? 0) - Number(name === oldWish) + Number(name === newWish);
    // A tie goes by the config's order, since the members' order can change in a replay.
    return assignors.reduce((best, name) => (votesFor(name) > votesFor(best) ? name : best), assignors[0] ?? 'uniform');
  }

  targetOf(memberId: string): ReadonlySet<PartitionKey> {
    return this.#targets.get(memberId) ?? NO_PARTITIONS;
  }

  topicsOf({ metadata }: ConsumerMember): string[] {
    return [...metadata.subscribedTopicNames, ...(this.patterns.get(metadata.subscribedTopicRegex ?? '') ?? [])];
  }

  isHeld(partition: PartitionKey): boolean {
    return this.#holderCounts.has(partition);
  }

  expect(memberId: string): ConsumerMember {
    const member = this.members.get(memberId);
    if (!member) throw unknownMember(this.id, memberId);
    return member;
  }

  withInstanceId(instanceId: string | null): ConsumerMember | undefined {
    if (instanceId === null) return undefined;
    return [...this.members.values()].find(({ metadata }) => metadata.instanceId === instanceId);
  }

  /** Returns the member that a request comes from, or throws an ApiError. */
  identify(memberId: string, instanceId: string | null): ConsumerMember {
    if (instanceId === null || this.members.get(memberId)?.metadata.instanceId === instanceId)
      return this.expect(memberId);
    const holder = this.withInstanceId(instanceId);
    if (!holder) throw new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `No member has the instance id ${instanceId}.`);
    throw new ApiError(ErrorCode.FENCED_INSTANCE_ID, `The instance ${instanceId} has joined again as ${holder.id}.`);
  }

  isSupportedByAllClassic(protocolName: string): boolean {
    return [...this.members.values()].every(
      ({ metadata }) =>
        metadata.classicMemberMetadata?.supportedProtocols.some(({ name }) => name === protocolName) ?? true,
    );
  }

  apply({ kind, key, value }: ConsumerRecord): void {
    if (kind === 'epoch' && value) this.epoch = value.epoch;
    else if (kind === 'targetEpoch')
      [this.targetEpoch, this.assignedAtMs] = [value?.assignmentEpoch ?? -1, value?.assignmentTimestamp ?? 0];
    else if (kind === 'pattern' && value) this.patterns.set(key.regularExpression, value.topics);
    else if (kind === 'pattern') this.patterns.delete(key.regularExpression);
    else if (kind === 'target' && value) this.#targets.set(key.memberId, new Set(keysOf(value.topicPartitions)));
    else if (kind === 'target') this.#targets.delete(key.memberId);
    else if (kind === 'member' && value) this.#describe(this.#ensure(key.memberId), value);
    else if (kind === 'member') this.#forget(key.memberId);
    else if (kind === 'currentAssignment' && value) this.#hold(this.#ensure(key.memberId), currentAssignmentOf(value));
    else if (kind === 'currentAssignment') this.#hold(this.members.get(key.memberId), NO_ASSIGNMENT);
  }

  #ensure(id: string): ConsumerMember {
    const { context } = this.shard;
    const member = this.members.get(id) ?? {
      id,
      metadata: BLANK_METADATA,
      subscription: '',
      current: NO_ASSIGNMENT,
      session: new Session(context, () => this.#evict(id, 'its session has timed out')),
      revocation: new GroupDeadline(context, () => this.#evict(id, 'it has not given up its partitions in time')),
      nextRequest: new GroupDeadline(context, () => this.#evict(id, 'it has not joined or synced in time')),
    };
    this.members.set(id, member);
    return member;
  }

  #describe(member: ConsumerMember, metadata: MemberMetadata): void {
    this.#vote(member, -1);
    member.metadata = metadata;
    member.subscription = JSON.stringify([metadata.subscribedTopicNames, metadata.subscribedTopicRegex]);
    this.#vote(member, 1);
  }

  #vote({ metadata: { serverAssignor } }: ConsumerMember, change: number): void {
    if (serverAssignor !== null) addCount(this.#votes, serverAssignor, change);
  }

  #forget(id: string): void {
    const member = this.members.get(id);
    if (member) this.#vote(member, -1);
    this.#hold(member, NO_ASSIGNMENT);
    member?.session.end();
    member?.nextRequest.clear();
    this.members.delete(id);
  }

  #hold(member: ConsumerMember | undefined, current: CurrentAssignment): void {
    if (!member) return;
    const count = ({ assigned, revoking }: CurrentAssignment, change: number): void => {
      for (const key of [...assigned.keys(), ...revoking.keys()]) addCount(this.#holderCounts, key, change);
    };
    count(current, 1);
    count(member.current, -1);
    member.current = current;
    member.revocation.clear();
  }

  /** Starts the member's session anew, and its revocation deadline if that is not running. */
  renew({ session, revocation, nextRequest, current, metadata }: ConsumerMember): void {
    const classic = metadata.classicMemberMetadata;
    session.set(classic?.sessionTimeoutMs ?? this.shard.context.settingsOf(this.id).consumer.sessionMs);
    if (!classic) nextRequest.clear();
    if (current.revoking.size > 0 && !revocation.isSet) revocation.set(metadata.rebalanceTimeoutMs);
  }

  #evict(memberId: string, reason: string): void {
    this.remove(new Set([this.expect(memberId)]), `is removed, as ${reason}`);
  }

  /** `deed` says what became of the leavers, for the broker's log. */
  remove(leavers: ReadonlySet<ConsumerMember>, deed: string): void {
    const [first] = leavers;
    if (!first) return;
    const staying = [...this.members.values()].filter((member) => !leavers.has(member));
    const cause = `${memberText(first.id, first.metadata)} ${deed}`;
    if (this.mayDowngradeTo(staying) && this.downgrade(staying, true)) {
      this.shard.context.rebalances.note(this.id, this.type, cause);
      return;
    }
    const changes = [...[...leavers].flatMap(({ id }) => this.memberTombstones(id)), this.nextEpoch(cause)];
    // After the last member, no heartbeat will come to bring the target up to date.
    const emptyTarget: Change = {
      kind: 'targetEpoch',
      key: { groupId: this.id },
      value: { assignmentEpoch: this.epoch + 1 },
    };
    this.shard.write(staying.length === 0 ? [...changes, emptyTarget] : changes);
  }

  mayDowngradeTo(members: readonly Pick<ConsumerMember, 'metadata'>[]): boolean {
    const { migration, maxClassicMembers } = this.shard.context.config;
    return (
      migration.mayDowngrade && members.length > 0 && members.length <= maxClassicMembers && members.every(isClassic)
    );
  }

  /** Returns whether a classic group of these members has taken this group's place. */
  downgrade(members: readonly ConsumerMember[], mustRebalance: boolean): boolean {
    const tombstones = [...[...this.members.keys()].flatMap((id) => this.memberTombstones(id)), ...this.tombstones()];
    return downgrade(this.shard, {
      groupId: this.id,
      generation: this.targetEpoch,
      members,
      tombstones,
      mustRebalance,
    });
  }

  /** The record has no hash of the topics, which makes Kafka check them when it loads the group. */
  nextEpoch(cause: string): Change {
    const groupId = this.id;
    return { kind: 'epoch', key: { groupId }, value: { epoch: this.epoch + 1 }, rebalance: { groupId, cause } };
  }

  /** Kafka's replay insists on this order, as it does on that of the group's tombstones. */
  memberTombstones(memberId: string): Change[] {
    const key = { groupId: this.id, memberId };
    return (['currentAssignment', 'target', 'member'] as const).map((kind) => ({ kind, key, value: null }));
  }

  tombstones(): Change[] {
    const groupId = this.id;
    return [
      ...[...this.patterns.keys()].map(
        (regularExpression): Change => ({ kind: 'pattern', key: { groupId, regularExpression }, value: null }),
      ),
      ...(['targetEpoch', 'topics', 'epoch'] as const).map((kind) => ({ kind, key: { groupId }, value: null })),
    ];
  }

  subscriptionTest(): (topic: string) => boolean {
    const topics = new Set([...this.members.values()].flatMap((member) => this.topicsOf(member)));
    return (topic) => topics.has(topic);
  }

  validateOffsetCommit(committer: Committer, partitions: readonly { topicId: Uuid; partition: number }[]): void {
    const { memberId, groupInstanceId, generationId: epoch, version } = committer;
    const isAnonymous = epoch === -1 && memberId === '' && groupInstanceId === null;
    if ((epoch < 0 && this.isEmpty) || (isAnonymous && version === undefined)) return;
    const member = this.expect(memberId);
    const { current } = member;
    if (version !== undefined && version < MEMBER_EPOCH_FROM && !isClassic(member)) {
      const message = `Members of this group must use version ${MEMBER_EPOCH_FROM} of OffsetCommit, or a later one.`;
      throw new ApiError(ErrorCode.UNSUPPORTED_VERSION, message);
    }
    if (epoch === current.epoch) return;
    // A commit that a heartbeat has overtaken is good for the partitions that the member has held all along.
    const heldSince = (key: PartitionKey) => current.assigned.get(key) ?? current.revoking.get(key) ?? Infinity;
    const hasHeldAll = partitions.every(({ topicId, partition }) => heldSince(keyOf(topicId, partition)) <= epoch);
    if (epoch < current.epoch && hasHeldAll) return;
    throw staleEpoch(member, committer.isToldWhy);
  }

  validateOffsetFetch(memberId: string | null, epoch: number): void {
    if (memberId === null && epoch < 0) return;
    const member = this.expect(memberId ?? '');
    if (epoch !== member.current.epoch) throw staleEpoch(member, true);
  }

  resume(): void {
    for (const member of this.members.values()) this.renew(member);
  }

  stop(): void {
    for (const id of this.members.keys()) this.#forget(id);
  }
}
