// A record as JSON. A key or value is text if it is UTF-8, and otherwise stands under `keyBase64` or `valueBase64`.

import { isUtf8 } from 'node:buffer';
import { parseObject } from '../../../http/route.ts';
import type { NewRecord } from '../../../record/build.ts';
import type { LogRecord } from '../../../record/cursor.ts';
import { badLine } from './line-reader.ts';

type Fields = Record<string, unknown>;

const KNOWN = ['topic', 'partition', 'offset', 'timestamp', 'key', 'keyBase64', 'value', 'valueBase64', 'headers'];
const BASE64 = /^[\w+/-]*={0,2}$/;

export function bytesField(name: 'key' | 'value', bytes: Buffer | null): Record<string, string | null> {
  if (bytes && !isUtf8(bytes)) return { [`${name}Base64`]: bytes.toString('base64') };
  return { [name]: bytes ? bytes.toString() : null };
}

export function recordFields({ offset, timestamp, key, value, headers }: LogRecord): object {
  const listed = headers.map((header) => ({ key: header.name, ...bytesField('value', header.value) }));
  return { offset, timestamp, ...bytesField('key', key), ...bytesField('value', value), headers: listed };
}

function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function bytesIn(fields: Fields, name: 'key' | 'value'): Buffer | null {
  const [text = null, base64] = [fields[name], fields[`${name}Base64`]];
  if (typeof base64 === 'string' && BASE64.test(base64) && text === null) return Buffer.from(base64, 'base64');
  if (base64 !== undefined) throw badLine(`needs base64 in "${name}Base64", and no "${name}" beside it`);
  if (text === null || typeof text === 'string') return text === null ? null : Buffer.from(text);
  throw badLine(`has a "${name}" that is neither text nor null`);
}

/** The topic, partition and offset say where a record came from, and do not steer it. */
export function readJsonLine(line: Buffer): NewRecord {
  const fields = isUtf8(line) ? parseObject(line.toString()) : undefined;
  if (!fields) throw badLine('is not a JSON object');
  const stray = Object.keys(fields).find((name) => !KNOWN.includes(name));
  if (stray !== undefined) throw badLine(`has "${stray.slice(0, 50)}", which is none of ${KNOWN.join(', ')}`);
  // A forgotten value must not delete its key.
  if (!('value' in fields || 'valueBase64' in fields)) throw badLine('has no "value", which for a tombstone is null');
  const { timestamp = Date.now(), headers = [] } = fields;
  if (typeof timestamp !== 'number' || !Number.isSafeInteger(timestamp) || timestamp < -1) {
    throw badLine('has a "timestamp" that is not milliseconds since 1970');
  }
  if (!Array.isArray(headers) || !headers.every((header) => isFields(header) && typeof header.key === 'string')) {
    throw badLine('has "headers" that are not a list of {"key", "value"}');
  }
  return {
    timestamp,
    key: bytesIn(fields, 'key'),
    value: bytesIn(fields, 'value'),
    headers: headers.map((header) => ({ name: header.key, value: bytesIn(header, 'value') })),
  };
}
