// The requests that describe and change the configs of topics, brokers and groups.

import { type Alteration, alterBroker, alterGroup, alterTopic, checkEdits, type Edit } from '../../config/alter.ts';
import { BUDGET, budgetRejection } from '../../config/broker-config.ts';
import { isKlammConfig, parseValue, splitList } from '../../config/definition.ts';
import { listenerOf } from '../../config/definitions/broker.ts';
import {
  type DescribedConfig,
  describeBrokerConfigs,
  describeClusterConfigs,
  describeGroupConfigs,
  describeTopicConfigs,
} from '../../config/describe.ts';
import { DEAD_LETTER_TOPIC } from '../../config/group-configs.ts';
import { resolveListeners } from '../../config/listeners.ts';
import { followsSource, isMirrorMark, mirroredRejection } from '../../config/mirror-marks.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import { withGeneration } from '../../config/remote-marks.ts';
import { type ConfigEntry, checkInternalTopicConfigs, invalidConfig, invalidRequest } from '../../config/validate.ts';
import type { Decide } from '../../metadata/controller.ts';
import { type ApiResult, repeated } from '../../metadata/decisions/api-result.ts';
import { hasDeadLetters } from '../../metadata/features.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { mirrorOf } from '../../metadata/mirrors.ts';
import { configRecord, ResourceType } from '../../metadata/records.ts';
import { isInternalTopic, topicNameFault } from '../../metadata/topic-names.ts';
import { messageOf } from '../../platform/errors.ts';
import { maxOf } from '../../platform/lists.ts';
import { inTurns, into, mapEach } from '../../platform/time/turns.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterConfigs } from '../../protocol/messages/alter-configs.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { IncrementalAlterConfigs } from '../../protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../protocol/messages/list-config-resources.ts';
import type { Actor } from '../../security/audit.ts';
import { loadAcceptor } from '../../security/tls/listener.ts';
import { type BrokerContext, serve } from '../context.ts';
import { alterLoggers, BROKER_LOGGER, describeLoggers } from '../logger-configs.ts';

export interface Resource {
  readonly resourceType: number;
  readonly resourceName: string;
}

interface AlterRequest {
  readonly resources: readonly (Resource & { readonly configs: readonly Edit[] })[];
  readonly validateOnly: boolean;
}

type ResourceResult = Resource & ApiResult;

/** A message repeats what the client sent, and must still fit a string with a 16-bit length. */
const MAX_MESSAGE_LENGTH = 4096;

const CLIENT_METRICS = 16;

function unsupportedType(resourceType: number): ApiError {
  return invalidRequest(
    resourceType === CLIENT_METRICS
      ? 'Klamm has configs for topics, brokers and groups, but none for client metrics.'
      : `Unknown resource type ${resourceType}`,
  );
}

function checkTopicName(name: string): void {
  const fault = topicNameFault(name);
  if (fault) throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, `Topic name is invalid: ${fault}`);
}

function nodeIdOf(resourceName: string): number | undefined {
  const id = parseValue('int', resourceName);
  return id === undefined ? undefined : Number(id);
}

function rejectionFor({ resourceType, resourceName }: Resource, error: unknown): ResourceResult {
  if (!(error instanceof ApiError)) throw error;
  const errorMessage = error.message.slice(0, MAX_MESSAGE_LENGTH);
  return { resourceType, resourceName, errorCode: error.errorCode, errorMessage };
}

function topicChanges(
  name: string,
  alteration: Alteration,
  image: MetadataImage,
  broker: BrokerContext,
): ConfigEntry[] {
  if (name === '') throw invalidRequest('Default topic resources are not allowed.');
  checkTopicName(name);
  if (isInternalTopic(name)) checkInternalTopicConfigs(name, alteration.edits);
  const current = image.configs(ResourceType.topic, name);
  const changes = alterTopic(current, alteration, broker.layers).filter((change) => !isMirrorMark(change.name));
  const mirror = mirrorOf(image, name);
  const followed = changes.find((change) => followsSource(change.name) && !isKlammConfig(change.name));
  if (mirror !== undefined && followed)
    throw new ApiError(
      ErrorCode.POLICY_VIOLATION,
      mirroredRejection(name, mirror, `${followed.name} follows its source`),
    );
  if (image.topics.has(name)) return withGeneration(current, changes, broker.machine.clock.wallMs());
  throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `The topic '${name}' does not exist.`);
}

function groupChanges(
  name: string,
  alteration: Alteration,
  image: MetadataImage,
  { layers }: BrokerContext,
): ConfigEntry[] {
  if (name === '') throw invalidRequest('Default group resources are not allowed.');
  const changes = alterGroup(image.configs(ResourceType.group, name), alteration, layers);
  const topic = changes.find((change) => change.name === DEAD_LETTER_TOPIC)?.value?.trim();
  if (!topic) return changes;
  checkTopicName(topic);
  if (hasDeadLetters(image)) return changes;
  const advice = 'Run klamm features upgrade --feature share.version=2, after which Kafka 4.3 cannot take over.';
  throw invalidConfig(`${DEAD_LETTER_TOPIC} needs the feature share.version at 2. ${advice}`);
}

