import { basename, dirname } from 'node:path';
import { CachedFile, FileCache } from '../../platform/disk/file-cache.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { systemClock } from '../../platform/time/clock.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { parseFileName } from '../../storage/format/file-names.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { isAllZero } from '../../storage/scan/file-window.ts';
import { fieldsOf, flagOf, mustBe } from '../arguments.ts';
import { decode } from './decode.ts';
import type { ReadSegmentOptions, SegmentRecord } from './types.ts';

const WINDOW_BYTES = 256 * 1024;

function sizeOf(file: CachedFile): number {
  try {
    if (nodeDisk.stat(file.path)?.isDirectory) throw new Error('it is a directory');
    return file.open().size();
  } catch (cause) {
    const message = `Cannot read ${file.path} (${messageOf(cause)}). Give a segment's .log file.`;
    throw new KlammError('KLAMM_UNREADABLE_FILE', message, { cause });
  }
}

/** Under `preallocate`, a segment that is being written ends in zeros. */
async function isPadding(file: CachedFile, position: number, endPosition: number): Promise<boolean> {
  const window = Buffer.allocUnsafe(WINDOW_BYTES);
  for (let at = position; at < endPosition; at += WINDOW_BYTES) {
    const readBytes = await file.open().readAsync(window, at);
    if (!isAllZero(window.subarray(0, readBytes))) return false;
  }
  return true;
}

function recordsOf(cursor: CheckingCursor, header: BatchHeader, path: string): SegmentRecord[] {
  const { attributes, producerId } = header;
  const bytes = cursor.bytes();
  const records = decode(bytes, header, { path, position: cursor.position });
  const transactional = (attributes & Attribute.transactional) !== 0;
  let control: SegmentRecord['control'] = null;
  if (attributes & Attribute.control) {
    const marker = readMarker(bytes);
    control = marker ? (marker.commits ? 'commit' : 'abort') : 'other';
  }
  return records.map(({ offset, timestamp, key, value, headers }) => {
    return { offset, timestamp, key, value, headers, producerId, transactional, control };
  });
}

/** Each batch's records, up to where the file ends when it is opened. */
export async function* readBatches(path: string, options: ReadSegmentOptions): AsyncGenerator<SegmentRecord[]> {
  if (typeof path !== 'string') throw mustBe('path', 'text', path);
  const control = flagOf('control', fieldsOf('options', options, ['control']).control ?? false);
  const files = new FileCache(nodeDisk, systemClock, 0);
  const file = new CachedFile(files, path, 'read');
  try {
    const sizeBytes = sizeOf(file);
    const window = Buffer.allocUnsafe(WINDOW_BYTES);
    const named = parseFileName(basename(path));
    const baseOffset =
      named?.offset ?? (await whenReady(() => new BatchCursor(file, 0, sizeBytes, window).next()))?.baseOffset ?? 0;
    const bounds = { baseOffset, endOffset: Infinity, sizeBytes };
    const derived = named && new DerivedFiles(nodeDisk, dirname(path), bounds, named.stage);
    const cursor = new CheckingCursor(file, bounds, { window, derived });
    const next = (): BatchHeader | undefined => {
      try {
        return cursor.next();
      } catch (error) {
        // A read that must wait begins again with the same batch.
        cursor.seek(cursor);
        throw error;
      }
    };
    for (let turnAt = WINDOW_BYTES; ; ) {
      const header = await whenReady(next);
      if (!header) break;
      const records = await whenReady(() => recordsOf(cursor, header, path));
      if (control || !(header.attributes & Attribute.control)) yield records;
      if (cursor.position < turnAt) continue;
      turnAt = cursor.position + WINDOW_BYTES;
      await systemClock.nextTurn();
    }
    if (cursor.damage && !(await isPadding(file, cursor.position, sizeBytes))) {
      throw corruptBatch(path, cursor.position, cursor.damage);
    }
  } finally {
    file.close();
    await files.settled();
  }
}
