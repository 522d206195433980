// Disks that fill, and the limits by size that would make their topics fit.

import { BUDGET, budgetRejection } from '../../config/broker-config.ts';
import { formatBytes, formatDuration, formatTime } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { bytesOf, groupBy, maxOf, sumOf } from '../../platform/lists.ts';
import { BUDGET_MARKS, exemptionOf } from '../../storage/policy/budget.ts';
import { reportTopicConfig } from '../configs.ts';
import { changedView, nextSweep, unreadBelow } from '../explain/change.ts';
import type { DiskForecast, Growth } from '../growth.ts';
import { indexCommits } from '../lag.ts';
import { atCheck } from '../sentences.ts';
import type { Leftovers } from '../source/shared.ts';
import type { NodeSource } from '../source/source.ts';
import { type Commit, localConfigOf, type PartitionView, type TopicView } from '../source/view.ts';
import { counted, formatShare, listed, placeOf } from '../words.ts';
import {
  type CheckContext,
  configure,
  configureBrokers,
  DAY_MS,
  type Finding,
  type Fix,
  fix,
  losing,
  MIB,
  worstOf,
} from './finding.ts';

const WARNING_MS = 30 * DAY_MS;
const CRITICAL_MS = 3 * DAY_MS;
const NEARLY_FULL_SHARE = 0.01;
/** A fix for a full disk leaves this much of it free. */
const RELIEF_SHARE = 0.04;
/** The finding mentions other files once they take this share of the disk. */
const OTHER_FILES_SHARE = 0.1;
const MAX_TOPICS_NAMED = 3;
const NO_LEFTOVERS: Leftovers = { deletedBytes: 0, unused: [] };

/** The topics that will grow most come first, and then the largest. */
function byTopic(growths: readonly Growth[], topics: readonly TopicView[]): TopicGrowth[] {
  const byName = groupBy(growths, ({ view }) => view.topic);
  return topics
    .flatMap((topic): TopicGrowth[] => {
      const partitions = byName.get(topic.name) ?? [];
      const total = (name: Exclude<keyof Growth, 'view'>): number => sumOf(partitions, (growth) => growth[name]);
      const [sizeBytes, bytesPerMs, headroomBytes] = [total('sizeBytes'), total('bytesPerMs'), total('headroomBytes')];
      return sizeBytes > 0 ? [{ topic, partitions, sizeBytes, bytesPerMs, headroomBytes }] : [];
    })
    .sort((a, b) => b.headroomBytes - a.headroomBytes || b.sizeBytes - a.sizeBytes);
}

function describeGrowth({ topic, partitions, sizeBytes, bytesPerMs, headroomBytes }: TopicGrowth): string {
  const dirtyBytes = sumOf(topic.config.compacts ? partitions : [], ({ view: { log, cleaner } }) =>
    bytesOf(log.segments.filter(({ endOffset }) => endOffset > (cleaner.firstDirtyOffset ?? 0))),
  );
  const dirty = dirtyBytes > 0 ? ` (${formatBytes(dirtyBytes)} not compacted yet)` : '';
  const holds = `${topic.name} holds ${formatBytes(sizeBytes)}${dirty}`;
  if (headroomBytes === 0) return `${holds}.`;
  const end = headroomBytes === Infinity ? 'and nothing limits it' : `up to ${formatBytes(sizeBytes + headroomBytes)}`;
  return `${holds}, and grows by ${formatBytes(bytesPerMs * DAY_MS)} a day, ${end}.`;
}

