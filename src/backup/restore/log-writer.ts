// Writes one partition's directory as a broker would have left it, with its indexes and an empty active segment. So the
// first start reads none of the records again.

import type { LogConfig } from '../../config/log-config.ts';
import type { File } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { assert } from '../../platform/errors.ts';
import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { appendBatch, buildBatch } from '../../record/build.ts';
import { type BatchHeader, HEADER_BYTES, NO_TIMESTAMP, readHeader } from '../../record/header.ts';
import { Sink } from '../../record/sink.ts';
import { needsKeys, type PurgeTally } from '../../storage/cleaner/purge-filter.ts';
import { type PurgedSegment, purgeJob } from '../../storage/cleaner/purge-job.ts';
import { EPOCH_FILE, EpochHistory } from '../../storage/format/epochs.ts';
import { type FileKind, pathOf, SEGMENT_KINDS } from '../../storage/format/file-names.ts';
import { type AbortedTransaction, encodeAborted, MAX_RELATIVE_OFFSET } from '../../storage/format/index-format.ts';
import { MemoryIndexer } from '../../storage/format/indexer.ts';
import { TOPIC_ID_FILE, topicIdText } from '../../storage/format/meta-properties.ts';
import { writeOffsetMark } from '../../storage/format/offset-mark.ts';
import { encodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { listedAsBegun, listedAsItIs, writeEmptySegment, writeSegmentList } from '../../storage/format/segment-list.ts';
import { planRoll } from '../../storage/policy/roll.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import { ProducerStateManager } from '../../storage/scan/producers.ts';
import type { ChunkReader } from '../format/store.ts';
import { asOfMoment, closingMarkers, type IsInTime, readBatches } from './batches.ts';
import type { LogPlan } from './plan.ts';

/** A file is synced as it grows, so that the disk works while the next chunks are read. */
const SYNC_EVERY_BYTES = 64 << 20;

export interface LogWriting {
  readonly machine: Machine;
  readonly reader: ChunkReader;
  readonly isInTime: IsInTime;
  onProgress(sizeBytes: number): void;
}

export interface WrittenLog {
  /** The markers and records that the restore has added count here. */
  readonly endOffset: number;
  readonly maxProducerId: number;
  readonly erasedRecords: number;
  readonly expiredRecords: number;
}

interface OpenSegment {
  readonly baseOffset: number;
  readonly file: File;
  readonly indexer: MemoryIndexer;
  readonly aborted: AbortedTransaction[];
  readonly firstBatchTimestamp: number;
  sizeBytes: number;
  writtenBytes: number;
  syncedBytes: number;
}

export async function writeLog(
  writing: LogWriting,
  plan: LogPlan,
  config: LogConfig,
  dir: string,
): Promise<WrittenLog> {
  const writer = new LogWriter(writing, plan, config, dir);
  try {
    return await writer.write();
  } finally {
    await writer.release();
  }
}

class LogWriter {
  readonly #writing: LogWriting;
  readonly #plan: LogPlan;
  readonly #config: LogConfig;
  readonly #dir: string;
  readonly #producers = new ProducerStateManager();
  readonly #epochs = new EpochHistory();
  readonly #closed: SegmentSummary[] = [];
  #segment: OpenSegment | undefined;
  /** The batches that have yet to be written. Those that lie one after another in a chunk are one run. */
  #runs: { first: Buffer; sizeBytes: number }[] = [];
  #syncing: Promise<void> = Promise.resolve();
  #nextOffset: number;
  /** All that has been appended had arrived by this time, which a maximum age reads from a segment's file. */
  #arrivedMs: number;
  #maxProducerId = -1;
  #hasGaps = false;

  constructor(writing: LogWriting, plan: LogPlan, config: LogConfig, dir: string) {
    this.#writing = writing;
    this.#plan = plan;
    this.#config = config;
    this.#dir = dir;
    this.#nextOffset = plan.startOffset;
    this.#arrivedMs = plan.chunks[0]?.cutMs ?? Math.floor(writing.machine.clock.wallMs());
  }

  async write(): Promise<WrittenLog> {
    const [{ machine, reader, isInTime, onProgress }, plan] = [this.#writing, this.#plan];
    machine.disk.makeDirectory(this.#dir);
    await readBatches(reader, plan, {
      onBatch: (stored, header, { cutMs }) => {
        const bytes = asOfMoment(stored, header, isInTime);
        return this.#append(bytes, bytes === stored ? header : readHeader(bytes, 0), cutMs);
      },
      onChunkEnd: async ({ sizeBytes }) => {
        await this.#writeRuns();
        this.#producers.forgetEnded(Infinity);
        onProgress(sizeBytes);
      },
    });
    const timestamp = Math.floor(machine.clock.wallMs());
    const add = (bytes: Buffer) => this.#append(bytes, readHeader(bytes, 0), this.#arrivedMs);
    if (this.#nextOffset < plan.endOffset) await add(this.#lastBatch());
    for (const marker of closingMarkers(plan, this.#producers, timestamp)) await add(marker);
    for (const record of plan.corrections)
      await add(
        buildBatch([{ ...record, timestamp }], { baseOffset: this.#nextOffset, leaderEpoch: plan.leaderEpoch }),
      );
    await this.#closeSegment(this.#nextOffset);
    const tallies = await this.#purge();
    await this.#finish();
    return {
      endOffset: this.#nextOffset,
      maxProducerId: this.#maxProducerId,
      erasedRecords: sumOf(tallies, ({ erased }) => sumOf(erased, (count) => count)),
      expiredRecords: sumOf(tallies, ({ expired }) => expired),
    };
  }

  /** Where compaction has left a gap at the end, a consumer needs a batch to step over it. */
  #lastBatch(): Buffer {
    const offset = this.#plan.endOffset - 1;
    const place = { baseOffset: offset, lastOffset: offset, leaderEpoch: Math.max(0, this.#epochs.latestEpoch) };
    const times = { baseTimestamp: NO_TIMESTAMP, maxTimestamp: Math.max(0, this.#segment?.indexer.maxTimestamp ?? 0) };
    const nothing = { attributes: 0, recordCount: 0, producerId: -1, producerEpoch: -1, baseSequence: -1 };
    return appendBatch(new Sink(Buffer.alloc(HEADER_BYTES)), { ...place, ...times, ...nothing }, Buffer.alloc(0));
  }

  #append(bytes: Buffer, header: BatchHeader, arrivedMs: number): Promise<void> | undefined {
    const segment = this.#segment;
    // A compressed message of an old format does not tell its first offset, so a segment begins where the last ended.
    const isNear = header.lastOffset - this.#nextOffset <= MAX_RELATIVE_OFFSET;
    const baseOffset = isNear ? Math.min(this.#nextOffset, header.baseOffset) : header.baseOffset;
    if (segment && this.#mustRoll(segment, header))
      return this.#closeSegment(baseOffset).then(() => this.#append(bytes, header, arrivedMs));
    const open = segment ?? this.#openSegment(baseOffset, header);
    open.indexer.add(header, open.sizeBytes);
    open.sizeBytes += bytes.length;
    const run = this.#runs.at(-1);
    if (run?.first.buffer === bytes.buffer && run.first.byteOffset + run.sizeBytes === bytes.byteOffset) {
      run.sizeBytes += bytes.length;
    } else {
      this.#runs.push({ first: bytes, sizeBytes: bytes.length });
    }
    const aborted = this.#producers.replay(header, { bytes: () => bytes });
    if (aborted) open.aborted.push(aborted);
    const { leaderEpoch } = header;
    // No checksum covers a batch's epoch.
    if (leaderEpoch > this.#epochs.latestEpoch && leaderEpoch <= this.#plan.leaderEpoch)
      this.#epochs.begin(leaderEpoch, this.#epochs.latestEpoch < 0 ? baseOffset : header.baseOffset);
    this.#maxProducerId = Math.max(this.#maxProducerId, header.producerId);
    this.#hasGaps ||= header.baseOffset > this.#nextOffset;
    this.#nextOffset = header.lastOffset + 1;
    this.#arrivedMs = Math.max(this.#arrivedMs, arrivedMs);
    return undefined;
  }

  /** The batches' own times stand in for the clock, so the segments span what they did when they were written. */
  #mustRoll({ baseOffset, sizeBytes, firstBatchTimestamp, indexer }: OpenSegment, header: BatchHeader): boolean {
    const nowMs = Math.max(header.maxTimestamp, firstBatchTimestamp);
    const openedMs = firstBatchTimestamp < 0 ? nowMs : firstBatchTimestamp;
    const [offsetEntries, timeEntries] = [indexer.offsets.count, indexer.times.count];
    const state = { baseOffset, sizeBytes, firstBatchTimestamp, openedMs, jitterMs: 0, offsetEntries, timeEntries };
    return planRoll(state, header, this.#config, nowMs) !== undefined;
  }

  #openSegment(baseOffset: number, { maxTimestamp }: BatchHeader): OpenSegment {
    this.#segment = {
      baseOffset,
      file: this.#writing.machine.disk.open(pathOf(this.#dir, baseOffset, '.log'), 'replace'),
      indexer: new MemoryIndexer(baseOffset, this.#config.indexIntervalBytes),
      aborted: [],
      firstBatchTimestamp: maxTimestamp,
      sizeBytes: 0,
      writtenBytes: 0,
      syncedBytes: 0,
    };
    return this.#segment;
  }

  async #writeRuns(): Promise<void> {
    const [segment, runs] = [this.#segment, this.#runs.splice(0)];
    if (!segment || runs.length === 0) return;
    const pieces = runs.map(({ first, sizeBytes }) => new Uint8Array(first.buffer, first.byteOffset, sizeBytes));
    await segment.file.writeAsync(pieces, segment.writtenBytes);
    segment.writtenBytes += bytesOf(runs);
    if (segment.writtenBytes - segment.syncedBytes < SYNC_EVERY_BYTES) return;
    segment.syncedBytes = segment.writtenBytes;
    this.#syncing = this.#syncing.then(() => segment.file.syncAsync());
    this.#syncing.catch(() => {});
  }

  async #closeSegment(endOffset: number): Promise<void> {
    const [segment, dir, { disk }] = [this.#segment, this.#dir, this.#writing.machine];
    if (!segment) return;
    await this.#writeRuns();
    const { baseOffset, indexer, aborted, sizeBytes, firstBatchTimestamp } = segment;
    assert(segment.writtenBytes === sizeBytes, 'every batch has been written');
    await this.#syncing;
    this.#segment = undefined;
    segment.file.close();
    const { offsetIndex, timeIndex } = indexer.finish();
    const files: [number, FileKind, Buffer][] = [
      [baseOffset, '.index', offsetIndex],
      [baseOffset, '.timeindex', timeIndex],
      [endOffset, '.snapshot', encodeSnapshot(this.#producers.all())],
    ];
    if (aborted.length > 0) files.push([baseOffset, '.txnindex', encodeAborted(aborted)]);
    for (const [offset, kind, bytes] of files) writeFile(disk, pathOf(dir, offset, kind), bytes);
    const [path, modifiedMs] = [pathOf(dir, baseOffset, '.log'), this.#arrivedMs];
    disk.setModified(path, modifiedMs);
    await Promise.all(
      [path, ...files.map(([offset, kind]) => pathOf(dir, offset, kind))].map((each) => disk.syncAsync(each)),
    );
    const { maxTimestamp } = indexer;
    this.#closed.push({ baseOffset, endOffset, sizeBytes, maxTimestamp, firstBatchTimestamp, modifiedMs });
  }

  /** Removes what has been erased or has expired, with the job that a broker runs for that. */
  async #purge(): Promise<PurgeTally[]> {
    const [{ disk, random, workers }, { rule }, dir] = [this.#writing.machine, this.#plan, this.#dir];
    const { indexIntervalBytes, compacts } = this.#config;
    const tallies: PurgeTally[] = [];
    const orderedEpoch = maxOf(rule.erasures, ({ leaderEpoch }) => leaderEpoch, -1);
    const orderedOffset = maxOf(rule.erasures, ({ endOffset }) => endOffset);
    const mayHaveAny = ({ baseOffset }: SegmentSummary): boolean =>
      rule.expiry !== undefined || baseOffset < orderedOffset || this.#epochs.epochAt(baseOffset) < orderedEpoch;
    for (let fromOffset = 0; fromOffset < Infinity; ) {
      const all = this.#closed;
      const segments = all.filter((each) => each.endOffset > fromOffset && mayHaveAny(each));
      if (segments.length === 0) break;
      const ends = { highWatermark: this.#nextOffset, lastStableOffset: this.#nextOffset };
      const keyed = compacts && needsKeys(rule) ? { all, ...ends, hashKey: random.bytes(16) } : undefined;
      const input = {
        dir,
        rule,
        segments,
        indexIntervalBytes,
        isDryRun: false,
        sliceMs: undefined,
        sliceBytes: undefined,
        keyed,
      };
      const purged: PurgedSegment[] = [];
      const onReport = (segment: PurgedSegment): void => {
        purged.push(segment);
        // A segment is replaced at once, so that the purge needs room for only one more.
        for (const kind of segment.isRewritten ? SEGMENT_KINDS : []) {
          const cleaned = pathOf(dir, segment.baseOffset, kind, '.cleaned');
          if (disk.stat(cleaned)) disk.rename(cleaned, pathOf(dir, segment.baseOffset, kind));
        }
      };
      fromOffset = await workers.run(purgeJob, input, { onReport });
      for (const { pieces } of purged) for (const { tally } of pieces) tallies.push(tally);
      for (const [index, segment] of all.entries())
        all[index] = { ...segment, sizeBytes: listedAsItIs(disk, dir, segment).sizeBytes };
    }
    return tallies;
  }

  async #finish(): Promise<void> {
    const [{ disk }, { topicId, startOffset, cleanedOffset }, dir] = [this.#writing.machine, this.#plan, this.#dir];
    writeEmptySegment(disk, dir, this.#nextOffset);
    writeFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(topicId));
    const paths = [pathOf(dir, this.#nextOffset, '.log'), `${dir}/${TOPIC_ID_FILE}`];
    if (this.#closed.length > 0) {
      paths.push(`${dir}/${EPOCH_FILE}`);
      writeFile(disk, `${dir}/${EPOCH_FILE}`, this.#epochs.format());
    }
    // The cleaner begins anew, since the chunks of several backups have had different passes.
    const wasCleaned = this.#hasGaps || cleanedOffset > 0;
    const segments = [...this.#closed.map((each) => listedAsItIs(disk, dir, each)), listedAsBegun(this.#nextOffset)];
    if (this.#nextOffset > 0) {
      writeSegmentList(disk, dir, { segments, holes: [], wasCleaned });
      const mark = {
        logStartOffset: startOffset,
        cleanedOffset: wasCleaned ? 0 : undefined,
        purgedOffset: 0,
        hasLed: false,
      };
      writeOffsetMark(disk, dir, mark);
    }
    await Promise.all(paths.map((path) => disk.syncAsync(path)));
    await disk.syncAsync(dir);
  }

  async release(): Promise<void> {
    await this.#syncing.catch(() => {});
    this.#segment?.file.close();
  }
}
