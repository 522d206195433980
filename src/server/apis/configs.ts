// The requests that describe and change the configs of topics and brokers.

import {
  type DescribedConfig,
  describeBrokerConfigs,
  describeClusterConfigs,
  describeTopicConfigs,
} from '../../config/describe.ts';
import { invalidRequest } from '../../config/validate.ts';
import { ResourceType } from '../../metadata/records.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterConfigs } from '../../protocol/messages/alter-configs.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { IncrementalAlterConfigs } from '../../protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../protocol/messages/list-config-resources.ts';
import { serve } from '../api-handler.ts';
import {
  alterResources,
  checkTopicName,
  LACKING_TYPES,
  nodeIdOf,
  type Resource,
  rejectionFor,
  unsupportedType,
} from '../config-resources.ts';
import type { BrokerContext } from '../context.ts';

/**
 * A few bytes of request bring kilobytes of response, so only this many more resources are described than there are
 * topics.
 */
const MAX_REPEATS = 1000;

function describeResource({ resourceType, resourceName: name }: Resource, broker: BrokerContext): DescribedConfig[] {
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

/** A resource is a topic, this broker, or the cluster's defaults, whose name is empty. */
const describeConfigs = serve(DescribeConfigs, (request, _call, broker) => {
  let allowance = broker.controller.image.topics.size + MAX_REPEATS;
  const results = request.resources.map((resource) => {
    const { resourceType, resourceName } = resource;
    const keys = new Set(resource.configurationKeys);
    try {
      if (allowance === 0) throw invalidRequest('The request repeats its resources too often. Name each once.');
      const configs = describeResource(resource, broker)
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

const KNOWN_TYPES: readonly number[] = [...Object.values(ResourceType), ...LACKING_TYPES.keys()];

/** Version 0 asks only for client metrics, of which there are none. */
const listConfigResources = serve(ListConfigResources, ({ resourceTypes }, { version }, broker) => {
  if (resourceTypes.some((type) => !KNOWN_TYPES.includes(type))) return { errorCode: ErrorCode.UNSUPPORTED_VERSION };
  const wants = (type: number): boolean => version > 0 && (resourceTypes.length === 0 || resourceTypes.includes(type));
  const listed = (resourceType: number, names: Iterable<string>): { resourceType: number; resourceName: string }[] =>
    wants(resourceType) ? Array.from(names, (resourceName) => ({ resourceType, resourceName })) : [];
  return {
    configResources: [
      ...listed(
        ResourceType.broker,
        [...new Set([broker.config.nodeId, ...broker.controller.image.brokers.keys()])].map(String),
      ),
      ...listed(ResourceType.topic, broker.controller.image.topics.keys()),
    ],
  };
});

/** Replaces all the dynamic configs of each resource. */
const alterConfigs = serve(AlterConfigs, async (request, _call, broker) => ({
  responses: await alterResources(request, { replacesAll: true }, broker),
}));

/** Changes only the configs that it names. */
const incrementalAlterConfigs = serve(IncrementalAlterConfigs, async (request, _call, broker) => ({
  responses: await alterResources(request, { replacesAll: false }, broker),
}));

export const CONFIG_HANDLERS = [describeConfigs, listConfigResources, alterConfigs, incrementalAlterConfigs];
