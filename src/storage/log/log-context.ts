import { FileCache } from '../../platform/disk/file-cache.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { DiskHealth } from '../health/disk-health.ts';
import { ProducerBudget } from '../scan/producer-budget.ts';
import { Activity } from './activity.ts';
import { PageBudget } from './index-file.ts';
import { Trash } from './trash.ts';

/** Each holds a descriptor while it waits for the disk. */
const MAX_CONCURRENT_FLUSHES = 4;
/** Each holds a worker. */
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
  /** They are told the directory of a log in which damage has just been found. */
  readonly damageWatchers: ((dir: string) => void)[];
  /** The batches, by directory and offset, in which a wrong leader epoch has been found. */
  readonly wrongEpochs: Set<string>;
}

export function createLogContext(bare: Machine, descriptorLimit: number): LogContext {
  const health = new DiskHealth(bare);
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
    trash: new Trash(machine),
    activity: new Activity(),
    damageWatchers: [],
    wrongEpochs: new Set(),
  };
}
