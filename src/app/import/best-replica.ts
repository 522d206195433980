import { BatchCursor } from '../../log/batch-cursor.ts';
import { parseFileName } from '../../log/file-names.ts';
import type { Disk } from '../../platform/disk.ts';
import { withFile } from '../../platform/files.ts';
import type { SourceFolder } from './types.ts';

const WINDOW_BYTES = 64 * 1024;

/**
 * Of several replicas of one partition, the one that ends in the latest leader epoch, and then the longest. A longer
 * one in an earlier epoch holds records that the cluster went on without.
 */
export function bestReplica(disk: Disk, replicas: readonly SourceFolder[]): SourceFolder {
  if (replicas.length === 1) return replicas[0] as SourceFolder;
  const ranked = replicas.map((folder) => ({ folder, ...endOf(disk, folder) }));
  // Retention can empty a replica, and then only its offset is left to go by.
  const byEpoch = ranked.every(({ epoch }) => epoch !== undefined);
  ranked.sort((a, b) => (byEpoch ? (b.epoch ?? 0) - (a.epoch ?? 0) : 0) || b.offset - a.offset || a.first - b.first);
  return ranked[0]?.folder as SourceFolder;
}

function endOf(
  disk: Disk,
  { path, files }: SourceFolder,
): { epoch: number | undefined; offset: number; first: number } {
  const segments = files.flatMap(({ name, sizeBytes }) => {
    const file = parseFileName(name);
    return file?.kind === '.log' && file.stage === '' ? { name, sizeBytes, baseOffset: file.offset } : [];
  });
  let epoch: number | undefined;
  let offset = segments.at(-1)?.baseOffset ?? 0;
  for (const { name, sizeBytes } of segments.toReversed()) {
    withFile(disk, `${path}/${name}`, 'read', (file) => {
      const cursor = new BatchCursor(file, 0, sizeBytes, Buffer.allocUnsafe(WINDOW_BYTES));
      for (let header = cursor.next(); header; header = cursor.next()) {
        [epoch, offset] = [header.leaderEpoch, Math.max(offset, header.lastOffset + 1)];
      }
    });
    if (epoch !== undefined) break;
  }
  return { epoch, offset, first: segments[0]?.baseOffset ?? 0 };
}
