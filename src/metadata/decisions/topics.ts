import { mirroredRejection } from '../../config/mirror-marks.ts';
import { checkInternalTopicConfigs } from '../../config/validate.ts';
import { lazy } from '../../platform/lazy.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { CreatePartitions } from '../../protocol/messages/create-partitions.ts';
import type { CreateTopics } from '../../protocol/messages/create-topics.ts';
import type { ChargeMutations } from '../../security/quotas.ts';
import { changeTooLarge, type Decision } from '../controller.ts';
import type { MetadataImage, TopicImage } from '../image.ts';
import { METADATA_TOPIC } from '../local/metadata-dir.ts';
import { mirrorOf } from '../mirrors.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../records.ts';
import { collisionKey, isInternalTopic, topicNameFault } from '../topic-names.ts';
import { type ApiResult, failure, invalid, rejectionOf, repeated, SUCCESS } from './api-result.ts';
import {
  badAssignment,
  checkNewAssignment,
  chooseReplicas,
  MAX_RECORDS_PER_REQUEST,
  newPartitions,
  type Placement,
} from './placement.ts';

export type NewTopic = RequestOf<typeof CreateTopics>['topics'][number];

interface ChargedPlacement extends Placement {
  charge?: ChargeMutations | undefined;
}

export interface CreationRules extends ChargedPlacement {
  defaultPartitions: number;
  defaultReplicationFactor: number;
  /** The name of the broker config that gives the default replication factor. */
  factorConfig?: string;
  newTopicId(): Uuid;
  /** Gives the configs to store, or throws an ApiError. */
  validateConfigs(entries: NewTopic['configs']): ReadonlyMap<string, string>;
}

export interface Creation extends ApiResult {
  name: string;
  created?: { id: Uuid; partitionCount: number; replicationFactor: number; settings: ReadonlyMap<string, string> };
}

export const USE_DEFAULT = -1;
const DUPLICATE_NAME = invalid('Duplicate topic name.');

/** Each topic succeeds or fails alone. A request that is too large as a whole throws an ApiError. */
export function decideCreateTopics(
  image: MetadataImage,
  request: { topics: readonly NewTopic[]; validateOnly: boolean },
  rules: CreationRules,
): Decision<Creation[]> {
  const rejected = new Map<string, ApiResult>();
  for (const name of repeated(request.topics.map((topic) => topic.name))) rejected.set(name, DUPLICATE_NAME);
  if (request.topics.some(({ name }) => name === METADATA_TOPIC))
    rejected.set(METADATA_TOPIC, invalid(`Creation of internal topic ${METADATA_TOPIC} is prohibited.`));
  const topics = request.topics.filter(({ name }) => !rejected.has(name));
  if (topics.reduce((sum, topic) => sum + Math.max(0, partitionCountOf(topic, rules)), 0) > MAX_RECORDS_PER_REQUEST) {
    throw new ApiError(ErrorCode.POLICY_VIOLATION, 'Excessively large number of partitions per request.');
  }

  const takenNames = lazy(() => new Map([...image.topics.keys()].map((name) => [collisionKey(name), name])));
  const records: MetadataRecord[] = [];
  const result = topics.map((topic): Creation => {
    const { name } = topic;
    try {
      checkName(name, image, takenNames);
      if (isInternalTopic(name)) checkInternalTopicConfigs(name, topic.configs);
      const settings = rules.validateConfigs(topic.configs);
      const replicas = topic.assignments.length > 0 ? assignedReplicas(topic, rules) : chosenReplicas(topic, rules);
      rules.charge?.(name, replicas.length);
      const id = rules.newTopicId();
      records.push(
        { type: 'Topic', name, topicId: id },
        ...[...settings].map(([key, value]) => configRecord(ResourceType.topic, name, key, value)),
        ...newPartitions(id, 0, replicas, rules),
      );
      const shape = { partitionCount: replicas.length, replicationFactor: replicas[0]?.length ?? 0 };
      return { name, ...SUCCESS, created: { id, ...shape, settings } };
    } catch (error) {
      return { name, ...rejectionOf(error) };
    }
  });
  if (records.length > MAX_RECORDS_PER_REQUEST) throw changeTooLarge();
  for (const [name, rejection] of rejected) result.push({ name, ...rejection });
  return { records: request.validateOnly ? [] : records, result };
}

