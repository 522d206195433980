import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { partitionRecord } from '../partition.ts';
import type { MetadataRecord } from '../records.ts';

/** Kafka's limit on the partitions, and on the records, of one request. */
export const MAX_RECORDS_PER_REQUEST = 10_000;

/** Where new partitions can go: on one node, in one of its log directories. */
export interface Placement {
  nodeId: number;
  /** Undefined if every directory is cordoned. */
  nextDirectoryId(): Uuid | undefined;
}

export function badAssignment(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message);
}

/** Checks the replicas that a client chose for a partition. */
export function checkAssignment(brokerIds: readonly number[], { nodeId }: Placement): void {
  const includes = (what: string): ApiError => badAssignment(`The manual partition assignment includes ${what}.`);
  if (brokerIds.length === 0) throw includes('an empty replica list');
  for (const [index, id] of brokerIds.toSorted((a, b) => a - b).entries()) {
    if (id !== nodeId) throw includes(`broker ${id}, but no such broker is registered`);
    if (index > 0) throw includes(`the broker ${id} more than once`);
  }
}

export function checkReplicationFactor(factor: number): void {
  if (factor !== 1) throw tooFewBrokers(factor);
}

function tooFewBrokers(factor: number): ApiError {
  return new ApiError(
    ErrorCode.INVALID_REPLICATION_FACTOR,
    `Unable to replicate the partition ${factor} time(s): The target replication factor of ${factor} cannot be ` +
      'reached because only 1 broker(s) are registered or some brokers have all their log directories cordoned.',
  );
}

/** The records of a topic's partitions from `first` up to, but without, `end`. */
export function newPartitions(topicId: Uuid, first: number, end: number, placement: Placement): MetadataRecord[] {
  const replicas = [placement.nodeId];
  const fresh = { leader: placement.nodeId, leaderEpoch: 0, partitionEpoch: 0, replicas, isr: replicas };
  return Array.from({ length: end - first }, (_, index) => {
    const directoryId = placement.nextDirectoryId();
    if (directoryId === undefined) throw tooFewBrokers(1);
    return partitionRecord(topicId, first + index, { ...fresh, directories: [directoryId] });
  });
}
