// Reads a partition's files while another process appends, rolls, compacts and deletes. It takes no lock, writes nothing,
// and keeps no file open between calls. Any file may be replaced between two looks at it, so a position counts only if a
// sound batch with the right offsets begins there, and a listing only if it has no gap or is confirmed after the gap.

import type { Disk, File } from '../../platform/disk/disk.ts';
import { withFile } from '../../platform/disk/files.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { runToEnd, type Steps } from '../../platform/threads/jobs.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { type BatchHeader, HEADER_BYTES } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { Entries, floorSlot, type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { readOffsetMark } from '../../storage/format/offset-mark.ts';
import { readSegmentList } from '../../storage/format/segment-list.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import { listPartition, type SegmentFile, segmentsOf } from '../../storage/scan/partition-files.ts';

const WINDOW_BYTES = 64 * 1024;
const MAX_RECENT_PLACES = 16;
/** A writer renames a few files and then waits for a sync, so a second attempt nearly always settles it. */
const MAX_ATTEMPTS = 100;
/** Damage that is met this often in a row is not a file that was being replaced. */
const ATTEMPTS_AT_DAMAGE = 3;

interface Listing {
  readonly segments: readonly SegmentFile[];
  readonly unflushed: readonly number[];
  readonly startOffset: number;
}

/** Where the sound batches end, and what must be synced before they are sure to stay. */
export interface Tail {
  readonly endOffset: number;
  readonly unsyncedPaths: readonly string[];
  /** This is set if damage, and not a write that is under way, ends the batches. */
  readonly damage: KlammError | undefined;
}

/** A visitor returns false to stop. */
type Visit = (header: BatchHeader, cursor: CheckingCursor, path: string) => boolean;

export class LivePartition {
  readonly #disk: Disk;
  readonly #dir: string;
  #listing: Listing = { segments: [], unflushed: [], startOffset: 0 };
  /** The places of the latest batches that were read, since the index of an active segment is written late. */
  #recent: { path: string; position: number; baseOffset: number }[] = [];

  constructor(disk: Disk, dir: string) {
    this.#disk = disk;
    this.#dir = dir;
  }

  get startOffset(): number {
    return this.#listing.startOffset;
  }

  /** A directory is not read in one instant, so a file that is renamed meanwhile can be missed under both names. */
  list(): void {
    const [disk, dir] = [this.#disk, this.#dir];
    const look = () => ({ files: listPartition(disk, dir), mark: readOffsetMark(disk, dir) });
    const stampOf = ({ files, mark }: ReturnType<typeof look>): string =>
      [files['.log'], files.swaps, mark?.logStartOffset].join(' ');
    for (let attempts = 1, before = look(); attempts <= MAX_ATTEMPTS; attempts++) {
      const { files, mark } = before;
      const segments = ifStillThere(() => runToEnd(segmentsOf(disk, dir, files)));
      const after = look();
      if (segments && stampOf(after) === stampOf(before)) {
        const startOffset = Math.max(this.startOffset, mark?.logStartOffset ?? 0, segments[0]?.baseOffset ?? 0);
        this.#listing = { segments, unflushed: files.unflushed, startOffset };
        return;
      }
      before = after;
    }
    throw new KlammError('KLAMM_BUSY', `The files in ${dir} change faster than they can be listed. Try again.`);
  }

  #indexOf(offset: number): number {
    const { segments } = this.#listing;
    return Math.max(0, floorSlot({ count: segments.length, keyAt: (at) => segments[at]?.baseOffset ?? 0 }, offset));
  }

  /** Finds the end as recovery would. All below `knownOffset` is taken to be sound and synced. */
  *findTail(knownOffset: number): Steps<Tail> {
    for (let attempts = 1; ; attempts++) {
      this.list();
      try {
        const tail = yield* this.#walkTail(knownOffset);
        if (!tail.damage || attempts >= ATTEMPTS_AT_DAMAGE) return tail;
      } catch (error) {
        if (!mayPass(error, attempts)) throw error;
      }
    }
  }

  *#walkTail(knownOffset: number): Steps<Tail> {
    const { segments, unflushed } = this.#listing;
    const firstUnflushed = segments.findIndex(({ baseOffset }) => unflushed.includes(baseOffset));
    const first = Math.max(this.#indexOf(knownOffset), firstUnflushed < 0 ? segments.length - 1 : firstUnflushed);
    const unsyncedPaths = [this.#dir];
    let [endOffset, damage] = [0, undefined as KlammError | undefined];
    for (const [at, segment] of segments.slice(first).entries()) {
      // A loss of power has taken the end of the segment before, and recovery will drop this one.
      if (at > 0 && endOffset < segment.baseOffset && unflushed.includes(segments[first + at - 1]?.baseOffset ?? -1))
        break;
      unsyncedPaths.push(segment.path);
      const file = this.#disk.open(segment.path, 'read');
      try {
        const cursor = this.#cursorAt(file, segment, knownOffset - 1);
        let last: { position: number; baseOffset: number } | undefined;
        for (let header = cursor.next(); header; header = cursor.next()) {
          last = { position: cursor.position, baseOffset: header.baseOffset };
          if (cursor.endsStep()) yield;
        }
        if (last) this.#remember({ path: segment.path, ...last });
        endOffset = cursor.nextOffset;
        damage = cursor.damage ? this.#damageAt(cursor, segment) : undefined;
      } finally {
        file.close();
      }
      if (damage) break;
    }
    return { endOffset, unsyncedPaths, damage };
  }

  /** A write that is under way, or that a crash has torn, has nothing after it and has not been listed as flushed. */
  #damageAt(cursor: CheckingCursor, { baseOffset, path }: SegmentFile): KlammError | undefined {
    const bad = cursor.file.headerAt(cursor.position);
    const listed = readSegmentList(this.#disk, this.#dir).segments.find((each) => each.baseOffset === baseOffset);
    const isDamage = (bad && cursor.followingHeader(bad)) || cursor.position < (listed?.sizeBytes ?? 0);
    return isDamage ? corruptBatch(path, cursor.position, String(cursor.damage)) : undefined;
  }

  /**
   * Visits the batches from the one that reaches `offset`, each once, and returns the offset to go on from. It stops
   * early if the log's start has passed that offset. Nothing is awaited.
   */
  walk(offset: number, endOffset: number, visit: Visit): number {
    const progress = { offset, isStopped: false };
    for (
      let attempts = 1;
      !progress.isStopped && progress.offset < endOffset && progress.offset >= this.startOffset;
    ) {
      try {
        this.#walkSegment(progress, endOffset, visit);
      } catch (error) {
        if (!mayPass(error, attempts++)) throw error;
        this.list();
      }
    }
    return progress.offset;
  }

  #walkSegment(progress: { offset: number; isStopped: boolean }, endOffset: number, visit: Visit): void {
    const index = this.#indexOf(progress.offset);
    const [segment, next] = this.#listing.segments.slice(index, index + 2) as [SegmentFile, SegmentFile?];
    const { path } = segment;
    const untilOffset = Math.min(endOffset, next?.baseOffset ?? Infinity);
    withFile(this.#disk, path, 'read', (file) => {
      const cursor = this.#cursorAt(file, segment, progress.offset);
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (header.lastOffset < progress.offset) continue;
        const goesOn = header.baseOffset < endOffset && visit(header, cursor, path);
        progress.offset = Math.min(endOffset, header.lastOffset + 1);
        progress.isStopped = !goesOn;
        if (!goesOn) this.#remember({ path, position: cursor.position, baseOffset: header.baseOffset });
        if (!goesOn || progress.offset >= untilOffset) return;
      }
      if (cursor.damage) throw corruptBatch(path, cursor.position, cursor.damage);
      // The cleaner leaves gaps. So does a listing from before a segment was split, and a segment that is lost.
      this.list();
      const now = this.#indexOf(progress.offset);
      const [current, following] = this.#listing.segments.slice(now, now + 2);
      if (current?.path !== path || following?.baseOffset !== next?.baseOffset) return;
      if (this.#disk.stat(path)?.sizeBytes !== cursor.bounds.sizeBytes) return;
      this.#expectNoLoss(progress.offset, untilOffset, cursor);
      progress.offset = untilOffset;
    });
  }

  /** A segment leaves the list of segments before its file goes or changes. */
  #expectNoLoss(offset: number, untilOffset: number, { bounds }: CheckingCursor): void {
    const lost = readSegmentList(this.#disk, this.#dir).segments.find(({ baseOffset, endOffset, sizeBytes }) => {
      if (baseOffset !== bounds.baseOffset) return baseOffset >= offset && baseOffset < untilOffset;
      return endOffset > offset && sizeBytes > bounds.sizeBytes;
    });
    if (!lost || offset < this.startOffset) return;
    const path = pathOf(this.#dir, lost.baseOffset, '.log');
    throw new KlammError('KLAMM_CORRUPT_BATCH', `${path} is gone or has been cut short. Run \`klamm verify\`.`);
  }

  /** An offset below which every record is older than `timeMs`, by the time indexes. */
  offsetBefore(timeMs: number, fromOffset: number): number {
    const { segments, unflushed } = this.#listing;
    for (let index = this.#indexOf(fromOffset); index < segments.length; index++) {
      const segment = segments[index] as SegmentFile;
      const entry = this.#floorEntry(segment, TIME_INDEX, timeMs - 1);
      // A closed segment's last entry has its newest time, once the index has been written.
      const isOlder = entry?.isLast && index < segments.length - 1 && !unflushed.includes(segment.baseOffset);
      if (!isOlder) return Math.max(fromOffset, segment.baseOffset + (entry?.value ?? 0));
    }
    return fromOffset;
  }

  #remember(place: { path: string; position: number; baseOffset: number }): void {
    const others = this.#recent.filter(({ baseOffset }) => baseOffset !== place.baseOffset);
    this.#recent = [place, ...others].slice(0, MAX_RECENT_PLACES);
  }

  /** A cursor that begins at or before the batch that reaches `offset`. */
  #cursorAt(file: File, segment: SegmentFile, offset: number): CheckingCursor {
    const { baseOffset, path } = segment;
    const bounds = { baseOffset, endOffset: Infinity, sizeBytes: file.size() };
    const window = Buffer.allocUnsafe(Math.min(WINDOW_BYTES, Math.max(HEADER_BYTES, bounds.sizeBytes)));
    const indexed = this.#floorEntry(segment, OFFSET_INDEX, offset - baseOffset);
    const places = this.#recent.filter((each) => each.path === path && each.baseOffset <= offset);
    if (indexed) places.push({ path, position: indexed.value, baseOffset: baseOffset + indexed.key });
    for (const { position, baseOffset: held } of places.sort((a, b) => b.position - a.position)) {
      if (position < 0) continue;
      const header = new BatchCursor(file, position, bounds.sizeBytes, window.subarray(0, HEADER_BYTES)).next();
      if (!header || header.baseOffset < baseOffset || header.baseOffset > held || header.lastOffset < held) continue;
      return new CheckingCursor(file, bounds, { window, from: { position, nextOffset: header.baseOffset } });
    }
    return new CheckingCursor(file, bounds, { window });
  }

  /** An index's last entry whose key is at most `key`. The index may be missing, or padded with zeros. */
  #floorEntry({ baseOffset, stage }: SegmentFile, format: IndexFormat, key: number) {
    const bytes = Buffer.alloc(format.entryBytes);
    const entry = new Entries(format, bytes);
    return ifStillThere(() =>
      withFile(this.#disk, pathOf(this.#dir, baseOffset, format.kind, stage), 'read', (file) => {
        const count = Math.floor(file.size() / format.entryBytes);
        const keyAt = (slot: number): number => {
          const isRead = file.read(bytes, slot * format.entryBytes) === bytes.length;
          return isRead && (entry.keyAt(0) !== 0 || entry.valueAt(0) !== 0) ? entry.keyAt(0) : Infinity;
        };
        const slot = floorSlot({ count, keyAt }, key);
        return slot < 0 ? undefined : { key: keyAt(slot), value: entry.valueAt(0), isLast: slot === count - 1 };
      }),
    );
  }
}

function mayPass(error: unknown, attempts: number): boolean {
  if (codeOf(error) === 'ENOENT') return attempts < MAX_ATTEMPTS;
  return codeOf(error) === 'KLAMM_CORRUPT_BATCH' && attempts < ATTEMPTS_AT_DAMAGE;
}

function ifStillThere<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error;
    return undefined;
  }
}
