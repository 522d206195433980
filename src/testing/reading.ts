import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/leaders.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { openRecords, type RecordCursor } from '../record/cursor.ts';
import type { BatchHeader } from '../record/header.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import type { Replica } from './brokers.ts';
import { packBatchHead } from './packing.ts';

const MAX_READ_BYTES = 256 * 1024 * 1024;
/** A record takes about this much besides its data once it is an object, which bounds the number of records too. */
const BYTES_PER_RECORD = 128;

/**
 * Changes whenever records become readable or leave from the front, so that a wait need not read all again. Throws an
 * ApiError while a new leader could show less than the last one did.
 */
export function extentOf({ partition }: Replica): string {
  const log = partition.logFor(-1);
  if (!partition.expectLeader().knowsEnd && partition.image.replicas.length > 1) {
    throw new ApiError(ErrorCode.OFFSET_NOT_AVAILABLE, `Too few replicas have confirmed the end of ${partition.name}.`);
  }
  return `${partition.topic.id} ${log.logStartOffset} ${log.lastStableOffset} ${log.highWatermark}`;
}

/** The records of these partitions, packed in memory of their own. */
export async function readPartitions(leaders: readonly Replica[], isolation: Isolation) {
  const parts: Uint8Array[] = [];
  let [count, sizeBytes] = [0, 0];
  for (const leader of leaders) {
    const { topic, index } = leader.partition;
    await visitBatches(leader, isolation, ({ header, plain, recordCount }) => {
      const head = packBatchHead(index, header, recordCount, plain.length);
      parts.push(head, plain);
      count += recordCount;
      sizeBytes += head.length + plain.length;
      if (sizeBytes + count * BYTES_PER_RECORD <= MAX_READ_BYTES) return;
      const message = `${topic.name} holds too much to give at once. Read one partition at a time, or use a consumer.`;
      throw new KlammError('KLAMM_TOO_MUCH_TO_READ', message);
    });
  }
  const packed = Buffer.allocUnsafeSlow(sizeBytes);
  parts.reduce((at, part) => {
    packed.set(part, at);
    return at + part.length;
  }, 0);
  return { packed, count };
}

/** The records of a batch that lie within the offsets that are read. */
interface Visible {
  header: BatchHeader;
  /** The records, uncompressed. */
  plain: Buffer;
  recordCount: number;
  lastOffset: number;
}

function visiblePartOf(cursor: RecordCursor, header: BatchHeader, fromOffset: number, endOffset: number): Visible {
  let [start, end, recordCount, lastOffset] = [0, 0, 0, -1];
  while (cursor.next()) {
    const offset = header.baseOffset + cursor.offsetDelta;
    if (offset < fromOffset || offset >= endOffset) continue;
    if (recordCount++ === 0) start = cursor.start;
    end = cursor.end;
    lastOffset = offset;
  }
  return { header, plain: cursor.bytes.subarray(start, end), recordCount, lastOffset };
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitBatches(
  { broker, partition }: Replica,
  isolation: Isolation,
  visit: (visible: Visible) => void,
): Promise<void> {
  const log = partition.logFor(-1);
  const place = { topic: partition.topic.name, partition: partition.index };
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.logStartOffset; offset < endOffset; ) {
    const fetched = await fetchOwn(broker, { ...place, isolation, offset });
    const fromOffset = Math.max(offset, log.logStartOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn(place, fetched)) {
      offset = header.lastOffset + 1;
      if (isHidden || header.recordCount === 0) continue;
      const cursor = openRecords(bytes, header);
      const visible = visiblePartOf(cursor, header, fromOffset, endOffset);
      // The next batch is inflated into the same memory.
      if (cursor.bytes !== bytes) visible.plain = Buffer.from(visible.plain);
      if (visible.recordCount > 0) visit(visible);
    }
    await broker.machine.clock.nextTurn();
  }
}
