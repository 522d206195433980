import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import type { BrokerContext } from './context.ts';
import type { Later } from './later.ts';

export interface Call {
  readonly version: number;
  readonly clientId: string | null;
  /** The peer's IP address. */
  readonly clientAddress: string;
  /** The listener that the request came in on, as it is advertised. */
  readonly listener: { readonly name: string; readonly host: string; readonly port: number };
}

/** For a request that Kafka does not answer. */
export const NO_RESPONSE = Symbol('no response');

/** A response, none, or an error, which closes the connection. */
export type Outcome<Response> = Response | typeof NO_RESPONSE | Error;

/**
 * The request's bytes are borrowed until the handler returns, or until `endRun` if it has one: whatever waits
 * longer must copy them. The connection's next request waits for a promise.
 */
export type Handle<A extends Api> = (
  request: RequestOf<A>,
  call: Call,
  broker: BrokerContext,
) => Outcome<ResponseOf<A>> | Promise<Outcome<ResponseOf<A>>> | Later<Outcome<ResponseOf<A>>>;

export interface ApiHandler {
  readonly api: Api;
  readonly handle: (request: never, call: Call, broker: BrokerContext) => unknown;
  /**
   * Lets consecutive requests of this type share work. It is called before a request of another type is handled,
   * and before the connection gives up the thread or reuses the requests' bytes.
   */
  readonly endRun?: (broker: BrokerContext) => void;
}

export function serve<A extends Api>(api: A, handle: Handle<A>): ApiHandler {
  return { api, handle };
}
