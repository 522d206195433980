import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Marker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Fold, FoldedRecord } from '../runtime/fold.ts';
import { type InternalRecord, type InternalTopic, rejectFor } from '../runtime/internal-topic.ts';
import { ClassicGroup } from './classic/group.ts';
import { ConsumerGroup } from './consumer/group.ts';
import type { Host, Shared } from './host.ts';
import { GroupOffsets, type Slot } from './offsets.ts';
import { type Change, encodeChanges, type GroupRecord, readForeignKey, readGroupRecord } from './records.ts';

const MAX_GROUPS = 100_000;
const MAX_RECORDS_PER_PART = 1000;

export interface Group {
  readonly id: string;
  readonly offsets: GroupOffsets;
  /** One that only stores offsets is an empty classic group. */
  membership: ClassicGroup | ConsumerGroup;
  /** Whether Kafka left it as a kind of group that Klamm does not serve, such as one of the streams protocol. */
  isForeign(): boolean;
}

export interface Transaction {
  producerId: number;
  producerEpoch: number;
}

/** The groups of one partition of __consumer_offsets: the fold of its records. */
export class Shard implements Fold, Host {
  readonly shared: Shared;
  readonly partition: Partition;
  readonly groups = new Map<string, Group>();
  phase: 'loading' | 'serving' | 'stopped' = 'loading';
  /** The latest write, until it is committed. No client is told of any state before that. */
  uncommitted: Promise<void> | undefined;
  readonly #topic: InternalTopic;
  /** By producer id. */
  readonly #openTransactions = new Map<number, Map<Slot, GroupOffsets>>();
  /** By the id of a foreign group, its types of record whose latest is no tombstone. */
  readonly #foreignTypes = new Map<string, Set<number>>();
  #hasWarned = false;

  constructor(shared: Shared, topic: InternalTopic, partition: Partition) {
    this.shared = shared;
    this.#topic = topic;
    this.partition = partition;
  }

  async load(): Promise<void> {
    await this.#topic.follow(this.partition, this);
    this.#expectRunning();
    this.phase = 'serving';
    // A new leader has read records that may not be committed yet.
    const committed = this.partition.leaderState?.whenCommitted();
    if (committed) this.#await(committed.catch((error: unknown) => rejectFor(this.partition, error)));
    for (const { membership } of this.groups.values()) membership.resume();
  }

  stop(): void {
    this.phase = 'stopped';
    for (const { membership } of this.groups.values()) membership.stop();
    this.shared.groupCount -= this.groups.size;
    this.groups.clear();
  }

