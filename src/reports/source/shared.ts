// What the broker's source and the directory's source both use.

import { basename } from 'node:path';
import type { GroupOffsets } from '../../coordinator/group/offsets.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { parseDirName, parseFileName } from '../../storage/format/file-names.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import { DirectoryUsage } from '../../storage/health/directory-usage.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import { setAsideDir } from '../../storage/recovery/set-aside.ts';
import { timestampJob } from './segment-walk.ts';
import {
  type Commit,
  type DirectoryView,
  dirOf,
  type OpenTransaction,
  type PartitionView,
  segmentIndexOf,
} from './view.ts';

export function readTimestampAt(
  runner: JobRunner,
  partition: PartitionView,
  offset: number,
): Promise<number | undefined> {
  // An offset in the remote tier has no known time, since a report does not ask the store.
  if (offset < partition.log.logStartOffset) return Promise.resolve(-1);
  const segment = partition.log.segments[segmentIndexOf(partition.log, offset)] as SegmentSummary;
  const query = {
    dir: dirOf(partition),
    swapPaths: partition.swapPaths,
    baseOffset: segment.baseOffset,
    toPosition: segment.sizeBytes,
    offset,
  };
  // The segment may have been deleted since the summary was taken.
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

/** Leaves out what only waits for its removal, since a budget removes that first. */
export async function measureDirectory(
  { disk, clock }: Pick<Machine, 'disk' | 'clock'>,
  path: string,
  allPaths: readonly string[],
) {
  const isOwn = (each: string): boolean =>
    !each.endsWith('.deleted') && parseDirName(basename(each))?.fate !== 'delete' && !allPaths.includes(each);
  const usage = new DirectoryUsage(path, { disk, clock, isOwn, onGrowth() {} });
  await usage.survey(new AbortController().signal);
  return { usedBytes: usage.usedBytes, shortage: null, bytesAt: (each: string) => usage.bytesAt(each) };
}

/** Listing a directory takes about as long as looking at this many segments. */
const SEGMENTS_PER_DIR = 10;

export interface Leftovers {
  /** These bytes are of segments and topics that are deleted, and wait for `file.delete.delay.ms`. */
  readonly deletedBytes: number;
  /** No log reads these directories. They are stray partitions, and what a recovery or a repair has set aside. */
  readonly unused: readonly { readonly path: string; readonly sizeBytes: number }[];
}

export async function findLeftovers(
  disk: Disk,
  directory: string,
  pause: (segmentCount: number) => Promise<void>,
): Promise<Leftovers> {
  const namesIn = (dir: string): string[] => {
    try {
      return disk.list(dir).map(({ name }) => name);
    } catch (error) {
      // A broker may remove the directory at any moment.
      if (codeOf(error)) return [];
      throw error;
    }
  };
  const bytesIn = (dir: string, names: readonly string[]): number =>
    sumOf(names, (name) => disk.stat(`${dir}/${name}`)?.sizeBytes ?? 0);

  let deletedBytes = 0;
  const unused: { path: string; sizeBytes: number }[] = [];
  for (const name of namesIn(directory)) {
    const parsed = parseDirName(name);
    if (!parsed) continue;
    const dir = `${directory}/${name}`;
    const names = namesIn(dir);
    // An index may be a sparse file, whose size says nothing.
    const logs = names.filter((each) => parseFileName(each)?.kind === '.log');
    const aside = setAsideDir(dir);
    if (parsed.fate === 'delete') deletedBytes += bytesIn(dir, logs);
    else if (parsed.fate === 'stray') unused.push({ path: dir, sizeBytes: bytesIn(dir, logs) });
    else {
      const deleted = logs.filter((each) => parseFileName(each)?.stage === '.deleted');
      deletedBytes += bytesIn(dir, deleted);
      if (names.some((each) => `${dir}/${each}` === aside))
        unused.push({ path: aside, sizeBytes: bytesIn(aside, namesIn(aside)) });
    }
    await pause(SEGMENTS_PER_DIR + logs.length);
  }
  return { deletedBytes, unused: unused.sort((a, b) => b.sizeBytes - a.sizeBytes) };
}
