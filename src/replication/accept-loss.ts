import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { forgetUnknownEnd, skipOffsets } from '../storage/log/append-as-follower.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import type { LogSpec, StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog } from '../storage/manager/truncate.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { Partition } from './partition.ts';

export interface LossParts {
  storage: LogManager;
  tiers: RemoteLogManager | undefined;
  spec: LogSpec;
}

/** What the remote store has of a tiered log, if that is more than is left here. */
export async function uploadsOf({ stored }: Partition, { tiers, spec }: LossParts) {
  return tiers?.auxiliaryStateAtEnd(spec.topicId, spec.partition, stored?.log);
}

/**
 * Makes a log go on from `nextOffset`, and returns where it had ended. The mark of its unknown end is removed last, so
 * that after a crash the loss is accepted again.
 */
export async function goOnFrom(partition: Partition, nextOffset: number, parts: LossParts): Promise<number> {
  const stored = partition.stored as StoredLog;
  const uploads = await uploadsOf(partition, parts);
  const endOffset = uploads?.offset ?? stored.log?.logEndOffset ?? 0;
  const reachedOffset = Math.max(endOffset, uploads?.reachedOffset ?? 0, stored.unknownEnd?.reachedOffset ?? 0);
  if (nextOffset < reachedOffset) {
    throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${partition.name} had reached offset ${reachedOffset}.`);
  }
  const step = async (): Promise<void> => {
    if (stored.vanished) await parts.storage.remake(stored, parts.spec);
    if (uploads && uploads.offset > 0) {
      await restartLog(stored, uploads);
      await parts.tiers?.replaceCatalog(stored.expectLog(), uploads.catalog);
    }
    const log = stored.expectLog();
    await skipOffsets(log, nextOffset, partition.image.leaderEpoch);
    await forgetUnknownEnd(log);
  };
  await partition.replaceLog(step);
  return endOffset;
}
