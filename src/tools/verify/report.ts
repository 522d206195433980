import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';

/**
 * `damage`: records are unreadable or gone. `problem`: a file that can be made again is wrong, and a broker might
 * believe it. `notice`: what a kill or a copy leaves, and the next start settles by itself.
 */
export type Severity = 'damage' | 'problem' | 'notice';

export type FindingKind =
  | 'bad-batch'
  | 'doubtful-offset'
  | 'torn-tail'
  | 'missing-records'
  | 'unknown-end'
  | 'gap'
  | 'leader-epoch'
  | 'index'
  | 'transaction-index'
  | 'snapshot'
  | 'epochs'
  | 'checkpoint'
  | 'identity'
  | 'metadata'
  | 'leftover'
  | 'remote'
  | 'unreadable';

/** Both ends count. */
export interface OffsetRange {
  first: number;
  last: number;
}

export interface Finding {
  severity: Severity;
  kind: FindingKind;
  path: string;
  position?: number;
  /** In a compacted log, not all of these offsets had a record. */
  lostOffsets?: OffsetRange;
  message: string;
  isRepairable: boolean;
}

export interface Repair {
  path: string;
  message: string;
  /** The path of a copy of the file from before the repair. */
  original?: string;
  lostOffsets?: OffsetRange;
}

export interface PartitionReport {
  name: string;
  segments: number;
  sizeBytes: number;
  /** Counts the good batches, with markers. A compressed message in format v0 or v1 counts as one record. */
  batches: number;
  records: number;
  startOffset: number;
  endOffset: number;
  /** Set for a tiered partition, whose other fields describe its local part. `lagBytes` wait for their upload. */
  remote?: { segments: number; sizeBytes: number; lagBytes: number };
}

export interface VerifyReport {
  path: string;
  /** Null for a partition's directory that lies outside any log directory. */
  stoppedCleanly: boolean | null;
  /** The directory is that of a cluster's broker. */
  isInCluster?: boolean;
  /** After a repair, the counts, findings and partitions describe the repaired directory. */
  counts: Record<Severity, number>;
  findings: Finding[];
  partitions: PartitionReport[];
  /** Whether the store was read, and not only the directories' lists of what it holds. */
  isRemoteChecked?: boolean;
  repair?: { count: number; lostOffsetCount: number; actions: Repair[] };
}

/** A report lists this many findings of each severity, and as many repairs, but counts them all. */
export const MAX_LISTED = 1000;

export class Findings {
  readonly counts: Record<Severity, number> = { damage: 0, problem: 0, notice: 0 };
  readonly listed: Finding[] = [];
  hasRepairable = false;

  add({ isRepairable = false, ...finding }: Omit<Finding, 'isRepairable'> & { isRepairable?: boolean }): void {
    this.hasRepairable ||= isRepairable;
    if (++this.counts[finding.severity] <= MAX_LISTED) this.listed.push({ ...finding, isRepairable });
  }

  addAll(other: Findings): void {
    for (const finding of other.listed) this.add(finding);
    for (const severity of ['damage', 'problem', 'notice'] as const) {
      this.counts[severity] += Math.max(0, other.counts[severity] - MAX_LISTED);
    }
  }
}

export function offsetsText({ first, last }: OffsetRange): string {
  return first === last ? `offset ${first}` : `offsets ${first} to ${last}`;
}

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
