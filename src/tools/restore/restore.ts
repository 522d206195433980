import { resolveBrokerConfig } from '../../config/broker-config.ts';
import { staticLayers } from '../../config/precedence.ts';
import { cannotRestore, findContent, targetOf } from '../../node/new-directories.ts';
import { openRemoteStorage } from '../../node/open-remote-storage.ts';
import type { Machine } from '../../platform/machine.ts';
import { restoreFromStore } from './from-store.ts';
import { restoreToDisk } from './to-disk.ts';
import type { RestoreReport, Restoring } from './types.ts';

export interface RestoreOptions extends Pick<Restoring, 'topics' | 'clusterId' | 'isDryRun' | 'onProgress'> {
  /** The broker's properties, from `loadConfigs`. */
  readonly settings: ReadonlyMap<string, string>;
  /** Downloads the remote segments, and turns tiering off. */
  readonly isLocal: boolean;
}

/** Writes nothing to the store. */
export async function restore(
  machine: Machine,
  { settings, isLocal, ...options }: RestoreOptions,
): Promise<RestoreReport> {
  const target = targetOf(machine, resolveBrokerConfig(staticLayers(settings)));
  const restoring = { ...target, ...options, ...openRemoteStorage(machine, settings) };
  try {
    if (isLocal && findContent(restoring) !== undefined) {
      if (options.clusterId === undefined) return await restoreToDisk(restoring);
      throw cannotRestore(`${target.paths[0]} has a cluster of its own. Leave out --cluster-id.`);
    }
    const rebuilt = await restoreFromStore(restoring);
    if (!isLocal || options.isDryRun) return rebuilt;
    const local = await restoreToDisk(restoring);
    return { ...local, losses: rebuilt.losses, notes: [...rebuilt.notes, ...local.notes] };
  } finally {
    await restoring.remoteStorage.io.close();
  }
}
