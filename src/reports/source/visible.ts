import type { Rights } from '../../security/authorizer.ts';
import type { NodeSource } from './source.ts';
import type { Commit, PartitionView } from './view.ts';

/** A report on a topic shows what Metadata and DescribeConfigs would. */
export const TO_REPORT = ['Describe', 'DescribeConfigs'] as const;

/** Whether a report on all topics may show this one. */
function mayReportOn(rights: Rights | undefined, topic: string): boolean {
  return !rights || TO_REPORT.every((operation) => rights.has(operation, 'Topic', topic));
}

/**
 * Leaves out of a report the topics, groups and transactions that the caller could not see through Kafka's protocol.
 */
export function visibleTo(rights: Rights | undefined, source: NodeSource): NodeSource {
  if (!rights) return source;
  const isVisible = ({ group, topic }: Commit): boolean =>
    rights.has('Describe', 'Group', group) && mayReportOn(rights, topic);
  const withoutHiddenGroup = (view: PartitionView): PartitionView => {
    const { groupHold } = view.log;
    if (!groupHold || !('group' in groupHold) || rights.has('Describe', 'Group', groupHold.group)) return view;
    return { ...view, log: { ...view.log, groupHold: { ...groupHold, group: '(hidden)' } } };
  };
  return {
    ...source,
    topicNames: source.topicNames.filter((topic) => mayReportOn(rights, topic)),
    readTopic: async (topic) => {
      const view = mayReportOn(rights, topic) ? await source.readTopic(topic) : undefined;
      return view?.config.retentionGroups ? { ...view, partitions: view.partitions.map(withoutHiddenGroup) } : view;
    },
    mayDescribeGroup: (group) => rights.has('Describe', 'Group', group),
    readCommits: async () => (await source.readCommits()).filter(isVisible),
    readCommitsIn: async (topic) => (await source.readCommitsIn(topic)).filter(isVisible),
    readErasures: async () =>
      (await source.readErasures()).map((erasure) => ({
        ...erasure,
        topics: erasure.topics.filter((topic) => mayReportOn(rights, topic)),
        obstacles: erasure.obstacles.filter(({ topic }) => topic === null || mayReportOn(rights, topic)),
      })),
    readGroupStates: async () =>
      new Map([...(await source.readGroupStates())].filter(([group]) => rights.has('Describe', 'Group', group))),
    readSideCopies: async (only) =>
      (await source.readSideCopies(only)).filter(({ topic }) => topic === null || mayReportOn(rights, topic)),
    readTransactions: async () =>
      (await source.readTransactions()).filter(([id]) => rights.has('Describe', 'TransactionalId', id)),
  };
}
