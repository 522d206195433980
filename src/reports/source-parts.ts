// What the two sources have in common.
import type { GroupOffsets } from '../coordinator/group/offsets.ts';
import type { Disk } from '../platform/disk/disk.ts';
import { messageOf } from '../platform/errors.ts';
import type { JobRunner } from '../platform/threads/jobs.ts';
import { dirNameOf } from '../storage/format/dir-names.ts';
import type { Producer } from '../storage/log/producers.ts';
import type { SegmentSummary } from '../storage/policy/summary.ts';
import { timestampJob } from './segment-walk.ts';
import { type Commit, type DirectoryView, type OpenTransaction, type PartitionView, segmentIndexOf } from './view.ts';

export const dirOf = (partition: PartitionView): string => `${partition.directory}/${dirNameOf(partition)}`;

export function readTimestampAt(
  runner: JobRunner,
  partition: PartitionView,
  offset: number,
): Promise<number | undefined> {
  // The store is not asked.
  if (offset < partition.log.logStartOffset) return Promise.resolve(-1);
  const segment = partition.log.segments[segmentIndexOf(partition.log, offset)] as SegmentSummary;
  const query = { dir: dirOf(partition), baseOffset: segment.baseOffset, toPosition: segment.sizeBytes, offset };
  // The segment may have left since the summary was taken.
  return runner.run(timestampJob, query).catch(() => -1);
}

export function openTransactionsOf(producers: readonly Producer[]): OpenTransaction[] {
  return producers
    .filter(({ transactionFirstOffset }) => transactionFirstOffset >= 0)
    .map(({ id, epoch, transactionFirstOffset, lastTimestamp }) => ({
      producerId: id,
      producerEpoch: epoch,
      firstOffset: transactionFirstOffset,
      lastTimestamp,
    }));
}

export function commitsOf(group: string, offsets: GroupOffsets): Commit[] {
  return offsets
    .slots()
    .flatMap(({ topic, partition, committed }) =>
      committed ? [{ group, topic, partition, offset: committed.offset }] : [],
    );
}

export function viewDirectory(disk: Disk, path: string, health?: { isFull: boolean; failure: unknown }): DirectoryView {
  const isFull = health?.isFull ?? false;
  const failure = health?.failure ? messageOf(health.failure) : undefined;
  try {
    return { path, ...disk.space(path), isFull, failure };
  } catch (error) {
    return { path, totalBytes: 0, usableBytes: 0, isFull, failure: failure ?? messageOf(error) };
  }
}
