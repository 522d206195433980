import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/leaders.ts';
import { KlammError } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { openRecords, type RecordCursor } from '../record/cursor.ts';
import { type BatchHeader, isLegacy } from '../record/header.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import type { Replica } from './brokers.ts';
import { movableSink, packBatch } from './packing.ts';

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
  const segments = leaders.flatMap(({ partition }) => partition.logFor(-1).segments.all);
  const storedBytes = sumOf(segments, ({ facts }) => facts?.sizeBytes ?? 0);
  const sink = movableSink(Math.min(storedBytes, MAX_READ_BYTES));
  let count = 0;
  for (const leader of leaders) {
    const { topic, index } = leader.partition;
    await visitBatches(leader, isolation, (header, plain, recordCount) => {
      count += recordCount;
      if (sink.at + plain.length + count * BYTES_PER_RECORD > MAX_READ_BYTES) {
        const message = `${topic.name} holds too much to give at once. Read one partition at a time, or use a consumer.`;
        throw new KlammError('KLAMM_TOO_MUCH_TO_READ', message);
      }
      packBatch(sink, index, header, plain, recordCount);
    });
  }
  return { packed: sink.written(), count };
}

/** `plain` is `count` of a batch's records, uncompressed. It is valid only during the call. */
type Visit = (header: BatchHeader, plain: Buffer, count: number) => void;

/** Shows the records of a batch that lie within these offsets, if there are any. */
function visitWithin(cursor: RecordCursor, header: BatchHeader, fromOffset: number, endOffset: number, visit: Visit) {
  let [start, end, count] = [cursor.end, cursor.bytes.length, header.recordCount];
  // The header of a message in an old format does not tell what it holds.
  if (header.baseOffset < fromOffset || header.lastOffset >= endOffset || isLegacy(header.magic)) {
    for (count = 0; cursor.next(); ) {
      const offset = header.baseOffset + cursor.offsetDelta;
      if (offset < fromOffset || offset >= endOffset) continue;
      if (count++ === 0) start = cursor.start;
      end = cursor.end;
    }
  }
  if (count > 0) visit(header, cursor.bytes.subarray(start, end), count);
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitBatches({ broker, partition }: Replica, isolation: Isolation, visit: Visit): Promise<void> {
  const log = partition.logFor(-1);
  const place = { topic: partition.topic.name, partition: partition.index };
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.logStartOffset; offset < endOffset; ) {
    const fetched = await fetchOwn(broker, { ...place, isolation, offset });
    const fromOffset = Math.max(offset, log.logStartOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn(place, fetched)) {
      offset = header.lastOffset + 1;
      if (!isHidden && header.recordCount > 0)
        visitWithin(openRecords(bytes, header), header, fromOffset, endOffset, visit);
    }
    await broker.machine.clock.nextTurn();
  }
}
