// Groups that are so far behind that they lose records, or soon will.

import { brokerValue } from '../../config/precedence.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import type { Transaction } from '../../coordinator/transaction/transaction.ts';
import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { expiryOf } from '../../storage/policy/max-age.ts';
import {
  acrossTiers,
  earliestTimeOf,
  type LogSummary,
  newestTimeOf,
  type SegmentSummary,
} from '../../storage/policy/summary.ts';
import { type GroupLag, indexCommits, lagsIn } from '../lag.ts';
import type { NodeSource } from '../source/source.ts';
import {
  activeOf,
  type Commit,
  type OpenTransaction,
  type PartitionView,
  segmentIndexOf,
  type TopicView,
  waitsFor,
} from '../source/view.ts';
import { checkFrom } from '../timetable.ts';
import { counted, formatCount, formatMoment } from '../words.ts';
import { lackOfRoom } from './disk-checks.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  type Finding,
  fix,
  losing,
  MIB,
  MINUTE_MS,
  NEAR_SHARE,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';
import { waitFix } from './promise-checks.ts';
import { remoteReplay } from './remote-checks.ts';

/** Each lookup reads an index and a few batches. Beyond this many, a segment's own times stand in. */
const MAX_LOOKUPS = 200;

interface GroupPosition {
  view: PartitionView;
  /** This summary covers both tiers. */
  log: LogSummary;
  lag: GroupLag;
  /** This segment holds the group's next record. */
  segment: SegmentSummary;
}

/** Gives the time of the group's next record, or undefined if the group has only transaction markers left. */
type NextTime = (position: GroupPosition) => Promise<number | undefined>;

export async function laggingGroups(
  source: NodeSource,
  topics: readonly TopicView[],
  commits: readonly Commit[],
  context: CheckContext,
): Promise<Finding[]> {
  const commitsFor = indexCommits(commits);
  let lookups = 0;
  const nextTimeOf: NextTime = async ({ view, log, lag, segment }) => {
    const offset = Math.max(lag.committedOffset, log.logStartOffset);
    const timestamp = lookups++ < MAX_LOOKUPS ? await source.timestampAt(view, offset) : -1;
    if (timestamp === undefined && segment.endOffset >= view.log.highWatermark) return undefined;
    return timestamp === undefined || timestamp < 0 ? newestTimeOf(segment) : timestamp;
  };
  const findings: Finding[] = [];
  for (const topic of topics) {
    const byGroup = new Map<string, GroupPosition[]>();
    for (const view of topic.partitions) {
      const log = acrossTiers(view.log);
      for (const lag of lagsIn(view, commitsFor(view), context.nowMs)) {
        const index = segmentIndexOf(log, Math.max(lag.committedOffset, log.logStartOffset));
        const position = { view, log, lag, segment: log.segments[index] as SegmentSummary };
        if (!byGroup.get(lag.group)?.push(position)) byGroup.set(lag.group, [position]);
      }
      await source.pause(view.log.segments.length);
    }
    for (const [group, positions] of byGroup) {
      const behind = positions.filter(({ lag }) => lag.lagRecords > 0);
      const found = [
        lostRecords(group, topic, positions),
        beyondTheEnd(group, topic, positions),
        remoteReplay(group, topic, behind, context),
        await nearRetention(group, topic, behind, nextTimeOf, context),
        await nearMaxAge(group, topic, behind, nextTimeOf, context),
        await beyondTombstones(group, topic, behind, nextTimeOf, context),
      ];
      findings.push(...found.flatMap((finding) => (finding ? [{ ...finding, group, topic: topic.name }] : [])));
    }
  }
  return findings;
}

const resetCommand = (group: string, topic: string): string[] =>
  words`klamm consumer-groups --reset-offsets --group ${group} --topic ${topic} --to-earliest --execute`;

function lostRecords(group: string, topic: TopicView, positions: readonly GroupPosition[]): Finding | undefined {
  const { name, config } = topic;
  // One offset may have been the marker after its last transaction.
  const lost = positions.filter(({ lag }) => lag.lostRecords > 1);
  const worst = worstOf(lost, ({ lag }) => lag.lostRecords);
  if (!worst) return undefined;
  const target = `${name}:${lost.map(({ view }) => view.partition).join(',')}`;
  const lostCount = sumOf(lost, ({ lag }) => lag.lostRecords);
  return {
    kind: 'group-lost-records',
    severity: 'critical',
    title: `Group ${group} has lost ${counted(lostCount, 'unread record')} of ${name}`,
    evidence: [
      `It is at offset ${worst.lag.committedOffset} of ${dirNameOf(worst.view)}, which now starts at ${worst.log.logStartOffset}.`,
      worst.lag.isShareGroup
        ? 'A share group goes on from there by itself.'
        : 'Its next fetch is out of range, and with auto.offset.reset=latest it would skip all that is left too.',
      ...(waitsFor(config, group) || !config.deletes
        ? []
        : ['With the group in klamm.retention.groups, retention would have waited for it.']),
      ...alsoIn(lost),
    ],
    fixes: [
      worst.lag.isShareGroup
        ? fix('Start its consumers')
        : fix('Stop its consumers, and reset its offsets to the log start offset', resetCommand(group, target)),
    ],
  };
}

