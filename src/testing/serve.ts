import { parseHttpAddress } from '../config/definitions/network.ts';
import { isLoopback } from '../config/hosts.ts';
import { HTTP_LISTENER } from '../http/listener.ts';
import type { Route } from '../http/route.ts';
import { addressesOf } from '../library/embedded.ts';
import type { RunningBroker } from '../node/start-broker.ts';
import { temporaryDir } from '../platform/disk/temporary-dir.ts';
import { KlammError } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import { CONTROL_NAMES, control } from './controls.ts';
import { Rig } from './rig.ts';

/** `klamm start --testing`: a test broker on this thread, with each control at `POST /testing/<name>`. */
export async function serveTestBroker(settings: ReadonlyMap<string, string>, logger: Logger): Promise<RunningBroker> {
  const listener = settings.get(HTTP_LISTENER);
  if (listener !== undefined && !isLoopback(parseHttpAddress(listener)?.host ?? '')) {
    const message = `--testing serves its controls over HTTP, on loopback only. Set ${HTTP_LISTENER} to an address such as 127.0.0.1:9292.`;
    throw new KlammError('KLAMM_BAD_SETTING', message);
  }
  // The temporary directory is removed when the process exits.
  const rig = new Rig({ settings, logger, temporaryPath: temporaryDir('klamm-').path, topics: [] });
  const routes = CONTROL_NAMES.map(
    (name): Route => ({
      method: 'POST',
      path: `/testing/${name}`,
      needs: 'alter',
      respond: ({ body, signal }) => control(rig, name, body, signal),
    }),
  );
  const started = await rig.start(routes);
  const { bootstrapServers, httpUrl } = addressesOf(started, rig.settings);
  const message = `A test broker is on ${bootstrapServers}. Any program here can control it, or erase its data, at ${httpUrl}/testing/`;
  logger.warn(message, { bootstrapServers, httpUrl, directory: started.directory });
  return started;
}
