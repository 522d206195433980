import { replaceFile } from '../../platform/disk/files.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { CLEAN_MARKER } from '../format/meta-properties.ts';
import type { DirectoryHealth } from '../health/directory-health.ts';
import type { Log } from '../log/log.ts';
import { Checkpoint, type CheckpointRow } from './checkpoint.ts';
import { type Checkpoints, type SavedLog, saveMarks, startToSave } from './saved-offsets.ts';

/** A locked and formatted directory. */
export interface ClaimedDirectory {
  readonly path: string;
  readonly id: Uuid;
  /** The error that kept the directory from being claimed. If there is one, the true id is unknown. */
  readonly failure?: unknown;
  /** The directory was restored from a copy, and so may lack the partitions that were created later. */
  readonly isOldCopy?: boolean;
}

/** One of `log.dirs`: its logs, and the files that it keeps about them. */
export class LogDirectory<L extends SavedLog = SavedLog> implements Checkpoints {
  readonly path: string;
  readonly id: Uuid;
  readonly isOldCopy: boolean;
  readonly health: DirectoryHealth;
  readonly logs = new Set<L>();
  readonly recoveryPoints: Checkpoint;
  readonly startOffsets: Checkpoint;
  readonly highWatermarks: Checkpoint;
  readonly cleanerOffsets: Checkpoint;
  /** Logs that are made together share a sync of the directory. */
  readonly syncNames = coalesce(() => this.#machine.disk.syncAsync(this.path));
  stoppedCleanly = false;
  /** The checkpoint of recovery points was found at the start, and so tells which logs have been created here. */
  listsItsLogs = false;
  readonly #machine: Machine;
  readonly #marksDue = new Set<L>();
  readonly #saveDueMarks = coalesce(() => {
    // A deleted log's mark must not go into the directory of a later topic of the same name.
    const due = [...this.#marksDue].filter((stored) => this.logs.has(stored));
    this.#marksDue.clear();
    return saveMarks(due);
  });

  constructor(machine: Machine, { path, id, failure, isOldCopy = false }: ClaimedDirectory, health: DirectoryHealth) {
    if (failure) health.fail('it could not be opened', failure);
    this.health = health;
    this.#machine = machine;
    this.path = path;
    this.id = id;
    this.isOldCopy = isOldCopy;
    this.recoveryPoints = this.#checkpoint('recovery-point', (log) => log.flusher.checkpointOffset);
    this.startOffsets = this.#checkpoint('log-start', startToSave);
    this.highWatermarks = this.#checkpoint('replication', (log) => log.highWatermark);
    this.cleanerOffsets = this.#checkpoint('cleaner', (_, stored) => stored.cleanerState.firstDirtyOffset);
  }

  #checkpoint(kind: string, offsetOf: (log: Log, stored: SavedLog) => number | undefined): Checkpoint {
    // Only its recovery point's row tells the next start that a vanished log was ever created.
    const markOf = ({ vanished }: SavedLog): number | undefined =>
      vanished && kind === 'recovery-point' ? 0 : undefined;
    const rows = (): CheckpointRow[] => {
      const all: CheckpointRow[] = [];
      for (const stored of this.logs) {
        const offset = stored.log ? offsetOf(stored.log, stored) : (checkpoint.savedOffsetOf(stored) ?? markOf(stored));
        if (offset !== undefined) all.push([stored.topic, stored.partition, offset]);
      }
      return all;
    };
    const path = `${this.path}/${kind}-offset-checkpoint`;
    const options = {
      seals: kind === 'log-start' || kind === 'replication',
      ...(kind !== 'replication' && { before: () => this.saveMarks(this.logs) }),
    };
    const checkpoint: Checkpoint = new Checkpoint(this.#machine, path, rows, options);
    return checkpoint;
  }

  get checkpoints(): Checkpoint[] {
    return [this.recoveryPoints, this.startOffsets, this.highWatermarks, this.cleanerOffsets];
  }

  /** This comes before any log is touched. A fault of the disk leaves the directory offline. */
  async open(): Promise<void> {
    await this.#open().catch((error: unknown) => {
      if (!this.health.failure) throw error;
    });
  }

  async #open(): Promise<void> {
    if (this.health.failure) return;
    const { disk } = this.#machine;
    const listPath = `${this.path}/recovery-point-offset-checkpoint`;
    this.listsItsLogs = disk.stat(listPath) !== undefined;
    for (const checkpoint of this.checkpoints) checkpoint.load();
    if (!this.listsItsLogs) await disk.syncAsync(this.path);
    this.stoppedCleanly = disk.stat(`${this.path}/${CLEAN_MARKER}`) !== undefined;
    if (!this.stoppedCleanly) return;
    disk.remove(`${this.path}/${CLEAN_MARKER}`);
    await disk.syncAsync(this.path);
  }

  /** Resolves once the marks of these logs are as the logs stood at the call. It visits no other log. */
  saveMarks(logs: Iterable<L>): Promise<void> {
    for (const stored of logs) this.#marksDue.add(stored);
    return this.#saveDueMarks();
  }

  /** Rejects unless every checkpoint is saved. */
  async expectCheckpointsSaved(): Promise<void> {
    await Promise.all(this.checkpoints.map((checkpoint) => checkpoint.save()));
  }

  /** Returns whether all were saved. A failure is logged: the broker goes on, and tries again later. */
  async saveCheckpoints(checkpoints: readonly Checkpoint[] = this.checkpoints): Promise<boolean> {
    if (this.health.failure) return false;
    const outcomes = await Promise.allSettled(checkpoints.map((checkpoint) => checkpoint.save()));
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    if (failure) this.#machine.logger.warn(`${this.path}: a checkpoint was not saved: ${messageOf(failure.reason)}`);
    return !failure;
  }

  /** Writes the marker of a clean stop. Every log must have closed well, and the checkpoints must be saved. */
  async markClean(): Promise<void> {
    await replaceFile(this.#machine.disk, `${this.path}/${CLEAN_MARKER}`, '{"version":0,"brokerEpoch":-1}');
  }
}
