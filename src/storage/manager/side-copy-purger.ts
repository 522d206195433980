// Erasures and the maximum age reach the copies that lie outside the logs too.

import { basename, dirname } from 'node:path';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { type PurgedFile, purgeCopyJob } from '../cleaner/purge-copy-job.ts';
import { type PurgeRule, removedCountOf } from '../cleaner/purge-filter.ts';
import { dirNameOf, parseDirName } from '../format/file-names.ts';
import { SEGMENT_LIST_FILE } from '../format/segment-list.ts';
import type { LogContext } from '../log/log-context.ts';
import { expiryOf, graceMsOf } from '../policy/max-age.ts';
import type { LogManager } from './log-manager.ts';
import { findSideCopies, type SideCopy } from './side-copies.ts';
import type { StoredLog } from './stored-log.ts';

/** Changes of the metadata that come together cause one look. */
const SETTLE_MS = 250;
/** A stray log's files that hold records and are no part of it. */
const LEFTOVER_NAME = /\.(deleted|cleaned|tmp)$/;

export type CopyOwner = NonNullable<SideCopy['owner']>;

/** One file of a copy, with what was removed from it or else why that failed. */
export type PurgedCopy = { readonly path: string; readonly owner: CopyOwner } & (
  | PurgedFile
  | { readonly failure: string }
);

export interface CopyPurge {
  /** Only the copies of the topics with these names are listed, and every stray directory. */
  topics: ReadonlySet<string>;
  /** Gives undefined for a copy that is to be left alone. */
  ruleOf(owner: CopyOwner): PurgeRule | undefined;
  dryRun?: boolean;
  signal?: AbortSignal | undefined;
}

export interface TopicAges {
  /** This is Infinity for a topic with no maximum age, and undefined for an id that no topic has. */
  maxAgeMsOf(topicId: Uuid): number | undefined;
  hasMaxAge(topic: string): boolean;
  isDeletionHeld(): boolean;
}

interface AgeingFile {
  readonly copy: SideCopy;
  readonly owner: CopyOwner;
  /** The last that its topic is known to have had. */
  maxAgeMs: number;
  /** This is -Infinity until the file has been read. */
  oldestMs: number;
}

export class SideCopyPurger {
  readonly #machine: LogContext;
  readonly #storage: LogManager;
  readonly #topics: TopicAges;
  readonly #turns = new Semaphore(1);
  readonly #task: ScheduledTask;
  readonly #settling: Deadline;
  /** The files with batches that have been found so far, by path. */
  readonly #files = new Map<string, AgeingFile>();
  /** A running broker sets records aside only when it opens a log anew, so each open log is looked at once. */
  readonly #examined = new WeakSet<object>();
  /** A running broker makes a stray directory only when one of these logs leaves it. */
  #logs: StoredLog[] | undefined;
  #intervalMs = Infinity;

  constructor(machine: LogContext, storage: LogManager, topics: TopicAges) {
    this.#machine = machine;
    this.#storage = storage;
    this.#topics = topics;
    this.#task = new ScheduledTask(machine, { intervalMs: () => this.#intervalMs }, (signal) => this.#expire(signal));
    this.#settling = new Deadline(machine.clock, () => void this.#task.run());
  }

