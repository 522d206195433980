// The size of one partition in its steady state, under even writes. It grows by the byte and shrinks by the segment.
// Records are framed, and batches have headers and index entries, so a workload takes more room than its messages.
import { BUDGET } from '../../config/broker-config.ts';
import type { LogConfig } from '../../config/log-config.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { spanOf } from '../source/view.ts';

export interface Flow {
  readonly config: LogConfig;
  readonly bytesPerMs: number;
  /** A compacted log keeps this much: one record for each of its keys. */
  readonly keptBytes: number;
  readonly checkIntervalMs: number;
  readonly cleanerBackoffMs: number;
  /** An index gets an entry for every so many bytes of log. It is known only if the size of batches is. */
  readonly indexedEveryBytes?: number;
  /** A budget leaves the partition's segments this much, and rolls them at `segmentBytes`. */
  readonly share?: { readonly sizeBytes: number; readonly segmentBytes: number } | undefined;
}

/** The sizes count only segments. At the peak, the first four add up to `peakBytes`. */
export interface PartitionSize {
  readonly boundBy:
    | 'retention.ms'
    | 'retention.bytes'
    | 'klamm.retention.max.ms'
    | typeof BUDGET
    | 'compaction'
    | 'nothing';
  /** The configs promise to keep this much. */
  readonly keptBytes: number;
  /** This is the oldest segment, which stays until all of it is due, or what is written before the cleaner begins. */
  readonly overshootBytes: number;
  /** This much is written while a segment waits for the next check, and its files for `file.delete.delay.ms`. */
  readonly delayBytes: number;
  /** The cleaner's new segments take this much beside the old ones. */
  readonly copyBytes: number;
  readonly peakBytes: number;
  readonly averageBytes: number;
  readonly segmentBytes: number;
  readonly rollsBy: 'segment.bytes' | ReturnType<typeof spanOf>[0] | 'segment.index.bytes' | typeof BUDGET;
}

type Parts = Omit<PartitionSize, 'peakBytes' | 'segmentBytes' | 'rollsBy'>;

export function sizePartition(flow: Flow): PartitionSize {
  const { config } = flow;
  const [rollsBy, segmentBytes] = sizeSegment(flow);
  const peakOf = (parts: Parts): number => parts.keptBytes + parts.overshootBytes + parts.delayBytes + parts.copyBytes;
  const [checked, aged] = [byRetention(flow, segmentBytes), byMaxAge(flow, segmentBytes)];
  const retained = peakOf(aged) < peakOf(checked) ? aged : checked;
  const compacted = config.compacts ? byCompaction(flow, segmentBytes) : undefined;
  // With both policies, compaction sets the size only if every key is rewritten within the retention.
  const own = compacted && compacted.keptBytes < retained.keptBytes ? compacted : retained;
  const { sizeBytes: shareBytes = Infinity } = flow.share ?? {};
  const parts = peakOf(own) > shareBytes ? byBudget(shareBytes, segmentBytes) : own;
  return { ...parts, peakBytes: peakOf(parts), segmentBytes, rollsBy };
}

function sizeSegment({ config, bytesPerMs, indexedEveryBytes, share }: Flow): [PartitionSize['rollsBy'], number] {
  const [ageConfig, ageMs] = spanOf(config);
  const jitterMs = ageConfig === 'klamm.retention.max.ms' ? 0 : Math.min(config.segmentJitterMs, ageMs);
  const entries = Math.floor(config.segmentIndexBytes / Math.max(OFFSET_INDEX.entryBytes, TIME_INDEX.entryBytes)) - 1;
  const limits: [PartitionSize['rollsBy'], number][] = [
    ['segment.bytes', config.segmentBytes],
    [ageConfig, bytesPerMs * (ageMs - jitterMs / 2)],
    ['segment.index.bytes', Math.max(1, entries) * (indexedEveryBytes ?? config.indexIntervalBytes)],
    [BUDGET, share?.segmentBytes ?? Infinity],
  ];
  return limits.reduce((least, limit) => (limit[1] < least[1] ? limit : least));
}

function byRetention({ config, bytesPerMs, checkIntervalMs, cleanerBackoffMs }: Flow, segmentBytes: number): Parts {
  const byTime = config.deletes ? bytesPerMs * config.retentionMs : Infinity;
  const keptBytes = Math.min(byTime, config.deletes ? config.retentionBytes : Infinity);
  // The cleaner runs retention too, each time that it looks.
  const checkBytes = bytesPerMs * (config.compacts ? Math.min(checkIntervalMs, cleanerBackoffMs) : checkIntervalMs);
  const lingeringBytes = bytesPerMs * config.fileDeleteDelayMs;
  return {
    boundBy: keptBytes === Infinity ? 'nothing' : keptBytes === byTime ? 'retention.ms' : 'retention.bytes',
    keptBytes,
    overshootBytes: segmentBytes,
    delayBytes: checkBytes + lingeringBytes,
    copyBytes: 0,
    averageBytes: keptBytes + (segmentBytes + checkBytes) / 2 + lingeringBytes,
  };
}

