import { dirname } from 'node:path';
import { formatBytes } from '../../config/units.ts';
import { codeOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { dirNameOf, fatedDirName } from '../format/file-names.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import type { Log } from '../log/log.ts';
import { type Owner, planSideCopy, type SideCopyFacts, type SideCopyVerdict } from '../policy/side-copies.ts';
import type { LogManager } from './log-manager.ts';
import { extentJob, findSideCopies, type SideCopy } from './side-copies.ts';

const MAX_REMEMBERED_EXTENTS = 10_000;

export interface JudgedCopy extends SideCopyFacts {
  readonly copy: SideCopy;
  readonly verdict: SideCopyVerdict;
}

/** What the metadata knows about the topics that copies belong to. */
export interface TopicFates {
  /** The log that is served here, or else why there is none. */
  logOf(topicId: Uuid, partition: number): Log | 'deleted' | 'unknown' | 'elsewhere';
  isDeletionHeld(): boolean;
}

/** Returns the offsets of a copy, or undefined if it has no batches. An unreadable file may hold any offsets. */
export async function measure(
  runner: JobRunner,
  { files, segmentOffset }: SideCopy,
  signal?: AbortSignal,
): Promise<OffsetSpan | undefined> {
  if (files.length === 0) return undefined;
  try {
    return await runner.run(
      extentJob,
      files.map(({ path }) => path),
      signal && { signal },
    );
  } catch (error) {
    if (!codeOf(error) || signal?.aborted) throw error;
    return { baseOffset: segmentOffset ?? 0, endOffset: Infinity };
  }
}

/** A tiered log's local start says nothing of what has been deleted. */
const startOf = (log: Log): number => Math.min(log.deletedOffset, log.logStartOffset);

/** Removes the copies whose records are known to be deleted, at each check of retention. */
export class SideCopySweeper {
  readonly #machine: Machine;
  readonly #storage: LogManager;
  readonly #topics: TopicFates;
  #task: ScheduledTask | undefined;
  readonly #closing = new AbortController();
  /** Where each log began when it was first seen whole, and when it was last found to have no copies. */
  readonly #starts = new WeakMap<Log, { first: number; swept: number }>();
  /** The key is made of the names, sizes and times of a copy's files. */
  readonly #extents = new Map<string, OffsetSpan>();

  constructor(machine: Machine, storage: LogManager, topics: TopicFates) {
    this.#machine = machine;
    this.#storage = storage;
    this.#topics = topics;
  }

  /** This must come before retention or a client can move a log's start. */
  start(firstDelayMs: number, intervalMs: number): void {
    for (const { servedLog } of this.#storage.logs) if (servedLog) this.#startsOf(servedLog);
    this.#task = new ScheduledTask(this.#machine, { firstDelayMs, intervalMs }, () => this.#sweep());
  }

  async sweepNow(): Promise<void> {
    await this.#task?.run();
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#task?.stop();
  }

  /** Lists the copies of the partitions with this topic's name, or else all copies. */
  async list(topic?: string): Promise<JudgedCopy[]> {
    const judged: JudgedCopy[] = [];
    for await (const copy of this.#find((name) => topic === undefined || name?.topic === topic)) {
      judged.push(this.#judge(copy, await this.#extentOf(copy)));
    }
    return judged;
  }

  #find(isWanted: Parameters<typeof findSideCopies>[2]): AsyncGenerator<SideCopy> {
    return findSideCopies(this.#machine, this.#storage.directories, isWanted, this.#closing.signal);
  }

  async #extentOf(copy: SideCopy): Promise<OffsetSpan | undefined> {
    const key = JSON.stringify(copy.files);
    const extent = this.#extents.get(key) ?? (await measure(this.#machine.workers, copy, this.#closing.signal));
    if (this.#extents.size >= MAX_REMEMBERED_EXTENTS) this.#extents.clear();
    if (extent) this.#extents.set(key, extent);
    return extent;
  }

  #judge(copy: SideCopy, extent: OffsetSpan | undefined): JudgedCopy {
    const facts = { copy, extent, owner: this.#ownerOf(copy) };
    return { ...facts, verdict: planSideCopy(facts, this.#topics.isDeletionHeld()) };
  }

  #ownerOf({ owner }: SideCopy): Owner | undefined {
    if (!owner) return undefined;
    const log = owner.topicId === undefined ? 'unknown' : this.#topics.logOf(owner.topicId, owner.partition);
    if (typeof log === 'string') return { state: log };
    const starts = this.#startsOf(log);
    if (!starts) return { state: 'elsewhere' };
    const logStartOffset = startOf(log);
    const remoteBase = log.remote?.summarise().segments[0]?.baseOffset ?? Infinity;
    const oldestBaseOffset = Math.min(remoteBase, log.segments.first.baseOffset);
    const hasStartMoved = logStartOffset > starts.first;
    return { state: 'here', logStartOffset, oldestBaseOffset, hasStartMoved, deletes: log.config.deletes };
  }

  /** Returns undefined while the log's end is unknown, since accepting the loss can move its start. */
  #startsOf(log: Log): { first: number; swept: number } | undefined {
    if (log.unknownEnd) return undefined;
    const starts = this.#starts.get(log) ?? { first: startOf(log), swept: 0 };
    this.#starts.set(log, starts);
    return starts;
  }

  async #sweep(): Promise<void> {
    // A log's directory can be long, so one that had no copies is listed again only when the log's start has moved.
    const moved = new Map<string, () => void>();
    for (const stored of this.#storage.logs) {
      const log = stored.servedLog;
      const starts = log && this.#startsOf(log);
      const swept = log ? startOf(log) : 0;
      if (starts && starts.swept !== swept) moved.set(dirNameOf(stored), () => Object.assign(starts, { swept }));
    }
    try {
      for await (const copy of this.#find((name) => !!name && (name.isStray || moved.has(dirNameOf(name))))) {
        // A stray log is read only if its offsets can matter.
        const extent = this.#ownerOf(copy)?.state === 'here' ? await this.#extentOf(copy) : undefined;
        const { action, reason } = this.#judge(copy, extent).verdict;
        if (action === 'delete') await this.#remove(copy, reason);
        else if (copy.owner) moved.delete(dirNameOf(copy.owner));
      }
    } catch (error) {
      if (this.#closing.signal.aborted) return;
      throw error;
    }
    for (const noteSwept of moved.values()) noteSwept();
  }

  async #remove(
    { kind, path, owner, sizeBytes, files }: SideCopy,
    reason: 'topic-deleted' | 'below-start-offset',
  ): Promise<void> {
    const { disk, logger, random } = this.#machine;
    // A file that was still being written has more than was measured.
    if (files.some((file) => disk.stat(file.path)?.sizeBytes !== file.sizeBytes)) return;
    // After this rename, the next start removes whatever a crash leaves of the directory.
    const doomed = kind === 'stray' && owner ? `${dirname(path)}/${fatedDirName(owner, 'delete', random)}` : path;
    if (doomed !== path) disk.rename(path, doomed);
    await disk.removeAsync(doomed);
    const cause = reason === 'topic-deleted' ? 'its topic was deleted' : "its offsets lie below the log's start";
    const fields = { event: 'deletion', topic: owner?.topic, reason };
    logger.info(`Deleted the copy ${path} (${formatBytes(sizeBytes)}), since ${cause}.`, fields);
  }
}
