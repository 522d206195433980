// What joining and leaving share. The mark of a member is made first and removed last, and the metadata directory comes
// and goes by a rename. So a directory with both is in mid-move: no single node opens it, and either command finishes.

import { resolve } from 'node:path';
import { resolveBrokerConfig } from '../../config/broker-config.ts';
import { resolveClusterConfig } from '../../config/cluster-config.ts';
import { staticLayers } from '../../config/precedence.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { removeEndMarks } from '../../metadata/local/metadata-dir.ts';
import type { NodeOptions } from '../../node/open-node.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { MetadataStore } from '../../platform/stores/metadata-store.ts';
import { IDENTITY_FILE, METADATA_DIR, readIdentity } from '../../storage/format/meta-properties.ts';
import { claimDirectories } from '../../storage/manager/claim.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { isMember } from '../../storage/manager/membership.ts';

/** Holds a metadata directory that is being made or removed. */
const SCRATCH = 'klamm-cluster.tmp';

export interface MoveOptions extends Pick<NodeOptions, 'settings'> {
  isDryRun: boolean;
}

export interface MoveReport {
  readonly clusterId: string;
  readonly nodeId: number;
  /** This is undefined if the move had been done already. */
  readonly moved: { topicCount: number; partitionCount: number } | undefined;
  readonly notes: readonly string[];
}

export interface Move {
  readonly clusterId: string;
  readonly nodeId: number;
  readonly store: MetadataStore;
  /** The directories are locked. The first is that of a single node's metadata. */
  readonly directories: readonly [ClaimedDirectory, ...ClaimedDirectory[]];
  readonly logDirs: readonly string[];
  readonly isMarked: boolean;
  /** An empty directory's name, beside the metadata directory. */
  readonly scratch: string;
}

export const rejection = (message: string): KlammError => new KlammError('KLAMM_CANNOT_MOVE', message);

export function sizeOf({ topics }: MetadataImage): MoveReport['moved'] {
  const partitionCount = [...topics.values()].reduce((sum, { partitions }) => sum + partitions.length, 0);
  return { topicCount: topics.size, partitionCount };
}

export async function dropMetadataDir({ disk }: Machine, { directories: [{ path }], scratch }: Move): Promise<void> {
  removeEndMarks(disk, path);
  if (disk.stat(`${path}/${METADATA_DIR}`)) disk.rename(`${path}/${METADATA_DIR}`, scratch);
  await disk.syncAsync(path);
  await disk.removeAsync(scratch);
}

/** Lends the node's locked directories and its etcd. */
export async function withMove<T>(
  machine: Machine,
  options: MoveOptions,
  work: (move: Move) => Promise<T>,
): Promise<T> {
  const { disk } = machine;
  const layers = staticLayers(options.settings);
  const etcd = resolveClusterConfig(layers)?.etcd;
  if (!etcd) throw rejection('klamm.etcd.endpoints is not set. Give it in the file, or with --override.');
  const { nodeId, metadataLogDir, storage } = resolveBrokerConfig(layers);
  const logDirs = storage.logDirs.map((path) => resolve(path));
  const all = [...new Set([resolve(metadataLogDir), ...logDirs])];
  const unformatted = all.find((path) => !readIdentity(disk, path));
  const clusterId = unformatted === undefined ? readIdentity(disk, all[0] as string)?.clusterId : undefined;
  if (clusterId === undefined) {
    throw rejection(
      `${unformatted} has no ${IDENTITY_FILE}, so no broker has used it. Check log.dirs and metadata.log.dir. A new broker needs no command: start it with klamm.etcd.endpoints.`,
    );
  }
  const claim = await claimDirectories(machine, { paths: all, nodeId, clusterId, formatMetadata: async () => {} });
  let store: MetadataStore | undefined;
  try {
    const failed = claim.directories.find(({ failure }) => failure);
    if (failed) throw rejection(`${failed.path} cannot be used (${messageOf(failed.failure)}). Repair that first.`);
    const scratch = `${all[0]}/${SCRATCH}`;
    if (!options.isDryRun) await disk.removeAsync(scratch);
    store = await machine.openMetadataStore(etcd);
    const directories = claim.directories as Move['directories'];
    const isMarked = all.some((path) => isMember(disk, path));
    return await work({ clusterId, nodeId, store, directories, logDirs, isMarked, scratch });
  } finally {
    store?.close();
    await claim.release();
  }
}
