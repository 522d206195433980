// The coordinators' logs are restored like any other, and then get the records that fit them to a new cluster: no
// transaction is under way, no group has members, and no group is beyond the end of a log.

import { GroupOffsets, type Slot } from '../../coordinator/group/offsets.ts';
import { type Change, encodeChanges, type GroupRecord, readGroupRecord } from '../../coordinator/group/records.ts';
import type { Fold, FoldedRecord } from '../../coordinator/runtime/fold.ts';
import type { CoordinatorRecord } from '../../coordinator/runtime/shard-log.ts';
import { applyStateRecord, type StoredState, snapshotRecord } from '../../coordinator/share/records.ts';
import { LAST_EPOCH } from '../../coordinator/transaction/rules.ts';
import {
  BUMPING,
  decodeKey,
  decodeValue,
  encodeKey,
  encodeValue,
  isUnfinished,
  NO_PARTITIONS,
  NONE,
  type Transaction,
} from '../../coordinator/transaction/transaction.ts';
import { maxOf } from '../../platform/lists.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import type { Marker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';

/** A commit whose markers were being written at the moment. */
interface Ending {
  readonly transaction: Transaction;
  completedMs: number;
}

/** One partition of __transaction_state. It is always restored whole, so that its epochs are the latest. */
export class TransactionHistory implements Fold {
  readonly latest = new Map<string, Transaction>();
  readonly ending = new Map<string, Ending>();
  readonly #timeMs: number;

  constructor(timeMs: number) {
    this.#timeMs = timeMs;
  }

  applyRecords(records: FoldedRecord[]): void {
    for (const { key, value } of records) {
      const id = key ? decodeKey(key) : undefined;
      if (id === undefined) continue;
      const transaction = value && decodeValue(value);
      if (!transaction) {
        this.latest.delete(id);
        continue;
      }
      this.latest.set(id, transaction);
      const ending = this.ending.get(id);
      if (transaction.updatedMs > this.#timeMs) {
        if (ending) ending.completedMs = Math.min(ending.completedMs, transaction.updatedMs);
      } else if (transaction.state === 'PrepareCommit') this.ending.set(id, { transaction, completedMs: Infinity });
      else this.ending.delete(id);
    }
  }

