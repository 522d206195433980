import { addressText } from '../config/hosts.ts';
import { Connection } from '../network/client-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/dial.ts';
import type { Clock } from '../platform/time/clock.ts';
import type { ConnectionConfig } from './client-config.ts';

/** A broker answers a connection's requests in order, so those that it may hold back get connections of their own. */
export type Lane = 'control' | 'data' | 'group';

/** At most one connection for each address and lane, opened on first use and again once it has closed. */
export class Connections {
  readonly #opening = new Map<string, Promise<Connection>>();
  readonly #settings: ConnectionConfig;
  readonly #clock: Clock;
  #isClosed = false;

  constructor(settings: ConnectionConfig, clock: Clock) {
    this.#settings = settings;
    this.#clock = clock;
  }

  async to(address: Address, lane: Lane): Promise<Connection> {
    const key = `${lane} ${addressText(address)}`;
    const known = this.#opening.get(key);
    if (known && (await known).isClosed && this.#opening.get(key) === known) this.#opening.delete(key);
    if (this.#isClosed) throw new KlammError('KLAMM_CLOSED', 'The client is closed. Open another.');
    let opening = this.#opening.get(key);
    if (!opening) {
      opening = Connection.open(address, this.#settings, this.#clock);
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
