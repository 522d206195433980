// FetchSpan, version 0, which is Klamm's own. Any replica serves it, since the leader may be the one that lacks
// records.
//
//   CORRUPT_MESSAGE       This replica lacks them too.
//   OFFSET_OUT_OF_RANGE   They are below its start.
//   FENCED_LEADER_EPOCH   It leads, and its log is not the requester's at the span's end.

import { whenReady } from '../../platform/disk/not-ready.ts';
import { codeOf } from '../../platform/errors.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { FetchSpan } from '../../protocol/own-messages.ts';
import type { OffsetSpan } from '../../storage/format/segment-list.ts';
import { checkedFollowerBatches } from '../../storage/log/append-as-follower.ts';
import { lookForDamage } from '../../storage/log/checks/recheck.ts';
import type { Log } from '../../storage/log/log.ts';
import { readLog } from '../../storage/log/read.ts';
import { serve } from '../api-handler.ts';

const MAX_BYTES = 1 << 20;

/** Checked, whole batches. Undefined if this log lacks the span's first offset. May throw NotReady. */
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

export const fetchSpan = serve(FetchSpan, async (request, _call, { replicas }) => {
  const { baseOffset, endOffset, lastEpoch } = request;
  const partition = replicas.byId.get(request.topicId)?.partitions[request.partition];
  const log = replicas.replication && partition?.stored?.servedLog;
  if (!partition || !log) return { errorCode: ErrorCode.REPLICA_NOT_AVAILABLE };
  if (baseOffset < log.localLogStartOffset || baseOffset >= endOffset)
    return { errorCode: ErrorCode.OFFSET_OUT_OF_RANGE };
  const agrees = (): boolean => endOffset <= log.logEndOffset && log.epochs.epochAt(endOffset - 1) === lastEpoch;
  let batches: Buffer | undefined;
  try {
    // The read comes first, so that a follower which was sent a bad batch can have the damage found.
    batches = await whenReady(() => readSpan(log, { baseOffset, endOffset: Math.min(endOffset, log.logEndOffset) }));
  } catch (error) {
    lookForDamage(log, error);
    if (codeOf(error) !== 'KLAMM_CORRUPT_BATCH') return { errorCode: ErrorCode.REPLICA_NOT_AVAILABLE };
  }
  if (!agrees()) {
    const leads = partition.isLeader && partition.image.leaderEpoch === request.currentLeaderEpoch;
    return { errorCode: leads ? ErrorCode.FENCED_LEADER_EPOCH : ErrorCode.REPLICA_NOT_AVAILABLE };
  }
  if (!batches || baseOffset < log.localLogStartOffset) return { errorCode: ErrorCode.CORRUPT_MESSAGE };
  partition.traffic.replicationBytesOut += batches.length;
  return { batches };
});
