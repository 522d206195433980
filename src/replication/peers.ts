import type { ReplicationConfig } from '../config/replication-config.ts';
import { OutboundConnection } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import type { DialTls } from '../platform/net/network.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { withSuites } from '../security/tls/ciphers.ts';
import { openStores } from '../security/tls/stores.ts';
import type { ClusterLink } from './cluster-link.ts';

/** Responses come in order, so a request gets a connection to itself while there are fewer than this. */
const MAX_CONNECTIONS_PER_API = 8;

interface PooledConnection {
  readonly connection: OutboundConnection;
  callCount: number;
}

interface PeersParts {
  readonly nodeId: number;
  readonly machine: Machine;
  readonly link: ClusterLink;
  config(): ReplicationConfig;
}

/** The pool of connections to the other brokers. */
export class Peers {
  readonly #parts: PeersParts;
  readonly #pools = new Map<string, Set<PooledConnection>>();
  #isClosed = false;

  constructor(parts: PeersParts) {
    this.#parts = parts;
  }

  /** Opens a connection outside the pool, which the caller closes. */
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
    heldMs = 0,
  ): Promise<ResponseBodyOf<A>> {
    const pooled = this.#connectionTo(brokerId, api);
    pooled.callCount++;
    try {
      return await pooled.connection.send(api, version, body, heldMs);
    } finally {
      pooled.callCount--;
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const pool of this.#pools.values()) for (const { connection } of pool) connection.close();
  }

  #connectionTo(brokerId: number, api: Api): PooledConnection {
    const key = `${brokerId} ${api.name}`;
    const pool = this.#pools.get(key) ?? new Set();
    this.#pools.set(key, pool);
    let best: PooledConnection | undefined;
    for (const pooled of pool) {
      if (pooled.connection.isClosed) pool.delete(pooled);
      else best = best && best.callCount <= pooled.callCount ? best : pooled;
    }
    if (best && (best.callCount === 0 || pool.size >= MAX_CONNECTIONS_PER_API)) return best;
    const pooled = { connection: this.open(brokerId), callCount: 0 };
    pool.add(pooled);
    return pooled;
  }
}

/** The key stores are read for each connection, so that renewed certificates are used. */
function tlsOf({ listener: { tls }, checksHost }: ReplicationConfig): DialTls | undefined {
  return tls && { ...openStores(tls.stores), ...withSuites(tls.protocols, tls.cipherSuites), checksHost };
}
