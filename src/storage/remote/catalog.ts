// `remote-segments.json`, in a partition's directory, is a copy of its manifests. With it a start needs no store, and
// reports need none at all. The store is the truth: if the file is lost or stale, it is made again from there.
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import { covers, type Erasure } from '../cleaner/erasure.ts';
import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { RemoteSegmentSummary, RemoteSummary } from '../policy/summary.ts';
import { decodeDocument, encodeDocument, type SegmentName } from './keys.ts';

/** The progress note keeps this many leader epochs. Segments of older epochs are not checked for divergence. */
export const MAX_NOTED_EPOCHS = 1000;

/** A stretch of an object, with the checksum that it must have. */
export interface Part {
  readonly position: number;
  readonly sizeBytes: number;
  readonly crc32c: number;
}

/** The parts lie in the `.indexes` object in this order. All but the first are Kafka's files. */
export const PART_NAMES = ['map', '.index', '.timeindex', '.txnindex', '.snapshot'] as const;
export type PartName = (typeof PART_NAMES)[number];

/** These are known once a segment's records have been read, for a maximum age or for compaction. */
export interface AgeFacts {
  /** The smallest timestamp. If no record has one it is the largest safe integer, since JSON has no Infinity. */
  readonly oldestMs?: number;
  readonly hasUntimed?: boolean;
  /** The offset of the first record, if there is one. */
  readonly firstOffset?: number;
}

export interface Revision {
  readonly leaderEpoch: number;
  readonly count: number;
}

/** All that is known of a remote segment without reading it. It is written again when more has been learnt. */
export interface Manifest extends SegmentName, RemoteSegmentSummary, AgeFacts {
  /** Only a rewritten segment has this. See overlaps.ts. */
  readonly revision?: Revision;
  /** By the id of each erasure that it has been through, how many records that has removed from it in the store. */
  readonly erased?: Readonly<Record<string, number>>;
  /** Each part of the key summary is an object of its own. The hash key is in hex. */
  readonly keys?: { readonly hashKey: string; readonly parts: readonly Part[] };
  /** The log start offset at the upload. It shows that older segments are lost even when nothing is left of them. */
  readonly logStartOffset?: number;
  /** The leader epochs in which the segment's offsets lie. */
  readonly epochs: readonly EpochStart[];
  /** The snapshot is that of the segment's end. */
  readonly parts: Readonly<Record<PartName, Part>>;
}

export function indexesBytesOf({ parts }: Manifest): number {
  return PART_NAMES.reduce((sum, name) => sum + parts[name].sizeBytes, 0);
}

/** Whether the segment may have records that the erasure names. */
export function lacks({ erased, baseOffset, epochs }: Manifest, erasure: Erasure): boolean {
  return erased?.[erasure.id] === undefined && covers(erasure, { baseOffset, leaderEpoch: epochs[0]?.epoch ?? -1 });
}

/** The leader epochs in which a segment's offsets lie. */
export function epochsWithin(epochs: readonly EpochStart[], { baseOffset, endOffset }: Gap): readonly EpochStart[] {
  const history = new EpochHistory(epochs.flatMap((each) => (each.startOffset < endOffset ? { ...each } : [])));
  history.dropBefore(baseOffset);
  return history.entries;
}

/** A local log forgets the epochs that ended before its own start. */
export function epochsAcrossTiers(remote: readonly Manifest[], local: readonly EpochStart[]): EpochHistory {
  const history = new EpochHistory();
  for (const { epoch, startOffset } of [...remote.flatMap(({ epochs }) => epochs), ...local]) {
    if (epoch > history.latestEpoch) history.begin(epoch, startOffset);
  }
  return history;
}

/**
 * A partition's leader notes in the store how far it has come. The note lies apart from the segments, so that it shows
 * their loss even when nothing is left of them.
 */
export interface UploadProgress {
  readonly generation: number;
  /** The log's leader epochs. The last is that of the leader that wrote the note. */
  readonly epochs: readonly EpochStart[];
  readonly deletedBefore: number;
  readonly uploadedOffset: number;
  /** The log's end, which may have moved on since. */
  readonly reachedOffset: number;
}

