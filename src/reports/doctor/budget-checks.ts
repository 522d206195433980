// A budget that rejects records, or keeps less than the topics' retention says.

import { BUDGET } from '../../config/broker-config.ts';
import { formatBytes, formatDuration, formatTime } from '../../config/units.ts';
import { bytesOf, groupBy, sumOf } from '../../platform/lists.ts';
import { BUDGET_MARKS, type BudgetReason, type BudgetVerdict, trimLimitOf } from '../../storage/policy/budget.ts';
import { earliestTimeOf, type SegmentSummary } from '../../storage/policy/summary.ts';
import { type BudgetUse, budgetedLogOf, describeUse, isOver, planFor, type ViewedLog } from '../budget.ts';
import { type Growth, timeToFillMs } from '../growth.ts';
import { indexCommits } from '../lag.ts';
import type { NodeSource } from '../source/source.ts';
import { activeOf, type TopicView, waitsFor } from '../source/view.ts';
import { counted, listed } from '../words.ts';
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
  NEAR_SHARE,
  worstOf,
} from './finding.ts';
import { waitFix } from './promise-checks.ts';

/** A directory that is trimmed for its budget stays above this share of it. */
const FULL_SHARE = 0.9;
const WARNING_MS = 30 * DAY_MS;

const NEVER_TRIMMED: Partial<Record<BudgetReason, string>> = {
  'internal-topic': 'is internal',
  compacted: 'is compacted',
  'policy-does-not-delete': 'has no cleanup.policy',
  'deletion-held': 'waits for klamm release',
  'waiting-for-group': 'waits for klamm.retention.groups',
  uncommitted: 'is behind an open transaction',
  'not-uploaded': 'is not uploaded yet',
};

function raise({ path, maxBytes, usedBytes }: BudgetUse, { directories }: CheckContext): Fix {
  const { usableBytes = 0 } = directories.find((each) => each.path === path) ?? {};
  const roomBytes = Math.min(Math.max(maxBytes, usedBytes), (1 - NEAR_SHARE) * usableBytes);
  const higherBytes = Math.floor((usedBytes + roomBytes) / MIB) * MIB;
  if (higherBytes * FULL_SHARE <= maxBytes) return fix(`Enlarge the disk, and then raise ${BUDGET}`);
  return fix(
    `Raise the budget to ${formatBytes(higherBytes)}, which this disk has room for`,
    configureBrokers(BUDGET, higherBytes),
  );
}

export async function budgetTroubles(
  source: NodeSource,
  use: BudgetUse,
  { topics, growths }: { topics: readonly TopicView[]; growths: readonly Growth[] },
  context: CheckContext,
): Promise<Finding[]> {
  const own = growths.filter(({ view }) => view.directory === use.path);
  // This plan shows what goes while a quarter of the budget is written.
  const { verdicts } = planFor(
    { ...use, usedBytes: Math.max(use.usedBytes, use.maxBytes) + NEAR_SHARE * use.maxBytes },
    topics,
    context,
  );
  const rejection = rejects(use, topics, own, verdicts, context);
  const isFull = use.usedBytes >= FULL_SHARE * use.maxBytes;
  const trims = isFull ? await trimsEarly(source, use, topics, verdicts, context) : [];
  return [...(rejection ? [rejection] : []), ...trims].map((finding) => ({ ...finding, directory: use.path }));
}

