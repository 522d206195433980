// A log that another process may have open. The writer tells nobody how far it has synced, so the reader syncs the files
// itself before it shows a record: what it has shown then survives whatever becomes of the writer.

import { type LogConfig, resolveLogConfig } from '../../config/log-config.ts';
import { staticLayers } from '../../config/precedence.ts';
import { readMetadataImage } from '../../metadata/read-image.ts';
import { ResourceType } from '../../metadata/records.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { NotReady } from '../../platform/disk/not-ready.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { sleep, systemClock } from '../../platform/time/clock.ts';
import { readMarker } from '../../record/control.ts';
import { findByTime, type LogRecord } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { parseOffsets } from '../../storage/manager/checkpoint.ts';
import { expectNoMore, timeOf } from '../arguments.ts';
import { DISPOSE } from '../broker.ts';
import { decode } from './decode.ts';
import {
  iterate,
  PIECE_BYTES,
  PIECE_RECORDS,
  type Piece,
  type RecordSource,
  readingOf,
  type Wanted,
} from './iterate.ts';
import { LivePartition, type Tail } from './live-partition.ts';
import { TOPIC } from './options.ts';
import type { ReadOnlyLog, ReadOptions } from './types.ts';

/** `follow` looks this often, and a read goes by a listing that is no older. */
const LOOK_INTERVAL_MS = 20;
/** In a log of very many segments, listing them takes at most this share of the time. */
const MAX_LOOKING_SHARE = 0.1;
const CONFIG_INTERVAL_MS = 1000;
const BYTES_PER_SEARCH_STEP = 1 << 20;
/** A file that is gone was flushed before it went, and a read-only file system has nothing to sync. */
const NEEDS_NO_SYNC = ['ENOENT', 'EROFS', 'EINVAL'];

function ignoreNeedless(error: unknown): void {
  if (!NEEDS_NO_SYNC.includes(codeOf(error) ?? '')) throw error;
}

/** What is known of the log since the latest look. */
class Reader implements RecordSource {
  isClosed = false;
  startOffset = 0;
  endOffset = 0;
  readonly #disk: Disk;
  readonly #directory: string;
  readonly #files: LivePartition;
  /** Until the first look, the writer's last checkpoint says what need not be checked. */
  #knownOffset: number;
  #damage: KlammError | undefined;
  #config: { value: LogConfig; readAtMs: number } | undefined;
  #lookDueMs = 0;
  /** By producer, its transaction that was last looked up. */
  readonly #outcomes = new Map<number, { fromOffset: number; markerOffset: number; commits: boolean }>();

  constructor(disk: Disk, directory: string) {
    this.#disk = disk;
    this.#directory = directory;
    this.#files = new LivePartition(disk, `${directory}/${TOPIC}-0`);
    const checkpoint = parseOffsets(readFile(disk, `${directory}/recovery-point-offset-checkpoint`) ?? Buffer.alloc(0));
    this.#knownOffset = checkpoint?.rows.find(([topic]) => topic === TOPIC)?.[2] ?? 0;
  }

