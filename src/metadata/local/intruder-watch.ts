// Kafka, started by mistake on a directory in use, writes to the metadata log before it finds the lock: it appends,
// or begins a segment. It writes where the log ended when it read it, and so over any change made since.

import type { Disk } from '../../platform/disk/disk.ts';
import type { Machine } from '../../platform/machine.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import type { ActiveSegment } from './load.ts';
import { listDir } from './metadata-dir.ts';

const CHECK_INTERVAL_MS = 1000;
/** Only a Kafka that was starting during a change can write over it, so the checks end. */
const CHECKS_PER_CHANGE = 60;

/** Whether the log still ends with this segment, as it was left. */
export function isAsLeft(disk: Disk, dir: string, { path, sizeBytes, modifiedMs }: ActiveSegment): boolean {
  const status = disk.stat(path);
  if (status?.sizeBytes !== sizeBytes || (modifiedMs !== undefined && status.modifiedMs !== modifiedMs)) return false;
  return pathOf(dir, listDir(disk, dir).segments.at(-1) ?? 0, '.log') === path;
}

/** Calls `check` now and then for a while, and never during its last call. `check` must not reject. */
export class IntruderWatch {
  readonly #machine: Machine;
  readonly #check: () => Promise<void>;
  #task: ScheduledTask | undefined;

  constructor(machine: Machine, check: () => Promise<void>) {
    this.#machine = machine;
    this.#check = check;
  }

  start(): void {
    let checksLeft = CHECKS_PER_CHANGE;
    const intervalMs = (): number => (checksLeft-- > 0 ? CHECK_INTERVAL_MS : Infinity);
    this.#task = new ScheduledTask(this.#machine, { intervalMs }, this.#check);
  }

  /** Resolves once no check is under way. */
  async stop(): Promise<void> {
    await this.#task?.stop();
  }
}