export function lastEpochOf({ epochs }: { epochs: readonly EpochStart[] }): number {
  return epochs.at(-1)?.epoch ?? -1;
}

/**
 * Whether a segment is of a branch that an unclean election has discarded from this history. The same epoch at the
 * segment's last offset means the same records up to there. A history says nothing of the epochs after its last. One
 * in which the segment's epoch begins later has only lost that epoch's first batches to compaction.
 */
export function isDiverged(segment: Manifest, epochs: readonly EpochStart[] = []): boolean {
  const [own, history] = [lastEpochOf(segment), new EpochHistory([...epochs])];
  const expected = history.epochAt(segment.endOffset - 1);
  if (own > expected && epochs.some(({ epoch }) => epoch === own)) return false;
  return own >= 0 && own <= history.latestEpoch && expected >= 0 && expected !== own;
}

export const CATALOG_FILE = 'remote-segments.json';

export interface Catalog {
  /** Retention or DeleteRecords has deleted the records below this. */
  readonly deletedBefore: number;
  /** The segments are in offset order, and each ends above `deletedBefore`. */
  readonly segments: readonly Manifest[];
  /** The highest generation that the topic is known to have had. */
  readonly generation?: number;
  /**
   * The local log start offset from when the log had no remote part. The records below it count as deleted once the
   * leader has found no upload there.
   */
  readonly assumedStart?: number | undefined;
  /** Segments that are to be deleted, though their names do not show it. */
  readonly superseded?: readonly string[];
  /** Uploads of a branch that an unclean election discarded. They stay until the log start offset has passed them. */
  readonly abandoned?: readonly (SegmentName & { readonly sizeBytes: number })[];
  /** `klamm restore --local` has downloaded `segments`, so they are no part of the log any more. */
  readonly isCopy?: boolean;
}

export interface Gap {
  readonly baseOffset: number;
  readonly endOffset: number;
}

export function readCatalog(disk: Disk, dir: string): Catalog | undefined {
  const path = `${dir}/${CATALOG_FILE}`;
  return decodeDocument(readFile(disk, path), path);
}

export function writeCatalog(disk: Disk, dir: string, catalog: Catalog): Promise<void> {
  return replaceFile(disk, `${dir}/${CATALOG_FILE}`, encodeDocument(catalog));
}

/** An untiered log has a remote part only if a restore of etcd has forgotten that its topic was tiered. */
export function isPartOfLog({ segments, isCopy }: Catalog): boolean {
  return segments.length > 0 && !isCopy;
}

export function endOffsetOf({ deletedBefore, segments }: Catalog): number {
  return segments.at(-1)?.endOffset ?? deletedBefore;
}

/** Only a deletion moves the log start offset. Segments that are merely missing from the front are a gap. */
export function startOffsetOf(catalog: Catalog, localStartOffset: number): number {
  const { deletedBefore, assumedStart = 0, segments } = catalog;
  const [first] = segments;
  const noted = first ? Math.min(first.logStartOffset ?? Infinity, first.baseOffset, localStartOffset) : 0;
  return Math.max(deletedBefore, assumedStart, noted);
}

/** The offsets between the log's start and its local part that no segment covers. */
export function gapsIn(catalog: Catalog, localStartOffset: number): Gap[] {
  const gaps: Gap[] = [];
  let offset = startOffsetOf(catalog, localStartOffset);
  for (const { baseOffset, endOffset } of [...catalog.segments, { baseOffset: Infinity, endOffset: Infinity }]) {
    const next = Math.min(baseOffset, localStartOffset);
    if (next > offset) gaps.push({ baseOffset: offset, endOffset: next });
    offset = Math.max(offset, endOffset);
  }
  return gaps;
}

export function summariseCatalog(catalog: Catalog, localStartOffset: number): RemoteSummary {
  const startOffset = startOffsetOf(catalog, localStartOffset);
  return { startOffset, uploadedOffset: endOffsetOf(catalog), segments: catalog.segments, problem: undefined };
}
