// Finds a file's corrupt bytes by the broker's checked walk, opening records too, and learns what those bytes held.

import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { buildMarker, type MarkerFields, readMarker } from '../../record/control.ts';
import { openRecords } from '../../record/cursor.ts';
import {
  At,
  Attribute,
  type BatchHeader,
  HEADER_BYTES,
  hasValidChecksum,
  MAGIC,
  PREFIX_BYTES,
  readHeader,
} from '../../record/header.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import {
  isWithin,
  type LocatedBatch,
  type OffsetInterval,
  offsetCountOf,
  type SegmentBounds,
} from '../../storage/scan/bounds.ts';
import { CheckingCursor, trueBaseOf } from '../../storage/scan/checking-cursor.ts';
import type { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { type FileWindow, WINDOW_BYTES } from '../../storage/scan/file-window.ts';
import { WRONG_EPOCH } from '../../storage/scan/leader-epoch-check.ts';

export interface CorruptBytes {
  position: number;
  end: number;
  cause: string;
  /** The bytes hold a batch of which only the offset is wrong or in doubt. */
  holdsWholeBatch: boolean;
  /** The good batch after the bytes, if the file has one. */
  following: Pick<BatchHeader, 'baseOffset' | 'leaderEpoch'> | undefined;
}

interface WalkOptions {
  bounds: SegmentBounds;
  derived?: DerivedFiles;
  opensRecords: boolean;
}

/** A control batch is always opened, since the producers' state depends on it. */
export function recordsFault(header: BatchHeader, read: () => Buffer, opensRecords: boolean): string | undefined {
  if (!opensRecords && !(header.attributes & Attribute.control)) return undefined;
  try {
    const bytes = read();
    if (header.attributes & Attribute.control) readMarker(bytes);
    else for (const cursor = openRecords(bytes, header); cursor.next(); );
    return undefined;
  } catch (error) {
    const code = codeOf(error);
    // A limit of Klamm's is no fault of the batch.
    if (code === 'KLAMM_BATCH_TOO_LARGE' && !(header.attributes & Attribute.control)) return undefined;
    if (!code?.startsWith('KLAMM_') || code === 'KLAMM_FILE_CHANGED') throw error;
    return messageOf(error).slice(code.length + 2);
  }
}

/** Yields every byte of a file once, as part of a good batch or of the corrupt bytes between good batches. */
export function* walkFile(
  file: FileWindow,
  { bounds, derived, opensRecords }: WalkOptions,
): Generator<LocatedBatch | CorruptBytes> {
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, file.sizeBytes));
  let bad: Omit<CorruptBytes, 'end' | 'following'> | undefined;
  const cursor = new CheckingCursor(file, bounds, { window, derived });
  for (;;) {
    for (let header = cursor.next(); header; header = cursor.next()) {
      const { position } = cursor;
      const { sizeBytes, leaderEpoch } = header;
      const cause = recordsFault(header, () => file.view(position, sizeBytes), opensRecords);
      if (cause) {
        bad ??= { position, cause, holdsWholeBatch: false };
        continue;
      }
      if (bad)
        yield { ...bad, end: position, following: { baseOffset: trueBaseOf(file, { position, header }), leaderEpoch } };
      bad = undefined;
      yield { position, header };
    }
    if (!cursor.damage) break;
    const { from, to, cause, holdsWholeBatch } = runToEnd(cursor.skipCorruptRange());
    bad ??= { position: from.position, cause, holdsWholeBatch };
    bad.holdsWholeBatch ||= holdsWholeBatch;
    if (!to) break;
  }
  if (bad) yield { ...bad, end: file.sizeBytes, following: undefined };
}

const MARKER_BYTES = 78;
const COORDINATOR_EPOCH_AT = 73;
const MAX_EPOCH = 2 ** 15 - 1;

/**
 * The first 17 bytes of a batch are outside its checksum. If the bad bytes are one batch that is whole but for
 * those, and its place is certain, this gives the batch as it was.
 */
