// Finds the first record that has not passed the maximum age. Records are passed only on the strength of their own
// timestamps, or of an index or a manifest that has been held against them.

import { bytesOfSlice } from '../../platform/disk/file-slice.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { openRecords, timestampAt } from '../../record/cursor.ts';
import { Attribute, isLegacy, NO_TIMESTAMP } from '../../record/header.ts';
import { type TimeMark, TimeMarks } from '../format/ages.ts';
import { arrivalBoundOf, expiryOf } from '../policy/max-age.ts';
import type { RemoteSegmentSummary } from '../policy/summary.ts';
import type { Log } from './log.ts';
import { readLog } from './read.ts';
import type { RecordAges } from './record-ages.ts';

const READ_BYTES = 256 << 10;
/** One read yields at most this many steps, each of which is at least this far from the last. */
const MAX_STEPS = 128;
const STEP_MS = 100;
/** A store that takes longer does not keep the start from passing whole segments. */
const STORE_WAIT_MS = 300;

export interface FrontRead {
  /** The records below this offset have been passed over, since they are older than was asked for. */
  readonly olderOffset: number;
  /** These are all the batches from there up to `endOffset`. The first may begin earlier. */
  readonly batches: Buffer;
  readonly endOffset: number;
}

/** The remote tier, as far as the search needs it. */
export interface RemoteFront {
  /** The first segment that ends above `offset`. Throws while the store's contents are not known. */
  segmentFrom(offset: number): (RemoteSegmentSummary & { readonly hasUntimed?: boolean }) | undefined;
  /** By when that segment's records had arrived, if the catalog has one. */
  arrivalFrom(offset: number): TimeMark | undefined;
  /** Reads a part of that segment, and passes over the parts whose timestamps are all before `timestamp`. */
  read(offset: number, timestamp: number): Promise<FrontRead>;
}

export interface Expired {
  /** Every record below this offset has expired. It is at most the high watermark, or else the log's start. */
  readonly endOffset: number;
  /** When to search again. It is Infinity if only a write, or a new mark of arrival, can change the result. */
  readonly nextMs: number;
  /** No young record has been found, so the next that is written may have expired already. */
  readonly isAtEnd: boolean;
  /** Why the search could not go on in the remote store. */
  readonly error?: unknown;
}

/** This remembers what it has read, so it must be replaced when a record's age changes other than by the clock. */
export class ExpiredFront {
  readonly #log: Log;
  readonly #ages: RecordAges;
  /** How the front will move, as far as it has been read. A test's jumps have been taken off the times. */
  #steps = new TimeMarks();
  #readOffset = 0;
  /** No record below `#readOffset` is newer than this. */
  #newestMs = -Infinity;
  #endOffset = 0;
  #download: { offset: number; read: Promise<FrontRead> } | undefined;

  constructor(log: Log, ages: RecordAges) {
    this.#log = log;
    this.#ages = ages;
  }

