// The broker's judge says which batches are sound. This adds only the opening of their records.

import { codeOf, messageOf } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { LocatedBatch, SegmentBounds } from '../../storage/scan/bounds.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import type { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { type FileWindow, WINDOW_BYTES } from '../../storage/scan/file-window.ts';
import { trueBaseOf } from '../../storage/scan/resync.ts';

export interface BadBytes {
  position: number;
  end: number;
  cause: string;
  /** They have a batch of which only the offset is wrong or in doubt. */
  holdsWholeBatch: boolean;
  /** The good batch after them, if the file has one. */
  following: Pick<BatchHeader, 'baseOffset' | 'leaderEpoch'> | undefined;
}

interface PieceOptions {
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

/** Every byte of a file of batches, once: as part of a good batch, or of what lies between good ones. */
export function* piecesOf(
  file: FileWindow,
  { bounds, derived, opensRecords }: PieceOptions,
): Generator<LocatedBatch | BadBytes> {
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, file.sizeBytes));
  let bad: Omit<BadBytes, 'end' | 'following'> | undefined;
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