  /** This must be called once the logs are open, and after each change of the metadata. */
  noteChange(): void {
    if (!this.#settling.isSet) this.#settling.set(SETTLE_MS);
  }

  close(): Promise<void> {
    this.#settling.clear();
    return this.#task.stop();
  }

  /** Applies rules to the copies on this broker. The caller sees to it that deletion is not held. */
  async purge({ topics, ruleOf, dryRun = false, signal }: CopyPurge): Promise<PurgedCopy[]> {
    const purged: PurgedCopy[] = [];
    for await (const copy of this.#find((name) => name.isStray || topics.has(name.topic), signal)) {
      const { owner } = copy;
      const rule = owner && ruleOf(owner);
      if (!owner || !rule) continue;
      if (!dryRun) await this.#tidyIfEmpty(copy);
      for (const { path } of copy.files) {
        const outcome = await this.#purgeFile(copy, path, rule, dryRun, signal);
        if (outcome) purged.push({ path, owner, ...outcome });
      }
    }
    return purged;
  }

  #find(
    isWanted: (name: { topic: string; partition: number; isStray: boolean }) => boolean,
    signal?: AbortSignal,
  ): AsyncGenerator<SideCopy> {
    return findSideCopies(this.#machine, this.#storage.directories, (name) => !!name && isWanted(name), signal);
  }

  /** Resolves to undefined if the file is gone. */
  #purgeFile(
    copy: SideCopy,
    path: string,
    rule: PurgeRule,
    isDryRun: boolean,
    signal?: AbortSignal,
  ): Promise<PurgedFile | { failure: string } | undefined> {
    const { disk, workers, logger } = this.#machine;
    return this.#turns.run(async () => {
      try {
        if (this.#storage.logs.some(({ log }) => log?.isClosed && !log.failure && path.startsWith(`${log.dir}/`)))
          return { failure: 'Its log is being truncated, so it may not be whole yet.' };
        const purged = await workers.run(purgeCopyJob, { path, rule, isDryRun }, signal && { signal });
        if (isDryRun) return purged;
        const count = removedCountOf(purged.tally);
        const isChanged = count + purged.unreadableBytes > 0;
        if (copy.kind === 'stray') await this.#tidyStray(copy.path, isChanged ? path : undefined);
        if (!isChanged) return purged;
        const reason = rule.erasures.length > 0 ? 'erasure' : 'past-max-age';
        const cause = reason === 'erasure' ? 'for an erasure' : 'as older than klamm.retention.max.ms';
        const message = `Removed ${count} records and ${purged.unreadableBytes} unreadable bytes from the copy ${path}, ${cause}.`;
        logger.info(message, { event: 'deletion', topic: copy.owner?.topic, reason });
        return purged;
      } catch (error) {
        signal?.throwIfAborted();
        if (!codeOf(error)) throw error;
        return codeOf(error) === 'ENOENT' && !disk.stat(path) ? undefined : { failure: messageOf(error) };
      }
    });
  }

  /** A stray log may have no records but those of segments that were waiting for their deletion. */
  async #tidyIfEmpty({ kind, path, files }: SideCopy): Promise<void> {
    if (kind === 'stray' && files.length === 0) await this.#turns.run(() => this.#tidyStray(path, undefined));
  }

  /** An import of the stray log rebuilds the indexes of a segment that has changed, and must not take it for short. */
  async #tidyStray(dir: string, changedPath: string | undefined): Promise<void> {
    const { disk } = this.#machine;
    const stem = changedPath && dirname(changedPath) === dir ? basename(changedPath, '.log') : undefined;
    const outdated = stem ? [`${stem}.index`, `${stem}.timeindex`, SEGMENT_LIST_FILE] : [];
    for (const { name } of disk.stat(dir) ? disk.list(dir) : []) {
      if (LEFTOVER_NAME.test(name) || outdated.includes(name)) await disk.removeAsync(`${dir}/${name}`);
    }
  }

  /** Looks four times in the shortest grace period, and purges a file once half of its own has passed. */
  async #expire(signal: AbortSignal): Promise<void> {
    const { clock, logger } = this.#machine;
    const logs = this.#storage.logs;
    try {
      await this.#emptyTrash();
      await this.#discover(logs, signal);
      let shortestMs = logs.reduce((least, { log }) => Math.min(least, log?.config.maxAgeMs ?? Infinity), Infinity);
      for (const [path, file] of this.#files) {
        const { topicId } = file.owner;
        file.maxAgeMs = (topicId === undefined ? undefined : this.#topics.maxAgeMsOf(topicId)) ?? file.maxAgeMs;
        shortestMs = Math.min(shortestMs, file.maxAgeMs);
        if (file.maxAgeMs === Infinity || this.#topics.isDeletionHeld()) continue;
        if (clock.wallMs() < expiryOf(file.oldestMs, file) + graceMsOf(file) / 2) continue;
        const expiry = { stampedBeforeMs: clock.wallMs() - file.maxAgeMs, arrivedBelowOffset: 0 };
        const outcome = await this.#purgeFile(file.copy, path, { belowOffset: 0, erasures: [], expiry }, false, signal);
        if (!outcome) this.#files.delete(path);
        else if ('failure' in outcome)
          logger.warn(`The expired records of ${path} could not be removed. ${outcome.failure}`);
        else if (outcome.oldestMs === Infinity) this.#files.delete(path);
        else file.oldestMs = outcome.oldestMs;
      }
      this.#intervalMs = graceMsOf({ maxAgeMs: shortestMs }) / 4;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** A replica may have moved away before its topic got a maximum age, and then waits for the whole delay. */
  async #emptyTrash(): Promise<void> {
    if (this.#topics.isDeletionHeld()) return;
    await this.#machine.trash.hurryWhere((path) => {
      const name = parseDirName(basename(path));
      return name?.fate === 'delete' && this.#topics.hasMaxAge(name.topic);
    });
  }

  async #discover(logs: StoredLog[], signal: AbortSignal): Promise<void> {
    const hasLostLog = this.#logs?.some((stored) => !stored.directory.logs.has(stored)) ?? true;
    // A log that did not load has no configs, and its copies are looked at whatever they are.
    const unexamined = logs.filter(
      (stored) => stored.log?.config.maxAgeMs !== Infinity && !this.#examined.has(stored.log ?? stored),
    );
    const names = new Set(unexamined.map(dirNameOf));
    const examining = unexamined.map((stored) => stored.log ?? stored);
    const copies =
      hasLostLog || names.size > 0 ? this.#find((name) => name.isStray || names.has(dirNameOf(name)), signal) : [];
    for await (const copy of copies) {
      if (copy.owner && this.#topics.hasMaxAge(copy.owner.topic) && !this.#topics.isDeletionHeld())
        await this.#tidyIfEmpty(copy);
      for (const { path, sizeBytes, modifiedMs } of copy.files) {
        const before = this.#files.get(path)?.copy.files.find((each) => each.path === path);
        if (!copy.owner || (before?.sizeBytes === sizeBytes && before.modifiedMs === modifiedMs)) continue;
        this.#files.set(path, { copy, owner: copy.owner, maxAgeMs: Infinity, oldestMs: -Infinity });
      }
    }
    this.#logs = logs;
    for (const each of examining) this.#examined.add(each);
  }
}
