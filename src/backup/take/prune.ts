// Removes old backups, and the chunks that no backup names. Manifests go first, so a kill leaves only surplus chunks.

import { KlammError } from '../../platform/errors.ts';
import { type Manifest, numberOf } from '../format/manifest.ts';
import type { ClusterBackups } from '../format/store.ts';

interface Pruning {
  readonly backups: ClusterBackups;
  /** The backup that has just been finished. */
  readonly manifest: Manifest;
  readonly chunkNames: readonly string[];
  readonly keep: number;
}

/**
 * Resolves to the ids of the removed backups. Only what was listed before `isAlone` is removed: a backup that begins
 * later builds on `manifest`, and gives new names to what it writes.
 */
export async function removeUnwanted(
  { backups, manifest, chunkNames, keep }: Pruning,
  isAlone: () => Promise<boolean>,
): Promise<string[]> {
  const others = (await backups.listManifests()).filter(({ name }) => name !== manifest.id);
  const leftovers = await backups.listLeftovers();
  const number = numberOf(manifest.id);
  if (others.some(({ name }) => numberOf(name) >= number) || !(await isAlone()))
    throw new KlammError('KLAMM_BACKUP_FAILED', 'Another backup may have begun. The next one removes them.');
  const old = others.slice(0, Math.max(0, others.length + 1 - keep));
  // Without a limit the earlier manifests are not read, since they cannot name what this backup's runs have written.
  const unwanted = new Set(
    chunkNames.filter((name) => numberOf(name) === number || (keep < Infinity && numberOf(name) < number)),
  );
  const spare = ({ partitions }: Manifest): void => {
    for (const { chunks } of partitions) for (const { name } of chunks) unwanted.delete(name);
  };
  spare(manifest);
  await backups.remove(['progress', ...leftovers, ...old.map(({ name }) => `manifests/${name}`)]);
  if (keep < Infinity)
    for (const object of others.slice(old.length)) if (unwanted.size > 0) spare(await backups.readManifest(object));
  await backups.remove([...unwanted].map((name) => `data/${name}`));
  return old.map(({ name }) => name);
}
