import { bytesOf, groupBy } from '../platform/lists.ts';
import type { MaxAgeVerdict } from '../storage/policy/max-age.ts';
import { heldFromOffsetOf } from '../storage/policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../storage/policy/summary.ts';
import { steadyBytesPerMs } from './growth.ts';
import { type NodeSource, readTopics } from './source/source.ts';
import { asLeader, type Commit, type PartitionView, segmentIndexOf, waitsFor } from './source/view.ts';
import { checkFrom, type Fate, timetableOf } from './timetable.ts';

/** How far one group is behind in one partition, and when that will cost it records. */
export interface GroupLag {
  readonly group: string;
  readonly topic: string;
  readonly partition: number;
  /** A share group's is its first unfinished offset. */
  readonly committedOffset: number;
  readonly isShareGroup: boolean;
  /** This many offsets are left for the group to read. */
  readonly lagRecords: number;
  /** This many offsets were deleted before the group read them. */
  readonly lostRecords: number;
  /** This is set if the committed offset lies beyond the high watermark, and says how far. */
  readonly aheadRecords?: number;
  /** The check at this time deletes the group's next record, if it reads no further. Null means no known time. */
  readonly lossAtMs: number | null;
  /** That check is the next one. */
  readonly isLossNext: boolean;
  /** Only a time by `retention.ms` is exact. The others go by the rate of writes, and by the record's place in its segment. */
  readonly lossBy: 'retention.ms' | 'retention.bytes' | 'klamm.retention.max.ms' | null;
  /** `klamm.retention.groups` has retention wait for the group. */
  readonly isWaitedFor: boolean;
  /** This much more may be written before `retention.bytes` deletes the group's next record. */
  readonly bytesUntilLoss: number | null;
}

/** Gives, for each segment, what must still be written before `retention.bytes` deletes it, or else Infinity. */
export function bytesUntilOverSize({ log, config }: Pick<PartitionView, 'log' | 'config'>): number[] {
  let laterBytes = bytesOf(log.segments);
  const heldFromOffset = config.deletes && !config.isDeletionHeld ? heldFromOffsetOf(log, config) : -1;
  return log.segments.map(({ sizeBytes, endOffset }) => {
    laterBytes -= sizeBytes;
    return endOffset <= heldFromOffset ? Math.max(0, config.retentionBytes - laterBytes) : Infinity;
  });
}

/** `commits` must be those for this partition. */
export function lagsIn(replica: PartitionView, commits: readonly Commit[], nowMs: number): GroupLag[] {
  if (commits.length === 0) return [];
  const view = asLeader(replica);
  const { config } = view;
  const log = acrossTiers(view.log);
  const fates = timetableOf(view, nowMs);
  const roomBytes = bytesUntilOverSize({ log, config });
  const bytesPerMs = config.retentionBytes < Infinity ? steadyBytesPerMs(view, nowMs) : 0;
  return commits.map(({ group, topic, partition, offset, finishedCount }) => {
    const place = {
      group,
      topic,
      partition,
      committedOffset: offset,
      isWaitedFor: waitsFor(config, group),
      isShareGroup: finishedCount !== undefined,
      ...distanceOf(log, offset, finishedCount),
    };
    if (place.lagRecords === 0)
      return { ...place, lossAtMs: null, isLossNext: false, lossBy: null, bytesUntilLoss: null };
    const index = segmentIndexOf(log, Math.max(offset, log.logStartOffset));
    const [{ dueAtMs: byTimeMs, age, passedAtMs }, bytesUntilLoss] = [fates[index] as Fate, roomBytes[index] as number];
    const bySizeMs = bytesUntilLoss === 0 ? nowMs : Math.round(nowMs + bytesUntilLoss / bytesPerMs);
    const byCheckMs = checkFrom(view, Math.min(byTimeMs, bySizeMs));
    const byAgeMs =
      age && passedAtMs < Infinity
        ? Math.max(nowMs, expiryAt(offset, log.segments[index] as SegmentSummary, age))
        : Infinity;
    const lossAtMs = Math.min(byCheckMs, byAgeMs);
    const byCheck = bySizeMs <= byTimeMs ? 'retention.bytes' : 'retention.ms';
    return {
      ...place,
      lossAtMs: finiteOrNull(lossAtMs),
      isLossNext: byCheckMs <= checkFrom(view, nowMs) || byAgeMs <= nowMs,
      lossBy: lossAtMs === Infinity ? null : byAgeMs < byCheckMs ? 'klamm.retention.max.ms' : byCheck,
      bytesUntilLoss: finiteOrNull(bytesUntilLoss),
    };
  });
}

/** Takes the records' times to rise evenly with their offsets. */
function expiryAt(offset: number, { baseOffset, endOffset }: SegmentSummary, age: MaxAgeVerdict): number {
  const share = Math.max(0, offset - baseOffset) / Math.max(1, endOffset - 1 - baseOffset);
  const firstMs = Math.min(age.firstExpiryMs, age.lastExpiryMs);
  return Math.round(firstMs + share * (age.lastExpiryMs - firstMs));
}

function distanceOf(
  { logStartOffset, highWatermark }: LogSummary,
  offset: number,
  finishedCount = 0,
): Pick<GroupLag, 'lagRecords' | 'lostRecords' | 'aheadRecords'> {
  // What a share group has finished out of order lies close to its start, and so is the first to be deleted.
  const nextOffset = offset + finishedCount;
  return {
    lagRecords: Math.max(0, highWatermark - Math.max(nextOffset, logStartOffset)),
    lostRecords: Math.max(0, logStartOffset - nextOffset),
    ...(offset > highWatermark && { aheadRecords: offset - highWatermark }),
  };
}

/** JSON has no infinity. */
export const finiteOrNull = (amount: number): number | null => (Number.isFinite(amount) ? amount : null);

/** Looks up the commits for a partition. A negative offset commits no position, and is left out. */
export function indexCommits(commits: readonly Commit[]): (partition: PartitionView) => Commit[] {
  const positions = commits.filter(({ offset }) => offset >= 0);
  const byPartition = groupBy(positions, ({ topic, partition }) => `${topic}-${partition}`);
  return ({ topic, partition }) => byPartition.get(`${topic}-${partition}`) ?? [];
}

/** Gives every group's lag in every partition that it has committed an offset for. It reads no records. */
export async function reportLag(source: NodeSource, onlyGroup?: string): Promise<GroupLag[]> {
  const commits = (await source.readCommits()).filter(({ group }) => group === (onlyGroup ?? group));
  const commitsFor = indexCommits(commits);
  const topics = await readTopics(source, new Set(commits.map(({ topic }) => topic).sort()));
  const nowMs = source.nowMs();
  return topics.flatMap(({ partitions }) => partitions.flatMap((view) => lagsIn(view, commitsFor(view), nowMs)));
}