/** A key store that does not open must not be configured, since it would stop the next start. */
function checkStores(changes: readonly ConfigEntry[], layers: ConfigLayers): void {
  const touched = new Set(changes.flatMap(({ name }) => listenerOf(name) ?? []));
  if (touched.size === 0) return;
  const broker = new Map(layers.broker);
  for (const { name, value } of changes) {
    if (value === null) broker.delete(name);
    else broker.set(name, value);
  }
  const secured = resolveListeners({ ...layers, broker }).filter(({ name, tls }) => tls && touched.has(name));
  const stray = changes.find(({ name, value }) => {
    const listener = listenerOf(name);
    return value !== null && listener !== undefined && !secured.some((each) => each.name === listener);
  });
  if (stray) throw invalidRequest(`${stray.name} would have no effect: no listener of that name uses TLS.`);
  try {
    for (const { name, tls } of secured) if (tls) loadAcceptor(name, tls);
  } catch (error) {
    throw invalidRequest(messageOf(error));
  }
}

/** A budget must at least hold this broker's partitions when they are empty. */
function checkBudget(changes: ConfigEntry[], { layers, storage }: BrokerContext): ConfigEntry[] {
  const value = changes.find(({ name }) => name === BUDGET)?.value;
  if (!value) return changes;
  const partitionCount = maxOf(storage.directories, ({ logs }) => logs.size);
  const rejection = budgetRejection({ ...layers, broker: new Map([[BUDGET, value]]) }, partitionCount);
  if (rejection) throw invalidRequest(rejection);
  return changes;
}

function brokerChanges(name: string, alteration: Alteration, broker: BrokerContext): ConfigEntry[] {
  const { config, layers } = broker;
  if (name === '') return checkBudget(alterBroker('cluster', alteration, layers), broker);
  const id = nodeIdOf(name);
  if (id === undefined) throw invalidRequest(`Node id must be an integer, but it is: ${name}`);
  if (id !== config.nodeId)
    throw invalidRequest(`Unexpected broker id, expected ${config.nodeId}, but received ${name}`);
  const changes = alterBroker('broker', alteration, layers);
  checkStores(changes, layers);
  return checkBudget(changes, broker);
}

/** Broker `01` is broker `1`. */
function storedName({ resourceType, resourceName }: Resource): string {
  return resourceType === ResourceType.broker ? String(nodeIdOf(resourceName) ?? resourceName) : resourceName;
}

/** Each resource is changed wholly or not at all, whatever becomes of the others. */
export async function alterResources(
  { resources, validateOnly }: AlterRequest,
  { replacesAll, actor }: Pick<Alteration, 'replacesAll'> & { actor: Actor },
  broker: BrokerContext,
): Promise<ResourceResult[]> {
  const keyOf = (resource: Resource): string => `${resource.resourceType} ${storedName(resource)}`;
  const twice = repeated(resources.map(keyOf));

  // Levels are not stored, so they can be changed while the metadata cannot, which is when they may be needed.
  const ofLoggers = new Map<Resource, ResourceResult>();
  for (const resource of replacesAll ? [] : resources.filter(({ resourceType }) => resourceType === BROKER_LOGGER)) {
    const { resourceType, resourceName } = resource;
    try {
      if (twice.has(keyOf(resource))) throw invalidRequest('Each resource must appear at most once.');
      alterLoggers(resource, { validateOnly, actor }, broker);
      ofLoggers.set(resource, { resourceType, resourceName, errorCode: ErrorCode.NONE, errorMessage: null });
    } catch (error) {
      ofLoggers.set(resource, rejectionFor(resource, error));
    }
  }
  if (ofLoggers.size === resources.length) return [...ofLoggers.values()];

  const decide: Decide<ResourceResult[]> = (image) => {
    const changesOf = (resource: AlterRequest['resources'][number]): ConfigEntry[] => {
      const { resourceType, resourceName, configs: edits } = resource;
      if (twice.has(keyOf(resource))) throw invalidRequest('Each resource must appear at most once.');
      checkEdits(edits);
      if (resourceType === ResourceType.topic) return topicChanges(resourceName, { edits, replacesAll }, image, broker);
      if (resourceType === ResourceType.broker) return brokerChanges(resourceName, { edits, replacesAll }, broker);
      if (resourceType === ResourceType.group) return groupChanges(resourceName, { edits, replacesAll }, image, broker);
      throw unsupportedType(resourceType);
    };
    const records: ReturnType<typeof configRecord>[] = [];
    const result = resources.map((resource): ResourceResult => {
      const { resourceType, resourceName } = resource;
      const done = ofLoggers.get(resource);
      if (done) return done;
      try {
        for (const { name, value } of changesOf(resource)) {
          records.push(configRecord(resourceType, storedName(resource), name, value));
        }
        return { resourceType, resourceName, errorCode: ErrorCode.NONE, errorMessage: null };
      } catch (error) {
        return rejectionFor(resource, error);
      }
    });
    return { records: validateOnly ? [] : records, result };
  };
  return broker.controller
    .changeAs(actor, decide, splitList(broker.layers.file.get('klamm.hidden.configs') ?? ''))
    .catch((error: unknown) => resources.map((resource) => ofLoggers.get(resource) ?? rejectionFor(resource, error)));
}

