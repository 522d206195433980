import { cannotRestore, type Target } from '../../node/new-directories.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { startOffsetOf } from '../../storage/remote/catalog.ts';
import type { RemoteContents } from '../../storage/remote/contents.ts';
import type { RemoteStorage } from '../../storage/remote/remote-storage.ts';

export interface Restoring extends Target {
  readonly remoteStorage: RemoteStorage;
  readonly url: string;
  /** An empty list means all topics. */
  readonly topics: readonly string[];
  readonly clusterId: string | undefined;
  readonly isDryRun: boolean;
  onProgress(doneBytes: number, totalBytes: number): void;
}

export type RestoredPartition = ReturnType<typeof partitionReport>;

export interface RestoreReport {
  readonly clusterId: string;
  readonly partitions: readonly RestoredPartition[];
  /** What the store should have had, and does not. */
  readonly losses: readonly string[];
  readonly notes: readonly string[];
}

export function partitionReport(topic: string, partition: number, contents: Omit<RemoteContents, 'lost'>) {
  const { deletedBefore, endOffset, segments } = contents;
  return {
    topic,
    partition,
    startOffset: Math.max(deletedBefore, segments[0]?.baseOffset ?? endOffset),
    endOffset,
    segments: segments.length,
    records: sumOf(segments, ({ recordCount }) => recordCount),
    sizeBytes: bytesOf(segments),
  };
}

/** Stretches of offsets, up to `endOffset`, that no sound segment covers. */
export function lossesOf(name: string, contents: RemoteContents, endOffset: number): string[] {
  const { segments, lost } = contents;
  const losses: string[] = [];
  const lostNames = new Set(lost.map((segment) => segment.name));
  let next = Math.min(
    startOffsetOf(contents, endOffset),
    Math.max(contents.deletedBefore, lost[0]?.baseOffset ?? Infinity),
  );
  for (const segment of [
    ...segments.filter((each) => !lostNames.has(each.name)),
    { baseOffset: endOffset, endOffset },
  ]) {
    if (segment.baseOffset > next)
      losses.push(`${name}: the store has lost offsets ${next} to ${segment.baseOffset - 1}.`);
    next = Math.max(next, segment.endOffset);
  }
  return losses;
}

/** Gives the named topics, or all if none is named. */
export function chosen<T extends { name: string }>(all: readonly T[], names: readonly string[], place: string): T[] {
  const unknown = names.find((name) => !all.some((topic) => topic.name === name));
  if (unknown === undefined && all.length > 0)
    return all.filter(({ name }) => names.length === 0 || names.includes(name));
  const known = all.map(({ name }) => name).sort();
  const present = known.length > 0 ? `It has ${known.slice(0, 20).join(', ')}.` : '';
  throw cannotRestore(`${place} has no tiered topic${unknown === undefined ? '' : ` ${unknown}`}. ${present}`.trim());
}