function partitionCountOf({ assignments, numPartitions }: NewTopic, rules: CreationRules): number {
  if (assignments.length > 0) return assignments.length;
  return numPartitions === USE_DEFAULT ? rules.defaultPartitions : numPartitions;
}

function checkName(name: string, image: MetadataImage, takenNames: () => ReadonlyMap<string, string>): void {
  const fault = topicNameFault(name);
  if (fault) throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, `Topic name is invalid: ${fault}`);
  if (image.topics.has(name)) throw new ApiError(ErrorCode.TOPIC_ALREADY_EXISTS, `Topic '${name}' already exists.`);
  const rival = /[._]/.test(name) ? takenNames().get(collisionKey(name)) : undefined;
  if (rival === undefined) return;
  throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, `Topic '${name}' collides with existing topic: ${rival}`);
}

function assignedReplicas(
  { assignments, numPartitions, replicationFactor }: NewTopic,
  placement: Placement,
): number[][] {
  if (replicationFactor !== USE_DEFAULT || numPartitions !== USE_DEFAULT) {
    const field = replicationFactor === USE_DEFAULT ? 'numPartitions' : 'replication factor';
    const message = `A manual partition assignment was specified, but ${field} was not set to -1.`;
    throw new ApiError(ErrorCode.INVALID_REQUEST, message);
  }
  const seen = new Set<number>();
  for (const { partitionIndex, brokerIds } of assignments) {
    if (seen.has(partitionIndex)) {
      throw badAssignment(`Found multiple manual partition assignments for partition ${partitionIndex}`);
    }
    seen.add(partitionIndex);
    checkNewAssignment(brokerIds, assignments[0]?.brokerIds.length ?? 0, placement);
  }
  if (assignments.some((_, index) => !seen.has(index))) {
    throw badAssignment('partitions should be a consecutive 0-based integer sequence');
  }
  return assignments.toSorted((a, b) => a.partitionIndex - b.partitionIndex).map(({ brokerIds }) => brokerIds);
}

function chosenReplicas(topic: NewTopic, rules: CreationRules): number[][] {
  const { numPartitions, replicationFactor } = topic;
  if (replicationFactor <= 0 && replicationFactor !== USE_DEFAULT) {
    const message = 'Replication factor must be larger than 0, or -1 to use the default value.';
    throw new ApiError(ErrorCode.INVALID_REPLICATION_FACTOR, message);
  }
  if (numPartitions <= 0 && numPartitions !== USE_DEFAULT) {
    throw new ApiError(ErrorCode.INVALID_PARTITIONS, 'Number of partitions was set to an invalid non-positive value.');
  }
  const count = partitionCountOf(topic, rules);
  if (replicationFactor !== USE_DEFAULT) return chooseReplicas(count, replicationFactor, rules);
  return chooseReplicas(count, rules.defaultReplicationFactor, rules, rules.factorConfig);
}

type Growth = RequestOf<typeof CreatePartitions>['topics'][number];

