// Copies partitions up to a cut, and builds on what is in the store wherever that is still true.

import { Rejection } from '../../client/cluster.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { copyShared } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { sleep } from '../../platform/time/clock.ts';
import type { RateLimiter } from '../../platform/time/rate-limiter.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { CheckCut } from '../../protocol/backup-messages.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { At, hasValidChecksum } from '../../record/header.ts';
import { Checksum, type Chunk, keyOf, type PartitionCopy } from '../format/manifest.ts';
import { CHUNK_BYTES, type ClusterBackups, sharedBuffer } from '../format/store.ts';
import { type CutPartition, unsettled } from './cut.ts';
import { ask, type BackupSource } from './source.ts';

/** A larger response would keep the broker's producers waiting longer. */
const FETCH_BYTES = 1 << 20;
const MIN_FETCH_BYTES = 16 << 10;
/** A slow read is cut into chunks by time, so that little is lost if it is interrupted. */
const MAX_CHUNK_MS = 3000;
/** Each backup adds a chunk. Once this many small ones follow each other, they are read again as one. */
const MAX_SMALL_CHUNKS = 32;
const SMALL_CHUNK_BYTES = 256 << 10;
const POLL_MS = 50;

/** What the lanes of one backup share. */
export interface Copying {
  readonly machine: Pick<Machine, 'clock' | 'random'>;
  readonly source: BackupSource;
  readonly backups: ClusterBackups;
  readonly runId: Uuid;
  readonly number: number;
  readonly limiter: RateLimiter;
  readonly signal: AbortSignal;
  /** By `keyOf`: the latest backup's copies. */
  readonly previous: ReadonlyMap<string, PartitionCopy>;
  /** By `keyOf`: this backup's copies, each of which is a true beginning of its log. */
  readonly copies: Map<string, PartitionCopy>;
  noteCopy(copy: PartitionCopy, sentBytes: number): void;
  /** These bytes of the cut have been read, or need not be. */
  noteDone(sizeBytes: number): void;
}

const isSmall = (chunk: Pick<Chunk, 'sizeBytes'>): boolean => chunk.sizeBytes < SMALL_CHUNK_BYTES;
const headOf = (batch: Buffer): string => batch.toString('hex', 0, At.attributes);

/** A chunk that is being read. */
class Filling {
  readonly baseOffset: number;
  readonly checksum = new Checksum();
  buffer: Buffer;
  endOffset: number;
  sizeBytes = 0;
  lastBatch = '';
  isFull = false;
  /** No batch is left below the cut. */
  isLast = false;

  constructor(buffer: Buffer, baseOffset: number) {
    this.buffer = buffer;
    this.baseOffset = this.endOffset = baseOffset;
  }

  /** Takes the whole batches that begin below `stopOffset`, lie below the cut and have room. */
  add(records: Buffer, stopOffset: number, { topic, partition, endOffset }: CutPartition): void {
    const cursor = BatchCursor.over(records);
    let [takenBytes, last] = [0, undefined as Buffer | undefined];
    const corrupt = (): KlammError => {
      const message = `${topic}-${partition}: the batch at or after offset ${this.endOffset} is damaged.`;
      return new KlammError('KLAMM_CORRUPT_BATCH', `${message} Run \`klamm verify\` on the broker's directory.`);
    };
    for (let header = cursor.next(); header && this.endOffset < stopOffset; header = cursor.next()) {
      const batch = cursor.bytes();
      if (!hasValidChecksum(batch) || header.lastOffset < this.endOffset) throw corrupt();
      this.isLast = header.lastOffset >= endOffset;
      this.isFull = this.sizeBytes + takenBytes > 0 && this.sizeBytes + takenBytes + batch.length > CHUNK_BYTES;
      if (this.isLast || this.isFull) break;
      [takenBytes, last, this.endOffset] = [takenBytes + batch.length, batch, header.lastOffset + 1];
    }
    if (cursor.isMalformed) throw corrupt();
    this.isLast ||= this.endOffset >= endOffset;
    if (!last) return;
    if (takenBytes > this.buffer.length) this.buffer = sharedBuffer(takenBytes);
    const taken = records.subarray(0, takenBytes);
    copyShared(taken, this.buffer, this.sizeBytes);
    this.checksum.add(taken);
    [this.sizeBytes, this.lastBatch] = [this.sizeBytes + takenBytes, headOf(last)];
  }
}