  async search(nowMs: number, remote: RemoteFront | undefined, signal: AbortSignal): Promise<Expired> {
    const log = this.#log;
    const cutoffMs = nowMs - log.config.maxAgeMs;
    const until = (timeMs: number): Expired => {
      const endOffset = Math.min(this.#endOffset, log.highWatermark);
      const arrivedMs = this.#ages.arrivals.timeOf(this.#endOffset) - this.#agedByMs(this.#endOffset);
      const nextMs = expiryOf(Math.min(timeMs, arrivedMs, this.#steps.timeOf(this.#endOffset)), log.config);
      return { endOffset, nextMs: endOffset < this.#endOffset ? nowMs : nextMs, isAtEnd: timeMs === Infinity };
    };
    for (; ; await log.context.clock.nextTurn()) {
      signal.throwIfAborted();
      const arrivedOffset = this.#ages.arrivals.endBefore((offset) => this.#ages.cutoffAt(nowMs, offset));
      this.#passTo(Math.max(log.logStartOffset, arrivedOffset));
      this.#endOffset = Math.max(
        this.#endOffset,
        this.#steps.endBefore(() => cutoffMs),
      );
      this.#steps.dropBefore(this.#endOffset);
      if (this.#newestMs >= cutoffMs) {
        // A record that was read on the disk may have left it before its arrival was marked.
        const uploaded = this.#endOffset < log.localLogStartOffset ? remote?.arrivalFrom(this.#endOffset) : undefined;
        const arrivedMs = uploaded ? uploaded.atMs - this.#agedByMs(uploaded.endOffset - 1) : Infinity;
        if (!uploaded || arrivedMs >= cutoffMs) return until(Math.min(this.#newestMs, arrivedMs));
        this.#passTo(uploaded.endOffset);
        continue;
      }
      if (this.#readOffset >= log.highWatermark)
        return until(log.highWatermark < log.logEndOffset ? cutoffMs : Infinity);
      if (this.#readOffset >= log.localLogStartOffset) {
        const waitMs = await whenReady(() => this.#readLocally(cutoffMs));
        if (waitMs !== undefined) return until(waitMs);
        continue;
      }
      try {
        const waitMs = remote ? await this.#readRemotely(remote, cutoffMs) : cutoffMs;
        if (waitMs !== undefined) return until(waitMs);
      } catch (error) {
        return { ...until(cutoffMs), error };
      }
    }
  }

  /** Goes on from an offset below which nothing is left to find, whatever has been read. */
  #passTo(offset: number): void {
    if (offset <= this.#endOffset) return;
    this.#endOffset = this.#readOffset = offset;
    this.#steps = new TimeMarks();
    this.#newestMs = -Infinity;
  }

  #agedByMs(offset: number): number {
    return this.#log.ageing?.agedByMs(offset) ?? 0;
  }

  /** These two get further, or else return the time of the oldest record that they could be waiting for. */
  #readLocally(cutoffMs: number): number | undefined {
    const [log, ages] = [this.#log, this.#ages];
    log.expectUsable();
    // Retention may have taken the offset during a wait for the disk.
    if (this.#readOffset < log.localLogStartOffset) return undefined;
    const segment = log.segments.at(this.#readOffset);
    const { endOffset } = log.segments.spanOf(segment);
    const stampedBeforeMs = cutoffMs + this.#agedByMs(endOffset - 1);
    if (ages.newestMsOf(segment) < stampedBeforeMs) return void this.#passTo(endOffset);
    const times = ages.timesOf(segment);
    const oldestMs = ((times && ages.oldestMsOf(segment)) ?? Infinity) - this.#agedByMs(this.#readOffset);
    if (times && times.firstOffset <= this.#readOffset && oldestMs >= cutoffMs && oldestMs < Infinity) return oldestMs;
    const isTimed = times?.hasUntimed === false;
    if (isTimed && segment.trust.isAudited) this.#passTo(segment.offsetBefore(stampedBeforeMs - 1));
    const offset = segment.firstGoodOffset(this.#readOffset);
    const limitOffset = Math.min(endOffset, log.highWatermark);
    const read = readLog(log, { offset, endOffset: limitOffset, maxBytes: READ_BYTES, mayExceed: true });
    if (read?.file === segment.data) this.#noteBatches(bytesOfSlice(read), cutoffMs, isTimed);
    else this.#readOffset = Math.max(this.#readOffset, limitOffset);
    return undefined;
  }

  async #readRemotely(remote: RemoteFront, cutoffMs: number): Promise<number | undefined> {
    const [log, offset] = [this.#log, this.#readOffset];
    const segment = remote.segmentFrom(offset);
    if (!segment || segment.baseOffset > offset) {
      // What the store has lost is passed only along with a later record.
      this.#readOffset = Math.min(segment?.baseOffset ?? Infinity, log.localLogStartOffset);
      return undefined;
    }
    const { endOffset, maxTimestamp, hasUntimed } = segment;
    const stampedBeforeMs = cutoffMs + this.#agedByMs(endOffset - 1);
    const isTimed = hasUntimed === false && maxTimestamp >= 0;
    const newestMs = Math.min(isTimed ? maxTimestamp : Infinity, arrivalBoundOf(segment, log.config));
    if (newestMs < stampedBeforeMs) return void this.#passTo(endOffset);
    if (segment.recordCount === 0) {
      this.#steps.add(endOffset, Math.max(this.#newestMs, newestMs - this.#agedByMs(endOffset - 1)));
      this.#readOffset = endOffset;
      return undefined;
    }
    const arrivedMs = Math.min(this.#ages.arrivals.timeOf(offset), arrivalBoundOf(segment, log.config));
    const oldestMs = Math.min(segment.oldestMs ?? -Infinity, arrivedMs) - this.#agedByMs(offset);
    if (oldestMs >= cutoffMs && segment.recordCount === endOffset - segment.baseOffset) return oldestMs;
    if (this.#download?.offset !== offset) {
      this.#download = { offset, read: remote.read(offset, isTimed ? stampedBeforeMs : NO_TIMESTAMP) };
    }
    const waiting = withTimeout(log.context.clock, STORE_WAIT_MS, this.#download.read, () => undefined);
    const read = await waiting.catch((error: unknown) => {
      this.#download = undefined;
      throw error;
    });
    if (!read) return cutoffMs;
    this.#download = undefined;
    if (read.olderOffset > offset) this.#passTo(read.olderOffset);
    this.#noteBatches(read.batches, cutoffMs, isTimed, arrivalBoundOf(segment, log.config));
    if (this.#readOffset <= Math.max(offset, read.olderOffset) && this.#newestMs < cutoffMs)
      this.#readOffset = read.endOffset;
    return undefined;
  }

  #noteBatches(batches: Buffer, cutoffMs: number, isTimed: boolean, arrivedMs = Infinity): void {
    const steps = this.#steps;
    const timeOf = (offset: number, timestamp: number): number =>
      Math.min(timestamp < 0 ? Infinity : timestamp, this.#ages.arrivals.timeOf(offset), arrivedMs) -
      this.#agedByMs(offset);
    const noteRecord = (offset: number, timeMs: number): void => {
      const roundedMs = timeMs < cutoffMs ? timeMs : Math.ceil(timeMs / STEP_MS) * STEP_MS;
      this.#newestMs = Math.max(this.#newestMs, roundedMs);
      this.#readOffset = offset + 1;
      steps.add(offset + 1, this.#newestMs);
    };
    const isFull = (): boolean => steps.count >= MAX_STEPS && this.#newestMs >= cutoffMs;
    const cursor = BatchCursor.over(batches);
    for (let header = cursor.nextReaching(this.#readOffset); header && !isFull(); header = cursor.next()) {
      const { baseOffset, lastOffset, maxTimestamp } = header;
      const batchMs = timeOf(lastOffset, isTimed ? maxTimestamp : NO_TIMESTAMP);
      if (header.attributes & Attribute.control || header.recordCount === 0) {
        // A batch without records goes at its own time, and keeps no later record.
        steps.add(lastOffset + 1, Math.max(this.#newestMs, timeOf(lastOffset, maxTimestamp)));
      } else if (batchMs < cutoffMs || batchMs <= this.#newestMs) noteRecord(lastOffset, batchMs);
      else {
        // Offsets whose records have been removed go with the record before them, or at the batch's first timestamp.
        const firstMs =
          header.attributes & Attribute.deleteHorizon ? Infinity : timeOf(baseOffset, header.baseTimestamp);
        for (const records = openRecords(cursor.bytes(), header); records.next(); ) {
          const offset = baseOffset + records.offsetDelta;
          if (offset < this.#readOffset) continue;
          if (offset > Math.max(this.#readOffset, baseOffset) && !isLegacy(header.magic)) {
            steps.add(offset, Math.max(this.#newestMs, this.#readOffset > baseOffset ? -Infinity : firstMs));
          }
          if (isFull()) return;
          noteRecord(offset, timeOf(offset, timestampAt(records, header)));
        }
        steps.add(lastOffset + 1, this.#newestMs);
      }
      this.#readOffset = lastOffset + 1;
    }
  }
}