/**
 * A few bytes of request bring kilobytes of response, so only this many more resources are described than there are
 * topics.
 */
const MAX_REPEATS = 1000;

function describeResource(
  { resourceType, resourceName: name }: Resource,
  keys: ReadonlySet<string>,
  broker: BrokerContext,
): DescribedConfig[] {
  const { controller, config, layers } = broker;
  if (resourceType === ResourceType.topic) {
    checkTopicName(name);
    if (!controller.image.topics.has(name)) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, '');
    return describeTopicConfigs(controller.image.configs(resourceType, name), layersOfTopic(name, layers), keys);
  }
  if (resourceType === ResourceType.group) {
    if (name === '') throw invalidRequest('Group name must not be empty');
    return describeGroupConfigs(controller.image.configs(resourceType, name), layers);
  }
  if (resourceType === BROKER_LOGGER) return describeLoggers(name, broker);
  if (resourceType !== ResourceType.broker) throw unsupportedType(resourceType);
  if (name === '') return describeClusterConfigs(layers);
  const id = nodeIdOf(name);
  if (id === undefined) throw invalidRequest(`Broker id must be an integer, but it is: ${name}`);
  if (id === config.nodeId) return describeBrokerConfigs(layers);
  throw invalidRequest(`Unexpected broker id, expected ${config.nodeId} or empty string, but received ${name}`);
}

/** A resource is a topic, a group, this broker, or the cluster's defaults, whose name is empty. */
export const describeConfigs = serve(DescribeConfigs, (request, _call, broker) => {
  let allowance = broker.controller.image.topics.size + MAX_REPEATS;
  const describing = mapEach(request.resources, (resource) => {
    const { resourceType, resourceName } = resource;
    const keys = new Set(resource.configurationKeys);
    try {
      if (allowance === 0) throw invalidRequest('The request repeats its resources too often. Name each once.');
      const configs = describeResource(resource, keys, broker)
        .filter(({ name }) => keys.size === 0 || keys.has(name))
        .map((config) => ({
          // A spread here would take a third of the request's time.
          name: config.name,
          value: config.value,
          readOnly: config.readOnly,
          configSource: config.configSource,
          isSensitive: config.isSensitive,
          configType: config.configType,
          synonyms: request.includeSynonyms ? config.synonyms : [],
          documentation: request.includeDocumentation ? config.documentation : null,
        }));
      allowance--;
      return { resourceType, resourceName, errorMessage: '', configs };
    } catch (error) {
      return rejectionFor(resource, error);
    }
  });
  return inTurns(broker.machine.clock, into('results', describing));
});

const KNOWN_TYPES: readonly number[] = [...Object.values(ResourceType), BROKER_LOGGER, CLIENT_METRICS];

/** Version 0 asks only for client metrics, of which there are none. */
export const listConfigResources = serve(ListConfigResources, ({ resourceTypes }, { version }, broker) => {
  if (resourceTypes.some((type) => !KNOWN_TYPES.includes(type))) return { errorCode: ErrorCode.UNSUPPORTED_VERSION };
  const wants = (type: number): boolean => version > 0 && (resourceTypes.length === 0 || resourceTypes.includes(type));
  const listed = (resourceType: number, names: Iterable<string>): { resourceType: number; resourceName: string }[] =>
    wants(resourceType) ? Array.from(names, (resourceName) => ({ resourceType, resourceName })) : [];
  const brokerIds = [...new Set([broker.config.nodeId, ...broker.controller.image.brokers.keys()])].map(String);
  return {
    configResources: [
      ...listed(ResourceType.group, broker.controller.image.configuredNames(ResourceType.group)),
      ...listed(BROKER_LOGGER, brokerIds),
      ...listed(ResourceType.broker, brokerIds),
      ...listed(ResourceType.topic, broker.controller.image.topics.keys()),
    ],
  };
});

/** Replaces all the dynamic configs of each resource. */
export const alterConfigs = serve(AlterConfigs, async (request, actor, broker) => ({
  responses: await alterResources(request, { replacesAll: true, actor }, broker),
}));

/** Changes only the configs that it names. */
export const incrementalAlterConfigs = serve(IncrementalAlterConfigs, async (request, actor, broker) => ({
  responses: await alterResources(request, { replacesAll: false, actor }, broker),
}));
