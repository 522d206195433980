// A side copy is purged one file at a time: written anew as `NAME.tmp`, synced, and renamed over the old file. Unlike a
// segment it may be damaged anywhere, and nothing depends on its batches' boundaries.

import { basename, dirname } from 'node:path';
import type { Disk, File } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { type BatchHeader, isLegacy, readHeader } from '../../record/header.ts';
import { upgradeBatch } from '../../record/upgrade.ts';
import { CheckingCursor } from '../scan/checking-cursor.ts';
import { PurgeFilter, type PurgeRule, type PurgeTally, removedCountOf } from './purge-filter.ts';

const COPY_BYTES = 1 << 20;

export interface PurgedFile {
  readonly tally: PurgeTally;
  /** Bytes that are no sound batch may hold any key, so an erasure removes them, as does the age of the file. */
  readonly unreadableBytes: number;
  /** No record, and no unreadable byte, that is left counts its age from before this. It is Infinity if none is left. */
  readonly oldestMs: number;
}

/** Offsets mean nothing in a copy, so the rule's `belowOffset` and `arrivedBelowOffset` are not used. */
export const purgeCopyJob: Job<{ path: string; rule: PurgeRule; isDryRun: boolean }, PurgedFile> = {
  name: 'purge-copy',
  *run({ path, rule, isDryRun }, { disk }) {
    const source = disk.open(path, 'read');
    const temporary = `${path}.tmp`;
    try {
      const modifiedMs = disk.stat(path)?.modifiedMs ?? Infinity;
      const purged = yield* filterFile(source, path, modifiedMs, rule);
      if (isDryRun || removedCountOf(purged.tally) + purged.unreadableBytes === 0) return purged;
      if (purged.oldestMs === Infinity) disk.remove(path);
      else {
        yield* writeFiltered(disk, temporary, (target) => filterFile(source, path, modifiedMs, rule, target));
        // The file's time is all that tells when its records had arrived.
        disk.setModified(temporary, modifiedMs);
        disk.sync(temporary);
        disk.rename(temporary, path);
      }
      disk.sync(dirname(path));
      return purged;
    } finally {
      source.close();
      if (!isDryRun) disk.remove(temporary);
    }
  },
};

function* writeFiltered(
  disk: Disk,
  path: string,
  fill: (append: (bytes: Uint8Array) => void) => Steps<unknown>,
): Steps<void> {
  const target = disk.open(path, 'replace');
  let position = 0;
  try {
    yield* fill((bytes) => {
      target.write([bytes], position);
      position += bytes.length;
    });
  } finally {
    target.close();
  }
}

function* filterFile(
  source: File,
  path: string,
  modifiedMs: number,
  { expiry, erasures }: PurgeRule,
  append?: (bytes: Uint8Array) => void,
): Steps<PurgedFile> {
  const stampedBeforeMs = expiry?.stampedBeforeMs ?? -Infinity;
  const arrivedBelowOffset = modifiedMs < stampedBeforeMs ? Infinity : 0;
  const filter = new PurgeFilter({
    belowOffset: 0,
    erasures: erasures.map((each) => ({ ...each, isForCopy: true })),
    expiry: { stampedBeforeMs, arrivedBelowOffset },
  });
  const sizeBytes = source.size();
  const cursor = new CheckingCursor(source, {
    baseOffset: Number.parseInt(basename(path), 10),
    endOffset: Infinity,
    sizeBytes,
  });
  let [unreadableBytes, oldestMs] = [0, Infinity];
  const meetUnreadable = (from: number, to: number): void => {
    // A damaged batch's header still tells its age, if it agrees with the size of the damage.
    const header = cursor.file.headerAt(from);
    const isStamped = header !== undefined && header.maxTimestamp >= 0 && from + header.sizeBytes >= to;
    const timeMs = Math.min(modifiedMs, isStamped ? header.maxTimestamp : Infinity);
    if (erasures.length > 0 || timeMs < stampedBeforeMs) {
      unreadableBytes += to - from;
      return;
    }
    oldestMs = Math.min(oldestMs, timeMs);
    for (let at = from; append && at < to; at += COPY_BYTES) {
      const chunk = Buffer.allocUnsafe(Math.min(COPY_BYTES, to - at));
      append(chunk.subarray(0, source.read(chunk, at)));
    }
  };
  for (;;) {
    const header = cursor.next();
    const { position } = cursor;
    if (header) {
      const kept = filterStored(filter, cursor.bytes(), header);
      if (!kept) meetUnreadable(position, position + header.sizeBytes);
      else append?.(kept);
      if (kept && readHeader(kept, 0).recordCount > 0) oldestMs = Math.min(oldestMs, modifiedMs);
      if (cursor.endsStep()) yield;
      continue;
    }
    // A file that was preallocated ends in zeros.
    if (!cursor.damage || cursor.file.isZero(position, sizeBytes)) break;
    const { to } = yield* cursor.skipCorruptRange();
    meetUnreadable(position, to?.position ?? sizeBytes);
    if (!to) break;
  }
  const tally = filter.takeTally();
  return { tally, unreadableBytes, oldestMs: Math.min(oldestMs, tally.oldestTimestamp) };
}

/** Returns undefined for a batch whose records cannot be read. */
function filterStored(filter: PurgeFilter, stored: Buffer, header: BatchHeader): Buffer | undefined {
  try {
    const batch = isLegacy(header.magic) ? upgradeBatch(stored, header) : stored;
    const kept = filter.filter(batch, readHeader(batch, 0));
    return kept === batch ? stored : kept;
  } catch (error) {
    if (error instanceof KlammError) return undefined;
    throw error;
  }
}
