import { KlammError } from '../../platform/errors.ts';
import type { MetadataImage } from '../image.ts';
import { Level } from '../records.ts';
import { damaged } from './folder.ts';
import type { Replay } from './replay.ts';

export function checkLevel(image: MetadataImage, folder: string): void {
  if (image.level === 0) throw damaged(folder, 'the metadata log is missing or has lost its beginning');
  if (image.level < Level.oldest || image.level > Level.newest) {
    throw new KlammError(
      'KLAMM_METADATA_UNSUPPORTED',
      `${folder} is at metadata.version level ${image.level}, and Klamm reads ${Level.oldest} (Kafka 3.3) to ` +
        `${Level.newest} (Kafka 4.3). Open it with the Kafka that wrote it.`,
    );
  }
}

/** Throws unless this node may take the directory over. */
export function checkAdmission(replay: Replay, folder: string, nodeId: number): void {
  const { image } = replay;
  checkLevel(image, folder);
  // A controller's registration outlives its place in the quorum, so the voters count for more.
  const nodeIds = new Set([...(replay.voterIds ?? replay.controllerIds), ...replay.brokerIds]);
  for (const { name, partitions } of image.topics.values()) {
    for (let index = 0; index < partitions.length; index++) {
      const partition = partitions[index];
      if (!partition) throw damaged(folder, `the topic ${name} lacks its partition ${index}`);
      for (const replica of partition.replicas) nodeIds.add(replica);
    }
  }
  if ([...nodeIds].every((id) => id === nodeId)) return;
  const listed = [...nodeIds].sort((a, b) => a - b).join(', ');
  throw new KlammError(
    'KLAMM_NOT_SINGLE_NODE',
    `${folder} belongs to a cluster of the node ids ${listed}, and this is node ${nodeId} alone. Nothing was ` +
      'changed. Klamm opens the directory of a single node that is both broker and controller, under its own node.id.',
  );
}