export async function diskFills(
  source: NodeSource,
  { directory, growths, budget, fillMs }: DiskForecast,
  allTopics: readonly TopicView[],
  context: CheckContext,
): Promise<Finding | undefined> {
  const { path, totalBytes, usableBytes, failure } = directory;
  const isNearlyFull = directory.isFull || usableBytes < NEARLY_FULL_SHARE * totalBytes;
  if (failure !== undefined || (fillMs > WARNING_MS && !isNearlyFull)) return undefined;
  const topics = byTopic(growths, allTopics);
  const { deletedBytes, unused } = isNearlyFull ? await source.readLeftovers(path) : NO_LEFTOVERS;
  const dueBytes = isNearlyFull ? sumOf(growths, (growth) => nextSweep(growth.view, context.nowMs).localBytes) : 0;
  const otherBytes = totalBytes - usableBytes - bytesOf(topics) - deletedBytes - bytesOf(unused);
  const delayMs = maxOf(topics, ({ topic }) => topic.config.fileDeleteDelayMs);
  const delay = `file.delete.delay.ms${delayMs > 0 ? ` (${formatDuration(delayMs)})` : ''}`;
  const interval = formatDuration(context.storage.retentionCheckIntervalMs);
  const when = (holds: boolean, line: string): string[] => (holds ? [line] : []);

  // Space that is about to be freed counts, or a second run after a fix would delete still more records.
  const isRelieved = deletedBytes + dueBytes >= NEARLY_FULL_SHARE * totalBytes;
  const spareBytes = isNearlyFull
    ? usableBytes + deletedBytes - RELIEF_SHARE * totalBytes
    : 0.8 * usableBytes - NEARLY_FULL_SHARE * totalBytes;
  const commitsFor = indexCommits(await source.readCommits());
  const neededBytes = sumOf(topics, ({ headroomBytes }) => headroomBytes) - usableBytes;
  const more = neededBytes > 0 && neededBytes < Infinity ? `, by at least ${formatBytes(neededBytes)}` : '';
  const dueAtMs = context.nowMs + fillMs;
  const wait = context.origin === 'broker' ? 'Wait' : 'Keep a broker running';
  const own = isRelieved
    ? [fix(`${wait}: ${formatBytes(deletedBytes + dueBytes)} will leave the disk with no change`)]
    : capsFor(topics, { directory: path, spareBytes, commitsFor }, context);
  const enlarge = fix(`Enlarge the disk, or clear other files from it${more}`);
  const bound = isRelieved ? [] : await budgetFix(source, path, spareBytes - deletedBytes, topics);
  const isMostlyOthers = isNearlyFull && otherBytes + bytesOf(unused) > bytesOf(topics);
  return {
    kind: 'disk-fills',
    severity: isNearlyFull || fillMs <= CRITICAL_MS ? 'critical' : 'warning',
    directory: path,
    ...(fillMs < Infinity && { dueAtMs }),
    title: directory.isFull
      ? `The disk of ${path} is full, and records are being rejected`
      : fillMs > WARNING_MS || usableBytes === 0
        ? `The disk of ${path} is ${formatShare(1 - usableBytes / totalBytes)} full`
        : `The disk of ${path} fills in ${formatDuration(fillMs)}, at ${formatTime(dueAtMs)}`,
    evidence: [
      `${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} are free, and the segments here take ${formatBytes(bytesOf(topics))}.`,
      ...topics.slice(0, MAX_TOPICS_NAMED).map(describeGrowth),
      ...when(budget !== undefined, `The disk has no room for its budget of ${formatBytes(budget?.maxBytes ?? 0)}.`),
      ...when(dueBytes > 0, `${formatBytes(dueBytes)} of the segments are due for deletion.`),
      ...when(deletedBytes > 0, `${formatBytes(deletedBytes)} more are deleted already, but still on the disk.`),
      ...when(
        bytesOf(unused) > 0,
        `${formatBytes(bytesOf(unused))} are in directories that no log reads: ${listed(unused.map((each) => each.path))}.`,
      ),
      ...when(otherBytes > OTHER_FILES_SHARE * totalBytes, `Other files on this disk take ${formatBytes(otherBytes)}.`),
      ...when(isNearlyFull, `Retention is checked every ${interval}, and deleted files stay for ${delay}.`),
      ...when(
        isNearlyFull && context.origin === 'directory',
        'A change of configs needs a running broker, and Kafka stops on a full disk. Give it some room first.',
      ),
    ],
    fixes: isMostlyOthers && !isRelieved ? [enlarge, ...own] : [...own, ...bound, enlarge],
  };
}

