import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { RemoteSegmentSummary } from '../policy/summary.ts';
import type { SegmentName } from './keys.ts';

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

/** All that is known of a remote segment without reading it. */
export interface Manifest extends SegmentName, RemoteSegmentSummary {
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
 * segment's last offset means the same records up to there. A history says nothing of the epochs after its last.
 */
export function isDiverged(segment: Manifest, epochs: readonly EpochStart[] = []): boolean {
  const [own, history] = [lastEpochOf(segment), new EpochHistory([...epochs])];
  const expected = history.epochAt(segment.endOffset - 1);
  return own >= 0 && own <= history.latestEpoch && expected >= 0 && expected !== own;
}
