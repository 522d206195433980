// Takes out of a response what two correct brokers need not agree on: ids, ports, paths, the time, the wording of
// errors, and the order of topics and partitions.

import { readRecords } from '../../../src/record/cursor.ts';
import { hasValidChecksum, readHeader } from '../../../src/record/header.ts';
import { codecIn, shorthandOf, splitBatches } from '../../support/wire-batches.ts';

const YEAR_MS = 365 * 86_400_000;
const MAX_RECORDS_SHOWN = 8;
const MAX_RECORD_CHARACTERS = 24;
const WORDING = new Set(['errorMessage', 'batchIndexErrorMessage']);
/** Left out while they say nothing, which keeps the transcripts readable. */
const QUIET_WHEN: Record<string, string> = {
  throttleTimeMs: '0',
  nodeEndpoints: '[]',
  recordErrors: '[]',
  preferredReadReplica: '-1',
  divergingEpoch: '{"epoch":-1,"endOffset":-1}',
  currentLeader: '{"leaderId":-1,"leaderEpoch":-1}',
  snapshotId: '{"endOffset":-1,"epoch":-1}',
};
const SORT_KEYS = ['name', 'topic', 'topicId', 'partitionIndex', 'partition', 'index', 'key'];

const timeOf = (value: number) => (Math.abs(value - Date.now()) < YEAR_MS ? 'recent' : value);

function describeBatch(batch: Buffer): string {
  const header = readHeader(batch, 0);
  const records = readRecords(batch).map((record) => {
    return `${shorthandOf(record).slice(0, MAX_RECORD_CHARACTERS)}@${timeOf(record.timestamp)}`;
  });
  return [
    `${header.baseOffset}-${header.lastOffset}`,
    codecIn(batch),
    `epoch ${header.leaderEpoch}`,
    header.attributes >> 3 !== 0 && `flags ${header.attributes & ~7}`,
    header.producerId >= 0 && `sequence ${header.producerEpoch}/${header.baseSequence}`,
    `times ${timeOf(header.baseTimestamp)}/${timeOf(header.maxTimestamp)}`,
    !hasValidChecksum(batch) && 'BAD CHECKSUM',
    `[${records.length > MAX_RECORDS_SHOWN ? `${records.length} records` : records.join(' ')}]`,
  ]
    .filter(Boolean)
    .join(' ');
}

function describeBatches(bytes: Buffer): string[] {
  const batches = splitBatches(bytes);
  const restBytes = batches.reduce((rest, batch) => rest - batch.length, bytes.length);
  return [...batches.map(describeBatch), ...(restBytes > 0 ? [`${restBytes} bytes more`] : [])];
}

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null;
const sortKeyOf = (item: Record<string, unknown>) => SORT_KEYS.map((key) => item[key] ?? '').join(' ');

/** `aliases` has a stable name for each value that is particular to one broker. A Buffer is taken for batches. */
export function normalise(value: unknown, aliases: ReadonlyMap<unknown, string>): unknown {
  if (typeof value === 'string') return aliases.get(value) ?? value;
  if (typeof value === 'number') return timeOf(value);
  if (Buffer.isBuffer(value)) return describeBatches(value);
  if (Array.isArray(value)) {
    const items = value.map((item) => normalise(item, aliases));
    return items.every(isObject) ? items.sort((a, b) => sortKeyOf(a).localeCompare(sortKeyOf(b), 'en')) : items;
  }
  if (!isObject(value)) return value;
  const fields = Object.entries(value)
    .filter(
      ([name, field]) => !WORDING.has(name) && !(name in QUIET_WHEN && QUIET_WHEN[name] === JSON.stringify(field)),
    )
    .map(([name, field]) => [name, (name === 'port' && aliases.get(field)) || normalise(field, aliases)]);
  return Object.fromEntries(fields);
}

export function print(normalised: unknown): string {
  return `${JSON.stringify(normalised)}`.replace(/([{,])"(\w+)":/g, (_, before, name) => `${before} ${name}: `);
}
