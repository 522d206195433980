import type { Controller } from '../metadata/controller.ts';
import { MAX_RECORDS_PER_REQUEST } from '../metadata/decisions/placement.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { directoryRecord } from '../metadata/partition.ts';
import { Level, type MetadataRecord } from '../metadata/records.ts';
import type { ReplicaManager } from './replica-manager.ts';

function misplaced(image: MetadataImage, replicas: ReplicaManager): MetadataRecord[] {
  if (image.level < Level.withDirectories) return [];
  const records: MetadataRecord[] = [];
  for (const { id, partitions } of image.topics.values()) {
    for (const [index, { directories }] of partitions.entries()) {
      const stored = replicas.byId.get(id)?.partitions[index]?.stored;
      const directory = stored?.vanished ? undefined : stored?.directory;
      // Nothing was found in an offline directory, and even its id may be made up.
      const actual = directory?.health.failure ? undefined : directory?.id;
      if (actual !== undefined && actual !== directories[0]) records.push(directoryRecord(id, index, actual));
    }
  }
  return records;
}

/**
 * Makes the metadata name the directory in which each partition was found. Otherwise Kafka would leave a partition
 * that was moved without a leader, or put an unfinished `-future` copy in its place.
 */
export async function recordDirectories(controller: Controller, replicas: ReplicaManager): Promise<void> {
  for (let left = misplaced(controller.image, replicas).length; left > 0; left -= MAX_RECORDS_PER_REQUEST) {
    const stored = controller.change((image) => ({
      records: misplaced(image, replicas).slice(0, MAX_RECORDS_PER_REQUEST),
      result: true,
    }));
    // The controller has logged the cause, such as a full disk. The partitions are served, and the next start retries.
    if (!(await stored.catch(() => false))) return;
  }
}