export function withFrameRepaired(
  file: FileWindow,
  bad: CorruptBytes,
  { room, derived, leaderEpoch }: { room: OffsetInterval; derived: DerivedFiles; leaderEpoch: number },
): Buffer | undefined {
  const sizeBytes = bad.end - bad.position;
  if (sizeBytes < HEADER_BYTES || sizeBytes > MAX_INFLATED_BYTES) return undefined;
  const asFound = file.headerAt(bad.position);
  const isFramed = asFound?.sizeBytes === sizeBytes && file.isWhole(bad.position, asFound);
  const batch = Buffer.from(file.view(bad.position, sizeBytes));
  batch.writeInt32BE(sizeBytes - PREFIX_BYTES, At.length);
  batch[At.magic] = MAGIC;
  if (!hasValidChecksum(batch)) return undefined;
  const header = readHeader(batch, 0);
  if (bad.cause.startsWith(WRONG_EPOCH)) {
    batch.writeInt32BE(derived.epochs.epochAt(header.baseOffset), At.leaderEpoch);
    return batch;
  }
  // A wild offset is too large to do sums with.
  const atFirst = { ...header, baseOffset: room.first, lastOffset: room.first + batch.readInt32BE(At.lastOffsetDelta) };
  let lastOffsets: number[];
  if (atFirst.lastOffset + 1 === room.limit) lastOffsets = [atFirst.lastOffset];
  else if (!isFramed && isWithin(header, room)) lastOffsets = [header.lastOffset];
  else lastOffsets = derived.lastOffsets({ position: bad.position, header: atFirst }, room);
  const [lastOffset] = lastOffsets;
  if (lastOffset === undefined || lastOffsets.length > 1) return undefined;
  // The batch was in doubt along with another batch, or its records are at fault.
  if (isFramed && lastOffset === header.lastOffset) return undefined;
  writeInt64(batch, At.baseOffset, lastOffset - offsetCountOf(atFirst) + 1);
  const latestEpoch = Math.max(leaderEpoch, bad.following?.leaderEpoch ?? leaderEpoch);
  if (header.leaderEpoch < leaderEpoch || header.leaderEpoch > latestEpoch)
    batch.writeInt32BE(latestEpoch, At.leaderEpoch);
  return batch;
}

/** Whether the bytes are the same as those just before them. */
export function isRepetition(file: FileWindow, { position, end }: CorruptBytes): boolean {
  const sizeBytes = end - position;
  if (sizeBytes > Math.min(position, MAX_INFLATED_BYTES)) return false;
  return Buffer.from(file.view(position - sizeBytes, sizeBytes)).equals(file.view(position, sizeBytes));
}

/** Whether the bytes are the beginning of a batch and no more, as a write that was cut short leaves. */
export function isTorn(file: FileWindow, { position, end }: CorruptBytes): boolean {
  const header = file.headerAt(position);
  return header ? position + header.sizeBytes > end : end - position < HEADER_BYTES;
}

/** The offset after a bad batch, if its header still agrees with itself and with the batch before. */
export function claimedEndOffset(file: FileWindow, { position }: CorruptBytes, firstOffset: number): number {
  const header = file.headerAt(position);
  const agrees = header?.baseOffset === firstOffset && header.lastOffset + 1 === firstOffset + header.recordCount;
  return agrees && header.recordCount > 0 ? header.lastOffset + 1 : firstOffset;
}

/**
 * The marker that the bad bytes began with, if it ended one of these transactions. Any field may be damaged, so each
 * possible marker is built, and compared by its checksum or else by all its other bytes.
 */
export function recogniseMarker(
  file: FileWindow,
  bad: CorruptBytes,
  open: readonly Producer[],
): MarkerFields | undefined {
  if (bad.end - bad.position < MARKER_BYTES) return undefined;
  const found = file.view(bad.position, MARKER_BYTES);
  const times = [readInt64(found, At.baseTimestamp), readInt64(found, At.maxTimestamp)];
  const candidates: MarkerFields[] = [];
  for (const { id: producerId, epoch, coordinatorEpoch: known } of open) {
    for (const timestamp of new Set(times.filter((time) => time > 0 && time < Infinity))) {
      for (const coordinatorEpoch of new Set([found.readInt32BE(COORDINATOR_EPOCH_AT), Math.max(0, known)])) {
        // Under the newer protocol, a marker raises the epoch.
        for (const producerEpoch of [epoch, Math.min(epoch + 1, MAX_EPOCH)]) {
          const fields = { producerId, producerEpoch, coordinatorEpoch, timestamp };
          candidates.push({ ...fields, commits: true }, { ...fields, commits: false });
        }
      }
    }
  }
  const matches = (start: number, end: number): MarkerFields | undefined =>
    candidates.find((fields) => buildMarker(fields).subarray(start, end).equals(found.subarray(start, end)));
  return matches(At.crc, At.attributes) ?? matches(At.attributes, MARKER_BYTES);
}
