import { isUint8Array } from 'node:util/types';
import { BUDGET } from '../../config/broker-config.ts';
import type { OpenNode } from '../../node/open-node.ts';
import { asBuffer } from '../../platform/bytes.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { buildBatch, type NewRecord } from '../../record/build.ts';
import { BatchError, checkBatch } from '../../record/check.ts';
import type { RecordHeader } from '../../record/cursor.ts';
import { readHeader } from '../../record/header.ts';
import { appendOwn, type Partition } from '../../replication/partition.ts';
import { describeUnknownEnd, type UnknownEnd } from '../../storage/format/unknown-end.ts';
import type { Log as Engine } from '../../storage/log/log.ts';
import { searchByTime } from '../../storage/log/search.ts';
import { expectNoMore, fieldsOf, mustBe, timeOf, wholeNumberOf } from '../arguments.ts';
import { DISPOSE } from '../broker.ts';
import { BatchMaps } from './batch-maps.ts';
import { iterate, outOfRange, type RecordSource, readingOf } from './iterate.ts';
import { readPiece } from './read-piece.ts';
import type { Log, LogRecord, NewLogRecord, ReadOptions } from './types.ts';

/** No retry helps with an unknown end, and the command that does help needs a broker. */
export function endIsUnknown(directory: string, unknownEnd: UnknownEnd): KlammError {
  const how = `For that, close the log and serve it with \`klamm start --override log.dirs=${directory}\`.`;
  return new KlammError('KLAMM_UNKNOWN_END', `${describeUnknownEnd(`The log in ${directory}`, unknownEnd)} ${how}`);
}

export class OpenedLog implements Log {
  readonly #directory: string;
  readonly #partition: Partition;
  readonly #engine: Engine;
  readonly #node: OpenNode;
  readonly #source: RecordSource;
  readonly #maps = new BatchMaps();
  #closing: Promise<void> | undefined;
  /** This settles once the appends that wait for room in the budget have been written or rejected. */
  #backlog: Promise<unknown> | undefined;

  constructor(directory: string, partition: Partition, node: OpenNode) {
    this.#directory = directory;
    this.#partition = partition;
    this.#engine = partition.logFor(-1);
    this.#node = node;
    this.#source = this.#asSource();
  }

  get startOffset(): number {
    return this.#engine.localLogStartOffset;
  }

  get endOffset(): number {
    return this.#engine.logEndOffset;
  }

