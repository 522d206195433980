import { forgetUnknownEnd, skipOffsets } from '../log/skip-offsets.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { restartLog } from '../storage/cut.ts';
import type { Storage } from '../storage/storage.ts';
import type { LogSpec, StoredLog } from '../storage/stored-log.ts';
import { writeCatalog } from '../tiering/catalog.ts';
import type { Tiers } from '../tiering/tiers.ts';
import type { Partition } from './partition.ts';

export interface LossParts {
  storage: Storage;
  tiers: Tiers | undefined;
  spec: LogSpec;
}

/** What the remote store has of a tiered log with no local record. Undefined for any other log. */
export async function uploadsOf({ name, stored }: Partition, { tiers, spec }: LossParts) {
  if ((stored?.log?.endOffset ?? 0) > 0 || !spec.config.tiering) return undefined;
  if (tiers) return tiers.heritageAtEnd(spec.topicId, spec.partition);
  throw new KlammError('KLAMM_REMOTE_FAILED', `${name} is tiered, and remote storage is off on this broker.`);
}

/**
 * Has a log go on from `nextOffset`, and returns where it had ended. The mark of its unknown end goes last, so after a
 * crash the same is done again.
 */
export async function goOnFrom(partition: Partition, nextOffset: number, parts: LossParts): Promise<number> {
  const stored = partition.stored as StoredLog;
  const uploads = await uploadsOf(partition, parts);
  const endOffset = uploads?.offset ?? stored.log?.endOffset ?? 0;
  const reachedOffset = Math.max(endOffset, uploads?.reachedOffset ?? 0, stored.unknownEnd?.reachedOffset ?? 0);
  if (nextOffset < reachedOffset) {
    throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${partition.name} had reached offset ${reachedOffset}.`);
  }
  const step = async (): Promise<void> => {
    if (stored.vanished) await parts.storage.remake(stored, parts.spec);
    if (uploads && uploads.offset > 0) {
      const { context, folder } = stored.expectLog();
      await restartLog(stored, uploads);
      await writeCatalog(context.disk, folder, uploads.catalog);
    }
    const log = stored.expectLog();
    await skipOffsets(log, nextOffset, partition.image.leaderEpoch);
    await forgetUnknownEnd(log);
  };
  await partition.withoutRole(() => step().finally(() => parts.tiers?.refresh()), { endsRole: true });
  return endOffset;
}
