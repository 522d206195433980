// How a replica catches up with a deletion that its leader has made, or that the metadata has from when it was down.

import type { DeletedOffset } from '../metadata/deleted-offsets.ts';
import type { Log } from '../storage/log/log.ts';

/** The offset below which this log may serve nothing. Records of a later epoch are not those that were deleted. */
export function deletedOffsetIn(log: Log, deleted: DeletedOffset | undefined): number {
  if (!deleted) return 0;
  const later = log.epochs.entries.find(({ epoch }) => epoch > deleted.leaderEpoch);
  return Math.min(deleted.offset, later && later.startOffset < log.logEndOffset ? later.startOffset : Infinity);
}

/** For both tiers. `offset` must lie within the log. It saves nothing. */
export function hideRecordsBefore(log: Log, offset: number): void {
  log.maybeIncrementHighWatermark(offset);
  log.maybeIncrementLogStartOffset(offset);
}
