import type { ConfigLayers } from '../config/precedence.ts';
import { isDeletionHeld } from '../config/precedence.ts';
import type { MetadataImage } from '../metadata/image.ts';
import type { Machine } from '../platform/machine.ts';
import type { ReplicaManager } from '../replication/replica-manager.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import { SideCopySweeper } from '../storage/manager/side-copy-sweeper.ts';

interface Parts {
  machine: Machine;
  storage: LogManager;
  image: MetadataImage;
  replicas: ReplicaManager;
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
