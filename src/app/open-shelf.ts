import { resolveRemoteConfig } from '../config/remote-config.ts';
import { KlammError } from '../platform/errors.ts';
import { localService } from '../platform/service.ts';
import type { LinkMachine } from '../tiering/io/link.ts';
import { remoteCalls } from '../tiering/io/remote-io.ts';
import { Shelf } from '../tiering/shelf.ts';

/** The store that a broker's settings name, for a command, which has no event loop to spare. */
export function openShelf(machine: LinkMachine, settings: ReadonlyMap<string, string>): { shelf: Shelf; url: string } {
  const file = new Map(settings).set('remote.log.storage.system.enable', 'true');
  const store = resolveRemoteConfig({ broker: new Map(), cluster: new Map(), file })?.store;
  if (!store) {
    const advice = "Give the broker's server.properties, or --override klamm.remote.url=s3://bucket/prefix.";
    throw new KlammError('KLAMM_BAD_SETTING', `No store is named. ${advice}`);
  }
  return { shelf: new Shelf(localService(remoteCalls(store, machine)), new AbortController().signal), url: store.url };
}
