// ListConfigResources v0 and v1. Version 0 asks only for client metrics, of which there are none.
import { ResourceType } from '../../metadata/config-records.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ListConfigResources } from '../../protocol/messages/list-config-resources.ts';
import { serve } from '../api-handler.ts';
import { LACKING_TYPES } from '../config-resources.ts';

const KNOWN_TYPES: readonly number[] = [...Object.values(ResourceType), ...LACKING_TYPES.keys()];

export const listConfigResources = serve(ListConfigResources, ({ resourceTypes }, { version }, broker) => {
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