/** Limits by size that add up to more than the disk protect nothing. This needs no writes to tell. */
export function limitsExceedDisk(
  { directory, growths, budget }: DiskForecast,
  allTopics: readonly TopicView[],
  context: CheckContext,
): Finding | undefined {
  const { path, totalBytes, usableBytes, failure } = directory;
  const byName = groupBy(growths, ({ view }) => view.topic);
  const limited = allTopics
    .flatMap((topic) => {
      const { deletes, retentionBytes } = localConfigOf(topic.config);
      const partitions = byName.get(topic.name) ?? [];
      const growth = { topic, partitions, sizeBytes: bytesOf(partitions), bytesPerMs: 0, headroomBytes: 0 };
      const isLimited = deletes && retentionBytes < Infinity && partitions.length > 0;
      // Once a partition is well on the way to the limit, the others' sizes show how much of theirs they use.
      const largestBytes = maxOf(partitions, ({ sizeBytes }) => sizeBytes);
      const fullCount = 2 * largestBytes > retentionBytes ? growth.sizeBytes / largestBytes : partitions.length;
      return isLimited ? { ...growth, retentionBytes, limitBytes: retentionBytes * fullCount } : [];
    })
    .sort((a, b) => b.limitBytes - a.limitBytes);
  const limitBytes = sumOf(limited, (each) => each.limitBytes);
  const roomBytes = usableBytes + bytesOf(limited);
  const isBounded = budget !== undefined && budget.maxBytes - budget.usedBytes < usableBytes;
  if (failure !== undefined || isBounded || limitBytes <= roomBytes) return undefined;

  const largest = limited.slice(0, MAX_TOPICS_CAPPED);
  const largestBytes = sumOf(largest, (each) => each.limitBytes);
  // A partition exceeds its limit by up to a segment.
  const share = (0.8 * roomBytes - (limitBytes - largestBytes)) / largestBytes / (1 + 1 / SEGMENTS_PER_CAP);
  const caps = largest.map((each) => capAt(each, Math.floor((share * each.retentionBytes) / MIB)));
  const lower: Fix = {
    summary: 'Lower the limits, in proportion, to what fits',
    commands: caps.map((cap) => commandOf(cap, context)),
    losesRecords: caps.some(
      (cap) =>
        !cap.topic.config.tiering?.copies && cap.partitions.some(({ sizeBytes }) => sizeBytes > cap.retentionBytes),
    ),
  };
  const maxBytes = Math.floor((0.8 * (usableBytes + bytesOf(growths))) / BUDGET_MARKS.ceiling / MIB) * MIB;
  const layers = { ...context.layers, broker: new Map([[BUDGET, `${maxBytes}`]]) };
  const bound = fix(
    `Keep every log directory within ${formatBytes(maxBytes)}, whatever is written`,
    configureBrokers(BUDGET, maxBytes),
  );
  return {
    kind: 'retention-exceeds-disk',
    severity: 'warning',
    directory: path,
    title: `retention.bytes lets ${path} hold ${formatBytes(limitBytes)}, and its disk has room for ${formatBytes(roomBytes)}`,
    evidence: [
      ...limited.slice(0, MAX_TOPICS_NAMED).map(({ topic, partitions, retentionBytes, limitBytes: own }) => {
        return `${topic.name} may keep ${formatBytes(retentionBytes)} in each of its ${counted(partitions.length, 'partition')} here, which comes to ${formatBytes(own)}.`;
      }),
      `The limit is for each partition, which can exceed it by a segment. The disk has ${formatBytes(totalBytes)}, so it can fill before retention.bytes deletes anything.`,
    ],
    fixes: [
      ...(caps.every(({ retentionBytes }) => retentionBytes > 0) ? [lower] : []),
      ...(maxBytes > 0 && !budgetRejection(layers, growths.length) ? [losing(bound)] : []),
      fix(`Enlarge the disk, by at least ${formatBytes(limitBytes - roomBytes)}`),
    ],
  };
}

/** A budget ends the filling for good, provided that some topic may give up records. */
async function budgetFix(
  source: NodeSource,
  path: string,
  spareBytes: number,
  topics: readonly TopicGrowth[],
): Promise<Fix[]> {
  if (
    !topics.some(
      ({ topic }) =>
        topic.config.tiering ?? !exemptionOf({ isInternal: isInternalTopic(topic.name), config: topic.config }),
    )
  )
    return [];
  const { usedBytes } = await source.readUsage(path);
  const maxBytes = Math.floor((usedBytes + spareBytes) / BUDGET_MARKS.ceiling / MIB) * MIB;
  const layers = { ...source.layers, broker: new Map([[BUDGET, `${maxBytes}`]]) };
  if (
    maxBytes <= 0 ||
    budgetRejection(
      layers,
      sumOf(topics, ({ partitions }) => partitions.length),
    )
  )
    return [];
  const summary = `Keep every log directory within ${formatBytes(maxBytes)}, whatever is written`;
  const effect = `\`klamm explain --set ${BUDGET}=${maxBytes}\` shows what that deletes.`;
  return [{ ...losing(fix(summary, configureBrokers(BUDGET, maxBytes))), effect }];
}

