// Asks the budget's policy about the log directories that a report sees.

import { BUDGET, resolveStorageConfig } from '../config/broker-config.ts';
import type { ConfigLayers } from '../config/precedence.ts';
import { formatBytes } from '../config/units.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { sumOf } from '../platform/lists.ts';
import { pathOf, SEGMENT_KINDS } from '../storage/format/file-names.ts';
import {
  BUDGET_MARKS,
  type BudgetedLog,
  type BudgetPlan,
  type BudgetVerdict,
  planBudget,
} from '../storage/policy/budget.ts';
import { type NodeSource, readTopics } from './source/source.ts';
import { asLeader, dirOf, type PartitionView, type TopicView, type Usage } from './source/view.ts';
import { formatShare, placeOf } from './words.ts';

const MAX_ROUNDS = 5;

export interface BudgetUse extends Usage {
  /** This is set in a cluster. */
  readonly brokerId?: number | undefined;
  readonly path: string;
  readonly maxBytes: number;
}

/** Gives nothing unless the layers set a budget. */
export async function readBudgets(source: NodeSource, layers = source.layers): Promise<BudgetUse[]> {
  const { maxDirectoryBytes: maxBytes } = resolveStorageConfig(layers);
  const uses: BudgetUse[] = [];
  for (const { path, failure, brokerId } of maxBytes < Infinity ? source.readDirectories() : []) {
    if (failure === undefined)
      uses.push({ ...(brokerId !== undefined && { brokerId }), path, maxBytes, ...(await source.readUsage(path)) });
  }
  return uses;
}

export const isOver = ({ usedBytes, maxBytes }: BudgetUse): boolean => usedBytes > BUDGET_MARKS.trimAbove * maxBytes;

export type ViewedLog = BudgetedLog & { readonly view: PartitionView };

export function budgetedLogOf(view: PartitionView): ViewedLog {
  const { topic, config } = view;
  return { view, topic, isInternal: isInternalTopic(topic), summary: asLeader(view).log, config };
}

/** `topics` must be all of them, since they share the directory. */
export function planFor(
  use: BudgetUse,
  topics: readonly TopicView[],
  { layers, nowMs }: { layers: ConfigLayers; nowMs: number },
): BudgetPlan<ViewedLog> {
  const { enabled } = resolveStorageConfig(layers).cleaner;
  const views = topics.flatMap(({ partitions }) => partitions.filter(({ directory }) => directory === use.path));
  const logs = views.map((view) => ({
    ...budgetedLogOf(view),
    cleanerState: enabled && !view.cleaningFailure ? view.cleaner : undefined,
  }));
  const { maxBytes } = use;
  let plan = planBudget({ maxBytes, usedBytes: use.usedBytes, logs }, nowMs);
  // The policy estimates a segment's small files. Like a broker, this counts what has really gone, and plans again.
  for (let round = 1; round < MAX_ROUNDS && plan.excessBytes > 0; round++) {
    const leftBytes =
      use.usedBytes - sumOf(plan.verdicts, (verdict) => reallyFreedBy(verdict, use)) - plan.waitingBytes;
    if (!isOver({ ...use, usedBytes: leftBytes })) break;
    plan = planBudget({ maxBytes, usedBytes: leftBytes + plan.freedBytes + plan.waitingBytes, logs }, nowMs);
  }
  return plan;
}

/** Gives the room that a verdict's deletions make. What is due anyway, or is cut off a segment, stays an estimate. */
export function reallyFreedBy(verdict: BudgetVerdict<ViewedLog>, { bytesAt }: Usage): number {
  const { log, dueBytes, evictedBytes, trimmedBytes, cutPosition } = verdict;
  if (!bytesAt || dueBytes > 0 || cutPosition !== undefined) return dueBytes + evictedBytes + trimmedBytes;
  const limitOffset = Math.max(verdict.startOffset, verdict.evictOffset);
  const gone = log.summary.segments.filter(({ endOffset, sizeBytes }) => sizeBytes > 0 && endOffset <= limitOffset);
  const kinds = [...SEGMENT_KINDS, '.snapshot'] as const;
  return sumOf(gone, ({ baseOffset }) => sumOf(kinds, (kind) => bytesAt(pathOf(dirOf(log.view), baseOffset, kind))));
}

/** Tells each partition what the plans take of it. */
export function withTrims(topics: readonly TopicView[], plans: readonly BudgetPlan<ViewedLog>[]): TopicView[] {
  const trims = new Map(plans.flatMap(({ verdicts }) => verdicts.map(({ log, ...trim }) => [log.view, trim] as const)));
  return topics.map((topic) => ({
    ...topic,
    partitions: topic.partitions.map((view) => ({ ...view, trim: trims.get(view) })),
  }));
}

/** Gives the topic with what a budget takes of it at once. The others are read only if there is anything to take. */
export async function trimmed(
  source: NodeSource,
  topic: TopicView,
  uses: readonly BudgetUse[],
  nowMs: number,
): Promise<TopicView> {
  const over = uses.filter(isOver);
  if (over.length === 0) return topic;
  const all = (await readTopics(source)).map((each) => {
    if (each.name !== topic.name) return each;
    const given = new Map(topic.partitions.map((view) => [view.partition, view]));
    return { ...each, partitions: each.partitions.map((view) => given.get(view.partition) ?? view) };
  });
  const plans = over.map((use) => planFor(use, all, { layers: source.layers, nowMs }));
  return withTrims([topic], plans)[0] as TopicView;
}

export function describeUse({ usedBytes, maxBytes, shortage, ...place }: BudgetUse): string {
  const use = `${placeOf(place)} uses ${formatBytes(usedBytes)} (${formatShare(usedBytes / maxBytes)}) of ${BUDGET}, which is ${formatBytes(maxBytes)}.`;
  return shortage === null ? use : `${use} Records are being rejected. ${shortage}`;
}
