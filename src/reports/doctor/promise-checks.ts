// Klamm's own retention in trouble: groups that hold back too much, and records that should be gone.

import { EVERY_GROUP } from '../../config/retention-groups.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { bytesOf, groupBy, maxOf, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { graceMsOf, planMaxAge } from '../../storage/policy/max-age.ts';
import { acrossTiers, earliestTimeOf, type SegmentSummary } from '../../storage/policy/summary.ts';
import { withTimes } from '../explain/expiry.ts';
import { reportWaiting, type WaitingReport } from '../explain/segments.ts';
import type { NodeSource } from '../source/source.ts';
import { activeOf, type PartitionView, remoteOnlyCount, type TopicView, waitsFor } from '../source/view.ts';
import { counted, listed } from '../words.ts';
import { repairFix } from './cluster-checks.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  type Finding,
  type Fix,
  fix,
  losing,
  MINUTE_MS,
  NEAR_SHARE,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';

interface Held {
  readonly view: PartitionView;
  readonly waiting: WaitingReport;
}

/** Sets `klamm.retention.groups`. */
function waitFor(topic: string, groups: readonly string[]): string[] {
  if (groups.length === 0) return words`klamm configs --alter --topic ${topic} --delete-config klamm.retention.groups`;
  return configure(topic, { 'klamm.retention.groups': groups.length > 1 ? `[${groups.join(',')}]` : `${groups[0]}` });
}

/** `what` completes the sentence "Have ... wait for the group". A name with a comma or a star cannot be in the list. */
export function waitFix(group: string, { name, config }: TopicView, what: string): Fix[] {
  if (waitsFor(config, group) || isInternalTopic(name) || /[,*[\]]|^\s|\s$/.test(group)) return [];
  return [fix(`Have ${what} wait for the group`, waitFor(name, [...(config.retentionGroups ?? []), group]))];
}

function stopWaiting({ name, config: { retentionGroups = [] } }: TopicView, group: string): Fix {
  const forget = words`klamm consumer-groups --delete-offsets --group ${group} --topic ${name}`;
  const others = retentionGroups.filter((each) => each !== group);
  const command = retentionGroups.includes(EVERY_GROUP) ? forget : waitFor(name, others);
  return losing(fix('If nothing uses the group, stop waiting for it', command));
}

const sizeOf = (views: readonly PartitionView[]): number =>
  sumOf(views, ({ log }) => bytesOf(acrossTiers(log).segments));

export async function waitingGroups(source: NodeSource, topic: TopicView, context: CheckContext): Promise<Finding[]> {
  const held = topic.partitions.flatMap((view): Held | [] => {
    const waiting = reportWaiting(view, context.nowMs);
    return waiting && activeOf(view.log).endOffset > acrossTiers(view.log).logStartOffset ? { view, waiting } : [];
  });
  const findings: Finding[] = [];
  for (const [group, cases] of groupBy(held, ({ waiting }) => waiting.group)) {
    const isNamed = group !== null && topic.config.retentionGroups?.includes(group);
    const isAbsent = cases.every(({ waiting }) => waiting.reason === 'not-committed');
    const finding =
      (isNamed && isAbsent && (await neverCommitted(source, topic, group, cases))) ||
      holdsBack(topic, group, cases, context);
    if (finding) findings.push({ ...finding, topic: topic.name, ...(group !== null && { group }) });
  }
  return findings;
}

async function neverCommitted(
  source: NodeSource,
  topic: TopicView,
  group: string,
  cases: readonly Held[],
): Promise<Finding | undefined> {
  const readers = new Set((await source.readCommitsIn(topic)).map((commit) => commit.group));
  if (readers.has(group)) return undefined;
  const heldBytes = sumOf(cases, ({ waiting }) => waiting.heldBackBytes);
  const others = [...readers].filter((each) => !topic.config.retentionGroups?.includes(each)).sort();
  return {
    kind: 'group-never-committed',
    severity: 'warning',
    title: `${topic.name} waits for group ${group}, which has never committed in it`,
    evidence: [
      `Until it does, all ${formatBytes(sizeOf(cases.map(({ view }) => view)))} stay${heldBytes > 0 ? `, of which ${formatBytes(heldBytes)} are due for deletion` : ''}.`,
      `Check the name in klamm.retention.groups.${others.length > 0 ? ` These groups do have offsets here: ${listed(others, 8)}.` : ''}`,
    ],
    fixes: [fix('Start its consumers, and have them commit'), stopWaiting(topic, group)],
  };
}

