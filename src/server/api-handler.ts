import type { Call, DelayedResponse, NO_RESPONSE, RequestHandler } from '../network/request-handler.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import type { BrokerContext } from './context.ts';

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

export type ApiHandler = RequestHandler<BrokerContext>;

/** The request type also needs a rule in `access/`, which is asserted when the table of handlers is built. */
export function serve<A extends Api>(api: A, handle: Handle<A>): ApiHandler {
  return { api, handle };
}
