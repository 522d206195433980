// What a workload comes to in the log: records are framed, and batches have headers and index entries.

import { HEADER_BYTES } from '../../record/header.ts';
import { OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';

/** The Java producer's `batch.size` and `linger.ms`. */
const PRODUCER_BATCH_BYTES = 16_384;
const PRODUCER_LINGER_MS = 5;

export interface Traffic {
  /** Over all partitions. */
  readonly recordsPerSecond: number;
  /** In the log, with its share of its batch's header. */
  readonly storedRecordBytes: number;
  /** The same once the cleaner has thinned its batch, so that fewer records share the header. */
  readonly cleanRecordBytes: number;
  /** Unknown for a topic that was measured. */
  readonly batchBytes: number | undefined;
}

export interface Messages {
  /** Key, value and headers. */
  readonly messageBytes: number;
  readonly recordsPerSecond: number;
  readonly batchRecords: number;
  /** Of the size before to the size after. */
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

/** For one entry in each index. The time index gets none unless the millisecond has changed. */
export function indexEntryBytes(entriesPerMs: number): number {
  return OFFSET_INDEX.entryBytes + TIME_INDEX.entryBytes / Math.max(1, entriesPerMs);
}
