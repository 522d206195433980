import { isDeletionHeld } from '../config/deletion-hold.ts';
import type { ConfigLayers } from '../config/resolve.ts';
import type { MetadataImage } from '../metadata/image.ts';
import type { Machine } from '../platform/machine.ts';
import type { Replicas } from '../replication/replicas.ts';
import { SideCopySweeper } from '../storage/side-copy-sweeper.ts';
import type { Storage } from '../storage/storage.ts';

interface Parts {
  machine: Machine;
  storage: Storage;
  image: MetadataImage;
  replicas: Replicas;
  layers(): ConfigLayers;
}

/** Gives the sweeper, which lies below the metadata, what that knows of each topic id. */
export function sideCopySweeperFor({ machine, storage, image, replicas, layers }: Parts): SideCopySweeper {
  return new SideCopySweeper(machine, storage, {
    logOf(topicId, partition) {
      if (!image.topicsById.has(topicId)) return image.deletedTopicIds.has(topicId) ? 'deleted' : 'unknown';
      return replicas.byId.get(topicId)?.partitions[partition]?.stored?.servedLog ?? 'elsewhere';
    },
    isDeletionHeld: () => isDeletionHeld(layers()),
  });
}
