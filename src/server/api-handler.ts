import type { Authenticator } from '../network/authenticator.ts';
import type { DelayedResponse } from '../network/delayed-response.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import type { Rights } from '../security/rights.ts';
import type { RuledApi } from './access/rules.ts';
import type { BrokerContext } from './context.ts';

export interface Call {
  readonly version: number;
  readonly clientId: string | null;
  /** The peer's IP address. */
  readonly clientAddress: string;
  /** The listener that the request came in on, as it is advertised. */
  readonly listener: { readonly name: string; readonly host: string; readonly port: number };
  /** Who the client has proved to be. */
  readonly user?: string | undefined;
  /** Only while ACLs are on. */
  readonly rights?: Rights | undefined;
  /** Only on a SASL listener. */
  readonly authenticator?: Authenticator | undefined;
}

/** For a request that Kafka does not respond. */
export const NO_RESPONSE = Symbol('no response');

/** A response, none, or an error, which closes the connection. */
export type HandlerResult<Response> = Response | typeof NO_RESPONSE | Error;

/**
 * The request's bytes are borrowed until the handler returns, or until `endRun` if it has one: whatever waits
 * longer must copy them. The connection's next request waits for a promise.
 */
export type Handle<A extends Api> = (
  request: RequestOf<A>,
  call: Call,
  broker: BrokerContext,
) =>
  | HandlerResult<ResponseOf<A>>
  | Promise<HandlerResult<ResponseOf<A>>>
  | DelayedResponse<HandlerResult<ResponseOf<A>>>;

export interface ApiHandler {
  readonly api: Api;
  readonly handle: (request: never, call: Call, broker: BrokerContext) => unknown;
  /**
   * Lets consecutive requests of this type share work. It is called before a request of another type is handled,
   * and before the connection gives up the thread or reuses the requests' bytes.
   */
  readonly endRun?: (broker: BrokerContext) => void;
}

/** The request type must first say what it requires, in `access/`. */
export function serve<A extends RuledApi>(api: A, handle: Handle<A>): ApiHandler {
  return { api, handle };
}
