// Who leads a partition, and who counts as in sync. Three kinds of replica may hold all that was committed:
//
//   in sync      It does. A broker's death never removes the last of them.
//   eligible     It does, since the high watermark has stood still from the moment that it left the ISR.
//   last known   It did, until it stopped uncleanly. When only these are left, the most complete log wins.
import type { PartitionImage } from '../partition.ts';

export const NO_LEADER = -1;

/** The leader epoch of a log's last record, or -1 if it has none, and the offset after that record. */
export type LogEnd = readonly [epoch: number, offset: number];

export interface ElectionRules {
  /**
   * An `active` broker may lead. A `leaving` one keeps only what no other can take. A `starting` one is loading logs.
   */
  stateOf(brokerId: number): 'active' | 'leaving' | 'starting' | 'down';
  /**
   * The log end that a broker has reported for a leaderless partition: null if offline, and undefined if unreported.
   */
  logEndOf(brokerId: number): LogEnd | null | undefined;
  readonly minInsyncReplicas: number;
  readonly allowsUnclean: boolean;
  /** Records are synced before they are committed, so a crash takes none from a replica that was in sync. */
  readonly isSynced?: boolean;
}

export type ElectionReason = 'in-sync' | 'eligible' | 'most-complete' | 'unclean';

export interface Election {
  readonly partition: PartitionImage;
  /** Why the new leader was chosen. This is absent if the leader stays, or there is none. */
  readonly reason?: ElectionReason;
}

export function without(ids: readonly number[] | undefined, others: readonly number[] | undefined): number[] {
  return ids?.filter((id) => !others?.includes(id)) ?? [];
}

/** Finishes a reassignment, drops inactive brokers from the ISR and elects a leader, as far as the brokers allow. */
export function settle(before: PartitionImage, rules: ElectionRules): Election {
  const isActive = (id: number): boolean => rules.stateOf(id) === 'active';
  const partition = finishReassignment(before, rules);
  const { leader, replicas, eligible } = partition;
  const isr = partition.isr.filter(isActive);
  if (isr.includes(leader)) return { partition: withIsr(partition, leader, isr, rules) };

  const elect = (chosen: number, members: readonly number[], reason: ElectionReason): Election => ({
    partition: withIsr(partition, chosen, members, rules),
    reason,
  });
  const inSync = replicas.find((id) => isr.includes(id));
  if (inSync !== undefined) return elect(inSync, isr, 'in-sync');
  if (partition.isr.includes(leader) && rules.stateOf(leader) === 'leaving') {
    return { partition: withIsr(partition, leader, [leader], rules) };
  }
  const spare = replicas.find((id) => eligible?.includes(id) && isActive(id));
  if (spare !== undefined) return elect(spare, [spare], 'eligible');

  const awaited = replicas.filter((id) => isActive(id) || rules.stateOf(id) === 'starting');
  const hasAllReports = awaited.every((id) => rules.logEndOf(id) !== undefined);
  if (hasAllReports && canRecover(partition, rules)) {
    const chosen = mostComplete({ replicas: agreeingReplicas(partition, rules) }, rules) as number;
    return elect(chosen, [chosen], 'most-complete');
  }
  const best = hasAllReports && rules.allowsUnclean ? mostComplete(partition, rules) : undefined;
  if (best !== undefined) return { partition: withSoleLeader(partition, best), reason: 'unclean' };
  return { partition: { ...partition, leader: NO_LEADER } };
}

/** Whether every replica that may hold committed records has reported its log, so that waiting would gain nothing. */
function canRecover({ isr, eligible, lastKnown }: PartitionImage, rules: ElectionRules): boolean {
  // If the logs that were in sync are gone, only an operator may accept a stale or empty one.
  if (isr.length > 0 || eligible?.length || !lastKnown?.length) return false;
  return lastKnown.every((id) => rules.stateOf(id) === 'active' && rules.logEndOf(id));
}

/**
 * The last known replicas, and the others whose logs go on from theirs. A later epoch alone does not show that: its
 * records may have been given up for those of an earlier epoch, which the next leader then committed. Where the last
 * known replicas may have lost their ends, a longer log is the better guess all the same.
 */
function agreeingReplicas(partition: PartitionImage, rules: ElectionRules): number[] {
  const known = partition.replicas.filter((id) => partition.lastKnown?.includes(id));
  const [epoch, offset] = rules.logEndOf(mostComplete({ replicas: known }, rules) as number) as LogEnd;
  return partition.replicas.filter((id) => {
    const [ownEpoch, ownOffset = 0] = rules.logEndOf(id) ?? [];
    // A log whose records have all been deleted has no epoch to compare with, and a log as long may have diverged.
    const mayHaveMore = (!rules.isSynced || epoch === -1) && ownOffset > offset;
    return known.includes(id) || ownEpoch === epoch || mayHaveMore;
  });
}

