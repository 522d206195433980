import type { Disk } from '../../platform/disk/disk.ts';
import type { LogSummary } from '../../storage/policy/summary.ts';
import { isPartOfLog, readCatalog, summariseCatalog } from '../../storage/remote/catalog.ts';
import { remoteCopiesOf } from '../explain/remote-copies.ts';
import type { SideCopyReport } from '../explain/side-copies.ts';
import type { PartitionDir } from './listing.ts';

/**
 * Klamm keeps a catalog of the remote segments in the directory. Kafka leaves only the log's start, in its checkpoint.
 */
export function withRemoteTier(
  disk: Disk,
  { dir, logStartOffset }: PartitionDir,
  local: LogSummary,
  isTiered: boolean,
): LogSummary {
  const catalog = readCatalog(disk, dir);
  if (!isTiered && !(catalog && isPartOfLog(catalog))) return local;
  const unknown = { startOffset: logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  return { ...local, remote: catalog ? summariseCatalog(catalog, local.logStartOffset) : unknown };
}

export function remoteCopiesIn(disk: Disk, { dir, topic, partition }: PartitionDir): SideCopyReport[] {
  return remoteCopiesOf(readCatalog(disk, dir), { topic, partition, location: 'the remote store' });
}
