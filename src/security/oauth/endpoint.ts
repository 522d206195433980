// Reads from an identity provider, or from a file in its place. What comes back may be a token, so no error repeats it.

import { fileURLToPath } from 'node:url';
import type * as Jose from 'jose';
import { decodeText } from '../../config/properties.ts';
import { readRegularFile } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import { clientTlsOf } from '../tls/client.ts';
import { requestUrl } from '../tls/http.ts';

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

function send(url: URL, options: ReadonlyMap<string, string>, form: Form | undefined): ReturnType<typeof requestUrl> {
  return requestUrl(url, {
    tls: url.protocol === 'https:' ? clientTlsOf(options) : undefined,
    headers: form ? { authorization: form.authorization, 'content-type': 'application/x-www-form-urlencoded' } : {},
    body: form && new URLSearchParams(form.fields).toString(),
    timeoutMs: TIMEOUT_MS,
    maxBytes: MAX_BODY_BYTES,
  });
}

/** A form makes the request a POST. */
export async function readEndpoint(url: URL, options: ReadonlyMap<string, string>, form?: Form): Promise<string> {
  if (url.protocol === 'file:') return decodeText(readRegularFile(fileURLToPath(url), MAX_BODY_BYTES)).trim();
  let [status, text]: [number | undefined, string | undefined] = [undefined, undefined];
  try {
    ({ status, text } = await send(url, options, form));
  } catch (error) {
    if (error instanceof KlammError) throw error;
    const code = codeOf(error) ?? '';
    if (code === 'ABORT_ERR') throw endpointFault(url, `did not respond within ${TIMEOUT_MS} ms`);
    const advice = /CERT|SIGNATURE/.test(code) ? '. Check the option ssl.truststore.location in sasl.jaas.config' : '';
    throw endpointFault(url, `cannot be reached: ${messageOf(error) || code}${advice}`);
  }
  if (text === undefined) throw endpointFault(url, `sent more than ${MAX_BODY_BYTES} bytes`);
  if (status === 200 || status === 201) return text.trim();
  const code = String(fieldOf(text, 'error'));
  const isStandard = /^(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)$/.test(code);
  throw endpointFault(url, `responded with status ${status}${isStandard ? ` (${code})` : ''}`);
}
