import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { RemoteSegmentSummary } from '../policy/summary.ts';
import type { SegmentName } from './keys.ts';

/** A stretch of an object, with the checksum that it must have. */
export interface Part {
  readonly position: number;
  readonly sizeBytes: number;
  readonly crc32c: number;
}

/** In the order in which they lie in the `.indexes` object. All but the first are Kafka's files. */
export const PART_NAMES = ['map', '.index', '.timeindex', '.txnindex', '.snapshot'] as const;
export type PartName = (typeof PART_NAMES)[number];

/** All that is known of a remote segment without reading it. */
export interface Manifest extends SegmentName, RemoteSegmentSummary {
  /** As of the upload. It shows that older segments are lost, where nothing is left of them. */
  readonly logStartOffset?: number;
  /** Those that its offsets lie in. */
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