  /** Damage counts as one more record, so that a read which gets there fails. */
  get stableOffset(): number {
    return this.endOffset + (this.#damage ? 1 : 0);
  }

  /** Each opening by a writer can change the configs. */
  get #logConfig(): LogConfig {
    const nowMs = systemClock.monotonicMs();
    if (!this.#config || nowMs - this.#config.readAtMs > CONFIG_INTERVAL_MS) {
      const configs = readMetadataImage(this.#disk, this.#directory)?.configs(ResourceType.topic, TOPIC);
      this.#config = { value: resolveLogConfig(configs ?? new Map(), staticLayers(new Map())), readAtMs: nowMs };
    }
    return this.#config.value;
  }

  readonly look = coalesce(async () => {
    const [steps, fromOffset] = [this.#files.findTail(this.#knownOffset), this.endOffset];
    let [startedMs, step] = [systemClock.monotonicMs(), steps.next()];
    for (; !step.done; step = steps.next()) startedMs = await systemClock.nextTurn().then(systemClock.monotonicMs);
    const tookMs = systemClock.monotonicMs() - startedMs;
    for (const path of this.#unsyncedIn(step.value, fromOffset)) await this.#disk.syncAsync(path).catch(ignoreNeedless);
    this.#accept(step.value);
    this.#lookDueMs = systemClock.monotonicMs() + Math.max(LOOK_INTERVAL_MS, tookMs / MAX_LOOKING_SHARE);
  });

  /** For the properties, which cannot wait. */
  lookNow(): this {
    if (this.isClosed) return this;
    try {
      const tail = runToEnd(this.#files.findTail(this.#knownOffset));
      for (const path of this.#unsyncedIn(tail, this.endOffset)) {
        try {
          this.#disk.sync(path);
        } catch (error) {
          ignoreNeedless(error);
        }
      }
      this.#accept(tail);
      return this;
    } catch (error) {
      throw this.explain(error);
    }
  }

  #unsyncedIn({ endOffset, unsyncedPaths, damage }: Tail, shownOffset: number): readonly string[] {
    if (endOffset >= shownOffset || damage) return endOffset > this.endOffset ? unsyncedPaths : [];
    const message = `The log in ${this.#directory} ended at ${shownOffset}, and now ends at ${endOffset}. It has been replaced or has lost its end. Open it again.`;
    throw new KlammError('KLAMM_LOG_OFFLINE', message);
  }

  #accept({ endOffset, damage }: Tail): void {
    this.#damage = damage;
    this.#knownOffset = this.endOffset = Math.max(this.endOffset, endOffset);
    this.#noteStart();
    // The writer moves its start past expired records in memory, and may not be running at all.
    const { maxAgeMs } = this.#logConfig;
    if (maxAgeMs === Infinity) return;
    try {
      this.startOffset = runToEnd(this.search(systemClock.wallMs() - maxAgeMs));
    } catch (error) {
      // A read that gets to the damage reports it.
      if (codeOf(error) !== 'KLAMM_CORRUPT_BATCH') throw error;
    }
  }

  #noteStart(): void {
    this.startOffset = Math.max(this.startOffset, Math.min(this.endOffset, this.#files.startOffset));
  }

  *search(timeMs: number): Generator<undefined, number> {
    const { endOffset } = this;
    for (let offset = this.#files.offsetBefore(timeMs, this.startOffset); ; yield) {
      let [found, leftBytes] = [undefined as number | undefined, BYTES_PER_SEARCH_STEP];
      const fromOffset = Math.max(offset, this.#files.startOffset);
      offset = this.#files.walk(fromOffset, endOffset, (header, cursor) => {
        found = findByTime(cursor.bytes(), timeMs, fromOffset)?.offset;
        leftBytes -= header.sizeBytes;
        return found === undefined && leftBytes > 0;
      });
      if (found !== undefined || offset >= endOffset) return found ?? endOffset;
    }
  }

  readPiece({ offset, endOffset, maxRecords }: Wanted): Piece {
    if (offset >= this.endOffset) throw this.#damage;
    if (systemClock.monotonicMs() > this.#lookDueMs) throw new NotReady(this.look());
    const { maxAgeMs, compacts } = this.#logConfig;
    // Hiding a key's latest record would show its earlier ones, so a compacted log hides only its expired front.
    const expiredBeforeMs = compacts ? -Infinity : systemClock.wallMs() - maxAgeMs;
    const piece: Piece = { records: [], nextOffset: offset };
    const { records } = piece;
    let leftBytes = PIECE_BYTES;
    try {
      const reached = this.#files.walk(offset, Math.min(endOffset, this.endOffset), (header, cursor, path) => {
        const isShown = this.#isCommitted(header);
        piece.isBlocked = isShown === undefined;
        if (piece.isBlocked) return false;
        const place = { path, position: cursor.position };
        for (const record of isShown ? decode(cursor.bytes(), header, place, piece.nextOffset) : [])
          if (record.timestamp >= expiredBeforeMs || record.timestamp < 0) records.push(record);
        piece.nextOffset = header.lastOffset + 1;
        leftBytes -= header.sizeBytes;
        return leftBytes > 0 && records.length < Math.min(maxRecords, PIECE_RECORDS);
      });
      if (!piece.isBlocked) piece.nextOffset = reached;
    } catch (error) {
      // The records before the damage are given first, and the next piece begins with it.
      if (piece.nextOffset === offset) throw error;
    }
    this.#noteStart();
    return piece;
  }

  /**
   * Only a broker that has served the log writes transactions. Its index of aborted ones is written after their markers,
   * so the marker itself is looked for. The result is undefined while there is none.
   */
  #isCommitted({ attributes, producerId, baseOffset, lastOffset }: BatchHeader): boolean | undefined {
    if (attributes & Attribute.control) return false;
    if (!(attributes & Attribute.transactional)) return true;
    const known = this.#outcomes.get(producerId);
    if (known && known.fromOffset <= baseOffset && baseOffset < known.markerOffset) return known.commits;
    if (this.#outcomes.size >= PIECE_RECORDS) this.#outcomes.clear();
    let commits: boolean | undefined;
    this.#files.walk(lastOffset + 1, this.endOffset, (header, cursor) => {
      if (header.producerId !== producerId || !(header.attributes & Attribute.control)) return true;
      // The cleaner empties a marker only once its transaction has no records left.
      commits = header.recordCount > 0 && readMarker(cursor.bytes())?.commits === true;
      this.#outcomes.set(producerId, { fromOffset: baseOffset, markerOffset: header.baseOffset, commits });
      return false;
    });
    return commits;
  }

  async nextChange(_offset: number, signal: AbortSignal | undefined): Promise<void> {
    await sleep(systemClock, Math.max(1, this.#lookDueMs - systemClock.monotonicMs()), signal);
    if (!this.isClosed) await this.lookAndGive(() => undefined);
  }

  /** Gives what holds after a look that began with the call. */
  async lookAndGive<T>(result: () => T | Promise<T>): Promise<T> {
    try {
      this.expectOpen();
      await this.look();
      return await result();
    } catch (error) {
      throw this.explain(error);
    }
  }

  nextTurn(): Promise<void> {
    return systemClock.nextTurn();
  }

  expectOpen(): void {
    if (this.isClosed) throw new KlammError('KLAMM_LOG_CLOSED', `${this.#directory} is closed. Open it again.`);
  }

  explain(cause: unknown): KlammError {
    if (cause instanceof KlammError) return cause;
    return new KlammError('KLAMM_DISK_ERROR', `${this.#directory}: ${messageOf(cause)}`, { cause });
  }
}

/** `directory` is absolute. */
export async function openReadOnly(directory: string, disk: Disk = nodeDisk): Promise<ReadOnlyLog> {
  let reader: Reader;
  try {
    if (!disk.stat(`${directory}/${TOPIC}-0`)?.isDirectory) throw new Error('it holds no log that openLog has made');
    reader = new Reader(disk, directory);
    await reader.look();
  } catch (cause) {
    if (cause instanceof KlammError) throw cause;
    throw new KlammError('KLAMM_BAD_DIRECTORY', `${directory} cannot be read: ${messageOf(cause)}.`, { cause });
  }
  const records = (from: unknown, options: unknown, end: () => number): AsyncIterableIterator<LogRecord> => {
    const [reading, ending] = [readingOf(options), reader.lookAndGive(end)];
    // The iterator reports a failure, if it is ever used.
    ending.catch(() => {});
    return iterate(reader, from, reading, ending);
  };
  const close = async (): Promise<void> => {
    reader.isClosed = true;
  };
  const refuse = async (): Promise<never> => {
    throw new KlammError('KLAMM_READ_ONLY', `${directory} was opened with readOnly. Write in the process that has it.`);
  };
  const log: ReadOnlyLog = {
    get startOffset() {
      return reader.lookNow().startOffset;
    },
    get endOffset() {
      return reader.lookNow().endOffset;
    },
    read: (from?: number, options?: ReadOptions) => records(from, options, () => reader.stableOffset),
    follow: (from?: number, options?: ReadOptions) => records(from, options, () => Infinity),
    offsetForTime: (time, ...more) =>
      reader.lookAndGive(async () => {
        expectNoMore('offsetForTime', more);
        for (const steps = reader.search(timeOf('The time', time)); ; await systemClock.nextTurn()) {
          const step = steps.next();
          if (step.done) return step.value;
        }
      }),
    close,
    [DISPOSE]: close,
  };
  // Types do not reach JavaScript callers.
  return Object.assign(log, { append: refuse, deleteBefore: refuse, flush: refuse });
}
