// The reports of `klamm explain`, `doctor`, `plan` and `compact`. `docs/explain.md` lists their arguments.

import type { NodeSource } from '../reports/source/source.ts';
import { visibleTo } from '../reports/source/visible.ts';
import { audit } from '../security/audit.ts';
import { badArgument, type HttpCall, positive, type Route, topicIn, whole } from './route.ts';

const DEFAULT_LIMIT = 100;
const DEFAULT_SEGMENTS_LIMIT = 200;
/** This is short enough to draw a page within a second. Counting goes on, and the next response has more. */
const DEFAULT_WAIT_MS = 400;
const MAX_WAIT_MS = 30_000;

const REPORTS = {
  async overview(source, query) {
    const { explainNode } = await import('../reports/explain/overview.ts');
    return explainNode(source, { from: whole(query, 'from'), limit: whole(query, 'limit') ?? DEFAULT_LIMIT });
  },
  async explain(source, query) {
    const { explainTopic } = await import('../reports/explain/topic.ts');
    return explainTopic(source, {
      topic: topicIn(query.get('topic')),
      partition: whole(query, 'partition'),
      set: query.getAll('set'),
      from: whole(query, 'from'),
      limit: whole(query, 'limit') ?? DEFAULT_LIMIT,
      segmentsFrom: whole(query, 'segmentsFrom'),
      segmentsLimit: whole(query, 'segmentsLimit') ?? DEFAULT_SEGMENTS_LIMIT,
      waitMs: Math.min(MAX_WAIT_MS, whole(query, 'waitMs') ?? DEFAULT_WAIT_MS),
    });
  },
  async change(source, query) {
    const { explainBrokerChange } = await import('../reports/explain/broker-change.ts');
    if (!query.has('set')) throw badArgument('set', 'a config of the broker, such as log.retention.ms=1d');
    const waitMs = Math.min(MAX_WAIT_MS, whole(query, 'waitMs') ?? DEFAULT_WAIT_MS);
    return explainBrokerChange(source, { set: query.getAll('set'), onlyLed: query.get('onlyLed') === 'true', waitMs });
  },
  async doctor(source, query) {
    const { examine } = await import('../reports/doctor/examine.ts');
    const isNarrowed = query.has('topic') || query.has('partition');
    return examine(
      source,
      isNarrowed ? { topic: topicIn(query.get('topic')), partition: whole(query, 'partition') } : undefined,
    );
  },
  async plan(source, query) {
    const { planDisk, planTopic } = await import('../reports/plan/plan.ts');
    const request = {
      messageBytes: whole(query, 'messageBytes'),
      recordsPerSecond: positive(query, 'recordsPerSecond'),
      partitions: whole(query, 'partitions', 1),
      replicationFactor: whole(query, 'replicationFactor', 1),
      batchRecords: whole(query, 'batchRecords', 1),
      compressionRatio: positive(query, 'compressionRatio'),
      keys: whole(query, 'keys', 1),
      set: query.getAll('set'),
    };
    return query.has('topic') ? planTopic(source, topicIn(query.get('topic')), request) : planDisk(request, source);
  },
} satisfies Record<string, (source: NodeSource, query: URLSearchParams) => Promise<object>>;

export type Reports = { [Name in keyof typeof REPORTS]: Awaited<ReturnType<(typeof REPORTS)[Name]>> };

/** The commands call this for a directory, so that a report takes the same arguments there as on a broker. */
export function makeReport<Name extends keyof Reports>(
  name: Name,
  source: NodeSource,
  query: URLSearchParams,
): Promise<Reports[Name]> {
  return REPORTS[name](source, query) as Promise<Reports[Name]>;
}

async function sourceFor({ broker, rights, query, signal }: HttpCall): Promise<NodeSource> {
  if (query.get('local') === 'true' || query.get('onlyLed') === 'true')
    return visibleTo(rights, (await import('../reports/source/broker.ts')).brokerSource(broker));
  return (await import('../reports/cluster/source.ts')).clusterSource(broker, { rights, signal });
}

export const REPORT_ROUTES: readonly Route[] = [
  ...Object.entries(REPORTS).map(
    ([name, make]): Route => ({
      method: 'GET',
      path: `/api/${name}`,
      needs: 'describe',
      respond: async (call) => make(await sourceFor(call), call.query),
    }),
  ),
  {
    method: 'POST',
    path: '/api/compact',
    needs: 'alter',
    async respond({ broker, actor, body: { topic, partition }, signal }) {
      if (partition !== undefined && typeof partition !== 'number') throw badArgument('partition', 'a number');
      const { compactEverywhere } = await import('../reports/compact.ts');
      const source = (await import('../reports/cluster/source.ts')).clusterSource(broker, { signal });
      const report = await compactEverywhere(broker, source, { topic: topicIn(topic), partition }, signal);
      const text = `compacted ${partition === undefined ? `the topic ${report.topic}` : `${report.topic}-${partition}`}`;
      const deed = {
        event: 'topic-compacted',
        text: report.failures.length > 0 ? `${text} in part` : text,
        fields: { topic: report.topic },
      };
      audit(broker.machine.logger, actor, report.partitions.length > 0 ? [deed] : []);
      return report;
    },
  },
];
