// A record as JSON. A key or value is text if it is UTF-8, and otherwise stands under `keyBase64` or `valueBase64`.
// One that a schema has decoded is that JSON itself, with `keySchemaId` or `valueSchemaId` beside it.

import { isUtf8 } from 'node:buffer';
import type { TopicPartition } from '../../../client/leaders.ts';
import { parseObject } from '../../../http/route.ts';
import type { NewRecord } from '../../../record/build.ts';
import { type RecordCursor, timestampAt } from '../../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../../record/header.ts';
import type { FieldDecoder } from './decoding.ts';
import { badLine, MAX_LINE_BYTES } from './line-reader.ts';

type Fields = Record<string, unknown>;
type Part = 'key' | 'value';

const KNOWN = [
  ...['topic', 'partition', 'offset', 'timestamp', 'key', 'keyBase64', 'keySchemaId'],
  ...['value', 'valueBase64', 'valueSchemaId', 'headers', 'mayBeAborted'],
];
const BASE64 = /^[\w+/-]*={0,2}$/;

export function bytesField(name: Part, bytes: Buffer | null): Record<string, string | null> {
  if (bytes && !isUtf8(bytes)) return { [`${name}Base64`]: bytes.toString('base64') };
  return { [name]: bytes ? bytes.toString() : null };
}

export interface LineStyle {
  readonly decode: FieldDecoder | undefined;
  /**
   * Every line has every field, since DuckDB takes its columns from the first lines. A decoded key or value keeps its
   * bytes too, so that the line can be loaded.
   */
  readonly isTable: boolean;
  /** The records were read with `read_uncommitted`. */
  readonly mayBeAborted: boolean;
}

/** Gives undefined for bytes that are not UTF-8. */
export function textAt(bytes: Buffer, at: number, sizeBytes: number): string | undefined {
  const text = bytes.toString(undefined, at, at + sizeBytes);
  return text.includes('\ufffd') && !isUtf8(bytes.subarray(at, at + sizeBytes)) ? undefined : text;
}

const ESCAPE_BYTES = '\\u0000'.length;
const MAX_ESCAPED_BYTES = MAX_LINE_BYTES / 2;

/** Whether escapes would make a text too long for a line that can be loaded, and longer than its base64. */
function swellsAsText(bytes: Buffer, at: number, sizeBytes: number): boolean {
  if (sizeBytes * ESCAPE_BYTES <= MAX_ESCAPED_BYTES) return false;
  let escapedBytes = sizeBytes;
  for (let index = at; index < at + sizeBytes; index++) {
    const byte = bytes[index] ?? 0;
    if (byte === 0x22 || byte === 0x5c || byte === 0x09 || byte === 0x0a || byte === 0x0d) escapedBytes++;
    else if (byte < 0x20) escapedBytes += ESCAPE_BYTES - 1;
  }
  return escapedBytes > Math.max(MAX_ESCAPED_BYTES, (sizeBytes * 4) / 3);
}

function fieldJson(
  name: Part,
  bytes: Buffer,
  at: number,
  sizeBytes: number,
  isTable: boolean,
  decode?: FieldDecoder,
): string {
  const decoded = sizeBytes > 0 ? decode?.(bytes.subarray(at, at + sizeBytes)) : undefined;
  const text =
    sizeBytes < 0 || decoded || swellsAsText(bytes, at, sizeBytes) ? undefined : textAt(bytes, at, sizeBytes);
  const json = decoded?.json ?? (text === undefined ? 'null' : JSON.stringify(text));
  const hasBase64 = sizeBytes > 0 && text === undefined && (isTable || !decoded);
  const base64 = hasBase64 ? `"${bytes.toString('base64', at, at + sizeBytes)}"` : 'null';
  const schemaId = decoded || (isTable && decode) ? `,"${name}SchemaId":${decoded?.schemaId ?? null}` : '';
  if (isTable) return `"${name}":${json},"${name}Base64":${base64}${schemaId}`;
  return hasBase64 ? `"${name}Base64":${base64}` : `"${name}":${json}${schemaId}`;
}

/** Gives the cursor's current record as a line, without its newline. */
export function recordLine(
  cursor: RecordCursor,
  header: BatchHeader,
  { topic, partition }: TopicPartition,
  { decode, isTable, mayBeAborted }: LineStyle,
): string {
  const { bytes } = cursor;
  const key = fieldJson('key', bytes, cursor.keyAt, cursor.keyBytes, isTable, decode);
  const value = fieldJson('value', bytes, cursor.valueAt, cursor.valueBytes, isTable, decode);
  let headers = '';
  cursor.visitHeaders((nameAt, nameBytes, valueAt, valueBytes) => {
    const name = fieldJson('key', bytes, nameAt, nameBytes, isTable);
    headers += `${headers && ','}{${name},${fieldJson('value', bytes, valueAt, valueBytes, isTable)}}`;
  });
  const place = `"partition":${partition},"offset":${header.baseOffset + cursor.offsetDelta}`;
  const doubt = mayBeAborted && header.attributes & Attribute.transactional ? ',"mayBeAborted":true' : '';
  return `{"topic":${JSON.stringify(topic)},${place},"timestamp":${timestampAt(cursor, header)},${key},${value},"headers":[${headers}]${doubt}}`;
}

