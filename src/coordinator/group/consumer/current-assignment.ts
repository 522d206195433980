// A member moves to its target in two steps. It first gives up what is no longer its own, and stays in its epoch until
// it says that it has. It then enters the target's epoch, and takes each new partition once nobody else holds it.
import type { ValueOf } from '../records.ts';
import { byTopic, hasSameKeys, keyOf, type PartitionKey } from './partitions.ts';

/** As stored. */
export const Progress = { settled: 0, revoking: 1, awaitingOthers: 2 } as const;

/** With the epoch in which the member was given each. */
type Held = ReadonlyMap<PartitionKey, number>;

/** What a member may be reading. No partition is in two members' holdings. */
export interface CurrentAssignment {
  readonly epoch: number;
  readonly previousEpoch: number;
  readonly progress: number;
  readonly assigned: Held;
  /** It has been told to give these up, and has not said that it has. */
  readonly revoking: Held;
}

export const NONE: Held = new Map();
export const NO_ASSIGNMENT: CurrentAssignment = {
  epoch: 0,
  previousEpoch: -1,
  progress: Progress.settled,
  assigned: NONE,
  revoking: NONE,
};

export interface Goal {
  epoch: number;
  partitions: ReadonlySet<PartitionKey>;
  /** What the member says that it reads. Undefined if it does not say. */
  reported: ReadonlySet<PartitionKey> | undefined;
  isHeld(partition: PartitionKey): boolean;
}

/** The next step towards the goal, or the same object if none can be taken. */
export function reconcile(holding: CurrentAssignment, goal: Goal): CurrentAssignment {
  if (holding.progress === Progress.settled && holding.epoch === goal.epoch) return holding;
  const mayRead = (held: Held): boolean => [...held.keys()].some((key) => goal.reported?.has(key) ?? true);
  if (mayRead(holding.revoking)) return holding;

  const assigned = new Map([...holding.assigned].filter(([key]) => goal.partitions.has(key)));
  const revoking = new Map([...holding.assigned].filter(([key]) => !goal.partitions.has(key)));
  const previousEpoch = holding.epoch;
  if (mayRead(revoking))
    return { epoch: holding.epoch, previousEpoch, progress: Progress.revoking, assigned, revoking };

  for (const key of goal.partitions) {
    if (!assigned.has(key) && (holding.revoking.has(key) || !goal.isHeld(key))) assigned.set(key, goal.epoch);
  }
  const progress = assigned.size === goal.partitions.size ? Progress.settled : Progress.awaitingOthers;
  const isSame =
    goal.epoch === holding.epoch && progress === holding.progress && hasSameKeys(assigned, holding.assigned);
  return isSame ? holding : { epoch: goal.epoch, previousEpoch, progress, assigned, revoking: NONE };
}

export function currentAssignmentOf(stored: ValueOf<'holding'>): CurrentAssignment {
  const held = (topics: typeof stored.assignedPartitions): Held => {
    const entries = topics.flatMap(({ topicId, partitions, assignmentEpochs }) =>
      partitions.map((partition, at): [PartitionKey, number] => [
        keyOf(topicId, partition),
        assignmentEpochs?.[at] ?? Math.max(0, stored.memberEpoch),
      ]),
    );
    return entries.length > 0 ? new Map(entries) : NONE;
  };
  return {
    epoch: stored.memberEpoch,
    previousEpoch: stored.previousMemberEpoch,
    progress: stored.state,
    assigned: held(stored.assignedPartitions),
    revoking: held(stored.partitionsPendingRevocation),
  };
}

export function storedAssignment({
  epoch,
  previousEpoch,
  progress,
  assigned,
  revoking,
}: CurrentAssignment): ValueOf<'holding'> {
  const stored = (held: Held) =>
    byTopic(held.keys()).map(({ topicId, partitions }) => ({
      topicId,
      partitions,
      assignmentEpochs: partitions.map((partition) => held.get(keyOf(topicId, partition)) ?? 0),
    }));
  return {
    memberEpoch: epoch,
    previousMemberEpoch: previousEpoch,
    state: progress,
    assignedPartitions: stored(assigned),
    partitionsPendingRevocation: stored(revoking),
  };
}
