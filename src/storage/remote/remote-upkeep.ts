// Schedules the expiry, the late erasures and the compaction of one partition's remote segments. Each has a timer of its
// own, so that none waits for another or for the next round of uploads, and a log that uses none has no timer.

import { setMaxListeners } from 'node:events';
import type { CleanerConfig } from '../../config/broker-config.ts';
import type { RemoteConfig } from '../../config/remote-config.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import type { PurgeInput } from '../cleaner/purge-job.ts';
import type { RemoteTier, StoredLog } from '../manager/stored-log.ts';
import type { CleaningPlan } from '../policy/cleaning.ts';
import { ageSpanMsOf } from '../policy/max-age.ts';
import type { RemoteIo } from './io/remote-io.ts';
import { RemoteCleaner } from './remote-cleaner.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteLogTask } from './remote-log-task.ts';
import { type EraseOrder, type RemoteErasure, RemotePurger } from './remote-purger.ts';
import { RemoteStorage } from './remote-storage.ts';
import { Rewriter } from './rewriter.ts';

const MIN_REST_MS = 100;
/** A timer is set no further ahead than this, since the wall clock can be set. */
const MAX_REST_MS = 3_600_000;

export interface UpkeepParts {
  readonly machine: Machine;
  readonly io: RemoteIo;
  readonly config: RemoteConfig;
  readonly isOff: boolean;
  readonly closing: AbortSignal;
  /** All partitions share these. */
  readonly rewriteSlots: Semaphore;
  readonly passSlots: Semaphore;
  cleanerConfig(): CleanerConfig;
  maySplit(): boolean;
  leads(): boolean;
  runRound(): Promise<void>;
}

/** The work may be waiting for a slot, for which neither a stop nor the local log must wait. */
function untilAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal.reason);
    if (signal.aborted) giveUp();
    signal.addEventListener('abort', giveUp);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', giveUp));
  });
}

export class RemoteUpkeep implements RemoteTier {
  readonly #remote: RemoteLog;
  readonly #task: RemoteLogTask;
  readonly #parts: UpkeepParts;
  readonly #purger: RemotePurger;
  readonly #cleaner: RemoteCleaner;
  readonly #stopping = new AbortController();
  #purging: ScheduledTask | undefined;
  #erasing: ScheduledTask | undefined;
  #cleaning: ScheduledTask | undefined;
  #cleaningDueAtMs = Infinity;

  constructor(remote: RemoteLog, stored: StoredLog, task: RemoteLogTask, parts: UpkeepParts) {
    this.#remote = remote;
    this.#task = task;
    this.#parts = parts;
    this.#purger = new RemotePurger(remote, task, parts.maySplit);
    this.#cleaner = new RemoteCleaner(remote, stored, task);
  }

