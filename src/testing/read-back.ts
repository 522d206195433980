import { isUtf8 } from 'node:buffer';
import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/offsets.ts';
import { KlammError } from '../platform/errors.ts';
import { type LogRecord, readRecords } from '../record/records.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import type { Log } from '../storage/log/log.ts';
import { expectPartition } from './seeds.ts';
import type { StoredRecord } from './types.ts';

const MAX_READ_CHARACTERS = 256 * 1024 * 1024;
/** A record's JSON takes this many characters besides its data, which bounds the number of records too. */
const CHARACTERS_PER_RECORD = 128;

export interface Reading {
  partition: number | undefined;
  isolation: Isolation;
  encoding: 'utf8' | 'base64';
}

/** Changes whenever records become readable or leave from the front, so that a wait need not read all again. */
export function extentOf(log: Log): string {
  return `${log.logStartOffset} ${log.lastStableOffset} ${log.highWatermark}`;
}

export async function readTopic(broker: BrokerContext, topic: HostedTopic, reading: Reading): Promise<StoredRecord[]> {
  const records: StoredRecord[] = [];
  let characters = 0;
  for (const partition of reading.partition === undefined ? topic.partitions.keys() : [reading.partition]) {
    const source = { topic, partition, isolation: reading.isolation };
    await visitRecords(broker, source, ({ offset, timestamp, key, value, headers }) => {
      const textOf = (bytes: Buffer | null): string | null => {
        if (bytes && reading.encoding === 'utf8' && !isUtf8(bytes)) {
          const message = `The record at offset ${offset} of ${topic.name}-${partition} is not UTF-8 text. Read it with the encoding "buffer", or "base64" over HTTP.`;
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

export interface Source {
  topic: HostedTopic;
  partition: number;
  isolation: Isolation;
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitRecords(
  broker: BrokerContext,
  source: Source,
  visit: (record: LogRecord) => void,
): Promise<void> {
  const { topic, partition, isolation } = source;
  const log = expectPartition(topic, partition).logFor(-1);
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.logStartOffset; offset < endOffset; ) {
    const fetched = await fetchOwn(broker, { topic: topic.name, partition, isolation, offset });
    const fromOffset = Math.max(offset, log.logStartOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn({ topic: topic.name, partition }, fetched)) {
      offset = header.lastOffset + 1;
      if (isHidden || header.recordCount === 0) continue;
      for (const record of readRecords(bytes))
        if (record.offset >= fromOffset && record.offset < endOffset) visit(record);
    }
    await broker.machine.clock.nextTurn();
  }
}
