// Kafka drops a topic config that it does not know when it replays its metadata log, and so from its next snapshot. An
// earlier Klamm deletes one whenever it alters the topic. Both keep any broker config, so in the metadata log and in
// etcd a `klamm.` topic config is stored as one:
//
//   resource   broker -1, which no broker is and no client can alter
//   name       topic.TOPIC_ID.CONFIG
//
// The record is part of the same change as the rest, and the topic's id keeps it from a later topic of the same name.
// The image, and all code above it, sees an ordinary topic config.

import { isKlammConfig } from '../config/definition.ts';
import { REMOTE_GENERATION, remoteModeOf } from '../config/remote-marks.ts';
import type { Uuid } from '../platform/uuid.ts';
import { configRecord, type MetadataRecord, type RecordOf, ResourceType } from './records.ts';

export const HOLDER = '-1';
const STORED_NAME = /^topic\.([\w-]{22})\.(klamm\..+)$/;

/** The part of the metadata image that the translation needs. */
interface Topics {
  readonly topics: ReadonlyMap<string, { readonly id: Uuid }>;
  readonly topicsById: ReadonlyMap<Uuid, { readonly name: string }>;
  configs(resourceType: number, name: string): ReadonlyMap<string, string>;
}

/** Returns records as they are stored. `image` has the topics that the records do not create themselves. */
export function toStored(records: Iterable<MetadataRecord>, image?: Topics): MetadataRecord[] {
  const createdIds = new Map<string, Uuid>();
  return [...records].flatMap((record): MetadataRecord | MetadataRecord[] => {
    if (record.type === 'Topic') createdIds.set(record.name, record.topicId);
    if (record.type !== 'Config' || record.resourceType !== ResourceType.topic) return record;
    const id = createdIds.get(record.resourceName) ?? image?.topics.get(record.resourceName)?.id;
    if (id === undefined || !isKlammConfig(record.name)) return record;
    const stored = configRecord(ResourceType.broker, HOLDER, `topic.${id}.${record.name}`, record.value);
    // Earlier releases read and raise the generation on the topic itself, so it is stored in both forms.
    return record.name === REMOTE_GENERATION ? [record, stored] : stored;
  });
}

/** Returns the topic config that a stored record stands for, or undefined if it is any other record. */
function parseStored(record: MetadataRecord): { topicId: Uuid; name: string; value: string | null } | undefined {
  if (record.type !== 'Config' || record.resourceType !== ResourceType.broker) return undefined;
  const [, topicId, name] = (record.resourceName === HOLDER && STORED_NAME.exec(record.name)) || [];
  return topicId && name ? { topicId, name, value: record.value } : undefined;
}

/** Returns what a stored record means to the image, which has had all the records before it. */
export function fromStored(record: MetadataRecord, image: Topics): MetadataRecord {
  const stored = parseStored(record);
  if (!stored) return record;
  const { topicId, name, value } = stored;
  // Kafka and earlier releases leave these records behind when they delete the topic.
  const topic = image.topicsById.get(topicId)?.name;
  if (topic === undefined) return { type: 'NoOp' };
  // A generation only rises, and an earlier release raises it on the topic alone.
  const { generation } = remoteModeOf(image.configs(ResourceType.topic, topic));
  if (name === REMOTE_GENERATION && Number(value) < generation) return { type: 'NoOp' };
  return configRecord(ResourceType.topic, topic, name, value);
}

/** Finds the generations that an earlier release has stored on the topic alone, where Kafka would drop them. */
export class UnprotectedGenerations {
  readonly #byTopicId = new Map<Uuid, RecordOf<'Config'>>();

  /** `record` is in its stored form. */
  note(record: MetadataRecord, image: Topics): void {
    if (record.type === 'RemoveTopic') this.#byTopicId.delete(record.topicId);
    if (record.type !== 'Config') return;
    const id = record.name === REMOTE_GENERATION ? image.topics.get(record.resourceName)?.id : undefined;
    if (id !== undefined) this.#byTopicId.set(id, record);
    const stored = parseStored(record);
    if (stored?.name === REMOTE_GENERATION && this.#byTopicId.get(stored.topicId)?.value === stored.value) {
      this.#byTopicId.delete(stored.topicId);
    }
  }

  /** Storing these records again protects them. */
  get records(): MetadataRecord[] {
    return [...this.#byTopicId.values()];
  }
}
