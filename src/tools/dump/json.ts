import { isUtf8 } from 'node:buffer';
import { type BatchItem, Double, type Json, type JsonObject, type RecordItem, type Shown } from './items.ts';
import { doubleText } from './java.ts';

/** On one line, as Kafka's tools write it: 64-bit numbers exactly, and escapes in capitals. */
export function jsonText(value: Json): string {
  if (typeof value === 'string') {
    return JSON.stringify(value).replace(/\\(?:u(00[01][a-f])|.)/g, (all, hex?: string) => {
      return hex ? `\\u${hex.toUpperCase()}` : all;
    });
  }
  if (value === null || typeof value !== 'object') return String(value);
  if (value instanceof Double) return Number.isFinite(value.value) ? doubleText(value.value) : `"${value.value}"`;
  if (Array.isArray(value)) return `[${value.map(jsonText).join(',')}]`;
  let members = '';
  for (const [name, member] of Object.entries(value)) {
    if (member !== undefined) members += `${members && ','}"${name}":${jsonText(member)}`;
  }
  return `{${members}}`;
}

export function shownAsJson(json: Json): Shown {
  return { text: jsonText(json), json };
}

/** Bytes that are no text go under another name, so that nothing is lost and no reader has to guess. */
function content(name: string, bytes: Buffer | null, shown?: Shown): JsonObject {
  if (bytes === null) return { [name]: null };
  if (shown?.json !== undefined) return { [name]: shown.json };
  return isUtf8(bytes) ? { [name]: bytes.toString() } : { [`${name}Base64`]: bytes.toString('base64') };
}

export function batchJson({ type, v2, ...rest }: BatchItem): JsonObject {
  return { type, ...v2, ...rest };
}

export function recordJson(record: RecordItem, skipsMetadata: boolean): JsonObject {
  const { type, offset, timestampType, timestamp, keyBytes, valueBytes, v2, legacy, control, data } = record;
  const metadata = {
    offset,
    timestampType,
    timestamp,
    keySize: keyBytes?.length ?? -1,
    valueSize: valueBytes?.length ?? -1,
    sequence: v2?.sequence,
    headers: v2?.headers.map(({ name, value }) => ({ key: name, ...(data && content('value', value)) })),
    ...legacy,
    control: control?.json,
  };
  return {
    type,
    ...(skipsMetadata ? {} : metadata),
    ...(data && { ...content('key', keyBytes, data.key), ...content('value', valueBytes, data.value) }),
  };
}
