import { addressText } from '../config/hosts.ts';
import type { Listener } from '../config/listeners.ts';
import type { TlsConfig } from '../config/security-config.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { BufferBudget, ConnectionQuotas, type ConnectionSlot } from '../network/connection-quotas.ts';
import { placementFor } from '../network/placement.ts';
import type { Call } from '../network/request-handler.ts';
import { type Server, ServerConnection } from '../network/server-connection.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { addressOf, type Binding, type Socket } from '../platform/net/network.ts';
import type { ThreadSocket } from '../platform/net/threads/thread-socket.ts';
import { MAX_ELEMENTS_PER_MESSAGE, USUAL_ELEMENTS_PER_MESSAGE } from '../protocol/reader.ts';
import { tlsHandshaker } from '../security/tls/listener.ts';
import { API_TABLE } from './api-table.ts';
import type { BrokerContext } from './context.ts';
import { replicaOf } from './fetch/fetch.ts';
import { metersOf } from './meters.ts';
import { accessWarnings, createFirstUser, listenerWarnings, quotaWarnings } from './security.ts';

export interface Listening {
  /** The addresses that are bound, which need not be those that are advertised. */
  readonly addresses: readonly Call['listener'][];
  /** Frees the ports and closes every connection. Requests that wait are abandoned, but for Produce. */
  close(): Promise<void>;
}

/** A stop waits this long for the responses to batches that have been written. */
const MAX_ENDING_MS = 5000;
const REJECTION_WARNING_INTERVAL_MS = 10_000;

const ADVICE: Readonly<Record<string, string>> = {
  EADDRINUSE: 'Another program has that port. Stop it, or choose another port in listeners.',
  EACCES: 'This user may not open that port. Choose one above 1023 in listeners.',
  EADDRNOTAVAIL: 'This machine has no such address. Correct listeners; an outside one belongs in advertised.listeners.',
  ENOTFOUND: 'That host name is unknown here. Correct listeners; an outside one belongs in advertised.listeners.',
};

function spell({ name, host, port }: Call['listener']): string {
  return `${name}://${addressText({ host, port })}`;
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
  const { clock, logger, network } = broker.machine;
  const entrances = new Map(
    broker.config.listeners.map(({ name, tls, sasl }, at) => {
      // The listeners stay the same while the broker runs, but their stores can change.
      const config = () => broker.config.listeners[at]?.tls as TlsConfig;
      const timeoutMs = broker.config.security.authenticationTimeoutMs;
      return [
        name,
        tls && tlsHandshaker({ listener: name, config, machine: broker.machine, timeoutMs, wantsUser: !sasl }),
      ];
    }),
  );
  for (const { keys } of broker.security.tokenValidators.values()) await keys?.open();
  await createFirstUser(broker);
  const connectionQuotas = new ConnectionQuotas(broker);
  const meters = metersOf(broker);
  const connections = new Map<ServerConnection<BrokerContext>, ConnectionSlot>();
  const placement = placementFor(broker, () => connections.keys());
  const server: Server<BrokerContext> = {
    broker,
    handlers,
    budget: new BufferBudget(broker.config.limits.maxBufferedBytes),
    maxRequestElements: () => maxRequestElements(broker.controller.image),
    isFromFollower: (fetch) => replicaOf(fetch, broker) !== undefined,
    onResponse(request, response) {
      meters.countResponse(request, response, broker);
      placement?.noteRequest();
    },
  };
  const bindings: Binding[] = [];
  const addresses: Call['listener'][] = [];
  let quietUntilMs = -Infinity;
  let closing: Promise<void> | undefined;
  let onAllClosed = (): void => {};

  function warnOfRejection(cause: string): void {
    if (clock.monotonicMs() < quietUntilMs) return;
    quietUntilMs = clock.monotonicMs() + REJECTION_WARNING_INTERVAL_MS;
    logger.warn(`New connections are being rejected: ${cause}.`);
  }

  /** As in Kafka, the wait slows a client that reconnects at once. */
  function holdAndClose(slot: ConnectionSlot, socket: Socket, holdMs: number): void {
    warnOfRejection(`${slot.address} is over its connection_creation_rate`);
    const timer = clock.after(holdMs, () => slot.close());
    socket.on('error', () => {});
    slot.close = () => {
      timer.cancel();
      connectionQuotas.leave(slot);
      socket.destroy();
    };
  }

  async function open(listener: Listener): Promise<void> {
    const advertised = { name: listener.name, host: listener.advertisedHost || network.hostname, port: 0 };
    const { sasl } = listener;
    const secure = entrances.get(listener.name);
    const admit = (slot: ConnectionSlot, socket: Socket | ThreadSocket, user?: string): void => {
      const onProven = (): void => connectionQuotas.prove(slot);
      const onClose = (): void => {
        connectionQuotas.leave(slot);
        meters.countConnection(listener.name, -1);
        connections.delete(connection);
        if (connections.size === 0) onAllClosed();
      };
      const connection = new ServerConnection(socket, server, { listener: advertised, user, sasl, onProven, onClose });
      meters.countConnection(listener.name, 1);
      connections.set(connection, slot);
      slot.close = () => connection.close();
    };
    const onAccept = async (socket: Socket): Promise<void> => {
      const slot = connectionQuotas.take(addressOf(socket), () => socket.destroy());
      if (typeof slot === 'string') {
        socket.destroy();
        return warnOfRejection(slot);
      }
      const holdMs = broker.security.quotas.recordConnection(slot.address);
      if (holdMs > 0) return holdAndClose(slot, socket, holdMs);
      // With two addresses, a client can come in on the first before `listen` has resolved.
      advertised.port ||= listener.advertisedPort || (socket.localPort ?? 0);
      const placed = placement?.accept(socket, secure !== undefined) ?? socket;
      if (!secure) return admit(slot, placed);
      slot.close = () => placed.destroy();
      const secured = await secure(placed);
      if (secured && !placed.destroyed) admit(slot, secured.socket, secured.user);
      else connectionQuotas.leave(slot);
    };
    const onError = (error: Error): void =>
      warnOfRejection(`${messageOf(error)}. Check the limit on open files (ulimit -n)`);
    const binding = await network.listen(listener, { onAccept, onError });
    bindings.push(binding);
    addresses.push({ name: listener.name, host: listener.host, port: binding.port });
  }

  function close(): Promise<void> {
    closing ??= new Promise((resolve) => {
      const timer = clock.after(MAX_ENDING_MS, () => {
        for (const connection of connections.keys()) connection.close();
      });
      onAllClosed = () => {
        timer.cancel();
        resolve(placement?.close());
      };
      for (const binding of bindings) binding.close();
      for (const [connection, slot] of connections) slot.close = () => connection.end();
      connectionQuotas.closeAll();
      if (connections.size === 0) onAllClosed();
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
  for (const warning of [...accessWarnings(broker), ...quotaWarnings(broker)]) logger.warn(warning);
  return { addresses, close };
}

/** A request may name each partition with its topic, and with two replicas or configs. */
const ELEMENTS_PER_PARTITION = 4;

/** Each element of a request can cost a kilobyte in the response, and only a broker with many partitions needs many. */
function maxRequestElements({ topics }: MetadataImage): number {
  let count = USUAL_ELEMENTS_PER_MESSAGE;
  for (const { partitions } of topics.values()) count += ELEMENTS_PER_PARTITION * partitions.length;
  return Math.min(count, MAX_ELEMENTS_PER_MESSAGE);
}
