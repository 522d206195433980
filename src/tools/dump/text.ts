// The lines of `kafka-dump-log`, to the byte: scripts parse them.
import type { BatchItem, RecordItem } from './items.ts';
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
