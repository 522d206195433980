// CreateTopics, versions 2 to 7.

import { describeTopicConfigs } from '../../config/describe.ts';
import { type Creation, decideCreateTopics } from '../../metadata/decisions/create-topics.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { inNameOrder } from '../../platform/lists.ts';
import { CreateTopics } from '../../protocol/messages/create-topics.ts';
import { serve } from '../api-handler.ts';
import { creationRulesOn } from '../topic-creation.ts';

export const createTopics = serve(CreateTopics, async (request, _call, broker) => {
  const creations = await broker.controller
    .change((image) => decideCreateTopics(image, request, creationRulesOn(broker)))
    .catch((error): Creation[] => request.topics.map(({ name }) => ({ name, ...rejectionOf(error) })));
  return {
    topics: creations.map(({ created, ...outcome }) => ({
      ...outcome,
      topicId: created?.id,
      numPartitions: created?.partitionCount,
      replicationFactor: created?.replicationFactor,
      configs: created && describeTopicConfigs(created.settings, broker.layers).sort(inNameOrder),
    })),
  };
});
