import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ListOffsets } from '../../protocol/messages/list-offsets.ts';
import type { Log } from '../../storage/log/log.ts';
import { type FoundRecord, searchByTime, searchNewest } from '../../storage/log/search.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import { serve } from '../api-handler.ts';

const READ_COMMITTED = 1;
const FIRST_VERSION_THAT_WAITS = 5;
const Time = { latest: -1, earliest: -2, newest: -3, earliestLocal: -4, latestTiered: -5, pendingUpload: -6 } as const;
const FIRST_VERSIONS = new Map<number, number>([
  [Time.latest, 1],
  [Time.earliest, 1],
  [Time.newest, 7],
  [Time.earliestLocal, 8],
  [Time.latestTiered, 9],
  [Time.pendingUpload, 11],
]);

async function lookUp(
  log: Log,
  tiers: RemoteLogManager | undefined,
  timestamp: number,
  { isolationLevel, timeoutMs }: RequestOf<typeof ListOffsets>,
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
      if (uploadedOffset === undefined) remote?.expectKnown();
      return at(log.logStartOffset);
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

export const listOffsets = serve(ListOffsets, async (request, { version }, { replicas, tiers }) => {
  const counts = new Map<string, number>();
  for (const { name, partitions } of request.topics) {
    for (const { partitionIndex } of partitions) {
      counts.set(`${name}-${partitionIndex}`, (counts.get(`${name}-${partitionIndex}`) ?? 0) + 1);
    }
  }
  const topics = [];
  for (const { name, partitions } of request.topics) {
    const responses = [];
    for (const { partitionIndex, currentLeaderEpoch, timestamp } of partitions) {
      const count = counts.get(`${name}-${partitionIndex}`);
      // A partition that is named twice is rejected once.
      if (!counts.delete(`${name}-${partitionIndex}`)) continue;
      const partition = replicas.byName.get(name)?.partitions[partitionIndex];
      const isKnownTime = timestamp >= 0 || version >= (FIRST_VERSIONS.get(timestamp) ?? Infinity);
      if (count !== 1) responses.push({ partitionIndex, errorCode: ErrorCode.INVALID_REQUEST });
      else if (!isKnownTime) responses.push({ partitionIndex, errorCode: ErrorCode.UNSUPPORTED_VERSION });
      else if (!partition) responses.push({ partitionIndex, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
      else {
        try {
          const log = partition.logFor(currentLeaderEpoch);
          const knowsEnd = partition.leaderState?.knowsEnd ?? true;
          const found = await lookUp(log, tiers, timestamp, request);
          // A new leader's high watermark can be below the one that the old leader gave out.
          const isInDoubt = !knowsEnd && (timestamp === Time.latest || (timestamp >= 0 && found.offset === undefined));
          const errorCode =
            version >= FIRST_VERSION_THAT_WAITS ? ErrorCode.OFFSET_NOT_AVAILABLE : ErrorCode.LEADER_NOT_AVAILABLE;
          responses.push({ partitionIndex, ...(isInDoubt ? { errorCode } : found) });
        } catch (error) {
          responses.push({ partitionIndex, errorCode: partition.errorCodeFor(error) });
        }
      }
    }
    topics.push({ name, partitions: responses });
  }
  return { topics };
});
