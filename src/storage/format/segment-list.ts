// `klamm-segments`, in a partition's directory, lists the segments that must be there, and the lost offsets that a
// repair has filled with empty batches. Without it, a segment that is gone looks like the work of retention or the
// cleaner. It is a CRC-32C in eight hexadecimal digits, and then the JSON that this covers.
//
// It may list too little, but never too much: a segment enters after its sync, and leaves before its files do. A
// directory keeps its renames in order, so the file needs no sync, and one that a loss of power has garbled lists
// nothing. Only a list that tells of a loss is synced. Kafka and earlier releases ignore the file and do not keep it
// true, so a start that follows theirs removes it.
//
// An entry may also have the segment's largest timestamp and its time index's checksum, which spare a search by time
// the reading of the whole segment. Code that rewrites a segment makes its entry anew, and so drops them.
import { crc32c } from '../../platform/crc32c.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile, writeFile } from '../../platform/disk/files.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from './file-names.ts';

/** What a closed segment's files must be read to learn. */
export interface SegmentFacts {
  sizeBytes: number;
  maxTimestamp: number;
  firstBatchTimestamp: number;
  modifiedMs: number;
  /** Known only for a segment that has been active since this start. */
  firstWriteMs?: number;
}

/** The `.log` comes last, so that a failure leaves no segment behind. Nothing is synced. */
export function writeEmptySegment(disk: Disk, dir: string, baseOffset: number): void {
  for (const kind of ['.index', '.timeindex', '.log'] as const) writeFile(disk, pathOf(dir, baseOffset, kind), '');
}

export function emptyFacts(modifiedMs: number): SegmentFacts {
  return { sizeBytes: 0, maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs };
}

export const SEGMENT_LIST_FILE = 'klamm-segments';

const CHECKSUM_DIGITS = 8;
/** A list is written once this share of it is new, so that a log of many segments pays little for each. */
const NEW_SHARE = 1 / 64;

/** The file has at least `sizeBytes`, which reach `endOffset`. An active segment may have grown since. */
export interface ListedSegment {
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  /** The file's time when it had that size. With 0, the next start reads the whole segment. */
  readonly modifiedMs: number;
  /** These hold only for a file with exactly that size and time. */
  readonly times?: ListedTimes;
}

/** What was known to be right about a segment's times, since its batches had just been written or read through. */
export interface ListedTimes {
  readonly maxTimestamp: number;
  /** The CRC-32C of the whole `.timeindex`. */
  readonly indexChecksum: number;
}

/** `endOffset` is exclusive. */
export interface OffsetSpan {
  readonly baseOffset: number;
  readonly endOffset: number;
}

export interface SegmentListing {
  /** The segments are in rising order. */
  readonly segments: readonly ListedSegment[];
  /**
   * The offsets that a repair gave up, which another replica or the remote store may still have. The name is on disk.
   */
  readonly holes: readonly OffsetSpan[];
  /** The cleaner has worked on the log, so it may have gaps whatever its policy is now. */
  readonly wasCleaned?: boolean;
  /** A segment is known to be short. */
  readonly hasLosses?: boolean;
}

export const NOTHING_LISTED: SegmentListing = { segments: [], holes: [] };

function checksumOf(json: Buffer): string {
  return (crc32c(json, 0, json.length) >>> 0).toString(16).padStart(CHECKSUM_DIGITS, '0');
}

/** The value as JSON, after its checksum. */
export function seal(value: unknown): string {
  const json = Buffer.from(JSON.stringify(value));
  return `${checksumOf(json)}${json}`;
}

/** The result is undefined if the file is missing or garbled. */
export function unseal<T>(bytes: Buffer | undefined): T | undefined {
  const json = bytes?.subarray(CHECKSUM_DIGITS);
  if (!json?.length || bytes?.toString('latin1', 0, CHECKSUM_DIGITS) !== checksumOf(json)) return undefined;
  return JSON.parse(json.toString());
}

export function readSegmentList(disk: Disk, dir: string): SegmentListing {
  return unseal<SegmentListing>(readFile(disk, `${dir}/${SEGMENT_LIST_FILE}`)) ?? NOTHING_LISTED;
}

