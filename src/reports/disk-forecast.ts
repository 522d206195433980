// When each log directory fills, if every partition keeps its rate until its retention holds it.

import { sizePartition } from './plan/partition-size.ts';
import { localConfigOf } from './tiers.ts';
import { bytesOf, type DirectoryView, type PartitionView, sumOf } from './view.ts';
import { steadyBytesPerMs } from './write-rate.ts';

/** Beyond this, today's rate says nothing. */
const HORIZON_MS = 3650 * 86_400_000;

export interface Growth {
  readonly view: PartitionView;
  readonly sizeBytes: number;
  readonly bytesPerMs: number;
  /** How much more it grows before retention or the cleaner holds it. */
  readonly headroomBytes: number;
}

export function growthOf(view: PartitionView, checkIntervalMs: number, nowMs: number): Growth {
  const { log } = view;
  const config = localConfigOf(view.config);
  const sizeBytes = bytesOf(log.segments);
  const bytesPerMs = steadyBytesPerMs(view, nowMs);
  if (bytesPerMs === 0) return { view, sizeBytes, bytesPerMs, headroomBytes: 0 };
  // Nothing leaves the disk before it is uploaded.
  if (log.remote?.problem !== undefined) return { view, sizeBytes, bytesPerMs, headroomBytes: Infinity };
  // The keys that it has are taken to be all that there are.
  const keptBytes = bytesOf(log.segments.filter(({ endOffset }) => endOffset <= (view.cleaner.firstDirtyOffset ?? 0)));
  const { peakBytes } = sizePartition({ config, bytesPerMs, keptBytes, checkIntervalMs, cleanerBackoffMs: 0 });
  return { view, sizeBytes, bytesPerMs, headroomBytes: Math.max(0, peakBytes - sizeBytes) };
}

/** How long until they have grown by `usableBytes` in all. Infinity if they level off sooner. */
function timeToFillMs(growths: readonly Growth[], usableBytes: number): number {
  const growing = growths
    .filter(({ headroomBytes }) => headroomBytes > 0)
    .map((growth) => ({ ...growth, levelsOffMs: growth.headroomBytes / growth.bytesPerMs }))
    .sort((a, b) => a.levelsOffMs - b.levelsOffMs || 0);
  let [leftBytes, bytesPerMs] = [usableBytes, sumOf(growing, (growth) => growth.bytesPerMs)];
  for (const growth of growing) {
    const fillMs = leftBytes / bytesPerMs;
    if (fillMs <= growth.levelsOffMs) return fillMs < HORIZON_MS ? Math.round(fillMs) : Infinity;
    leftBytes -= growth.headroomBytes;
    bytesPerMs -= growth.bytesPerMs;
  }
  return Infinity;
}

export interface DiskForecast {
  readonly directory: DirectoryView;
  readonly growths: readonly Growth[];
  readonly fillMs: number;
}

export function forecastDisks(directories: readonly DirectoryView[], all: readonly Growth[]): DiskForecast[] {
  return directories.map((directory) => {
    const growths = all.filter(({ view }) => view.directory === directory.path);
    return { directory, growths, fillMs: directory.failure ? Infinity : timeToFillMs(growths, directory.usableBytes) };
  });
}
