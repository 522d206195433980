import type { Disk } from '../../platform/disk/disk.ts';
import { DirectoryFacts, findingFor, findTarget, type VerifyTarget } from './directory.ts';
import { type CheckedPartition, checkPartition } from './partition.ts';
import {
  type Check,
  Findings,
  type PartitionContext,
  type PartitionReport,
  type RepairStep,
  type VerifyReport,
} from './report.ts';

/** A running broker may delete or swap a segment while it is being read. */
const MAX_ATTEMPTS = 4;

export interface VerifyOptions {
  /** Decompress every batch and walk its records, beyond checking its checksum. */
  opensRecords?: boolean;
  /** A repair gives up whole records whose offsets cannot be known. Otherwise it leaves their partition alone. */
  dropsDoubtful?: boolean;
  /** The total can grow, when a partition is read again. */
  onProgress?(doneBytes: number, totalBytes: number): void;
}

export interface PartitionResult extends Partial<CheckedPartition> {
  findings: Findings;
}

/** One run over a target. A repair is the same run, with more to do for each partition. */
export class Verification {
  readonly facts: DirectoryFacts;
  readonly #disk: Disk;
  readonly #target: VerifyTarget;
  readonly options: VerifyOptions;
  readonly #read = new Set<string>();
  #doneBytes = 0;
  #totalBytes = 0;

  constructor(disk: Disk, target: VerifyTarget, options: VerifyOptions) {
    this.#disk = disk;
    this.#target = target;
    this.options = options;
    this.facts = new DirectoryFacts(disk, target);
    if (options.onProgress) for (const dir of target.dirs) this.#totalBytes += this.#sizeOf(dir);
  }

  newCheck(repair?: RepairStep): Check {
    const onBytes = (count: number): void => {
      this.#doneBytes += count;
      this.options.onProgress?.(this.#doneBytes, this.#totalBytes);
    };
    const { opensRecords = false, dropsDoubtful = false } = this.options;
    return { disk: this.#disk, findings: new Findings(), opensRecords, dropsDoubtful, onBytes, repair };
  }

  /** Throws if a file cannot be read. */
  pass(log: PartitionContext, check: Check): CheckedPartition {
    if (this.#read.has(log.dir)) this.#totalBytes += this.#sizeOf(log.dir);
    this.#read.add(log.dir);
    return checkPartition(check, log);
  }

  examine(dir: string): PartitionResult {
    for (let attempt = 1; ; attempt++) {
      const [before, check] = [this.#namesIn(dir).join(), this.newCheck()];
      const { findings } = check;
      let checked: CheckedPartition | undefined;
      try {
        checked = this.pass(this.facts.contextOf(dir), check);
      } catch (error) {
        if (!this.#disk.stat(dir)) return { findings: new Findings() };
        findings.add(findingFor(error, 'unreadable', dir));
      }
      const isSound = findings.counts.damage + findings.counts.problem === 0;
      if (isSound || attempt === MAX_ATTEMPTS || this.#namesIn(dir).join() === before) return { ...checked, findings };
    }
  }

  run(examine: (dir: string) => PartitionResult, repair?: RepairStep): VerifyReport {
    const check = this.newCheck();
    const { findings } = check;
    const partitions: PartitionReport[] = [];
    for (const dir of this.#target.dirs) {
      const result = examine(dir);
      findings.addAll(result.findings);
      if (result.report) partitions.push(result.report);
    }
    const { stoppedCleanly, isInCluster, checkpoints } = this.facts;
    if (repair) checkpoints?.check(this.newCheck(repair), partitions, stoppedCleanly === true);
    checkpoints?.check(check, partitions, stoppedCleanly === true);
    this.facts.check(findings);
    return {
      path: this.#target.path,
      stoppedCleanly,
      ...(isInCluster && { isInCluster }),
      counts: findings.counts,
      findings: findings.listed,
      partitions,
    };
  }

  #namesIn(dir: string): string[] {
    try {
      return this.#disk
        .list(dir)
        .map(({ name }) => name)
        .sort();
    } catch {
      // The pass meets the same error, and reports it.
      return [];
    }
  }

  #sizeOf(dir: string): number {
    const segments = this.#namesIn(dir).filter((name) => name.endsWith('.log'));
    return segments.reduce((sum, name) => sum + (this.#disk.stat(`${dir}/${name}`)?.sizeBytes ?? 0), 0);
  }
}

/** Checks a log directory or a partition's. It writes nothing and takes no lock, so a broker may be running. */
export function verify(disk: Disk, path: string, options: VerifyOptions = {}): VerifyReport {
  const verification = new Verification(disk, findTarget(disk, path), options);
  return verification.run((dir) => verification.examine(dir));
}
