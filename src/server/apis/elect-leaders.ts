// ElectLeaders, versions 0 to 2.
import { electPreferred, electUncleanly, NOT_NEEDED } from '../../metadata/decisions/elect-leaders.ts';
import { type Outcome, rejectionOf } from '../../metadata/decisions/outcome.ts';
import type { MetadataImage, TopicImage } from '../../metadata/image.ts';
import { lazy } from '../../platform/lazy.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ElectLeaders } from '../../protocol/messages/elect-leaders.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { describePartitions } from '../topic-description.ts';

const ElectionType = { preferred: 0, unclean: 1 } as const;

type Request = RequestOf<typeof ElectLeaders>;
type Elect = (topic: TopicImage) => (index: number) => Outcome;

function electAll({ topicPartitions }: Request, image: MetadataImage, elect: Elect) {
  const asked =
    topicPartitions ??
    [...image.topics.values()].map(({ name, partitions }) => ({ topic: name, partitions: [...partitions.keys()] }));
  // A partition that is named twice has one election.
  const outcomes = new Map<object, Outcome>();
  const replicaElectionResults = asked.map(({ topic: name, partitions }) => {
    const topic = image.topics.get(name);
    const electOne = topic && elect(topic);
    const results = partitions.map((partitionId) => {
      const partition = topic?.partitions[partitionId];
      if (!partition || !electOne) {
        const errorMessage = topic ? `No such partition as ${name}-${partitionId}` : `No such topic as ${name}`;
        return { partitionId, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage };
      }
      const outcome = outcomes.get(partition) ?? electOne(partitionId);
      outcomes.set(partition, outcome);
      return { partitionId, ...outcome };
    });
    // A request for all partitions hears only of those that need an election.
    const isWanted = ({ errorCode }: Outcome): boolean => !!topicPartitions || errorCode !== NOT_NEEDED.errorCode;
    return { topic: name, partitionResult: results.filter(isWanted) };
  });
  return { replicaElectionResults };
}

/** A partition's only replica is its preferred one, so no election can change anything. */
function onSingleNode(broker: BrokerContext, isPreferred: boolean): Elect {
  const errorCode = isPreferred ? ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE : ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE;
  return (topic) => {
    const partitions = lazy(() => describePartitions(broker, topic));
    return (index) =>
      partitions()[index]?.leaderId === -1 ? { errorCode, errorMessage: 'Its log is offline.' } : NOT_NEEDED;
  };
}

export const electLeaders = serve(ElectLeaders, (request, _call, broker) => {
  const { cluster, image } = broker.controller;
  const isPreferred = request.electionType === ElectionType.preferred;
  if (!cluster) return electAll(request, image, onSingleNode(broker, isPreferred));
  const reject = (outcome: Outcome) => ({
    errorCode: outcome.errorCode,
    ...electAll(request, image, () => () => outcome),
  });
  if (!isPreferred && request.electionType !== ElectionType.unclean) {
    return reject({
      errorCode: ErrorCode.INVALID_REQUEST,
      errorMessage: `Unknown election type ${request.electionType}`,
    });
  }
  const elect = isPreferred ? electPreferred : electUncleanly;
  return cluster
    .decide((draft) => electAll(request, image, (topic) => (index) => elect(draft, topic, index)))
    .catch((error) => reject(rejectionOf(error)));
});
