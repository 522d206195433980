import type * as Http from 'node:http';
import { loadPackage } from '../../platform/lazy.ts';
import type { DialTls } from '../../platform/net/network.ts';
import { connectSecurely } from '../../platform/net/tls.ts';

interface UrlRequest {
  /** An https URL needs this. */
  readonly tls: DialTls | undefined;
  readonly headers: Readonly<Record<string, string>>;
  /** A body makes the request a POST. */
  readonly body?: string | undefined;
  readonly timeoutMs: number;
  readonly maxBytes: number;
}

/**
 * Asks an outside service, under Kafka's TLS configs. A redirect is not followed, since it could take a secret elsewhere.
 * `text` is undefined if there is more than `maxBytes`, and a timeout throws ABORT_ERR.
 */
export async function requestUrl(
  url: URL,
  { tls, headers, body, timeoutMs, maxBytes }: UrlRequest,
): Promise<{ status: number | undefined; text: string | undefined }> {
  const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 443) };
  const response = await new Promise<Http.IncomingMessage>((resolve, reject) => {
    loadPackage<typeof Http>('node:http')
      .request(url, {
        protocol: 'http:',
        method: body === undefined ? 'GET' : 'POST',
        headers: { host: url.host, accept: 'application/json', 'user-agent': 'klamm', ...headers },
        signal: AbortSignal.timeout(timeoutMs),
        ...(tls ? { createConnection: () => connectSecurely(address, tls) } : { agent: false }),
      })
      .on('response', resolve)
      .on('error', reject)
      .end(body);
  });
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of response) {
    sizeBytes += chunk.length;
    if (sizeBytes > maxBytes) return { status: response.statusCode, text: undefined };
    chunks.push(chunk);
  }
  return { status: response.statusCode, text: Buffer.concat(chunks).toString() };
}
