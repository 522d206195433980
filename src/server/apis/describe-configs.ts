// DescribeConfigs v1 to v4: a topic, this broker, or the cluster's defaults, whose name is empty.

import {
  type DescribedConfig,
  describeBrokerConfigs,
  describeClusterConfigs,
  describeTopicConfigs,
} from '../../config/describe.ts';
import { invalidRequest } from '../../config/validate.ts';
import { ResourceType } from '../../metadata/config-records.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { serve } from '../api-handler.ts';
import { checkTopicName, nodeIdOf, type Resource, rejectionFor, unsupportedType } from '../config-resources.ts';
import type { BrokerContext } from '../context.ts';

/** A few bytes of request bring kilobytes of answer, so only this many more are described than there are topics. */
const MAX_REPEATS = 1000;

function describe({ resourceType, resourceName: name }: Resource, broker: BrokerContext): DescribedConfig[] {
  const { controller, config, layers } = broker;
  if (resourceType === ResourceType.topic) {
    checkTopicName(name);
    if (!controller.image.topics.has(name)) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, '');
    return describeTopicConfigs(controller.image.configs(resourceType, name), layers);
  }
  if (resourceType !== ResourceType.broker) throw unsupportedType(resourceType);
  if (name === '') return describeClusterConfigs(layers);
  const id = nodeIdOf(name);
  if (id === undefined) throw invalidRequest(`Broker id must be an integer, but it is: ${name}`);
  if (id === config.nodeId) return describeBrokerConfigs(layers);
  throw invalidRequest(`Unexpected broker id, expected ${config.nodeId} or empty string, but received ${name}`);
}

export const describeConfigs = serve(DescribeConfigs, (request, _call, broker) => {
  let allowance = broker.controller.image.topics.size + MAX_REPEATS;
  const results = request.resources.map((resource) => {
    const { resourceType, resourceName } = resource;
    const keys = new Set(resource.configurationKeys);
    try {
      if (allowance === 0) throw invalidRequest('The request repeats its resources too often. Name each once.');
      const configs = describe(resource, broker)
        .filter(({ name }) => keys.size === 0 || keys.has(name))
        .map((config) => ({
          ...config,
          synonyms: request.includeSynonyms ? config.synonyms : [],
          documentation: request.includeDocumentation ? config.documentation : null,
        }));
      allowance--;
      return { resourceType, resourceName, errorMessage: '', configs };
    } catch (error) {
      return rejectionFor(resource, error);
    }
  });
  return { results };
});