  get #mayWork(): boolean {
    const { log } = this.#remote;
    const { isOff, leads } = this.#parts;
    return !isOff && !this.#stopping.signal.aborted && log.isUsable && !log.config.isDeletionHeld && leads();
  }

  /** A follower is told by its leader. */
  get cleanedOffset(): number {
    return this.#remote.isServed && this.#parts.leads() ? this.#remote.cleanedOffset : Infinity;
  }

  /** Call this when the segments, the configs or the leader may have changed. */
  wake(): void {
    const { log, isServed } = this.#remote;
    if (!this.#mayWork) return;
    if (log.ages) this.#purgeSoon();
    if (this.#purger.erasureDueAtMs < Infinity) this.#eraseSoon();
    if (!log.config.compacts || !isServed) return;
    this.#cleaning ??= this.#schedule(
      'compacted',
      this.#parts.config,
      () => this.#cleaningDueAtMs,
      () => this.#cleanIfDue(),
    );
    this.#cleaning.run().catch(() => {});
  }

  /** The start moves several times a second, and most moves leave nothing to do. */
  noteStartMoved(): void {
    const remote = this.#remote;
    if (remote.catalog.isCopy) remote.deleteBefore(remote.log.localLogStartOffset);
    if ((remote.pendingDeletions.length > 0 || !this.#purger.knowsOfStart) && this.#mayWork) this.#purgeSoon();
  }

  #purgeSoon(): void {
    const { config } = this.#parts;
    const { log } = this.#remote;
    const retry = {
      backoffMs: Math.min(config.backoffMs, ageSpanMsOf(log.config) / 10),
      get maxBackoffMs() {
        return Math.min(config.maxBackoffMs, ageSpanMsOf(log.config) / 2);
      },
    };
    const dueAtMs = (): number =>
      log.ages ? Math.min(this.#purger.expiryDueAtMs, this.#task.listingDueAtMs) : Infinity;
    this.#purging ??= this.#schedule('purged', retry, dueAtMs, () => this.#purgeIfDue());
    this.#purging.run().catch(() => {});
  }

  #eraseSoon(): void {
    this.#erasing ??= this.#schedule(
      'erased from',
      this.#parts.config,
      () => this.#purger.erasureDueAtMs,
      () => this.#purger.eraseLate(this.#rewriter()),
    );
    this.#erasing.run().catch(() => {});
  }

  #schedule(
    what: string,
    retry: Pick<RemoteConfig, 'backoffMs' | 'maxBackoffMs'>,
    dueAtMs: () => number,
    work: () => Promise<void>,
  ): ScheduledTask {
    const { machine } = this.#parts;
    const remote = this.#remote;
    const intervalMs = (): number => {
      const waitMs = this.#mayWork ? Math.ceil(dueAtMs() - machine.clock.wallMs()) : Infinity;
      return waitMs === Infinity ? waitMs : Math.min(Math.max(waitMs, MIN_REST_MS), MAX_REST_MS);
    };
    return new ScheduledTask(machine, { firstDelayMs: Infinity, intervalMs, retry }, async () => {
      try {
        if (this.#mayWork) await work();
        remote.rewriteProblems.delete(what);
      } catch (error) {
        if (!this.#mayWork) return;
        const problem = `Its remote segments cannot be ${what} for now. ${messageOf(error)}`;
        if (problem !== remote.rewriteProblems.get(what) && !remote.problem) remote.log.warn(problem);
        remote.rewriteProblems.set(what, problem);
        throw error;
      }
    });
  }

  #rewriter(signal?: AbortSignal, { hasDeadline = false } = {}): Rewriter {
    const { io, closing, rewriteSlots: slots } = this.#parts;
    const ending = signal ? AbortSignal.any([signal, this.#stopping.signal]) : this.#stopping.signal;
    // Several downloads of a rewrite listen to this at once.
    setMaxListeners(0, ending);
    return new Rewriter(this.#remote, this.#task, new RemoteStorage(io, ending), { slots, closing, hasDeadline });
  }

  async #purgeIfDue(): Promise<void> {
    const { log, pendingDeletions } = this.#remote;
    const mustList = this.#task.listingDueAtMs <= log.context.clock.wallMs();
    const rewriter = this.#rewriter(undefined, { hasDeadline: true });
    if (pendingDeletions.length > 0 || mustList) await this.#task.deletePassed(rewriter.remoteStorage);
    await this.#purger.purgeExpired(rewriter);
  }

  async #cleanIfDue(): Promise<void> {
    const cleaner = this.#parts.cleanerConfig();
    this.#cleaningDueAtMs = Infinity;
    if (!cleaner.enabled || !this.#remote.isConfirmed) return;
    let plan = await this.#cleaner.plan(false);
    if (plan.action === 'clean') plan = await this.#cleanOnce(cleaner, false);
    this.#cleaningDueAtMs = plan.action === 'wait' ? (plan.dueAtMs ?? Infinity) : -Infinity;
  }

  /** Gives the plan for what is left. */
  async #cleanOnce(cleaner: CleanerConfig, isEager: boolean, signal?: AbortSignal): Promise<CleaningPlan> {
    const pass = this.#parts.passSlots.run(() => this.#cleaner.clean(this.#rewriter(signal), cleaner, isEager));
    await untilAborted(pass, this.#stopping.signal);
    return this.#cleaner.plan(isEager);
  }

  async compact(signal: AbortSignal): Promise<CleaningPlan | undefined> {
    if (!this.#mayWork || !this.#remote.isServed) return undefined;
    try {
      await untilAborted(this.uploadNow(), signal);
      return await untilAborted(this.#cleanEagerly(signal), signal);
    } catch (error) {
      if (!signal.aborted) throw error;
      const message = `The cleaning of the remote segments of ${this.#remote.log.dir} was interrupted. Ask again.`;
      throw new KlammError('KLAMM_COMPACTION_INTERRUPTED', message);
    }
  }

  async #cleanEagerly(signal?: AbortSignal): Promise<CleaningPlan> {
    const endOffset = this.#remote.segments.at(-1)?.endOffset ?? 0;
    let plan = await this.#cleaner.plan(true);
    // A log that keeps growing must not keep this going. Two more passes take tombstones that are due at once.
    for (let passesAtEnd = 0; plan.action === 'clean' && passesAtEnd < 3; ) {
      plan = await this.#cleanOnce(this.#parts.cleanerConfig(), true, signal);
      if (this.#remote.cleanedOffset >= endOffset) passesAtEnd++;
    }
    return plan;
  }

  uploadNow(): Promise<void> {
    this.#task.hurriedOffset = this.#remote.log.segments.active.baseOffset;
    return this.#parts.runRound();
  }

  /** Does what is due now. In a test broker's jump, compaction disregards the dirty ratio, as it does on the disk. */
  async catchUp(): Promise<void> {
    const { log, isServed } = this.#remote;
    if (!this.#mayWork) return;
    await this.#purging?.run();
    await this.#erasing?.run();
    if (log.ageing && log.config.compacts && isServed && this.#parts.cleanerConfig().enabled)
      await this.#cleanEagerly();
  }

  erase(order: EraseOrder): Promise<RemoteErasure> {
    return this.#purger.erase(this.#rewriter(order.signal), order);
  }

  async aroundPurge<T>(input: PurgeInput, signal: AbortSignal, purge: () => Promise<T>): Promise<T> {
    if (!this.#remote.isServed) return purge();
    // An upload in between could carry up an earlier value, and leave behind the record that supersedes it.
    this.#task.uploadHolds++;
    try {
      const hasDeadline = input.rule.erasures.length === 0;
      const clearing = this.#purger.clearEarlier(this.#rewriter(signal, { hasDeadline }), input, this.#parts.leads());
      await untilAborted(hasDeadline ? this.#task.precedence.take(clearing) : clearing, signal);
      return await purge();
    } finally {
      this.#task.uploadHolds--;
    }
  }

  eraseAhead(erasures: readonly Erasure[], signal = this.#stopping.signal): Promise<void> {
    return untilAborted(this.#purger.eraseAhead(this.#rewriter(signal), erasures), signal);
  }

  /** Resolves once no scheduled work is under way. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all([this.#purging?.stop(), this.#erasing?.stop(), this.#cleaning?.stop()]);
  }
}