function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function bytesIn(fields: Fields, name: Part): Buffer | null {
  const [text, base64] = [fields[name] ?? null, fields[name === 'key' ? 'keyBase64' : 'valueBase64'] ?? null];
  const isDecoded = (fields[name === 'key' ? 'keySchemaId' : 'valueSchemaId'] ?? null) !== null;
  if (base64 !== null) {
    if (typeof base64 === 'string' && BASE64.test(base64) && base64.length % 4 !== 1 && (text === null || isDecoded))
      return Buffer.from(base64, 'base64');
    throw badLine(`needs base64 in "${name}Base64", and no "${name}" beside it`);
  }
  if (isDecoded)
    throw badLine(`has a decoded "${name}" without its bytes. Use \`klamm export\`, or leave out --schema-registry`);
  if (text === null) return null;
  if (typeof text !== 'string') throw badLine(`has a "${name}" that is neither text nor null`);
  if (/\p{Surrogate}/u.test(text))
    throw badLine(`has half of a surrogate pair in a "${name}", which UTF-8 cannot hold`);
  return Buffer.from(text);
}

function headersIn({ headers }: Fields): NonNullable<NewRecord['headers']> {
  const notHeaders = (): Error => badLine('has "headers" that are not a list of {"key", "value"}');
  if (headers === undefined || headers === null) return [];
  if (!Array.isArray(headers)) throw notHeaders();
  return headers.map((header) => {
    const name = isFields(header) ? bytesIn(header, 'key') : null;
    if (!name) throw notHeaders();
    return { name, value: bytesIn(header, 'value') };
  });
}

export interface JsonRecord extends NewRecord {
  readonly partition: number | undefined;
  /** The line has an offset and a timestamp, so it was read from a topic. */
  readonly isCopy: boolean;
}

/** Editors put a byte order mark before the first line, and `cat` carries it to a later one. */
function textOf(line: Buffer): string {
  const text = textAt(line, 0, line.length);
  if (text !== undefined) return text.startsWith('\ufeff') ? text.slice(1) : text;
  const isUtf16 = line.length > 1 && [0xfffe, 0xfeff].includes(line.readUInt16BE());
  throw badLine(`is ${isUtf16 ? 'UTF-16' : 'not UTF-8'}. Save the file as UTF-8`);
}

function notAnObject(text: string): Error {
  if (text.startsWith('PAR1')) return badLine('begins a Parquet file. Only JSON Lines can be loaded');
  const isSpread = /^\s*(\[|\{\s*$)/.test(text);
  return badLine(`is not a JSON object${isSpread ? '. Give each record one line, as `jq -c` does' : ''}`);
}

/** Gives undefined for a blank line. The topic and the offset say where a record came from, and do not steer it. */
export function readJsonLine(line: Buffer): JsonRecord | undefined {
  if (line[0] === 0x50) throw notAnObject(line.toString('latin1', 0, 4));
  const text = textOf(line);
  const fields = parseObject(text);
  if (!fields && text.trim() === '') return undefined;
  if (!fields) throw notAnObject(text);
  for (const name in fields)
    if (!KNOWN.includes(name)) throw badLine(`has "${name.slice(0, 50)}", which is none of ${KNOWN.join(', ')}`);
  if (fields.mayBeAborted) {
    const advice = 'Use `klamm export`, or give consume --isolation-level read_committed';
    throw badLine(`is from a transaction that may have been aborted, and would become committed. ${advice}`);
  }
  // A forgotten value must not delete its key.
  if (!('value' in fields || typeof fields.valueBase64 === 'string'))
    throw badLine('has no "value", which for a tombstone is null');
  const { timestamp = Date.now(), partition = null } = fields;
  if (typeof timestamp !== 'number' || !Number.isSafeInteger(timestamp) || timestamp < -1) {
    throw badLine('has a "timestamp" that is not milliseconds since 1970');
  }
  if (partition !== null && !(typeof partition === 'number' && Number.isInteger(partition) && partition >= 0))
    throw badLine('has a "partition" that is not a whole number from 0 on');
  return {
    timestamp,
    key: bytesIn(fields, 'key'),
    value: bytesIn(fields, 'value'),
    headers: headersIn(fields),
    partition: partition ?? undefined,
    isCopy: 'offset' in fields && 'timestamp' in fields,
  };
}
