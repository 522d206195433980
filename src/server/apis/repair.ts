// Klamm's own requests, with which a damaged log is repaired or its loss is accepted.

import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import { NO_LEADER, withSoleLeader } from '../../metadata/decisions/election.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AcceptLoss, DescribeLosses, FetchSpan } from '../../protocol/own-messages.ts';
import type { Partition } from '../../replication/partition.ts';
import type { OffsetSpan } from '../../storage/format/segment-list.ts';
import { checkedFollowerBatches } from '../../storage/log/append-as-follower.ts';
import { lookForDamage } from '../../storage/log/checks.ts';
import type { Log } from '../../storage/log/log.ts';
import { readLog } from '../../storage/log/read.ts';
import { serve } from '../context.ts';

const MAX_BYTES = 1 << 20;

/** Returns whole, checked batches, or undefined if this log lacks the span's first offset. May throw NotReady. */
function readSpan(log: Log, { baseOffset, endOffset }: OffsetSpan): Buffer | undefined {
  const { list, mayHaveGaps } = log.segments;
  log.expectUsable();
  if (list.holes.some((hole) => hole.baseOffset < endOffset && hole.endOffset > baseOffset)) return undefined;
  const read = readLog(log, { offset: baseOffset, endOffset, maxBytes: MAX_BYTES, mayExceed: true });
  const bytes = Buffer.allocUnsafe(read?.sizeBytes ?? 0);
  const count = read?.file.read(bytes, read.position) ?? 0;
  let [nextOffset, sizeBytes] = [baseOffset, 0];
  for (const { header } of checkedFollowerBatches(bytes.subarray(0, count), baseOffset, Infinity)) {
    if (header.baseOffset > nextOffset && !mayHaveGaps) break;
    [nextOffset, sizeBytes] = [header.lastOffset + 1, sizeBytes + header.sizeBytes];
  }
  return sizeBytes > 0 || (!read && mayHaveGaps) ? bytes.subarray(0, sizeBytes) : undefined;
}

/**
 * Any replica serves this, since the leader may be the one that lacks
 * records.
 *
 *   CORRUPT_MESSAGE       This replica lacks them too.
 *   OFFSET_OUT_OF_RANGE   They are below its start.
 *   FENCED_LEADER_EPOCH   It leads, and its log is not the requester's at the span's end.
 */
const fetchSpan = serve(FetchSpan, async (request, _call, { replicas }) => {
  const { baseOffset, endOffset, lastEpoch } = request;
  const partition = replicas.byId.get(request.topicId)?.partitions[request.partition];
  const log = replicas.replication && partition?.stored?.servedLog;
  if (!partition || !log || partition.stored?.erasing?.isWithheld)
    return { errorCode: ErrorCode.REPLICA_NOT_AVAILABLE };
  if (baseOffset < log.localLogStartOffset || baseOffset >= endOffset)
    return { errorCode: ErrorCode.OFFSET_OUT_OF_RANGE };
  let batches: Buffer | undefined;
  try {
    // The read comes first, so that a follower which was sent a bad batch can have the damage found.
    batches = await whenReady(() => readSpan(log, { baseOffset, endOffset: Math.min(endOffset, log.logEndOffset) }));
  } catch (error) {
    lookForDamage(log, error);
    if (codeOf(error) !== 'KLAMM_CORRUPT_BATCH') return { errorCode: ErrorCode.REPLICA_NOT_AVAILABLE };
  }
  const isSameTerm = partition.image.leaderEpoch === request.currentLeaderEpoch;
  const agrees = (request.hasAgreed && isSameTerm) || log.epochs.epochAt(endOffset - 1) === lastEpoch;
  if (!agrees || endOffset > log.logEndOffset) {
    const leads = partition.isLeader && isSameTerm;
    return { errorCode: leads ? ErrorCode.FENCED_LEADER_EPOCH : ErrorCode.REPLICA_NOT_AVAILABLE };
  }
  if (!batches || baseOffset < log.localLogStartOffset) return { errorCode: ErrorCode.CORRUPT_MESSAGE };
  partition.traffic.replicationBytesOut += batches.length;
  return { batches, purgedOffset: partition.stored?.purgedOffset ?? -1 };
});

function isConcerned({ stored, image }: Partition): boolean {
  return stored?.unknownEnd !== undefined || (image.leader === NO_LEADER && stored?.servedLog !== undefined);
}

/** `klamm accept-loss` sends this, and then AcceptLoss. */
const describeLosses = serve(DescribeLosses, async (_request, _call, broker) => {
  const all = [...broker.replicas.byName.values()].flatMap(({ partitions }) => partitions);
  const replicas = all.filter(isConcerned).map(async (partition) => {
    const { topic, index, stored } = partition;
    const [log, unknownEnd] = [stored?.log, stored?.unknownEnd];
    // Accepting the loss meets the same fault of the store, and reports it.
    const uploaded = await broker.tiers?.auxiliaryStateAtEnd(topic.id, index, log).catch(() => undefined);
    const endOffset = uploaded?.offset ?? log?.logEndOffset ?? 0;
    return {
      topic: topic.name,
      partition: index,
      cause: unknownEnd?.cause ?? null,
      reachedOffset: Math.max(endOffset, unknownEnd?.reachedOffset ?? 0, uploaded?.reachedOffset ?? 0),
      lastEpoch: uploaded?.catalog.segments.at(-1)?.epochs.at(-1)?.epoch ?? log?.epochs.epochAt(endOffset - 1) ?? -1,
      endOffset,
    };
  });
  return { replicas: await Promise.all(replicas) };
});

const acceptLoss = serve(AcceptLoss, async ({ topic, partition: index, nextOffset }, _call, broker) => {
  const { replicas, controller, machine, config } = broker;
  const partition = replicas.byName.get(topic)?.partitions[index];
  if (!partition) return { errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage: null };
  const { name } = partition;
  try {
    const { leaderEpoch } = partition.image;
    const lostOffset = await replicas.betweenUpdates(() => {
      if (isConcerned(partition)) return replicas.acceptLoss(partition, nextOffset);
      throw new ApiError(ErrorCode.INVALID_REQUEST, `${name} has no loss to accept on this broker.`);
    });
    await controller.cluster?.decide((draft) => {
      const wanted = draft.image.topicsById.get(partition.topic.id);
      const before = wanted?.partitions[index];
      if (!wanted || !before || before.leader === config.nodeId) return;
      if (before.leaderEpoch !== leaderEpoch) {
        throw new ApiError(ErrorCode.ELECTION_NOT_NEEDED, `${name} has got a leader meanwhile.`);
      }
      draft.putPartition(wanted, index, withSoleLeader(before, config.nodeId));
    });
    const message = `${name} goes on from offset ${nextOffset}, since an operator accepted the loss of all from offset ${lostOffset} on.`;
    machine.logger.warn(message, { event: 'accepted-loss', partition: name, lostOffset, nextOffset });
    return { errorMessage: null };
  } catch (error) {
    if (error instanceof ApiError) return rejectionOf(error);
    return { errorCode: ErrorCode.KAFKA_STORAGE_ERROR, errorMessage: messageOf(error) };
  }
});

export const REPAIR_HANDLERS = [fetchSpan, describeLosses, acceptLoss];
