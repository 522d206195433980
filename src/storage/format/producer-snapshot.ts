// A `.snapshot` holds the producers as they stood before the offset in its name.
//
//   version 1 (2), CRC-32C of the rest (4), count (4), and then 46 bytes for each producer:
//    0 id (8)     10 last sequence (4)   22 offset delta (4)   34 coordinator epoch (4)
//    8 epoch (2)  14 last offset (8)     26 timestamp (8)      38 first offset of its open transaction, or -1 (8)
//
// A crash can tear one that is not yet synced. The checksum shows it, and the log is replayed from an older one.
import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import { crc32c } from '../../platform/crc32c.ts';
import { heapLimitBytes } from '../../platform/lazy.ts';

const VERSION = 1;
const CHECKED_FROM = 6;
const HEAD_BYTES = 10;
const ENTRY_BYTES = 46;

export interface ProducerBatch {
  lastSequence: number;
  lastOffset: number;
  offsetDelta: number;
  timestamp: number;
}

export interface Producer {
  id: number;
  epoch: number;
  /** The latest data batches of this epoch, oldest first. */
  batches: ProducerBatch[];
  /** How many sequences, back from the last and with no gap, are known to have been stored. */
  storedSequences: number;
  lastTimestamp: number;
  /** When the producer last wrote, by the broker's clock. A replay takes the batches' timestamps instead. */
  seenMs: number;
  coordinatorEpoch: number;
  /** This is -1 if the producer has no open transaction. */
  transactionFirstOffset: number;
}

/** A producer takes up to 750 bytes, so at their very most they fill two fifths of the heap. */
const HEAP_BYTES_PER_PRODUCER = 4096;

/**
 * A producer counts once for each partition that it has written to. The heap is rounded down to a power of two, since
 * a worker's is a little smaller and has to give the same limit.
 */
export const maxProducers = (): number => 2 ** Math.floor(Math.log2(heapLimitBytes())) / HEAP_BYTES_PER_PRODUCER;
export const maxHeldProducers = (): number => 2 * maxProducers();

export function encodeSnapshot(producers: readonly Producer[]): Buffer {
  const bytes = Buffer.alloc(HEAD_BYTES + producers.length * ENTRY_BYTES);
  bytes.writeInt16BE(VERSION, 0);
  bytes.writeInt32BE(producers.length, CHECKED_FROM);
  producers.forEach((producer, index) => {
    const at = HEAD_BYTES + index * ENTRY_BYTES;
    const last = producer.batches.at(-1);
    writeInt64(bytes, at, producer.id);
    bytes.writeInt16BE(producer.epoch, at + 8);
    bytes.writeInt32BE(last?.lastSequence ?? -1, at + 10);
    writeInt64(bytes, at + 14, last?.lastOffset ?? -1);
    bytes.writeInt32BE(last?.offsetDelta ?? 0, at + 22);
    writeInt64(bytes, at + 26, producer.lastTimestamp);
    bytes.writeInt32BE(producer.coordinatorEpoch, at + 34);
    writeInt64(bytes, at + 38, producer.transactionFirstOffset);
  });
  bytes.writeInt32BE(crc32c(bytes, CHECKED_FROM, bytes.length), 2);
  return bytes;
}

/** Gives the entries' positions. If memory cannot hold all, the latest writers and those in a transaction stay. */
function entriesToKeep(bytes: Buffer, count: number): number[] {
  const positionOf = (index: number): number => HEAD_BYTES + index * ENTRY_BYTES;
  if (count === 0 || count <= maxHeldProducers()) return Array.from({ length: count }, (_, index) => positionOf(index));
  const offsets = new Float64Array(count).map((_, index) => readInt64(bytes, positionOf(index) + 14));
  const minOffset = offsets.toSorted()[count - maxHeldProducers()] as number;
  const kept: number[] = [];
  offsets.forEach((offset, index) => {
    const at = positionOf(index);
    const isRecent = offset >= minOffset && (offset >= 0 || kept.length < maxHeldProducers());
    if (isRecent || readInt64(bytes, at + 38) >= 0) kept.push(at);
  });
  return kept;
}

/** Returns undefined if the snapshot is missing or damaged. */
export function decodeSnapshot(bytes: Buffer | undefined): Producer[] | undefined {
  if (!bytes || bytes.length < HEAD_BYTES || bytes.readInt16BE(0) !== VERSION) return undefined;
  const count = bytes.readInt32BE(CHECKED_FROM);
  if (bytes.length !== HEAD_BYTES + count * ENTRY_BYTES) return undefined;
  if (bytes.readInt32BE(2) !== crc32c(bytes, CHECKED_FROM, bytes.length)) return undefined;
  return entriesToKeep(bytes, count).map((at) => {
    const last = {
      lastSequence: bytes.readInt32BE(at + 10),
      lastOffset: readInt64(bytes, at + 14),
      offsetDelta: bytes.readInt32BE(at + 22),
      timestamp: readInt64(bytes, at + 26),
    };
    return {
      id: readInt64(bytes, at),
      epoch: bytes.readInt16BE(at + 8),
      batches: last.lastOffset >= 0 ? [last] : [],
      storedSequences: last.lastOffset >= 0 ? last.offsetDelta + 1 : 0,
      lastTimestamp: last.timestamp,
      seenMs: last.timestamp,
      coordinatorEpoch: bytes.readInt32BE(at + 34),
      transactionFirstOffset: readInt64(bytes, at + 38),
    };
  });
}
