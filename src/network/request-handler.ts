// What a connection and the handlers of its requests know of each other.

import type { ThreadSocket } from '../platform/net/threads/thread-socket.ts';
import type { Api } from '../protocol/api.ts';
import type { Rights } from '../security/authorizer.ts';
import type { ChargeMutations } from '../security/quotas.ts';
import type { Authenticator } from './authenticator.ts';

/** The request's header, and who sent it. */
export interface Call {
  readonly version: number;
  readonly clientId: string | null;
  /** The peer's IP address. */
  readonly clientAddress: string;
  /** The listener that the request came in on, as it is advertised. */
  readonly listener: { readonly name: string; readonly host: string; readonly port: number };
  /** The user that the client has authenticated as. */
  readonly user?: string | undefined;
  /** This is set only while ACLs are on. */
  readonly rights?: Rights | undefined;
  /** The broker's own calls have none. `whenClosed` returns a function that withdraws the listener. */
  readonly connection?: { whenClosed(listener: () => void): () => void };
  /** This is set if the request came through a network thread. */
  readonly thread?: ThreadSocket | undefined;
  /** This is set only if the client has a quota of mutations, and the request can make some. */
  readonly chargeMutations?: ChargeMutations | undefined;
  /** This is set only on a SASL listener. */
  readonly authenticator?: Authenticator | undefined;
}

export interface RequestHandler<Broker> {
  readonly api: Api;
  /** Returns a response, NO_RESPONSE or an error that closes the connection: at once, delayed, or as a promise. */
  readonly handle: (request: never, call: Call, broker: Broker) => unknown;
  /**
   * Lets consecutive requests of this type share work. It is called before a request of another type is handled,
   * and before the connection gives up the thread or reuses the requests' bytes.
   */
  readonly endRun?: (broker: Broker) => void;
}

/** A handler returns this for a request to which Kafka sends no response. */
export const NO_RESPONSE = Symbol('no response');

/** A response that is not known yet. Unlike a promise's value, it is passed on with no trip through the microtask queue. */
export class DelayedResponse<Response> {
  /** Whether the connection must wait for this response before it handles its next request. */
  readonly holdsConnection: boolean;
  /** The connection sets this as soon as the handler returns. It encodes the response before it returns. */
  onResponse: (response: Response) => void = () => {};
  /** The handler sets this, to learn that the connection has closed and wants no response. */
  onAbandoned: (() => void) | undefined;

  constructor(holdsConnection: boolean) {
    this.holdsConnection = holdsConnection;
  }
}
