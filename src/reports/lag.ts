import { bytesOf, groupBy } from '../platform/lists.ts';
import { planTotalRetention, type RetentionVerdict } from '../storage/policy/retention.ts';
import { acrossTiers, type LogSummary } from '../storage/policy/summary.ts';
import { steadyBytesPerMs } from './growth.ts';
import { type NodeSource, readTopics } from './source/source.ts';
import { type Commit, type PartitionView, segmentIndexOf } from './source/view.ts';

/** How far one group is behind in one partition, and when that will cost it records. */
export interface GroupLag {
  readonly group: string;
  readonly topic: string;
  readonly partition: number;
  readonly committedOffset: number;
  /** This many offsets are left for the group to read. */
  readonly lagRecords: number;
  /** This many offsets were deleted before the group read them. */
  readonly lostRecords: number;
  /** The group's next record can be deleted at this time, if it reads no further. Null means no known time. */
  readonly lossAtMs: number | null;
  /** A time by `retention.bytes` is an estimate, from the rate of writes. */
  readonly lossBy: 'retention.ms' | 'retention.bytes' | null;
  /** This much more may be written before `retention.bytes` deletes the group's next record. */
  readonly bytesUntilLoss: number | null;
}

/** Gives, for each segment, what must still be written before `retention.bytes` deletes it, or else Infinity. */
export function bytesUntilOverSize({ log, config }: Pick<PartitionView, 'log' | 'config'>): number[] {
  let laterBytes = bytesOf(log.segments);
  return log.segments.map(({ sizeBytes }) => {
    laterBytes -= sizeBytes;
    return config.deletes ? Math.max(0, config.retentionBytes - laterBytes) : Infinity;
  });
}

export const dueTimeOf = (verdict: RetentionVerdict, nowMs: number): number =>
  verdict.action === 'delete' ? nowMs : verdict.dueAtMs;

/** `commits` must be those for this partition. */
export function lagsIn(view: PartitionView, commits: readonly Commit[], nowMs: number): GroupLag[] {
  if (commits.length === 0) return [];
  const { config } = view;
  const log = acrossTiers(view.log);
  const verdicts = planTotalRetention(view.log, config, nowMs);
  const roomBytes = bytesUntilOverSize({ log, config });
  const bytesPerMs = config.retentionBytes < Infinity ? steadyBytesPerMs(view, nowMs) : 0;
  return commits.map(({ group, topic, partition, offset }) => {
    const place = { group, topic, partition, committedOffset: offset, ...distanceOf(log, offset) };
    if (place.lagRecords === 0) return { ...place, lossAtMs: null, lossBy: null, bytesUntilLoss: null };
    const index = segmentIndexOf(log, Math.max(offset, log.logStartOffset));
    const [verdict, bytesUntilLoss] = [verdicts[index] as RetentionVerdict, roomBytes[index] as number];
    const byTimeMs = dueTimeOf(verdict, nowMs);
    const bySizeMs = bytesUntilLoss === 0 ? nowMs : Math.round(nowMs + bytesUntilLoss / bytesPerMs);
    const lossAtMs = Math.min(byTimeMs, bySizeMs);
    return {
      ...place,
      lossAtMs: finiteOrNull(lossAtMs),
      lossBy: lossAtMs === Infinity ? null : bySizeMs <= byTimeMs ? 'retention.bytes' : 'retention.ms',
      bytesUntilLoss: finiteOrNull(bytesUntilLoss),
    };
  });
}

function distanceOf(
  { logStartOffset, highWatermark }: LogSummary,
  offset: number,
): Pick<GroupLag, 'lagRecords' | 'lostRecords'> {
  return {
    lagRecords: Math.max(0, highWatermark - Math.max(offset, logStartOffset)),
    lostRecords: Math.max(0, logStartOffset - offset),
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
