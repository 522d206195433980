import type { LogSummary } from '../../log/summary.ts';
import type { Disk } from '../../platform/disk.ts';
import { readCatalog, summariseCatalog } from '../../tiering/catalog.ts';
import type { PartitionFolder } from './listing.ts';

/** Klamm keeps a catalog of the remote segments in the folder. Kafka leaves only the log's start, in its checkpoint. */
export function withRemoteTier(disk: Disk, { folder, logStartOffset }: PartitionFolder, local: LogSummary): LogSummary {
  const catalog = readCatalog(disk, folder);
  const unknown = { startOffset: logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  return { ...local, remote: catalog ? summariseCatalog(catalog, local.logStartOffset) : unknown };
}
