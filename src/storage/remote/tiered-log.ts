// Puts together what one log has for its remote part: the catalog, the rounds of uploads and the upkeep.

import type { RemoteMode } from '../../config/remote-marks.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { lookForDamage } from '../log/checks.ts';
import type { Log } from '../log/log.ts';
import type { StoredLog } from '../manager/stored-log.ts';
import { readCatalog } from './catalog.ts';
import { partitionPrefix } from './keys.ts';
import { type RemoteLogManagerParts, scheduleOf } from './parts.ts';
import { RemoteLog } from './remote-log.ts';
import { RemoteLogTask } from './remote-log-task.ts';
import { RemoteStorage } from './remote-storage.ts';
import { RemoteUpkeep } from './remote-upkeep.ts';
import type { StoreAccess } from './store-access.ts';

/** A read that misses an object waits this long for a listing, which is made at most once in the second time. */
const RECHECK_MS = 3000;
const RECHECK_INTERVAL_MS = 10_000;

export interface TieredLog {
  readonly topicId: Uuid;
  readonly stored: StoredLog;
  readonly leads: () => boolean;
  readonly remote: RemoteLog;
  readonly task: RemoteLogTask;
  readonly scheduled: ScheduledTask;
  readonly upkeep: RemoteUpkeep;
}

interface Opening extends Pick<TieredLog, 'topicId' | 'stored'> {
  readonly log: Log;
  readonly modes: { mode: RemoteMode; before: RemoteMode | undefined };
}

interface TieredLogParts extends RemoteLogManagerParts {
  readonly access: StoreAccess;
  readonly closing: AbortSignal;
  /** Other brokers upload these logs too, or once did. */
  readonly isShared: boolean;
  /** All logs share these. */
  readonly taskSlots: Semaphore;
  readonly rewriteSlots: Semaphore;
  readonly passSlots: Semaphore;
  /** See `RemoteLogTaskParts`. */
  mayWrite(signal: AbortSignal): Promise<void>;
}

export function openTieredLog({ topicId, stored, log, modes }: Opening, parts: TieredLogParts): TieredLog {
  const { machine, io, clusterId, config, isOff, access, taskSlots, isShared, mayWrite, maySplit } = parts;
  const isMember = parts.termOf !== undefined;
  const prefix = partitionPrefix(clusterId, topicId, stored.partition);
  const remote = new RemoteLog(log, prefix, readCatalog(machine.disk, log.dir), { ...modes, isMember });
  const { termOf = () => true } = parts;
  const task = new RemoteLogTask(remote, {
    config,
    taskSlots,
    mayWrite,
    term: () => termOf(stored),
    isShared,
    isMember,
    maySplit,
    bindStore: (isSuspect) => access.bind(isSuspect),
    onChange: () => upkeep.wake(),
  });
  const scheduled = new ScheduledTask(machine, { ...scheduleOf(config), keepsBeat: true }, async (signal) => {
    try {
      remote.follow(remote.mode);
      if (log.isUsable) await (isOff ? remote.saveIfThereIsRoom() : task.round(new RemoteStorage(io, signal)));
      remote.problem = undefined;
      upkeep.wake();
    } catch (error) {
      if (signal.aborted || !log.isUsable) return;
      lookForDamage(log, error);
      remote.problem = messageOf(error);
      remote.traffic.copyErrors++;
      if (remote.problem !== access.problem) log.warn(`Its segments stay local for now. ${remote.problem}`);
      throw error;
    }
  });
  const leads = (): boolean => termOf(stored) !== undefined;
  if (leads()) remote.problem = access.problem;
  const upkeep: RemoteUpkeep = new RemoteUpkeep(remote, stored, task, { ...parts, leads, runRound: scheduled.run });
  const tiered = { topicId, stored, leads, remote, task, scheduled, upkeep };
  stored.tier = upkeep;
  remote.recheck = recheckOf(tiered, parts);
  if (remote.isServed && !modes.mode.isTiered) {
    const advice = 'They are served as before. Set remote.storage.enable=true, and uploads go on too.';
    machine.logger.warn(`${log.dir}: its topic is not tiered, yet records of it are in the remote store. ${advice}`);
  }
  return tiered;
}

/** Another leader may have rewritten a segment since the last listing. A single node has no other. */
function recheckOf({ remote, task, leads }: TieredLog, parts: TieredLogParts): () => Promise<void> {
  const { machine, io, isOff, isShared, closing } = parts;
  let latest = { atMs: -Infinity, done: Promise.resolve() };
  return () => {
    const [nowMs, isListed] = [machine.clock.monotonicMs(), task.listingDueAtMs > -Infinity && remote.isConfirmed];
    const mayBeStale = !isListed || (isShared && nowMs - latest.atMs >= RECHECK_INTERVAL_MS);
    if (isOff || !leads() || !mayBeStale || nowMs - latest.atMs < RECHECK_MS) return latest.done;
    const listing = task.inTurn(new RemoteStorage(io, closing), async () => {}, { mustList: true }).catch(() => {});
    latest = { atMs: nowMs, done: withTimeout(machine.clock, RECHECK_MS, listing, () => {}) };
    return latest.done;
  };
}
