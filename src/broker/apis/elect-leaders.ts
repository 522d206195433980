// ElectLeaders, versions 0 to 2. A partition's only replica is its preferred one, so no election can change anything.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ElectLeaders } from '../../protocol/messages/elect-leaders.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { describePartitions } from '../topic-description.ts';

const PREFERRED = 0;

function elect(broker: BrokerContext, name: string, indexes: readonly number[], electionType: number) {
  const topic = broker.controller.image.topics.get(name);
  const partitions = topic && describePartitions(broker, topic);
  const leaderless =
    electionType === PREFERRED ? ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE : ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE;
  return indexes.map((partitionId) => {
    const partition = partitions?.[partitionId];
    if (!partition) {
      const errorMessage = topic ? `No such partition as ${name}-${partitionId}` : `No such topic as ${name}`;
      return { partitionId, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage };
    }
    if (partition.leaderId < 0) return { partitionId, errorCode: leaderless, errorMessage: 'Its log is offline.' };
    return {
      partitionId,
      errorCode: ErrorCode.ELECTION_NOT_NEEDED,
      errorMessage: 'Leader election not needed for topic partition.',
    };
  });
}

export const electLeaders = serve(ElectLeaders, ({ topicPartitions, electionType }, _call, broker) => {
  const asked =
    topicPartitions ??
    [...broker.controller.image.topics.values()].map(({ name, partitions }) => ({
      topic: name,
      partitions: [...partitions.keys()],
    }));
  const replicaElectionResults = asked.map(({ topic, partitions }) => {
    const results = elect(broker, topic, partitions, electionType);
    // A request for all partitions hears only of those that need an election.
    const partitionResult = results.filter(
      ({ errorCode }) => topicPartitions || errorCode !== ErrorCode.ELECTION_NOT_NEEDED,
    );
    return { topic, partitionResult };
  });
  return { replicaElectionResults };
});