function holdsBack(
  topic: TopicView,
  group: string | null,
  cases: readonly Held[],
  { nowMs }: CheckContext,
): Finding | undefined {
  const { name, config } = topic;
  const holding = cases.filter(({ waiting }) => waiting.heldBackBytes > 0);
  const worst = worstOf(holding, ({ waiting }) => waiting.heldBackBytes);
  const heldBytes = sumOf(holding, ({ waiting }) => waiting.heldBackBytes);
  // A group that reads on holds a little at times, which is what the config is for.
  if (
    !worst ||
    (worst.waiting.reason === 'committed' && heldBytes < NEAR_SHARE * sizeOf(holding.map(({ view }) => view)))
  )
    return undefined;
  const oldestAgeMs = maxOf(
    holding,
    ({ view }) => nowMs - earliestTimeOf(acrossTiers(view.log).segments[0] as SegmentSummary),
  );
  const ceilingMs = roundDuration(2 * Math.max(oldestAgeMs, 1000));
  const bound = losing(
    fix(
      `Wait for no longer than ${formatDuration(ceilingMs)}`,
      configure(name, { 'klamm.retention.max.ms': ceilingMs }),
    ),
  );
  const reset = words`klamm consumer-groups --reset-offsets --group ${group ?? ''} --topic ${name}:${worst.view.partition} --to-earliest --execute`;
  return {
    kind: 'group-holds-back',
    severity: 'warning',
    title:
      group === null
        ? `${name} keeps ${formatBytes(heldBytes)} past its retention, since its groups' offsets are not known`
        : `Group ${group} holds back ${formatBytes(heldBytes)} of ${name}`,
    evidence: [
      worst.waiting.why,
      config.maxAgeMs < Infinity
        ? `The topic grows until its records reach klamm.retention.max.ms (${formatDuration(config.maxAgeMs)}).`
        : 'Nothing limits the wait, so the topic grows until the disk or its budget is full.',
      ...alsoIn(holding),
    ],
    fixes:
      group === null
        ? [fix('Bring the coordinators back. Retention then goes on by itself')]
        : [
            worst.waiting.reason === 'beyond-end'
              ? fix('Stop its consumers, and reset its offset into the log', reset)
              : fix('Have its consumers catch up, and commit'),
            ...(config.maxAgeMs < Infinity ? [] : [bound]),
            stopWaiting(topic, group),
          ],
  };
}

export async function unfinishedErasures(
  source: NodeSource,
  onlyTopic: string | undefined,
  { nowMs, origin }: CheckContext,
): Promise<Finding[]> {
  return (await source.readErasures()).flatMap(({ id, orderedAtMs, topics, obstacles }): Finding | [] => {
    const isUnderWay = origin === 'broker' && obstacles.length === 0;
    if ((onlyTopic !== undefined && !topics.includes(onlyTopic)) || (isUnderWay && nowMs - orderedAtMs < MINUTE_MS))
      return [];
    const causes = [...groupBy(obstacles, ({ cause }) => cause).values()].flatMap(([first]) => first?.message ?? []);
    const state = isUnderWay
      ? 'The broker is still at work on it.'
      : 'Only a running Klamm carries it out. Kafka would serve the records.';
    const receipt = words`klamm erase --receipt ${id}`;
    return {
      kind: 'erasure-unfinished',
      severity: isUnderWay ? 'warning' : 'critical',
      title: `An erasure is not finished after ${formatDuration(nowMs - orderedAtMs)}`,
      evidence: [
        `The order ${id} may still have records ${topics.length > 0 ? `in ${listed(topics)}` : 'on this broker'}.`,
        ...(causes.length > 0 ? causes : [state]),
      ],
      fixes: [
        fix(
          `${origin === 'directory' ? 'Start Klamm on this directory, and then wait' : isUnderWay ? 'Wait' : 'Remove the cause, and then wait'} for its receipt`,
          receipt,
        ),
      ],
    };
  });
}

