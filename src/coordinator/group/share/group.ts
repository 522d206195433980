import { addCount } from '../../../platform/lists.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { AssignmentPace } from '../assignment-pace.ts';
import { FIRST_EPOCH } from '../consumer/group.ts';
import { keysOf, type PartitionKey } from '../consumer/partitions.ts';
import { type Membership, type OwningShard, Session, unknownMember } from '../membership.ts';
import { memberText } from '../rebalance-log.ts';
import type { Change, ShareRecord, ValueOf } from '../records.ts';

const NO_PARTITIONS: ReadonlySet<PartitionKey> = new Set();
const NO_TOPICS: ValueOf<'shareTopics'> = { initializingTopics: [], initializedTopics: [], deletingTopics: [] };

export interface ShareMember {
  readonly id: string;
  metadata: ValueOf<'shareMember'>;
  epoch: number;
  previousEpoch: number;
  assigned: ReadonlySet<PartitionKey>;
  readonly session: Session;
}

/**
 * A share group's members, and the partitions for which the share coordinator has its state. Apart from its timeouts,
 * it changes only through `apply`.
 */
export class ShareGroup implements Membership {
  readonly type = 'share';
  readonly protocolType = 'share';
  /** As in Kafka, a share group stays until it is deleted. */
  readonly offsetsAgeFrom = 'never';
  readonly id: string;
  readonly shard: OwningShard;
  readonly members = new Map<string, ShareMember>();
  /** The group epoch goes up whenever the target assignment must be computed anew. */
  epoch = FIRST_EPOCH;
  targetEpoch = FIRST_EPOCH;
  assignedAtMs = 0;
  /** The `topicsVersion` for which the target is known to be right. */
  checkedTopicsVersion = -1;
  /** A topic is listed here before its state is made, and until its state is deleted. */
  topics = NO_TOPICS;
  /** How many of each topic's partitions have been seen to have a state since the group was loaded. */
  readonly confirmedCounts = new Map<Uuid, number>();
  readonly pace = new AssignmentPace();
  readonly #subscriberCounts = new Map<string, number>();
  readonly #targets = new Map<string, ReadonlySet<PartitionKey>>();

  constructor(id: string, shard: OwningShard) {
    this.id = id;
    this.shard = shard;
  }

  get isEmpty(): boolean {
    return this.members.size === 0;
  }

  get state(): string {
    return this.isEmpty ? 'Empty' : 'Stable';
  }

  get subscribedTopics(): Set<string> {
    return new Set(this.#subscriberCounts.keys());
  }

  targetOf(memberId: string): ReadonlySet<PartitionKey> {
    return this.#targets.get(memberId) ?? NO_PARTITIONS;
  }

  /** The partitions of a topic in which the group has a state. */
  partitionsIn(topicId: Uuid): readonly number[] {
    return this.topics.initializedTopics.find((topic) => topic.topicId === topicId)?.partitions ?? [];
  }

  expect(memberId: string): ShareMember {
    const member = this.members.get(memberId);
    if (!member) throw unknownMember(this.id, memberId);
    return member;
  }

  apply({ kind, key, value }: ShareRecord): void {
    if (kind === 'shareEpoch' && value) this.epoch = value.epoch;
    else if (kind === 'shareTargetEpoch')
      [this.targetEpoch, this.assignedAtMs] = [value?.assignmentEpoch ?? -1, value?.assignmentTimestamp ?? 0];
    else if (kind === 'shareTopics') [this.topics, this.checkedTopicsVersion] = [value ?? NO_TOPICS, -1];
    else if (kind === 'shareTarget' && value) this.#targets.set(key.memberId, new Set(keysOf(value.topicPartitions)));
    else if (kind === 'shareTarget') this.#targets.delete(key.memberId);
    else if (kind === 'shareMember' && value) this.#describe(this.#ensure(key.memberId), value);
    else if (kind === 'shareMember') this.#forget(key.memberId);
    else if (kind === 'shareAssignment' && value) {
      const member = this.#ensure(key.memberId);
      [member.epoch, member.previousEpoch] = [value.memberEpoch, value.previousMemberEpoch];
      member.assigned = new Set(keysOf(value.assignedPartitions));
    }
  }

  #ensure(id: string): ShareMember {
    const { context } = this.shard;
    const member = this.members.get(id) ?? {
      id,
      metadata: { rackId: null, clientId: '', clientHost: '', subscribedTopicNames: [] },
      epoch: 0,
      previousEpoch: -1,
      assigned: NO_PARTITIONS,
      session: new Session(context, () => this.remove(id, 'is removed, as its session has timed out')),
    };
    this.members.set(id, member);
    return member;
  }

  #describe(member: ShareMember, metadata: ShareMember['metadata']): void {
    this.#countTopics(metadata, 1);
    this.#countTopics(member.metadata, -1);
    member.metadata = metadata;
  }

  #countTopics({ subscribedTopicNames }: ShareMember['metadata'], change: number): void {
    for (const name of subscribedTopicNames) addCount(this.#subscriberCounts, name, change);
  }

  #forget(id: string): void {
    const member = this.members.get(id);
    if (member) this.#countTopics(member.metadata, -1);
    member?.session.end();
    this.members.delete(id);
  }

  renew({ session }: ShareMember): void {
    session.set(this.shard.context.settingsOf(this.id).share.sessionMs);
  }

  /** Kafka's replay insists on this order, as it does on that of the group's tombstones. */
  remove(memberId: string, deed: string): void {
    const cause = `${memberText(memberId, this.expect(memberId).metadata)} ${deed}`;
    const key = { groupId: this.id, memberId };
    const kinds = ['shareAssignment', 'shareTarget', 'shareMember'] as const;
    this.shard.write([...kinds.map((kind) => ({ kind, key, value: null })), this.nextEpoch(cause)]);
  }

  /** An epoch without a cause only fences: the group is empty, and has nothing to rebalance. */
  nextEpoch(cause: string | undefined, epoch = this.epoch + 1): Change {
    const groupId = this.id;
    return { kind: 'shareEpoch', key: { groupId }, value: { epoch }, ...(cause && { rebalance: { groupId, cause } }) };
  }

  tombstones(): Change[] {
    const key = { groupId: this.id };
    return (['shareTargetEpoch', 'shareTopics', 'shareEpoch'] as const).map((kind) => ({ kind, key, value: null }));
  }

  subscriptionTest(): (topic: string) => boolean {
    const topics = this.subscribedTopics;
    return (topic) => topics.has(topic);
  }

  validateOffsetCommit(): never {
    throw notAConsumerGroup(this.id);
  }

  resume(): void {
    for (const member of this.members.values()) this.renew(member);
  }

  stop(): void {
    for (const id of this.members.keys()) this.#forget(id);
  }
}

export function notAConsumerGroup(groupId: string): ApiError {
  return new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, `Group ${groupId} is a share group, and not a consumer group.`);
}