function beyondTheEnd(group: string, { name }: TopicView, positions: readonly GroupPosition[]): Finding | undefined {
  const excessOf = ({ lag, log }: GroupPosition): number => lag.committedOffset - activeOf(log).endOffset;
  // A follower may merely be behind.
  const ahead = positions.filter((position) => !position.view.isFollower && excessOf(position) > 0);
  const worst = worstOf(ahead, excessOf);
  if (!worst) return undefined;
  const target = `${name}:${ahead.map(({ view }) => view.partition).join(',')}`;
  const toEnd = words`klamm consumer-groups --reset-offsets --group ${group} --topic ${target} --to-latest --execute`;
  return {
    kind: 'group-beyond-end',
    severity: 'critical',
    title: `Group ${group} is beyond the end of ${name}`,
    evidence: [
      `It is at offset ${worst.lag.committedOffset} of ${dirNameOf(worst.view)}, which ends at ${activeOf(worst.log).endOffset}. The log was truncated or restored, or the offset was set by mistake.`,
      `A consumer that starts now goes by auto.offset.reset. One that starts after the log has grown that far skips ${counted(sumOf(ahead, excessOf), 'record')} with no error.`,
      ...alsoIn(ahead),
    ],
    fixes: [
      fix('Stop its consumers, and have them read again all that is kept', resetCommand(group, target)),
      losing(fix('If it has read all that is there, stop its consumers, and move it to the end', toEnd)),
    ],
  };
}

async function nearRetention(
  group: string,
  topic: TopicView,
  positions: readonly GroupPosition[],
  nextTimeOf: NextTime,
  { nowMs, directories }: CheckContext,
): Promise<Finding | undefined> {
  const { name, config } = topic;
  if (!config.deletes || waitsFor(config, group)) return undefined;
  const { retentionMs, retentionBytes } = config;
  const isNearByTime = ({ segment }: GroupPosition): boolean =>
    nowMs - newestTimeOf(segment) > (1 - NEAR_SHARE) * retentionMs;
  const isNearBySize = ({ lag }: GroupPosition): boolean =>
    (lag.bytesUntilLoss ?? Infinity) < NEAR_SHARE * retentionBytes;
  const near: GroupPosition[] = [];
  for (const position of positions.filter(({ lag }) => lag.lossBy !== 'klamm.retention.max.ms')) {
    // An older segment with timestamps in the future may be delaying the deletion.
    const soonMs = checkFrom(position.view, nowMs + NEAR_SHARE * retentionMs);
    const isDueSoon = isNearByTime(position) && (position.lag.lossAtMs ?? Infinity) <= soonMs;
    if ((isDueSoon || isNearBySize(position)) && (await nextTimeOf(position)) !== undefined) near.push(position);
  }
  const worst = worstOf(near, ({ lag }) => -(lag.lossAtMs ?? Number.MAX_SAFE_INTEGER));
  if (!worst) return undefined;

  const { lossAtMs, lossBy, bytesUntilLoss, committedOffset, lagRecords } = worst.lag;
  const bySize = `after ${formatBytes(bytesUntilLoss ?? 0)} more is written`;
  const isBySize = lossBy === 'retention.bytes' || !isNearByTime(worst);
  let when = bySize;
  if (lossAtMs !== null && lossAtMs <= nowMs) when = 'at the next check';
  else if (lossAtMs !== null && (lossBy === 'retention.bytes' || !isBySize)) {
    when = `in ${isBySize ? 'about ' : ''}${formatDuration(lossAtMs - nowMs)}`;
  }
  const oldestMs = near.reduce((least, { segment }) => Math.min(least, newestTimeOf(segment)), nowMs);
  const largestBytes = maxOf(near, ({ log }) => bytesOf(log.segments), retentionBytes);
  const longer = {
    ...(near.some(isNearByTime) && { 'retention.ms': roundDuration(2 * Math.max(retentionMs, nowMs - oldestMs)) }),
    ...(near.some(isNearBySize) && { 'retention.bytes': Math.ceil((2 * largestBytes) / MIB) * MIB }),
  };
  const forget = words`klamm consumer-groups --delete-offsets --group ${group} --topic ${name}`;
  return {
    kind: 'group-near-retention',
    severity: 'critical',
    ...(lossAtMs !== null && { dueAtMs: lossAtMs }),
    title: `Group ${group} starts to lose records of ${name} ${when}`,
    evidence: [
      `It is ${counted(lagRecords, 'record')} behind in ${dirNameOf(worst.view)}, at offset ${committedOffset}.`,
      isBySize || lossAtMs === null
        ? `retention.bytes (${formatBytes(retentionBytes)}) deletes that segment ${bytesUntilLoss === 0 ? 'at the next check' : bySize}.`
        : `retention.ms (${formatDuration(retentionMs)}) deletes that segment ${lossAtMs > nowMs ? `at ${formatMoment(lossAtMs, nowMs)}` : 'at the next check'}.`,
      ...alsoIn(near),
    ],
    fixes: [
      {
        ...fix('Keep the records for longer, while it catches up', configure(name, longer)),
        ...lackOfRoom(topic, directories),
      },
      ...waitFix(group, topic, 'retention'),
      losing(fix('If nothing uses the group any more, delete its offsets', forget)),
    ],
  };
}

