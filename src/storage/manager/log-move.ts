// A log moves to another log directory while it is served. Its files are mirrored into a `-delete` directory there, which
// any start removes. Once little is left, the log is closed, the rest is copied and synced, and then:
//
//   1. The copy, which has the file `klamm-moved`, is renamed to `-future`.
//   2. The original is renamed to `-delete`. Until then a start removes the copy, and from then on serves it.
//   3. The copy gets the partition's name.

import { basename } from 'node:path';
import type { FileStatus } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import type { RateLimiter } from '../../platform/time/rate-limiter.ts';
import { dirNameOf, fatedDirName, MOVED_MARK } from '../format/file-names.ts';
import type { Log } from '../log/log.ts';
import type { Segment } from '../log/segment.ts';
import type { LogDirectory } from './log-directory.ts';
import type { StoredLog } from './stored-log.ts';
import { reloadElsewhere } from './truncate.ts';

const CHUNK_BYTES = 1 << 20;
/** The log is closed for about as long as it takes to copy this much. */
const MAX_LAST_BYTES = 4 << 20;
/** These files are of work that the closing of the log has ended. */
const LEFTOVER_NAME = /\.(deleted|cleaned|swap|tmp)$/;

const versionOf = ({ sizeBytes, modifiedMs }: FileStatus): string => `${sizeBytes} ${modifiedMs}`;

export class LogMove {
  readonly to: LogDirectory<StoredLog>;
  readonly abort = new AbortController();
  readonly #stored: StoredLog;
  readonly #limiter: RateLimiter;
  readonly #context: Log['context'];
  #path: string;
  /** How much of each `.log` has been copied. A segment that is rewritten or truncated is another object. */
  readonly #copied = new Map<Segment, number>();
  /** The `versionOf` each index that has been copied, by its path. */
  readonly #indexVersions = new Map<string, string>();
  #dropping: Promise<unknown> | undefined;
  readonly #chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);

  constructor(stored: StoredLog, to: LogDirectory<StoredLog>, limiter: RateLimiter) {
    this.to = to;
    this.#stored = stored;
    this.#limiter = limiter;
    this.#context = stored.expectLog().context;
    this.#path = `${to.path}/${fatedDirName(stored, 'delete', this.#context.random)}`;
  }

