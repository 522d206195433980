// What a change of the broker's configs would delete, in every topic: a default, a budget, or the end of a hold.

import { isDeepStrictEqual } from 'node:util';
import { BUDGET, budgetRejection } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { formatBytes } from '../../config/units.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { KlammError } from '../../platform/errors.ts';
import { groupBy, maxOf, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import type { BudgetPlan } from '../../storage/policy/budget.ts';
import { type BudgetUse, isOver, planFor, readBudgets, reallyFreedBy, type ViewedLog, withTrims } from '../budget.ts';
import { budgetOf, parseBrokerProposal, reportBrokerConfig } from '../configs.ts';
import { cleansMore } from '../sentences.ts';
import { type Brokers, type NodeSource, type Question, readTopics } from '../source/source.ts';
import type { PartitionView, TopicView } from '../source/view.ts';
import { placeOf } from '../words.ts';
import {
  type ChangeReport,
  type Effect,
  effectOf,
  type Proposal,
  propose,
  sumEffects,
  unseenCaveats,
} from './change.ts';

interface BudgetOutlook extends BudgetUse {
  /** The directory would be this much over its budget, with nothing that may go. Producers are then rejected. */
  readonly shortBytes: number;
  readonly why: string;
}

export interface BrokerChangeReport extends Pick<ChangeReport, 'settings'> {
  readonly origin: NodeSource['origin'];
  readonly nowMs: number;
  /** The configs would be set for this broker alone, since it has its own value. Otherwise they are the cluster's. */
  readonly forBrokerId: number | null;
  /** Only a report on a whole cluster has this. It lacks these brokers' answers. */
  readonly absentBrokerIds?: readonly number[];
  /** Only the topics that would lose or keep anything are listed. */
  readonly topics: readonly (Effect & { readonly topic: string })[];
  readonly budgets: readonly BudgetOutlook[];
  /** A caller asks again until this is 0. */
  readonly uncountedBytes: number;
  readonly caveats: readonly string[];
}

export interface BrokerChangeRequest {
  readonly set: readonly string[];
  /** The topics' figures leave out the replicas that follow, so that the brokers' reports add up. */
  readonly onlyLed?: boolean;
  readonly waitMs?: number | undefined;
}

function outlookOf(use: BudgetUse, { verdicts, waitingBytes }: BudgetPlan<ViewedLog>): BudgetOutlook {
  const freedBytes = sumOf(verdicts, (verdict) => reallyFreedBy(verdict, use));
  const { usedBytes, maxBytes } = use;
  const shortBytes = Math.max(0, usedBytes - freedBytes - waitingBytes - maxBytes);
  const sentences = [
    `${placeOf(use)} uses ${formatBytes(usedBytes)}, and ${isOver(use) ? `would give up ${formatBytes(freedBytes)} at once for` : 'is within'} a budget of ${formatBytes(maxBytes)}.`,
    ...(waitingBytes > 0
      ? [
          `${formatBytes(waitingBytes)} more wait for an upload, a commit or the cleaner. What that does not free, the largest topics give up.`,
        ]
      : []),
    ...(shortBytes > 0
      ? [
          `It would still be ${formatBytes(shortBytes)} over, with nothing more that may go, so producers would be rejected.`,
        ]
      : []),
  ];
  return { ...use, shortage: null, shortBytes, why: sentences.join(' ') };
}

const hasEffect = (effect: Effect): boolean =>
  cleansMore(effect) || effect.freedBytes + effect.deletedSegments + effect.savedBytes + effect.uncountedBytes > 0;

/** What one broker is told of a change that another previews for the whole cluster. */
interface SharedChange extends BrokerChangeRequest {
  readonly askerId?: number;
  readonly forBrokerId?: number | null;
  /** This names the broker that reports on each partition. */
  readonly speakers?: ReadonlyMap<string, number | undefined>;
  /** Followers that are over their budgets would have each partition's start moved this far. */
  readonly startOffsets?: ReadonlyMap<string, number>;
}

export function explainBrokerChange(source: NodeSource, request: BrokerChangeRequest): Promise<BrokerChangeReport> {
  return source.brokers ? previewAcross(source, source.brokers, request) : previewHere(source, request);
}

const TRIMS: Question<SharedChange, (readonly [partition: string, startOffset: number])[]> = {
  name: 'trims',
  answer: async ({ source }, request) =>
    (await planChange(source, request)).plans.flatMap(({ verdicts }) =>
      verdicts.map(({ log, startOffset }) => [dirNameOf(log.view), startOffset] as const),
    ),
};
const CHANGE_SHARE: Question<SharedChange, BrokerChangeReport> = {
  name: 'change-share',
  answer: ({ source }, request) => previewHere(source, request),
};
export const CHANGE_QUESTIONS = [TRIMS, CHANGE_SHARE];

async function previewAcross(
  source: NodeSource,
  brokers: Brokers,
  request: BrokerChangeRequest,
): Promise<BrokerChangeReport> {
  const { layers, isForBroker } = parseBrokerProposal(request.set, source.layers);
  const shared = { ...request, askerId: source.nodeId, forBrokerId: isForBroker ? source.nodeId : null };
  const topics = await readTopics(source);
  const speakers = new Map(
    topics.flatMap(({ partitions }) => partitions.map((view) => [dirNameOf(view), view.brokerId])),
  );
  const startOffsets = new Map<string, number>();
  if ([layers, ...(layers.peers?.values() ?? [])].some((each) => budgetOf(each) !== undefined)) {
    for (const [name, offset] of (await brokers.askAll(TRIMS, shared)).flatMap(({ answer }) => answer))
      startOffsets.set(name, Math.max(offset, startOffsets.get(name) ?? 0));
  }
  const answers = await brokers.askAll(CHANGE_SHARE, { ...shared, speakers, startOffsets });
  const reports = answers.map(({ answer }) => answer);
  const effects = groupBy(
    reports.flatMap((report) => report.topics),
    ({ topic }) => topic,
  );
  const unseen = [
    ...topics.flatMap(({ name: topic, offline }) => offline.map(({ partition }) => dirNameOf({ topic, partition }))),
    ...[...speakers].flatMap(([name, id]) => (answers.some(({ brokerId }) => brokerId === id) ? [] : name)),
  ];
  return {
    ...(answers.find(({ brokerId }) => brokerId === source.nodeId)?.answer as BrokerChangeReport),
    absentBrokerIds: [...brokers.absent.keys()],
    topics: [...effects.keys()].sort().map((topic) => ({ topic, ...sumEffects(effects.get(topic) ?? []) })),
    budgets: reports.flatMap(({ budgets }) => budgets),
    uncountedBytes: sumOf(reports, ({ uncountedBytes }) => uncountedBytes),
    caveats: [...source.caveats, ...unseenCaveats(unseen)],
  };
}

async function planChange(source: NodeSource, { set, askerId = source.nodeId, forBrokerId }: SharedChange) {
  const target = askerId === source.nodeId ? undefined : (forBrokerId ?? 'cluster');
  const { proposal, layers, isForBroker } = parseBrokerProposal(set, source.layers, target);
  const topics = await readTopics(source);
  const byDirectory = groupBy(
    topics.flatMap(({ partitions }) => partitions),
    ({ directory }) => directory,
  );
  const tooSmall =
    proposal.has(BUDGET) &&
    budgetRejection(
      layers,
      maxOf([...byDirectory.values()], ({ length }) => length),
    );
  if (tooSmall) throw new KlammError('KLAMM_BAD_SETTING', tooSmall);
  const uses = await readBudgets(source, layers);
  const nowMs = source.nowMs();
  const proposals: Proposal[] = [];
  for (const topic of topics) {
    const { tiering, ...untiered } = resolveLogConfig(topic.settings, layersOfTopic(topic.name, layers));
    // A directory shows a tiered topic as tiered only if it has its catalog.
    const config = tiering && topic.config.tiering ? { ...untiered, tiering } : untiered;
    proposals.push(await propose({ ...source, layers }, topic, config, nowMs));
  }
  const changed = proposals.map(({ after }) => after);
  const plans = uses.map((use) => planFor(use, changed, { layers, nowMs }));
  return { proposal, layers, isForBroker, uses, nowMs, proposals, plans, changed: withTrims(changed, plans) };
}

const NO_TRIM = { dueBytes: 0, evictOffset: 0, uploadOffset: 0, cutPosition: undefined };

async function previewHere(source: NodeSource, request: SharedChange): Promise<BrokerChangeReport> {
  const { proposal, layers, isForBroker, uses, nowMs, proposals, plans, changed } = await planChange(source, request);
  const { speakers, startOffsets, onlyLed } = request;
  const isOwn = (view: PartitionView): boolean =>
    speakers ? speakers.get(dirNameOf(view)) === source.nodeId : !(onlyLed && view.isFollower);
  const forFollowers = (view: PartitionView): PartitionView => {
    const startOffset = startOffsets?.get(dirNameOf(view)) ?? 0;
    return startOffset > (view.trim?.startOffset ?? 0)
      ? { ...view, trim: { ...NO_TRIM, ...view.trim, startOffset } }
      : view;
  };
  const effects = changed.map(async (planned, index) => {
    const after = { ...planned, partitions: planned.partitions.map(forFollowers) };
    const { before, ...rest } = proposals[index] as Proposal;
    // A topic with its own value is beyond the reach of a default.
    if (!proposal.has(BUDGET) && isDeepStrictEqual(before.config, after.config)) return [];
    const counts = (_: unknown, place: number): boolean => isOwn(before.partitions[place] as PartitionView);
    const only = (topic: TopicView): TopicView => ({ ...topic, partitions: topic.partitions.filter(counts) });
    const effect = await effectOf(
      source,
      { ...rest, before: only(before), after: only(after) },
      request.waitMs ?? Infinity,
    );
    return { topic: after.name, ...effect };
  });
  const affected = (await Promise.all(effects)).flat().filter(hasEffect);
  return {
    origin: source.origin,
    nowMs,
    forBrokerId: isForBroker ? source.nodeId : null,
    settings: [...proposal.keys()].map((name) => ({
      before: reportBrokerConfig(name, source.layers),
      after: { ...reportBrokerConfig(name, layers), source: 'proposed' },
    })),
    topics: affected,
    budgets: uses.map((use, index) => outlookOf(use, plans[index] as BudgetPlan<ViewedLog>)),
    uncountedBytes: sumOf(affected, ({ uncountedBytes }) => uncountedBytes),
    caveats: [...source.caveats],
  };
}