/** The replicas that may hold all that was committed. */
export function trustedOf({ isr, eligible = [], lastKnown = [] }: PartitionImage): number[] {
  return [...isr, ...eligible, ...lastKnown];
}

export function isTrusted(partition: PartitionImage, brokerId: number): boolean {
  return trustedOf(partition).includes(brokerId);
}

/** As in Kafka, the minimum is at most the number of replicas, not counting those that a reassignment is adding. */
export function neededInSync({ replicas, adding }: PartitionImage, minInsyncReplicas: number): number {
  return Math.min(minInsyncReplicas, Math.max(1, replicas.length - (adding?.length ?? 0)));
}

export function isUnderMinIsr(partition: PartitionImage, minInsyncReplicas: number): boolean {
  return partition.isr.length < neededInSync(partition, minInsyncReplicas);
}

/**
 * The log with the latest epoch, and then the highest end, holds all that was committed. Ties go to the preferred
 * replica.
 */
export function mostComplete({ replicas }: Pick<PartitionImage, 'replicas'>, rules: ElectionRules): number | undefined {
  const reportOf = (id: number): LogEnd => rules.logEndOf(id) ?? [-2, 0];
  // A log whose records have all been deleted has no epoch. They were committed, so no shorter log may outrank it.
  const deletedOffset = Math.max(...replicas.map(reportOf).map(([epoch, offset]) => (epoch === -1 ? offset : 0)));
  const endOf = (id: number): LogEnd => (reportOf(id)[1] < deletedOffset ? [-2, reportOf(id)[1]] : reportOf(id));
  return replicas
    .filter((id) => rules.stateOf(id) === 'active' && rules.logEndOf(id) !== null)
    .sort((a, b) => endOf(b)[0] - endOf(a)[0] || endOf(b)[1] - endOf(a)[1])[0];
}

/** The leader's log becomes the truth, and no other replica is known to match it. */
export function withSoleLeader(partition: PartitionImage, leader: number): PartitionImage {
  return { ...partition, leader, isr: [leader], eligible: undefined, lastKnown: undefined };
}

export function withIsr(
  partition: PartitionImage,
  leader: number,
  isr: readonly number[],
  rules: ElectionRules,
): PartitionImage {
  const commits = isr.length >= neededInSync(partition, rules.minInsyncReplicas);
  if (commits) return { ...partition, leader, isr, eligible: undefined, lastKnown: undefined };
  const eligible = without([...(partition.eligible ?? []), ...partition.isr], isr);
  return { ...partition, leader, isr, eligible, lastKnown: without(partition.lastKnown, isr) };
}

/**
 * How a starting broker finds a log. It is `unsure` after an unclean stop or with damage, and `missing` without its
 * end.
 */
export type LogState = 'whole' | 'unsure' | 'missing';

export function withLogState(partition: PartitionImage, brokerId: number, state: LogState): PartitionImage {
  const { replicas, isr, eligible = [], lastKnown = [] } = partition;
  // An only replica cannot be behind any other.
  if (state === 'whole' || replicas.length === 1) return partition;
  // The last trusted replica stays on the list, so that the partition recovers if the right directory comes back.
  const isLast = without(trustedOf(partition), [brokerId]).length === 0;
  const staysKnown = isTrusted(partition, brokerId) && (state === 'unsure' || isLast);
  const others = without(lastKnown, [brokerId]);
  return {
    ...partition,
    isr: without(isr, [brokerId]),
    eligible: without(eligible, [brokerId]),
    lastKnown: staysKnown ? [...others, brokerId] : others,
  };
}

/** Drops the old replicas once the new ones are in sync, unless that would shrink the ISR or leave it too small. */
function finishReassignment(partition: PartitionImage, rules: ElectionRules): PartitionImage {
  const { adding = [], removing = [] } = partition;
  if (adding.length + removing.length === 0) return partition;
  const incoming = without(adding, removing);
  const live = partition.isr.filter((id) => rules.stateOf(id) === 'active');
  const kept = without(live, removing);
  const wanted = Math.max(live.length - incoming.length, rules.minInsyncReplicas);
  const needed = Math.min(partition.replicas.length - removing.length, wanted);
  if (without(incoming, kept).length > 0 || kept.length < needed) return partition;
  return dropReplicas(partition, removing);
}

/** Ends a reassignment, one way or the other. */
export function dropReplicas(partition: PartitionImage, ids: readonly number[] | undefined): PartitionImage {
  return {
    ...partition,
    replicas: without(partition.replicas, ids),
    isr: without(partition.isr, ids),
    eligible: without(partition.eligible, ids),
    lastKnown: without(partition.lastKnown, ids),
    adding: undefined,
    removing: undefined,
  };
}
