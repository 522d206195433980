import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { statusRejection } from '../../../platform/stores/object-store.ts';
import { leanAgent, leanGet } from './lean-http.ts';
import { isRangeResponse } from './s3-responses.ts';

/** S3 honours a signature for fifteen minutes. A key that has changed is noticed within this time. */
const REUSE_MS = 60_000;
const MAX_REQUESTS = 256;

/** A request as the SDK is about to send it. */
export interface SignedRequest {
  readonly protocol: string;
  readonly hostname: string;
  readonly port?: number;
  readonly path: string;
  readonly query: Record<string, string>;
  readonly headers: Record<string, string>;
}

/**
 * Sends an object's GET again for another range, which the signature does not cover. A trip through the SDK costs as
 * much as downloading a chunk.
 */
export class SignedGets {
  readonly #plain = leanAgent(http);
  readonly #secure: http.Agent;
  /** The oldest request comes first. */
  readonly #requests = new Map<string, SignedRequest & { signedAtMs: number }>();

  constructor(proxyAgent: http.Agent | undefined) {
    this.#secure = proxyAgent ?? leanAgent(https);
  }

  remember(key: string, request: SignedRequest): void {
    this.#requests.delete(key);
    this.#requests.set(key, { ...request, signedAtMs: performance.now() });
    const [oldest = key] = this.#requests.keys();
    if (this.#requests.size > MAX_REQUESTS) this.#requests.delete(oldest);
  }

  forget(key: string): void {
    this.#requests.delete(key);
  }

  /** Returns undefined if the request must go through the SDK, which also works out what an error response means. */
  async repeat(key: string, range: string, signal: AbortSignal): Promise<IncomingMessage | undefined> {
    const signed = this.#requests.get(key);
    if (!signed || performance.now() - signed.signedAtMs > REUSE_MS) return undefined;
    const [transport, agent] = signed.protocol === 'https:' ? [https, this.#secure] : [http, this.#plain];
    const query = new URLSearchParams(signed.query).toString();
    const path = query ? `${signed.path}?${query}` : signed.path;
    const host = signed.hostname.replace(/^\[(.*)\]$/, '$1');
    const options = { host, port: signed.port, path, headers: { ...signed.headers, range }, agent, signal };
    const response = await leanGet(transport, options);
    const { statusCode = 0, headers } = response;
    if (isRangeResponse(statusCode, headers, range)) return response;
    response.destroy();
    const rejection = statusRejection(`${statusCode}: the server asks for a pause`, statusCode, headers);
    if (rejection.retryAfterMs > 0) throw rejection;
    return undefined;
  }

  close(): void {
    this.#plain.destroy();
    this.#secure.destroy();
  }
}
