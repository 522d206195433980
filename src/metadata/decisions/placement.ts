import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { type BrokerImage, isActive } from '../brokers.ts';
import { partitionRecord } from '../partition.ts';
import type { MetadataRecord } from '../records.ts';
import type { Spread } from './spread.ts';

/** Kafka's limit on the partitions, and on the records, of one request. */
export const MAX_RECORDS_PER_REQUEST = 10_000;

/** Where new partitions can go: on one node, in one of its log directories, or on a cluster's brokers. */
export interface Placement {
  nodeId: number;
  /**
   * Asked once for each partition. Undefined if every directory is cordoned. In a cluster, each broker picks its own.
   */
  nextDirectoryId(): Uuid | undefined;
  cluster?: { readonly brokers: ReadonlyMap<number, BrokerImage>; spread(): Spread };
}

export function badAssignment(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message);
}

/** Checks the replicas that a client chose for a partition. */
export function checkAssignment(brokerIds: readonly number[], { nodeId, cluster }: Placement): void {
  const includes = (what: string): ApiError => badAssignment(`The manual partition assignment includes ${what}.`);
  if (brokerIds.length === 0) throw includes('an empty replica list');
  const sorted = brokerIds.toSorted((a, b) => a - b);
  for (const [index, id] of sorted.entries()) {
    if (!(cluster?.brokers.has(id) ?? id === nodeId)) throw includes(`broker ${id}, but no such broker is registered`);
    if (id === sorted[index - 1]) throw includes(`the broker ${id} more than once`);
  }
}

/** The same for a new partition, which needs a leader, and as many replicas as its topic's others have. */
export function checkNewAssignment(brokerIds: readonly number[], factor: number, placement: Placement): void {
  checkAssignment(brokerIds, placement);
  if (brokerIds.length !== factor) {
    throw badAssignment(
      `The manual partition assignment includes a partition with ${brokerIds.length} replica(s), but this is not consistent with previous partitions, which have ${factor} replica(s).`,
    );
  }
  const brokers = placement.cluster?.brokers;
  if (!brokers || brokerIds.some((id) => isActive(brokers.get(id)))) return;
  throw badAssignment('All brokers specified in the manual partition assignment are fenced or in controlled shutdown.');
}

function unreachable(factor: number, cause: string): ApiError {
  return new ApiError(
    ErrorCode.INVALID_REPLICATION_FACTOR,
    `Unable to replicate the partition ${factor} time(s): ${cause}`,
  );
}

function tooFewBrokers(factor: number, count: number, advice = ''): ApiError {
  return unreachable(
    factor,
    `The target replication factor of ${factor} cannot be reached because only ${count} broker(s) are registered or some brokers have all their log directories cordoned.${advice}`,
  );
}

/**
 * The replicas of `count` new partitions. `factorConfig` names the broker config that the factor comes from, if any.
 */
export function chooseReplicas(
  count: number,
  factor: number,
  { nodeId, cluster }: Placement,
  factorConfig?: string,
): number[][] {
  const spread = cluster?.spread();
  const brokerCount = spread?.brokerCount ?? 1;
  if (factor > brokerCount) {
    const advice = cluster && factorConfig && ` Start more brokers, or set a lower ${factorConfig} on every broker.`;
    throw tooFewBrokers(factor, brokerCount, advice);
  }
  if (!spread) return new Array(count).fill([nodeId]);
  if (!spread.hasActiveBroker) throw unreachable(factor, 'All brokers are currently fenced.');
  return spread.place(count, factor);
}

/** The records of a topic's partitions from `first` on. */
export function newPartitions(
  topicId: Uuid,
  first: number,
  assignments: readonly (readonly number[])[],
  { cluster, nextDirectoryId }: Placement,
): MetadataRecord[] {
  return assignments.map((replicas, index) => {
    const directoryId = nextDirectoryId();
    if (directoryId === undefined) throw tooFewBrokers(1, 1);
    const isr = cluster ? replicas.filter((id) => isActive(cluster.brokers.get(id))) : replicas;
    const directories = cluster ? replicas.map(() => ZERO_UUID) : [directoryId];
    const fresh = { leader: isr[0] as number, leaderEpoch: 0, partitionEpoch: 0, replicas, isr, directories };
    return partitionRecord(topicId, first + index, fresh);
  });
}
