import { isUtf8 } from 'node:buffer';
import type { Batch } from '../log/active-segment.ts';
import type { Log } from '../log/log.ts';
import { replayBatches } from '../log/replay-batches.ts';
import { KlammError } from '../platform/errors.ts';
import { Attribute, type BatchHeader } from '../record/header.ts';
import { type LogRecord, readRecords } from '../record/records.ts';
import type { HostedTopic } from '../replication/replicas.ts';
import { expectPartition } from './seeds.ts';
import type { StoredRecord } from './types.ts';

export interface Reading {
  partition: number | undefined;
  isolation: 'read_committed' | 'read_uncommitted';
  encoding: 'utf8' | 'base64';
}

const MAX_READ_CHARACTERS = 256 * 1024 * 1024;
/** What a record's JSON takes besides its data. It bounds their number, too. */
const CHARACTERS_PER_RECORD = 128;

/** Shows the records that a consumer would be given. */
export async function visitRecords(
  log: Log,
  isolation: Reading['isolation'],
  visit: (record: LogRecord) => void,
): Promise<void> {
  const hidesAborted = isolation === 'read_committed';
  const { startOffset } = log;
  const endOffset = hidesAborted ? log.lastStableOffset : log.highWatermark;
  const aborted = log.segments.all.flatMap((segment) =>
    hidesAborted && segment.hasAborted ? segment.readAborted() : [],
  );
  const isAborted = ({ attributes, producerId, lastOffset }: BatchHeader): boolean =>
    (attributes & Attribute.transactional) !== 0 &&
    aborted.some(
      (each) => each.producerId === producerId && each.firstOffset <= lastOffset && lastOffset < each.markerOffset,
    );
  const visitBatch = ({ bytes, header }: Batch): void => {
    if (header.lastOffset >= endOffset || header.attributes & Attribute.control || isAborted(header)) return;
    if (header.recordCount === 0) return;
    for (const record of readRecords(bytes)) if (record.offset >= startOffset) visit(record);
  };
  await replayBatches(log, visitBatch, () => {});
}

/** Changes whenever records become readable or leave from the front, so that a wait need not read all again. */
export function extentOf(log: Log): string {
  return `${log.startOffset} ${log.lastStableOffset} ${log.highWatermark}`;
}

export async function readTopic(topic: HostedTopic, reading: Reading): Promise<StoredRecord[]> {
  const records: StoredRecord[] = [];
  let characters = 0;
  for (const partition of reading.partition === undefined ? topic.partitions.keys() : [reading.partition]) {
    const source = expectPartition(topic, partition);
    await visitRecords(source.logFor(-1), reading.isolation, ({ offset, timestamp, key, value, headers }) => {
      const textOf = (bytes: Buffer | null): string | null => {
        if (bytes && reading.encoding === 'utf8' && !isUtf8(bytes)) {
          const message = `The record at offset ${offset} of ${source.name} is not UTF-8 text. Read it with the encoding "buffer", or "base64" over HTTP.`;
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
