// Reads from an identity provider, or from a file in its place. What comes back may be a token, so no error repeats it.

import type * as Http from 'node:http';
import { fileURLToPath } from 'node:url';
import type * as Jose from 'jose';
import { decodeText } from '../../config/properties.ts';
import { readRegularFile } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import { connectSecurely } from '../../platform/net/tls.ts';
import { clientTlsOf } from '../tls/client.ts';

export const jose = lazy(() => loadPackage<typeof Jose>('jose'));

const MAX_BODY_BYTES = 1024 * 1024;
const TIMEOUT_MS = 10_000;

interface Form {
  readonly authorization: string;
  readonly fields: Record<string, string>;
}

/** The query is left out, since it can hold a key. */
export function endpointFault({ protocol, host, pathname }: URL, cause: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', `${protocol}//${host}${pathname} ${cause}.`);
}

/** Returns undefined for text that is no JSON. The parser's own error would quote it. */
export function fieldOf(text: string, name: string): unknown {
  try {
    return JSON.parse(text)[name];
  } catch {
    return undefined;
  }
}

function send(url: URL, options: ReadonlyMap<string, string>, form: Form | undefined): Promise<Http.IncomingMessage> {
  const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 443) };
  const tls = url.protocol === 'https:' ? clientTlsOf(options) : undefined;
  const formHeaders = form && {
    authorization: form.authorization,
    'content-type': 'application/x-www-form-urlencoded',
  };
  return new Promise((resolve, reject) => {
    loadPackage<typeof Http>('node:http')
      .request(url, {
        protocol: 'http:',
        method: form ? 'POST' : 'GET',
        headers: { host: url.host, accept: 'application/json', 'user-agent': 'klamm', ...formHeaders },
        signal: AbortSignal.timeout(TIMEOUT_MS),
        ...(tls ? { createConnection: () => connectSecurely(address, tls) } : { agent: false }),
      })
      .on('response', resolve)
      .on('error', reject)
      .end(form && new URLSearchParams(form.fields).toString());
  });
}

/** A form makes the request a POST. A redirect is not followed, since it could take a secret elsewhere. */
export async function readEndpoint(url: URL, options: ReadonlyMap<string, string>, form?: Form): Promise<string> {
  if (url.protocol === 'file:') return decodeText(readRegularFile(fileURLToPath(url), MAX_BODY_BYTES)).trim();
  const chunks: Buffer[] = [];
  let status: number | undefined;
  try {
    const response = await send(url, options, form);
    status = response.statusCode;
    let sizeBytes = 0;
    for await (const chunk of response) {
      sizeBytes += chunk.length;
      if (sizeBytes > MAX_BODY_BYTES) throw endpointFault(url, `sent more than ${MAX_BODY_BYTES} bytes`);
      chunks.push(chunk);
    }
  } catch (error) {
    if (error instanceof KlammError) throw error;
    const code = codeOf(error) ?? '';
    if (code === 'ABORT_ERR') throw endpointFault(url, `did not respond within ${TIMEOUT_MS} ms`);
    const advice = /CERT|SIGNATURE/.test(code) ? '. Check the option ssl.truststore.location in sasl.jaas.config' : '';
    throw endpointFault(url, `cannot be reached: ${messageOf(error) || code}${advice}`);
  }
  const text = Buffer.concat(chunks).toString().trim();
  if (status === 200 || status === 201) return text;
  const code = String(fieldOf(text, 'error'));
  const isStandard = /^(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)$/.test(code);
  throw endpointFault(url, `responded with status ${status}${isStandard ? ` (${code})` : ''}`);
}
