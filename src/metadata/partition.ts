import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import type { RecordOf } from './records.ts';

export interface PartitionImage {
  readonly leader: number;
  readonly leaderEpoch: number;
  readonly partitionEpoch: number;
  readonly replicas: readonly number[];
  readonly isr: readonly number[];
  /** One for each replica. A hint only: it is the zero id in metadata from before Kafka 3.7. */
  readonly directories: readonly Uuid[];
}

const LEADER_UNCHANGED = -2;

export function partitionOf(record: RecordOf<'Partition'>): PartitionImage {
  const { leader, leaderEpoch, partitionEpoch, replicas, isr } = record;
  return { leader, leaderEpoch, partitionEpoch, replicas, isr, directories: oneEach(replicas, record.directories) };
}

/** A change carries no epochs: it raises the partition's, and the leader's if it names a leader, even the same one. */
export function changedPartition(before: PartitionImage, change: RecordOf<'PartitionChange'>): PartitionImage {
  const namesLeader = change.leader !== LEADER_UNCHANGED;
  const replicas = change.replicas ?? before.replicas;
  return {
    leader: namesLeader ? change.leader : before.leader,
    leaderEpoch: before.leaderEpoch + (namesLeader ? 1 : 0),
    partitionEpoch: before.partitionEpoch + 1,
    replicas,
    isr: change.isr ?? before.isr,
    directories: oneEach(replicas, change.directories ?? before.directories),
  };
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
    removingReplicas: [],
    addingReplicas: [],
    leader: partition.leader,
    leaderRecoveryState: 0,
    leaderEpoch: partition.leaderEpoch,
    partitionEpoch: partition.partitionEpoch,
    directories: [...partition.directories],
    eligibleLeaderReplicas: null,
    lastKnownElr: null,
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
