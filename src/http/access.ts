// Every decision on who may call what is made here.
import type { IncomingMessage } from 'node:http';
import type { BrokerContext } from '../broker/context.ts';
import { isLoopback } from '../config/hosts.ts';
import { HttpError, type Route } from './route.ts';

const HOST_HEADER = /^(?:\[([\da-f.:]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?$/;
const ADDRESS = /:|^\d+(\.\d+){3}$/;

/**
 * A page in the operator's browser can reach a private port: from its own origin, or by pointing its own name at
 * this machine. The first shows in Origin and the second in Host. `names` are in lower case.
 */
export function refuseForeign({ headers, socket }: IncomingMessage, names: ReadonlySet<string>): void {
  const authority = headers.host?.toLowerCase() ?? '';
  const [, bracketed, bare] = HOST_HEADER.exec(authority) ?? [];
  const host = bracketed ?? bare ?? '';
  // Behind a port mapping, callers use addresses that this machine does not know as its own.
  const isMapped = ADDRESS.test(host) && !isLoopback(socket.localAddress ?? '');
  if (!isLoopback(host) && !isMapped && !names.has(host)) {
    const message = `This broker is not known as "${host}". If it should be, add that to klamm.http.allowed.hosts.`;
    throw new HttpError(403, 'KLAMM_FOREIGN_HOST', message);
  }
  const origin = headers.origin?.toLowerCase();
  if (origin !== undefined && origin !== `http://${authority}` && origin !== `https://${authority}`) {
    throw new HttpError(403, 'KLAMM_FOREIGN_ORIGIN', 'Pages from another origin may not call this broker.');
  }
}

/** Throws unless the caller has the right that the route needs. */
export async function authorize(route: Route, request: IncomingMessage, _broker: BrokerContext): Promise<void> {
  if (route.needs === 'alter' && !isLoopback(request.socket.remoteAddress ?? '')) {
    const message = `${route.path} changes the broker, so it is served only over loopback. Call it on the broker's machine.`;
    throw new HttpError(403, 'KLAMM_FORBIDDEN', message);
  }
}
