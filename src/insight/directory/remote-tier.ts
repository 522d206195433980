import type { LogSummary } from '../../log/summary.ts';
import type { Disk } from '../../platform/disk.ts';
import { isPartOfLog, readCatalog, summariseCatalog } from '../../tiering/catalog.ts';
import { remoteCopiesOf } from '../explain/remote-copies.ts';
import type { SideCopyReport } from '../explain/side-copies.ts';
import type { PartitionFolder } from './listing.ts';

/** Klamm keeps a catalog of the remote segments in the folder. Kafka leaves only the log's start, in its checkpoint. */
export function withRemoteTier(
  disk: Disk,
  { folder, logStartOffset }: PartitionFolder,
  local: LogSummary,
  isTiered: boolean,
): LogSummary {
  const catalog = readCatalog(disk, folder);
  if (!isTiered && !(catalog && isPartOfLog(catalog))) return local;
  const unknown = { startOffset: logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  return { ...local, remote: catalog ? summariseCatalog(catalog, local.logStartOffset) : unknown };
}

export function remoteCopiesIn(disk: Disk, { folder, topic, partition }: PartitionFolder): SideCopyReport[] {
  return remoteCopiesOf(readCatalog(disk, folder), { topic, partition, location: 'the remote store' });
}
