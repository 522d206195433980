import type { ReplicationConfig } from '../config/replication-config.ts';
import { OutboundConnection } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import type { DialTls } from '../platform/net/network.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { withSuites } from '../security/tls/ciphers.ts';
import { openStores } from '../security/tls/stores.ts';
import type { ClusterLink } from './cluster-link.ts';

/** Answers come in order, so a request goes to a connection that is free, while there are fewer than this. */
const MAX_LINES_PER_PEER = 8;

interface Line {
  readonly connection: OutboundConnection;
  callCount: number;
}

interface PeersParts {
  readonly nodeId: number;
  readonly machine: Machine;
  readonly link: ClusterLink;
  config(): ReplicationConfig;
}

/** The connections to the other brokers. */
export class Peers {
  readonly #parts: PeersParts;
  readonly #lines = new Map<string, Set<Line>>();
  #isClosed = false;

  constructor(parts: PeersParts) {
    this.#parts = parts;
  }

  /** A connection that the caller closes. */
  open(brokerId: number): OutboundConnection {
    const { nodeId, machine, link } = this.#parts;
    const config = this.#parts.config();
    const { listener, sasl, timeoutMs } = config;
    if (this.#isClosed) throw new KlammError('KLAMM_CLOSED', 'The broker is stopping.');
    const address = link.endpointOf(brokerId, listener.name);
    if (!address)
      throw new KlammError('KLAMM_UNREACHABLE', `Broker ${brokerId} has registered no listener ${listener.name}.`);
    return new OutboundConnection(address, {
      network: machine.network,
      clock: machine.clock,
      clientId: `broker-${nodeId}`,
      connectTimeoutMs: timeoutMs,
      requestTimeoutMs: timeoutMs,
      timeoutConfig: 'replica.socket.timeout.ms',
      sasl,
      tls: tlsOf(config),
    });
  }

  /** Each type of request has connections of its own, so that one which waits for another never blocks it. */
  async call<A extends Api>(
    brokerId: number,
    api: A,
    version: number,
    body: RequestBodyOf<A>,
  ): Promise<ResponseBodyOf<A>> {
    const line = this.#lineTo(brokerId, api);
    line.callCount++;
    try {
      return await line.connection.send(api, version, body);
    } finally {
      line.callCount--;
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const lines of this.#lines.values()) for (const { connection } of lines) connection.close();
  }

  #lineTo(brokerId: number, api: Api): Line {
    const key = `${brokerId} ${api.name}`;
    const lines = this.#lines.get(key) ?? new Set();
    this.#lines.set(key, lines);
    let best: Line | undefined;
    for (const line of lines) {
      if (line.connection.isClosed) lines.delete(line);
      else best = best && best.callCount <= line.callCount ? best : line;
    }
    if (best && (best.callCount === 0 || lines.size >= MAX_LINES_PER_PEER)) return best;
    const line = { connection: this.open(brokerId), callCount: 0 };
    lines.add(line);
    return line;
  }
}

/** The stores are read for each connection, so that renewed certificates are used. */
function tlsOf({ listener: { tls }, checksHost }: ReplicationConfig): DialTls | undefined {
  return tls && { ...openStores(tls.stores), ...withSuites(tls.protocols, tls.cipherSuites), checksHost };
}