function rejects(
  use: BudgetUse,
  topics: readonly TopicView[],
  growths: readonly Growth[],
  verdicts: readonly BudgetVerdict<ViewedLog>[],
  context: CheckContext,
): Finding | undefined {
  const { path, maxBytes, usedBytes, shortage } = use;
  const now = planFor(use, topics, context);
  const isRejecting =
    shortage !== null ||
    (isOver(use) && usedBytes - now.freedBytes - now.waitingBytes > BUDGET_MARKS.trimAbove * maxBytes);
  const givesWay = ({ view }: Growth): boolean =>
    view.config.tiering?.copies
      ? !view.log.remote?.problem
      : trimLimitOf(budgetedLogOf(view)) >= view.log.lastStableOffset;
  const roomBytes = maxBytes - usedBytes + bytesOf(growths.filter(givesWay));
  const fillMs = timeToFillMs(
    growths.filter((growth) => !givesWay(growth)),
    Math.max(0, roomBytes),
  );
  if (!isRejecting && fillMs > WARNING_MS) return undefined;
  const kept = [
    ...groupBy(
      verdicts.filter(({ reason }) => NEVER_TRIMMED[reason]),
      ({ log }) => log.topic,
    ),
  ]
    .map(([topic, own]) => ({
      topic,
      reason: (own[0] as BudgetVerdict).reason,
      sizeBytes: sumOf(own, ({ log }) => bytesOf(log.summary.segments)),
    }))
    .filter(({ sizeBytes }) => sizeBytes > 0)
    .sort((a, b) => b.sizeBytes - a.sizeBytes)
    .slice(0, 3);
  const dueAtMs = context.nowMs + fillMs;
  return {
    kind: 'budget-rejects',
    severity: isRejecting ? 'critical' : 'warning',
    ...(!isRejecting && { dueAtMs }),
    title: isRejecting
      ? `The budget of ${path} is used up, and records are being rejected`
      : `The budget of ${path} will reject records in ${formatDuration(fillMs)}, at ${formatTime(dueAtMs)}`,
    evidence: [
      describeUse({ ...use, shortage: null }),
      ...(shortage === null
        ? kept.map(
            ({ topic, reason, sizeBytes }) =>
              `${topic} holds ${formatBytes(sizeBytes)}, and is not trimmed, since it ${NEVER_TRIMMED[reason]}.`,
          )
        : [shortage]),
    ],
    fixes: [
      raise(use, context),
      losing(fix('Delete records or topics, or give those that are never trimmed a klamm.retention.max.ms')),
    ],
  };
}

async function trimsEarly(
  source: NodeSource,
  use: BudgetUse,
  topics: readonly TopicView[],
  verdicts: readonly BudgetVerdict<ViewedLog>[],
  context: CheckContext,
): Promise<Finding[]> {
  const commitsFor = indexCommits(await source.readCommits());
  const byTopic = groupBy(
    verdicts.filter(({ startOffset }) => startOffset > 0),
    ({ log }) => log.topic,
  );
  return topics.flatMap((topic): Finding[] => {
    const { name, config } = topic;
    const own = byTopic.get(name) ?? [];
    const promisedMs = Math.min(config.retentionMs, config.maxAgeMs);
    const keptMsOf = ({ log: { summary } }: BudgetVerdict): number =>
      context.activeUntilMs - earliestTimeOf(summary.segments[0] as SegmentSummary);
    // A log that still has its first record, or is at its own limit, has lost nothing to the budget.
    const short = own.filter(
      (each) =>
        each.log.summary.logStartOffset > 0 &&
        bytesOf(each.log.summary.segments) < config.retentionBytes &&
        keptMsOf(each) < FULL_SHARE * promisedMs,
    );
    const worst = promisedMs < Infinity ? worstOf(short, (each) => -keptMsOf(each)) : undefined;
    const unread = own.flatMap(({ log: { view }, startOffset }) =>
      commitsFor(view).flatMap(({ group, offset }) => {
        const records = startOffset - Math.max(offset, view.log.logStartOffset);
        // A group that keeps up has only the newest records left.
        return records > 1 && offset < activeOf(view.log).baseOffset && !waitsFor(config, group)
          ? { group, records }
          : [];
      }),
    );
    const near = [...groupBy(unread, ({ group }) => group)].map(
      ([group, parts]): Finding => ({
        kind: 'group-near-retention',
        severity: 'critical',
        topic: name,
        group,
        title: `Group ${group} is about to lose records of ${name} to the budget`,
        evidence: [
          describeUse(use),
          `The next ${formatBytes(NEAR_SHARE * use.maxBytes)} of writes there push out ${counted(
            sumOf(parts, ({ records }) => records),
            'record',
          )} that it has not read.`,
        ],
        fixes: [raise(use, context), ...waitFix(group, topic, 'the budget')],
      }),
    );
    if (!worst) return near;
    const keptMs = keptMsOf(worst);
    const trims: Finding = {
      kind: 'budget-trims',
      severity: 'warning',
      topic: name,
      title: `The budget keeps only ${formatDuration(keptMs)} of ${name}, whose retention is ${formatDuration(promisedMs)}`,
      evidence: [
        describeUse(use),
        `The largest topics give up their oldest records for it: ${listed([...byTopic.keys()])}.`,
      ],
      fixes: [
        raise(use, context),
        ...(config.maxAgeMs < Infinity
          ? []
          : [fix('Confirm that the budget alone is to decide', configure(name, { 'retention.ms': -1 }))]),
      ],
    };
    return [trims, ...near];
  });
}
