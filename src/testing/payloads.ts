// The controls speak JSON, to a thread as over HTTP. Bytes go in as `{ "base64": ... }`.
import { isDate } from 'node:util/types';
import type { StoredRecord } from './types.ts';

/** Only there is a date a number. As a duration it would be a jump of decades. */
function fieldToJson([name, field]: [string, unknown]): [string, unknown] {
  return [name, toJson(name === 'timestamp' && isDate(field) ? field.getTime() : field)];
}

/** A copy of the arguments that JSON carries without loss. */
export function toJson(value: unknown): unknown {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return String(value);
  if (ArrayBuffer.isView(value)) {
    return { base64: Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64') };
  }
  if (Array.isArray(value)) return value.map(toJson);
  const kind = Object.prototype.toString.call(value);
  if (kind === '[object Object]') {
    return Object.fromEntries(Object.entries(value as object).map(fieldToJson));
  }
  // JSON would make a Map or a promise an empty object, which could pass for a valid one.
  return (typeof value === 'object' && value !== null) || typeof value === 'function' ? [kind] : value;
}

export function decodeRecord({ key, value, headers, ...place }: StoredRecord): StoredRecord<Buffer> {
  const decode = (text: string | null): Buffer | null => (text === null ? null : Buffer.from(text, 'base64'));
  const decoded = Object.fromEntries(Object.entries(headers).map(([name, text]) => [name, decode(text)]));
  return { ...place, key: decode(key), value: decode(value), headers: decoded };
}