/** Warns if the disk has no room for a fix that doubles what a topic keeps. */
export function lackOfRoom(
  { name, config, partitions, placements = [] }: TopicView,
  directories: CheckContext['directories'],
): Pick<Fix, 'effect'> {
  const replicasOf = new Map(placements.map(({ partition, replicas }) => [partition, replicas]));
  for (const { path, brokerId, usableBytes } of config.tiering ? [] : directories) {
    // A follower's replica may be in any directory of its broker.
    const isThere = (view: PartitionView): boolean =>
      view.brokerId === brokerId ? view.directory === path : !!replicasOf.get(view.partition)?.includes(brokerId ?? -1);
    const sizeBytes = sumOf(partitions.filter(isThere), ({ log }) => bytesOf(log.segments));
    if (sizeBytes > usableBytes)
      return {
        effect: `Take care: ${name} can then grow by ${formatBytes(sizeBytes)}, and ${placeOf({ path, brokerId })} has only ${formatBytes(usableBytes)} free.`,
      };
  }
  return {};
}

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

/** The limit applies to each partition, however uneven they are, and existing segments are deleted only whole. */
function peakUnder(cap: Cap, { storage }: CheckContext): number {
  const waitMs = storage.retentionCheckIntervalMs + cap.topic.config.fileDeleteDelayMs;
  return sumOf(cap.partitions, (growth) => {
    const largestBytes = maxOf(growth.view.log.segments, (each) => each.sizeBytes);
    const overshootBytes = Math.max(largestBytes, cap.segmentBytes) + growth.bytesPerMs * waitMs;
    return Math.min(reachOf(growth), cap.retentionBytes + overshootBytes);
  });
}

/** Finds the highest limit that holds the topic within `totalBytes`, or else the lowest limit possible. */
function capWithin(growth: TopicGrowth, totalBytes: number, context: CheckContext): Cap {
  const highestBytes = Math.min(localConfigOf(growth.topic.config).retentionBytes, totalBytes);
  let [low, high] = [1, Math.floor(highestBytes / MIB)];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (peakUnder(capAt(growth, middle), context) <= totalBytes) low = middle;
    else high = middle - 1;
  }
  return capAt(growth, low);
}

function commandOf(
  { topic: { name, config, settings }, retentionBytes, segmentBytes }: Cap,
  context: CheckContext,
): string[] {
  const smaller = segmentBytes < config.segmentBytes && { 'segment.bytes': segmentBytes };
  if (config.tiering?.copies) return configure(name, { 'local.retention.bytes': retentionBytes, ...smaller });
  // The fix sets retention.ms too, or the topic would seem limited by size alone. A directory may not know the value.
  const isUnnamed = reportTopicConfig('retention.ms', settings, context.layers).source === 'default';
  const time = isUnnamed && context.origin === 'broker' && { 'retention.ms': config.retentionMs };
  return configure(name, { 'retention.bytes': retentionBytes, ...time, ...smaller });
}

/** Describes what the next check deletes under the limits, by the policy that the broker acts on. */
function describeCost(
  caps: readonly Cap[],
  directory: string,
  commitsFor: CommitsFor,
  { nowMs, layers, origin }: CheckContext,
): string {
  let [freedBytes, checkAtMs] = [0, nowMs];
  const unread = new Map<string, number>();
  for (const { topic, retentionBytes } of caps) {
    const { tiering } = topic.config;
    const config = tiering?.copies
      ? { ...topic.config, tiering: { ...tiering, localRetentionBytes: retentionBytes } }
      : { ...topic.config, retentionBytes };
    for (const view of topic.partitions) {
      const sweep = nextSweep(changedView(view, config, layers, nowMs), nowMs);
      if (view.directory === directory) freedBytes += sweep.localBytes;
      checkAtMs = Math.max(checkAtMs, sweep.localCheckAtMs);
      for (const { group, offset } of commitsFor(view)) {
        const records = unreadBelow(sweep, view, offset);
        if (records > 0) unread.set(group, records + (unread.get(group) ?? 0));
      }
    }
  }
  if (freedBytes === 0 && unread.size === 0) return 'Nothing is deleted yet.';
  const losses = [...unread].map(([group, records]) => `group ${group} loses ${counted(records, 'unread record')}`);
  return `That frees ${formatBytes(freedBytes)} ${atCheck(checkAtMs, nowMs, { isLatestTime: origin === 'directory' })}, and ${listed(losses) || 'no group loses an unread record'}.`;
}

