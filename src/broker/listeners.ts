import { hostname } from 'node:os';
import type { Listener } from '../config/broker-config.ts';
import type { TlsConfig } from '../config/security-config.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { descriptorLimit } from '../platform/node-disk.ts';
import { type Accepted, type Binding, bind } from '../platform/sockets/bind.ts';
import { tlsEntrance } from '../security/tls/entrance.ts';
import type { Call } from './api-handler.ts';
import { API_TABLE } from './api-table.ts';
import { Connection } from './connection.ts';
import type { BrokerContext } from './context.ts';
import { createFirstUser, listenerWarnings } from './security.ts';

export interface Listening {
  /** As they are bound, which need not be as they are advertised. */
  readonly addresses: readonly Call['listener'][];
  /** Frees the ports and closes every connection. Waiting requests are abandoned before it resolves. */
  close(): Promise<void>;
}

/** Of the half of the descriptors that logs leave: for Node itself, workers, folders and checkpoints. */
const RESERVED_DESCRIPTORS = 64;
const MIN_CONNECTIONS = 8;
const REFUSAL_WARNING_INTERVAL_MS = 10_000;

const ADVICE: Readonly<Record<string, string>> = {
  EADDRINUSE: 'Another program has that port. Stop it, or choose another port in listeners.',
  EACCES: 'This user may not open that port. Choose one above 1023 in listeners.',
  EADDRNOTAVAIL: 'This machine has no such address. Correct listeners; an outside one belongs in advertised.listeners.',
  ENOTFOUND: 'That host name is unknown here. Correct listeners; an outside one belongs in advertised.listeners.',
};

function spell({ name, host, port }: Call['listener']): string {
  return `${name}://${host.includes(':') ? `[${host}]` : host}:${port}`;
}

function cannotListen(listener: Listener, cause: unknown): KlammError {
  const advice = ADVICE[codeOf(cause) ?? ''] ?? `${messageOf(cause)}. Check listeners.`;
  return new KlammError('KLAMM_CANNOT_LISTEN', `Cannot listen on ${spell(listener)}. ${advice}`, { cause });
}

function sizeBuffers(bindings: readonly Binding[], { config, machine }: BrokerContext): void {
  const sizes = [
    ['send', config.socketSendBufferBytes],
    ['receive', config.socketReceiveBufferBytes],
  ] as const;
  for (const [buffer, sizeBytes] of sizes) {
    if (sizeBytes < 0 || bindings.every((binding) => binding.setBufferSize(buffer, sizeBytes))) continue;
    const reason = 'it needs Linux and the koffi package. The system sizes the buffers instead.';
    machine.logger.warn(`socket.${buffer}.buffer.bytes has no effect here: ${reason}`);
  }
}

/** Opens all of the broker's listeners, or none. */
export async function listen(broker: BrokerContext, handlers = API_TABLE): Promise<Listening> {
  const { clock, logger } = broker.machine;
  const entrances = new Map(
    broker.config.listeners.map(({ name, tls, sasl }, at) => {
      // The listeners stay the same while the broker runs, but their stores can change.
      const config = () => broker.config.listeners[at]?.tls as TlsConfig;
      const timeoutMs = broker.config.security.authenticationTimeoutMs;
      return [
        name,
        tls && tlsEntrance({ listener: name, config, machine: broker.machine, timeoutMs, wantsUser: !sasl }),
      ];
    }),
  );
  await createFirstUser(broker);
  // Clients must not take the descriptors that logs need: a log that cannot open a file goes offline.
  const maxConnections = Math.max(MIN_CONNECTIONS, Math.floor(descriptorLimit() / 2) - RESERVED_DESCRIPTORS);
  const connections = new Set<Connection>();
  const handshaking = new Set<Accepted>();
  const bindings: Binding[] = [];
  const addresses: Call['listener'][] = [];
  let quietUntilMs = -Infinity;
  let closing: Promise<void> | undefined;
  let onAllClosed = (): void => {};

  function warnOfRefusal(cause: string): void {
    if (clock.monotonicMs() < quietUntilMs) return;
    quietUntilMs = clock.monotonicMs() + REFUSAL_WARNING_INTERVAL_MS;
    logger.warn(`New connections are being refused: ${cause}. Raise the limit on open files (ulimit -n).`);
  }

  function onClose(connection: Connection): void {
    connections.delete(connection);
    if (connections.size === 0) onAllClosed();
  }

  async function open(listener: Listener): Promise<void> {
    const advertised = { name: listener.name, host: listener.advertisedHost || hostname(), port: 0 };
    const { sasl } = listener;
    const secure = entrances.get(listener.name);
    const admit = (socket: Accepted, user?: string): void => {
      if (closing) socket.destroy();
      else connections.add(new Connection(socket, { broker, listener: advertised, handlers, user, sasl, onClose }));
    };
    const onAccept = (socket: Accepted): void => {
      if (connections.size + handshaking.size >= maxConnections) {
        socket.destroy();
        warnOfRefusal(`${maxConnections} are open`);
        return;
      }
      // With two addresses, a client can come in on the first before `bind` has resolved.
      advertised.port ||= listener.advertisedPort || (socket.localPort ?? 0);
      if (!secure) {
        admit(socket);
        return;
      }
      handshaking.add(socket);
      void secure(socket).then((secured) => {
        handshaking.delete(socket);
        if (secured) admit(secured.socket, secured.user);
      });
    };
    const binding = await bind(listener, { onAccept, onError: (error) => warnOfRefusal(messageOf(error)) });
    bindings.push(binding);
    addresses.push({ name: listener.name, host: listener.host, port: binding.port });
  }

  function close(): Promise<void> {
    closing ??= new Promise((resolve) => {
      onAllClosed = resolve;
      for (const binding of bindings) binding.close();
      for (const socket of handshaking) socket.destroy();
      for (const connection of connections) connection.close();
      if (connections.size === 0) resolve();
    });
    return closing;
  }

  for (const listener of broker.config.listeners) {
    await open(listener).catch(async (cause) => {
      await close();
      throw cannotListen(listener, cause);
    });
  }
  sizeBuffers(bindings, broker);
  for (const address of addresses) {
    logger.info(`Listening on ${spell(address)}`, { listener: address.name, host: address.host, port: address.port });
  }
  for (const warning of broker.config.listeners.flatMap((each) => listenerWarnings(each, broker))) logger.warn(warning);
  return { addresses, close };
}
