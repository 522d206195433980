import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { configRecord, ResourceType } from '../config-records.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage, TopicImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { DUPLICATE_NAME, type Outcome, repeated, SUCCESS } from './outcome.ts';

/** By name or by id: the other is null, or the zero id. */
export interface TopicReference {
  name: string | null;
  topicId: Uuid;
}

const invalid = (errorMessage: string): Outcome => ({ errorCode: ErrorCode.INVALID_REQUEST, errorMessage });

const UNKNOWN_NAME: Outcome = {
  errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
  errorMessage: 'This server does not host this topic-partition.',
};
const UNKNOWN_ID: Outcome = {
  errorCode: ErrorCode.UNKNOWN_TOPIC_ID,
  errorMessage: 'This server does not host this topic ID.',
};

/** A topic that is asked for twice, in whatever way, gets one rejection and stays. */
export function decideDeleteTopics(
  image: MetadataImage,
  references: readonly TopicReference[],
): Decision<(TopicReference & Outcome)[]> {
  const result: (TopicReference & Outcome)[] = [];
  const names: string[] = [];
  const ids: Uuid[] = [];
  for (const reference of references) {
    const { name, topicId } = reference;
    if (name !== null && topicId === ZERO_UUID) names.push(name);
    else if (name === null && topicId !== ZERO_UUID) ids.push(topicId);
    else if (name === null) result.push({ ...reference, ...invalid('Neither topic name nor id were specified.') });
    else result.push({ ...reference, ...invalid('You may not specify both topic name and topic id.') });
  }

  const doomed = new Set<TopicImage>();
  const repeatedIds = repeated(ids);
  const distinctIds = new Set(ids);
  for (const topicId of distinctIds) {
    const topic = image.topicsById.get(topicId);
    if (repeatedIds.has(topicId)) result.push({ name: null, topicId, ...invalid('Duplicate topic id.') });
    else if (!topic) result.push({ name: null, topicId, ...UNKNOWN_ID });
    else doomed.add(topic);
  }
  const repeatedNames = repeated(names);
  for (const name of new Set(names)) {
    const topic = image.topics.get(name);
    if (repeatedNames.has(name) || !topic) {
      result.push({ name, topicId: ZERO_UUID, ...(repeatedNames.has(name) ? DUPLICATE_NAME : UNKNOWN_NAME) });
    } else if (distinctIds.has(topic.id)) {
      doomed.delete(topic);
      const rejection = invalid('The provided topic name maps to an ID that was already supplied.');
      result.push({ name, topicId: topic.id, ...rejection });
    } else {
      doomed.add(topic);
    }
  }

  for (const { name, id } of doomed) result.push({ name, topicId: id, ...SUCCESS });
  return { records: [...doomed].flatMap((topic) => removal(image, topic)), result };
}

/** The configs go first, one by one, or Kafka's replay gives them to the next topic of this name. */
function removal(image: MetadataImage, { name, id }: TopicImage): MetadataRecord[] {
  const keys = [...image.configs(ResourceType.topic, name).keys()];
  return [
    ...keys.map((key) => configRecord(ResourceType.topic, name, key, null)),
    { type: 'RemoveTopic', topicId: id },
  ];
}
