import type { MetadataImage } from '../../metadata/image.ts';
import { MAX_ELEMENTS_PER_MESSAGE, USUAL_ELEMENTS_PER_MESSAGE } from '../../protocol/reader.ts';

/** A topic, its partition, and two replicas or configs. */
const ELEMENTS_PER_PARTITION = 4;

/** Each element of a request can cost a kilobyte to respond, and only a broker with many partitions needs many. */
export function maxRequestElements({ topics }: MetadataImage): number {
  let count = USUAL_ELEMENTS_PER_MESSAGE;
  for (const { partitions } of topics.values()) count += ELEMENTS_PER_PARTITION * partitions.length;
  return Math.min(count, MAX_ELEMENTS_PER_MESSAGE);
}
