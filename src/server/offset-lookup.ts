import type { Log } from '../storage/log/log.ts';
import { type FoundRecord, searchByTime, searchNewest } from '../storage/log/search.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';

const READ_COMMITTED = 1;
/** ListOffsets asks for these in place of a timestamp. */
export const Time = {
  latest: -1,
  earliest: -2,
  newest: -3,
  earliestLocal: -4,
  latestTiered: -5,
  pendingUpload: -6,
} as const;

/** Throws while the remote store may hold earlier records than the broker knows of. */
export function earliestOffsetOf(log: Log, tiers: RemoteLogManager | undefined): number {
  const remote = tiers?.of(log);
  if (remote?.segments.length === 0) remote.expectKnown();
  return log.logStartOffset;
}

export async function lookUp(
  log: Log,
  tiers: RemoteLogManager | undefined,
  timestamp: number,
  { isolationLevel, timeoutMs }: { isolationLevel: number; timeoutMs: number },
): Promise<Partial<FoundRecord>> {
  const endOffset = isolationLevel === READ_COMMITTED ? log.lastStableOffset : log.highWatermark;
  const remote = tiers?.of(log);
  const at = (offset: number): Partial<FoundRecord> => ({
    offset,
    leaderEpoch: (remote?.epochs() ?? log.epochs).epochAt(offset),
  });
  const uploadedOffset = remote?.segments.at(-1)?.endOffset;
  switch (timestamp) {
    case Time.latest:
      return { offset: endOffset, leaderEpoch: log.epochs.latestEpoch };
    case Time.earliestLocal:
      return at(log.localLogStartOffset);
    case Time.earliest:
      log.ages?.noteStartTold();
      return at(earliestOffsetOf(log, tiers));
    case Time.latestTiered:
      remote?.expectKnown();
      return uploadedOffset === undefined ? {} : at(uploadedOffset - 1);
    case Time.pendingUpload:
      remote?.expectKnown();
      return remote ? at(uploadedOffset ?? log.logStartOffset) : {};
    default: {
      const time = timestamp === Time.newest ? undefined : timestamp;
      const locally = (): Promise<FoundRecord | undefined> =>
        time === undefined ? searchNewest(log) : searchByTime(log, time);
      const found = await (remote && tiers ? tiers.search(remote, time, locally, timeoutMs) : locally());
      return found && found.offset < endOffset ? found : {};
    }
  }
}
