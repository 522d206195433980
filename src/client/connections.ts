import { addressText } from '../config/hosts.ts';
import { connect, type OutboundConnection, type VersionRange } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import type { Clock } from '../platform/time/clock.ts';
import type { ConnectionConfig } from './client-config.ts';

/** Where a request changes its shape, these are the versions of the shape that callers build. Kafka 2.4 serves each. */
const VERSIONS: Readonly<Record<string, VersionRange>> = {
  DeleteTopics: [1, 5],
  Fetch: [4, 12],
  FindCoordinator: [1, 3],
  JoinGroup: [5, 9],
  LeaveGroup: [3, 5],
  ListOffsets: [2, 11],
  Metadata: [4, 12],
  OffsetCommit: [7, 9],
  OffsetFetch: [2, 7],
  Produce: [3, 11],
};

/** A broker responds in order, so the requests that it may delay get connections of their own. */
export type Lane = 'control' | 'data' | 'group';

/** Keeps one connection for each address and lane. It opens on first use, and again once it has closed. */
export class Connections {
  readonly #opening = new Map<string, Promise<OutboundConnection>>();
  readonly #settings: ConnectionConfig;
  readonly #clock: Clock;
  #isClosed = false;

  constructor(settings: ConnectionConfig, clock: Clock) {
    this.#settings = settings;
    this.#clock = clock;
  }

  async to(address: Address, lane: Lane): Promise<OutboundConnection> {
    const key = `${lane} ${addressText(address)}`;
    const known = this.#opening.get(key);
    if (known && (await known).isClosed && this.#opening.get(key) === known) this.#opening.delete(key);
    if (this.#isClosed) throw new KlammError('KLAMM_CLOSED', 'The client is closed. Open another.');
    let opening = this.#opening.get(key);
    if (!opening) {
      opening = connect(address, {
        ...this.#settings,
        ...this.#settings.security,
        clock: this.#clock,
        versions: VERSIONS,
      });
      this.#opening.set(key, opening);
      opening.catch(() => this.#opening.delete(key));
    }
    return opening;
  }

  close(): void {
    this.#isClosed = true;
    for (const opening of this.#opening.values()) opening.then((connection) => connection.close()).catch(() => {});
  }
}
