// What a backup says of its cluster, as a broker would hold it.

import { MetadataImage } from '../../metadata/image.ts';
import { decodeRecord } from '../../metadata/records.ts';
import { groupBy, inNameOrder } from '../../platform/lists.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { Manifest, PartitionCopy } from './manifest.ts';

export interface TopicCopy {
  readonly name: string;
  readonly id: Uuid;
  /** These are in order, and none is missing. */
  readonly partitions: readonly PartitionCopy[];
}

export interface Contents {
  readonly manifest: Manifest;
  /** Its topics have no partitions. */
  readonly image: MetadataImage;
  readonly topics: readonly TopicCopy[];
}

export function contentsOf(manifest: Manifest): Contents {
  const image = new MetadataImage();
  for (const text of manifest.metadata) image.apply(decodeRecord(Buffer.from(text, 'base64')));
  const byTopic = groupBy(manifest.partitions, ({ topicId }) => topicId);
  const topics = [...image.topics.values()].map(({ name, id }) => {
    return { name, id, partitions: (byTopic.get(id) ?? []).sort((a, b) => a.partition - b.partition) };
  });
  return { manifest, image, topics: topics.sort(inNameOrder) };
}
