// Limits by size that make a directory's topics fit on its disk, and what they cost at once.
import { formatBytes, formatDuration } from '../../config/units.ts';
import type { Growth } from '../disk-forecast.ts';
import { reportTopicConfig } from '../settings.ts';
import { localConfigOf, planLocalCopies } from '../tiers.ts';
import { bytesOf, type Commit, type PartitionView, sumOf, type TopicView } from '../view.ts';
import { counted, listed } from '../words.ts';
import { configure, DAY_MS, type Fix, MIB, type Scene, worstOf } from './finding.ts';

const MAX_TOPICS_CAPPED = 10;
/** A partition that would take longer than this to reach a limit is not counted as if it had. */
const HORIZON_MS = 365 * DAY_MS;
const SEGMENTS_PER_CAP = 8;

/** A topic's partitions in one directory, taken together. */
export interface TopicGrowth extends Omit<Growth, 'view'> {
  readonly topic: TopicView;
  readonly partitions: readonly Growth[];
}

interface Cap extends TopicGrowth {
  readonly retentionBytes: number;
  readonly segmentBytes: number;
}

type CommitsFor = (partition: PartitionView) => Commit[];

const reachOf = ({ sizeBytes, headroomBytes, bytesPerMs }: Omit<Growth, 'view'>): number =>
  sizeBytes + Math.min(headroomBytes, bytesPerMs * HORIZON_MS);

function capAt(growth: TopicGrowth, mebibytes: number): Cap {
  const segmentBytes = Math.max(1, Math.floor(mebibytes / SEGMENTS_PER_CAP)) * MIB;
  return {
    ...growth,
    retentionBytes: mebibytes * MIB,
    segmentBytes: Math.min(growth.topic.config.segmentBytes, segmentBytes),
  };
}

/** The limit is for each partition, however uneven they are, and the segments that exist go only as a whole. */
function peakUnder(cap: Cap, { storage }: Scene): number {
  const waitMs = storage.retentionCheckIntervalMs + cap.topic.config.fileDeleteDelayMs;
  return sumOf(cap.partitions, (growth) => {
    const largestBytes = growth.view.log.segments.reduce((most, each) => Math.max(most, each.sizeBytes), 0);
    const overshootBytes = Math.max(largestBytes, cap.segmentBytes) + growth.bytesPerMs * waitMs;
    return Math.min(reachOf(growth), cap.retentionBytes + overshootBytes);
  });
}

/** The highest limit that holds the topic within `totalBytes`, or else the lowest that there is. */
function capWithin(growth: TopicGrowth, totalBytes: number, scene: Scene): Cap {
  const highestBytes = Math.min(localConfigOf(growth.topic.config).retentionBytes, totalBytes);
  let [low, high] = [1, Math.floor(highestBytes / MIB)];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (peakUnder(capAt(growth, middle), scene) <= totalBytes) low = middle;
    else high = middle - 1;
  }
  return capAt(growth, low);
}

function commandOf({ topic: { name, config, settings }, retentionBytes, segmentBytes }: Cap, scene: Scene): string[] {
  const smaller = segmentBytes < config.segmentBytes && { 'segment.bytes': segmentBytes };
  if (config.tiering?.copies) return configure(name, { 'local.retention.bytes': retentionBytes, ...smaller });
  // Named, or the limit by size would look like the only one that is meant. A directory may not know the true time.
  const isUnnamed = reportTopicConfig('retention.ms', settings, scene.layers).source === 'default';
  const time = isUnnamed && scene.origin === 'broker' && { 'retention.ms': config.retentionMs };
  return configure(name, { 'retention.bytes': retentionBytes, ...time, ...smaller });
}

/** What the next check deletes under the caps, by the policy that the broker acts on. */
function describeCost(caps: readonly Cap[], directory: string, commitsFor: CommitsFor, { nowMs }: Scene): string {
  let freedBytes = 0;
  const unread = new Map<string, number>();
  for (const { topic, retentionBytes } of caps) {
    const { tiering } = topic.config;
    const config = tiering?.copies
      ? { ...topic.config, tiering: { ...tiering, localRetentionBytes: retentionBytes } }
      : { ...topic.config, retentionBytes };
    for (const view of topic.partitions) {
      const verdicts = planLocalCopies(view.log, config, nowMs);
      const gone = view.log.segments.filter((_, index) => verdicts[index]?.action === 'delete');
      if (view.directory === directory) freedBytes += bytesOf(gone);
      for (const { group, offset } of tiering?.copies ? [] : commitsFor(view)) {
        const records = (gone.at(-1)?.endOffset ?? 0) - Math.max(offset, view.log.logStartOffset);
        if (records > 0) unread.set(group, records + (unread.get(group) ?? 0));
      }
    }
  }
  if (freedBytes === 0 && unread.size === 0) return 'Nothing is deleted yet.';
  const losses = [...unread].map(([group, records]) => `group ${group} loses ${counted(records, 'unread record')}`);
  return `That frees ${formatBytes(freedBytes)} at the next check, and ${listed(losses) || 'no group loses an unread record'}.`;
}

