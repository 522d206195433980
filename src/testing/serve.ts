import { parseHttpAddress } from '../config/definitions/network.ts';
import { isLoopback } from '../config/hosts.ts';
import { HTTP_LISTENER } from '../http/listener.ts';
import type { HttpCall, Route } from '../http/route.ts';
import { choiceOf, optional } from '../library/arguments.ts';
import { temporaryDir } from '../platform/disk/temporary-dir.ts';
import { KlammError } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import { control, controlNames } from './controls.ts';
import { unpackPlaces, unpackRecords } from './packing.ts';
import { Rig } from './rig.ts';
import { brokerCountOf } from './settings.ts';

async function respond(rig: Rig, name: string, body: HttpCall['body'], signal: AbortSignal): Promise<unknown> {
  const run = (): Promise<unknown> => control(rig, name, body, signal);
  if (name === 'produce') return { records: unpackPlaces((await run()) as Uint8Array) };
  if (name !== 'read') return run();
  const encoding = choiceOf('encoding', body.encoding ?? 'utf8', ['utf8', 'base64']);
  return { records: unpackRecords((await run()) as Uint8Array, String(body.topic), encoding) };
}

/** `klamm start --testing`: a test broker or cluster on this thread, with each control at `POST /testing/<name>`. */
export async function serveTestBroker(
  settings: ReadonlyMap<string, string>,
  logger: Logger,
  brokers?: number,
): Promise<Rig> {
  const listener = settings.get(HTTP_LISTENER);
  if (listener !== undefined && !isLoopback(parseHttpAddress(listener)?.host ?? '')) {
    const message = `--testing serves its controls over HTTP, on loopback only. Set ${HTTP_LISTENER} to an address such as 127.0.0.1:9292.`;
    throw new KlammError('KLAMM_BAD_SETTING', message);
  }
  // The temporary directory is removed when the process exits.
  const temporaryPath = temporaryDir('klamm-').path;
  const brokerCount = optional(brokers, brokerCountOf);
  const rig = new Rig({ settings, logger, temporaryPath, topics: [], brokerCount });
  const routes = controlNames(rig).map(
    (name): Route => ({
      method: 'POST',
      path: `/testing/${name}`,
      needs: 'alter',
      respond: ({ body, signal }) => respond(rig, name, body, signal),
    }),
  );
  await rig.start(routes);
  const [{ bootstrapServers, httpUrl }, all] = [rig.addresses, rig.whereabouts];
  const message = `A test ${rig.isCluster ? 'cluster' : 'broker'} is on ${bootstrapServers}. Any program here can control it, or erase its data, at ${httpUrl}/testing/`;
  const places = rig.isCluster
    ? { httpUrls: all.map((each) => each.httpUrl).join(','), directory: temporaryPath }
    : { directory: all[0]?.directory };
  logger.warn(message, { bootstrapServers, httpUrl, ...places });
  return rig;
}
