import { isDate, isUint8Array } from 'node:util/types';
import { asBuffer } from '../../platform/bytes.ts';
import type { NewRecord } from '../../record/build.ts';
import type { RecordHeader } from '../../record/records.ts';
import { fieldsOf, mustBe } from '../arguments.ts';

/** With what reading adds, so that a record from one log can be appended to another. */
const FIELDS = ['key', 'value', 'headers', 'timestamp', 'offset', 'producerId', 'transactional', 'control'];

function bytesOf(what: string, data: unknown): Buffer | null {
  if (typeof data === 'string') return Buffer.from(data);
  if (isUint8Array(data)) return asBuffer(data);
  if (data === null) return null;
  throw mustBe(what, 'text, bytes or null', data);
}

function headersOf(headers: unknown): RecordHeader[] {
  if (headers === undefined) return [];
  const pairs: unknown[][] = Array.isArray(headers)
    ? headers.map((header) => fieldsOf('A header', header, ['name', 'value'])).map(({ name, value }) => [name, value])
    : Object.entries(fieldsOf("A record's headers", headers));
  return pairs.map(([name, value]) => {
    if (typeof name !== 'string') throw mustBe("A header's name", 'text', name);
    return { name, value: bytesOf(`The header ${name}`, value) };
  });
}

export function wholeNumberOf(what: string, value: unknown): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= 0) return value;
  throw mustBe(what, 'a whole number, 0 or more', value);
}

export function newRecordOf(record: unknown, nowMs: number): NewRecord {
  const { key = null, value, headers, timestamp = nowMs } = fieldsOf('A record', record, FIELDS);
  return {
    key: bytesOf("A record's key", key),
    value: bytesOf("A record's value", value),
    headers: headersOf(headers),
    // -1 is what the oldest format gives for a record with no time.
    timestamp:
      timestamp === -1
        ? nowMs
        : wholeNumberOf("A record's timestamp", isDate(timestamp) ? timestamp.getTime() : timestamp),
  };
}
