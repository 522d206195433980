// The lines of `kafka-dump-log`, to the byte: scripts parse them.

import { isUtf8 } from 'node:buffer';
import { printValue } from '../../config/definition.ts';
import type { BatchItem } from './batches.ts';
import { Double, type Json, type JsonObject, type RecordItem, type Shown } from './items.ts';
import { optionalLong } from './java.ts';

export function batchText(batch: BatchItem): string {
  const { v2 } = batch;
  const start = v2
    ? `baseOffset: ${v2.baseOffset} lastOffset: ${batch.lastOffset} count: ${v2.count} ` +
      `baseSequence: ${v2.baseSequence} lastSequence: ${v2.lastSequence} ` +
      `producerId: ${v2.producerId} producerEpoch: ${v2.producerEpoch} ` +
      `partitionLeaderEpoch: ${v2.partitionLeaderEpoch} isTransactional: ${v2.isTransactional} ` +
      `isControl: ${v2.isControl} deleteHorizonMs: ${optionalLong(v2.deleteHorizonMs)}`
    : `offset: ${batch.lastOffset}`;
  return (
    `${start} position: ${batch.position} ${batch.timestampType}: ${batch.maxTimestamp} size: ${batch.size} ` +
    `magic: ${batch.magic} compresscodec: ${batch.codec} crc: ${batch.crc} isvalid: ${batch.isValid}`
  );
}

function metadataText({ v2, legacy, control, ...record }: RecordItem): string {
  let text = ` offset: ${record.offset} ${record.timestampType}: ${record.timestamp}`;
  text += ` keySize: ${record.keyBytes?.length ?? -1} valueSize: ${record.valueBytes?.length ?? -1}`;
  if (v2) text += ` sequence: ${v2.sequence} headerKeys: [${v2.headers.map(({ name }) => name).join(',')}]`;
  if (legacy) text += ` isValid: ${legacy.isValid} crc: ${legacy.crc}`;
  return control ? `${text} ${control.text}` : text;
}

export function recordText(record: RecordItem, skipsMetadata: boolean): string {
  const { key, value } = record.data ?? {};
  let text = skipsMetadata ? '' : metadataText(record);
  if (key) text += ` key: ${key.text}`;
  if (value) text += ` payload: ${value.text}`;
  return text && `|${text}`;
}

/** On one line, as Kafka's tools write it: 64-bit numbers exactly, and escapes in capitals. */
export function jsonText(value: Json): string {
  if (typeof value === 'string') {
    return JSON.stringify(value).replace(/\\(?:u(00[01][a-f])|.)/g, (all, hex?: string) => {
      return hex ? `\\u${hex.toUpperCase()}` : all;
    });
  }
  if (value === null || typeof value !== 'object') return String(value);
  if (value instanceof Double) return Number.isFinite(value.value) ? printValue(value.value) : `"${value.value}"`;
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
