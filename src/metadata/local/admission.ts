import { dirname } from 'node:path';
import { KlammError } from '../../platform/errors.ts';
import { importAdvice } from '../../storage/format/meta-properties.ts';
import type { MetadataImage } from '../image.ts';
import { Level } from '../records.ts';
import { FEATURES } from './features.ts';
import { damaged, newerFormat } from './metadata-dir.ts';
import type { Replay } from './replay.ts';

const MISSING = 'the metadata log has lost its beginning, or is in a directory that log.dirs and metadata.log.dir lack';

export function checkLevel(image: MetadataImage, dir: string): void {
  if (image.level === 0) throw damaged(dir, MISSING);
  if (image.level < Level.oldest || image.level > Level.newest) {
    throw new KlammError(
      'KLAMM_METADATA_UNSUPPORTED',
      `${dir} is at metadata.version level ${image.level}, and Klamm reads ${Level.oldest} (Kafka 3.3) to ` +
        `${Level.newest} (Kafka 4.3). Nothing was changed. Open it with the Kafka that wrote it.`,
    );
  }
  for (const [name, level] of image.features) {
    if (level > (FEATURES.get(name) ?? 0)) throw newerFormat(dir, `the feature ${name} at level ${level}`);
  }
}

/** Throws unless this node may take the directory over. */
export function checkAdmission(replay: Replay, dir: string, nodeId: number): void {
  const { image } = replay;
  checkLevel(image, dir);
  // A controller's registration outlives its place in the quorum, so the voters count for more.
  const nodeIds = new Set([...(replay.voterIds ?? replay.controllerIds), ...replay.brokerIds]);
  for (const { partitions } of image.topics.values()) {
    for (const { replicas } of partitions) for (const replica of replicas) nodeIds.add(replica);
  }
  if ([...nodeIds].every((id) => id === nodeId)) return;
  const listed = [...nodeIds].sort((a, b) => a - b).join(', ');
  throw new KlammError(
    'KLAMM_NOT_SINGLE_NODE',
    `${dirname(dir)} is one node's share of a cluster with the node ids ${listed}, and this is node ${nodeId} alone. ` +
      `Nothing was changed. ${importAdvice(dirname(dir))}`,
  );
}
