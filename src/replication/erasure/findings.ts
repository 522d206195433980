// What a broker tells `klamm erase`, alike for a search and for an order.

import type { ResponseBodyOf } from '../../protocol/api.ts';
import type { DescribeErasures } from '../../protocol/erasure-messages.ts';
import type { PurgeTally } from '../../storage/cleaner/purge-filter.ts';
import type { ErasedCount } from '../../storage/format/erasure-marks.ts';
import type { OffsetSpan } from '../../storage/format/segment-list.ts';
import type { Log } from '../../storage/log/log.ts';
import type { LogManager } from '../../storage/manager/log-manager.ts';
import type { PurgedCopy } from '../../storage/manager/side-copy-purger.ts';
import type { Partition } from '../partition.ts';

type Status = ResponseBodyOf<typeof DescribeErasures>;
export type Obstacle = Pick<Status['obstacles'][number], 'cause' | 'message' | 'isRetriable'>;

export const HELD: Obstacle = {
  cause: 'deletion-held',
  message: 'Deletion is on hold after a restore. The records are not served, and go after klamm release --execute.',
  isRetriable: false,
};

export const noCount = (): ErasedCount => ({ records: 0, earlierRecords: 0 });

/** `index` is the erasure's place in the rule. */
export function addTally(
  count: ErasedCount,
  { erased, superseded }: Pick<PurgeTally, 'erased' | 'superseded'>,
  index: number,
): void {
  count.records += erased[index] ?? 0;
  count.earlierRecords += superseded;
}

export function hasRemotePart(log: Log): boolean {
  return log.hasRemoteCopy || (log.remote ?? log.config.tiering) !== undefined;
}

export class Findings implements Pick<Status, 'places' | 'obstacles' | 'tiered'> {
  readonly places: Status['places'] = [];
  /** One with a path ends when that file is removed. */
  readonly obstacles: (Status['obstacles'][number] & { path?: string })[] = [];
  readonly tiered: Status['tiered'] = [];

  addPlace({ topic, index }: Partition, place: 'disk' | 'store', count: ErasedCount): void {
    if (count.records + count.earlierRecords === 0) return;
    this.places.push({ topic: topic.name, partition: index, place, path: null, unreadableBytes: 0, ...count });
  }

  addObstacle(partition: Partition | undefined, obstacle: Obstacle & { path?: string }): void {
    this.obstacles.push({ topic: partition?.topic.name ?? null, partition: partition?.index ?? -1, ...obstacle });
  }

  /** Notes what the replica is, and returns its log unless that is out of service. */
  addReplica(partition: Partition): Log | undefined {
    const { stored, topic, index, isAssignedLeader: isLeader } = partition;
    const log = stored?.servedLog;
    if (log && hasRemotePart(log)) this.tiered.push({ topic: topic.name, partition: index, isLeader });
    if (log || !stored) return log;
    const failure = stored.vanished?.cause ?? (stored.log?.failure ?? stored.directory.health.failure)?.message;
    const message = `The log is offline${failure ? ` (${failure})` : ''}. It erases before it serves again.`;
    // A log is also out of service for a moment while it is truncated.
    this.addObstacle(partition, { cause: 'offline', message, isRetriable: failure === undefined });
    return undefined;
  }

  /** Such a directory may hold side copies, and replicas that have moved. */
  addOfflineDirectories({ directories }: LogManager): void {
    for (const { path } of directories.filter(({ health }) => health.failure)) {
      const message = `The log directory ${path} is offline. It is erased when the broker next opens it.`;
      this.addObstacle(undefined, { cause: 'offline', message, isRetriable: false });
    }
  }

  addDamage(partition: Partition, spans: readonly OffsetSpan[]): void {
    for (const { baseOffset, endOffset } of spans) {
      const where = `The segment of offsets ${baseOffset} to ${endOffset - 1} is corrupt, and is not rewritten.`;
      const message = `${where} It is erased once another replica has healed it, or after klamm verify --repair.`;
      this.addObstacle(partition, { cause: 'corrupt', message, isRetriable: false });
    }
  }

  /** `index` is the erasure's place in the copy's rule. */
  addCopy(copy: PurgedCopy, index: number): void {
    const { path, owner } = copy;
    const name = { topic: owner.topic, partition: owner.partition };
    if ('failure' in copy) {
      this.obstacles.push({ ...name, cause: 'side-copy', message: `${path}: ${copy.failure}`, isRetriable: true });
      return;
    }
    const [records = 0, { unreadableBytes }] = [copy.tally.erased[index], copy];
    if (records + unreadableBytes === 0) return;
    this.places.push({ ...name, place: 'side-copy', path, records, earlierRecords: 0, unreadableBytes });
  }

  /** A copy whose topic the metadata does not know may be all that is left of it, so it is only searched. */
  addUnknownCopy(copy: PurgedCopy, index: number): void {
    const records = 'tally' in copy ? (copy.tally.erased[index] ?? 0) : 0;
    const message = `${copy.path} has ${records} such records, of a topic that the metadata does not know. Remove the file.`;
    if (records > 0)
      this.addObstacle(undefined, { cause: 'unknown-copy', message, path: copy.path, isRetriable: false });
  }
}