async function nearMaxAge(
  group: string,
  topic: TopicView,
  positions: readonly GroupPosition[],
  nextTimeOf: NextTime,
  { nowMs, directories }: CheckContext,
): Promise<Finding | undefined> {
  const { name, config } = topic;
  const { maxAgeMs } = config;
  const near: (GroupPosition & { dueAtMs: number })[] = [];
  for (const position of positions) {
    const { lag, segment } = position;
    const isNear = (timeMs: number): boolean => nowMs - timeMs > (1 - NEAR_SHARE) * maxAgeMs;
    if (lag.lossBy !== 'klamm.retention.max.ms' || !isNear(earliestTimeOf(segment))) continue;
    const stampedMs = await nextTimeOf(position);
    const timeMs = Math.min(stampedMs ?? Infinity, segment.modifiedMs);
    if (stampedMs !== undefined && isNear(timeMs))
      near.push({ ...position, dueAtMs: Math.max(nowMs, expiryOf(timeMs, config)) });
  }
  const worst = worstOf(near, ({ dueAtMs }) => -dueAtMs);
  if (!worst) return undefined;
  const { view, lag, dueAtMs } = worst;
  const longer = configure(name, { 'klamm.retention.max.ms': roundDuration(2 * maxAgeMs) });
  return {
    kind: lag.isWaitedFor ? 'max-age-beats-group' : 'group-near-retention',
    severity: 'critical',
    dueAtMs,
    title: `Group ${group} starts to lose records of ${name} ${dueAtMs > nowMs ? `in ${formatDuration(dueAtMs - nowMs)}` : 'now'}`,
    evidence: [
      `It is ${counted(lag.lagRecords, 'record')} behind in ${dirNameOf(view)}, at offset ${lag.committedOffset}.`,
      `klamm.retention.max.ms (${formatDuration(maxAgeMs)}) removes that record at ${formatMoment(dueAtMs, nowMs)}${lag.isWaitedFor ? ', and wins over klamm.retention.groups' : ''}.`,
      ...alsoIn(near),
    ],
    fixes: [
      fix('Have its consumers catch up'),
      {
        ...fix('If the records may be kept for longer, raise the maximum age', longer),
        ...lackOfRoom(topic, directories),
      },
    ],
  };
}

async function beyondTombstones(
  group: string,
  topic: TopicView,
  positions: readonly GroupPosition[],
  nextTimeOf: NextTime,
  { nowMs }: CheckContext,
): Promise<Finding | undefined> {
  const { name, config } = topic;
  if (!config.compacts || waitsFor(config, group)) return undefined;
  const { deleteRetentionMs } = config;
  const late: (GroupPosition & { behindMs: number })[] = [];
  for (const position of positions) {
    // A group that has read nothing holds no value that a tombstone must take back.
    const mayBeLate = position.lag.committedOffset > 0 && nowMs - earliestTimeOf(position.segment) > deleteRetentionMs;
    const behindMs = mayBeLate ? nowMs - ((await nextTimeOf(position)) ?? nowMs) : 0;
    if (behindMs > deleteRetentionMs) late.push({ ...position, behindMs });
  }
  const worst = worstOf(late, ({ behindMs }) => behindMs);
  if (!worst) return undefined;
  const { view, lag, behindMs } = worst;
  const wasCleaned = late.some((each) => each.lag.committedOffset < (each.view.cleaner.firstDirtyOffset ?? 0));
  const longerMs = roundDuration(2 * behindMs);
  const reread = fix(
    'Stop its consumers, clear what they have built, and read the topic from the beginning',
    resetCommand(group, name),
  );
  const keep = fix(
    `Keep tombstones for ${formatDuration(longerMs)}${wasCleaned ? '. Those that the cleaner has already seen keep their delete horizon' : ''}`,
    configure(name, { 'delete.retention.ms': longerMs }),
  );
  return {
    kind: 'group-beyond-tombstones',
    severity: wasCleaned ? 'critical' : 'warning',
    title: `Group ${group} ${wasCleaned ? 'may have missed' : 'may miss'} deletions in ${name}`,
    evidence: [
      `Its next record in ${dirNameOf(view)}, at offset ${lag.committedOffset}, is ${formatDuration(behindMs)} old, and ${formatCount(lag.lagRecords)} offsets from the end.`,
      `Tombstones stay for delete.retention.ms (${formatDuration(deleteRetentionMs)}) after the cleaner first sees them. A consumer that misses one keeps the deleted value.`,
      ...alsoIn(late),
    ],
    fixes: [...(wasCleaned ? [reread, keep] : [keep, reread]), ...waitFix(group, topic, 'tombstones')],
  };
}

