import { lazy } from '../../platform/lazy.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { CreateTopics } from '../../protocol/messages/create-topics.ts';
import { configRecord, ResourceType } from '../config-records.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import { METADATA_TOPIC } from '../local/metadata-dir.ts';
import { changeTooLarge } from '../metadata-log.ts';
import type { MetadataRecord } from '../records.ts';
import { collisionKey, topicNameFault } from '../topic-names.ts';
import { DUPLICATE_NAME, type Outcome, rejectionOf, repeated, SUCCESS } from './outcome.ts';
import {
  badAssignment,
  checkNewAssignment,
  chooseReplicas,
  MAX_RECORDS_PER_REQUEST,
  newPartitions,
  type Placement,
} from './placement.ts';

export type NewTopic = RequestOf<typeof CreateTopics>['topics'][number];

export interface CreationRules extends Placement {
  defaultPartitions: number;
  defaultReplicationFactor: number;
  /** The broker config that gives that factor. */
  factorConfig?: string;
  newTopicId(): Uuid;
  /** Gives the configs to store, or throws an ApiError. */
  validateConfigs(entries: NewTopic['configs']): ReadonlyMap<string, string>;
}

export interface Creation extends Outcome {
  name: string;
  created?: { id: Uuid; partitionCount: number; replicationFactor: number; settings: ReadonlyMap<string, string> };
}

export const USE_DEFAULT = -1;

/** Each topic succeeds or fails alone. A request that is too large as a whole throws an ApiError. */
export function decideCreateTopics(
  image: MetadataImage,
  request: { topics: readonly NewTopic[]; validateOnly: boolean },
  rules: CreationRules,
): Decision<Creation[]> {
  const rejected = new Map<string, Outcome>();
  for (const name of repeated(request.topics.map((topic) => topic.name))) rejected.set(name, DUPLICATE_NAME);
  if (request.topics.some(({ name }) => name === METADATA_TOPIC)) {
    const errorMessage = `Creation of internal topic ${METADATA_TOPIC} is prohibited.`;
    rejected.set(METADATA_TOPIC, { errorCode: ErrorCode.INVALID_REQUEST, errorMessage });
  }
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
      const settings = rules.validateConfigs(topic.configs);
      const replicas = topic.assignments.length > 0 ? assignedReplicas(topic, rules) : chosenReplicas(topic, rules);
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
