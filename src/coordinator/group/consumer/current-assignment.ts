// A member moves to its target in two steps. It first gives up what is no longer its own, and stays in its epoch until
// it says that it has. It then enters the target's epoch, and takes each new partition once nobody else holds it.
import type { ValueOf } from '../records.ts';
import { byTopic, hasSameKeys, keyOf, type PartitionKey } from './partitions.ts';

/** These are the numbers that a record stores. */
export const MemberState = { stable: 0, unrevoked: 1, unreleased: 2 } as const;

/** Each partition maps to the epoch in which the member was given it. */
type Held = ReadonlyMap<PartitionKey, number>;

/** The partitions that a member may be reading. No partition is in the current assignments of two members. */
export interface CurrentAssignment {
  readonly epoch: number;
  readonly previousEpoch: number;
  readonly state: number;
  readonly assigned: Held;
  /** The member has been told to give these up, and has not confirmed that it has. */
  readonly revoking: Held;
}

export const NONE: Held = new Map();
export const NO_ASSIGNMENT: CurrentAssignment = {
  epoch: 0,
  previousEpoch: -1,
  state: MemberState.stable,
  assigned: NONE,
  revoking: NONE,
};

export interface Goal {
  epoch: number;
  partitions: ReadonlySet<PartitionKey>;
  /** The partitions that the member says it reads, or undefined if it does not say. */
  reported: ReadonlySet<PartitionKey> | undefined;
  isHeld(partition: PartitionKey): boolean;
}

/** The next step towards the goal, or the same object if none can be taken. */
export function reconcile(current: CurrentAssignment, goal: Goal): CurrentAssignment {
  if (current.state === MemberState.stable && current.epoch === goal.epoch) return current;
  const mayRead = (held: Held): boolean => [...held.keys()].some((key) => goal.reported?.has(key) ?? true);
  if (mayRead(current.revoking)) return current;

  const assigned = new Map([...current.assigned].filter(([key]) => goal.partitions.has(key)));
  const revoking = new Map([...current.assigned].filter(([key]) => !goal.partitions.has(key)));
  const previousEpoch = current.epoch;
  if (mayRead(revoking))
    return { epoch: current.epoch, previousEpoch, state: MemberState.unrevoked, assigned, revoking };

  for (const key of goal.partitions) {
    if (!assigned.has(key) && (current.revoking.has(key) || !goal.isHeld(key))) assigned.set(key, goal.epoch);
  }
  const state = assigned.size === goal.partitions.size ? MemberState.stable : MemberState.unreleased;
  const isSame = goal.epoch === current.epoch && state === current.state && hasSameKeys(assigned, current.assigned);
  return isSame ? current : { epoch: goal.epoch, previousEpoch, state, assigned, revoking: NONE };
}

export function currentAssignmentOf(stored: ValueOf<'currentAssignment'>): CurrentAssignment {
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
    state: stored.state,
    assigned: held(stored.assignedPartitions),
    revoking: held(stored.partitionsPendingRevocation),
  };
}

export function storedAssignment({
  epoch,
  previousEpoch,
  state,
  assigned,
  revoking,
}: CurrentAssignment): ValueOf<'currentAssignment'> {
  const stored = (held: Held) =>
    byTopic(held.keys()).map(({ topicId, partitions }) => ({
      topicId,
      partitions,
      assignmentEpochs: partitions.map((partition) => held.get(keyOf(topicId, partition)) ?? 0),
    }));
  return {
    memberEpoch: epoch,
    previousMemberEpoch: previousEpoch,
    state,
    assignedPartitions: stored(assigned),
    partitionsPendingRevocation: stored(revoking),
  };
}
