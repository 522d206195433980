import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { readMarker } from '../../record/control.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { isLegacy } from '../../record/legacy-header.ts';
import { exactHeader } from '../../record/upgrade.ts';
import type { FileWindow } from '../file-window.ts';
import { findNextBatch, frameAt, isWhole, isWithin, type Reach } from './resync.ts';

export interface GoodBatch {
  position: number;
  header: BatchHeader;
}

export interface BadBytes {
  position: number;
  end: number;
  cause: string;
  /** The good batch after them, if the file has one. */
  following: BatchHeader | undefined;
}

export interface WalkOptions extends Reach {
  /** Where the segment is known to end, if it is. */
  endOffset: number | undefined;
  opensRecords: boolean;
}

const spanOf = (header: BatchHeader): number => header.lastOffset - header.baseOffset + 1;

/**
 * A batch's offset is outside its checksum. One that has jumped ahead looks good, and makes all after it look out of
 * order. Of two batches that overlap, this blames the first if there is room for it before the second, unless there
 * is also room for the second after it.
 */
function hasJumpedAhead(
  file: FileWindow,
  { position, header }: GoodBatch,
  first: number,
  options: WalkOptions,
): boolean {
  const secondAt = position + header.sizeBytes;
  const second = frameAt(file, secondAt);
  const earliestEnd = first + spanOf(header);
  if (!second) return secondAt === file.sizeBytes && earliestEnd === options.endOffset;
  if (second.baseOffset > header.lastOffset || second.baseOffset < earliestEnd) return false;
  const bound = frameAt(file, secondAt + second.sizeBytes)?.baseOffset ?? options.endOffset ?? options.limit;
  const secondFitsAfter = header.lastOffset + spanOf(second) < bound;
  return (second.baseOffset === earliestEnd || !secondFitsAfter) && isWhole(file, secondAt, second);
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

function faultOf(file: FileWindow, batch: GoodBatch, first: number, options: WalkOptions): string | undefined {
  const { position, header } = batch;
  if (position + header.sizeBytes > file.sizeBytes) return 'the length of the batch reaches beyond the file';
  if (!file.hasValidChecksum(position, header.sizeBytes)) return 'the checksum of the batch does not match';
  const isInPlace = isWithin(header, { first, limit: options.limit });
  if (!isInPlace || (header.baseOffset > first && hasJumpedAhead(file, batch, first, options))) {
    return `the batch has offset ${header.baseOffset}, which is out of order`;
  }
  return recordsFault(header, () => file.view(position, header.sizeBytes), options.opensRecords);
}

/** A compressed message in format v0 or v1 names only its last offset. */
function withTrueBase(file: FileWindow, { position, header }: GoodBatch): BatchHeader {
  const canOpen = isLegacy(header.magic) && header.sizeBytes <= MAX_INFLATED_BYTES;
  try {
    return canOpen ? exactHeader(file.view(position, header.sizeBytes), header) : header;
  } catch (error) {
    if (error instanceof KlammError) return header;
    throw error;
  }
}

/** Every byte of a file of batches, once: as part of a good batch, or of what lies between good ones. */
export function* walkBatches(file: FileWindow, options: WalkOptions): Generator<GoodBatch | BadBytes> {
  let first = options.first;
  let bad: Pick<BadBytes, 'position' | 'cause'> | undefined;
  for (let position = 0; position < file.sizeBytes; ) {
    const header = frameAt(file, position);
    const cause = header ? faultOf(file, { position, header }, first, options) : 'no batch begins here';
    if (header && !cause) {
      if (bad) yield { ...bad, end: position, following: withTrueBase(file, { position, header }) };
      bad = undefined;
      yield { position, header };
      first = header.lastOffset + 1;
      position += header.sizeBytes;
    } else {
      bad ??= { position, cause: cause as string };
      const isFramed = header && isWhole(file, position, header);
      position = isFramed
        ? position + header.sizeBytes
        : findNextBatch(file, position, { first, limit: options.limit });
    }
  }
  if (bad) yield { ...bad, end: file.sizeBytes, following: undefined };
}
