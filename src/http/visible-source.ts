import type { NodeSource } from '../reports/view.ts';
import type { Rights } from '../security/rights.ts';
import { mayReportOn } from './access.ts';

/**
 * Leaves out of a report the topics, groups and transactions that the caller could not see through Kafka's protocol.
 */
export function visibleTo(rights: Rights | undefined, source: NodeSource): NodeSource {
  if (!rights) return source;
  return {
    ...source,
    topicNames: source.topicNames.filter((topic) => mayReportOn(rights, topic)),
    readTopic: async (topic) => (mayReportOn(rights, topic) ? source.readTopic(topic) : undefined),
    readCommits: async () =>
      (await source.readCommits()).filter(
        ({ group, topic }) => rights.has('Describe', 'Group', group) && mayReportOn(rights, topic),
      ),
    readTransactions: async () =>
      (await source.readTransactions()).filter(([id]) => rights.has('Describe', 'TransactionalId', id)),
  };
}
