import { isUtf8 } from 'node:buffer';
import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/leaders.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { type LogRecord, readRecords } from '../record/cursor.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import type { Replica } from './brokers.ts';
import type { StoredRecord } from './types.ts';

const MAX_READ_CHARACTERS = 256 * 1024 * 1024;
/** A record's JSON takes this many characters besides its data, which bounds the number of records too. */
const CHARACTERS_PER_RECORD = 128;

export interface Reading {
  isolation: Isolation;
  encoding: 'utf8' | 'base64';
}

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

export async function readPartitions(leaders: readonly Replica[], reading: Reading): Promise<StoredRecord[]> {
  const records: StoredRecord[] = [];
  let characters = 0;
  for (const leader of leaders) {
    const { name, topic, index: partition } = leader.partition;
    await visitRecords(leader, reading.isolation, ({ offset, timestamp, key, value, headers }) => {
      const textOf = (bytes: Buffer | null): string | null => {
        if (bytes && reading.encoding === 'utf8' && !isUtf8(bytes)) {
          const message = `The record at offset ${offset} of ${name} is not UTF-8 text. Read it with the encoding "buffer", or "base64" over HTTP.`;
          throw new KlammError('KLAMM_NOT_TEXT', message);
        }
        const text = bytes?.toString(reading.encoding) ?? null;
        characters += text?.length ?? 0;
        return text;
      };
      const named = Object.fromEntries(headers.map((header) => [header.name, textOf(header.value)]));
      records.push({ partition, offset, timestamp, key: textOf(key), value: textOf(value), headers: named });
      characters += CHARACTERS_PER_RECORD;
      if (characters <= MAX_READ_CHARACTERS) return;
      const message = `${topic.name} holds too much to give at once. Read one partition at a time, or use a consumer.`;
      throw new KlammError('KLAMM_TOO_MUCH_TO_READ', message);
    });
  }
  return records;
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitRecords(
  { broker, partition }: Replica,
  isolation: Isolation,
  visit: (record: LogRecord) => void,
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
      for (const record of readRecords(bytes))
        if (record.offset >= fromOffset && record.offset < endOffset) visit(record);
    }
    await broker.machine.clock.nextTurn();
  }
}