function describeSpans(caps: readonly Cap[]): string[] {
  const spans = caps.flatMap(({ topic, partitions, retentionBytes }) => {
    const bytesPerMs = partitions.reduce((most, each) => Math.max(most, each.bytesPerMs), 0);
    return bytesPerMs * retentionBytes > 0 ? [`${formatDuration(retentionBytes / bytesPerMs)} of ${topic.name}`] : [];
  });
  return spans.length > 0 ? [`At today's rates, the disk then keeps about ${listed(spans, MAX_TOPICS_CAPPED)}.`] : [];
}

interface Need {
  readonly directory: string;
  /** How much the topics may grow in all. If it is negative, they must shrink. */
  readonly spareBytes: number;
  readonly commitsFor: CommitsFor;
}

const mayLose = ({ topic, partitions }: TopicGrowth): boolean =>
  topic.config.deletes && partitions.every(({ view }) => !view.log.remote?.problem);

const growthBytesOf = (growth: TopicGrowth): number => reachOf(growth) - growth.sizeBytes;

/** For the fewest topics that will do. They share room by their rates, and a shortfall by what they can give. */
function findCaps(topics: readonly TopicGrowth[], spareBytes: number, scene: Scene): Cap[] | undefined {
  const excessBytes = sumOf(topics, growthBytesOf) - spareBytes;
  const candidates = topics
    .filter(mayLose)
    .map((growth) => ({ growth, giveBytes: reachOf(growth) - peakUnder(capAt(growth, 1), scene) }))
    .filter(({ giveBytes }) => giveBytes > 0)
    .sort((a, b) => b.giveBytes - a.giveBytes)
    .slice(0, MAX_TOPICS_CAPPED);
  for (let count = 1; count <= candidates.length; count++) {
    const capped = candidates.slice(0, count);
    if (sumOf(capped, ({ giveBytes }) => giveBytes) < excessBytes) continue;
    const leftBytes = sumOf(capped, ({ growth }) => growthBytesOf(growth)) - excessBytes;
    // Rather one more topic than a few that give up their share, so that the others can grow.
    if (leftBytes < spareBytes - Math.abs(spareBytes) / 2 && count < candidates.length) continue;
    const weightOf = ({ growth, giveBytes }: (typeof capped)[number]): number =>
      leftBytes > 0 ? growth.bytesPerMs : Math.max(0, giveBytes - growthBytesOf(growth));
    const bytesPerWeight = leftBytes / (sumOf(capped, weightOf) || Infinity);
    return capped.map((each) => capWithin(each.growth, each.growth.sizeBytes + bytesPerWeight * weightOf(each), scene));
  }
  return undefined;
}

function withoutGrowth(growth: TopicGrowth): TopicGrowth {
  return { ...growth, headroomBytes: 0, partitions: growth.partitions.map((each) => ({ ...each, headroomBytes: 0 })) };
}

export function capsFor(topics: readonly TopicGrowth[], need: Need, scene: Scene): Fix[] {
  const { directory, spareBytes, commitsFor } = need;
  const fixOf = (summary: string, caps: readonly Cap[]): Fix => ({
    summary,
    effect: [describeCost(caps, directory, commitsFor, scene), ...describeSpans(caps)].join(' '),
    commands: caps.map((cap) => commandOf(cap, scene)),
    losesRecords: !caps.every(({ topic }) => topic.config.tiering?.copies),
  });
  const lasting = findCaps(topics, spareBytes, scene);
  if (lasting) return [fixOf('Limit what is kept here to what fits', lasting)];
  if (spareBytes >= 0) return [];
  const forNow = findCaps(topics.map(withoutGrowth), spareBytes, scene);
  if (forNow) return [fixOf('Make room for now, though the topics will go on growing', forNow)];

  // No limit reaches into an active segment, short of one that takes it whole.
  const enough = topics.filter((each) => mayLose(each) && !each.topic.config.tiering && each.sizeBytes >= -spareBytes);
  const victim = worstOf(enough, ({ sizeBytes }) => -sizeBytes);
  if (!victim) return [];
  const { topic, sizeBytes, partitions } = victim;
  const emptied = { ...victim, retentionBytes: 0, segmentBytes: topic.config.segmentBytes };
  const roomMebibytes = Math.floor((0.75 * (sizeBytes + spareBytes)) / partitions.length / MIB);
  const summary = `Empty ${topic.name}, since no limit frees a part of a segment, and then let it keep records again`;
  return [{ ...fixOf(summary, [emptied]), afterwards: [commandOf(capAt(victim, Math.max(1, roomMebibytes)), scene)] }];
}
