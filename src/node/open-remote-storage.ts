import { staticLayers } from '../config/precedence.ts';
import { resolveRemoteConfig } from '../config/remote-config.ts';
import { KlammError } from '../platform/errors.ts';
import { localService } from '../platform/threads/service.ts';
import { remoteCalls } from '../storage/remote/io/remote-io.ts';
import type { StoreMachine } from '../storage/remote/io/store-client.ts';
import { RemoteStorage } from '../storage/remote/remote-storage.ts';

/** Opens the store that a broker's configs name on the caller's thread, which suits a command. */
export function openRemoteStorage(
  machine: StoreMachine,
  settings: ReadonlyMap<string, string>,
): { remoteStorage: RemoteStorage; url: string } {
  const file = new Map(settings).set('remote.log.storage.system.enable', 'true');
  const store = resolveRemoteConfig(staticLayers(file))?.store;
  if (!store) {
    const advice = "Give the broker's server.properties, or --override klamm.remote.url=s3://bucket/prefix.";
    throw new KlammError('KLAMM_BAD_SETTING', `No store is named. ${advice}`);
  }
  return {
    remoteStorage: new RemoteStorage(localService(remoteCalls(store, machine)), new AbortController().signal),
    url: store.url,
  };
}