  get sizeBytes(): number {
    return [...this.#copied.values()].reduce((sum, sizeBytes) => sum + sizeBytes, 0);
  }

  /** The records from the first segment that is not wholly copied on. */
  get offsetLag(): number {
    const { log } = this.#stored;
    const next = log?.segments.all.find((segment) => this.#copied.get(segment) !== log.segments.sizeOf(segment));
    return log && next ? log.logEndOffset - Math.max(next.baseOffset, log.localLogStartOffset) : 0;
  }

  /** Resolves once the copy is nearly whole. Under a throttle that is below the rate of writes, that is never. */
  async catchUp(): Promise<void> {
    this.#context.disk.makeDirectory(this.#path);
    for (let roundBytes = Infinity; roundBytes > MAX_LAST_BYTES; ) {
      // The log is closed for a moment while a follower truncates it.
      const log = await this.#stored.whenServed(this.abort.signal);
      roundBytes = await this.#copySegments(log, this.#limiter);
    }
  }

  /** Removes the copies of segments that have left the log, so that no record outlives its deletion there. */
  async dropStale(): Promise<void> {
    const { log } = this.#stored;
    const stale = [...this.#copied.keys()].filter((segment) => log?.segments.at(segment.baseOffset) !== segment);
    for (const segment of stale) {
      this.#copied.delete(segment);
      const removals = segment.files.map(({ path }) => {
        this.#indexVersions.delete(path);
        return this.#context.disk.removeAsync(this.#targetOf(path));
      });
      this.#dropping = Promise.all([this.#dropping, ...removals]);
    }
    // Every caller waits, since a successor's copy gets the same name.
    await this.#dropping;
  }

  #targetOf(path: string): string {
    return `${this.#path}/${basename(path)}`;
  }

  /** Returns the bytes that it has copied. */
  async #copySegments(log: Log, limiter?: RateLimiter): Promise<number> {
    let total = 0;
    await this.dropStale();
    for (const segment of [...log.segments.all]) {
      const isCurrent = (): boolean => this.#stored.log === log && !segment.isRemoved;
      const [from, sizeBytes] = [this.#copied.get(segment), log.segments.sizeOf(segment)];
      if (from === sizeBytes || !isCurrent()) continue;
      this.#copied.set(segment, from ?? 0);
      const afterChunk = async (position: number, count: number): Promise<boolean> => {
        if (this.#copied.has(segment)) this.#copied.set(segment, position);
        total += count;
        await limiter?.take(count, this.abort.signal);
        this.abort.signal.throwIfAborted();
        await this.dropStale();
        return isCurrent();
      };
      try {
        await this.#copy(segment.data.path, this.#targetOf(segment.data.path), from ?? 0, sizeBytes, afterChunk);
        if (limiter && isCurrent() && segment !== log.segments.active) await this.#copyIndexes(segment);
      } catch (error) {
        // Retention or the cleaner may take the segment meanwhile. The next round sees to what has replaced it.
        if (codeOf(error) !== 'ENOENT' || !limiter) throw error;
      }
    }
    return total;
  }

  /** A long log's indexes are too large to copy while it is closed. */
  async #copyIndexes({ offsets, times }: Segment): Promise<void> {
    for (const { path } of [offsets.file, times.file]) {
      const status = this.#context.disk.stat(path);
      if (!status) continue;
      this.#indexVersions.set(path, versionOf(status));
      await this.#copy(path, this.#targetOf(path), 0, status.sizeBytes);
    }
  }

  async #copy(
    from: string,
    to: string,
    startPosition: number,
    endPosition: number,
    afterChunk?: (position: number, count: number) => Promise<boolean>,
  ): Promise<void> {
    const { disk } = this.#context;
    const source = disk.open(from, 'read');
    try {
      const target = disk.open(to, startPosition === 0 ? 'replace' : 'write');
      try {
        for (let position = startPosition; position < endPosition; ) {
          const count = await source.readAsync(
            this.#chunk.subarray(0, Math.min(CHUNK_BYTES, endPosition - position)),
            position,
          );
          await target.writeAsync([this.#chunk.subarray(0, count)], position);
          position += count;
          if (count === 0 || (await afterChunk?.(position, count)) === false) break;
        }
        await target.syncAsync();
      } finally {
        await target.closeAsync();
      }
    } finally {
      await source.closeAsync();
    }
  }

  /** The log must have no role and no other work. If the move fails before its second step, the log stays where it is. */
  async finish(log: Log): Promise<void> {
    const { disk, random, trash } = this.#context;
    const [stored, to] = [this.#stored, this.to];
    const from = stored.directory;
    const rename = async (name: string): Promise<void> => {
      disk.rename(this.#path, `${to.path}/${name}`);
      this.#path = `${to.path}/${name}`;
      await to.syncNames();
    };
    let failure: unknown;
    await reloadElsewhere(stored, log, async () => {
      const doomed = `${from.path}/${fatedDirName(stored, 'delete', random)}`;
      try {
        await this.#copyRest(log);
        await rename(fatedDirName(stored, 'future', random));
        disk.rename(log.dir, doomed);
      } catch (error) {
        failure = error;
        // While the log is closed, so that a copy that a start would serve cannot fall behind it.
        await this.discard();
        return log.dir;
      }
      this.#copied.clear();
      from.logs.delete(stored);
      to.logs.add(Object.assign(stored, { directory: to, move: undefined }));
      await from.syncNames();
      await rename(dirNameOf(stored));
      disk.remove(`${this.#path}/${MOVED_MARK}`);
      trash.removeAfter(0, [doomed]);
      await from.saveCheckpoints();
      return this.#path;
    });
    if (failure) throw failure;
  }

  async #copyRest(log: Log): Promise<void> {
    const { disk } = this.#context;
    const stored = this.#stored;
    await stored.directory.saveMarks([stored]);
    // The rows of an earlier stay would have recovery trust, or delete, other records.
    await Promise.all(this.to.checkpoints.filter((each) => each.mayMention(stored)).map((each) => each.save()));
    await this.#copySegments(log);
    const mirrored = new Set(log.segments.all.map(({ data }) => data.path));
    const copyDir = async (from: string, to: string): Promise<void> => {
      disk.makeDirectory(to);
      for (const { name, isDirectory } of disk.list(from)) {
        const [source, target] = [`${from}/${name}`, `${to}/${name}`];
        const status = LEFTOVER_NAME.test(name) ? undefined : disk.stat(source);
        if (isDirectory) await copyDir(source, target);
        if (isDirectory || !status) continue;
        const isMirrored = mirrored.has(source) || this.#indexVersions.get(source) === versionOf(status);
        const isWhole = isMirrored && disk.stat(target)?.sizeBytes === status.sizeBytes;
        if (!isWhole) await this.#copy(source, target, 0, status.sizeBytes);
        // Retention goes by a file's time where records have none, and a changed time has a segment read through.
        disk.setModified(target, status.modifiedMs);
      }
      await disk.syncAsync(to);
    };
    writeFile(disk, `${this.#path}/${MOVED_MARK}`, '');
    await copyDir(log.dir, this.#path);
  }

  /** Removes the copy of a move that has been given up. */
  async discard(): Promise<void> {
    const { disk, logger } = this.#context;
    if (this.#stored.directory === this.to) return;
    this.#copied.clear();
    try {
      // Without its mark, no start serves what a crash leaves of the copy.
      disk.remove(`${this.#path}/${MOVED_MARK}`);
      await disk.removeAsync(this.#path);
      await this.to.syncNames();
    } catch (error) {
      logger.warn(`Could not remove ${this.#path}: ${messageOf(error)}`);
    }
  }
}
