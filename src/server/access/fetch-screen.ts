import type { Rights } from '../../security/authorizer.ts';
import type { BrokerContext } from '../context.ts';
import { type FetchRequest, type FetchResponse, FIRST_VERSION_WITH_IDS } from '../fetch/fetch-read.ts';
import { findTopic } from '../find-partition.ts';
import { DENIED, split } from './rule.ts';

const REJECTION = { errorCode: DENIED.Topic.errorCode, highWatermark: -1, records: Buffer.alloc(0) };

/**
 * A consumer needs Read on each topic, and a follower ClusterAction. Undefined if all is allowed. Otherwise it gives
 * what is left of the request, and adds the rejections to the response to that.
 */
export function screenFetch(
  request: FetchRequest,
  rights: Rights,
  version: number,
  broker: BrokerContext,
): { request: FetchRequest; complete(response: FetchResponse): FetchResponse } | undefined {
  const isFollower = request.replicaId >= 0 || request.replicaState.replicaId >= 0;
  const [topics, denied] = split(request.topics, ({ topic, topicId }) => {
    if (isFollower) return rights.allows('ClusterAction', 'Cluster');
    // An id that no topic has gives nothing away, but a name would.
    const name = version < FIRST_VERSION_WITH_IDS ? topic : findTopic(broker, topic, topicId)?.name;
    return name === undefined || rights.allows('Read', 'Topic', name);
  });
  if (denied.length === 0) return undefined;
  const rejected = denied.map(({ topic, topicId, partitions }) => ({
    topic,
    topicId,
    partitions: partitions.map(({ partition }) => ({ partitionIndex: partition, ...REJECTION })),
  }));
  return {
    request: { ...request, topics },
    complete: (response) => ({ ...response, responses: [...(response.responses ?? []), ...rejected] }),
  };
}