/** A segment is deleted as soon as all of it has expired, with no wait for a check. */
function byMaxAge({ config, bytesPerMs }: Flow, segmentBytes: number): Parts {
  const [keptBytes, delayBytes] = [bytesPerMs * config.maxAgeMs, bytesPerMs * config.fileDeleteDelayMs];
  const averageBytes = keptBytes + segmentBytes / 2 + delayBytes;
  return {
    boundBy: 'klamm.retention.max.ms',
    keptBytes,
    overshootBytes: segmentBytes,
    delayBytes,
    copyBytes: 0,
    averageBytes,
  };
}

/** A budget removes files at once, and the segment that is being written fits within it too. */
function byBudget(shareBytes: number, segmentBytes: number): Parts {
  const overshootBytes = Math.min(segmentBytes, shareBytes);
  const [keptBytes, averageBytes] = [shareBytes - overshootBytes, shareBytes - overshootBytes / 2];
  return { boundBy: BUDGET, keptBytes, overshootBytes, delayBytes: 0, copyBytes: 0, averageBytes };
}

function byCompaction({ config, bytesPerMs, keptBytes, cleanerBackoffMs }: Flow, segmentBytes: number): Parts {
  const ratio = config.minCleanableDirtyRatio;
  const neededBytes = Math.min(
    ratio >= 1 ? Infinity : (keptBytes * ratio) / (1 - ratio),
    Math.max(0, bytesPerMs * (config.maxCompactionLagMs - config.minCompactionLagMs) - segmentBytes),
  );
  const lookBytes = bytesPerMs * cleanerBackoffMs;
  const cycleBytes = Math.max((Math.floor(neededBytes / segmentBytes) + 1) * segmentBytes, lookBytes);
  const youngBytes = bytesPerMs * config.minCompactionLagMs;
  const lingeringBytes = bytesPerMs * config.fileDeleteDelayMs;
  return {
    boundBy: cycleBytes === Infinity ? 'nothing' : 'compaction',
    keptBytes,
    overshootBytes: cycleBytes + youngBytes,
    delayBytes: Math.min(lookBytes, segmentBytes) + lingeringBytes,
    copyBytes: keptBytes,
    averageBytes:
      keptBytes * (1 + Math.min(1, lingeringBytes / cycleBytes)) +
      youngBytes +
      (cycleBytes + Math.min(lookBytes, segmentBytes)) / 2 +
      lingeringBytes,
  };
}

/** The Java producer's `batch.size` and `linger.ms`. */
const PRODUCER_BATCH_BYTES = 16_384;
const PRODUCER_LINGER_MS = 5;

export interface Traffic {
  /** The rate is for all partitions together. */
  readonly recordsPerSecond: number;
  /** This is a record's size in the log, with its share of its batch's header. */
  readonly storedRecordBytes: number;
  /** This is a record's size once the cleaner has thinned its batch, so that fewer records share the header. */
  readonly cleanRecordBytes: number;
  /** The size of batches is unknown for a topic that was measured. */
  readonly batchBytes: number | undefined;
}

export interface Messages {
  /** The size covers the key, the value and the headers. */
  readonly messageBytes: number;
  readonly recordsPerSecond: number;
  readonly batchRecords: number;
  /** The ratio is the size before compression, divided by the size after. */
  readonly compressionRatio: number;
}

/** Zigzag: 6 bits in the first byte, and 7 in each that follows. */
const varintBytes = (value: number): number => 1 + Math.max(0, Math.ceil((Math.log2(value + 1) - 6) / 7));

/** What one Java producer with its default configs puts in a batch. */
export function usualBatchRecords(messageBytes: number, recordsPerSecond: number, partitions: number): number {
  const arriving = 1 + Math.floor((recordsPerSecond / partitions / 1000) * PRODUCER_LINGER_MS);
  return Math.max(1, Math.min(arriving, Math.floor((PRODUCER_BATCH_BYTES - HEADER_BYTES) / (messageBytes + 9))));
}

export function trafficOf({ messageBytes, recordsPerSecond, batchRecords, compressionRatio }: Messages): Traffic {
  // Attributes, the deltas of time and offset, the lengths of key and value, and the count of headers.
  const bodyBytes = messageBytes + 2 + varintBytes(batchRecords / 2) + 1 + varintBytes(messageBytes) + 1;
  const recordBytes = (varintBytes(bodyBytes) + bodyBytes) / compressionRatio;
  // If keys are updated at random, this many batches are left for each record: the harmonic number over the size.
  const headersPerSurvivor = Math.min(1, (Math.log(batchRecords) + 0.577 + 0.5 / batchRecords) / batchRecords);
  return {
    recordsPerSecond,
    storedRecordBytes: recordBytes + HEADER_BYTES / batchRecords,
    cleanRecordBytes: recordBytes + HEADER_BYTES * headersPerSurvivor,
    batchBytes: HEADER_BYTES + batchRecords * recordBytes,
  };
}

/** An entry comes with the first batch after the interval is passed. */
export function indexedEveryBytes({ batchBytes }: Traffic, intervalBytes: number): number {
  return batchBytes === undefined
    ? Math.max(intervalBytes, HEADER_BYTES)
    : (Math.floor(intervalBytes / batchBytes) + 1) * batchBytes;
}

/** Gives the size of one entry in each index. The time index gets none unless the millisecond has changed. */
export function indexEntryBytes(entriesPerMs: number): number {
  return OFFSET_INDEX.entryBytes + TIME_INDEX.entryBytes / Math.max(1, entriesPerMs);
}
