// The copies that share groups write to dead-letter topics can escape an erasure: it may leave out their topic, or one
// may be on its way while the order is given, and so pass for a later write.

import { TAKES_DEAD_LETTERS } from '../config/group-configs.ts';
import { messageOf } from '../platform/errors.ts';
import { DescribeConfigs } from '../protocol/messages/describe-configs.ts';
import { Metadata } from '../protocol/messages/metadata.ts';
import { Resource, valueIn } from './admin.ts';
import type { Cluster } from './cluster.ts';
import { findErasable, type Unreached, type Wanted } from './erasure.ts';

export const DEAD_LETTER_CAUSE = 'dead-letter';
const USUAL_PREFIX = 'dlq.';

/** Searches the dead-letter topics that `isPicked` names, and returns those that have or may have matching records. */
export async function findDeadLetters(
  cluster: Cluster,
  wanted: Wanted,
  isPicked: (topic: string) => boolean,
): Promise<{ topic: string; unreached: Unreached }[]> {
  const { topics } = await cluster.onAny((connection) => connection.call(Metadata, { topics: null }));
  const resources = topics.flatMap(({ name }) =>
    name && isPicked(name)
      ? { resourceType: Resource.topic, resourceName: name, configurationKeys: [TAKES_DEAD_LETTERS] }
      : [],
  );
  const { results } = await cluster.onAny((connection) => connection.call(DescribeConfigs, { resources }));
  const found: { topic: string; unreached: Unreached }[] = [];
  for (const { resourceName: topic, errorCode, configs } of results) {
    // A user who may not read a topic's configs has only its name to go by.
    if (errorCode ? !topic.startsWith(USUAL_PREFIX) : valueIn(configs, TAKES_DEAD_LETTERS) !== 'true') continue;
    const message = await findErasable(cluster, { ...wanted, topics: [topic] }, () => {}).then(
      ({ places }) =>
        places.length > 0 && `${topic} has dead letters with these keys or headers. Erase them with --topic ${topic}.`,
      (error: unknown) => `${topic} may have dead letters with these keys or headers. ${messageOf(error)}`,
    );
    if (message)
      found.push({
        topic,
        unreached: { broker: null, topic: null, partition: null, cause: DEAD_LETTER_CAUSE, message },
      });
  }
  return found;
}