  /** The commits that were decided in time, and whose markers the cut may lack. */
  get prepared(): Transaction[] {
    return [...this.latest.values()].filter((each) => each.state === 'PrepareCommit' && each.updatedMs <= this.#timeMs);
  }

  /** Fences the producers of whose work a part is left out. */
  corrections(level: number, nowMs: number): CoordinatorRecord[] {
    return [...this.latest].flatMap(([id, transaction]) => {
      if (!isUnfinished(transaction) && transaction.updatedMs <= this.#timeMs) return [];
      const producerEpoch = transaction.producerEpoch + 1;
      const idle = { state: 'Empty', partitions: NO_PARTITIONS, startedMs: NONE, retryEpoch: NONE } as const;
      const next = { ...transaction, ...idle, producerEpoch, updatedMs: nowMs };
      return { key: encodeKey(id), value: producerEpoch > LAST_EPOCH ? null : encodeValue(next, level) };
    });
  }
}

/**
 * This release stamps each of a transaction's markers with the time of the decision. Kafka and earlier releases stamp
 * each as they write it, so theirs can lie on both sides of the moment.
 */
export function markersInTime(histories: readonly TransactionHistory[], timeMs: number) {
  const all = histories.flatMap(({ ending }) => [...ending.values()]);
  const byProducer = new Map(all.map((each) => [each.transaction.producerId, each]));
  return ({ maxTimestamp, producerId, producerEpoch }: BatchHeader): boolean => {
    if (maxTimestamp <= timeMs) return true;
    const ending = byProducer.get(producerId);
    if (!ending) return false;
    const { transaction, completedMs } = ending;
    return transaction.protocol >= BUMPING ? producerEpoch === transaction.producerEpoch : maxTimestamp < completedMs;
  };
}

/** How far a group has read in a partition. Older records lack the topic's id, and a share group's lack its name. */
export interface Position {
  readonly groupId: string;
  readonly topic: string | undefined;
  readonly topicId: Uuid | undefined;
  readonly partition: number;
  readonly offset: number;
}

/** Gives the end of the restored log that a position lies in, or Infinity if there is none. */
export type EndOf = (position: Position) => number;

/** What one partition of __consumer_offsets or __share_group_state says of groups. */
export interface GroupHistory<Self> extends Fold {
  positions(): Position[];
  /** Takes from an earlier state the positions that this one lacks, and gives them. */
  fillFrom(earlier: Self): Position[];
  corrections(endOf: EndOf, level: number, nowMs: number): CoordinatorRecord[];
}

/** Kafka replays a member's tombstones only in this order. */
const MEMBER_KINDS: readonly GroupRecord['kind'][] = [
  'currentAssignment',
  'target',
  'member',
  'shareAssignment',
  'shareTarget',
  'shareMember',
];

export function readableRecord(key: Buffer | null, value: Buffer | null): GroupRecord | undefined {
  try {
    return key ? readGroupRecord(key, value) : undefined;
  } catch {
    // The coordinator skips such a record too, and warns of it.
    return undefined;
  }
}

function positionOf(groupId: string, { topic, partition, committed }: Slot): Position {
  const topicId = committed?.topicId === ZERO_UUID ? undefined : committed?.topicId;
  return { groupId, topic, topicId, partition, offset: committed?.offset ?? -1 };
}

export class OffsetHistory implements GroupHistory<OffsetHistory> {
  readonly #offsets = new Map<string, GroupOffsets>();
  readonly #pending = new Map<number, Map<Slot, GroupOffsets>>();
  readonly #members = new Map<string, GroupRecord>();
  readonly #filled = new Set<Slot>();

  #offsetsOf(groupId: string): GroupOffsets {
    const offsets = this.#offsets.get(groupId) ?? new GroupOffsets();
    this.#offsets.set(groupId, offsets);
    return offsets;
  }

  applyRecords(records: FoldedRecord[], { attributes, producerId }: BatchHeader): void {
    const pendingId = attributes & Attribute.transactional ? producerId : undefined;
    for (const { key, value, offset: recordOffset } of records) {
      const record = readableRecord(key, value);
      if (record?.kind === 'offset') {
        const [{ topic, partition }, offsets] = [record.key, this.#offsetsOf(record.key.group)];
        const slot = record.value && offsets.put(topic, partition, { ...record.value, recordOffset }, pendingId);
        if (!slot) offsets.delete(topic, partition);
        else if (pendingId !== undefined)
          this.#pending.set(pendingId, (this.#pending.get(pendingId) ?? new Map()).set(slot, offsets));
      } else if (key && record && (record.kind === 'classic' || MEMBER_KINDS.includes(record.kind))) {
        if (record.value) this.#members.set(key.toString('latin1'), record);
        else this.#members.delete(key.toString('latin1'));
      }
    }
  }

  applyMarker({ commits }: Marker, { producerId }: BatchHeader): void {
    for (const [slot, offsets] of this.#pending.get(producerId) ?? [])
      offsets.endTransaction(slot, producerId, commits);
    this.#pending.delete(producerId);
  }

  #slots(): [groupId: string, Slot][] {
    return [...this.#offsets].flatMap(([id, offsets]) => offsets.slots().map((slot): [string, Slot] => [id, slot]));
  }

  positions(): Position[] {
    return this.#slots().map(([groupId, slot]) => positionOf(groupId, slot));
  }

  has(groupId: string, topic: string, partition: number): boolean {
    return this.#offsets.get(groupId)?.get(topic, partition) !== undefined;
  }

  fillFrom(earlier: OffsetHistory): Position[] {
    return earlier.#slots().flatMap(([groupId, { topic, partition, committed }]) => {
      if (!committed || this.has(groupId, topic, partition)) return [];
      const slot = this.#offsetsOf(groupId).put(topic, partition, committed, undefined);
      this.#filled.add(slot);
      return positionOf(groupId, slot);
    });
  }

  corrections(endOf: EndOf, level: number, nowMs: number): CoordinatorRecord[] {
    const changes: Change[] = [];
    for (const [group, slot] of this.#slots()) {
      const [{ topic, partition, committed }, endOffset] = [slot, endOf(positionOf(group, slot))];
      if (!committed || (committed.offset <= endOffset && !this.#filled.has(slot))) continue;
      const value = committed.offset <= endOffset ? committed : { ...committed, offset: endOffset, leaderEpoch: -1 };
      changes.push({ kind: 'offset', key: { group, topic, partition }, value });
    }
    // New consumers would otherwise wait for the old members' sessions to end.
    const rankOf = ({ kind }: GroupRecord): number => MEMBER_KINDS.indexOf(kind);
    for (const record of [...this.#members.values()].sort((a, b) => rankOf(a) - rankOf(b))) {
      if (record.kind !== 'classic') changes.push({ ...record, value: null });
      else if (record.value?.members.length) {
        const { protocolType, generation } = record.value;
        const empty = { protocol: null, leader: null, members: [], currentStateTimestamp: nowMs };
        changes.push({ ...record, value: { protocolType, generation: generation + 1, ...empty } });
      }
    }
    return changes.flatMap((change) => encodeChanges([change], level));
  }
}

function sharePositionOf({ key, state }: StoredState): Position {
  const offset = maxOf(state.stateBatches, ({ lastOffset }) => lastOffset + 1, state.startOffset);
  return { ...key, topic: undefined, offset };
}

export class ShareHistory implements GroupHistory<ShareHistory> {
  readonly #states = new Map<string, StoredState>();
  readonly #filled = new Set<StoredState>();

  applyRecords(records: FoldedRecord[]): void {
    for (const record of records) applyStateRecord(this.#states, record);
  }

  positions(): Position[] {
    return [...this.#states.values()].map(sharePositionOf);
  }

  fillFrom(earlier: ShareHistory): Position[] {
    return [...earlier.#states].flatMap(([text, stored]) => {
      if (this.#states.has(text)) return [];
      this.#states.set(text, stored);
      this.#filled.add(stored);
      return sharePositionOf(stored);
    });
  }

  corrections(endOf: EndOf): CoordinatorRecord[] {
    return [...this.#states.values()].flatMap((stored) => {
      const [{ key, state }, position] = [stored, sharePositionOf(stored)];
      const endOffset = endOf(position);
      if (position.offset <= endOffset && !this.#filled.has(stored)) return [];
      const stateBatches = state.stateBatches
        .filter(({ firstOffset }) => firstOffset < endOffset)
        .map((batch) => ({ ...batch, lastOffset: Math.min(batch.lastOffset, endOffset - 1) }));
      const changes = { stateBatches, startOffset: Math.min(state.startOffset, endOffset), deliveryCompleteCount: -1 };
      return snapshotRecord(key, { ...state, ...changes, snapshotEpoch: state.snapshotEpoch + 1 });
    });
  }
}