/** Copies one partition at a time. It reads a chunk while the one before is being written. */
export class Copier {
  readonly #copying: Copying;
  readonly #buffers = [sharedBuffer(CHUNK_BYTES), sharedBuffer(CHUNK_BYTES)];

  constructor(copying: Copying) {
    this.#copying = copying;
  }

  #check(wanted: CutPartition, more: { emptyAtOffset?: number; releases?: boolean } = {}) {
    const { source, runId, signal } = this.#copying;
    signal.throwIfAborted();
    return ask(source, wanted.leaderId, CheckCut, {
      runId,
      topicId: wanted.topicId,
      partition: wanted.partition,
      ...more,
    });
  }

  /** Resolves to false if the log no longer has that offset. */
  async #fetch(
    wanted: CutPartition,
    offset: number,
    maxBytes: number,
    use: (records: Buffer) => void,
  ): Promise<boolean> {
    const { source, limiter, signal } = this.#copying;
    const { topic, partition, leaderId, leaderEpoch } = wanted;
    signal.throwIfAborted();
    await limiter.take(0, signal);
    // What the callback throws would close the connection for the other lanes too.
    const failures: unknown[] = [];
    const errorCode = await source.fetch(leaderId, { topic, partition, leaderEpoch, offset, maxBytes }, (records) => {
      limiter.charge(records.length);
      try {
        use(records);
      } catch (error) {
        failures.push(error);
      }
    });
    if (failures.length > 0) throw failures[0];
    if (errorCode === ErrorCode.NONE || errorCode === ErrorCode.OFFSET_OUT_OF_RANGE)
      return errorCode === ErrorCode.NONE;
    throw new Rejection(`read ${topic}-${partition} at offset ${offset}`, { errorCode });
  }

  /**
   * Whether the log goes on from where a copy ends. Once the cleaner has passed that point, it may have removed a
   * tombstone or a marker that the copy needs. An unclean election or a lost tail gives its offsets to other records.
   */
  async #continues(copy: PartitionCopy, wanted: CutPartition, cleanedOffset: number): Promise<boolean> {
    const last = copy.chunks.at(-1);
    const isWithin = copy.startOffset <= wanted.startOffset && copy.endOffset <= wanted.endOffset;
    if (!last || !isWithin || last.endOffset <= wanted.startOffset) return false;
    if (cleanedOffset > last.endOffset || copy.erasures !== wanted.erasures) return false;
    let isSame = false;
    await this.#fetch(wanted, last.endOffset - 1, 1, (records) => {
      isSame = headOf(records) === last.lastBatch;
    });
    return isSame;
  }

  async copy(wanted: CutPartition, cutMs: number): Promise<void> {
    const { machine, previous, copies, signal, noteCopy, noteDone } = this.#copying;
    const { topicId, partition, leaderEpoch, startOffset, endOffset, erasures } = wanted;
    const empty = { topicId, partition, leaderEpoch, startOffset, endOffset, cleanedOffset: 0, erasures, chunks: [] };
    if (startOffset === endOffset) return noteCopy(empty, 0);
    let status = await this.#check(wanted);
    // A pass could remove a tombstone after the value that it deletes has been read.
    while (status.isBeingCleaned) status = await sleep(machine.clock, POLL_MS, signal).then(() => this.#check(wanted));

    const { cleanedOffset } = status;
    const known = [copies.get(keyOf(wanted)), previous.get(keyOf(wanted))].flatMap((copy) => copy ?? []);
    let chunks: Chunk[] = [];
    for (const copy of known) {
      if (!(await this.#continues(copy, wanted, cleanedOffset))) continue;
      chunks = copy.chunks.filter((chunk) => chunk.endOffset > startOffset);
      break;
    }
    const merges = chunks.length >= MAX_SMALL_CHUNKS && chunks.slice(-MAX_SMALL_CHUNKS).every(isSmall);
    if (merges) chunks = chunks.slice(0, -MAX_SMALL_CHUNKS);
    for (const { sizeBytes } of chunks) noteDone(sizeBytes);
    const earlier = merges ? [] : known.flatMap((copy) => copy.chunks);
    await this.#read(wanted, { ...empty, cleanedOffset, chunks }, earlier, cutMs);
  }

  /** Reads on from the copy's last chunk. A chunk that equals one of `earlier` is not sent again. */
  async #read(wanted: CutPartition, begun: PartitionCopy, earlier: readonly Chunk[], cutMs: number): Promise<void> {
    const { machine, backups, number, noteCopy, noteDone } = this.#copying;
    let [{ startOffset }, chunks] = [begun, [...begun.chunks]];
    let offset = chunks.at(-1)?.endOffset ?? startOffset;
    const byContent = new Map(earlier.map((chunk) => [`${chunk.baseOffset} ${chunk.checksum}`, chunk]));
    // New chunks end where large earlier ones began and ended, so that those which are unchanged are met again.
    const bounds = earlier
      .flatMap((chunk) => (isSmall(chunk) ? [] : [chunk.baseOffset, chunk.endOffset]))
      .sort((a, b) => b - a);
    let writing: Promise<void> = Promise.resolve();
    let isHeld = true;
    try {
      for (let turn = 0; offset < wanted.endOffset; turn++) {
        while ((bounds.at(-1) ?? Infinity) <= offset) bounds.pop();
        const filling = new Filling(this.#buffers[turn % 2] as Buffer, offset);
        const stopOffset = bounds.at(-1) ?? Infinity;
        const isThere = await this.#fill(wanted, filling, stopOffset);
        // The chunk counts only if the hold has lasted until now.
        isHeld = !(isThere && filling.isLast);
        const status = await this.#check(wanted, { releases: !isHeld });
        await writing;
        if (!isThere) {
          // A coordinator deletes what it has written anew, and that lies beyond the cut.
          if (status.startOffset <= filling.endOffset || isInternalTopic(wanted.topic))
            throw unsettled(`${wanted.topic}-${wanted.partition} has lost offset ${filling.endOffset} since the cut.`);
          offset = startOffset = Math.min(status.startOffset, wanted.endOffset);
          chunks = [];
          continue;
        }
        const { baseOffset, endOffset, sizeBytes, lastBatch, buffer } = filling;
        offset = filling.isLast ? wanted.endOffset : endOffset;
        if (sizeBytes === 0) continue;
        noteDone(sizeBytes);
        const checksum = filling.checksum.text;
        const name = `${number}-${machine.random.bytes(8).toString('hex')}.log`;
        const same = byContent.get(`${baseOffset} ${checksum}`);
        const chunk = same ?? { name, baseOffset, endOffset, sizeBytes, checksum, cutMs, lastBatch };
        writing = (same ? Promise.resolve() : backups.writeChunk(chunk, buffer.subarray(0, sizeBytes))).then(() => {
          chunks.push(chunk);
          noteCopy({ ...begun, startOffset, endOffset, chunks }, same ? 0 : sizeBytes);
        });
        writing.catch(() => {});
      }
      if (isHeld) await this.#check(wanted, { releases: true });
    } finally {
      await writing;
    }
    noteCopy({ ...begun, startOffset, chunks }, 0);
  }

  /** Resolves to false if the records that come next have been deleted. */
  async #fill(wanted: CutPartition, filling: Filling, stopOffset: number): Promise<boolean> {
    const { machine, source, limiter, signal } = this.#copying;
    const { clock } = machine;
    const maxBytes = Math.max(MIN_FETCH_BYTES, Math.min(FETCH_BYTES, Math.floor(limiter.bytesPerSecond / 16)));
    const beganMs = clock.monotonicMs();
    while (!filling.isLast && !filling.isFull && filling.endOffset < stopOffset) {
      const { sizeBytes, endOffset: offset } = filling;
      const elapsedMs = clock.monotonicMs() - beganMs;
      if (sizeBytes > 0 && elapsedMs > MAX_CHUNK_MS && stopOffset === Infinity) break;
      if (sizeBytes === 0 && elapsedMs > source.patienceMs) {
        const message = `${wanted.topic}-${wanted.partition} gives no records at offset ${offset}, though its log goes on.`;
        throw new KlammError('KLAMM_STALLED', `${message} Check the broker's log, and try again.`);
      }
      const roomBytes = Math.max(1, Math.min(maxBytes, CHUNK_BYTES - sizeBytes));
      if (!(await this.#fetch(wanted, offset, roomBytes, (records) => filling.add(records, stopOffset, wanted))))
        return false;
      if (filling.sizeBytes > sizeBytes || filling.isLast || filling.isFull) continue;
      // An older cleaner may have left no batch at the log's end, but a slow store or a quota gives nothing too.
      filling.isLast = (await this.#check(wanted, { emptyAtOffset: offset })).isAtEnd;
      if (sizeBytes > 0 && elapsedMs > source.patienceMs) break;
      if (!filling.isLast) await sleep(clock, POLL_MS, signal);
    }
    return true;
  }
}