  append(records: NewLogRecord | readonly NewLogRecord[], ...more: unknown[]): Promise<number> {
    return this.#run(async ({ context, config, logEndOffset: endOffset, unknownEnd }) => {
      expectNoMore('append', more);
      const nowMs = context.clock.wallMs();
      const all = Array.from(Array.isArray(records) ? records : [records], (record) => newRecordOf(record, nowMs));
      if (all.length === 0) return endOffset;
      if (unknownEnd) throw endIsUnknown(this.#directory, unknownEnd);
      const { bytes } = checkBatch(buildBatch(all), config, nowMs);
      await this.#store(bytes);
      return readHeader(bytes, 0).baseOffset;
    });
  }

  /** Writes during the call, unless the budget must first make room. Later appends then wait behind this one. */
  async #store(bytes: Buffer): Promise<void> {
    const write = (): { stored: Promise<void> } => {
      this.#node.broker.budget.admit(this.#partition, bytes.length);
      return { stored: appendOwn(this.#partition, bytes) };
    };
    try {
      if (!this.#backlog) return write().stored;
    } catch (error) {
      if (!(error instanceof NotReady)) throw error;
    }
    // The budget works on timers that do not keep the program running.
    const keepAlive = this.#engine.context.clock.after(Infinity, () => {}, { isAwaited: true });
    const written = Promise.resolve(this.#backlog).then(() => whenReady(write));
    const backlog = Promise.allSettled([written]).then(() => {
      keepAlive.cancel();
      if (this.#backlog === backlog) this.#backlog = undefined;
    });
    this.#backlog = backlog;
    return (await written).stored;
  }

  async #flush(): Promise<void> {
    if (this.#backlog) await this.#backlog;
    await this.#engine.flusher.flushAll();
  }

  read(from?: number, options?: ReadOptions): AsyncIterableIterator<LogRecord> {
    return iterate(this.#source, from, readingOf(options), this.#engine.lastStableOffset);
  }

  follow(from?: number, options?: ReadOptions): AsyncIterableIterator<LogRecord> {
    return iterate(this.#source, from, readingOf(options), Infinity);
  }

  #asSource(): RecordSource {
    const engine = this.#engine;
    const isClosed = (): boolean => this.#closing !== undefined;
    return {
      get startOffset() {
        return engine.localLogStartOffset;
      },
      get endOffset() {
        return engine.logEndOffset;
      },
      get stableOffset() {
        return engine.lastStableOffset;
      },
      get isClosed() {
        return isClosed();
      },
      expectOpen: () => this.#expectOpen(),
      readPiece: (wanted) => readPiece(engine, this.#maps, wanted),
      nextChange: async (offset, signal) => {
        if (offset >= engine.lastStableOffset && !isClosed() && !signal?.aborted) await this.#nextChange(signal);
      },
      nextTurn: () => engine.context.clock.nextTurn(),
      explain: (error) => this.#explain(error),
    };
  }

  #nextChange(signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve) => {
      const waiter = {
        wake: (): void => {
          this.#partition.waiters.delete(waiter);
          signal?.removeEventListener('abort', waiter.wake);
          resolve();
        },
      };
      this.#partition.waiters.add(waiter);
      signal?.addEventListener('abort', waiter.wake);
    });
  }

  offsetForTime(time: number | Date, ...more: unknown[]): Promise<number> {
    return this.#run(async (engine) => {
      expectNoMore('offsetForTime', more);
      // The search ends here too, so no record that is appended meanwhile is passed over.
      const { logEndOffset: endOffset } = engine;
      const timeMs = timeOf('The time', time);
      const found = await searchByTime(engine, timeMs, (header, cursor, file) => {
        // The first record that is new enough may have been deleted, and the next may lie in any part.
        if (header.baseOffset < this.startOffset) return cursor.bytes();
        const excerpt = this.#maps.excerpt(file, cursor.position, 'maxTimestamp', timeMs);
        if (!excerpt) this.#maps.note(file, cursor.position, cursor.bytes(), header);
        return excerpt ?? cursor.bytes();
      });
      return found?.offset ?? endOffset;
    });
  }

  deleteBefore(offset: number, ...more: unknown[]): Promise<number> {
    return this.#run(async (engine) => {
      expectNoMore('deleteBefore', more);
      wholeNumberOf('The offset', offset);
      if (offset > engine.logEndOffset) throw outOfRange(this, offset);
      if (!engine.config.deletes && engine.config.compacts) {
        const message = `Nothing was deleted, since cleanup.policy is compact alone. Append tombstones, or open the log with compact,delete.`;
        throw new KlammError('KLAMM_WRITE_REFUSED', message);
      }
      // Appends under way must be stored first. A loss of power could else leave the end below the start.
      await this.#flush();
      while (engine.highWatermark < offset) {
        this.#expectOpen();
        await this.#nextChange(undefined);
      }
      this.#expectOpen();
      return this.#partition.expectLeader().deleteRecordsBefore(offset, 0);
    });
  }

  flush(): Promise<void> {
    return this.#run(() => this.#flush());
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    this.#partition.waiters.wake(Infinity);
    return this.#closing;
  }

  [DISPOSE](): Promise<void> {
    return this.close();
  }

  /** A broker only logs a last flush that fails. A program must hear of it. */
  async #close(): Promise<void> {
    try {
      await this.#flush();
    } catch (error) {
      throw this.#explain(error);
    } finally {
      await this.#node.close();
    }
  }

  #expectOpen(): void {
    if (this.#closing) throw new KlammError('KLAMM_LOG_CLOSED', `${this.#directory} is closed. Open it again.`);
    this.#engine.expectUsable();
  }

  async #run<T>(work: (engine: Engine) => Promise<T>): Promise<T> {
    try {
      this.#expectOpen();
      return await work(this.#engine);
    } catch (error) {
      throw this.#explain(error);
    }
  }

  #explain(cause: unknown): KlammError {
    if (cause instanceof KlammError) return cause;
    if (cause instanceof ApiError && cause.errorCode !== ErrorCode.KAFKA_STORAGE_ERROR) {
      const first = cause instanceof BatchError ? cause.recordErrors[0] : undefined;
      const why = first ? `Record ${first.batchIndex}: ${first.batchIndexErrorMessage}` : cause.message;
      return new KlammError('KLAMM_WRITE_REFUSED', `Nothing was appended. ${why}`);
    }
    if (cause instanceof ApiError && cause.message.includes(BUDGET))
      return new KlammError('KLAMM_DISK_FULL', `Nothing was appended. ${cause.message}`);
    if (isDiskFull(cause)) {
      return new KlammError('KLAMM_DISK_FULL', `${this.#directory} is full. Make room, and try again.`, { cause });
    }
    return (
      this.#engine.failure ?? new KlammError('KLAMM_DISK_ERROR', `${this.#directory}: ${messageOf(cause)}`, { cause })
    );
  }
}

/** The fields that reading adds are allowed, so that a record from one log can be appended to another. */
const FIELDS = ['key', 'value', 'headers', 'timestamp', 'offset', 'producerId', 'transactional', 'control'];

function bytesOf(what: string, data: unknown): Buffer | null {
  if (typeof data === 'string') return Buffer.from(data);
  if (isUint8Array(data)) return Buffer.isBuffer(data) ? data : asBuffer(data);
  if (data === null) return null;
  throw mustBe(what, 'text, bytes or null', data);
}

function headersOf(headers: unknown): RecordHeader[] {
  if (headers === undefined) return [];
  const pairs: unknown[][] = Array.isArray(headers)
    ? headers.map((header) => fieldsOf('A header', header, ['name', 'value'])).map(({ name, value }) => [name, value])
    : Object.entries(fieldsOf("A record's headers", headers));
  return pairs.map(([name, value]) => {
    if (typeof name !== 'string') throw mustBe("A header's name", 'text', name);
    return { name, value: bytesOf(`The header ${name}`, value) };
  });
}

function newRecordOf(record: unknown, nowMs: number): NewRecord {
  const { key = null, value, headers, timestamp = nowMs } = fieldsOf('A record', record, FIELDS);
  return {
    key: bytesOf("A record's key", key),
    value: bytesOf("A record's value", value),
    headers: headersOf(headers),
    // -1 is what the oldest format gives for a record with no time.
    timestamp: timestamp === -1 ? nowMs : timeOf("A record's timestamp", timestamp),
  };
}