/** Each topic succeeds or fails alone. A request that is too large as a whole throws an ApiError. */
export function decideCreatePartitions(
  image: MetadataImage,
  request: { topics: readonly Growth[]; validateOnly: boolean },
  placement: ChargedPlacement,
  byMirror?: string,
): Decision<(ApiResult & { name: string })[]> {
  const duplicates = repeated(request.topics.map(({ name }) => name));
  const result = [...duplicates].map((name) => ({ name, ...DUPLICATE_NAME }));
  const records: MetadataRecord[] = [];
  for (const growth of request.topics.filter(({ name }) => !duplicates.has(name))) {
    const { name } = growth;
    const topic = image.topics.get(name);
    try {
      const mirror = mirrorOf(image, name);
      if (mirror !== undefined && mirror !== byMirror)
        throw new ApiError(
          ErrorCode.POLICY_VIOLATION,
          mirroredRejection(name, mirror, 'it grows only with its source'),
        );
      if (topic) records.push(...grow(topic, growth, placement));
      result.push({ name, ...SUCCESS, errorCode: topic ? ErrorCode.NONE : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
    } catch (error) {
      result.push({ name, ...rejectionOf(error) });
    }
    if (records.length > MAX_RECORDS_PER_REQUEST) throw changeTooLarge();
  }
  return { records: request.validateOnly ? [] : records, result };
}

function grow(topic: TopicImage, { count, assignments }: Growth, placement: ChargedPlacement): MetadataRecord[] {
  if (isInternalTopic(topic.name)) {
    const message = `${topic.name} cannot grow: its partition count decides where each id's records are.`;
    throw new ApiError(ErrorCode.INVALID_REQUEST, message);
  }
  const present = topic.partitions.length;
  const added = count - present;
  if (added === 0) throw new ApiError(ErrorCode.INVALID_PARTITIONS, `Topic already has ${present} partition(s).`);
  if (added < 0) {
    const message = `The topic ${topic.name} currently has ${present} partition(s); ${count} would not be an increase.`;
    throw new ApiError(ErrorCode.INVALID_PARTITIONS, message);
  }
  if (assignments && assignments.length !== added) {
    throw badAssignment(
      `Attempted to add ${added} additional partition(s), but only ${assignments.length} assignment(s) were specified.`,
    );
  }
  if (added > MAX_RECORDS_PER_REQUEST) {
    throw new ApiError(ErrorCode.POLICY_VIOLATION, 'Excessively large number of additional partitions per request.');
  }
  const [first] = topic.partitions;
  const factor = first ? first.replicas.length - (first.removing?.length ?? 0) : 1;
  for (const { brokerIds } of assignments ?? []) checkNewAssignment(brokerIds, factor, placement);
  const replicas = assignments?.map(({ brokerIds }) => brokerIds) ?? chooseReplicas(added, factor, placement);
  placement.charge?.(topic.name, added);
  return newPartitions(topic.id, present, replicas, placement);
}

/** A topic is named by its name or its id. The other is then null, or the zero id. */
export interface TopicReference {
  name: string | null;
  topicId: Uuid;
}

const UNKNOWN_NAME = failure(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, 'This server does not host this topic-partition.');
const UNKNOWN_ID = failure(ErrorCode.UNKNOWN_TOPIC_ID, 'This server does not host this topic ID.');

/** A topic that is named twice, in whatever way, gets one error and is not deleted. */
export function decideDeleteTopics(
  image: MetadataImage,
  references: readonly TopicReference[],
  charge?: ChargeMutations,
): Decision<(TopicReference & ApiResult)[]> {
  const result: (TopicReference & ApiResult)[] = [];
  const names: string[] = [];
  const ids: Uuid[] = [];
  for (const reference of references) {
    const { name, topicId } = reference;
    if (name !== null && topicId === ZERO_UUID) names.push(name);
    else if (name === null && topicId !== ZERO_UUID) ids.push(topicId);
    else if (name === null) result.push({ ...reference, ...invalid('Neither topic name nor id were specified.') });
    else result.push({ ...reference, ...invalid('You may not specify both topic name and topic id.') });
  }

  const deleted = new Set<TopicImage>();
  const repeatedIds = repeated(ids);
  const distinctIds = new Set(ids);
  for (const topicId of distinctIds) {
    const topic = image.topicsById.get(topicId);
    if (repeatedIds.has(topicId)) result.push({ name: null, topicId, ...invalid('Duplicate topic id.') });
    else if (!topic) result.push({ name: null, topicId, ...UNKNOWN_ID });
    else deleted.add(topic);
  }
  const repeatedNames = repeated(names);
  for (const name of new Set(names)) {
    const topic = image.topics.get(name);
    if (repeatedNames.has(name) || !topic) {
      result.push({ name, topicId: ZERO_UUID, ...(repeatedNames.has(name) ? DUPLICATE_NAME : UNKNOWN_NAME) });
    } else if (distinctIds.has(topic.id)) {
      deleted.delete(topic);
      const rejection = invalid('The provided topic name maps to an ID that was already supplied.');
      result.push({ name, topicId: topic.id, ...rejection });
    } else {
      deleted.add(topic);
    }
  }

  for (const topic of deleted) {
    const reference = { name: topic.name, topicId: topic.id };
    try {
      charge?.(topic.name, topic.partitions.length);
      result.push({ ...reference, ...SUCCESS });
    } catch (error) {
      deleted.delete(topic);
      result.push({ ...reference, ...rejectionOf(error) });
    }
  }
  return { records: [...deleted].flatMap((topic) => removal(image, topic)), result };
}

/** The configs go first, one by one, or Kafka's replay gives them to the next topic of this name. */
function removal(image: MetadataImage, { name, id }: TopicImage): MetadataRecord[] {
  const keys = [...image.configs(ResourceType.topic, name).keys()];
  return [
    ...keys.map((key) => configRecord(ResourceType.topic, name, key, null)),
    { type: 'RemoveTopic', topicId: id },
  ];
}
