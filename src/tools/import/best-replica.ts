import type { Disk } from '../../platform/disk/disk.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { parseFileName } from '../../storage/format/file-names.ts';
import { scanSegment } from '../../storage/scan/scan-segment.ts';
import type { SourceDir } from './types.ts';

/**
 * Of several replicas of one partition, the one that ends in the latest leader epoch, and then the longest. A longer
 * one in an earlier epoch holds records that the cluster went on without.
 */
export function bestReplica(disk: Disk, replicas: readonly SourceDir[]): SourceDir {
  if (replicas.length === 1) return replicas[0] as SourceDir;
  const ranked = replicas.map((dir) => ({ dir, ...endOf(disk, dir) }));
  // Retention can empty a replica, and then only its offset is left to go by.
  const byEpoch = ranked.every(({ epoch }) => epoch !== undefined);
  ranked.sort((a, b) => (byEpoch ? (b.epoch ?? 0) - (a.epoch ?? 0) : 0) || b.offset - a.offset || a.first - b.first);
  return ranked[0]?.dir as SourceDir;
}

function endOf(disk: Disk, { path, files }: SourceDir): { epoch: number | undefined; offset: number; first: number } {
  const segments = files.flatMap(({ name }) => {
    const file = parseFileName(name);
    return file?.kind === '.log' && file.stage === '' ? { baseOffset: file.offset } : [];
  });
  let epoch: number | undefined;
  let offset = segments.at(-1)?.baseOffset ?? 0;
  for (const { baseOffset } of segments.toReversed()) {
    const options = {
      dir: path,
      baseOffset,
      indexIntervalBytes: Infinity,
      fromOffset: 0,
      keptBelowOffset: Infinity,
    };
    const scan = runToEnd(scanSegment(disk, options));
    if (scan.facts.sizeBytes === 0) continue;
    [epoch, offset] = [scan.leaderEpoch, Math.max(offset, scan.nextOffset)];
    break;
  }
  return { epoch, offset, first: segments[0]?.baseOffset ?? 0 };
}
