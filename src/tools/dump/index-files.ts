import { resolve } from 'node:path';
import { crcOnward } from '../../platform/crc32c.ts';
import { KlammError } from '../../platform/errors.ts';
import { floorSlot, type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import { claimedFrameAt, describeBatch, type Frame, located, recordsOf } from './batches.ts';
import { entry, type LineItem, labelled, type TextItem } from './items.ts';
import { type Long, longAt, optionalLong, plus, sequenceAfter } from './java.ts';

export interface IndexOptions {
  /** `verify` prints only what is wrong, and `sanity` looks only at an index's length and its ends. */
  mode: 'print' | 'verify' | 'sanity';
  maxMessageBytes: number;
}

export interface IndexFiles {
  baseOffset: Long;
  index: FileWindow;
  log: FileWindow;
}

const countOf = (index: FileWindow, format: IndexFormat): number => Math.floor(index.sizeBytes / format.entryBytes);
const relativeAt = (index: FileWindow, slot: number): number => index.view(slot * 8, 4).readInt32BE(0);
const positionAt = (index: FileWindow, slot: number): number => index.view(slot * 8 + 4, 4).readInt32BE(0);
const timeAt = (index: FileWindow, slot: number): Long => longAt(index.view(slot * 12, 8), 0);
const timeRelativeAt = (index: FileWindow, slot: number): number => index.view(slot * 12 + 8, 4).readInt32BE(0);

function badIndex({ path }: FileWindow, cause: string): KlammError {
  return new KlammError(
    'KLAMM_BAD_INDEX',
    `${path}: ${cause}. \`klamm verify --repair\` on its directory rebuilds it.`,
  );
}

function sanity(index: FileWindow, format: IndexFormat): LineItem {
  const last = countOf(index, format) - 1;
  const isTime = format === TIME_INDEX;
  if (index.sizeBytes % format.entryBytes !== 0) throw badIndex(index, 'it ends inside an entry');
  if (last >= 0 && (isTime ? timeRelativeAt : relativeAt)(index, last) < 0) {
    throw badIndex(index, "its last offset is below the segment's first");
  }
  if (last >= 0 && isTime && timeAt(index, last) < timeAt(index, 0)) {
    throw badIndex(index, 'its last timestamp is below its first');
  }
  return { type: 'line', text: `${index.path} passed sanity check.`, json: { type: 'sanity-check', passed: true } };
}

function frameIn(log: FileWindow, position: number, maxBytes = Infinity): Frame | undefined {
  try {
    return position < 0 ? undefined : claimedFrameAt(log, position, Math.min(log.sizeBytes, position + maxBytes));
  } catch (error) {
    throw located(error, log, position);
  }
}

export function* dumpOffsetIndex({ baseOffset, index, log }: IndexFiles, options: IndexOptions): Generator<TextItem> {
  const count = countOf(index, OFFSET_INDEX);
  if (count === 0) return yield { type: 'line', text: `${index.path} is empty.`, json: { type: 'empty' } };
  if (options.mode === 'sanity') return yield sanity(index, OFFSET_INDEX);
  const heading = `Mismatches in :${resolve(index.path)}`;
  // Zeros are the padding of an index that was still being written.
  for (let slot = 0; slot < count && (slot === 0 || relativeAt(index, slot) !== 0); slot++) {
    const [offset, position] = [plus(baseOffset, relativeAt(index, slot)), positionAt(index, slot)];
    const found = frameIn(log, position, options.maxMessageBytes)?.lastOffset;
    if (found === undefined) {
      throw badIndex(index, `the log has no whole batch at byte ${position}, or one above --max-message-size`);
    }
    if (found !== offset) yield { type: 'warning', heading, text: `  Index offset: ${offset}, log offset: ${found}` };
    if (options.mode === 'print') yield entry('index-entry', { offset, position });
  }
}

function largestTimestamp(log: FileWindow, frame: Frame): Long {
  let largest: Long = -1;
  try {
    for (const { timestamp } of recordsOf(log, describeBatch(log, frame))) if (timestamp > largest) largest = timestamp;
  } catch (error) {
    throw located(error, log, frame.position);
  }
  return largest;
}

function indexedPosition(offsets: FileWindow | undefined, relativeOffset: number): number {
  if (!offsets) return 0;
  const keyAt = (slot: number): number => (positionAt(offsets, slot) > 0 ? relativeAt(offsets, slot) : Infinity);
  const slot = floorSlot({ count: countOf(offsets, OFFSET_INDEX), keyAt }, relativeOffset);
  return slot < 0 ? 0 : positionAt(offsets, slot);
}

export function* dumpTimeIndex(
  { baseOffset, index, log }: IndexFiles,
  offsets: FileWindow | undefined,
  { mode }: IndexOptions,
): Generator<TextItem> {
  if (mode === 'sanity') return yield sanity(index, TIME_INDEX);
  const warning = (title: string, text: string): TextItem => ({
    type: 'warning',
    heading: `${title} in :${resolve(index.path)}`,
    text,
  });
  let previous = { timestamp: -1 as Long, relative: 0, position: 0 };
  for (let slot = 0; slot < countOf(index, TIME_INDEX); slot++) {
    const [timestamp, relative] = [timeAt(index, slot), timeRelativeAt(index, slot)];
    if (relative === 0 && slot > 0) return;
    const offset = plus(baseOffset, relative);
    // Going on from the entry before keeps this linear even if the offset index is missing.
    const start = Math.max(indexedPosition(offsets, relative), relative > previous.relative ? previous.position : 0);
    let frame = frameIn(log, start);
    while (frame && frame.lastOffset < offset) frame = frameIn(log, frame.position + frame.size);
    if (frame?.lastOffset === offset) {
      const largest = largestTimestamp(log, frame);
      const indexed = `  Index timestamp: ${timestamp}`;
      if (largest !== timestamp) yield warning('Found timestamp mismatch', `${indexed}, log timestamp: ${largest}`);
      if (previous.timestamp >= timestamp) {
        yield warning(
          'Found out of order timestamp',
          `${indexed}, Previously indexed timestamp: ${previous.timestamp}`,
        );
      }
    } else {
      const text = `Indexed offset: ${offset}, found log offset: ${frame?.lastOffset ?? -1}`;
      yield warning('The following indexed offsets are not found', text);
    }
    if (mode === 'print') yield entry('time-index-entry', { timestamp, offset });
    previous = { timestamp, relative, position: frame?.position ?? log.sizeBytes };
  }
}

// The readers of `.txnindex` and `.snapshot` files in `storage/format` reject what a dump must show.

const ABORTED_BYTES = 34;
const SNAPSHOT_HEAD_BYTES = 10;
const PRODUCER_BYTES = 46;

export function* dumpTransactionIndex(file: FileWindow): Generator<TextItem> {
  for (let at = 0; at + ABORTED_BYTES <= file.sizeBytes; at += ABORTED_BYTES) {
    const bytes = file.view(at, ABORTED_BYTES);
    const version = bytes.readInt16BE(0);
    if (version !== 0) {
      const advice = '`klamm verify --repair` on its directory rebuilds it.';
      throw new KlammError('KLAMM_BAD_INDEX', `${file.path}, byte ${at}: an entry has version ${version}. ${advice}`);
    }
    yield entry('aborted-transaction', {
      version,
      producerId: longAt(bytes, 2),
      firstOffset: longAt(bytes, 10),
      lastOffset: longAt(bytes, 18),
      lastStableOffset: longAt(bytes, 26),
    });
  }
}

function isWholeSnapshot(file: FileWindow): boolean {
  const head = Buffer.from(file.view(0, SNAPSHOT_HEAD_BYTES));
  if (head.length < SNAPSHOT_HEAD_BYTES || head.readInt16BE(0) !== 1) return false;
  let crc = 0;
  for (const chunk of file.chunks(6, file.sizeBytes)) crc = crcOnward('crc32c', crc, chunk);
  return crc === head.readUInt32BE(2) && file.sizeBytes === SNAPSHOT_HEAD_BYTES + head.readInt32BE(6) * PRODUCER_BYTES;
}

export function* dumpProducerSnapshot(file: FileWindow): Generator<TextItem> {
  if (!isWholeSnapshot(file)) {
    return yield { type: 'warning', text: `${file.path} is damaged: its version, length or checksum is wrong.` };
  }
  for (let at = SNAPSHOT_HEAD_BYTES; at < file.sizeBytes; at += PRODUCER_BYTES) {
    const bytes = file.view(at, PRODUCER_BYTES);
    const [lastSequence, offsetDelta] = [bytes.readInt32BE(10), bytes.readInt32BE(22)];
    const [lastOffset, timestamp, firstOffset] = [longAt(bytes, 14), longAt(bytes, 26), longAt(bytes, 38)];
    const firstSequence = sequenceAfter(lastSequence, -offsetDelta);
    const fields = {
      producerId: longAt(bytes, 0),
      producerEpoch: bytes.readInt16BE(8),
      coordinatorEpoch: bytes.readInt32BE(34),
      currentTxnFirstOffset: firstOffset >= 0 ? firstOffset : null,
      lastTimestamp: timestamp,
      ...(lastOffset >= 0 && { firstSequence, lastSequence, lastOffset, offsetDelta, timestamp }),
    };
    const text = labelled({ ...fields, currentTxnFirstOffset: optionalLong(fields.currentTxnFirstOffset) });
    yield { type: 'line', text, json: { type: 'producer', ...fields } };
  }
}
