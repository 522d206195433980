// For commands that ask a running broker. `find.ts` gives the target.

import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { addressText } from '../../config/hosts.ts';
import { parseObject } from '../../http/body.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Address, DialTls } from '../../platform/net/network.ts';
import { connectSecurely } from '../../platform/net/tls.ts';

const DEFAULT_TIMEOUT_MS = 60_000;

export interface HttpTarget extends Address {
  /** If it is given, another cluster's broker rejects the call. */
  readonly clusterId?: string | undefined;
  readonly tls?: DialTls | undefined;
  readonly credentials?: { readonly user: string; readonly password: string } | undefined;
}

export interface CallOptions {
  readonly query?: Readonly<Record<string, string | readonly string[] | undefined>>;
  /** Makes the call a POST. */
  readonly body?: object;
  /** The longest silence; 0 for no limit. */
  readonly timeoutMs?: number;
}

function send(target: HttpTarget, path: string, options: CallOptions): Promise<IncomingMessage> {
  const { query = {}, body, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  const pairs = Object.entries(query).flatMap(([name, values = []]) =>
    [values].flat().map((value): [string, string] => [name, value]),
  );
  const { tls, credentials } = target;
  return new Promise((resolve, reject) => {
    const call = request({
      host: target.host,
      port: target.port,
      path: pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path,
      method: body ? 'POST' : 'GET',
      headers: target.clusterId ? { 'klamm-cluster-id': target.clusterId } : {},
      auth: credentials && `${credentials.user}:${credentials.password}`,
      ...(tls ? { createConnection: () => connectSecurely(target, tls).setTimeout(timeoutMs) } : { agent: false }),
      timeout: timeoutMs,
    });
    call.on('response', resolve).on('error', reject);
    call.on('timeout', () => call.destroy(new Error(`no response for ${timeoutMs} ms`)));
    call.end(body && JSON.stringify(body));
  });
}

function notKlamm(target: HttpTarget): KlammError {
  return new KlammError('KLAMM_NO_HTTP', `What answers at ${addressText(target)} is not Klamm. Check the address.`);
}

/** The response's text. A rejection is thrown as the broker's own `KlammError`. */
export async function callForText(target: HttpTarget, path: string, options: CallOptions = {}): Promise<string> {
  const { status, content } = await send(target, path, options)
    .then(async (response) => ({ status: response.statusCode, content: await text(response) }))
    .catch((cause) => {
      const message = `No response from the broker's HTTP side at ${addressText(target)} (${messageOf(cause)}). Check that it runs, and its klamm.http.listener.`;
      throw new KlammError('KLAMM_NO_HTTP', message, { cause });
    });
  if (status === 200) return content;
  const { code, message } = Object(parseObject(content)?.error);
  throw /^KLAMM_\w+$/.test(code) ? new KlammError(code, String(message)) : notKlamm(target);
}

export async function callForJson<T>(target: HttpTarget, path: string, options: CallOptions = {}): Promise<T> {
  const content = await callForText(target, path, options);
  try {
    return JSON.parse(content);
  } catch {
    throw notKlamm(target);
  }
}