/** Gives the segments whose bytes should be gone, and when the first should have been. */
function overdueIn(
  { log, config, checks }: PartitionView,
  nowMs: number,
  isSure: (segment: SegmentSummary) => boolean,
) {
  const whole = acrossTiers(log);
  return planMaxAge(whole, config, nowMs).flatMap(({ firstExpiryMs, lastExpiryMs }, index) => {
    const segment = whole.segments[index] as SegmentSummary;
    const hasRecords = segment.sizeBytes > 0 && segment.oldestMs !== Infinity;
    const expiredAtMs = Math.min(isSure(segment) ? firstExpiryMs : Infinity, lastExpiryMs);
    // A running broker has the grace period for a record that arrived expired, too.
    const deadlineMs = Math.max(expiredAtMs, checks ? segment.modifiedMs : 0) + graceMsOf(config);
    return hasRecords && deadlineMs < nowMs ? [{ segment, deadlineMs, isRemote: index < remoteOnlyCount(log) }] : [];
  });
}

export async function maxAgeOverdue(
  source: NodeSource,
  topic: TopicView,
  context: CheckContext,
): Promise<Finding | undefined> {
  const { name, config } = topic;
  const { nowMs, origin } = context;
  if (config.maxAgeMs === Infinity) return undefined;
  const cases = [];
  for (const view of topic.partitions) {
    // A batch keeps its time when its records go, so only the records of a suspect segment tell.
    const suspects = overdueIn(view, nowMs, () => true).flatMap(({ segment, isRemote }) =>
      isRemote || segment.oldestMs !== undefined ? [] : segment,
    );
    const counts = await source.countRecords(view, suspects, Infinity, true);
    const timed = withTimes(
      view,
      view.log.segments.map((segment) => counts[suspects.indexOf(segment)]),
    );
    const late = overdueIn(timed, nowMs, ({ oldestMs }) => oldestMs !== undefined);
    if (late.length > 0) cases.push({ view, late, lateMs: maxOf(late, ({ deadlineMs }) => nowMs - deadlineMs) });
  }
  const worst = worstOf(cases, ({ lateMs }) => lateMs);
  if (!worst) return undefined;
  const { view, late, lateMs } = worst;
  const problem = view.log.remote?.problem;
  let [cause, remedy] = [
    "The broker's log says why, unless the config is new and the work is under way.",
    fix('Repair what the log names. The broker tries again by itself'),
  ];
  if (config.isDeletionHeld) {
    [cause, remedy] = [
      'Deletion is on hold, so they are only hidden.',
      losing(fix('End the hold', words`klamm release --execute`)),
    ];
  } else if (origin === 'directory') {
    [cause, remedy] = [
      'Only a running Klamm removes them. Kafka ignores the config.',
      losing(fix('Start Klamm on this directory')),
    ];
  } else if (view.damage.length > 0)
    [cause, remedy] = [`A damaged segment is not rewritten. ${view.damage[0]}`, repairFix(view)];
  else if (problem !== undefined)
    [cause, remedy] = [problem, fix('Repair remote storage. The broker tries again by itself')];
  return {
    kind: 'max-age-overdue',
    severity: 'critical',
    topic: name,
    title: `${name} still has records past its maximum age of ${formatDuration(config.maxAgeMs)}`,
    evidence: [
      `${dirNameOf(view)} has them in ${counted(late.length, 'segment')}, and the oldest should have been gone for ${formatDuration(lateMs)}.`,
      cause,
      ...alsoIn(cases),
    ],
    fixes: [remedy],
  };
}
