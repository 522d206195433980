// A partition's leader notes in the store how far it has come. The note lies apart from the segments, so that it tells
// of their loss even when nothing is left of them.
import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { Manifest } from './manifest.ts';

/** Segments from before the oldest of these are taken as they are. */
export const MAX_NOTED_EPOCHS = 1000;

export interface Progress {
  readonly generation: number;
  /** The log's history. Its last epoch is the writer's. */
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
 * Whether a segment is of a branch that an unclean election has cut off this history. The same epoch at its last offset
 * means the same records up to there. A history says nothing of the epochs after it.
 */
export function isCutOff(segment: Manifest, epochs: readonly EpochStart[] = []): boolean {
  const [own, history] = [lastEpochOf(segment), new EpochHistory([...epochs])];
  const expected = history.epochAt(segment.endOffset - 1);
  return own >= 0 && own <= history.latestEpoch && expected >= 0 && expected !== own;
}