/** A full disk is left with no list, since the old one may be about to list too much. */
export function writeSegmentList(disk: Disk, dir: string, listing: SegmentListing): void {
  const path = `${dir}/${SEGMENT_LIST_FILE}`;
  const write = (): void => {
    writeFile(disk, `${path}.tmp`, seal(listing));
    if (listing.hasLosses || listing.holes.length > 0) disk.sync(`${path}.tmp`);
    disk.rename(`${path}.tmp`, path);
  };
  if (!ifThereIsRoom(write)) for (const each of [path, `${path}.tmp`]) disk.remove(each);
}

/** Must be called before a repair rewrites these segments and fills `filled` with empty batches. */
export function listRepair(disk: Disk, dir: string, bases: readonly number[], filled: readonly OffsetSpan[]): void {
  const listed = readSegmentList(disk, dir);
  const segments = listed.segments.filter(({ baseOffset }) => !bases.includes(baseOffset));
  const lost: OffsetSpan[] = [];
  for (const span of [...listed.holes, ...filled].sort((a, b) => a.baseOffset - b.baseOffset)) {
    const last = lost.at(-1);
    if (!last || last.endOffset <= span.baseOffset) lost.push(span);
    else lost[lost.length - 1] = { ...last, endOffset: Math.max(last.endOffset, span.endOffset) };
  }
  writeSegmentList(disk, dir, { ...listed, segments, holes: lost });
  disk.sync(dir);
}

/** A listed segment must be there, unless all of it lies below the log's start. */
export function isExpected({ baseOffset, endOffset }: ListedSegment, logStartOffset: number): boolean {
  return baseOffset >= logStartOffset || endOffset > logStartOffset;
}

/** The entry for a synced segment, as its file is now. */
export function listedAsItIs(disk: Disk, dir: string, { baseOffset, endOffset }: OffsetSpan): ListedSegment {
  const { sizeBytes = 0, modifiedMs = 0 } = disk.stat(pathOf(dir, baseOffset, '.log')) ?? {};
  return { baseOffset, endOffset, sizeBytes, modifiedMs: Math.floor(modifiedMs) };
}

/** The entry for a segment of which nothing is sure but that it exists. */
export function listedAsBegun(baseOffset: number): ListedSegment {
  return { baseOffset, endOffset: baseOffset, sizeBytes: 0, modifiedMs: 0 };
}

/** Keeps an open log's list of segments up to date. */
export class SegmentList {
  holes: readonly OffsetSpan[];
  wasCleaned: boolean;
  hasLosses: boolean;
  readonly #disk: Disk;
  readonly #dir: string;
  readonly #segments: Map<number, ListedSegment>;
  #unwrittenCount = 0;

  constructor(disk: Disk, dir: string, { segments, holes, wasCleaned = false, hasLosses = false }: SegmentListing) {
    this.#disk = disk;
    this.#dir = dir;
    this.#segments = new Map(segments.map((segment) => [segment.baseOffset, segment]));
    this.holes = holes;
    this.wasCleaned = wasCleaned;
    this.hasLosses = hasLosses;
  }

  get(baseOffset: number): ListedSegment | undefined {
    return this.#segments.get(baseOffset);
  }

  /** These entries only add to what the list claims, so writing them may wait. */
  add(entries: readonly ListedSegment[]): void {
    for (const entry of entries) {
      if (JSON.stringify(this.#segments.get(entry.baseOffset)) !== JSON.stringify(entry)) this.#unwrittenCount++;
      this.#segments.set(entry.baseOffset, entry);
    }
    if (this.#unwrittenCount >= this.#segments.size * NEW_SHARE) this.writeIfChanged();
  }

  /** The entry only saves work, so it waits for the list's next write. */
  addLater(entry: ListedSegment): void {
    this.#segments.set(entry.baseOffset, entry);
    this.#unwrittenCount++;
  }

  /** Must be called before the segments' files are removed or shortened. */
  replace(leaving: readonly { readonly baseOffset: number }[], ...entries: ListedSegment[]): void {
    for (const { baseOffset } of leaving) this.#segments.delete(baseOffset);
    for (const entry of entries) this.#segments.set(entry.baseOffset, entry);
    this.#unwrittenCount++;
    this.writeIfChanged();
  }

  writeIfChanged(): void {
    if (this.#unwrittenCount === 0) return;
    const segments = [...this.#segments.values()].sort((a, b) => a.baseOffset - b.baseOffset);
    const { holes, wasCleaned, hasLosses } = this;
    writeSegmentList(this.#disk, this.#dir, { segments, holes, wasCleaned, hasLosses });
    this.#unwrittenCount = 0;
  }
}
