import { retentionGroupsOf } from '../../config/retention-groups.ts';
import { ResourceType } from '../../metadata/records.ts';
import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { EncodedRecord } from '../../record/build.ts';
import type { Marker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { FoldedRecord } from '../runtime/fold.ts';
import type { Shard } from '../runtime/runtime.ts';
import type { ShardLog } from '../runtime/shard-log.ts';
import { ClassicGroup } from './classic/group.ts';
import { ConsumerGroup } from './consumer/group.ts';
import { ForeignGroups } from './foreign-groups.ts';
import { type Group, type GroupContext, GroupDeadline, type OwningShard } from './membership.ts';
import { GroupOffsets, type Slot } from './offsets.ts';
import {
  type Change,
  type ConsumerRecord,
  decodeGroupRecord,
  type GroupRecord,
  isShareRecord,
  type ShareRecord,
  writeChanges,
} from './records.ts';
import { expiredIn, orphanedIn, undoneIn } from './removal.ts';
import { ShareGroup } from './share/group.ts';

const MAX_GROUPS = 100_000;
const MAX_RECORDS_PER_PART = 1000;
const REMOVAL_RETRY_MS = 1000;

export type AnyGroup = Group<ClassicGroup | ConsumerGroup | ShareGroup>;

export interface Transaction {
  producerId: number;
  producerEpoch: number;
}

/** The groups of one partition of __consumer_offsets: the fold of its records. */
export class GroupShard implements Shard, OwningShard {
  readonly context: GroupContext;
  readonly log: ShardLog;
  readonly groups = new Map<string, AnyGroup>();
  /** The offsets of open transactions, by producer id. */
  readonly #openTransactions = new Map<number, Map<Slot, GroupOffsets>>();
  readonly #foreign = new ForeignGroups();
  #isLoading = true;
  #hasWarned = false;

  constructor(context: GroupContext, log: ShardLog) {
    this.context = context;
    this.log = log;
  }

  onLoaded(): void {
    this.#isLoading = false;
    for (const { membership } of this.groups.values()) membership.resume();
    for (const notice of this.#foreign.notices()) this.context.machine.logger.warn(notice);
    this.#removeUndone();
    // A topic may have been deleted just before a crash, or while this shard was loading.
    if (this.context.retentionMs() !== undefined) this.removeOrphaned();
  }

  onUnloaded(): void {
    for (const { membership } of this.groups.values()) membership.stop();
    this.context.groupCount -= this.groups.size;
    this.groups.clear();
  }

  /** Removes the offsets of deleted topics, from the groups that have offsets of any of `topicNames`, or from all. */
  removeOrphaned(topicNames?: ReadonlySet<string>): void {
    const { image } = this.context;
    this.#remove((group) => (!topicNames || group.offsets.hasAnyOf(topicNames) ? orphanedIn(group, image) : []));
  }

  removeExpired(): void {
    const retentionMs = this.context.retentionMs();
    // The offsets of unknown topics stay too: a topic that a backup lacks has not been deleted.
    if (retentionMs === undefined) return;
    this.removeOrphaned();
    const { image, machine } = this.context;
    const groupsOf = (topic: string) => retentionGroupsOf(image.configs(ResourceType.topic, topic));
    this.#remove((group) => expiredIn(group, machine.clock.wallMs(), retentionMs, groupsOf));
  }

  /** What cannot be written now is found again by the next sweep. */
  #remove(tombstonesFor: (group: Group) => Change[]): void {
    try {
      this.writeInParts([...this.groups.values()].flatMap(tombstonesFor));
    } catch (error) {
      this.context.machine.logger.warn(`Old offsets stay in ${this.log.partition.name} for now. ${messageOf(error)}`);
    }
  }

  /** A new leader may lack the replicas for a write at first. This cannot wait for a sweep, which a restore holds. */
  #removeUndone(): void {
    try {
      this.writeInParts([...this.groups.values()].flatMap((group) => undoneIn(group, this.context.image)));
    } catch {
      new GroupDeadline(this.context, () => this.#removeUndone()).set(REMOVAL_RETRY_MS);
    }
  }

  /** Returns the group, and creates it if there is none and there is room. */
  open(groupId: string): AnyGroup {
    this.log.expectOpen();
    if (!this.groups.has(groupId)) this.expectRoomForGroup();
    return this.#ensure(groupId);
  }

  expectRoomForGroup(): void {
    if (this.context.groupCount < MAX_GROUPS) return;
    const message = `The broker has ${MAX_GROUPS} groups, the most. Delete some, or lower offsets.retention.minutes.`;
    throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
  }

  /** Throws GROUP_ID_NOT_FOUND if there is none. */
  expect(groupId: string): AnyGroup {
    const group = this.groups.get(groupId);
    if (group) return group;
    throw new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, `Group ${groupId} not found.`);
  }

  #ensure(id: string): AnyGroup {
    let group = this.groups.get(id);
    if (!group) {
      const isForeign = (): boolean => this.#foreign.has(id);
      group = { id, offsets: new GroupOffsets(), membership: new ClassicGroup(id, this), isForeign };
      this.groups.set(id, group);
      this.context.groupCount++;
    }
    return group;
  }

  write(changes: readonly Change[], transaction?: Transaction): void {
    this.log.expectOpen();
    if (changes.length === 0) return;
    let records: EncodedRecord[];
    try {
      records = writeChanges(changes, this.context.image.level);
    } catch (error) {
      throw error instanceof ApiError ? error : new ApiError(ErrorCode.INVALID_REQUEST, messageOf(error));
    }
    void this.log.append(this.#foreign.withTombstones(changes, records), transaction);
    for (const { kind, rebalance } of changes)
      if (rebalance)
        this.context.rebalances.note(rebalance.groupId, kind === 'epoch' ? 'consumer' : 'share', rebalance.cause);
  }

  writeInParts(changes: readonly Change[]): void {
    let count = Math.min(changes.length, MAX_RECORDS_PER_PART);
    for (let at = 0; at < changes.length; ) {
      try {
        this.write(changes.slice(at, at + count));
        at += count;
      } catch (error) {
        const isTooLarge = error instanceof ApiError && error.errorCode === ErrorCode.MESSAGE_TOO_LARGE;
        if (!isTooLarge || count === 1) throw error;
        count >>= 1;
      }
    }
  }

  applyRecords(records: FoldedRecord[], header: BatchHeader): void {
    const producerId = header.attributes & Attribute.transactional ? header.producerId : undefined;
    for (const folded of records) {
      const record = this.#read(folded);
      if (!record) continue;
      if (record.kind === 'offset') this.#applyOffset(record, folded.offset, producerId);
      else if (record.kind === 'classic') this.#applyClassic(record);
      else if (isShareRecord(record)) this.#applyShare(record);
      else this.#applyConsumer(record);
    }
  }

  applyMarker({ commits }: Marker, { producerId }: BatchHeader): void {
    for (const [slot, offsets] of this.#openTransactions.get(producerId) ?? []) {
      const before = slot.committed?.offset ?? -Infinity;
      offsets.endTransaction(slot, producerId, commits);
      if (!this.#isLoading && (slot.committed?.offset ?? before) < before) this.context.noteRewind(slot.topic);
    }
    this.#openTransactions.delete(producerId);
  }

  #read(folded: FoldedRecord): GroupRecord | undefined {
    try {
      const key = folded.keyReader();
      const value = folded.valueReader();
      const record = key ? decodeGroupRecord(key, value) : undefined;
      if (key && !record) this.#foreign.apply(folded.key as Buffer, value !== null);
      return record;
    } catch (error) {
      const message = `${this.log.partition.name}: skipping records that cannot be read, the first at offset ${folded.offset}.`;
      if (!this.#hasWarned) this.context.machine.logger.warn(`${message} ${messageOf(error)}`);
      this.#hasWarned = true;
      return undefined;
    }
  }

  #applyOffset({ key, value }: GroupRecord & { kind: 'offset' }, recordOffset: number, producerId?: number): void {
    const group = this.groups.get(key.group);
    const known = group?.offsets.get(key.topic, key.partition);
    if (!this.#isLoading && (!value || value.offset < (known?.committed?.offset ?? Infinity)))
      this.context.noteRewind(key.topic);
    if (!value) {
      group?.offsets.delete(key.topic, key.partition);
      return;
    }
    const { offsets } = group ?? this.#ensure(key.group);
    // A spread here would take a quarter of a replay's time.
    const { offset, leaderEpoch, metadata, commitTimestamp, expireTimestamp, topicId, isMirrored } = value;
    const stored = {
      offset,
      leaderEpoch,
      metadata,
      commitTimestamp,
      expireTimestamp,
      topicId,
      isMirrored,
      recordOffset,
    };
    const slot = offsets.put(key.topic, key.partition, stored, producerId, known);
    if (producerId === undefined) return;
    this.#openTransactions.set(producerId, (this.#openTransactions.get(producerId) ?? new Map()).set(slot, offsets));
  }

  #applyClassic({ key, value }: GroupRecord & { kind: 'classic' }): void {
    if (!value) this.#disband(key.group, 'classic');
    // A running classic group is ahead of its record, which is only a checkpoint.
    else if (this.#isLoading) this.#replace(key.group, new ClassicGroup(key.group, this, value));
    // Only a downgrade stores members that no classic group has yet.
    else if (value.members.length > 0 && (this.groups.get(key.group)?.membership.isEmpty ?? true)) {
      this.#replace(key.group, new ClassicGroup(key.group, this, value)).resume();
    }
  }

  /** After compaction any of a group's records may come first, and a tombstone may find nothing to delete. */
  #applyConsumer(record: ConsumerRecord): void {
    const { groupId } = record.key;
    const membership = this.groups.get(groupId)?.membership;
    if (record.kind === 'epoch' && !record.value) this.#disband(groupId, 'consumer');
    else if (membership?.type === 'consumer') membership.apply(record);
    else if (record.value) this.#replace(groupId, new ConsumerGroup(groupId, this)).apply(record);
  }

  #applyShare(record: ShareRecord): void {
    const { groupId } = record.key;
    const membership = this.groups.get(groupId)?.membership;
    if (record.kind === 'shareEpoch' && !record.value) this.#disband(groupId, 'share');
    else if (membership?.type === 'share') membership.apply(record);
    else if (record.value) this.#replace(groupId, new ShareGroup(groupId, this)).apply(record);
  }

  #replace<M extends AnyGroup['membership']>(groupId: string, membership: M): M {
    const group = this.#ensure(groupId);
    // The classic members whose requests are waiting have a place in the group that follows.
    group.membership.stop(ErrorCode.REBALANCE_IN_PROGRESS);
    group.membership = membership;
    return membership;
  }

  /** Offsets outlive the members' records, as they must when a group changes its protocol. */
  #disband(groupId: string, type: AnyGroup['membership']['type']): void {
    const group = this.groups.get(groupId);
    if (group?.membership.type !== type) return;
    this.#replace(groupId, new ClassicGroup(groupId, this));
    if (!group.offsets.isEmpty) return;
    this.groups.delete(groupId);
    this.context.groupCount--;
  }
}