/** Readers are held up by then, whatever timeout a producer chose. This is Kafka's default for the longest timeout. */
const MAX_OPEN_MS = 15 * MINUTE_MS;
/** The coordinator looks for timeouts only now and then, so it gets this much longer. */
const GRACE_MS = 30_000;

interface Open {
  view: PartitionView;
  open: OpenTransaction;
}

export async function hangingTransactions(
  source: NodeSource,
  topics: readonly TopicView[],
  context: CheckContext,
): Promise<Finding[]> {
  const all = topics.flatMap(({ partitions }) =>
    partitions.flatMap((view) => view.openTransactions.map((open) => ({ view, open }))),
  );
  if (all.length === 0) return [];
  const owners = new Map((await source.readTransactions()).map((owner) => [owner[1].producerId, owner]));
  return all.flatMap((each) => {
    const owner = owners.get(each.open.producerId);
    return owner?.[1].partitions.has(dirNameOf(each.view))
      ? overdue(each, owner, context)
      : orphaned(each, source, context);
  });
}

function findingFor({ view, open }: Open, ageMs: number, cause: string, fixes: Finding['fixes']): Finding {
  const { log, config } = view;
  const held = counted(log.highWatermark - Math.max(log.logStartOffset, open.firstOffset), 'offset');
  return {
    kind: 'hanging-transaction',
    severity: 'critical',
    topic: view.topic,
    title: `A transaction has been open in ${dirNameOf(view)} for ${formatDuration(ageMs)}`,
    evidence: [
      `Producer ${open.producerId} (epoch ${open.producerEpoch}) began it at offset ${open.firstOffset}. ${cause}`,
      `read_committed consumers${config.compacts ? ' and the cleaner' : ''} stop there, ${held} short of the end.`,
    ],
    fixes,
  };
}

function overdue(
  each: Open,
  [id, { startedMs, timeoutMs }]: [string, Transaction],
  { nowMs }: CheckContext,
): Finding[] {
  const ageMs = nowMs - startedMs;
  if (ageMs <= Math.min(timeoutMs + GRACE_MS, MAX_OPEN_MS)) return [];
  const outlook =
    ageMs > timeoutMs
      ? 'has passed, so a running broker should have aborted it'
      : `leaves it open for ${formatDuration(timeoutMs - ageMs)} more`;
  const cause = `Its transactional id is "${id}", whose timeout of ${formatDuration(timeoutMs)} ${outlook}.`;
  const end = words`klamm transactions forceTerminateTransaction --transactionalId ${id}`;
  return [findingFor(each, ageMs, cause, [losing(fix('Abort it in all its partitions, and fence its producer', end))])];
}

function orphaned(each: Open, { origin, cluster, brokers }: NodeSource, { nowMs, layers }: CheckContext): Finding[] {
  const { view, open } = each;
  const ageMs = nowMs - open.lastTimestamp;
  if (ageMs <= Math.min(Number(brokerValue('transaction.max.timeout.ms', layers)) + GRACE_MS, MAX_OPEN_MS)) return [];
  const abort = words`klamm transactions abort --topic ${view.topic} --partition ${view.partition} --start-offset ${open.firstOffset}`;
  const cause =
    origin === 'broker' && (!cluster || brokers?.absent.size === 0)
      ? 'No coordinator here knows of it, so no timeout will end it.'
      : 'No coordinator here knows of it. In a cluster that may be another broker, so confirm with `klamm transactions find-hanging`.';
  return [findingFor(each, ageMs, cause, [losing(fix('Abort it', abort))])];
}
