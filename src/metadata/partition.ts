import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import type { RecordOf } from './records.ts';

export interface PartitionImage {
  readonly leader: number;
  readonly leaderEpoch: number;
  readonly partitionEpoch: number;
  readonly replicas: readonly number[];
  readonly isr: readonly number[];
  /** Each replica's log directory. It is only a hint, and is the zero id in metadata from before Kafka 3.7. */
  readonly directories: readonly Uuid[];
  /** During a reassignment, `replicas` includes both of these. Like the lists below, each is undefined if empty. */
  readonly adding?: Ids;
  readonly removing?: Ids;
  /**
   * These left the ISR as it fell below `min.insync.replicas`, which stops the high watermark, so they lack nothing.
   */
  readonly eligible?: Ids;
  /** These were in sync or eligible until they stopped uncleanly, so each may have lost the end of its log. */
  readonly lastKnown?: Ids;
}

type Ids = readonly number[] | undefined;

export const LEADER_UNCHANGED = -2;

/**
 * Names the invariant that a partition breaks, by itself or as the successor of `before`. The controller checks what
 * it is about to store, and a broker what it is about to act on. Reading the metadata log checks nothing.
 */
export function brokenInvariantOf(partition: PartitionImage, before = partition): string | undefined {
  const { leader, leaderEpoch, partitionEpoch, replicas, isr } = partition;
  if (leader >= 0 && !isr.includes(leader)) return 'the leader must be in the ISR';
  if (!isr.every((id, at) => replicas.includes(id) && isr.indexOf(id) === at))
    return 'the ISR must be a set of replicas';
  if (leaderEpoch < before.leaderEpoch) return 'the leader epoch must not fall';
  if (partitionEpoch < before.partitionEpoch) return 'the partition epoch must not fall';
  if (leader !== before.leader && leaderEpoch === before.leaderEpoch) return 'a new leader must have a new epoch';
  return undefined;
}

export function partitionOf(record: RecordOf<'Partition'>): PartitionImage {
  const { leader, leaderEpoch, partitionEpoch, replicas, isr } = record;
  return {
    leader,
    leaderEpoch,
    partitionEpoch,
    replicas: shared(replicas),
    isr: shared(isr),
    directories: oneEach(replicas, record.directories),
    adding: unlessEmpty(record.addingReplicas),
    removing: unlessEmpty(record.removingReplicas),
    eligible: outside(isr, record.eligibleLeaderReplicas),
    lastKnown: outside(isr, record.lastKnownElr),
  };
}

/** A change carries no epochs: it raises the partition's, and the leader's if it names a leader, even the same one. */
export function changedPartition(before: PartitionImage, change: RecordOf<'PartitionChange'>): PartitionImage {
  const namesLeader = change.leader !== LEADER_UNCHANGED;
  const replicas = change.replicas ?? before.replicas;
  const isr = change.isr ?? before.isr;
  return {
    leader: namesLeader ? change.leader : before.leader,
    leaderEpoch: before.leaderEpoch + (namesLeader ? 1 : 0),
    partitionEpoch: before.partitionEpoch + 1,
    replicas: shared(replicas),
    isr: shared(isr),
    directories: oneEach(replicas, change.directories ?? before.directories),
    adding: unlessEmpty(change.addingReplicas ?? before.adding),
    removing: unlessEmpty(change.removingReplicas ?? before.removing),
    eligible: outside(isr, change.eligibleLeaderReplicas ?? before.eligible),
    lastKnown: outside(isr, change.lastKnownElr ?? before.lastKnown),
  };
}

export function isSameList(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((id, at) => id === b[at]);
}

let lastIds: readonly number[] = [];

/** An ISR mostly equals its replicas, and a single node's lists are all equal, so a run of equal lists is one array. */
function shared(ids: readonly number[]): readonly number[] {
  if (!isSameList(ids, lastIds)) lastIds = ids;
  return lastIds;
}

function unlessEmpty(ids: Ids): Ids {
  return ids?.length ? ids : undefined;
}

function outside(isr: readonly number[], ids: Ids | null): Ids {
  return unlessEmpty(ids?.filter((id) => !isr.includes(id)));
}

function oneEach(replicas: readonly number[], directories: readonly Uuid[]): Uuid[] {
  return replicas.map((_, index) => directories[index] ?? ZERO_UUID);
}

export function partitionRecord(topicId: Uuid, partitionId: number, partition: PartitionImage): RecordOf<'Partition'> {
  return {
    type: 'Partition',
    partitionId,
    topicId,
    replicas: [...partition.replicas],
    isr: [...partition.isr],
    removingReplicas: [...(partition.removing ?? [])],
    addingReplicas: [...(partition.adding ?? [])],
    leader: partition.leader,
    leaderRecoveryState: 0,
    leaderEpoch: partition.leaderEpoch,
    partitionEpoch: partition.partitionEpoch,
    directories: [...partition.directories],
    eligibleLeaderReplicas: partition.eligible ? [...partition.eligible] : null,
    lastKnownElr: partition.lastKnown ? [...partition.lastKnown] : null,
  };
}

/** Says which directory holds a single node's replica. The leader and its epoch stay. */
export function directoryRecord(topicId: Uuid, partitionId: number, directoryId: Uuid): RecordOf<'PartitionChange'> {
  return { ...soleLeaderRecord(topicId, partitionId, LEADER_UNCHANGED), isr: null, directories: [directoryId] };
}

/** Makes a node the leader and the only replica in sync, under new epochs. */
export function soleLeaderRecord(topicId: Uuid, partitionId: number, nodeId: number): RecordOf<'PartitionChange'> {
  return {
    type: 'PartitionChange',
    partitionId,
    topicId,
    isr: [nodeId],
    leader: nodeId,
    replicas: null,
    removingReplicas: null,
    addingReplicas: null,
    leaderRecoveryState: -1,
    directories: null,
    eligibleLeaderReplicas: null,
    lastKnownElr: null,
  };
}
