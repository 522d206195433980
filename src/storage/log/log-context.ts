import { FileCache } from '../../platform/disk/file-cache.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Timer } from '../../platform/time/clock.ts';
import { Timings } from '../../platform/time/timings.ts';
import { DiskHealth } from '../health/disk-health.ts';
import type { GroupHold } from '../policy/group-hold.ts';
import { ProducerBudget } from '../scan/producer-budget.ts';
import { PageBudget } from './index-file.ts';

/** Each flush holds a descriptor while it waits for the disk. */
const MAX_CONCURRENT_FLUSHES = 4;
/** Each inspection and each check holds a worker. */
const MAX_CONCURRENT_INSPECTIONS = 1;
const MAX_CONCURRENT_CHECKS = 2;

/** The machine, and the bounded resources that all logs share. */
export interface LogContext extends Machine {
  readonly health: DiskHealth;
  readonly files: FileCache;
  readonly indexPages: PageBudget;
  readonly producers: ProducerBudget;
  readonly flushes: Semaphore;
  readonly inspections: Semaphore;
  readonly checks: Semaphore;
  readonly trash: Trash;
  readonly activity: Activity;
  /** Each watcher is told the directory of a log in which damage has just been found. */
  readonly damageWatchers: ((dir: string) => void)[];
  /** The batches, by directory and offset, in which a wrong leader epoch has been found. */
  readonly wrongEpochs: Set<string>;
  /** A node sets this before its background work begins. Without it, a log that waits for groups keeps everything. */
  groups?: GroupWatcher;
}

/** Records from `fromOffset` to below `endOffset` have been removed without waiting for any group. */
export interface LostRecords {
  readonly cause: 'maximum-age' | 'erasure';
  readonly fromOffset: number;
  readonly endOffset: number;
}

/** The consumer groups' offsets, as logs need them. `groups.ts` has the rules for using this. */
export interface GroupWatcher {
  readonly isFresh: boolean;
  refresh(): Promise<void>;
  holdOf(dir: string, groups: readonly string[], logEndOffset: number): GroupHold;
  noteLost(dir: string, lost: LostRecords): void;
}

/** What all of a node's logs have done since the start. */
class Activity {
  /** These count segments, by reason. */
  readonly rolls = new Map<string, number>();
  readonly deletions = new Map<string, number>();
  readonly flushes = new Timings();
  /** When the cleaner last finished a look at every log, by the monotonic clock. */
  cleanerLookedAtMs: number | undefined;
}

export function createLogContext(bare: Machine, descriptorLimit: number): LogContext {
  const health = new DiskHealth(bare, descriptorLimit);
  const { machine } = health;
  return {
    ...machine,
    health,
    files: new FileCache(machine.disk, machine.clock, descriptorLimit),
    indexPages: new PageBudget(),
    producers: new ProducerBudget(),
    flushes: new Semaphore(MAX_CONCURRENT_FLUSHES),
    inspections: new Semaphore(MAX_CONCURRENT_INSPECTIONS),
    checks: new Semaphore(MAX_CONCURRENT_CHECKS),
    trash: new Trash(machine, health),
    activity: new Activity(),
    damageWatchers: [],
    wrongEpochs: new Set(),
  };
}

/** Removes files and directories that have been renamed out of use. The next start removes any that are left. */
class Trash {
  readonly #machine: Machine;
  readonly #health: DiskHealth;
  readonly #waiting = new Map<Timer, readonly string[]>();
  readonly #removals = new Set<Promise<void>>();
  /** A removal of each of these has failed. */
  readonly #stuck = new Set<string>();
  #isClosed = false;

  constructor(machine: Machine, health: DiskHealth) {
    this.#machine = machine;
    this.#health = health;
  }

  removeAfter(delayMs: number, paths: readonly string[]): void {
    if (this.#isClosed || paths.length === 0) return;
    const timer: Timer = this.#machine.clock.after(delayMs, () => this.#begin(timer));
    this.#waiting.set(timer, paths);
    if (this.#health.of(paths[0] as string)?.budget?.needsRoom) this.#begin(timer);
  }

  /**
   * Removes now what waits in a partition's directory, and that directory itself if it has been renamed for deletion.
   * Resolves to the paths that are still there.
   */
  hurry(dir: string): Promise<string[]> {
    return this.hurryWhere((path) => path.startsWith(`${dir}/`) || path.startsWith(`${dir}.`));
  }

  async hurryWhere(isOwn: (path: string) => boolean): Promise<string[]> {
    for (const [timer, paths] of this.#waiting) if (paths.some(isOwn)) this.#begin(timer);
    await Promise.all([...this.#removals, this.#remove([...this.#stuck].filter(isOwn))]);
    return [...this.#stuck].filter(isOwn);
  }

  #begin(timer: Timer): void {
    timer.cancel();
    const removal = this.#remove(this.#waiting.get(timer) ?? []).then(() => void this.#removals.delete(removal));
    this.#waiting.delete(timer);
    this.#removals.add(removal);
  }

  async #remove(paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      try {
        if (this.#isClosed) return void this.#stuck.add(path);
        await this.#machine.disk.removeAsync(path);
        this.#stuck.delete(path);
      } catch (error) {
        this.#stuck.add(path);
        this.#machine.logger.warn(`Could not remove ${path}, so the next start will try again: ${messageOf(error)}`);
      }
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const timer of this.#waiting.keys()) timer.cancel();
    await Promise.all(this.#removals);
  }
}
