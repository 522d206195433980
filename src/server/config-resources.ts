import { type Alteration, alterBroker, alterTopic, checkEdits, type Edit } from '../config/alter.ts';
import { parseValue } from '../config/definition.ts';
import { listenerOf } from '../config/definitions/broker.ts';
import { resolveListeners } from '../config/listeners.ts';
import type { ConfigLayers } from '../config/precedence.ts';
import { withGeneration } from '../config/remote-marks.ts';
import { type ConfigEntry, invalidRequest } from '../config/validate.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { topicNameFault } from '../metadata/topic-names.ts';
import { messageOf } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { loadAcceptor } from '../security/tls/listener.ts';
import type { BrokerContext } from './context.ts';

export interface Resource {
  readonly resourceType: number;
  readonly resourceName: string;
}

interface AlterRequest {
  readonly resources: readonly (Resource & { readonly configs: readonly Edit[] })[];
  readonly validateOnly: boolean;
}

interface ResourceResult extends Resource {
  readonly errorCode: number;
  readonly errorMessage: string | null;
}

/** A message repeats what the client sent, and must still fit a string with a 16-bit length. */
const MAX_MESSAGE_LENGTH = 4096;

/** Kafka's other types of resource. */
export const LACKING_TYPES: ReadonlyMap<number, string> = new Map([
  [8, 'loggers'],
  [16, 'client metrics'],
  [32, 'groups'],
]);

export function unsupportedType(resourceType: number): ApiError {
  const what = LACKING_TYPES.get(resourceType);
  return invalidRequest(
    what ? `Klamm has configs for topics and brokers, but none for ${what}.` : `Unknown resource type ${resourceType}`,
  );
}

export function checkTopicName(name: string): void {
  const fault = topicNameFault(name);
  if (fault) throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, `Topic name is invalid: ${fault}`);
}

export function nodeIdOf(resourceName: string): number | undefined {
  const id = parseValue('int', resourceName);
  return id === undefined ? undefined : Number(id);
}

export function rejectionFor({ resourceType, resourceName }: Resource, error: unknown): ResourceResult {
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
  const current = image.configs(ResourceType.topic, name);
  const changes = alterTopic(current, alteration, broker.layers);
  if (image.topics.has(name)) return withGeneration(current, changes, broker.machine.clock.wallMs());
  throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `The topic '${name}' does not exist.`);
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

function brokerChanges(name: string, alteration: Alteration, { config, layers }: BrokerContext): ConfigEntry[] {
  if (name === '') return alterBroker('cluster', alteration, layers);
  const id = nodeIdOf(name);
  if (id === undefined) throw invalidRequest(`Node id must be an integer, but it is: ${name}`);
  if (id !== config.nodeId)
    throw invalidRequest(`Unexpected broker id, expected ${config.nodeId}, but received ${name}`);
  const changes = alterBroker('broker', alteration, layers);
  checkStores(changes, layers);
  return changes;
}

/** Broker `01` is broker `1`. */
function storedName({ resourceType, resourceName }: Resource): string {
  return resourceType === ResourceType.broker ? String(nodeIdOf(resourceName) ?? resourceName) : resourceName;
}

/** Each resource is changed wholly or not at all, whatever becomes of the others. */
export function alterResources(
  { resources, validateOnly }: AlterRequest,
  { replacesAll }: Pick<Alteration, 'replacesAll'>,
  broker: BrokerContext,
): Promise<ResourceResult[]> {
  const keyOf = (resource: Resource): string => `${resource.resourceType} ${storedName(resource)}`;
  const counts = new Map<string, number>();
  for (const key of resources.map(keyOf)) counts.set(key, (counts.get(key) ?? 0) + 1);

  const outcomes = broker.controller.change((image) => {
    const changesOf = (resource: AlterRequest['resources'][number]): ConfigEntry[] => {
      const { resourceType, resourceName, configs: edits } = resource;
      if (counts.get(keyOf(resource)) !== 1) throw invalidRequest('Each resource must appear at most once.');
      checkEdits(edits);
      if (resourceType === ResourceType.topic) return topicChanges(resourceName, { edits, replacesAll }, image, broker);
      if (resourceType === ResourceType.broker) return brokerChanges(resourceName, { edits, replacesAll }, broker);
      throw unsupportedType(resourceType);
    };
    const records: ReturnType<typeof configRecord>[] = [];
    const result = resources.map((resource): ResourceResult => {
      const { resourceType, resourceName } = resource;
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
  });
  return outcomes.catch((error: unknown) => resources.map((resource) => rejectionFor(resource, error)));
}
