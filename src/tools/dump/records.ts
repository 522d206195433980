import { KlammError } from '../../platform/errors.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { openRecords, type RecordCursor } from '../../record/cursor.ts';
import { At, hasValidChecksum, readHeader } from '../../record/header.ts';
import { LegacyAt } from '../../record/legacy-header.ts';
import { transcodeLegacy } from '../../record/legacy-records.ts';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import type { BatchItem, RecordItem } from './items.ts';
import { type Long, longAt, plus, sequenceAfter } from './java.ts';

/** The cursor gives up on a delta beyond 2^53, so that one is read again, from its last byte back. */
function timestampDeltaOf({ timestampDelta, bytes, tailAt }: RecordCursor): Long {
  if (Number.isFinite(timestampDelta)) return timestampDelta;
  let zigzag = BigInt(bytes.readUInt8(tailAt - 1));
  for (let at = tailAt - 2; bytes.readUInt8(at) > 127; at--)
    zigzag = (zigzag << 7n) | BigInt(bytes.readUInt8(at) & 127);
  return (zigzag >> 1n) ^ -(zigzag & 1n);
}

/** Keys and values are borrowed until the file is read again. */
export function* recordsOf(file: FileWindow, batch: BatchItem): Generator<RecordItem> {
  const { v2, timestampType } = batch;
  if (v2?.count === 0) return;
  if (batch.magic < 0) throw new KlammError('KLAMM_BAD_RECORDS', `there is no format ${batch.magic}`);
  const bytes = file.view(batch.position, batch.size);
  const header = readHeader(bytes, 0);
  const checksums: RecordItem['legacy'][] = [];
  if (!v2) {
    transcodeLegacy(bytes, header, MAX_INFLATED_BYTES, (message) => {
      checksums.push({ isValid: hasValidChecksum(message), crc: message.readUInt32BE(LegacyAt.crc) });
    });
  }
  const baseOffset = v2?.baseOffset ?? batch.lastOffset;
  const baseTimestamp = v2 ? longAt(bytes, At.baseTimestamp) : batch.maxTimestamp;
  const cursor = openRecords(bytes, header);
  const field = (at: number, size: number): Buffer | null => (size < 0 ? null : cursor.bytes.subarray(at, at + size));
  while (cursor.next()) {
    const record: RecordItem = {
      type: 'record',
      offset: plus(baseOffset, cursor.offsetDelta),
      timestampType,
      timestamp: timestampType === 'CreateTime' ? plus(baseTimestamp, timestampDeltaOf(cursor)) : batch.maxTimestamp,
      keyBytes: field(cursor.keyAt, cursor.keyBytes),
      valueBytes: field(cursor.valueAt, cursor.valueBytes),
      legacy: checksums[cursor.index],
    };
    if (v2) {
      const sequence = v2.baseSequence < 0 ? -1 : sequenceAfter(v2.baseSequence, cursor.offsetDelta);
      record.v2 = { sequence, headers: cursor.headers() };
    }
    yield record;
  }
}
