// Kafka's tool frames a batch on its length alone, so that it shows a damaged batch too, and so must this one.

import { KlammError } from '../../platform/errors.ts';
import { codecOf, MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { openRecords, type RecordCursor } from '../../record/cursor.ts';
import {
  At,
  Attribute,
  batchSizeAt,
  HEADER_BYTES,
  hasValidChecksum,
  LegacyAt,
  MAGIC,
  minBatchBytes,
  readHeader,
} from '../../record/header.ts';
import { transcodeLegacy } from '../../record/legacy-records.ts';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import type { RecordItem } from './items.ts';
import { type Long, longAt, plus, sequenceAfter } from './java.ts';

export interface Frame {
  position: number;
  size: number;
  lastOffset: Long;
}

/** Undefined if no whole batch lies between `position` and `end`. */
export function claimedFrameAt(file: FileWindow, position: number, end: number): Frame | undefined {
  if (end - position <= At.magic + 1) return undefined;
  const head = file.view(position, HEADER_BYTES);
  const size = batchSizeAt(head, 0);
  const magic = head.readInt8(At.magic);
  if (size >= minBatchBytes(0) && size > end - position) return undefined;
  if (size < minBatchBytes(magic)) {
    throw new KlammError('KLAMM_BAD_RECORDS', `no batch can have ${size} bytes`);
  }
  const lastOffset = plus(longAt(head, 0), magic >= MAGIC ? head.readInt32BE(At.lastOffsetDelta) : 0);
  return { position, size, lastOffset };
}

/** The fields that only format v2 has. */
function producerFields(head: Buffer, attributes: number) {
  const baseSequence = head.readInt32BE(At.baseSequence);
  return {
    baseOffset: longAt(head, At.baseOffset),
    count: head.readInt32BE(At.recordCount),
    baseSequence,
    lastSequence: baseSequence === -1 ? -1 : sequenceAfter(baseSequence, head.readInt32BE(At.lastOffsetDelta)),
    producerId: longAt(head, At.producerId),
    producerEpoch: head.readInt16BE(At.producerEpoch),
    partitionLeaderEpoch: head.readInt32BE(At.leaderEpoch),
    isTransactional: (attributes & Attribute.transactional) !== 0,
    isControl: (attributes & Attribute.control) !== 0,
    deleteHorizonMs: attributes & Attribute.deleteHorizon ? longAt(head, At.baseTimestamp) : null,
  };
}

export type BatchItem = ReturnType<typeof describeBatch>;

export function describeBatch(file: FileWindow, { position, size, lastOffset }: Frame) {
  const isValid = file.hasValidChecksum(position, size);
  const head = file.view(position, Math.min(size, HEADER_BYTES));
  const magic = head.readInt8(At.magic);
  const isOld = magic < MAGIC;
  const attributes = isOld ? head.readInt8(LegacyAt.attributes) : head.readInt16BE(At.attributes);
  const timeType = attributes & Attribute.logAppendTime ? 'LogAppendTime' : 'CreateTime';
  return {
    type: 'batch',
    v2: isOld ? undefined : producerFields(head, attributes),
    lastOffset,
    position,
    timestampType: magic === 0 ? 'NoTimestampType' : timeType,
    maxTimestamp: magic === 0 ? -1 : longAt(head, isOld ? LegacyAt.timestamp : At.maxTimestamp),
    size,
    magic,
    codec: codecOf(attributes),
    crc: head.readUInt32BE(isOld ? LegacyAt.crc : At.crc),
    isValid,
  } as const;
}

/** Gives an error from inside a batch its file and position. */
export function located(error: unknown, file: FileWindow, position: number): unknown {
  if (!(error instanceof KlammError) || error.code === 'KLAMM_FILE_CHANGED') return error;
  const cause = error.message.replace(/\.$/, '');
  const advice = 'If the file is damaged, `klamm verify` on its directory says what can be saved.';
  return new KlammError(error.code, `${file.path}, byte ${position}: ${cause}. ${advice}`);
}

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
