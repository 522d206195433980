// What a change of the broker's configs would delete, in every topic: a default, a budget, or the end of a hold.

import { isDeepStrictEqual } from 'node:util';
import { BUDGET, budgetRejection } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { formatBytes } from '../../config/units.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { KlammError } from '../../platform/errors.ts';
import { groupBy, maxOf, sumOf } from '../../platform/lists.ts';
import type { BudgetPlan } from '../../storage/policy/budget.ts';
import { type BudgetUse, isOver, planFor, readBudgets, reallyFreedBy, type ViewedLog, withTrims } from '../budget.ts';
import { parseBrokerProposal, reportBrokerConfig } from '../configs.ts';
import { type NodeSource, readTopics } from '../source/source.ts';
import type { TopicView } from '../source/view.ts';
import { type ChangeReport, type Effect, effectOf, type Proposal, propose } from './change.ts';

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
  const { path, usedBytes, maxBytes } = use;
  const shortBytes = Math.max(0, usedBytes - freedBytes - waitingBytes - maxBytes);
  const sentences = [
    `${path} uses ${formatBytes(usedBytes)}, and ${isOver(use) ? `would give up ${formatBytes(freedBytes)} at once for` : 'is within'} a budget of ${formatBytes(maxBytes)}.`,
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

const hasEffect = ({ freedBytes, deletedSegments, savedBytes, uncountedBytes, startsCompacting }: Effect): boolean =>
  startsCompacting || freedBytes + deletedSegments + savedBytes + uncountedBytes > 0;

export async function explainBrokerChange(
  source: NodeSource,
  request: BrokerChangeRequest,
): Promise<BrokerChangeReport> {
  const { proposal, layers, isForBroker } = parseBrokerProposal(request.set, source.layers);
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
  const effects = withTrims(changed, plans).map(async (after, index) => {
    const { before, ...rest } = proposals[index] as Proposal;
    // A topic with its own value is beyond the reach of a default.
    if (!proposal.has(BUDGET) && isDeepStrictEqual(before.config, after.config)) return [];
    const counts = (_: unknown, place: number): boolean => !(request.onlyLed && before.partitions[place]?.isFollower);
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
