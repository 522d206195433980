// Batches as Kafka's tool takes them: on their length alone, so that a damaged one is shown too.

import { KlammError } from '../../platform/errors.ts';
import { codecOf } from '../../record/compression/codecs.ts';
import { At, Attribute, batchSizeAt, HEADER_BYTES, MAGIC, minBatchBytes } from '../../record/header.ts';
import { LegacyAt } from '../../record/legacy-header.ts';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import type { BatchItem, ProducerFields } from './items.ts';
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

function producerFields(head: Buffer, attributes: number): ProducerFields {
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

export function describeBatch(file: FileWindow, { position, size, lastOffset }: Frame): BatchItem {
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
  };
}

/** Gives an error from inside a batch its file and position. */
export function located(error: unknown, file: FileWindow, position: number): unknown {
  if (!(error instanceof KlammError) || error.code === 'KLAMM_FILE_CHANGED') return error;
  const cause = error.message.replace(/\.$/, '');
  const advice = 'If the file is damaged, `klamm verify` on its directory says what can be saved.';
  return new KlammError(error.code, `${file.path}, byte ${position}: ${cause}. ${advice}`);
}
