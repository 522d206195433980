import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { Finding, Findings } from './report.ts';

/** Some files are read whole, and count as damaged if they are larger than this. */
const MAX_SMALL_FILE_BYTES = 64 * 1024 * 1024;

/** Replaces a file, or removes it if there is no content. */
export type RepairStep = (path: string, content: Buffer | string | undefined, cause: string) => void;

/** What a log directory's checkpoints and metadata say about one partition. */
export interface PartitionContext {
  dir: string;
  stoppedCleanly: boolean;
  /** The offsets come from the checkpoints, and are 0 if those lack the partition. */
  recoveryPoint: number;
  highWatermark: number;
  logStartOffset: number;
  /** The cleaner is known to have left the log alone, so no offset may be missing. */
  isUncompacted: boolean;
  /** The checkpoint of recovery points lists the partition. */
  isCheckpointed: boolean;
  /** The id of the topic that the metadata has under this name. */
  topicId: Uuid | undefined;
  /** Every partition of a KRaft node needs a topic id, even if the metadata lies elsewhere. */
  needsTopicId: boolean;
  indexIntervalBytes: number;
  /** Kafka does not update the list of segments. Without the metadata, nothing tells whether Kafka has run. */
  segmentList: 'trusted' | 'stale' | 'unsure';
  /** Brokers rebuild the metadata log's derived files, and cannot do without any of its records. */
  isMetadata: boolean;
}

export interface Check {
  disk: Disk;
  findings: Findings;
  opensRecords: boolean;
  dropsDoubtful: boolean;
  onBytes(count: number): void;
  /** Set for the pass that rewrites derived files as it finds them wrong. */
  repair: RepairStep | undefined;
}

/** Notes that a derived file is wrong, and repairs it if this is the pass for that. */
export function wrongFile(
  { findings, repair }: Check,
  finding: Pick<Finding, 'severity' | 'kind' | 'path' | 'message'>,
  rebuild?: () => Buffer | string | undefined,
): void {
  findings.add({ ...finding, isRepairable: true });
  repair?.(finding.path, rebuild?.(), finding.message);
}

export function readSmallFile(disk: Disk, path: string): Buffer | undefined {
  return (disk.stat(path)?.sizeBytes ?? 0) > MAX_SMALL_FILE_BYTES ? Buffer.from('?') : readFile(disk, path);
}
