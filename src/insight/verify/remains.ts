// What can still be learnt from bytes that are no good batch.
import { writeInt64 } from '../../platform/bytes.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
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
import type { FileWindow } from '../file-window.ts';
import { frameAt, isWhole, isWithin, type Reach } from './resync.ts';
import type { BadBytes } from './walk.ts';

const MARKER_BYTES = 78;
/** The low byte of the type in a marker's key. */
const MARKER_TYPE_AT = 69;

/**
 * The first 17 bytes of a batch are outside its checksum. If the bad bytes are one batch that is whole but for
 * those, and its place is certain, this gives the batch as it was.
 */
export function withFrameMended(
  file: FileWindow,
  bad: BadBytes,
  reach: Reach,
  leaderEpoch: number,
): Buffer | undefined {
  const sizeBytes = bad.end - bad.position;
  if (sizeBytes < HEADER_BYTES || sizeBytes > MAX_INFLATED_BYTES) return undefined;
  const asFound = frameAt(file, bad.position);
  const isFramed = asFound?.sizeBytes === sizeBytes && isWhole(file, bad.position, asFound);
  const batch = Buffer.from(file.view(bad.position, sizeBytes));
  batch.writeInt32BE(sizeBytes - PREFIX_BYTES, At.length);
  batch[At.magic] = MAGIC;
  if (!hasValidChecksum(batch)) return undefined;
  const header = readHeader(batch, 0);
  const fillsReach = reach.first + batch.readInt32BE(At.lastOffsetDelta) + 1 === reach.limit;
  const isInPlace = fillsReach ? header.baseOffset === reach.first : isWithin(header, reach);
  if ((isFramed && isInPlace) || !(fillsReach || isInPlace)) return undefined;
  if (fillsReach) writeInt64(batch, At.baseOffset, reach.first);
  const latestEpoch = Math.max(leaderEpoch, bad.following?.leaderEpoch ?? leaderEpoch);
  if (header.leaderEpoch < leaderEpoch || header.leaderEpoch > latestEpoch)
    batch.writeInt32BE(latestEpoch, At.leaderEpoch);
  return batch;
}

/** Whether the bytes are the beginning of a batch and no more, as a write that was cut short leaves. */
export function isTorn(file: FileWindow, { position, end }: BadBytes): boolean {
  const header = frameAt(file, position);
  return header ? position + header.sizeBytes > end : end - position < HEADER_BYTES;
}

/** The offset after a bad batch, if its header still agrees with itself and with the batch before. */
export function claimedEndOffset(file: FileWindow, { position }: BadBytes, firstOffset: number): number {
  const header = frameAt(file, position);
  const agrees = header?.baseOffset === firstOffset && header.lastOffset + 1 === firstOffset + header.recordCount;
  return agrees && header.recordCount > 0 ? header.lastOffset + 1 : firstOffset;
}

export interface MarkerRemains {
  header: BatchHeader;
  commits: boolean;
}

/** The transaction marker that the bad bytes begin with, if they still look like one. */
export function markerRemains(file: FileWindow, { position, end }: BadBytes): MarkerRemains | undefined {
  const header = frameAt(file, position);
  const isMarker =
    header?.sizeBytes === MARKER_BYTES && header.attributes === (Attribute.control | Attribute.transactional);
  if (!isMarker || end - position < MARKER_BYTES) return undefined;
  const bytes = Buffer.from(file.view(position, MARKER_BYTES));
  const found = bytes[MARKER_TYPE_AT];
  // The type itself may be what was hit.
  const type = [0, 1].find((each) => hasValidChecksum(bytes.fill(each, MARKER_TYPE_AT, MARKER_TYPE_AT + 1))) ?? found;
  return type === 0 || type === 1 ? { header, commits: type === 1 } : undefined;
}
