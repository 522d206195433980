import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { CreatePartitions } from '../../protocol/messages/create-partitions.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage, TopicImage } from '../image.ts';
import { changeTooLarge } from '../metadata-log.ts';
import type { MetadataRecord } from '../records.ts';
import { isInternalTopic } from '../topic-names.ts';
import { DUPLICATE_NAME, type Outcome, rejectionOf, repeated, SUCCESS } from './outcome.ts';
import {
  badAssignment,
  checkNewAssignment,
  chooseReplicas,
  MAX_RECORDS_PER_REQUEST,
  newPartitions,
  type Placement,
} from './placement.ts';

type Growth = RequestOf<typeof CreatePartitions>['topics'][number];

/** Each topic succeeds or fails alone. A request that is too large as a whole throws an ApiError. */
export function decideCreatePartitions(
  image: MetadataImage,
  request: { topics: readonly Growth[]; validateOnly: boolean },
  placement: Placement,
): Decision<(Outcome & { name: string })[]> {
  const duplicates = repeated(request.topics.map(({ name }) => name));
  const result = [...duplicates].map((name) => ({ name, ...DUPLICATE_NAME }));
  const records: MetadataRecord[] = [];
  for (const growth of request.topics.filter(({ name }) => !duplicates.has(name))) {
    const { name } = growth;
    const topic = image.topics.get(name);
    try {
      if (topic) records.push(...grow(topic, growth, placement));
      result.push({ name, ...SUCCESS, errorCode: topic ? ErrorCode.NONE : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
    } catch (error) {
      result.push({ name, ...rejectionOf(error) });
    }
    if (records.length > MAX_RECORDS_PER_REQUEST) throw changeTooLarge();
  }
  return { records: request.validateOnly ? [] : records, result };
}

function grow(topic: TopicImage, { count, assignments }: Growth, placement: Placement): MetadataRecord[] {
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
  return newPartitions(topic.id, present, replicas, placement);
}
