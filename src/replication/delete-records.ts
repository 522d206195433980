import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { LeaderState } from './leader-state.ts';
import type { Partition } from './partition.ts';

/**
 * Returns the new log start offset, once no crash or election can undo it and every live replica has it too. An offset
 * of -1 stands for the high watermark.
 */
export async function deleteRecordsBefore(
  partition: Partition,
  beforeOffset: number,
  { tiers, timeoutMs = Infinity }: { tiers?: RemoteLogManager | undefined; timeoutMs?: number } = {},
): Promise<number> {
  const { name } = partition;
  const log = partition.logFor(-1);
  const leaderState = partition.leaderState as LeaderState;
  if (log.config.compacts && !log.config.deletes) {
    throw new ApiError(ErrorCode.POLICY_VIOLATION, `${name} is compacted, and its policy does not delete.`);
  }
  const offset = beforeOffset === -1 ? log.highWatermark : beforeOffset;
  if (!leaderState.knowsEnd && (beforeOffset === -1 || offset > log.highWatermark)) {
    throw new ApiError(ErrorCode.LEADER_NOT_AVAILABLE, `The new leader of ${name} does not know its end yet.`);
  }
  if (offset < 0 || offset > log.highWatermark) {
    throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${name} ends at offset ${log.highWatermark}.`);
  }
  const isNew = offset > log.logStartOffset;
  await leaderState.storeDeletion(offset);
  if (isNew) {
    const fields = { event: 'deletion', dir: log.dir, reason: 'delete-records', startOffset: offset };
    log.context.logger.info(`${log.dir}: deleted the records below ${offset}, since a client asked.`, fields);
  }
  const remote = tiers?.of(log);
  if (remote) {
    remote.deleteBefore(offset);
    await remote.save();
  }
  log.maybeIncrementLogStartOffset(offset);
  const startOffset = log.logStartOffset;
  partition.waiters.wake(Infinity);
  // The remote store should hear of the deletion soon, or a restore from there would bring the records back.
  if (remote) tiers?.catchUp(log).catch(() => {});
  await partition.stored?.directory.startOffsets.save();
  await leaderState.whenDeletedBefore(offset, timeoutMs);
  return startOffset;
}
