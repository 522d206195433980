// A mirror is stored as a config of the broker that `stored-configs.ts` describes, which no client can see or alter:
//
//   name    mirror.NAME
//   value   a `StoredMirror`, as JSON
//
// Its topics carry the marks of `config/mirror-marks.ts`.

import { isMirrorMark, MIRROR_END, MIRROR_NAME } from '../config/mirror-marks.ts';
import { maxOf } from '../platform/lists.ts';
import type { MetadataImage, TopicImage } from './image.ts';
import { partitionRecord } from './partition.ts';
import { configRecord, type MetadataRecord, ResourceType } from './records.ts';
import { HOLDER } from './stored-configs.ts';

const PREFIX = 'mirror.';
/** No broker gives out a producer id below this, even from a block that it has taken already. */
const PRODUCER_ID_FLOOR = 'producer.id.floor';
/** The source's logs do not show the producers that have expired there, or that have written to other topics. */
const SKIPPED_PRODUCER_IDS = 2 ** 32;

export interface StoredMirror {
  readonly source: string;
  readonly sourceClusterId: string | null;
  readonly include: string;
  readonly properties: readonly (readonly [name: string, value: string])[];
}

/** Gives each mirror's stored text by its name. */
export function mirrorsIn(image: MetadataImage): Map<string, string> {
  const configs = [...image.configs(ResourceType.broker, HOLDER)];
  return new Map(configs.flatMap(([key, text]) => (key.startsWith(PREFIX) ? [[key.slice(PREFIX.length), text]] : [])));
}

export function mirrorRecord(name: string, text: string | null): MetadataRecord {
  return configRecord(ResourceType.broker, HOLDER, PREFIX + name, text);
}

export function mirrorOf(image: MetadataImage, topic: string): string | undefined {
  return image.configs(ResourceType.topic, topic).get(MIRROR_NAME);
}

export function topicsOfMirror(image: MetadataImage, name: string): TopicImage[] {
  return [...image.topics.values()].filter((topic) => mirrorOf(image, topic.name) === name);
}

export function producerIdFloorOf(image: MetadataImage): number {
  // A tool that writes new metadata may keep the floor and not the next id.
  return Math.min(Number(image.configs(ResourceType.broker, HOLDER).get(PRODUCER_ID_FLOOR) ?? 0), image.nextProducerId);
}

/** New producers get ids beyond the source's. `seenId` is the highest that the mirror's logs have. */
export function producerIdRecords(image: MetadataImage, brokerId: number, seenId: number): MetadataRecord[] {
  const nextProducerId = Math.max(image.nextProducerId, seenId) + SKIPPED_PRODUCER_IDS;
  return [
    { type: 'ProducerIds', brokerId, brokerEpoch: -1, nextProducerId },
    configRecord(ResourceType.broker, HOLDER, PRODUCER_ID_FLOOR, String(nextProducerId)),
  ];
}

/** Opens a mirrored topic for writing. One new leader epoch parts the source's records from this cluster's. */
export function openingRecords(image: MetadataImage, { name, id, partitions }: TopicImage): MetadataRecord[] {
  const leaderEpoch = maxOf(partitions, (partition) => partition.leaderEpoch) + 1;
  const marks = [...image.configs(ResourceType.topic, name).keys()].filter(isMirrorMark);
  return [
    ...partitions.map((partition, index) =>
      partitionRecord(id, index, { ...partition, leaderEpoch, partitionEpoch: partition.partitionEpoch + 1 }),
    ),
    ...marks.map((mark) => configRecord(ResourceType.topic, name, mark, null)),
    configRecord(ResourceType.topic, name, MIRROR_END, `${leaderEpoch}/${producerIdFloorOf(image)}`),
  ];
}