function describeSpans(caps: readonly Cap[]): string[] {
  const spans = caps.flatMap(({ topic, partitions, retentionBytes }) => {
    const bytesPerMs = maxOf(partitions, (each) => each.bytesPerMs);
    return bytesPerMs * retentionBytes > 0 ? [`${formatDuration(retentionBytes / bytesPerMs)} of ${topic.name}`] : [];
  });
  return spans.length > 0 ? [`At today's rates, the disk then keeps about ${listed(spans, MAX_TOPICS_CAPPED)}.`] : [];
}

interface Need {
  readonly directory: string;
  /** The topics may grow by this much in all. If it is negative, they must shrink. */
  readonly spareBytes: number;
  readonly commitsFor: CommitsFor;
}

const mayLose = ({ topic, partitions }: TopicGrowth): boolean =>
  topic.config.deletes &&
  (!topic.config.retentionGroups || topic.config.tiering !== undefined) &&
  partitions.every(({ view }) => !view.log.remote?.problem);

const growthBytesOf = (growth: TopicGrowth): number => reachOf(growth) - growth.sizeBytes;

/** Limits the fewest topics that will do. They share room by their rates, and a shortfall by what they can free. */
function findCaps(topics: readonly TopicGrowth[], spareBytes: number, context: CheckContext): Cap[] | undefined {
  const excessBytes = sumOf(topics, growthBytesOf) - spareBytes;
  const candidates = topics
    .filter(mayLose)
    .map((growth) => ({ growth, giveBytes: reachOf(growth) - peakUnder(capAt(growth, 1), context) }))
    .filter(({ giveBytes }) => giveBytes > 0)
    .sort((a, b) => b.giveBytes - a.giveBytes)
    .slice(0, MAX_TOPICS_CAPPED);
  for (let count = 1; count <= candidates.length; count++) {
    const capped = candidates.slice(0, count);
    if (sumOf(capped, ({ giveBytes }) => giveBytes) < excessBytes) continue;
    const leftBytes = sumOf(capped, ({ growth }) => growthBytesOf(growth)) - excessBytes;
    // One more topic is limited if these would otherwise give up their share of the room for the others to grow in.
    if (leftBytes < spareBytes - Math.abs(spareBytes) / 2 && count < candidates.length) continue;
    const weightOf = ({ growth, giveBytes }: (typeof capped)[number]): number =>
      leftBytes > 0 ? growth.bytesPerMs : Math.max(0, giveBytes - growthBytesOf(growth));
    const bytesPerWeight = leftBytes / (sumOf(capped, weightOf) || Infinity);
    return capped.map((each) =>
      capWithin(each.growth, each.growth.sizeBytes + bytesPerWeight * weightOf(each), context),
    );
  }
  return undefined;
}

function withoutGrowth(growth: TopicGrowth): TopicGrowth {
  return { ...growth, headroomBytes: 0, partitions: growth.partitions.map((each) => ({ ...each, headroomBytes: 0 })) };
}

function capsFor(topics: readonly TopicGrowth[], need: Need, context: CheckContext): Fix[] {
  const { directory, spareBytes, commitsFor } = need;
  const fixOf = (summary: string, caps: readonly Cap[]): Fix => ({
    summary,
    effect: [describeCost(caps, directory, commitsFor, context), ...describeSpans(caps)].join(' '),
    commands: caps.map((cap) => commandOf(cap, context)),
    losesRecords: !caps.every(({ topic }) => topic.config.tiering?.copies),
  });
  const lasting = findCaps(topics, spareBytes, context);
  if (lasting) return [fixOf('Limit what is kept here to what fits', lasting)];
  if (spareBytes >= 0) return [];
  const forNow = findCaps(topics.map(withoutGrowth), spareBytes, context);
  if (forNow) return [fixOf('Make room for now, though the topics will go on growing', forNow)];

  // No limit frees a part of an active segment, so the last resort is a limit that deletes it whole.
  const enough = topics.filter((each) => mayLose(each) && !each.topic.config.tiering && each.sizeBytes >= -spareBytes);
  const victim = worstOf(enough, ({ sizeBytes }) => -sizeBytes);
  if (!victim) return [];
  const { topic, sizeBytes, partitions } = victim;
  const emptied = { ...victim, retentionBytes: 0, segmentBytes: topic.config.segmentBytes };
  const roomMebibytes = Math.floor((0.75 * (sizeBytes + spareBytes)) / partitions.length / MIB);
  const summary = `Empty ${topic.name}, since no limit frees a part of a segment, and then let it keep records again`;
  return [
    { ...fixOf(summary, [emptied]), afterwards: [commandOf(capAt(victim, Math.max(1, roomMebibytes)), context)] },
  ];
}
