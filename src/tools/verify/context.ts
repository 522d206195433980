import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { Finding, Findings } from './report.ts';

/** For the files that are read whole. One that is larger counts as damaged. */
const MAX_SMALL_FILE_BYTES = 64 * 1024 * 1024;

/** Replaces a file, or removes it if there is no content. */
export type RepairStep = (path: string, content: Buffer | string | undefined, cause: string) => void;

/** What the directory around a partition says of it. */
export interface PartitionContext {
  dir: string;
  stoppedCleanly: boolean;
  /** From the checkpoints, or 0. */
  recoveryPoint: number;
  highWatermark: number;
  logStartOffset: number;
  /** Whether the cleaner is known to have left it alone, so that no offset may be missing. */
  isUncompacted: boolean;
  /** The checkpoint of recovery points lists it. */
  isCheckpointed: boolean;
  /** Of the topic that the metadata has under this name. */
  topicId: Uuid | undefined;
  /** As any partition of a KRaft node does, even if the metadata lies elsewhere. */
  needsTopicId: boolean;
  indexIntervalBytes: number;
  /**
   * Kafka does not keep a directory's list of segments true. With no metadata at hand, nothing tells whether it has
   * run.
   */
  segmentList: 'trusted' | 'stale' | 'unsure';
  /** Its broker belongs to a cluster, so another replica may have what it lacks. */
  isInCluster: boolean;
  /** Brokers make the metadata log's derived files anew, and its records cannot be done without. */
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
