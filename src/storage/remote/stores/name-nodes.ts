// The name node answers for names, and redirects to a data node for bytes. Of several name nodes one is active, and
// the others say that they stand by.
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { parseStoreUrl } from '../../../config/remote-config.ts';
import { readRegularFile } from '../../../platform/disk/user-file.ts';
import { assert } from '../../../platform/errors.ts';
import type { StoreConfig } from '../../../platform/stores/object-store.ts';
import { type Body, readResponse, StoreRejection, statusRejection } from '../../../platform/stores/object-store.ts';

const DEFAULT_PORTS = { 'http:': '9870', 'https:': '9871' };
const MAX_TOKEN_BYTES = 64 * 1024;
/** With security on, a standby cannot check a token, and names its exception only within another's message. */
const NOT_ACTIVE = /StandbyException|RetriableException|ObserverRetryOnActiveException/;
const TRANSIENT_EXCEPTIONS = new Set(['SafeModeException', 'IOException']);
const BAD_TOKEN = /InvalidToken|token .*(expired|can't be found)/i;
const TOKEN_ADVICE = 'Have a fresh token written to the file that klamm.remote.delegation.token.location names';

export const NOT_WEBHDFS = 'the server does not answer as WebHDFS does';

type Query = Record<string, string>;

/** Undefined if the text is not a JSON object. */
export function parseObject<T>(text: string): Partial<T> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Sends each request to the name node that is active, as the user or with the token of this moment. */
export class NameNodes {
  /** The store's path, with a slash at each end and its escapes. */
  readonly root: string;
  readonly #config: StoreConfig;
  readonly #addresses: readonly URL[];
  readonly #transport: typeof http | typeof https;
  readonly #agent: http.Agent;
  readonly #user: Query;
  #active = 0;

  constructor(config: StoreConfig) {
    const places = parseStoreUrl(config.url);
    assert(places, 'the URL of the store was checked');
    const [{ username, pathname }] = places;
    const protocol = config.scheme === 'swebhdfs' ? 'https:' : 'http:';
    this.root = `${pathname.replace(/\/$/, '')}/`;
    this.#config = config;
    this.#addresses = places.map(
      ({ hostname, port }) => new URL(`${protocol}//${hostname}:${port || DEFAULT_PORTS[protocol]}`),
    );
    this.#transport = protocol === 'https:' ? https : http;
    this.#agent = new this.#transport.Agent({ keepAlive: true });
    this.#user = username ? { 'user.name': decodeURIComponent(username) } : {};
  }

  /** Undefined for a path that does not exist. The first step never carries the body, as the protocol asks. */
  async call(
    method: string,
    key: string,
    query: Query,
    signal: AbortSignal,
    body?: Body,
  ): Promise<IncomingMessage | undefined> {
    // A standby would redirect a write too, and only the data node would reject it, after the bytes were sent.
    if (body && this.#addresses.length > 1) (await this.call('GET', key, { op: 'GETFILESTATUS' }, signal))?.resume();
    const token = this.#token();
    const search = new URLSearchParams({ ...query, ...(token ? { delegation: token } : this.#user) });
    const { response, target } = await this.#askActive(
      method,
      `/webhdfs/v1${this.root}${key}?${search}`,
      token,
      signal,
    );
    if (response?.statusCode !== 307) return response;
    response.resume();
    const next = URL.parse(response.headers.location ?? '', target.href);
    if (next?.protocol !== target.protocol) {
      throw new StoreRejection(`it redirects from ${target.protocol} to ${next?.protocol}`, false);
    }
    return this.#checked(await this.#send(method, next, signal, body), token);
  }

  close(): void {
    this.#agent.destroy();
  }

  /** The file is read for each request, since a token lasts a day and Klamm has no Kerberos to renew it with. */
  #token(): string | undefined {
    const { delegationToken, delegationTokenPath } = this.#config;
    if (delegationTokenPath === undefined) return delegationToken;
    const token = readRegularFile(delegationTokenPath, MAX_TOKEN_BYTES).toString().trim();
    if (token === '') throw new StoreRejection(`${delegationTokenPath} holds no token`, true);
    return token;
  }

  async #askActive(method: string, path: string, token: string | undefined, signal: AbortSignal) {
    const { length } = this.#addresses;
    for (let tries = 1, at = this.#active; ; tries++, at = (at + 1) % length) {
      const target = new URL(path, this.#addresses[at]);
      try {
        const first = await this.#send(method, target, signal);
        const response = first.statusCode === 307 ? first : await this.#checked(first, token);
        this.#active = at;
        return { response, target };
      } catch (error) {
        if (error instanceof StoreRejection && !NOT_ACTIVE.test(error.message)) throw error;
        // A name node that hangs uses up this request's time, so the next request begins with another.
        if (this.#active === at) this.#active = (at + 1) % length;
        if (signal.aborted || tries === length) throw error;
      }
    }
  }

  #send(method: string, target: URL, signal: AbortSignal, body?: Body): Promise<IncomingMessage> {
    const content = { 'Content-Type': 'application/octet-stream', 'Content-Length': body?.sizeBytes ?? 0 };
    const headers = { 'X-XSRF-HEADER': '""', ...(method === 'PUT' && content) };
    return new Promise((resolve, reject) => {
      const options = { method, headers, agent: this.#agent, signal };
      const request = this.#transport.request(target, options, resolve).on('error', reject);
      if (body) pipeline(Readable.from(body.pieces, { objectMode: false }), request).catch(reject);
      else request.end();
    });
  }

  async #checked(response: IncomingMessage, token: string | undefined): Promise<IncomingMessage | undefined> {
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    type Failure = { RemoteException: { exception?: string; message?: string } };
    const { exception = '', message } = parseObject<Failure>(await readResponse(response))?.RemoteException ?? {};
    if (exception === 'FileNotFoundException') return undefined;
    let text = `${status} ${exception}: ${String(message ?? NOT_WEBHDFS).split('\n')[0]}`;
    if (token) text = text.replaceAll(token, '[hidden]');
    const isStandby = NOT_ACTIVE.test(text);
    const isBadToken = token !== undefined && !isStandby && (status === 401 || BAD_TOKEN.test(text));
    if (isBadToken) text += `. ${TOKEN_ADVICE}`;
    if (isStandby && this.#addresses.length === 1)
      text += '. Give every name node in klamm.remote.url, as nn1:9870,nn2:9870';
    const isRenewed = isBadToken && token !== this.#token();
    throw statusRejection(
      text,
      status,
      response.headers,
      isStandby || isRenewed || TRANSIENT_EXCEPTIONS.has(exception),
    );
  }
}
