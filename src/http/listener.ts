import { hostname } from 'node:os';
import { toList } from '../config/definition.ts';
import { parseHttpAddress } from '../config/definitions/network.ts';
import { addressText, isLoopback, isWildcard } from '../config/hosts.ts';
import { resolveListeners } from '../config/listeners.ts';
import { brokerValue, staticLayers } from '../config/precedence.ts';
import { resolveTls, type TlsConfig } from '../config/security-config.ts';
import { writeFile } from '../platform/disk/files.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { lazy } from '../platform/lazy.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import type { Address } from '../platform/net/network.ts';
import { type Accepted, bind } from '../platform/net/node-network.ts';
import { tlsHandshaker } from '../security/tls/listener.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Route } from './route.ts';
import type { Site } from './server.ts';

export const MAX_HTTP_CONNECTIONS = 32;
export const HTTP_LISTENER = 'klamm.http.listener';
export const HTTP_TLS = 'klamm.http.tls.enable';

export interface HttpOptions {
  machine: Machine;
  settings: ReadonlyMap<string, string>;
  /** These routes are served besides those of `routes.ts`. */
  httpRoutes?: readonly Route[] | undefined;
  /** Gives a broker that serves `httpRoutes` while this one does not. */
  standIn?: Site['standIn'];
}

export interface HttpListener {
  /** This is the bound address, with the real port. */
  readonly address: Address;
  /** Before this call, and again after `retire`, only `/health` succeeds. */
  serve(broker: BrokerContext): void;
  retire(): void;
  close(): void;
}

/** Lets a command that is given only a directory find its broker. Kafka ignores what `.lock` holds. */
function leaveAddress({ machine, config }: BrokerContext, address: string): void {
  for (const directory of new Set([config.metadataLogDir, ...config.storage.logDirs])) {
    try {
      writeFile(machine.disk, `${directory}/.lock`, `${address}\n`);
    } catch {
      // A full disk must not stop the start.
    }
  }
}

function exposureWarnings({ controller, config }: BrokerContext, tls: TlsConfig | undefined): string[] {
  const hasUsers =
    controller.image.access.users.size > 0 ||
    config.listeners.some(({ sasl }) => sasl?.plainUsers.size || sasl?.tokenRules?.jwks);
  if (!hasUsers && (tls?.clientAuth ?? 'none') === 'none') {
    const advice = 'Set klamm.first.user.name and klamm.first.user.password, or add one with kafka-configs.';
    return [`${HTTP_LISTENER} is not on loopback, so callers need a password, and there is no user. ${advice}`];
  }
  if (tls) return [];
  return [
    `${HTTP_LISTENER} is plaintext and not on loopback: whoever is on the way can read passwords. Set ${HTTP_TLS}=true.`,
  ];
}

/** Gives undefined if the HTTP listener is turned off. */
export async function listenForHttp(options: HttpOptions): Promise<HttpListener | undefined> {
  const { machine, settings, httpRoutes: moreRoutes = [], standIn } = options;
  const layers = staticLayers(settings);
  const wanted = parseHttpAddress(String(brokerValue(HTTP_LISTENER, layers)));
  if (!wanted) return undefined;
  const hosts = resolveListeners(layers).flatMap(({ host, advertisedHost }) => [host, advertisedHost]);
  hosts.push(wanted.host, hostname(), ...toList(brokerValue('klamm.http.allowed.hosts', layers)));
  const names = new Set(hosts.filter((host) => !isWildcard(host)).map((host) => host.toLowerCase()));

  const tls = brokerValue(HTTP_TLS, layers) === true ? resolveTls('HTTP', true, layers) : undefined;
  const timeoutMs = Number(brokerValue('klamm.authentication.timeout.ms', layers));
  const secure = tls && tlsHandshaker({ listener: 'HTTP', config: () => tls, machine, timeoutMs, wantsUser: true });
  const isPrivate = isLoopback(wanted.host);

  let state: ReturnType<Site['state']> = 'starting';
  const server = lazy(async () => {
    const { createHttpServer } = await import('./server.ts');
    return createHttpServer({ machine, names, isPrivate, moreRoutes, standIn, state: () => state });
  });
  const onAccept = async (socket: Accepted): Promise<void> => {
    const serve = await server();
    const peer = secure && !socket.destroyed ? await secure(socket) : { socket, user: undefined };
    if (peer && !socket.destroyed) serve(peer.socket as Accepted, peer.user);
  };

  const binding = await bindHttp(wanted, machine.logger, onAccept)
    .catch((error) => {
      if (codeOf(error) !== 'EADDRINUSE' || settings.has(HTTP_LISTENER)) throw error;
      return bindHttp({ ...wanted, port: 0 }, machine.logger, onAccept);
    })
    .catch((cause) => {
      const message = `Cannot serve HTTP on ${addressText(wanted)} (${messageOf(cause)}). Set ${HTTP_LISTENER} to another address, or to off.`;
      throw new KlammError('KLAMM_CANNOT_LISTEN', message, { cause });
    });
  const address = { host: wanted.host, port: binding.port };
  return {
    address,
    serve(broker) {
      state = broker;
      leaveAddress(broker, addressText(address));
      const url = `${tls ? 'https' : 'http'}://${addressText({ ...address, host: address.host || '0.0.0.0' })}`;
      if (!isPrivate) for (const warning of exposureWarnings(broker, tls)) machine.logger.warn(warning);
      machine.logger.info(`Serving the console, metrics and health on ${url}`, { url });
    },
    retire() {
      state = 'stopping';
    },
    close: binding.close,
  };
}

/** Binds an address whose connections are limited in number, and close with it. */
export async function bindHttp(
  address: Address,
  logger: Logger,
  serve: (socket: Accepted) => Promise<void>,
): Promise<{ port: number; close(): void }> {
  const sockets = new Set<Accepted>();
  const onError = (error: unknown): void => logger.warn(`An HTTP connection failed: ${messageOf(error)}`);
  const onAccept = (socket: Accepted): void => {
    if (sockets.size >= MAX_HTTP_CONNECTIONS) return void socket.destroy();
    sockets.add(socket.on('error', () => {}).once('close', () => sockets.delete(socket)));
    serve(socket).catch((error) => {
      socket.destroy();
      onError(error);
    });
  };
  const binding = await bind(address, { onAccept, onError });
  return {
    port: binding.port,
    close() {
      binding.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
