// A marker ends a transaction in one partition. The coordinator sends it to the partition's leader, which writes it.

import { messageOf } from '../../platform/errors.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { WriteStampedMarkers } from '../../protocol/own-transaction-fields.ts';
import { buildMarker, type Marker } from '../../record/control.ts';
import { At, Attribute, writeChecksum } from '../../record/header.ts';
import { appendOwn, type Partition } from '../../replication/partition.ts';
import { type CoordinatorParts, peersOf } from '../runtime/internal-topic.ts';
import { BUMPING, byTopic, findPartition, type ProducerIdentity, partitionImageOf } from './transaction.ts';
import { overtakeVerifications } from './verification.ts';

const VERSION = 2;
/** How often a leader that has not responded is checked for still being the leader. */
const LEADER_CHECK_MS = 100;

export interface TransactionMarker extends Marker, ProducerIdentity {
  protocol: number;
  /** The coordinator's time of the decision. With it in each marker, a restore to a moment keeps transactions whole. */
  decidedMs?: number;
  /**
   * No other broker can be the coordinator, so a later coordinator epoch in the partition is only history, as after an
   * import, and must not fence this marker.
   */
  hasNoRival?: boolean;
}

/** The marker is in the log before the first wait. Resolves to an error code, which is NONE once it is committed. */
export async function writeMarker(partition: Partition | undefined, marker: TransactionMarker): Promise<number> {
  const { producerId, producerEpoch, commits, decidedMs = -1 } = marker;
  if (!partition) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  if (!Number.isSafeInteger(producerId) || producerId < 0 || producerEpoch < 0) return ErrorCode.INVALID_REQUEST;
  try {
    const { producers, config, context } = partition.logFor(-1);
    // No producer of this cluster has written to a mirrored log, and a marker would take one of the source's offsets.
    if (config.mirror !== undefined) return ErrorCode.NONE;
    const producer = producers.get(producerId);
    // Under Kafka 4's protocol a marker bears the epoch of the next transaction, which it must not end.
    if (marker.protocol >= BUMPING && producer?.epoch === producerEpoch && producer.transactionFirstOffset >= 0)
      return ErrorCode.INVALID_PRODUCER_EPOCH;
    const seenEpoch = marker.hasNoRival ? producer?.coordinatorEpoch : undefined;
    const coordinatorEpoch = Math.max(marker.coordinatorEpoch, seenEpoch ?? -Infinity);
    const timestamp = decidedMs >= 0 ? decidedMs : context.clock.wallMs();
    const bytes = buildMarker({ producerId, producerEpoch, commits, coordinatorEpoch, timestamp });
    if (config.timestampType === 'LogAppendTime') {
      bytes.writeInt16BE(bytes.readInt16BE(At.attributes) | Attribute.logAppendTime, At.attributes);
      writeChecksum(bytes);
    }
    overtakeVerifications(partition, producerId);
    await appendOwn(partition, bytes);
    return ErrorCode.NONE;
  } catch (error) {
    return partition.errorCodeFor(error);
  }
}

/** Ends a transaction that no coordinator will end. If the write fails, the next check for hanging ones finds it. */
export function endAbandoned(partition: Partition, producer: ProducerIdentity, commits: boolean): Promise<number> {
  return writeMarker(partition, { ...producer, commits, coordinatorEpoch: 0, protocol: 0, hasNoRival: true });
}

/**
 * Asks each partition's leader once to write the marker. Resolves to the partitions that still need it, each with the
 * reason. A partition that is deleted, or has moved beyond the marker's epoch, does not.
 */
export async function sendMarkers(
  parts: CoordinatorParts,
  marker: TransactionMarker,
  partitionNames: Iterable<string>,
  isWanted: () => boolean,
): Promise<Map<string, string>> {
  const leaderOf = (name: string): number | undefined => partitionImageOf(parts.controller.image, name)?.leader;
  const faults = new Map<string, string>();
  const byLeader = new Map<number, string[]>();
  for (const name of partitionNames) {
    const leader = leaderOf(name);
    if (leader === undefined) continue;
    faults.set(name, leader < 0 ? 'it has no leader.' : `broker ${leader} has not responded.`);
    if (leader >= 0 && !byLeader.get(leader)?.push(name)) byLeader.set(leader, [name]);
  }
  const sends = [...byLeader].map(async ([leader, names]) => {
    const sending = sendTo(parts, leader, marker, names).then(
      (results) => {
        for (const [name, errorCode] of results) {
          if (errorCode === ErrorCode.NONE || errorCode === ErrorCode.INVALID_PRODUCER_EPOCH) faults.delete(name);
          else faults.set(name, `broker ${leader} rejects it with error ${errorCode}.`);
        }
      },
      (error: unknown) => {
        for (const name of names) faults.set(name, messageOf(error));
      },
    );
    while (await withTimeout(parts.machine.clock, LEADER_CHECK_MS, sending, () => true)) {
      if (!isWanted() || names.some((name) => leaderOf(name) !== leader)) return;
    }
  });
  await Promise.all(sends);
  return faults;
}

async function sendTo(
  parts: CoordinatorParts,
  leader: number,
  marker: TransactionMarker,
  names: readonly string[],
): Promise<(readonly [name: string, errorCode: number])[]> {
  const { replicas } = parts;
  if (leader === replicas.nodeId) {
    return Promise.all(
      names.map(async (name) => [name, await writeMarker(findPartition(replicas, name), marker)] as const),
    );
  }
  const topics = byTopic(names).map(({ topic, partitions }) => ({ name: topic, partitionIndexes: partitions }));
  const markers = [{ ...marker, transactionResult: marker.commits, transactionVersion: marker.protocol, topics }];
  const response = await peersOf(parts).call(leader, WriteStampedMarkers, VERSION, { markers });
  return (response.markers[0]?.topics ?? []).flatMap(({ name, partitions }) =>
    partitions.map(({ partitionIndex, errorCode }) => [`${name}-${partitionIndex}`, errorCode] as const),
  );
}