  #expectRunning(): void {
    if (this.phase === 'stopped') throw new ApiError(ErrorCode.NOT_COORDINATOR, `${this.partition.name} has stopped.`);
  }

  /** The group, which is made if there is none and there is room. */
  open(groupId: string): Group {
    this.#expectRunning();
    if (this.shared.groupCount < MAX_GROUPS || this.groups.has(groupId)) return this.#ensure(groupId);
    const message = `The broker has ${MAX_GROUPS} groups, the most. Delete some, or lower offsets.retention.minutes.`;
    throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
  }

  /** Throws GROUP_ID_NOT_FOUND if there is none. */
  expect(groupId: string): Group {
    const group = this.groups.get(groupId);
    if (group) return group;
    throw new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, `Group ${groupId} not found.`);
  }

  #ensure(id: string): Group {
    let group = this.groups.get(id);
    if (!group) {
      const isForeign = (): boolean => this.#foreignTypes.has(id);
      group = { id, offsets: new GroupOffsets(), membership: new ClassicGroup(id, this), isForeign };
      this.groups.set(id, group);
      this.shared.groupCount++;
    }
    return group;
  }

  write(changes: readonly Change[], transaction?: Transaction): void {
    this.#expectRunning();
    if (changes.length === 0) return;
    let records: InternalRecord[];
    try {
      records = encodeChanges(changes, this.shared.image.level);
    } catch (error) {
      throw error instanceof ApiError ? error : new ApiError(ErrorCode.INVALID_REQUEST, messageOf(error));
    }
    this.#await(this.#topic.append(this.partition, records, transaction));
  }

  #await(committed: Promise<void>): void {
    const forget = (): void => {
      if (this.uncommitted === committed) this.uncommitted = undefined;
    };
    this.uncommitted = committed;
    committed.then(forget, forget);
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
    // This cuts short a replay that the broker's stop would otherwise wait for.
    if (!this.partition.fold) this.#expectRunning();
    const producerId = header.attributes & Attribute.transactional ? header.producerId : undefined;
    for (const folded of records) {
      const record = this.#read(folded);
      if (!record) continue;
      if (record.kind === 'offset') this.#applyOffset(record, folded.offset, producerId);
      else if (record.kind === 'classic') this.#applyClassic(record);
      else this.#applyConsumer(record);
    }
  }

  applyMarker({ commits }: Marker, { producerId }: BatchHeader): void {
    for (const [slot, offsets] of this.#openTransactions.get(producerId) ?? []) {
      offsets.endTransaction(slot, producerId, commits);
    }
    this.#openTransactions.delete(producerId);
  }

  #read({ key, value, offset }: FoldedRecord): GroupRecord | undefined {
    try {
      const record = key ? readGroupRecord(key, value) : undefined;
      if (key && !record) this.#applyForeign(readForeignKey(key), value !== null);
      return record;
    } catch (error) {
      const message = `${this.partition.name}: skipping records that cannot be read, the first at offset ${offset}.`;
      if (!this.#hasWarned) this.shared.machine.logger.warn(`${message} ${messageOf(error)}`);
      this.#hasWarned = true;
      return undefined;
    }
  }

  #applyForeign({ type, groupId }: ReturnType<typeof readForeignKey>, isLive: boolean): void {
    const types = this.#foreignTypes.get(groupId) ?? new Set();
    if (isLive) this.#foreignTypes.set(groupId, types.add(type));
    else if (types.delete(type) && types.size === 0) this.#foreignTypes.delete(groupId);
  }

  #applyOffset({ key, value }: GroupRecord & { kind: 'offset' }, recordOffset: number, producerId?: number): void {
    if (!value) {
      this.groups.get(key.group)?.offsets.delete(key.topic, key.partition);
      return;
    }
    const { offsets } = this.#ensure(key.group);
    // A spread here would take a quarter of a replay's time.
    const { offset, leaderEpoch, metadata, commitTimestamp, expireTimestamp, topicId } = value;
    const stored = { offset, leaderEpoch, metadata, commitTimestamp, expireTimestamp, topicId, recordOffset };
    const slot = offsets.put(key.topic, key.partition, stored, producerId);
    if (producerId === undefined) return;
    this.#openTransactions.set(producerId, (this.#openTransactions.get(producerId) ?? new Map()).set(slot, offsets));
  }

  #applyClassic({ key, value }: GroupRecord & { kind: 'classic' }): void {
    if (!value) this.#disband(key.group, 'classic');
    // A running classic group is ahead of its record, which is only a checkpoint.
    else if (this.phase === 'loading') this.#replace(key.group, new ClassicGroup(key.group, this, value));
  }

  /** After compaction any of a group's records may come first, and a tombstone may find nothing to delete. */
  #applyConsumer(record: Exclude<GroupRecord, { kind: 'offset' | 'classic' }>): void {
    const { groupId } = record.key;
    const membership = this.groups.get(groupId)?.membership;
    if (record.kind === 'epoch' && !record.value) this.#disband(groupId, 'consumer');
    else if (membership?.type === 'consumer') membership.apply(record);
    else if (record.value) this.#replace(groupId, new ConsumerGroup(groupId, this)).apply(record);
  }

  #replace<M extends Group['membership']>(groupId: string, membership: M): M {
    const group = this.#ensure(groupId);
    group.membership.stop();
    group.membership = membership;
    return membership;
  }

  /** Offsets outlive the members' records, as they must when a group changes its protocol. */
  #disband(groupId: string, type: Group['membership']['type']): void {
    const group = this.groups.get(groupId);
    if (group?.membership.type !== type) return;
    this.#replace(groupId, new ClassicGroup(groupId, this));
    if (!group.offsets.isEmpty) return;
    this.groups.delete(groupId);
    this.shared.groupCount--;
  }
}
